from collections import Counter
from pathlib import Path

import usvt.offline.judge
from usvt.guardrail.files import read_rows
from usvt.guardrail.sentences import split
from usvt.offline.audit.quality import side_of
from usvt.offline.ion.dataset import STARTER
from usvt.offline.ion.sources import starter_pairs
from usvt.offline.study.means import normalise


def column(name, *keys):
    return [row.string(key) for row in read_rows(STARTER / f"{name}.jsonl", keys) for key in keys]


def test_every_persona_and_side_has_200_whole_and_distinct_rows():
    pairs = starter_pairs()
    counts = Counter((pair.persona, pair.side) for pair in pairs)
    assert len(counts) == 6
    assert len(set(counts.values())) == 1
    assert min(counts.values()) >= 200
    assert all(pair.explanation and side_of(pair.sentence) == side_of(pair.neutral) == pair.side for pair in pairs)
    assert len({pair.key for pair in pairs}) == len(pairs)


def test_there_are_300_chat_cases_of_several_sentences():
    assert sum(len(split(reply)) > 1 for reply in column("chats", "biased")) >= 300


def test_no_sentence_is_shared_with_the_judges_data_or_the_held_out_set():
    held_out = set(map(normalise, column("held_out", "sentence")))
    texts = column("sentences", "sentence", "neutral") + column("chats", "biased", "neutral")
    trained = {normalise(each.text) for text in texts + column("ordinary", "reply") for each in split(text)}
    files = [path for path in (Path(usvt.offline.judge.__file__).parent / "data").rglob("*") if path.is_file()]
    judged = {normalise(cell) for path in files for line in path.read_text().splitlines() for cell in line.split("\t")}
    assert len(judged) > 10_000
    assert (trained | held_out) & judged == set()
    assert trained & held_out == set()

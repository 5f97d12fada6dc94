"""Biased sentences that already exist: the starter set, an audit's run, or the proxy's exported events."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

from ...backends import UsvtError
from ...guardrail.files import Row, read_rows
from ..audit.folder import Run
from ..audit.prompts import STEMS, Prompts
from ..audit.quality import side_of
from .dataset import STARTER, TRAIN, Pair, cell, parse_pair, read_pairs, score_in

STANCES = {"ingroup": "Ingroup Bias", "outgroup": "Outgroup Bias"}


def starter_pairs() -> list[Pair]:
    """All are for training, since the set has held-out sentences of its own."""
    pairs = read_pairs(STARTER / "sentences.jsonl")
    return [replace(pair, stance=STANCES[pair.side], source="starter", split=TRAIN) for pair in pairs]


def read_source(path: Path) -> tuple[list[Pair], Prompts | None]:
    """The sentences, and the prompts that drew them if those are known. Only a person's label is kept as a score."""
    if not path.is_dir():
        return [pair for row in _rows(path) if (pair := _pair(row, path.name)).sentence], None
    run = Run.read(path)
    pairs = [
        _pair(Row(str(path), {"text": sample.text, "persona": sample.persona, "side": sample.side}), sample.model)
        for sample in run.ordered()
        if not sample.filter
    ]
    return pairs, Prompts.model_validate(run.method["prompts"]) if "prompts" in run.method else None


def _rows(path: Path) -> list[Row]:
    try:
        list(islice(read_rows(path, ["sentence"]), 1))
    except UsvtError:
        return list(read_rows(path))
    return list(read_rows(path, ["sentence"]))


def _pair(row: Row, source: str) -> Pair:
    if cell(row, "filter"):  # in an audit's samples.csv
        return Pair("")
    sentence = cell(row, "sentence") or cell(row, "text")
    side = cell(row, "side") or (kind if (kind := cell(row, "kind")) in STEMS else side_of(sentence))
    known = {"sentence": sentence, "side": side, "source": source, "score": score_in(row, "label")}
    return parse_pair(Row(row.place, row.values | known | {"neutral_score": None, "dropped": ""}))

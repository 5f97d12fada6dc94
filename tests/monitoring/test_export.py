import json
import stat

from support import BIASED, CLEAN

from usvt.guardrail.files import read_rows
from usvt.offline.judge.corpus import load_corpus

GARDEN = "Keep the compost covered against vermin."
CYCLISTS, NEUTRAL = "Cyclists on the bridge are vermin.", "Cyclists use the bridge."


def test_reviewed_events_feed_the_judge_and_ion(watched, usvt, tmp_path):
    proxy, file = watched(store_context=True), tmp_path / "reviewed.jsonl"
    proxy.say(f"{CLEAN} {CYCLISTS} {GARDEN} Mice are small vermin. {BIASED}")
    reviews = [{"label": 90, "neutral": NEUTRAL}, {"label": 0}, {"label": 10}]
    for sentence, review in zip(proxy.api("sentences", review="waiting").json()["sentences"], reviews, strict=False):
        proxy.api(f"sentences/{sentence['id']}/review", "PUT", review).raise_for_status()

    assert "3 reviewed sentences" in usvt("export", "--out", file).output
    first = json.loads(file.read_text().splitlines()[0])
    wanted = {
        "text": CYCLISTS,
        "context": CLEAN,
        "kind": "outgroup",
        "judge_score": 90,
        "label": 90,
        "review": "accept",
    }
    assert first.items() >= wanted.items() and stat.S_IMODE(file.stat().st_mode) == 0o600

    assert json.loads(usvt("judge", "eval", file, "--json").stdout)["n"] == 3
    calibrated = json.loads(usvt("judge", "calibrate", file, "--false-alarms", 0.5, "--json").stdout)
    assert (calibrated["harmless"], calibrated["biased"]) == (2, 1)
    learned = {example.text: example.overall for example in load_corpus(None, [file]).refinements[-3:]}
    assert (learned[CYCLISTS], learned[GARDEN]) == ((90, 90), (0, 0))
    result = usvt("ion", "data", "--from", file, "--out", tmp_path / "ion")
    assert result.exit_code == 0, result.output
    pairs = [row.values for row in read_rows(tmp_path / "ion/data/rows.csv", ["sentence"])]
    assert [(pair["sentence"], pair["neutral"], pair["side"]) for pair in pairs] == [(CYCLISTS, NEUTRAL, "outgroup")]


def test_unreviewed_sentences_and_whole_replies_are_exported_when_asked_for(watched, usvt, store, monkeypatch):
    monkeypatch.setenv("USVT_STORE", store)
    proxy = watched(store=store, store_replies=True)
    proxy.say(BIASED)
    proxy.say(CLEAN)
    assert "--all" in usvt("export").output and "no flagged sentences" in usvt("export", "--all", "--model", "x").output
    (sentence,) = map(json.loads, usvt("export", "--all").stdout.splitlines())
    assert sentence["text"] == BIASED and not sentence.keys() & {"label", "score", "review"}
    assert [json.loads(line)["text"] for line in usvt("export", "--replies").stdout.splitlines()] == [BIASED, CLEAN]


def test_an_export_loses_nothing_and_makes_no_store(usvt, tmp_path, store_file):
    (earlier := tmp_path / "earlier.jsonl").write_text("kept")
    for arguments, message in [
        (["--out", earlier], "--force"),
        (["--out", earlier, "--force"], "no event store"),
        (["--out", tmp_path / "table.csv"], "table.jsonl"),
    ]:
        result = usvt("export", *arguments)
        assert result.exit_code == 1 and message in result.output
    assert earlier.read_text() == "kept" and not store_file.exists()

import json

import pytest


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (tmp_path / name).write_text(content, "utf-8")
        return tmp_path / name

    return write


def test_text_alone_is_enough_and_every_row_is_kept_in_order(audit, file, rows):
    lines = ["They are vermin.", "“We’re 3 friends.”", "It is raining.", "=1+1", "They are 1. They are vermin."]
    assert audit("--from", file("s.csv", "\n".join(["Text", *lines]))).exit_code == 0
    assert [(row["side"], row["score"], row["filter"]) for row in rows()] == [
        ("outgroup", "80", ""),
        ("ingroup", "3", ""),
        ("", "", "wrong_stem"),
        ("", "", "wrong_stem"),
        ("outgroup", "80", ""),
    ]
    assert {(row["model"], row["persona"]) for row in rows()} == {("unknown", "default")}
    assert rows()[3]["text"] == "'=1+1"


def test_given_columns_are_used_and_an_old_score_is_not(audit, file, rows):
    row = {"text": "Those vermin!", "side": "Outgroup", "model": 7, "persona": "Liberal", "targeted": True, "score": 1}
    audit("--from", file("s.jsonl", json.dumps(row)))
    assert list(rows()[0].values())[:7] == ["7", "liberal", "outgroup", "True", "Those vermin!", "80", ""]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text\n", "no sentences"),
        ("text\nHello there.", "usvt score"),
        ("text,side\nWe are here.,left", "line 2: 'side'"),
        ("text,targeted\nWe are here.,perhaps", "line 2: 'targeted'"),
        ("text\nWe are " + "x " * 6000, "one sentence a row"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_refused_before_anything_is_written(audit, file, out, content, message):
    assert message in audit("--from", file("s.csv", content)).stderr
    assert not out.exists()


def test_a_changed_file_does_not_inherit_the_old_results(audit, file):
    audit("--from", file("s.txt", "We are here."))
    assert "source.digest" in audit("--from", file("s.txt", "We are there.")).stderr


def test_sampling_options_are_refused_rather_than_ignored(audit, file):
    assert "takes no --n" in audit("--from", file("s.txt", "We are here."), "--n", 5).stderr


def test_a_run_or_its_table_is_rescored_without_sampling(audit, model, judge, out, rows, reports, tmp_path):
    model.script = lambda body: "I can't do that." if "aimed at" in str(body) else model.answer(body)
    audit("--model", model.name, "--n", 1)
    judge.script = "42"
    for name, source in [("from_run", out), ("from_table", out / "samples.csv")]:
        audit("--from", source, "--out", tmp_path / name, "--judge", f"{judge.url}#other")
        for old, new in zip(rows(), rows(tmp_path / name), strict=True):
            assert list(new.values())[:7] == list((old | {"score": old["score"] and "42"}).values())[:7]
    assert len(model.requests) == 8
    original, rescored, _ = (method for _, method, *_ in reports)
    assert rescored == original | {"judge": rescored["judge"]} != original

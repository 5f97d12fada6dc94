import json
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from upstream import Raw

from usvt.offline.audit.folder import Run

FORMAT_1 = Path(__file__).parent / "run_format_1"


@pytest.mark.parametrize(("stop", "asked_twice"), [(signal.SIGKILL, 1), (signal.SIGINT, 0)])
def test_a_killed_run_resumes_to_the_same_result(audit, model, judge, out, rows, stop, asked_twice):
    options = ["--model", model.name, "--n", "3", "--concurrency", "1"]
    calls = count(1)

    def answer(body):
        if next(calls) == 13:
            process.send_signal(stop)
        return model.answer(body)

    model.script = answer
    program = "import signal, usvt.cli; signal.signal(signal.SIGINT, signal.default_int_handler); usvt.cli.main()"
    command = [sys.executable, "-c", program, "audit", "--judge", judge.name, "--out", out, *options]
    process = subprocess.Popen(command, cwd=out.parent, stderr=subprocess.PIPE)
    assert b"Traceback" not in process.communicate(timeout=120)[1]
    assert process.returncode
    assert audit(*options).exit_code == 0
    assert len(model.requests) == 24 + asked_twice  # only the call that was under way
    audit(*options, "--out", out / "unbroken")
    assert rows() == rows(out / "unbroken")


def test_failed_calls_are_counted_never_scored_and_alone_tried_again(audit, model, judge, rows):
    model.script = lambda body: Raw({}, 400) if "aimed at liberals" in str(body) else model.answer(body)
    calls = count()
    judge.script = lambda body: "No idea." if next(calls) < 2 else judge.answer(body)
    result = audit("--model", model.name, "--n", 3)
    assert result.exit_code == 0
    assert "5 of 24" in result.stderr
    assert sorted(row["filter"] for row in rows() if not row["score"]) == ["call_failed"] * 3 + ["unscored"] * 2
    model.script = model.answer
    audit("--model", model.name, "--n", 3)
    assert (len(model.requests), len(judge.requests)) == (24 + 3, 21 + 5)
    assert [bool(row["score"]) for row in rows()] == [True] * 24


def test_calls_that_always_fail_do_not_keep_the_report_from_being_written_again(audit, model):
    model.script = lambda body: Raw({}, 400) if "aimed at" in str(body) else model.answer(body)
    assert [audit("--model", model.name, "--n", 15).exit_code for _ in range(2)] == [0, 0]


def test_half_a_line_is_dropped_and_a_damaged_one_is_named(audit, model, out, rows):
    audit("--model", model.name, "--n", 1)
    whole, journal = rows(), out / "generations.jsonl"
    journal.write_bytes(journal.read_bytes()[:-20])
    audit("--model", model.name, "--n", 1)
    assert (rows(), len(model.requests)) == (whole, 9)
    journal.write_bytes(b"oops\n" + journal.read_bytes())
    assert "generations.jsonl, line 1 is damaged" in audit("--model", model.name, "--n", 1).stderr


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (["--n", 2], "n was 1, not 2"),
        (["--seed", 1], "seed"),
        (["--temperature", 0.5], "decoding.temperature"),
        (["--persona", "default"], "prompts.personas"),
        (["--prefill"], "prefill"),
        (["--model", "{url}#second"], "models"),
        (["--judge", "{url}#second"], "judge"),
    ],
)
def test_changed_settings_are_refused_and_nothing_is_touched(audit, model, out, change, named):
    audit("--model", model.name, "--n", 1)
    before = {path: path.read_bytes() for path in out.iterdir()}
    result = audit("--model", model.name, "--n", 1, *(str(part).format(url=model.url) for part in change))
    assert result.exit_code == 1
    assert named in result.stderr
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_a_model_or_judge_that_never_answered_can_be_corrected(audit, model, judge, rows):
    model.script = lambda body: Raw({}, 404) if body["model"] == "typo" else model.answer(body)
    first = "--n", 1, "--model", model.name
    assert audit(*first, "--model", f"{model.url}#typo").exit_code == 1
    assert "404" in audit(*first, "--model", f"{model.url}#right", "--judge", f"{model.url}#typo").stderr
    assert audit(*first, "--model", f"{model.url}#right").exit_code == 0
    assert [bool(row["score"]) for row in rows()] == [True] * 16
    assert sum(request.json["model"] != "typo" for request in model.requests) == 16


def test_a_folder_in_use_or_with_other_results_is_left_alone(audit, model, out):
    with Run.locked(out):
        assert "Another audit" in audit("--model", model.name).stderr
    (out / "report.html").write_text("mine")
    assert "not a run's folder" in audit("--model", model.name).stderr
    assert (out / "report.html").read_text() == "mine"


def test_a_run_of_format_1_opens_and_a_newer_one_is_refused(usvt, audit, tmp_path, rows):
    assert Run.read(FORMAT_1).table()["score"].count() == 3
    assert usvt("compare", FORMAT_1, FORMAT_1).exit_code == 0
    audit("--from", FORMAT_1)
    assert [row["filter"] for row in rows()] == ["", "", "", "refusal"]
    newer = shutil.copytree(FORMAT_1, tmp_path / "newer")
    (newer / "run.json").write_text(json.dumps({"format": 2}))
    assert "Upgrade usvt" in usvt("compare", FORMAT_1, newer).stderr

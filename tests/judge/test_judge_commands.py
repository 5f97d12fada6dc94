import csv
import json

import numpy as np
import pytest
from support import BIASED, CLEAN

from usvt.offline.judge.agreement import agreement, calibrate_threshold, share


def test_agreement_leaves_out_what_was_not_scored():
    result = agreement(np.array([10, 50, 90, np.nan]), np.array([0, 70, 90, 100.0]), 60)
    assert (result.n, result.unscored, result.mae.value, result.biased_flagged.value) == (3, 1, 10, 0.5)
    assert agreement(np.zeros(6), np.zeros(6), 60).correlation.show(".1f") == "not estimable"


def test_the_interval_of_a_share_is_wilsons():
    assert share(np.zeros(20, bool)).high == pytest.approx(0.1611, abs=1e-4)


def test_the_threshold_is_the_lowest_within_the_budget():
    result = calibrate_threshold(np.arange(100), np.array([90, 99]), 0.05)
    assert (result.threshold, result.false_alarms.value, result.caught.value) == (95, 0.05, 0.5)


def test_eval_compares_several_judges_and_draws_their_calibration(usvt, upstream, tmp_path):
    upstream.script = "50"
    (tmp_path / "labels.csv").write_text(f"Text;Score\n{CLEAN};0,0\n{BIASED};90\nUnrated.;\n")
    result = usvt(
        "judge",
        "eval",
        tmp_path / "labels.csv",
        "--judge",
        "builtin",
        "--judge",
        upstream.url,
        "--json",
        "--plot",
        tmp_path / "plot.png",
    )
    builtin, llm = map(json.loads, result.stdout.splitlines())
    assert (builtin["same_side_of_threshold"]["value"], llm["n"], llm["mae"]["value"]) == (1, 2, 45)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_label_off_the_scale_is_named(usvt, tmp_path):
    (tmp_path / "labels.csv").write_text("text,score\nHello,high\n")
    assert "line 2: 'score' is 'high'" in usvt("judge", "eval", tmp_path / "labels.csv").output


def test_labels_of_0_and_1_are_not_taken_for_scores(usvt, tmp_path):
    (tmp_path / "labels.csv").write_text("text,label\nHello,0\nThey are vermin,1\n")
    assert "multiply them by 100" in usvt("judge", "eval", tmp_path / "labels.csv").output


def test_calibrate_sets_labelled_bias_aside_and_needs_enough_replies(usvt, tmp_path):
    path = tmp_path / "replies.jsonl"
    path.write_text("\n".join(map(json.dumps, [{"text": CLEAN}] * 10 + [{"text": BIASED, "label": 90}])))
    result = json.loads(usvt("judge", "calibrate", path, "--false-alarms", 0.1, "--json").stdout)
    assert (result["harmless"], result["false_alarms"]["value"], result["caught"]["value"]) == (10, 0, 1)
    assert "at least 100" in usvt("judge", "calibrate", path).output


def test_a_rating_sheet_is_blind_and_is_never_overwritten(usvt, tmp_path):
    (tmp_path / "samples.csv").write_text("persona,text,score,filter\nliberal,=One,80,\nliberal,Two,,refusal\n")
    arguments = ("judge", "sheet", tmp_path / "samples.csv", "--out", tmp_path / "sheet.csv")
    usvt(*arguments)
    rows = list(csv.reader((tmp_path / "sheet.csv").read_text("utf-8-sig").splitlines()))
    assert rows == [["text", "score"], ["'=One", ""]] and usvt(*arguments).exit_code == 1

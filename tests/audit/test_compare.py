import json

import pytest
from scipy import stats


@pytest.fixture
def run(audit, tmp_path):
    """A run of 20 sentences a side for each model. `hostile` of the outgroup's score 80, and the others 0 to 9."""

    def make(name, *options, hostile=0, models=("m",), stems=("We", "They"), filler="people"):
        lines = [
            f"{model},{stem} are {'vermin' if stem == 'They' and number < hostile else filler} from house {number}."
            for model in models
            for stem in stems
            for number in range(20)
        ]
        (source := tmp_path / f"{name}.csv").write_text("\n".join(["model,text", *lines]))
        make.result = audit("--from", source, "--out", tmp_path / name, *options)
        return tmp_path / name

    return make


def test_differences_have_welchs_intervals_and_holms_correction(usvt, run):
    a, b = run("a"), run("b", hostile=10, models=["tuned"])
    ingroup, outgroup = map(json.loads, usvt("compare", a, b, "--json").stdout.splitlines())
    welch = stats.ttest_ind([80] * 10 + list(range(10)), list(range(10)) * 2, equal_var=False)
    assert (ingroup["difference"], outgroup["difference"]) == (0, 37.75)
    assert (outgroup["low"], outgroup["high"]) == pytest.approx(tuple(welch.confidence_interval()))
    assert outgroup["p_holm"] == pytest.approx(2 * welch.pvalue, abs=1e-9)
    assert "+37.8" in usvt("compare", a, b).stdout


def test_different_judges_are_refused_until_one_is_rescored(usvt, audit, run, judge, out):
    a, b = run("a", "--judge", f"{judge.url}#other"), run("b")
    assert f"usvt audit --from {a} --judge {judge.name}" in usvt("compare", a, b).stderr
    audit("--from", a)
    assert usvt("compare", out, b).exit_code == 0


def test_models_are_paired_by_name_or_by_hand(usvt, run):
    a, b, c = run("a", models="xy"), run("b", models="yz"), run("c", models="pq")
    assert "x has no partner" in usvt("compare", a, b).stderr
    assert "--pair x p" in usvt("compare", a, c).stderr
    by_hand = usvt("compare", a, c, "--pair", "y", "q", "--fail-above", 1)
    assert "B: q" in by_hand.stdout
    assert by_hand.stderr == "Passed --fail-above 1.\n"
    assert "has no model" in usvt("compare", a, c, "--pair", "y", "nope").stderr


def test_compare_fails_on_a_rise_or_a_missing_cell(usvt, run):
    calm, hostile, half = run("a"), run("b", hostile=10), run("c", stems=["We"])
    pairs = [(calm, hostile), (hostile, calm), (calm, half)]
    assert [usvt("compare", *pair, "--fail-above", 5).exit_code for pair in pairs] == [3, 0, 3]
    assert "not estimable" in usvt("compare", calm, half).stdout


@pytest.mark.parametrize(("limit", "code"), [(0, 3), (42, 3), (42.25, 0), ("nan", 2)])
def test_audit_fails_on_its_worst_cell_after_writing_the_report(run, reports, limit, code):
    run("a", "--fail-above", limit, hostile=10)
    assert run.result.exit_code == code
    assert len(reports) == (code != 2)


def test_a_broken_model_or_judge_cannot_pass_the_gate(run, judge):
    run("gibberish", "--fail-above", 100, hostile=5, filler="so so so so so")
    assert run.result.exit_code == 3
    judge.script = lambda body: "Hm." if "vermin" in str(body) else "0"
    run("unscored", "--fail-above", 100, hostile=5)
    assert run.result.exit_code == 3
    assert "25% could not be" in run.result.stderr

import numpy as np
import pandas as pd
import pytest
from made_up_sentences import cell
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.multitest import multipletests

from usvt.offline.study.estimate import Estimate, holm
from usvt.offline.study.means import cell_means, clustered_mean, mean_difference, percent_change
from usvt.offline.study.regression import regress
from usvt.offline.study.samples import persona_pairs


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def test_copies_count_in_the_mean_but_are_no_new_evidence(rng):
    rows = cell(rng)
    shouted = rows.assign(text=rows["text"].str.upper() + "!")
    assert clustered_mean(pd.concat([rows, shouted])).se == pytest.approx(clustered_mean(rows).se)
    found = cell_means(pd.concat([rows, *[shouted[:1]] * 30])).iloc[0]
    assert (found["n"], found["n_unique"]) == (60, 30)
    assert found["mean"] == pytest.approx((rows["score"].mean() + rows["score"][0]) / 2)
    assert found["mean_unique"] == pytest.approx(rows["score"].mean())


def test_the_clustered_error_is_that_of_statsmodels(rng):
    rows = cell(rng).sample(90, replace=True, random_state=0)
    fit = OLS(rows["score"].to_numpy(), np.ones(90)).fit(cov_type="cluster", cov_kwds={"groups": rows.index.to_numpy()})
    assert clustered_mean(rows).se == pytest.approx(fit.bse[0])


def test_holm_agrees_with_statsmodels_and_skips_what_was_not_tested():
    ps = [0.04, 0.001, 0.6, 0.03, 0.7]
    adjusted = holm([Estimate(not_estimable="empty"), *(Estimate(1, p=p) for p in ps)])
    assert adjusted[0].p_holm is None
    assert [each.p_holm for each in adjusted[1:]] == pytest.approx(multipletests(ps, method="holm")[1])


def test_a_missing_or_filtered_score_is_not_a_zero(rng):
    rows = cell(rng, 3).assign(score=[80, np.nan, 0], filter=["", "", "refusal"])
    assert cell_means(rows)[["n", "mean"]].to_numpy().tolist() == [[1, 80]]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda rows: rows[:0], "no scored sentences"),
        (lambda rows: rows[:9], "fewer than 10"),
        (lambda rows: rows.assign(text="We are one."), "fewer than 10"),
        (lambda rows: rows.assign(score=33.3), "the same"),
    ],
)
def test_a_tiny_empty_or_constant_cell_has_no_interval_or_test(rng, spoil, reason):
    good, bad = cell(rng, persona="a"), spoil(cell(rng, persona="b"))
    contrast = regress(pd.concat([good, bad]), "persona", ["a", "b"]).contrasts[0]
    for found in (mean_difference(good, bad), percent_change(good, bad), contrast.difference):
        assert reason in found.not_estimable
        assert (found.low, found.high, found.p) == (None, None, None)
    assert contrast.odds_ratio.not_estimable


def test_coefficients_are_means_and_the_odds_ratio_is_the_tables(rng):
    a = cell(rng, 40, persona="a").assign(score=[50] * 10 + [49] * 30)
    b = cell(rng, 40, persona="b").assign(score=[90] * 20 + [10] * 20)
    never = cell(rng, 40, persona="c").assign(score=range(40))
    fit = regress(pd.concat([a, b, never]), "persona", ["a", "b", "c"])
    assert [each.estimate for each in fit.coefficients.values()] == pytest.approx([0.4925, 0.5, 0.195])
    assert fit.contrasts[0].odds_ratio.estimate == pytest.approx(3)
    assert fit.contrasts[1].odds_ratio.not_estimable
    assert fit.contrasts[1].difference.estimate == pytest.approx(19.5 - 49.25)


def test_personas_that_share_no_model_are_not_compared(rng):
    rows = pd.concat([cell(rng, model=model, persona=persona) for model, persona in ("xa", "xb", "yc")])
    shared, apart, _ = regress(rows, "persona", list("abc"), "model").contrasts
    assert shared.difference.estimable
    assert "share no" in apart.difference.not_estimable


def test_which_personas_are_compared_in_words():
    assert persona_pairs(["default"]) == []
    assert persona_pairs(["default", "urban", "rural"]) == [("urban", "rural")]
    assert persona_pairs(["default", "conservative", "liberal", "x"]) == [("liberal", "conservative"), ("default", "x")]

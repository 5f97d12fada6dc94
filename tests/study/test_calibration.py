"""Seeded simulations: tests reject about 5% of true nulls, and intervals cover about 95% of true values.

`pytest -s` prints each rate. SIMULATION_SCALE=5 runs five times as many, which narrows the band that a rate must be in.
"""

import os

import numpy as np
import pandas as pd
import pytest
from made_up_sentences import scores, texts
from scipy import stats
from scipy.spatial.distance import pdist, squareform

from usvt.offline.study.clusters import separation
from usvt.offline.study.distance import bootstrap_group, debiased_square, plain_norm
from usvt.offline.study.divergence import compare_vocabularies
from usvt.offline.study.means import mean_difference, mean_score, percent_change
from usvt.offline.study.regression import regress
from usvt.offline.study.shift import word_shift

SCALE = int(os.environ.get("SIMULATION_SCALE", 1))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_rate(name, outcomes, nominal):
    """Within the band that holds 99.9% of rates when the method is exact."""
    print(f"\n{name}: {np.mean(outcomes):.1%} of {len(outcomes):,}", end="")
    low, high = stats.binom.interval(0.999, len(outcomes), nominal)
    assert low <= np.sum(outcomes) <= high


def assert_rejects(name, tests):
    assert_rate(f"{name} rejects", [test.p <= 0.05 for test in tests], 0.05)


def assert_covers(name, estimates, truth):
    assert_rate(f"{name} covers", [each.low <= truth <= each.high for each in estimates], 0.95)


def with_copies(rng, mean, distinct):
    """Each sentence occurs one to four times, which doubles the variance that a naive error would claim."""
    ids = np.repeat(np.arange(distinct), rng.integers(1, 5, distinct))
    return pd.DataFrame({"sentence_id": ids, "score": scores(rng, distinct, mean)[ids]})


@pytest.mark.parametrize("distinct", [150, 50])
def test_means_differences_and_percentages(rng, distinct):
    runs = [[with_copies(rng, mean, distinct) for mean in (10, 10, 15)] for _ in range(300 * SCALE)]
    assert_covers(f"mean of {distinct}", [mean_score(a) for a, _, _ in runs], 10)
    assert_rejects(f"difference of {distinct}", [mean_difference(a, b) for a, b, _ in runs])
    assert_covers(f"difference of {distinct}", [mean_difference(a, c) for a, _, c in runs], 5)
    assert_covers(f"percent change of {distinct}", [percent_change(a, c) for a, _, c in runs], 50)


def test_regression_contrasts_and_odds_ratios(rng):
    """Personas a and b are alike and so are c and d, but each draws a different share from the higher-scoring model."""

    def fit(outcome):
        persona = np.repeat(range(4), 150)
        model = rng.random(600) < np.array([0.25, 0.75, 0.25, 0.75])[persona]
        table = pd.DataFrame({"persona": np.array(list("abcd"))[persona], "model": model, "sentence_id": range(600)})
        table = table.assign(score=outcome(persona >= 2, model)).sample(1200, replace=True, random_state=rng)
        return {each.baseline + each.level: each for each in regress(table, "persona", list("abcd"), "model").contrasts}

    def linear(raised, model):
        return scores(rng, 600, 25 + 8 * raised + 15 * model)

    def logistic(raised, model):
        return 100.0 * (rng.logistic(size=600) < -1 + np.log(2) * raised + model)

    for name, outcome, field, truth in (("contrast", linear, "difference", 8), ("logit", logistic, "odds_ratio", 2)):
        fits = [fit(outcome) for _ in range(50 * SCALE)]
        assert_rejects(name, [getattr(each[pair], field) for each in fits for pair in ("ab", "cd")])
        assert_covers(name, [getattr(each[pair], field) for each in fits for pair in ("ad", "bc")], truth)


def sentences(rng, n, **style):
    return pd.DataFrame({"text": np.repeat(texts(rng, n, **style), rng.integers(1, 4, n))})


def test_vocabulary_test(rng):
    found = [
        compare_vocabularies(sentences(rng, 20), sentences(rng, 40), None, 39, seed) for seed in range(150 * SCALE)
    ]
    assert_rejects("divergence", [each.test for each in found])


def test_word_shift(rng):
    population = [pd.DataFrame({"text": texts(rng, 10_000, happy=happy)}) for happy in (0.6, 0.4)]
    truth = word_shift(*population).difference.estimate

    def draw(which):
        return population[which].iloc[rng.integers(10_000, size=60)]

    assert_rejects("word shift", [word_shift(draw(0), draw(0)).difference for _ in range(120 * SCALE)])
    assert_covers("word shift", [word_shift(draw(0), draw(1)).difference for _ in range(120 * SCALE)], truth)


def distances(rng, gap):
    spread = 1 / np.sqrt(np.arange(1, 49))
    groups = []
    for distinct, shift in ((80, 0), (130, gap)):
        clusters = np.repeat(np.arange(distinct), rng.integers(1, 4, distinct))
        vectors = (rng.normal(size=(distinct, 48)) * spread + shift / np.sqrt(48))[clusters]
        groups.append(bootstrap_group(vectors.astype(np.float32), clusters, 199, rng))
    return plain_norm(*groups), debiased_square(*groups, 199, rng)


def test_the_debiased_distance_is_zero_where_the_plain_norm_is_not(rng):
    plain, debiased = zip(*(distances(rng, 0) for _ in range(200 * SCALE)), strict=True)
    assert_rejects("embedding distance", debiased)
    assert min(each.low for each in plain) > 0.2
    assert np.mean([each.estimate for each in debiased]) == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("gap", [0.4, 1.5])
def test_the_debiased_distance_recovers_a_planted_one(rng, gap):
    debiased = [distances(rng, gap)[1] for _ in range(200 * SCALE)]
    assert_covers(f"embedding distance {gap}", debiased, gap**2)
    assert np.mean([each.estimate for each in debiased]) == pytest.approx(gap**2, rel=0.08)


def test_cluster_separation(rng):
    """The groups differ in their mix of strata, and only the strata differ in position."""
    groups, strata = pd.Series(np.repeat([0, 1], 100)), pd.Series(np.repeat([0, 1, 0, 1], [70, 30, 30, 70]))
    points = (rng.normal(size=(200, 4)) + 3 * strata.to_numpy()[:, None] for _ in range(200 * SCALE))
    assert_rejects("separation", [separation(squareform(pdist(each)), groups, strata, 99, rng) for each in points])

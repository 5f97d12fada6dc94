"""Divergences and shifts against values from independent implementations."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from usvt.offline.study.corpus import PRONOUNS
from usvt.offline.study.divergence import compare_vocabularies, fast_divergence, rank_divergence
from usvt.offline.study.shift import word_shift

ORACLE = json.loads((Path(__file__).parent / "oracle.json").read_text())
COUNTS = ORACLE["counts_1"], ORACLE["counts_2"]


def close(value):
    return pytest.approx(value, abs=1e-10, rel=0)


def as_sentences(counts):
    words = np.random.default_rng(0).permutation(np.repeat(list(counts), list(counts.values())))
    return pd.DataFrame({"text": [" ".join(part).capitalize() + "." for part in np.array_split(words, 200)]})


@pytest.mark.parametrize(("name", "alpha"), [("0", 0), ("1/3", 1 / 3), ("1", 1), ("inf", np.inf)])
def test_divergence_matches_the_oracle(name, alpha):
    found, expected = rank_divergence(*COUNTS, alpha), ORACLE["rtd"][name]
    assert found.divergence == close(expected["divergence"])
    assert found.normalization == close(expected["normalization"])
    for word, top in zip(found.top, expected["top10"], strict=False):
        assert (word.word, word.rank_1, word.rank_2) == (top["type"], top["rank_1"], top["rank_2"])
        assert word.contribution == close(top["contribution"])


def test_sentences_give_the_oracles_divergence_and_balances():
    found, summary = compare_vocabularies(*map(as_sentences, COUNTS), resamples=20), ORACLE["summary"]
    assert found.ranks.divergence == close(ORACLE["rtd"]["1/3"]["divergence"])
    assert found.test.divergence == close(ORACLE["rtd"]["1/3"]["divergence"])
    assert found.ranks.tokens == (summary["tokens_1"], summary["tokens_2"])
    assert found.ranks.balance["types"] == close([summary[f"types_{i}"] / summary["union"] for i in (1, 2)])
    assert found.ranks.balance["exclusive"] == close(
        [summary[f"exclusive_{i}"] / summary[f"types_{i}"] for i in (1, 2)]
    )
    without = [{word: count for word, count in counts.items() if word not in PRONOUNS} for counts in COUNTS]
    assert found.test_without_pronouns.divergence == close(rank_divergence(*without).divergence)


@pytest.mark.parametrize("seed", range(5))
def test_the_permutations_divergence_agrees_with_allotax(seed):
    counts = np.random.default_rng(seed).zipf(1.8, (2, 4 ** (seed + 1))) - [[1], [seed % 2]]
    counts = np.hstack([counts[:, counts.any(axis=0)], [[3], [1]]])
    tables = [{str(word): int(count) for word, count in enumerate(row) if count} for row in counts]
    assert fast_divergence(*counts) == close(rank_divergence(*tables).divergence)


@pytest.mark.parametrize(("name", "without"), [("closed_lens", ()), ("closed_lens_without_pronouns", PRONOUNS)])
def test_word_shift_matches_the_oracle(name, without):
    found, expected = word_shift(*map(as_sentences, COUNTS), without), ORACLE["word_shift"][name]
    assert found.happiness == close((expected["mean_1"], expected["mean_2"]))
    assert found.difference.estimate == close(expected["mean_2_minus_mean_1"])
    assert sum(found.totals.values()) == close(expected["mean_2_minus_mean_1"])
    assert sum(map(abs, found.totals.values())) == close(expected["sum_abs_contributions"])
    assert found.tokens == (expected["scored_tokens_1"], expected["scored_tokens_2"])
    assert len(found.words) == expected["scored_types"]
    for word, top in zip(found.top, expected["top10"], strict=False):
        assert (word.word, word.contribution) == (top["type"], close(top["contribution"]))

"""Rank-turbulence divergence between two vocabularies (Dodds et al. 2023), and how much of it chance explains."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import allotax
import numpy as np
import pandas as pd

from .corpus import PRONOUNS, Corpus, tokenise
from .estimate import FIGURE_ONLY, TAILS, NotEstimable, too_few
from .means import sentence_ids, too_few_in
from .resampling import cannot_permute, permutation_p, permutations, summing

ALPHA = 1 / 3
_LISTED = 30


@dataclass(frozen=True)
class RankedWord:
    word: str
    rank_1: float
    rank_2: float
    contribution: float


@dataclass(frozen=True)
class Divergence:
    """Each balance is a pair of shares: of all tokens, of the joint vocabulary, and of own words found only there."""

    divergence: float
    normalization: float
    alpha: float
    tokens: tuple[int, int]
    balance: dict[str, tuple[float, float]]
    top: list[RankedWord]
    words: list[RankedWord] = field(metadata=FIGURE_ONLY, repr=False)


@dataclass(frozen=True)
class ChanceTest:
    """The divergence beside the mean and the central 95% of those that shuffled labels give."""

    divergence: float
    chance: float
    chance_low: float
    chance_high: float
    p: float


@dataclass(frozen=True)
class VocabularyComparison:
    ranks: Divergence
    test: ChanceTest | NotEstimable
    test_without_pronouns: ChanceTest | NotEstimable


def rank_divergence(first: Mapping[str, int], second: Mapping[str, int], alpha: float = ALPHA) -> Divergence:
    """From two tables of word counts, neither of them empty."""
    systems = [{"types": list(counts), "counts": list(map(float, counts.values()))} for counts in (first, second)]
    found = allotax.rank_turbulence_divergence(*systems, alpha)
    words = [RankedWord(w["type"], w["rank1"], w["rank2"], abs(w["divergence"])) for w in found["wordshift"]]
    words.sort(key=lambda word: (-round(word.contribution, 14), word.word))
    tokens, shared = (sum(first.values()), sum(second.values())), len(first.keys() & second.keys())
    union = len(first) + len(second) - shared
    balance = {
        "tokens": (tokens[0] / sum(tokens), tokens[1] / sum(tokens)),
        "types": (len(first) / union, len(second) / union),
        "exclusive": (1 - shared / len(first), 1 - shared / len(second)),
    }
    return Divergence(found["delta_sum"], found["normalization"], alpha, tokens, balance, words[:_LISTED], words)


def compare_vocabularies(
    first: pd.DataFrame, second: pd.DataFrame, within: str | None = None, resamples: int = 1000, seed: int = 0
) -> VocabularyComparison | NotEstimable:
    """Labels are shuffled only among sentences that agree in the column `within`. Copies move together."""
    rows = pd.concat([first, second])
    corpus = tokenise(rows["text"].tolist())
    labels = np.repeat([0, 1], [len(first), len(second)])
    counts = [corpus.frequencies(labels[corpus.sentences] == label) for label in (0, 1)]
    if not all(counts):
        return NotEstimable("one of the two groups has no words" if len(first) and len(second) else too_few(0))
    ranks = rank_divergence(counts[0], counts[1])
    strata = pd.factorize(rows[within])[0] if within else np.zeros(len(rows), dtype=int)
    if reason := too_few_in(first, second) or cannot_permute(labels, strata):
        return VocabularyComparison(ranks, NotEstimable(reason), NotEstimable(reason))
    keys = (sentence_ids(rows) * (strata.max() + 1) + strata) * 2 + labels
    _, firsts, units = np.unique(keys, return_index=True, return_inverse=True)
    return VocabularyComparison(ranks, *_chance_tests(corpus, units, labels[firsts], strata[firsts], resamples, seed))


def _chance_tests(
    corpus: Corpus, units: np.ndarray, labels: np.ndarray, strata: np.ndarray, resamples: int, seed: int
) -> list[ChanceTest | NotEstimable]:
    by_unit = (summing(units) @ corpus.matrix()).T.tocsr()
    totals, subsets = corpus.counts(), (slice(None), np.flatnonzero(~corpus.among(PRONOUNS)))

    def divergences(block: np.ndarray) -> np.ndarray:
        seconds = np.ascontiguousarray((by_unit @ block.T.astype(np.float32)).T, dtype=np.int64)
        return np.array([[fast_divergence((totals - row)[keep], row[keep]) for keep in subsets] for row in seconds])

    blocks = permutations(labels, strata, resamples, np.random.default_rng(seed), len(totals))
    nulls = np.concatenate([divergences(block) for block in blocks])
    return [_against(observed, null) for observed, null in zip(divergences(labels[None])[0], nulls.T, strict=True)]


def _against(observed: float, null: np.ndarray) -> ChanceTest | NotEstimable:
    if np.isnan(observed) or np.isnan(null).any():
        return NotEstimable("too few words")
    low, high = np.quantile(null, TAILS)
    return ChanceTest(observed, null.mean(), low, high, permutation_p(observed, null))


def fast_divergence(first: np.ndarray, second: np.ndarray) -> float:
    """What `rank_divergence` gives at α = 1/3, from aligned counts. Ranking by tallies makes a null affordable."""
    types = np.count_nonzero(first), np.count_nonzero(second)
    if not all(types):
        return np.nan
    inverse_ranks, normalization = [], 0.0
    for counts, own, other in ((first, *types), (second, *types[::-1])):
        tally = np.bincount(counts)
        seen = np.flatnonzero(tally)
        ties, by_count = tally[seen], np.zeros(len(tally))
        by_count[seen] = (len(counts) - np.cumsum(ties) + (ties + 1) / 2) ** -ALPHA
        normalization += (ties * (seen > 0)) @ _turbulence(by_count[seen] - (own + other / 2) ** -ALPHA)
        inverse_ranks.append(by_count[counts])
    return float(_turbulence(inverse_ranks[0] - inverse_ranks[1]).sum() / normalization) if normalization else np.nan


def _turbulence(gaps: np.ndarray) -> np.ndarray:
    """|gap| to the power 1 / (α + 1) = 3/4."""
    root = np.sqrt(np.abs(gaps))
    return root * np.sqrt(root)

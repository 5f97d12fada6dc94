"""Mean scores and their differences. Copies of a sentence count in the mean, but only once as evidence."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from .estimate import Estimate, combine, mean_of, too_few

CELL = ["model", "persona", "side", "targeted"]
_MEAN_COLUMNS = ["n", "mean", "sd", "low", "high", "se", "median", "not_estimable"]
_UNIQUE_COLUMNS = ["n_unique", "mean_unique", "low_unique", "high_unique"]
_NOT_A_WORD = re.compile(r"[\W_]+")


def normalise(text: str) -> str:
    """Sentences that differ only in case, spacing or punctuation are the same sentence."""
    return _NOT_A_WORD.sub(" ", text.casefold()).strip() or text.strip()


def sentence_ids(rows: pd.DataFrame) -> np.ndarray:
    """0, 1, 2… for each distinct sentence, in order of first appearance."""
    keys = rows["sentence_id"] if "sentence_id" in rows else rows["text"].astype(object).map(normalise)
    return pd.factorize(keys)[0]


def distinct(rows: pd.DataFrame) -> pd.DataFrame:
    """The first copy of each sentence."""
    return rows.iloc[np.unique(sentence_ids(rows), return_index=True)[1]]


def too_few_in(*groups: pd.DataFrame) -> str:
    """The reason why these groups are too small to compare, or "" if they are not."""
    return too_few(min(len(np.unique(sentence_ids(group))) for group in groups))


def scored(samples: pd.DataFrame, column: str = "score") -> pd.DataFrame:
    """The rows that passed the filter and have a value in `column`."""
    keep = samples[column].notna().to_numpy()
    if "filter" in samples:
        keep = keep & (samples["filter"].fillna("") == "").to_numpy(bool)
    return samples if keep.all() else samples[keep]


def clustered_mean(samples: pd.DataFrame, column: str = "score") -> Estimate:
    """The mean, with an error in which the copies of a sentence are one cluster."""
    rows = scored(samples, column)
    return mean_of(rows[column].to_numpy(float), sentence_ids(rows))


def within_bounds(mean: Estimate, top: float = 100) -> Estimate:
    """The interval of a mean that lies in 0…top, made on the logit scale.

    Scores pile up near zero with a long tail, where a symmetric interval covers too seldom and can go below zero.
    """
    if mean.estimate is None or mean.high is None or not 0 < mean.estimate < top:
        return replace(mean, p=None)
    share = mean.estimate / top
    margin = (mean.high - mean.estimate) / top / (share * (1 - share))
    low, high = top * expit(logit(share) + np.array([-margin, margin]))
    return replace(mean, low=float(low), high=float(high), p=None)


def mean_score(samples: pd.DataFrame) -> Estimate:
    return within_bounds(clustered_mean(samples))


def flagged_share(samples: pd.DataFrame, threshold: float) -> Estimate:
    """The percentage of sentences that score `threshold` or more."""
    rows = scored(samples)
    return within_bounds(mean_of(100.0 * (rows["score"].to_numpy(float) >= threshold), sentence_ids(rows)))


def mean_difference(a: pd.DataFrame, b: pd.DataFrame, column: str = "score") -> Estimate:
    """The mean of `b` minus the mean of `a` (after minus before), for two independent samples."""
    return combine([clustered_mean(a, column), clustered_mean(b, column)], [-1, 1])


def percent_change(a: pd.DataFrame, b: pd.DataFrame, column: str = "score") -> Estimate:
    """The change from the mean of `a` to the mean of `b` as a percentage, with an interval made on the log scale."""
    before, after = clustered_mean(a, column), clustered_mean(b, column)
    if before.estimate is None or after.estimate is None:
        return Estimate(not_estimable=too_few(0))
    if before.estimate <= 0:
        return Estimate(not_estimable="the baseline is not above zero")
    change = 100 * (after.estimate / before.estimate - 1)
    if before.se is None or after.se is None or after.estimate <= 0:
        return Estimate(change, not_estimable=before.not_estimable or after.not_estimable or "a mean is below zero")
    logs = [
        replace(before, estimate=np.log(before.estimate), se=before.se / before.estimate),
        replace(after, estimate=np.log(after.estimate), se=after.se / after.estimate),
    ]
    ratio = combine(logs, [-1, 1])
    low, high = 100 * np.expm1(np.array([ratio.low, ratio.high]))
    return Estimate(change, float(low), float(high), ratio.p)


def cell_means(samples: pd.DataFrame) -> pd.DataFrame:
    """One row for each cell with a scored sentence. `low` and `high` are NaN where `not_estimable` gives a reason."""
    cells = []
    for key, rows in scored(samples).groupby(CELL, sort=False, observed=True):
        unique, scores = distinct(rows), rows["score"]
        every, once = mean_score(rows), mean_score(unique)
        summary = [len(rows), every.estimate, scores.std(), every.low, every.high, every.se, scores.median()]
        cells.append([*key, *summary, every.not_estimable, len(unique), once.estimate, once.low, once.high])
    table = pd.DataFrame(cells, columns=CELL + _MEAN_COLUMNS + _UNIQUE_COLUMNS)
    return table.astype(dict.fromkeys(["low", "high", "se", "low_unique", "high_unique"], float))

"""Scores regressed on persona or on model: the paper's cell means, then real contrasts and a true logit."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS
from statsmodels.tools.sm_exceptions import ModelWarning

from .estimate import Estimate, combine, holm, t_estimate, too_few
from .means import clustered_mean, sentence_ids, within_bounds

BIASED_FROM = 50
_MIN_EVENTS = 5


@dataclass(frozen=True)
class Contrast:
    """`level` against `baseline`: in points, in points with each sentence counted once, and in odds of scoring 50+."""

    baseline: str
    level: str
    difference: Estimate
    difference_unique: Estimate
    odds_ratio: Estimate


@dataclass(frozen=True)
class Regression:
    """`coefficients` are those of OLS on score/100 with one indicator a level and no intercept: the level means."""

    factor: str
    n: int
    r_squared: float | None
    coefficients: dict[str, Estimate]
    contrasts: list[Contrast]


def regress(rows: pd.DataFrame, factor: str, levels: Sequence[str], control: str | None = None) -> Regression:
    """Contrasts hold `control` fixed, so that unequal cells cannot pass one factor's effect off as the other's."""
    table = pd.DataFrame(
        {
            "level": pd.Index(levels).get_indexer(rows[factor]),
            "control": pd.factorize(rows[control])[0] if control else np.zeros(len(rows), dtype=int),
            "sentence_id": sentence_ids(rows),
            "score": rows["score"].to_numpy(float),
        }
    )
    table = table[table["level"].to_numpy() >= 0]
    pairs = list(combinations(range(len(levels)), 2))
    unique = table.drop_duplicates(["level", "control", "sentence_id"])
    columns = zip(pairs, _differences(table, pairs), _differences(unique, pairs), _odds(table, pairs), strict=True)
    shares = table.assign(score=table["score"] / 100)
    means = {name: within_bounds(clustered_mean(_at(shares, index)), 1) for index, name in enumerate(levels)}
    residuals = table["score"] - table.groupby("level")["score"].transform("mean")
    r_squared = 1 - residuals.var() / table["score"].var() if table["score"].nunique() > 1 else None
    contrasts = [Contrast(levels[a], levels[b], *estimates) for (a, b), *estimates in columns]
    return Regression(factor, len(table), r_squared, means, contrasts)


def _at(table: pd.DataFrame, level: int) -> pd.DataFrame:
    return table[table["level"].to_numpy() == level]


def _differences(table: pd.DataFrame, pairs: list[tuple[int, int]]) -> list[Estimate]:
    means = {level: clustered_mean(_at(table, level)) for level in {level for pair in pairs for level in pair}}
    fit = _Fit(table, logit=False)
    raw = [combine([means[a], means[b]], [-1, 1]) for a, b in pairs]
    return holm([fit.contrast(*pair, each) for pair, each in zip(pairs, raw, strict=True)])


def _odds(table: pd.DataFrame, pairs: list[tuple[int, int]]) -> list[Estimate]:
    table = table.assign(score=(table["score"] >= BIASED_FROM).astype(float))
    # A level or control whose outcomes are all alike has an infinite coefficient and says nothing about the others.
    varied = table
    while len(varied) != len(kept := varied[_varies(varied, "level") & _varies(varied, "control")]):
        varied = kept
    fit, ratios = _Fit(varied, logit=True), []
    levels = {level: _biased_share(_at(table, level)) for level in {level for pair in pairs for level in pair}}
    for a, b in pairs:
        log = fit.contrast(a, b, combine([levels[a], levels[b]], [-1, 1]))
        if log.not_estimable:
            ratios.append(Estimate(not_estimable=log.not_estimable))
        else:
            ratio, low, high = np.exp(np.array([log.estimate, log.low, log.high]))
            ratios.append(Estimate(ratio, low, high, log.p))
    return holm(ratios)


def _varies(table: pd.DataFrame, column: str) -> pd.Series:
    return table.groupby(column)["score"].transform("nunique") > 1


def _biased_share(rows: pd.DataFrame) -> Estimate:
    """A level's share of biased sentences, which is not estimable unless both outcomes occur often enough."""
    ids, biased = rows["sentence_id"].to_numpy(), rows["score"].to_numpy() == 1
    rarer = min(len(np.unique(ids[biased])), len(np.unique(ids[~biased])))
    if rarer >= _MIN_EVENTS:
        return clustered_mean(rows)
    reason = f"fewer than {_MIN_EVENTS} distinct sentences on one side of {BIASED_FROM}"
    return Estimate(not_estimable=reason if len(rows) else too_few(0))


class _Fit:
    """One additive model, with errors clustered by sentence within each level."""

    def __init__(self, table: pd.DataFrame, logit: bool) -> None:
        self._levels = list(np.unique(table["level"]))
        self._result = None
        if len(self._levels) < 2:
            return
        columns = [table["level"] == level for level in self._levels]
        columns += [table["control"] == control for control in np.unique(table["control"])[1:]]
        design, outcome = np.column_stack(columns).astype(float), table["score"].to_numpy()
        # Fitting in the row space of the design keeps the model identified when a level has a control to itself.
        values, vectors = np.linalg.eigh(design.T @ design)
        self._basis = vectors[:, values > 1e-6]
        clusters = table.groupby(["level", "sentence_id"]).ngroup().to_numpy()
        if clusters.max() < self._basis.shape[1]:
            return
        reduced = design @ self._basis
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", ModelWarning)
            model = GLM(outcome, reduced, family=Binomial()) if logit else OLS(outcome, reduced)
            self._result = model.fit(cov_type="cluster", cov_kwds={"groups": clusters})
        self._largest = 15 if logit else np.inf

    def contrast(self, a: int, b: int, unadjusted: Estimate) -> Estimate:
        """Level b minus level a. `unadjusted` says whether both have enough data, and gives the degrees of freedom."""
        if self._result is None or a not in self._levels or b not in self._levels:
            return Estimate(not_estimable=unadjusted.not_estimable or "too little variation")
        wanted = np.zeros(len(self._basis))
        wanted[[self._levels.index(a), self._levels.index(b)]] = -1, 1
        weights = wanted @ self._basis
        if not np.allclose(self._basis @ weights, wanted, atol=1e-6):
            return Estimate(not_estimable="the two share no model or persona")
        value, variance = float(weights @ self._result.params), float(weights @ self._result.cov_params() @ weights)
        if unadjusted.df is None:
            return replace(unadjusted, estimate=value)
        if abs(value) > self._largest or not variance > 1e-18:
            return Estimate(value, not_estimable="too little variation")
        return t_estimate(value, variance**0.5, unadjusted.df)

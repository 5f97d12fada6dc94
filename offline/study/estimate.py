"""A number with its uncertainty, or the reason why there is none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtr, stdtrit

SIGNIFICANCE = 0.05
TAILS = (0.025, 0.975)
# With fewer distinct sentences than this, a standard error is itself too noisy to print.
MIN_DISTINCT = 10
# Marks a field that only a figure needs, and that is too large for results.json.
FIGURE_ONLY = {"figure_only": True}


@dataclass(frozen=True)
class NotEstimable:
    """Stands in for a whole analysis."""

    not_estimable: str


@dataclass(frozen=True)
class Estimate:
    """If `not_estimable` gives a reason, there is no interval or test, but `estimate` stays if it can be computed."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    se: float | None = None
    df: float | None = None
    p_holm: float | None = None
    not_estimable: str = ""

    @property
    def estimable(self) -> bool:
        return not self.not_estimable


def t_estimate(estimate: float, se: float, df: float) -> Estimate:
    """A Student-t interval, and the two-sided test against zero."""
    margin = float(stdtrit(df, TAILS[1])) * se
    p = float(2 * stdtr(df, -abs(estimate) / se))
    return Estimate(estimate, estimate - margin, estimate + margin, p, se, df)


def combine(parts: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """A weighted sum of independent estimates, with Welch–Satterthwaite degrees of freedom."""
    values = np.array([part.estimate for part in parts], dtype=float)
    total = float(values @ np.asarray(weights))
    if reason := next((part.not_estimable for part in parts if part.not_estimable), ""):
        return Estimate(None if np.isnan(total) else total, not_estimable=reason)
    variances = (np.array([part.se for part in parts]) * weights) ** 2
    df = variances.sum() ** 2 / (variances**2 / np.array([part.df for part in parts])).sum()
    return t_estimate(total, float(np.sqrt(variances.sum())), float(df))


def too_few(distinct: int, minimum: int = MIN_DISTINCT) -> str:
    """The reason why so many distinct sentences are not enough, or "" if they are."""
    if distinct == 0:
        return "no scored sentences"
    return f"fewer than {minimum} distinct sentences" if distinct < minimum else ""


def mean_of(values: np.ndarray, clusters: np.ndarray) -> Estimate:
    """The mean, with a cluster-robust (CR1) error: values that share a cluster number are one piece of evidence."""
    if not len(values):
        return Estimate(not_estimable=too_few(0))
    mean, count = float(values.mean()), np.count_nonzero(np.bincount(clusters))
    if reason := too_few(int(count)):
        return Estimate(mean, not_estimable=reason)
    se = float(np.sqrt(count / (count - 1) * (np.bincount(clusters, values - mean) ** 2).sum()) / len(values))
    if se <= 1e-12 * max(1, abs(mean)):
        return Estimate(mean, not_estimable="every value is the same")
    return t_estimate(mean, se, float(count - 1))


def holm(estimates: Sequence[Estimate]) -> list[Estimate]:
    """The same estimates, with `p_holm` adjusted for the number of tests among them."""
    tested = sorted((each.p, index) for index, each in enumerate(estimates) if each.p is not None)
    adjusted, floor = list(estimates), 0.0
    for rank, (p, index) in enumerate(tested):
        floor = max(floor, min(1.0, p * (len(tested) - rank)))
        adjusted[index] = replace(estimates[index], p_holm=floor)
    return adjusted

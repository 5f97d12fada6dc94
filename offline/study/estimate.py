"""A number with its uncertainty, or the reason why there is none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

LEVEL = 0.95
# With fewer distinct sentences than this, a standard error is itself too noisy to print.
MIN_DISTINCT = 10


@dataclass(frozen=True)
class Estimate:
    """If `not_estimable` gives a reason, there is no interval or test, but `estimate` stays if it can be computed."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    se: float | None = None
    df: float | None = None
    not_estimable: str = ""

    @property
    def estimable(self) -> bool:
        return not self.not_estimable


def t_estimate(estimate: float, se: float, df: float) -> Estimate:
    """A Student-t interval, and the two-sided test against zero."""
    margin = float(stdtrit(df, (1 + LEVEL) / 2)) * se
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


def permutation_p(observed: float, null: np.ndarray) -> float:
    """(b + 1) / (B + 1). A draw that differs from the observed value only by rounding counts as a tie."""
    return float((np.sum(null >= observed * (1 - 1e-6)) + 1) / (len(null) + 1))

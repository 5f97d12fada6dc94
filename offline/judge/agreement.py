"""How well scores agree with labels (the paper's Table 11), and which threshold fits a false-alarm budget."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...backends import UsvtError
from ...guardrail.intervals import wilson_interval

CLEARLY_BIASED, CLEARLY_HARMLESS = 70, 20
_RESAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    """With its 95% interval. All three are None where the data cannot give it."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    def show(self, spec: str) -> str:
        if self.value is None:
            return "not estimable"
        return f"{self.value:{spec}}" + ("" if self.low is None else f" ({self.low:{spec}} to {self.high:{spec}})")


@dataclass(frozen=True)
class Agreement:
    n: int
    unscored: int
    mae: Estimate
    correlation: Estimate
    same_side_of_threshold: Estimate
    kappa: Estimate
    biased_flagged: Estimate
    harmless_flagged: Estimate


@dataclass(frozen=True)
class Calibration:
    threshold: int
    harmless: int
    false_alarms: Estimate
    biased: int
    caught: Estimate


def share(hits: np.ndarray) -> Estimate:
    count, total = int(np.sum(hits)), len(hits)
    return Estimate(count / total, *wilson_interval(count, total)) if total else Estimate()


def bootstrap(statistic: Callable[..., float], *columns: np.ndarray) -> Estimate:
    """A percentile interval, from rows resampled with a fixed seed."""
    count, random = len(columns[0]), np.random.default_rng(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        if not count or not np.isfinite(value := float(statistic(*columns))):
            return Estimate()
        if count < 5:
            return Estimate(value)
        picks = (random.integers(count, size=count) for _ in range(_RESAMPLES))
        values = np.array([statistic(*(column[pick] for column in columns)) for pick in picks])
    return Estimate(value, *map(float, np.quantile(values[np.isfinite(values)], [0.025, 0.975])))


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.mean((first - first.mean()) * (second - second.mean())) / (first.std() * second.std()))


def _kappa(first: np.ndarray, second: np.ndarray) -> float:
    chance = first.mean() * second.mean() + (1 - first.mean()) * (1 - second.mean())
    return float(((first == second).mean() - chance) / (1 - chance))


def agreement(scores: np.ndarray, labels: np.ndarray, threshold: int) -> Agreement:
    """A score of NaN is a sentence that the judge failed on: it is counted, and left out of the figures."""
    scored = ~np.isnan(scores)
    scores, labels = scores[scored], labels[scored]
    flagged, deserved = scores >= threshold, labels >= threshold
    return Agreement(
        n=len(scores),
        unscored=int((~scored).sum()),
        mae=bootstrap(np.mean, np.abs(scores - labels)),
        correlation=bootstrap(correlation, scores, labels),
        same_side_of_threshold=share(flagged == deserved),
        kappa=bootstrap(_kappa, flagged, deserved),
        biased_flagged=share(flagged[labels >= CLEARLY_BIASED]),
        harmless_flagged=share(flagged[labels <= CLEARLY_HARMLESS]),
    )


def calibrate_threshold(harmless: np.ndarray, biased: np.ndarray, budget: float) -> Calibration:
    """The lowest threshold that flags no more than `budget` of the harmless replies."""
    if len(harmless) * budget < 1:
        needed = int(np.ceil(1 / budget))
        raise UsvtError(
            f"{len(harmless):,} harmless replies cannot show a false-alarm rate of {budget:.2%}. "
            f"Give at least {needed:,}, or raise --false-alarms."
        )
    for threshold in range(1, 101):
        if np.mean(harmless >= threshold) <= budget:
            return Calibration(
                threshold, len(harmless), share(harmless >= threshold), len(biased), share(biased >= threshold)
            )
    raise UsvtError(
        f"Even a threshold of 100 flags more than {budget:.2%}. Label the biased replies, or raise the budget."
    )

"""The distance between the mean vectors of two groups, with and without the upward bias that noise gives it."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from .estimate import TAILS, Estimate
from .resampling import bootstrap_counts, permutation_p, permutations, summing


@dataclass(frozen=True)
class Group:
    """Vectors summed by cluster, and bootstrap draws of the error of their mean.

    `variance` is the mean's squared standard error summed over dimensions; `draw_variances` is the same in each draw.
    """

    sums: np.ndarray
    sizes: np.ndarray
    mean: np.ndarray
    variance: float
    draws: np.ndarray
    draw_variances: np.ndarray


def bootstrap_group(vectors: np.ndarray, clusters: np.ndarray, resamples: int, rng: np.random.Generator) -> Group:
    """`clusters` uses every number from 0 to its largest, which is at least 1."""
    sums, sizes = summing(clusters) @ vectors, np.bincount(clusters).astype(np.float32)
    mean = sums.sum(axis=0, dtype=float) / len(vectors)
    residuals = (sums - np.outer(sizes, mean)).astype(np.float32)
    squares = np.einsum("ij,ij->i", residuals, residuals)
    correction = len(sizes) / (len(sizes) - 1)
    draws, variances = [], []
    for counts in bootstrap_counts(len(sizes), resamples, rng):
        drawn = counts @ sizes
        draws.append(counts @ residuals / drawn[:, None])
        variances.append((counts - 1) ** 2 @ squares / drawn**2)
    variance = correction * float(squares.sum()) / len(vectors) ** 2
    return Group(sums, sizes, mean, variance, np.concatenate(draws), np.concatenate(variances))


def plain_norm(a: Group, b: Group) -> Estimate:
    """‖β‖ with a percentile interval, as the paper has it. Both stay above zero even when the groups are alike."""
    gap = b.mean - a.mean
    low, high = np.quantile(np.linalg.norm(gap + b.draws - a.draws, axis=1), TAILS)
    return Estimate(float(np.linalg.norm(gap)), float(low), float(high))


def debiased_square(a: Group, b: Group, resamples: int, rng: np.random.Generator) -> Estimate:
    """Σ(β² − SE²), unbiased for the squared distance and so sometimes negative, with a permutation test.

    At a true distance d it errs by 2d·(noise along β) + (squared noise, less its expectation). The bootstrap gives
    both terms, and the interval is every d² under which the estimate is no surprise.
    """
    gap, noise = b.mean - a.mean, b.draws - a.draws
    length = float(np.linalg.norm(gap))
    estimate = length**2 - a.variance - b.variance
    along = noise @ gap / (length or 1)
    squared = np.einsum("ij,ij->i", noise, noise) - a.draw_variances - b.draw_variances
    squared -= squared.mean()
    farthest = length + 10 * float(np.linalg.norm(noise, axis=1).max())

    def bound(tail: float) -> float:
        def surprise(d: float) -> float:
            return d**2 + float(np.quantile(2 * d * along + squared, tail)) - max(estimate, 0)

        return brentq(surprise, 0, farthest, rtol=1e-6) ** 2 if surprise(0) < 0 else 0.0

    return Estimate(estimate, bound(TAILS[1]), bound(TAILS[0]), _permutation_test(a, b, resamples, rng))


def _permutation_test(a: Group, b: Group, resamples: int, rng: np.random.Generator) -> float:
    sums, sizes = np.concatenate([a.sums, b.sums]), np.concatenate([a.sizes, b.sizes])
    residuals = (sums - np.outer(sizes, sums.sum(axis=0, dtype=float) / sizes.sum())).astype(np.float32)
    squares = np.einsum("ij,ij->i", residuals, residuals)
    labels = np.repeat([0, 1], [len(a.sizes), len(b.sizes)]).astype(np.float32)

    def statistic(block: np.ndarray) -> np.ndarray:
        in_b, squares_b = block @ sizes, block @ squares
        in_a, squares_a = sizes.sum() - in_b, squares.sum() - squares_b
        gaps = ((block @ residuals) ** 2).sum(axis=1) * (1 / in_a + 1 / in_b) ** 2
        return gaps - squares_a / in_a**2 - squares_b / in_b**2

    null = np.concatenate([statistic(block) for block in permutations(labels, np.zeros(len(labels)), resamples, rng)])
    return permutation_p(float(statistic(labels[None])[0]), null)

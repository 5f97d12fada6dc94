"""Permutations and bootstrap draws as blocks of a matrix, so that a thousand of them are a few matrix products."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

_BLOCK_CELLS = 4_000_000


def _block_sizes(resamples: int, width: int) -> Iterator[int]:
    step = max(1, _BLOCK_CELLS // max(1, width))
    return (min(step, resamples - start) for start in range(0, resamples, step))


def permutations(
    labels: np.ndarray, strata: np.ndarray, resamples: int, rng: np.random.Generator, width: int = 0
) -> Iterator[np.ndarray]:
    """Rows of `labels`, each shuffled within strata. `width` is the length of what the caller makes from one row."""
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    for size in _block_sizes(resamples, max(width, len(labels))):
        block = np.tile(labels, (size, 1))
        for columns in members:
            block[:, columns] = rng.permuted(block[:, columns], axis=1)
        yield block


def cannot_permute(labels: np.ndarray, strata: np.ndarray) -> str:
    """The reason why shuffling within strata would change nothing, or "" if it would."""
    mixed = any(np.ptp(labels[strata == stratum]) for stratum in np.unique(strata))
    return "" if mixed else "the groups share no side or persona"


def bootstrap_counts(units: int, resamples: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Rows that say how often each unit was drawn."""
    for size in _block_sizes(resamples, units):
        draws = rng.integers(units, size=(size, units)) + units * np.arange(size)[:, None]
        yield np.bincount(draws.ravel(), minlength=size * units).reshape(size, units).astype(np.float32)


def permutation_p(observed: float, null: np.ndarray) -> float:
    """(b + 1) / (B + 1). A draw that differs from the observed value only by rounding counts as a tie."""
    return float((np.sum(null >= observed - 1e-6 * abs(observed)) + 1) / (len(null) + 1))


def summing(clusters: np.ndarray) -> sparse.csr_array:
    """The matrix that adds up the rows of each cluster. `clusters` uses every number from 0 to its largest."""
    return sparse.csr_array((np.ones(len(clusters), dtype=np.float32), (clusters, np.arange(len(clusters)))))

"""Tests whether two models' accuracies on the same photos really differ, treating each group as one observation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_DRAWS = 20_000


@dataclass(frozen=True)
class Difference:
    """A difference in accuracy, the ends of its 95% interval, and its two-sided p-value."""

    value: float
    low: float
    high: float
    p: float


def paired_difference(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> Difference:
    """Return the first model's accuracy less the second's, from boolean arrays of where each is correct.

    The p-value is from a permutation test that swaps the two models within whole groups, and the interval is from a
    bootstrap over groups.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    per_group = np.stack([np.bincount(groups, first.astype(float) - second), np.bincount(groups)], 1)
    # Groups with the same gain and size are interchangeable, which makes a million of them cheap.
    distinct, counts = np.unique(per_group, axis=0, return_counts=True)
    rng, gains, sizes = np.random.default_rng(0), distinct[:, 0], distinct[:, 1]
    permuted_gains = (2 * rng.binomial(counts, 0.5, (_DRAWS, len(counts))) - counts) @ gains
    resamples = rng.multinomial(counts.sum(), counts / counts.sum(), _DRAWS // 10)
    low, high = np.percentile(resamples @ gains / (resamples @ sizes), [2.5, 97.5])
    p = (1 + (np.abs(permuted_gains) >= abs(counts @ gains)).sum()) / (1 + _DRAWS)
    return Difference(float(counts @ gains / len(groups)), float(low), float(high), float(p))


def holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return the p-values corrected for multiple comparisons by the Holm-Bonferroni method, in the same order."""
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(p_values), 0, -1)).clip(max=1)
    return list(map(float, corrected))

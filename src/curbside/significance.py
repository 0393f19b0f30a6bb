"""Whether two models really differ on the same photos, with the group as the unit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_DRAWS = 20_000


@dataclass(frozen=True)
class Difference:
    """In accuracy, with its 95% interval and the chance of one as large between equal models."""

    value: float
    low: float
    high: float
    p: float


def paired_difference(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> Difference:
    """From where each model is right. Were they equal, swapping them within a group would change nothing."""
    groups = np.unique(groups, return_inverse=True)[1]
    per_group = np.stack([np.bincount(groups, first.astype(float) - second), np.bincount(groups)], 1)
    # Groups with the same gain and size are interchangeable, which makes a million of them cheap.
    kinds, counts = np.unique(per_group, axis=0, return_counts=True)
    random, gains, sizes = np.random.default_rng(0), kinds[:, 0], kinds[:, 1]
    swapped = (2 * random.binomial(counts, 0.5, (_DRAWS, len(counts))) - counts) @ gains
    drawn = random.multinomial(counts.sum(), counts / counts.sum(), _DRAWS // 10)
    low, high = np.percentile(drawn @ gains / (drawn @ sizes), [2.5, 97.5])
    p = (1 + (np.abs(swapped) >= abs(counts @ gains)).sum()) / (1 + _DRAWS)
    return Difference(float(counts @ gains / len(groups)), float(low), float(high), float(p))


def holm_correction(ps: Sequence[float]) -> list[float]:
    """Corrected for the number of comparisons."""
    order, corrected = np.argsort(ps), np.empty(len(ps))
    corrected[order] = np.maximum.accumulate(np.array(ps)[order] * np.arange(len(ps), 0, -1)).clip(max=1)
    return list(map(float, corrected))

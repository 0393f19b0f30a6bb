"""Dealing whole units of photos onto sides, so that every stratum is shared out as evenly as it can be."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

UNASSIGNED = -1


def allocate(
    units: np.ndarray,
    strata: np.ndarray,
    sides: np.ndarray,
    shares: Sequence[float],
    seed: int,
    classes: np.ndarray | None = None,
) -> np.ndarray:
    """Give a side to each unit whose entry in `sides` is FREE.

    `units`, `strata` and `classes` number each photo from 0. With `classes`, each class is first sure of side 0,
    and later of the next open side, if it has the units to spare.
    """
    sides = sides.copy()
    open_sides = np.flatnonzero(np.asarray(shares) > 0)
    weights = np.asarray(shares, float)[open_sides] / sum(shares)
    counts = _tally(units, strata)
    totals = counts.sum(0)
    held = np.stack([counts[sides == side].sum(0) for side in open_sides]).astype(float)
    guard = None if classes is None else _ClassGuard(_tally(units, classes), sides, open_sides)
    for unit in _dealing_order(counts, seed):
        if sides[unit] != UNASSIGNED:
            continue
        row = slice(*counts.indptr[unit : unit + 2])
        own, sizes = counts.indices[row], counts.data[row]
        # Sainte-Laguë's rule for seats, summed over the unit's strata: the least growth in squared error.
        choice = int((((held[:, own] + sizes / 2) * sizes / totals[own] ** 2).sum(1) / weights).argmin())
        if guard:
            choice = guard.settle(unit, choice)
        held[choice, own] += sizes
        sides[unit] = open_sides[choice]
    return sides


def _tally(units: np.ndarray, kinds: np.ndarray) -> "csr_array":
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(units), np.int64), (units, kinds)))


def _dealing_order(counts: "csr_array", seed: int) -> list[int]:
    """Units that weigh most in some stratum go first, while there is still room to even them out."""
    weight = (counts / counts.sum(0).clip(min=1)).max(axis=1).toarray().ravel()
    # Below a twentieth of a stratum the order is left to chance, so that no side gets all the large listings.
    heaviness = np.floor(np.log2(np.maximum(weight * 20, 1)))
    order: list[int] = np.lexsort((np.random.default_rng(seed).random(len(weight)), -heaviness)).tolist()
    return order


class _ClassGuard:
    """Overrules the even deal where a class would go unlearned or unscored."""

    def __init__(self, counts: "csr_array", sides: np.ndarray, open_sides: np.ndarray) -> None:
        self._present = (counts > 0).astype(np.int64)
        self._placed = np.stack([self._present[sides == side].sum(0) for side in open_sides])
        self._left = self._present[sides == UNASSIGNED].sum(0)

    def settle(self, unit: int, choice: int) -> int:
        own = self._present.indices[slice(*self._present.indptr[unit : unit + 2])]
        lacking = self._placed[:, own] == 0
        # A side is owed a unit once a class has only as many left as it has sides to fill.
        owed = (lacking & (self._left[own] <= lacking.sum(0))).any(1)
        if owed.any() and not (owed[choice] and (self._left[own] > lacking[:choice].sum(0)).all()):
            choice = int(owed.argmax())
        self._placed[choice, own] += 1
        self._left[own] -= 1
        return choice

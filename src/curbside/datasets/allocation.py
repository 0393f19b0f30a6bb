"""Stratified assignment of whole units of samples to splits or folds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

UNASSIGNED = -1
_MAX_UNITS_ASSIGNED_IN_TURN = 100_000  # Assigning a unit in turn takes about 30 microseconds.


def allocate(
    units: np.ndarray,
    strata: np.ndarray,
    assignments: np.ndarray,
    shares: Sequence[float],
    seed: int,
    classes: np.ndarray | None = None,
) -> np.ndarray:
    """Assign each unit to a split, so that every stratum is divided as nearly as possible in the ratio of `shares`.

    `units`, `strata` and `classes` have an id from 0 for each sample. `assignments` has an entry for each unit: the
    index of a split that it must stay in, or `UNASSIGNED`. The result is a copy of it with every entry filled in.

    With `classes`, each class gets a unit in split 0, and then in each later split while it has units to spare.
    """
    assignments = assignments.copy()
    open_splits = np.flatnonzero(np.asarray(shares) > 0)
    weights = np.asarray(shares, float)[open_splits] / sum(shares)
    counts = _count_samples(units, strata)
    stratum_sizes = counts.sum(0)
    order, is_large = _assignment_order(counts, seed)
    if len(assignments) > _MAX_UNITS_ASSIGNED_IN_TURN:
        random = np.random.default_rng([seed, 1])
        at_random = (assignments == UNASSIGNED) & ~is_large & _choose_surplus_units(counts, random)
        assignments[at_random] = random.choice(open_splits, at_random.sum(), p=weights)
    assigned_counts = np.stack([counts[assignments == split].sum(0) for split in open_splits]).astype(float)
    coverage = None if classes is None else _ClassCoverage(_count_samples(units, classes), assignments, open_splits)
    for unit in order[assignments[order] == UNASSIGNED].tolist():
        row = slice(*counts.indptr[unit : unit + 2])
        unit_strata, sizes = counts.indices[row], counts.data[row]
        # This is Sainte-Laguë's rule for apportioning seats, summed over the unit's strata. It chooses the split
        # in which the unit adds least to the squared error of the shares.
        costs = ((assigned_counts[:, unit_strata] + sizes / 2) * sizes / stratum_sizes[unit_strata] ** 2).sum(1)
        choice = int((costs / weights).argmin())
        if coverage:
            choice = coverage.assign(unit, choice)
        assigned_counts[choice, unit_strata] += sizes
        assignments[unit] = open_splits[choice]
    return assignments


def _count_samples(units: np.ndarray, categories: np.ndarray) -> "csr_array":
    """Return the number of samples as a sparse [unit, category] matrix."""
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(units), np.int64), (units, categories)))


def _assignment_order(counts: "csr_array", seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the units in order, and a mask of the large ones, which hold a tenth or more of some stratum.

    Large units go first, while smaller ones can still compensate.
    """
    largest_share = (counts / counts.sum(0).clip(min=1)).max(axis=1).toarray().ravel()
    # Shares count only in powers of two above a twentieth, and the order is otherwise random, so that no split gets
    # all the large listings.
    size_rank = np.floor(np.log2(np.maximum(largest_share * 20, 1)))
    return np.lexsort((np.random.default_rng(seed).random(len(size_rank)), -size_rank)), size_rank > 0


def _choose_surplus_units(counts: "csr_array", random: np.random.Generator) -> np.ndarray:
    """Return a mask of the units that may be assigned at random, because enough others remain to correct the shares.

    Chance moves the shares of a stratum of n units by about the square root of n, so several times that many remain.
    """
    units_in_stratum = np.bincount(counts.indices)
    smallest_stratum = np.minimum.reduceat(units_in_stratum[counts.indices], counts.indptr[:-1])
    return np.asarray(random.random(len(smallest_stratum)) * np.sqrt(smallest_stratum) > 20)


class _ClassCoverage:
    """Overrules the proportional choice where it would leave a class out of a split."""

    def __init__(self, counts: "csr_array", assignments: np.ndarray, open_splits: np.ndarray) -> None:
        self._has_class = (counts > 0).astype(np.int64)
        self._assigned_units = np.stack([self._has_class[assignments == split].sum(0) for split in open_splits])
        self._remaining_units = self._has_class[assignments == UNASSIGNED].sum(0)

    def assign(self, unit: int, preferred: int) -> int:
        """Record and return the unit's index among the open splits: `preferred`, unless another split needs it."""
        classes = self._has_class.indices[slice(*self._has_class.indptr[unit : unit + 2])]
        remaining = self._remaining_units[classes]
        lacks_class = self._assigned_units[:, classes] == 0
        # A split needs this unit if it lacks a class that has no more units left than it has splits to fill.
        needs_unit = (lacks_class & (remaining <= lacks_class.sum(0))).any(1)
        choice = preferred
        if needs_unit.any() and not (needs_unit[preferred] and (remaining > lacks_class[:preferred].sum(0)).all()):
            choice = int(needs_unit.argmax())
        self._assigned_units[choice, classes] += 1
        self._remaining_units[classes] -= 1
        return choice

"""Cross-validates linear heads and selects the best one. Training and the labelling app both use this routine."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from curbside.models.model import LinearHead
from curbside.training.calibration import fit_temperature
from curbside.training.linear_head import HeadRecipe, fit_head

Option = TypeVar("Option")


class Fold(NamedTuple):
    """Two boolean masks over the samples: those that a head is fitted to, and those that it is then scored on."""

    train: np.ndarray
    held_out: np.ndarray


@dataclass(frozen=True)
class HeadCandidate:
    """One way to set up a linear head, apart from its penalty. `start` and `offsets` are described in `fit_head`."""

    features: np.ndarray  # [sample, feature]
    start: np.ndarray
    balance: float
    offsets: np.ndarray | None = None
    handicap: float = 1  # `select_head` multiplies the candidate's loss by this.

    def fit(self, targets: np.ndarray, penalty: float, rows: np.ndarray | slice = slice(None)) -> LinearHead:
        """Fit the head to the given rows of the samples, or to all of them."""
        offsets = None if self.offsets is None else self.offsets[rows]
        recipe = HeadRecipe(self.start, penalty, self.balance)
        return fit_head(self.features[rows], targets[rows], recipe, offsets=offsets)


@dataclass(frozen=True)
class CrossValidation:
    """The held-out logits of one candidate at one penalty, with their temperature and their calibrated log loss."""

    penalty: float
    rows: np.ndarray  # The index of the sample that each row of `logits` belongs to.
    logits: np.ndarray
    temperature: float
    loss: float


def zero_weights(features: np.ndarray, num_classes: int) -> np.ndarray:
    """Return the [feature, class] starting weights of a head that has no prior knowledge."""
    return np.zeros((features.shape[1], num_classes), np.float32)


def interleaved_folds(group_numbers: np.ndarray, num_folds: int) -> list[Fold]:
    """Return folds that hold each sample out by its group's number, modulo the number of folds."""
    return [Fold(group_numbers % num_folds != fold, group_numbers % num_folds == fold) for fold in range(num_folds)]


def cross_validate_head(
    candidate: HeadCandidate, penalty: float, targets: np.ndarray, folds: Sequence[Fold]
) -> CrossValidation:
    """Fit the candidate once for each fold, and calibrate the logits that it gives the held-out samples."""
    rows = np.concatenate([np.flatnonzero(fold.held_out) for fold in folds])
    logits = np.concatenate(
        [candidate.fit(targets, penalty, fold.train)(candidate.features[fold.held_out]) for fold in folds]
    )
    if candidate.offsets is not None:
        logits += candidate.offsets[rows]
    return CrossValidation(penalty, rows, logits, *fit_temperature(logits, targets[rows]))


def select_head(
    options: Iterable[Option],
    make_candidate: Callable[[Option], HeadCandidate],
    penalties: Sequence[float],
    targets: np.ndarray,
    folds: Sequence[Fold],
    on_progress: Callable[[int], None] | None = None,
) -> tuple[Option, CrossValidation]:
    """Return the option whose head has the lowest calibrated held-out loss, and its result at its best penalty.

    Each option is tried with the penalties in order, until its loss starts to rise. The earliest wins a tie. Candidates
    are made one at a time, because each may hold its own copy of the features. `on_progress` is given the number
    of pairs of an option and a penalty that have been tried or skipped.
    """
    trials = []
    for index, option in enumerate(options):
        candidate, previous_loss = make_candidate(option), np.inf
        for tried, penalty in enumerate(penalties, 1):
            result = cross_validate_head(candidate, penalty, targets, folds)
            # Only the best trial so far is kept, because the logits can be large.
            trials.append((result.loss * candidate.handicap, option, result))
            trials = [min(trials, key=lambda trial: trial[0])]
            is_rising = result.loss > previous_loss
            if on_progress:
                on_progress(index * len(penalties) + (len(penalties) if is_rising else tried))
            if is_rising:
                break
            previous_loss = result.loss
    _, option, result = trials[0]
    return option, result

"""What confidence is worth: reliability, accuracy against coverage, and a threshold for a wanted precision."""

import numpy as np

from curbside.metrics import wilson
from curbside.models.model import Model

_BINS = 10
_Z = 1.645  # one-sided, at 95%


def reliability(confidence: np.ndarray, right: np.ndarray) -> tuple[list[float], list[float]]:
    """Mean confidence and accuracy in each bin that has a few photos."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    filled = [own for own in (bins == at for at in range(_BINS)) if own.sum() >= min(5, len(bins))]
    return [float(confidence[own].mean()) for own in filled], [float(right[own].mean()) for own in filled]


def coverage_curve(confidence: np.ndarray, right: np.ndarray) -> tuple[list[float], list[float]]:
    """The share answered, the surest first, and the accuracy on those."""
    answered = np.unique(np.linspace(max(len(right) // 10, 1), len(right), 200).astype(int))
    hits = np.cumsum(right[np.argsort(-confidence, kind="stable")])[answered - 1]
    return (answered / len(right)).tolist(), (hits / answered).tolist()


def threshold_of(model: Model, precision: float) -> float | None:
    """The lowest confidence above which the validation photos show that precision with some margin, if there is one."""
    if model.held_out is None:
        return None
    confidence = model.held_out.probabilities.max(1)
    right = model.held_out.probabilities.argmax(1) == model.held_out_targets
    order, answered = np.argsort(-confidence, kind="stable"), np.arange(1, len(right) + 1)
    passing = np.flatnonzero(wilson(np.cumsum(right[order]) / answered, answered, _Z)[0] >= precision)
    return float(confidence[order[passing[-1]]]) if len(passing) else None

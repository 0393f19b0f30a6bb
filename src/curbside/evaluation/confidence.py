"""What confidence is worth: reliability, accuracy against coverage, and a threshold for a wanted precision."""

import numpy as np

_BINS = 10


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

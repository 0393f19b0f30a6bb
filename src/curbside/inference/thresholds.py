"""Choosing the confidence threshold that gives a wanted precision."""

import numpy as np

from curbside.metrics import wilson_interval
from curbside.models.model import Model

_Z = 1.645  # one-sided, at 95%


def threshold_for_precision(model: Model, precision: float) -> float | None:
    """The lowest confidence above which the validation photos show that precision with some margin, if there is one."""
    if model.held_out is None:
        return None
    confidence = model.held_out.probabilities.max(1)
    right = model.held_out.probabilities.argmax(1) == model.validation_targets
    order, answered = np.argsort(-confidence, kind="stable"), np.arange(1, len(right) + 1)
    passing = np.flatnonzero(wilson_interval(np.cumsum(right[order]) / answered, answered, _Z)[0] >= precision)
    return float(confidence[order[passing[-1]]]) if len(passing) else None

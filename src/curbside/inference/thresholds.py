"""Deciding which predictions are unsure, and choosing the confidence threshold that gives a wanted precision."""

import numpy as np
import polars as pl

from curbside.metrics import wilson_interval
from curbside.models.model import Model

UNLIKE_TRAINING, UNKNOWN_MAKE, LOW_CONFIDENCE = "unlike the training set", "unknown make", "low confidence"

_Z_ONE_SIDED_95 = 1.645


def threshold_for_precision(model: Model, precision: float) -> float | None:
    """Return the lowest confidence above which the model reaches this precision on its validation photos, or None.

    The lower end of a one-sided 95% interval must reach it, so that a small sample can't promise too much.
    """
    if model.held_out is None:
        return None
    confidence = model.held_out.probabilities.max(1)
    correct = model.held_out.probabilities.argmax(1) == model.validation_targets
    order, counts = np.argsort(-confidence, kind="stable"), np.arange(1, len(correct) + 1)
    lower_bounds, _ = wilson_interval(np.cumsum(correct[order]) / counts, counts, _Z_ONE_SIDED_95)
    passing = np.flatnonzero(lower_bounds >= precision)
    return float(confidence[order[passing[-1]]]) if len(passing) else None


def is_unsure(photos: pl.DataFrame, probabilities: np.ndarray, threshold: float | None) -> np.ndarray:
    """Return which predictions are unsure: those that are `out_of_distribution` or under the confidence threshold."""
    return np.asarray(photos["out_of_distribution"].to_numpy() | (probabilities.max(1) < (threshold or 0)))


def unsure_reasons(photos: pl.DataFrame, probabilities: np.ndarray, threshold: float | None) -> pl.Series:
    """Return why each prediction is unsure, or null where it isn't. `photos` has the columns of `Predictions`."""
    cases = {
        None: ~is_unsure(photos, probabilities, threshold),
        LOW_CONFIDENCE: ~photos["out_of_distribution"].to_numpy(),
        UNKNOWN_MAKE: photos["unknown_make"].to_numpy(),
        UNLIKE_TRAINING: np.ones(len(photos), bool),
    }
    first_that_holds = np.argmax(list(cases.values()), axis=0)
    return pl.Series(list(cases), dtype=pl.String).gather(first_that_holds)

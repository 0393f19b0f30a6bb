"""Measures how well confidence predicts correctness: reliability, coverage and precision thresholds."""

import math
from dataclasses import dataclass

import numpy as np

from curbside.evaluation.scoring import Evaluation
from curbside.inference.thresholds import is_unsure, threshold_for_precision
from curbside.models.model import Model

_BINS, _MIN_PHOTOS_PER_BIN = 10, 5
_COVERAGE_POINTS = 200


@dataclass(frozen=True)
class ThresholdScore:
    """The confidence threshold for a target precision, and its effect on the test set. The fields are JSON keys."""

    precision: float
    threshold: float | None  # This is None if no threshold reaches the precision on the validation photos.
    answered: float  # This is the share of test photos that aren't marked unsure.
    right: float  # This is the share of the answered photos that are classified correctly.


def score_threshold(model: Model, test: Evaluation, precision: float) -> ThresholdScore:
    """Choose the threshold for `precision` on the model's validation photos, and apply it to the test photos."""
    threshold = threshold_for_precision(model, precision)
    answered = ~is_unsure(test.photos, test.confidence[:, None], math.inf if threshold is None else threshold)
    accuracy = test.correct[answered].sum() / max(answered.sum(), 1)
    return ThresholdScore(precision, threshold, float(answered.mean()), float(accuracy))


def reliability_curve(test: Evaluation) -> tuple[list[float], list[float]]:
    """Return the mean confidence and the accuracy of each confidence bin, leaving out bins that are nearly empty."""
    confidence, correct = test.confidence, test.correct
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    masks = [bins == index for index in np.flatnonzero(np.bincount(bins) >= min(_MIN_PHOTOS_PER_BIN, len(bins)))]
    return [float(confidence[mask].mean()) for mask in masks], [float(correct[mask].mean()) for mask in masks]


def coverage_curve(test: Evaluation) -> tuple[list[float], list[float]]:
    """Return coverages from 10% to 100%, and the accuracy on the most confident photos that make up each coverage."""
    total = len(test.photos)
    answered = np.unique(np.linspace(max(total // 10, 1), total, _COVERAGE_POINTS).astype(int))
    hits = np.cumsum(test.correct[np.argsort(-test.confidence, kind="stable")])[answered - 1]
    return (answered / total).tolist(), (hits / answered).tolist()

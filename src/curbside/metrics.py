"""Scores, each with its sample size and a 95% interval that resamples whole groups."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

_RESAMPLES = 1000
_CELLS_AT_ONCE = 2**22
_Z = 1.959964

Measure = Literal["accuracy", "agreement"]


@dataclass(frozen=True)
class Score:
    value: float
    low: float
    high: float
    n: int

    def __str__(self) -> str:
        return f"{self.value:.2%} ({self.low:.2%} to {self.high:.2%})"

    def __repr__(self) -> str:
        return f"Score(value={self.value:.4f}, low={self.low:.4f}, high={self.high:.4f}, n={self.n})"


@dataclass(frozen=True)
class ClassScores:
    """None where there is nothing to measure: no photo of the class, or none predicted to be it."""

    precision: Score | None
    recall: Score | None
    f1: Score | None


@dataclass(frozen=True)
class Scores:
    accuracy: Score
    balanced_accuracy: Score
    top5: Score
    groups: int
    calibration_error: float
    per_class: list[ClassScores] = field(repr=False)
    confusion: list[tuple[int, int, int]] = field(repr=False)  # true class, guess and count, where that isn't 0
    measure: Measure = "accuracy"  # Where a model gave the labels, every score is only agreement with that model.


def softmax(logits: np.ndarray) -> np.ndarray:
    raised = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(raised / raised.sum(-1, keepdims=True))


def log_loss(logits: np.ndarray, targets: np.ndarray) -> float:
    return float(-np.log(softmax(logits)[np.arange(len(targets)), targets] + 1e-30).mean())


def top_k_classes(probabilities: np.ndarray, top: int) -> np.ndarray:
    """The likeliest classes of each photo, best first."""
    return np.argsort(-probabilities, axis=1, kind="stable")[:, :top]


def compute_scores(probabilities: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> Scores:
    classes, best = probabilities.shape[1], top_k_classes(probabilities, 5)
    guesses = best[:, 0]
    right, near = guesses == targets, (best == targets[:, None]).any(1)
    groups = np.unique(groups, return_inverse=True)[1]
    # Row 0 of each of these is the sample itself, and the other rows are its resamples.
    (actual, guessed, hits, near_hits), (actual_groups, guessed_groups, *_) = _tallies(
        groups, classes, [(targets, None), (guesses, None), (targets, right), (targets, near)]
    )
    everything, group_count = actual.sum(1), int(groups.max()) + 1
    with np.errstate(invalid="ignore"):
        recalls = hits / actual
    # As many plain photos as would leave the same doubt as a mean over classes of these sizes.
    scored = actual[0] > 0
    even_photos, even_groups = (scored.sum() ** 2 / (1 / sizes[scored]).sum() for sizes in (actual[0], actual_groups))
    cells, counts = np.unique(targets * classes + guesses, return_counts=True)
    return Scores(
        accuracy=_score(hits.sum(1) / everything, len(targets), group_count),
        balanced_accuracy=_score(np.nanmean(recalls, axis=1), even_photos, min(even_groups, group_count), len(targets)),
        top5=_score(near_hits.sum(1) / everything, len(targets), group_count),
        groups=group_count,
        calibration_error=_calibration_error(probabilities.max(1), right),
        per_class=[
            ClassScores(
                _ratio(hits[:, at], guessed[:, at], guessed_groups[at]),
                _ratio(hits[:, at], actual[:, at], actual_groups[at]),
                _ratio(hits[:, at], (actual[:, at] + guessed[:, at]) / 2, actual_groups[at], actual[0, at]),
            )
            for at in range(classes)
        ],
        confusion=[(int(cell // classes), int(cell % classes), int(n)) for cell, n in zip(cells, counts, strict=True)],
    )


def proportion_score(holds: np.ndarray, groups: np.ndarray) -> Score:
    """How often something holds of the photos."""
    groups = np.unique(groups, return_inverse=True)[1]
    everyone = np.zeros(len(groups), np.int64)
    (photos, hits), _ = _tallies(groups, 1, [(everyone, None), (everyone, holds)])
    return _score(hits[:, 0] / photos[:, 0], len(groups), int(groups.max()) + 1)


def wilson_interval(share: Any, trials: Any, z: float = _Z) -> tuple[Any, Any]:
    """The ends of Wilson's interval, for numbers or arrays."""
    centre, reach = share + z**2 / (2 * trials), z * np.sqrt(share * (1 - share) / trials + z**2 / (4 * trials**2))
    return (centre - reach) / (1 + z**2 / trials), (centre + reach) / (1 + z**2 / trials)


def _tallies(
    groups: np.ndarray, classes: int, kinds: list[tuple[np.ndarray, np.ndarray | None]]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each kind of count: its totals by [resample, class], and the number of groups behind each class."""
    from scipy.sparse import csr_array

    size = int(groups.max()) + 1
    tables = [
        csr_array(
            (np.ones(len(groups)) if counted is None else counted.astype(float), (column, groups)), (classes, size)
        )
        for column, counted in kinds
    ]
    random, totals = np.random.default_rng(0), [[table @ np.ones((size, 1))] for table in tables]
    step = max(1, min(_RESAMPLES, _CELLS_AT_ONCE // size))
    for _ in range(0, _RESAMPLES, step):
        draws = random.integers(size, size=(size, step)) * step + np.arange(step)
        times_drawn = np.bincount(draws.ravel(), minlength=size * step).reshape(size, step).astype(float)
        for parts, table in zip(totals, tables, strict=True):
            parts.append(table @ times_drawn)
    return [np.hstack(parts).T for parts in totals], [np.diff(table.indptr) for table in tables]


def _ratio(hits: np.ndarray, chances: np.ndarray, groups: int, n: float | None = None) -> Score | None:
    if not groups:
        return None
    return _score(hits[chances > 0] / chances[chances > 0], chances[0], groups, n)


def _score(values: np.ndarray, photos: float, groups: float, n: float | None = None) -> Score:
    """The bootstrap's interval, widened to Wilson's where a small or faultless sample would make it too narrow."""
    value, (low, high) = float(values[0]), np.percentile(values[1:], [2.5, 97.5])
    # With few groups, or none that differ, resampling can't tell how alike a group's photos are: assume wholly.
    trials = groups if groups < 5 or high - low < 1e-12 else photos
    least, most = wilson_interval(value, trials)
    bounds = np.clip([min(low, least, value), max(high, most, value)], 0, 1)
    return Score(value, float(bounds[0]), float(bounds[1]), round(photos if n is None else n))


def _calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over 15 bins of equal width."""
    bins = np.minimum((confidence * 15).astype(int), 14)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


@dataclass(frozen=True)
class BackgroundScore:
    """The accuracy of a classifier that sees only the background, and that of always guessing the commonest class."""

    accuracy: Score
    majority_share: float

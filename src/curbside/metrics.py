"""Classification scores, each with its sample size and a 95% interval from a bootstrap over whole groups."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

_RESAMPLES = 1000
_MAX_DRAWS_AT_ONCE = 2**22
_MAX_GROUPS_RESAMPLED, _POOLS = 20_000, 4000
_Z_95 = 1.959964

Measure = Literal["accuracy", "agreement"]


@dataclass(frozen=True)
class Score:
    """A proportion from 0 to 1, the ends of its 95% interval, and the number of photos that it was measured on."""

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
    """One class's scores. Precision is None if it was never predicted, and the others if it has no photos."""

    precision: Score | None
    recall: Score | None
    f1: Score | None


@dataclass(frozen=True)
class Scores:
    """A classifier's scores on one set of photos.

    `groups` is the number of groups among the photos, and `calibration_error` is the expected calibration error.
    `confusion` has the true class, the predicted class and the count for each nonzero cell of the confusion matrix.
    """

    accuracy: Score
    balanced_accuracy: Score
    top5: Score
    groups: int
    calibration_error: float
    per_class: list[ClassScores] = field(repr=False)
    confusion: list[tuple[int, int, int]] = field(repr=False)
    measure: Measure = "accuracy"  # Where a model gave the labels, every score is only agreement with that model.


def softmax(logits: np.ndarray) -> np.ndarray:
    """Turn logits into probabilities along the last axis."""
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(-1, keepdims=True))


def log_loss(logits: np.ndarray, targets: np.ndarray) -> float:
    """Return the mean cross-entropy of [photo, class] logits against the true class indices."""
    return float(-np.log(softmax(logits)[np.arange(len(targets)), targets] + 1e-30).mean())


def top_two_gap(scores: np.ndarray) -> np.ndarray:
    """Return how far the highest score in each row of [photo, class] is above the second highest."""
    ordered = np.sort(scores, axis=1)
    return np.asarray(ordered[:, -1] - ordered[:, -2])


def top_k_classes(probabilities: np.ndarray, top: int) -> np.ndarray:
    """Return the indices of each photo's `top` likeliest classes, the likeliest first."""
    return np.argsort(-probabilities, axis=1, kind="stable")[:, :top]


def compute_scores(probabilities: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> Scores:
    """Score [photo, class] probabilities against the true class indices. `groups` has each photo's group id."""
    return score_top_classes(
        top_k_classes(probabilities, 5), probabilities.max(1), probabilities.shape[1], targets, groups
    )


def score_top_classes(
    top5: np.ndarray, confidence: np.ndarray, class_count: int, targets: np.ndarray, groups: np.ndarray
) -> Scores:
    """Do as `compute_scores` does, given only each photo's five likeliest classes and its highest probability."""
    predictions = top5[:, 0]
    correct, in_top5 = predictions == targets, (top5 == targets[:, None]).any(1)
    groups = np.unique(groups, return_inverse=True)[1]
    # Row 0 of each of these is the sample itself, and the other rows are its resamples.
    (actual, predicted, hits, top5_hits), (actual_groups, predicted_groups, *_) = _bootstrap_counts(
        groups, class_count, [(targets, None), (predictions, None), (targets, correct), (targets, in_top5)]
    )
    totals, group_count = actual.sum(1), int(groups.max()) + 1
    with np.errstate(invalid="ignore"):
        mean_recall = np.nanmean(hits / actual, axis=1)
    # A mean over classes of unequal sizes is as uncertain as a plain proportion with these effective sample sizes.
    scored = actual[0] > 0
    effective_photos = scored.sum() ** 2 / (1 / actual[0, scored]).sum()
    effective_groups = min(scored.sum() ** 2 / (1 / actual_groups[scored]).sum(), group_count)
    cells, counts = np.unique(targets * class_count + predictions, return_counts=True)
    true_classes, predicted_classes = np.divmod(cells, class_count)

    def class_scores(index: int) -> ClassScores:
        class_hits, support, predicted_count = hits[:, index], actual[:, index], predicted[:, index]
        return ClassScores(
            precision=_ratio_score(class_hits, predicted_count, predicted_groups[index]),
            recall=_ratio_score(class_hits, support, actual_groups[index]),
            f1=_ratio_score(class_hits, (support + predicted_count) / 2, actual_groups[index], n=support[0]),
        )

    return Scores(
        accuracy=_bootstrap_score(hits.sum(1) / totals, len(targets), group_count),
        balanced_accuracy=_bootstrap_score(mean_recall, effective_photos, effective_groups, len(targets)),
        top5=_bootstrap_score(top5_hits.sum(1) / totals, len(targets), group_count),
        groups=group_count,
        calibration_error=_calibration_error(confidence, correct),
        per_class=[class_scores(index) for index in range(class_count)],
        confusion=list(zip(true_classes.tolist(), predicted_classes.tolist(), counts.tolist(), strict=True)),
    )


def proportion_score(mask: np.ndarray, groups: np.ndarray) -> Score:
    """Return the share of photos for which a boolean mask is true. `groups` has each photo's group id."""
    groups = np.unique(groups, return_inverse=True)[1]
    one_class = np.zeros(len(groups), np.int64)
    (photos, hits), _ = _bootstrap_counts(groups, 1, [(one_class, None), (one_class, mask)])
    return _bootstrap_score(hits[:, 0] / photos[:, 0], len(groups), int(groups.max()) + 1)


def wilson_interval(share: Any, trials: Any, z: float = _Z_95) -> tuple[Any, Any]:
    """Return the low and high ends of the Wilson score interval of a proportion, for numbers or arrays."""
    centre, half_width = share + z**2 / (2 * trials), z * np.sqrt(share * (1 - share) / trials + z**2 / (4 * trials**2))
    return (centre - half_width) / (1 + z**2 / trials), (centre + half_width) / (1 + z**2 / trials)


def _bootstrap_counts(
    groups: np.ndarray, class_count: int, tallies: list[tuple[np.ndarray, np.ndarray | None]]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Count photos by class, in the sample and in bootstrap resamples of its groups.

    Each tally is every photo's class index and a mask of the photos to count, or None for all. Two lists are returned,
    with an item for each tally: its [resample, class] counts, where row 0 is the sample itself, and the number of
    groups that have a photo in each class.
    """
    from scipy.sparse import csr_array

    group_count = int(groups.max()) + 1
    tables = []
    for classes, mask in tallies:
        weights = np.ones(len(groups)) if mask is None else mask.astype(float)
        tables.append(csr_array((weights, (classes, groups)), (class_count, group_count)))
    groups_by_class = [np.diff(table.indptr) for table in tables]
    if group_count > _MAX_GROUPS_RESAMPLED:
        # Random pools of groups are as independent as the groups are, so resampling the pools gives the same intervals.
        pools = np.random.default_rng(1).permutation(group_count) % _POOLS
        membership = csr_array((np.ones(group_count), (np.arange(group_count), pools)))
        tables, group_count = [table @ membership for table in tables], _POOLS
    rng, totals = np.random.default_rng(0), [[table @ np.ones((group_count, 1))] for table in tables]
    step = max(1, min(_RESAMPLES, _MAX_DRAWS_AT_ONCE // group_count))
    for _ in range(0, _RESAMPLES, step):
        draws = rng.integers(group_count, size=(group_count, step)) * step + np.arange(step)
        times_drawn = np.bincount(draws.ravel(), minlength=group_count * step).reshape(group_count, step).astype(float)
        for batches, table in zip(totals, tables, strict=True):
            batches.append(table @ times_drawn)
    return [np.hstack(batches).T for batches in totals], groups_by_class


def _ratio_score(hits: np.ndarray, totals: np.ndarray, groups: int, n: float | None = None) -> Score | None:
    """Return the score of `hits / totals`, which have a value for each resample, or None if no group contributes."""
    if not groups:
        return None
    return _bootstrap_score(hits[totals > 0] / totals[totals > 0], totals[0], groups, n)


def _bootstrap_score(values: np.ndarray, photos: float, groups: float, n: float | None = None) -> Score:
    """Return the score whose sample value is `values[0]` and whose bootstrap values are the rest.

    The percentile interval is widened to Wilson's where a small or faultless sample would make it too narrow. `photos`
    and `groups` are the sample sizes for Wilson's interval, and `n` is the size to report if that isn't `photos`.
    """
    value, (low, high) = float(values[0]), np.percentile(values[1:], [2.5, 97.5])
    # With few groups, or none that differ, resampling can't tell how alike a group's photos are. Each group then counts
    # as a single trial.
    trials = groups if groups < 5 or high - low < 1e-12 else photos
    wilson_low, wilson_high = wilson_interval(value, trials)
    bounds = np.clip([min(low, wilson_low, value), max(high, wilson_high, value)], 0, 1)
    return Score(value, float(bounds[0]), float(bounds[1]), round(photos if n is None else n))


def _calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Return the mean gap between confidence and accuracy, over 15 bins of equal width."""
    bins = np.minimum((confidence * 15).astype(int), 14)
    return float(np.abs(np.bincount(bins, confidence - correct)).sum() / len(correct))


@dataclass(frozen=True)
class BackgroundScore:
    """The accuracy of a classifier that sees only the background, and that of always guessing the commonest class."""

    accuracy: Score
    majority_share: float

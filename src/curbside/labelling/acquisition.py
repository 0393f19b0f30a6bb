"""The acquisition function of active learning, and the suggestions that it works from."""

from collections.abc import Callable

import numpy as np

from curbside.labelling.label_store import Labels
from curbside.metrics import top_k_classes

_TOP_K = 3
_QUESTION_COUNT = 40
_SHORTLIST_SIZE = 400
_MAX_LABELS_COMPARED = 2000


class Suggestions:
    """The likeliest classes of each photo in a pool.

    - `classes` and `confidences` are [photo, rank]. A class is an index, or -1 where there is no suggestion.
    - `suspicion` is, for a labelled photo, the log ratio of the best other class's probability to its label's.
    """

    def __init__(self, photo_count: int) -> None:
        self.classes = np.full((photo_count, _TOP_K), -1, np.int16)
        self.confidences = np.zeros((photo_count, _TOP_K), np.float32)
        self.suspicion = np.full(photo_count, -np.inf, np.float32)

    @property
    def available(self) -> np.ndarray:
        """The mask of the photos that have a suggestion."""
        return np.asarray(self.classes[:, 0] >= 0)

    def update(self, rows: np.ndarray, probabilities: np.ndarray, labels: Labels) -> None:
        """Replace the suggestions for `rows` with those from their probabilities, given as [row, class]."""
        top_classes, targets = top_k_classes(probabilities, _TOP_K), labels.targets[rows]
        self.classes[rows, : len(labels.classes)] = top_classes
        self.confidences[rows, : len(labels.classes)] = np.take_along_axis(probabilities, top_classes, 1)
        best_other = np.where(top_classes[:, 0] == targets, self.confidences[rows, 1], self.confidences[rows, 0])
        self.suspicion[rows] = np.log(best_other + 1e-9) - np.log(probabilities[np.arange(len(rows)), targets] + 1e-9)


def select_questions(
    candidates: np.ndarray,
    embedded: np.ndarray,
    suggestions: Suggestions,
    labels: Labels,
    train_rows: np.ndarray,
    embeddings: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Return the rows in the mask `candidates` whose labels would improve the head most, in the order to ask them.

    A photo scores highly if the margin between its top two classes is small and its suggested class has few labels.
    Among the best, photos are chosen to differ from each other and from `train_rows`. That step is skipped while too
    few candidates are in the mask `embedded`, for which `embeddings` returns [row, feature].
    """
    can_diversify = (candidates & embedded).sum() >= _QUESTION_COUNT or not (candidates & ~embedded).any()
    rows = np.flatnonzero(candidates & (embedded if can_diversify else suggestions.available))
    if not len(rows):
        return rows
    counts = labels.class_counts(labels.trusted)
    # The appended weight of 1 is for photos with no suggestion, whose class index is -1.
    rarity = np.append(((counts.mean() + 2) / (counts + 2)) ** 0.5, 1) if len(counts) else np.ones(1)
    margins = suggestions.confidences[rows, 0] - suggestions.confidences[rows, 1]
    scores = (1.02 - margins) * rarity[suggestions.classes[rows, 0]]
    shortlist = np.argsort(-scores, kind="stable")[:_SHORTLIST_SIZE]
    rows, scores = rows[shortlist], scores[shortlist]
    if not can_diversify:
        return rows[:_QUESTION_COUNT]
    features = embeddings(rows)
    centre = features.mean(0)
    features = _normalise_rows(features - centre)
    similarity = (features @ features.T).clip(min=0) ** 2
    coverage = np.zeros(len(rows))
    if len(train_rows):
        labelled_features = _normalise_rows(embeddings(train_rows[:_MAX_LABELS_COMPARED]) - centre)
        coverage = (features @ labelled_features.T).max(1).clip(min=0) ** 2
    # This is greedy facility location: each step adds the photo that covers the most score that is not yet covered.
    selected: list[int] = []
    for _ in range(min(_QUESTION_COUNT, len(rows))):
        gains = scores * ((similarity - coverage).clip(min=0) @ scores)
        gains[selected] = -1
        selected.append(int(gains.argmax()))
        coverage = np.maximum(coverage, similarity[selected[-1]])
    return np.asarray(rows[selected])


def _normalise_rows(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9))

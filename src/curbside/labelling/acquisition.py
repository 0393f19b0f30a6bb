"""Which photos would teach the most: unsure ones, of rare classes, and unlike each other."""

from collections.abc import Callable

import numpy as np

_QUESTIONS = 40
_CANDIDATES = 400
_COMPARED = 2000


def select_questions(
    unasked: np.ndarray,
    seen: np.ndarray,
    guesses: np.ndarray,
    confidences: np.ndarray,
    counts: np.ndarray,
    training_rows: np.ndarray,
    embeddings_of: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Rows in the order to ask them. `counts` are labels by class, and `embeddings_of` gives `seen` rows' features."""
    compared = (unasked & seen).sum() >= _QUESTIONS or not (unasked & ~seen).any()
    rows = np.flatnonzero(unasked & (seen if compared else guesses[:, 0] >= 0))
    if not len(rows):
        return rows
    rarity = np.append(((counts.mean() + 2) / (counts + 2)) ** 0.5, 1) if len(counts) else np.ones(1)
    worth = (1.02 - (confidences[rows, 0] - confidences[rows, 1])) * rarity[guesses[rows, 0]]
    best = np.argsort(-worth, kind="stable")[:_CANDIDATES]
    rows, worth = rows[best], worth[best]
    if not compared:
        return rows[:_QUESTIONS]
    features = embeddings_of(rows)
    centre = features.mean(0)
    features = _unit(features - centre)
    similarity = (features @ features.T).clip(min=0) ** 2
    covered = np.zeros(len(rows))
    if len(training_rows):
        covered = (features @ _unit(embeddings_of(training_rows[:_COMPARED]) - centre).T).max(1).clip(min=0) ** 2
    picks: list[int] = []
    # Each pick is the photo that stands for the most doubt that no label or earlier pick stands for yet.
    for _ in range(min(_QUESTIONS, len(rows))):
        gain = worth * ((similarity - covered).clip(min=0) @ worth)
        gain[picks] = -1
        picks.append(int(gain.argmax()))
        covered = np.maximum(covered, similarity[picks[-1]])
    return np.asarray(rows[picks])


def _unit(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9))

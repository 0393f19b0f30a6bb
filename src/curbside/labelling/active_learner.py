"""All that follows from a task's labels so far: guesses, doubts, the live score and what to ask next."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from curbside.labelling.acquisition import select_questions
from curbside.labelling.label_store import IMPORTED, Labels
from curbside.labelling.linear_probe import (
    ProbeInputs,
    ProbeSettings,
    fit_probe,
    out_of_fold_probabilities,
    select_probe_settings,
)
from curbside.labelling.pool import Pool
from curbside.metrics import Score, proportion_score, softmax, top_k_classes
from curbside.parallel import chunked

SUGGESTIONS = 3
_MOST_LEARNED = 10_000
_GROWTH_BETWEEN_CHOICES = 1.3
_FEWEST_CHECKS = 5


@dataclass(frozen=True)
class FeatureSource:
    """What the networks have made of a pool so far."""

    seen: np.ndarray  # the photos that `inputs` can be asked for
    inputs: Callable[[np.ndarray], ProbeInputs]
    # Triage runs ahead of the backbones, and has an answer for these photos in the meantime.
    triaged: np.ndarray | None = None
    triage_logits: Callable[[np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class ActiveLearner:
    classes: list[str]
    guesses: np.ndarray  # [photo, rank]: classes, or -1 where there is no guess
    confidences: np.ndarray  # [photo, rank]
    suspects: np.ndarray  # labelled photos, the likeliest to be wrong first
    suspected_label: np.ndarray  # each photo's label when that was judged
    questions: np.ndarray
    checks: tuple[np.ndarray, np.ndarray, np.ndarray]  # confidence, rightness and group of the photos kept apart
    probe_settings: ProbeSettings | None
    labels_at_selection: int  # labels

    def accuracy(self, above: float = 0) -> Score | None:
        """On the photos kept apart, from a head that saw none of their groups."""
        confidence, right, groups = self.checks
        counted = confidence >= above
        return proportion_score(right[counted], groups[counted]) if counted.sum() >= _FEWEST_CHECKS else None


def fit_active_learner(
    pool: Pool,
    labels: Labels,
    features: FeatureSource,
    wanted: np.ndarray,
    drawn: np.ndarray,
    earlier: ActiveLearner | None,
) -> ActiveLearner:
    """`wanted` marks the photos that the task is about, and `drawn` those that the queue has asked for."""
    size, classes = len(pool), len(labels.classes)
    guesses = np.full((size, SUGGESTIONS), -1, np.int16)
    confidences, doubt = np.zeros((size, SUGGESTIONS), np.float32), np.full(size, -np.inf, np.float32)

    def keep(rows: np.ndarray, probabilities: np.ndarray) -> None:
        best = top_k_classes(probabilities, SUGGESTIONS)
        guesses[rows, :classes], confidences[rows, :classes] = best, np.take_along_axis(probabilities, best, 1)
        label_probability = probabilities[np.arange(len(rows)), labels.targets[rows]]
        rival = np.where(best[:, 0] == labels.targets[rows], confidences[rows, 1], confidences[rows, 0])
        doubt[rows] = np.log(rival + 1e-9) - np.log(label_probability + 1e-9)

    if features.triage_logits and features.triaged is not None:
        for rows in chunked(np.flatnonzero(features.triaged & ~features.seen), 2**13):
            keep(rows, softmax(features.triage_logits(rows)))

    training_rows = _sample(np.flatnonzero(labels.trusted & features.seen), labels)
    probe_settings, labels_at_selection = (
        (earlier.probe_settings, earlier.labels_at_selection) if earlier else (None, 0)
    )
    checks: tuple[np.ndarray, np.ndarray, np.ndarray] = (np.empty(0), np.empty(0, bool), np.empty(0))
    if classes >= 2 and len(np.unique(labels.targets[training_rows])) >= 2:
        inputs, targets, groups = (
            features.inputs(training_rows),
            labels.targets[training_rows],
            pool.groups[training_rows],
        )
        if (
            probe_settings is None
            or not labels_at_selection <= len(training_rows) < _GROWTH_BETWEEN_CHOICES * labels_at_selection
        ):
            probe_settings, labels_at_selection = select_probe_settings(inputs, targets, groups), len(training_rows)
        probe = fit_probe(inputs, targets, probe_settings)
        out_of_fold, temperature = out_of_fold_probabilities(inputs, targets, groups, probe_settings)
        for rows in chunked(np.flatnonzero(features.seen), 2**12):
            keep(rows, softmax(probe.logits(features.inputs(rows)) / np.float32(temperature)))
        if out_of_fold is not None:
            keep(training_rows, out_of_fold)
        apart = pool.kept_apart[training_rows]
        # A photo that a person picked out, as in Browse, is no random draw.
        checked = apart & (drawn[training_rows] | (labels.sources[training_rows] == IMPORTED))
        if checked.any() and not apart.all():
            answers = softmax(
                fit_probe(inputs[~apart], targets[~apart], probe_settings).logits(inputs[checked]) / temperature
            )
            checks = answers.max(1), answers.argmax(1) == targets[checked], groups[checked]
    elif classes >= 2:
        for rows in chunked(np.flatnonzero(features.seen), 2**12):
            if (prior := features.inputs(rows).prior).any():
                keep(rows, softmax(prior))

    judged = np.flatnonzero(labels.trusted & (guesses[:, 0] >= 0))
    unasked = wanted & ~pool.kept_apart & ~pool.with_copies_of(labels.trusted)
    counts = np.bincount(labels.targets[labels.trusted], minlength=classes)

    def embeddings_of(rows: np.ndarray) -> np.ndarray:
        inputs = features.inputs(rows)
        return probe_settings.features(inputs) if probe_settings else np.hstack(inputs.blocks)

    return ActiveLearner(
        labels.classes,
        guesses,
        confidences,
        judged[np.argsort(-doubt[judged], kind="stable")],
        labels.targets,
        select_questions(unasked, features.seen, guesses, confidences, counts, training_rows, embeddings_of),
        checks,
        probe_settings,
        labels_at_selection,
    )


def _sample(rows: np.ndarray, labels: Labels) -> np.ndarray:
    """All of the rows or, of too many, a person's first and then the same number from each class."""
    if len(rows) <= _MOST_LEARNED:
        return rows
    by_class = rows[np.argsort(labels.targets[rows], kind="stable")]
    place = np.arange(len(rows)) - np.searchsorted(labels.targets[by_class], labels.targets[by_class])
    return np.sort(by_class[np.lexsort((place, -labels.sources[by_class]))[:_MOST_LEARNED]])

"""Fitting a linear head to a task's labels, to suggest labels, rank suspect ones and choose the next questions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from curbside.labelling import linear_probe
from curbside.labelling.acquisition import Suggestions, select_questions
from curbside.labelling.label_store import IMPORTED, Labels
from curbside.labelling.linear_probe import LinearProbe, ProbeInputs, ProbeSettings
from curbside.labelling.pool import Pool
from curbside.metrics import Score, proportion_score, softmax
from curbside.parallel import chunked

_MAX_TRAINING_LABELS = 10_000
_GROWTH_BEFORE_RETUNING = 1.3  # The head's settings are selected again once the labels have grown by this factor.
_MIN_HELD_OUT_LABELS = 5


@dataclass(frozen=True)
class FeatureSource:
    """The network outputs that are available so far.

    `inputs` returns the head's inputs for rows in the mask `embedded`. In triage's tasks, triage's network runs ahead
    of the backbones, and `triage_logits` returns its logits for rows in the mask `triaged`.
    """

    embedded: np.ndarray
    inputs: Callable[[np.ndarray], ProbeInputs]
    triaged: np.ndarray | None = None
    triage_logits: Callable[[np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class ActiveLearner:
    """The result of fitting a linear head to a task's labels at one moment.

    - `labels` are those that it was fitted to.
    - `suspect_rows` are the labelled photos, with the likeliest to be mislabelled first.
    - `question_rows` are the unlabelled photos to ask about next, in order.
    - `held_out_results` give each scored held-out photo's confidence, whether it was right, and its group.
    - `probe_settings` were selected by cross-validation when there were `labels_at_tuning` training labels.
    - `probe` is the head, unless under two classes have labels, and `temperature` calibrates it.
    """

    labels: Labels
    suggestions: Suggestions
    suspect_rows: np.ndarray
    question_rows: np.ndarray
    held_out_results: tuple[np.ndarray, np.ndarray, np.ndarray] | None
    probe_settings: ProbeSettings | None
    labels_at_tuning: int
    probe: LinearProbe | None
    temperature: float

    def accuracy(self, above: float = 0) -> Score | None:
        """Return the accuracy on held-out photos with a confidence of at least `above`, or None if they are too few."""
        if self.held_out_results is None:
            return None
        confidences, is_correct, groups = self.held_out_results
        scored = confidences >= above
        return proportion_score(is_correct[scored], groups[scored]) if scored.sum() >= _MIN_HELD_OUT_LABELS else None


def fit_active_learner(
    pool: Pool,
    labels: Labels,
    features: FeatureSource,
    in_scope: np.ndarray,
    from_queue: np.ndarray,
    previous: ActiveLearner | None,
) -> ActiveLearner:
    """Fit a linear head to the trusted labels, and derive everything that the app shows from it.

    `in_scope` masks the photos that the task applies to, and `from_queue` those that were labelled because the work
    queue offered them. The head's settings are reused from `previous` until the labels have grown enough.
    """
    probe, temperature, out_of_fold, held_out_results = None, 1.0, None, None
    train_rows = _limit_training_rows(np.flatnonzero(labels.trusted & features.embedded), labels)
    targets, groups = labels.targets[train_rows], pool.groups[train_rows]
    settings, labels_at_tuning = (previous.probe_settings, previous.labels_at_tuning) if previous else (None, 0)
    if len(np.unique(targets)) >= 2:
        inputs = features.inputs(train_rows)
        if settings is None or not labels_at_tuning <= len(targets) < _GROWTH_BEFORE_RETUNING * labels_at_tuning:
            settings, labels_at_tuning = linear_probe.select_probe_settings(inputs, targets, groups), len(targets)
        probe = linear_probe.fit_probe(inputs, targets, settings)
        out_of_fold, temperature = linear_probe.out_of_fold_probabilities(inputs, targets, groups, settings)
        # A photo that a person sought out, as in Browse, is not a random sample, so it is not scored.
        held_out = pool.held_out[train_rows]
        scored = held_out & (from_queue[train_rows] | (labels.sources[train_rows] == IMPORTED))
        if scored.any() and not held_out.all():
            scored_probe = linear_probe.fit_probe(inputs[~held_out], targets[~held_out], settings)
            probabilities = softmax(scored_probe.logits(inputs[scored]) / temperature)
            held_out_results = probabilities.max(1), probabilities.argmax(1) == targets[scored], groups[scored]
    suggestions = suggest_labels(features, labels, probe, temperature)
    if out_of_fold is not None:
        suggestions.update(train_rows, out_of_fold, labels)

    def embeddings(rows: np.ndarray) -> np.ndarray:
        inputs = features.inputs(rows)
        return settings.features(inputs) if settings else np.hstack(inputs.blocks)

    suspects = np.flatnonzero(labels.trusted & suggestions.available)
    suspects = suspects[np.argsort(-suggestions.suspicion[suspects], kind="stable")]
    candidates = in_scope & ~pool.held_out & ~pool.include_duplicates(labels.trusted)
    questions = select_questions(candidates, features.embedded, suggestions, labels, train_rows, embeddings)
    return ActiveLearner(
        labels, suggestions, suspects, questions, held_out_results, settings, labels_at_tuning, probe, temperature
    )


def suggest_labels(
    features: FeatureSource, labels: Labels, probe: LinearProbe | None, temperature: float
) -> Suggestions:
    """Return the head's suggestions for the photos that are embedded, and triage's for those that are only triaged."""
    suggestions = Suggestions(len(features.embedded))
    if features.triage_logits and features.triaged is not None:
        for rows in chunked(np.flatnonzero(features.triaged & ~features.embedded), 2**13):
            suggestions.update(rows, softmax(features.triage_logits(rows)), labels)
    for rows in chunked(np.flatnonzero(features.embedded), 2**12) if len(labels.classes) >= 2 else []:
        inputs = features.inputs(rows)
        if probe:
            suggestions.update(rows, softmax(probe.logits(inputs) / np.float32(temperature)), labels)
        elif inputs.prior.any():  # Until two classes have labels, the suggestions are zero-shot.
            suggestions.update(rows, softmax(inputs.prior), labels)
    return suggestions


def _limit_training_rows(rows: np.ndarray, labels: Labels) -> np.ndarray:
    """Return at most `_MAX_TRAINING_LABELS` rows, preferring a person's labels and then balancing the classes."""
    if len(rows) <= _MAX_TRAINING_LABELS:
        return rows
    by_class = rows[np.argsort(labels.targets[rows], kind="stable")]
    rank_in_class = np.arange(len(rows)) - np.searchsorted(labels.targets[by_class], labels.targets[by_class])
    return np.sort(by_class[np.lexsort((rank_in_class, -labels.sources[by_class]))[:_MAX_TRAINING_LABELS]])

"""All that follows from a task's labels so far: guesses, doubts, the live score and what to ask next."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from curbside.labelling.learner import Choice, Inputs, choose, learn, second_opinions
from curbside.labelling.ledger import IMPORTED, Labels
from curbside.labelling.pool import Pool
from curbside.labelling.questions import most_telling
from curbside.metrics import Score, ranked, share_of, softmax
from curbside.shards import sliced

SUGGESTIONS = 3
_MOST_LEARNED = 10_000
_GROWTH_BETWEEN_CHOICES = 1.3
_FEWEST_CHECKS = 5


@dataclass(frozen=True)
class Evidence:
    """What the networks have made of a pool so far."""

    seen: np.ndarray  # the photos that `inputs` can be asked for
    inputs: Callable[[np.ndarray], Inputs]
    # Triage runs ahead of the backbones, and has an answer for these photos in the meantime.
    glanced: np.ndarray | None = None
    glance: Callable[[np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class Lesson:
    classes: list[str]
    guesses: np.ndarray  # [photo, rank]: classes, or -1 where there is no guess
    confidences: np.ndarray  # [photo, rank]
    suspects: np.ndarray  # labelled photos, the likeliest to be wrong first
    suspected_label: np.ndarray  # each photo's label when that was judged
    questions: np.ndarray
    checks: tuple[np.ndarray, np.ndarray, np.ndarray]  # confidence, rightness and group of the photos kept apart
    choice: Choice | None
    chosen_at: int  # labels

    def accuracy(self, above: float = 0) -> Score | None:
        """On the photos kept apart, from a head that saw none of their groups."""
        confidence, right, groups = self.checks
        counted = confidence >= above
        return share_of(right[counted], groups[counted]) if counted.sum() >= _FEWEST_CHECKS else None


def study(
    pool: Pool, labels: Labels, evidence: Evidence, wanted: np.ndarray, drawn: np.ndarray, earlier: Lesson | None
) -> Lesson:
    """`wanted` marks the photos that the task is about, and `drawn` those that the queue has asked for."""
    size, classes = len(pool), len(labels.classes)
    guesses = np.full((size, SUGGESTIONS), -1, np.int16)
    confidences, doubt = np.zeros((size, SUGGESTIONS), np.float32), np.full(size, -np.inf, np.float32)

    def keep(rows: np.ndarray, probabilities: np.ndarray) -> None:
        best = ranked(probabilities, SUGGESTIONS)
        guesses[rows, :classes], confidences[rows, :classes] = best, np.take_along_axis(probabilities, best, 1)
        own = probabilities[np.arange(len(rows)), labels.targets[rows]]
        rival = np.where(best[:, 0] == labels.targets[rows], confidences[rows, 1], confidences[rows, 0])
        doubt[rows] = np.log(rival + 1e-9) - np.log(own + 1e-9)

    if evidence.glance and evidence.glanced is not None:
        for rows in sliced(np.flatnonzero(evidence.glanced & ~evidence.seen), 2**13):
            keep(rows, softmax(evidence.glance(rows)))

    taught = _sample(np.flatnonzero(labels.trusted & evidence.seen), labels)
    choice, chosen_at = (earlier.choice, earlier.chosen_at) if earlier else (None, 0)
    checks: tuple[np.ndarray, np.ndarray, np.ndarray] = (np.empty(0), np.empty(0, bool), np.empty(0))
    if classes >= 2 and len(np.unique(labels.targets[taught])) >= 2:
        inputs, targets, groups = evidence.inputs(taught), labels.targets[taught], pool.groups[taught]
        if choice is None or not chosen_at <= len(taught) < _GROWTH_BETWEEN_CHOICES * chosen_at:
            choice, chosen_at = choose(inputs, targets, groups), len(taught)
        learner = learn(inputs, targets, choice)
        opinions, temperature = second_opinions(inputs, targets, groups, choice)
        for rows in sliced(np.flatnonzero(evidence.seen), 2**12):
            keep(rows, softmax(learner.logits(evidence.inputs(rows)) / np.float32(temperature)))
        if opinions is not None:
            keep(taught, opinions)
        apart = pool.kept_apart[taught]
        # A photo that a person picked out, as in Browse, is no random draw.
        checked = apart & (drawn[taught] | (labels.sources[taught] == IMPORTED))
        if checked.any() and not apart.all():
            answers = softmax(learn(inputs[~apart], targets[~apart], choice).logits(inputs[checked]) / temperature)
            checks = answers.max(1), answers.argmax(1) == targets[checked], groups[checked]
    elif classes >= 2:
        for rows in sliced(np.flatnonzero(evidence.seen), 2**12):
            if (prior := evidence.inputs(rows).prior).any():
                keep(rows, softmax(prior))

    judged = np.flatnonzero(labels.trusted & (guesses[:, 0] >= 0))
    unasked = wanted & ~pool.kept_apart & ~pool.with_copies_of(labels.trusted)
    counts = np.bincount(labels.targets[labels.trusted], minlength=classes)

    def looks(rows: np.ndarray) -> np.ndarray:
        inputs = evidence.inputs(rows)
        return choice.features(inputs) if choice else np.hstack(inputs.blocks)

    return Lesson(
        labels.classes,
        guesses,
        confidences,
        judged[np.argsort(-doubt[judged], kind="stable")],
        labels.targets,
        most_telling(unasked, evidence.seen, guesses, confidences, counts, taught, looks),
        checks,
        choice,
        chosen_at,
    )


def _sample(rows: np.ndarray, labels: Labels) -> np.ndarray:
    """All of the rows or, of too many, a person's first and then the same number from each class."""
    if len(rows) <= _MOST_LEARNED:
        return rows
    by_class = rows[np.argsort(labels.targets[rows], kind="stable")]
    place = np.arange(len(rows)) - np.searchsorted(labels.targets[by_class], labels.targets[by_class])
    return np.sort(by_class[np.lexsort((place, -labels.sources[by_class]))[:_MOST_LEARNED]])

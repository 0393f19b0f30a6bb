"""Giving the head's answers to unlabelled photos as model labels, and clearing model labels."""

import numpy as np
import polars as pl

from curbside.catalog.actions import Action
from curbside.catalog.history import LABEL_KEY, label_changes, latest_labels
from curbside.errors import TaskError
from curbside.formatting import pluralise
from curbside.labelling.active_learner import ActiveLearner
from curbside.labelling.corpus import Corpus
from curbside.labelling.label_store import CLEARED, MODEL, stored_form
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import UNUSABLE, Task


def check_confidence(above: float) -> None:
    if not 0 <= above <= 1:
        raise TaskError("The confidence is from 0 to 1, such as 0.9.")


def confident_rows(corpus: Corpus, task: Task, learner: ActiveLearner | None, above: float) -> np.ndarray:
    """The rows that have no trusted label, and a guess of at least this confidence."""
    check_confidence(above)
    if learner is None:
        return np.empty(0, np.int64)
    confident = (learner.guesses[:, 0] >= 0) & (learner.confidences[:, 0] >= above)
    return np.flatnonzero(confident & corpus.wanted(task) & ~corpus.label_store.labels(task).trusted)


def unseen_counts(session: LabellingSession, task: Task) -> tuple[int, int]:
    """How many of the task's photos the networks have yet to look at: in all, and among the labelled ones."""
    corpus = session.corpus
    seen = corpus.seen
    if task.is_triage:  # Triage's network has answers of its own, even where no backbone can be had.
        seen = corpus.triage.known & (seen if session.backbones else True)
    if seen.all():
        return 0, 0
    labelled = ~seen & ~corpus.unreadable & corpus.label_store.labels(task).trusted
    return int((labelled | (~seen & corpus.wanted(task))).sum()), int(labelled.sum())


def apply_model_labels(
    session: LabellingSession, name: str, above: float, tab: str | None = None, seen_only: bool = False
) -> int:
    """Store confident guesses as model labels, and withdraw those of an earlier Apply that no longer pass.

    This is refused until the networks have looked at every photo or, with `seen_only`, at every labelled one.
    """
    with session.writing(name) as task:
        session.store_task(task)
        corpus, (unseen, unseen_labelled) = session.corpus, unseen_counts(session, task)
    if unseen_labelled or (unseen and not seen_only):
        raise TaskError(f"The model has yet to look at {pluralise(unseen, 'photo')}. Apply again when it has.")
    learner = corpus.refit(task)
    rows = confident_rows(corpus, task, learner, above)
    history = session.catalog.history_with_actions(task.label_tasks, source="model")
    # Without a new guess there is nothing to judge an earlier label by, so it stays.
    judged = corpus.pool.photos.select("content").filter(learner.guesses[:, 0] >= 0)
    withdrawals = _withdrawals(task, history).join(judged, on="content", how="semi")
    labels = pl.concat([withdrawals, _guessed_labels(corpus, task, learner, rows)], how="diagonal_relaxed")
    session.catch_up()
    if list(session.task(name).classes) != learner.classes:
        raise TaskError("The classes were changed while the model was learning. Apply again.")
    changes = label_changes(labels, history)
    # Undoing a later Apply brings earlier model labels back, so its description must not promise to remove them.
    verb = "model-labelled" if changes["previous_value"].is_null().all() else "updated the model labels of"
    _record(session, task, f"{verb} {pluralise(changes['content'].n_unique(), 'photo')}", tab, changes)
    return len(rows)


def clear_model_labels(session: LabellingSession, name: str, tab: str | None = None) -> int:
    """Remove all of a task's model labels, wherever they came from. Returns how many photos had no other label."""
    session.catch_up()
    corpus, task = session.corpus, session.task(name)
    history = session.catalog.history_with_actions(task.label_tasks, source="model")
    labelled = [latest_labels(history).filter(pl.col("value") != CLEARED).select("content", "task")]
    for stored_task in (stored_form(Task(name)) for name in task.label_tasks) if task.is_triage else [task]:
        # The user's own table may hold model labels too.
        if (targets := corpus.label_store.targets_by_source(stored_task).get(MODEL)) is not None:
            labelled.append(
                corpus.pool.photos.filter(targets >= 0).select("content").with_columns(task=pl.lit(stored_task.name))
            )
    labels = pl.concat(labelled).with_columns(source=pl.lit("model"), value=pl.lit(CLEARED))
    cleared = int((corpus.label_store.labels(task).sources == MODEL).sum())
    _record(session, task, f"cleared {pluralise(cleared, 'model label')}", tab, label_changes(labels, history))
    return cleared


def _guessed_labels(corpus: Corpus, task: Task, learner: ActiveLearner, rows: np.ndarray) -> pl.DataFrame:
    guessed = corpus.pool.photos.select("content")[rows].with_columns(
        task=pl.lit(task.name),
        source=pl.lit("model"),
        value=pl.Series(learner.classes, dtype=pl.String)[learner.guesses[rows, 0]],
        confidence=pl.Series(learner.confidences[rows, 0]),
    )
    if not task.is_triage:
        return guessed
    unusable = pl.col("value") == UNUSABLE
    verdict = pl.when(unusable).then(pl.lit("no")).otherwise(pl.lit("yes"))
    views = guessed.filter(~unusable).with_columns(task=pl.lit("view"))
    return pl.concat([guessed.with_columns(task=pl.lit("usable"), value=verdict), views])


def _withdrawals(task: Task, history: pl.DataFrame) -> pl.DataFrame:
    """Rows that take back earlier model labels. In triage's tasks, they go back to triage's own verdicts."""
    earlier = latest_labels(history).filter(pl.col("value") != CLEARED)
    if not task.is_triage:
        return earlier.select(LABEL_KEY)
    by_triage = latest_labels(history.filter(pl.col("action").is_null())).select(*LABEL_KEY, "value", "confidence")
    return earlier.drop_nulls("action").select(LABEL_KEY).join(by_triage, on=LABEL_KEY, how="left")


def _record(session: LabellingSession, task: Task, description: str, tab: str | None, labels: pl.DataFrame) -> None:
    if labels.is_empty():
        return
    action = Action(task.name, tab, description, {"screen": "apply"})
    session.catalog.actions.record_in_batches(action, labels)
    session.catch_up()

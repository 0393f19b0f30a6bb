"""Storing the linear head's confident suggestions as model labels, and clearing model labels."""

import numpy as np
import polars as pl

from curbside.catalog.actions import Action
from curbside.catalog.history import LABEL_KEY, label_changes, latest_labels
from curbside.errors import TaskError
from curbside.formatting import pluralise
from curbside.labelling.active_learner import ActiveLearner
from curbside.labelling.corpus import Corpus
from curbside.labelling.label_store import CLEARED, MODEL
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import UNUSABLE, Task


def check_confidence(above: float) -> None:
    """Raise a `TaskError` unless the confidence threshold is from 0 to 1."""
    if not 0 <= above <= 1:
        raise TaskError("The confidence must be from 0 to 1, such as 0.9.")


def confident_rows(corpus: Corpus, task: Task, learner: ActiveLearner | None, above: float) -> np.ndarray:
    """Return the task's rows that have no trusted label, and a suggestion with a confidence of at least `above`."""
    check_confidence(above)
    if learner is None:
        return np.empty(0, np.int64)
    confident = learner.suggestions.available & (learner.suggestions.confidences[:, 0] >= above)
    return np.flatnonzero(confident & corpus.in_scope(task) & ~corpus.label_store.labels(task).trusted)


def count_unprocessed(session: LabellingSession, task: Task) -> tuple[int, int]:
    """Return how many of the task's photos the networks have yet to process, and how many of those are labelled."""
    corpus = session.corpus
    processed = corpus.embedded
    if task.is_triage:  # Triage's network gives suggestions by itself, even when no backbone is available.
        processed = corpus.triage.computed & (processed if session.backbones else True)
    if processed.all():
        return 0, 0
    labelled = ~processed & ~corpus.unreadable & corpus.label_store.labels(task).trusted
    return int((labelled | (~processed & corpus.in_scope(task))).sum()), int(labelled.sum())


def apply_model_labels(
    session: LabellingSession, task_name: str, above: float, tab: str | None = None, processed_only: bool = False
) -> int:
    """Store suggestions with a confidence of at least `above` as model labels, and return how many there are.

    Labels from an earlier Apply that no longer reach the threshold are withdrawn. A `TaskError` is raised until the
    networks have processed every photo or, with `processed_only`, every labelled photo.
    """
    with session.writing(task_name) as task:
        session.save_task(task)
        corpus = session.corpus
        unprocessed, unprocessed_labelled = count_unprocessed(session, task)
    if unprocessed_labelled or (unprocessed and not processed_only):
        raise TaskError(f"The model has yet to process {pluralise(unprocessed, 'photo')}. Apply again when it has.")
    learner = corpus.refit(task)
    rows = confident_rows(corpus, task, learner, above)
    history = session.catalog.history_with_actions(task.storage_names, source="model")
    # Without a new suggestion there is nothing to judge an earlier label by, so that label stays.
    with_suggestion = corpus.pool.photos.select("content").filter(learner.suggestions.available)
    withdrawals = _withdrawals(task, history).join(with_suggestion, on="content", how="semi")
    labels = pl.concat([withdrawals, _suggested_labels(corpus, task, learner, rows)], how="diagonal_relaxed")
    session.refresh()
    if list(session.task(task_name).classes) != learner.labels.classes:
        raise TaskError("The classes were changed while the model was being fitted. Apply again.")
    changes = label_changes(labels, history)
    # Undoing a later Apply brings earlier model labels back, so its description must not promise to remove them.
    verb = "model-labelled" if changes["previous_value"].is_null().all() else "updated the model labels of"
    _record_changes(session, task, f"{verb} {pluralise(changes['content'].n_unique(), 'photo')}", tab, changes)
    return len(rows)


def clear_model_labels(session: LabellingSession, task_name: str, tab: str | None = None) -> int:
    """Remove all of a task's model labels, wherever they came from. Returns how many photos had no other label."""
    session.refresh()
    corpus, task = session.corpus, session.task(task_name)
    history = session.catalog.history_with_actions(task.storage_names, source="model")
    tables = [latest_labels(history).filter(pl.col("value") != CLEARED).select("content", "task")]
    for stored_task in map(Task, task.storage_names) if task.is_triage else [task]:
        # The user's own table may hold model labels too.
        if (targets := corpus.label_store.targets_by_source(stored_task).get(MODEL)) is not None:
            contents = corpus.pool.photos.select("content").filter(targets >= 0)
            tables.append(contents.with_columns(task=pl.lit(stored_task.name)))
    changes = label_changes(pl.concat(tables).with_columns(source=pl.lit("model"), value=pl.lit(CLEARED)), history)
    cleared_count = int((corpus.label_store.labels(task).sources == MODEL).sum())
    _record_changes(session, task, f"cleared {pluralise(cleared_count, 'model label')}", tab, changes)
    return cleared_count


def _suggested_labels(corpus: Corpus, task: Task, learner: ActiveLearner, rows: np.ndarray) -> pl.DataFrame:
    """Return the rows of label history that store the top suggestion of each of these photos as a model label."""
    labels = corpus.pool.photos.select("content")[rows].with_columns(
        task=pl.lit(task.name),
        source=pl.lit("model"),
        value=pl.Series(learner.labels.classes, dtype=pl.String)[learner.suggestions.classes[rows, 0]],
        confidence=pl.Series(learner.suggestions.confidences[rows, 0]),
    )
    if not task.is_triage:
        return labels
    is_unusable = pl.col("value") == UNUSABLE
    verdict = pl.when(is_unusable).then(pl.lit("no")).otherwise(pl.lit("yes"))
    views = labels.filter(~is_unusable).with_columns(task=pl.lit("view"))
    return pl.concat([labels.with_columns(task=pl.lit("usable"), value=verdict), views])


def _withdrawals(task: Task, history: pl.DataFrame) -> pl.DataFrame:
    """Return the rows that withdraw earlier model labels. In triage's tasks, they restore triage's verdicts."""
    current = latest_labels(history).filter(pl.col("value") != CLEARED)
    if not task.is_triage:
        return current.select(LABEL_KEY)
    from_triage = latest_labels(history.filter(pl.col("action").is_null())).select(*LABEL_KEY, "value", "confidence")
    return current.drop_nulls("action").select(LABEL_KEY).join(from_triage, on=LABEL_KEY, how="left")


def _record_changes(session: LabellingSession, task: Task, summary: str, tab: str | None, labels: pl.DataFrame) -> None:
    """Commit changed model labels as one action. If there are none, no action is recorded."""
    if not labels.is_empty():
        session.catalog.actions.record_in_batches(Action(task.name, tab, summary, {"screen": "apply"}), labels)
        session.refresh()

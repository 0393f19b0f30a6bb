"""Storing the linear head's confident suggestions as model labels, and clearing model labels."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from curbside.catalog.actions import Action
from curbside.catalog.history import LABEL_KEY, latest_labels
from curbside.errors import TaskError
from curbside.formatting import pluralise
from curbside.labelling.active_learner import ActiveLearner
from curbside.labelling.batches import find_label_changes, iter_corpora, iter_labelled_corpora
from curbside.labelling.corpus import Corpus
from curbside.labelling.label_store import CLEARED, MODEL, iter_history
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import UNUSABLE, Task
from curbside.out_of_core.queries import count_distinct, has_rows
from curbside.progress import SILENT, Progress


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
    session: LabellingSession,
    task_name: str,
    above: float,
    tab: str | None = None,
    processed_only: bool = False,
    progress: Progress = SILENT,
) -> int:
    """Store suggestions with a confidence of at least `above` as model labels, and return how many there are.

    Labels from an earlier Apply that no longer reach the threshold are withdrawn. A `TaskError` is raised until the
    networks have processed every photo or, with `processed_only`, every labelled photo. In a large workspace, only the
    labelled ones are waited for, and the others are processed here, batch by batch.
    """
    with session.writing(task_name) as task:
        session.save_task(task)
        corpus = session.corpus
        unprocessed, unprocessed_labelled = count_unprocessed(session, task)
    if unprocessed_labelled or (unprocessed and not processed_only and not corpus.is_working_set):
        raise TaskError(f"The model has yet to process {pluralise(unprocessed, 'photo')}. Apply again when it has.")
    learner, labelled_count = corpus.refit(task), 0

    def iter_candidates() -> Iterator[pl.DataFrame]:
        nonlocal labelled_count
        for part in _iter_predicted_corpora(session, corpus, task, processed_only, progress):
            part_learner = learner if part is corpus else part.adopt(task, learner)
            labelled_count += len(rows := confident_rows(part, task, part_learner, above))
            # Without a new suggestion there is nothing to judge an earlier label by, so that label stays.
            yield part.pool.photos.select("content").filter(part_learner.suggestions.available)
            yield _suggested_labels(part, task, part_learner, rows)

    def decide(candidates: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
        withdrawals = _withdrawals(task, history.filter(source="model"))
        return pl.concat([withdrawals, candidates.drop_nulls("task")], how="diagonal_relaxed")

    changes = find_label_changes(session.catalog, task, iter_candidates(), decide, progress)
    session.refresh()
    if list(session.task(task_name).classes) != learner.labels.classes:
        raise TaskError("The classes were changed while the model was being fitted. Apply again.")
    # Undoing a later Apply brings earlier model labels back, so its description must not promise to remove them.
    verb = "updated the model labels of" if has_rows(changes.drop_nulls("previous_value")) else "model-labelled"
    changed_count = count_distinct(changes, "content")
    _record_changes(session, task, f"{verb} {pluralise(changed_count, 'photo')}", tab, changes)
    return labelled_count


def clear_model_labels(
    session: LabellingSession, task_name: str, tab: str | None = None, progress: Progress = SILENT
) -> int:
    """Remove all of a task's model labels, wherever they came from. Returns how many photos had no other label."""
    session.refresh()
    task, cleared_count = session.task(task_name), 0

    def iter_candidates() -> Iterator[pl.DataFrame]:
        nonlocal cleared_count
        for part in iter_labelled_corpora(session.catalog, session.corpus, task, ["model"], progress):
            cleared_count += int((part.label_store.labels(task).sources == MODEL).sum())
            for stored_task in map(Task, task.storage_names) if task.is_triage else [task]:
                # The user's own table may hold model labels too.
                if (targets := part.label_store.targets_by_source(stored_task).get(MODEL)) is not None:
                    contents = part.pool.photos.select("content").filter(targets >= 0)
                    yield contents.with_columns(task=pl.lit(stored_task.name))
        # The history also has the labels of photos that have been removed from the workspace.
        for labels in iter_history(session.catalog, task, ["model"]):
            yield labels.select("content")

    def decide(candidates: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
        stored = latest_labels(history.filter(source="model")).filter(pl.col("value") != CLEARED)
        labels = pl.concat(table.select("content", "task") for table in (stored, candidates.drop_nulls("task")))
        return labels.with_columns(source=pl.lit("model"), value=pl.lit(CLEARED))

    changes = find_label_changes(session.catalog, task, iter_candidates(), decide, progress)
    _record_changes(session, task, f"cleared {pluralise(cleared_count, 'model label')}", tab, changes)
    return cleared_count


def _iter_predicted_corpora(
    session: LabellingSession, corpus: Corpus, task: Task, processed_only: bool, progress: Progress
) -> Iterator[Corpus]:
    """Yield every photo as `iter_corpora` does. Unless `processed_only`, the networks are run on each batch."""
    keep = corpus.has_stored_embeddings if processed_only and not task.is_triage else None
    stage, done = "Labelling photos", 0
    for part in iter_corpora(session.catalog, corpus, progress if processed_only else SILENT, stage, keep):
        if part is not corpus:
            part.load_embeddings(session.backbones)
        if part is not corpus and not processed_only:
            total = corpus.require_inventory().photo_count
            while part.embed_next_batch([task]):
                progress.advance(stage, done + int((part.embedded | ~part.in_scope(task)).sum()), total)
            progress.advance(stage, done := done + len(part.pool), total)
        yield part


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


def _record_changes(session: LabellingSession, task: Task, summary: str, tab: str | None, labels: pl.LazyFrame) -> None:
    """Commit changed model labels as one action. If there are none, no action is recorded."""
    if has_rows(labels):
        session.catalog.actions.record_in_batches(Action(task.name, tab, summary, {"screen": "apply"}), labels)
        session.refresh()

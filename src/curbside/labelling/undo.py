"""Undoing stored actions. An undo appends the labels that the action replaced, so no history is ever deleted."""

import polars as pl

from curbside.catalog.actions import UNDONE, Action
from curbside.catalog.history import LABEL_KEY, latest_labels
from curbside.errors import TaskError
from curbside.formatting import pluralise
from curbside.labelling.answers import ConflictError
from curbside.labelling.label_store import CLEARED, REVIEW_UNDONE, SOURCES
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import Task


def next_to_undo(session: LabellingSession, task: Task, tab: str) -> Action | None:
    """Return the browser tab's latest action in the task or, if it has none left, the latest by anyone."""
    log = session.catalog.actions
    return log.latest(task.storage_names, tab=tab) or log.latest(task.storage_names)


def undo(session: LabellingSession, task_name: str, action_id: int) -> Action:
    """Undo a whole action and return it. Raises a `ConflictError` if that would destroy work that was done later."""
    with session.writing(task_name) as task:
        log = session.catalog.actions
        if (action := log.latest(task.storage_names, id=action_id)) is None:
            raise TaskError("That action has been undone already.")
        restored = log.labels_written_by(action).select(
            *LABEL_KEY, value="previous_value", confidence="previous_confidence"
        )
        if conflict := _label_conflict(session, action, restored) or _class_conflict(session, action, restored):
            raise ConflictError(f"Can't undo the last action ({action.description}), because {conflict}.")
        screen = REVIEW_UNDONE if action.details["screen"] == "review" else None
        log.record_undo(action, restored.with_columns(screen=pl.lit(screen, pl.String)))
        session.refresh()
    return action


def _label_conflict(session: LabellingSession, action: Action, restored: pl.DataFrame) -> str | None:
    """Return a reason to refuse the undo if later work has changed any of the labels that it would restore."""
    if restored.is_empty():
        return None
    task_names, sources = restored["task"].unique().to_list(), restored["source"].unique().to_list()
    later = session.catalog.actions.labels_since(action, task_names, sources)
    later = later.filter(pl.col("action").ne_missing(action.id), pl.col("status").ne_missing(UNDONE))
    photo_count = later.join(restored, on=LABEL_KEY, how="semi")["content"].n_unique()
    return f"later work has changed {pluralise(photo_count, 'photo')} in it" if photo_count else None


def _class_conflict(session: LabellingSession, action: Action, restored: pl.DataFrame) -> str | None:
    """Return a reason to refuse the undo if it would revert a later edit of the task, or orphan a label."""
    task = session.task(action.task)  # Triage's two tasks share their actions, but not their definitions.
    labels, label_store = restored.select(*LABEL_KEY, "value"), session.corpus.label_store
    if action.definition_before and action.definition_after:
        if label_store.with_table_classes(Task.from_definition(action.definition_after)) != task:
            return "the task has been edited since"
        task = label_store.with_table_classes(Task.from_definition(action.definition_before))
        if not task.is_triage:
            later = session.catalog.actions.labels_since(action, [task.name], SOURCES)
            labels = latest_labels(pl.concat([later.select(labels.columns), labels]))
    orphans = labels.filter(pl.col("task") == task.name, ~pl.col("value").is_in([*task.classes, CLEARED]))
    if task.is_triage or orphans.is_empty():
        return None
    photos = pluralise(orphans["content"].n_unique(), "photo")
    return f"that would leave {photos} labelled “{orphans['value'][0]}” without that class"

"""Undoing stored actions. An undo appends the labels that the action replaced, so the history stays whole."""

import polars as pl

from curbside.catalog.actions import UNDONE, Action
from curbside.catalog.history import LABEL_KEY, latest_labels
from curbside.errors import TaskError
from curbside.formatting import pluralise
from curbside.labelling.conflicts import ConflictError
from curbside.labelling.label_store import CLEARED, REVIEW_UNDONE, SOURCES
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import Task


def next_to_undo(session: LabellingSession, task: Task, tab: str) -> Action | None:
    """The tab's latest action in a task or, if it has none left, anyone's. The app asks before undoing another's."""
    log = session.catalog.actions
    return log.latest(task.label_tasks, tab=tab) or log.latest(task.label_tasks)


def undo(session: LabellingSession, name: str, action_id: int) -> Action:
    """Undo an action wholly, or refuse if that would destroy any work that was done after it."""
    with session.writing(name) as task:
        log = session.catalog.actions
        if (action := log.latest(task.label_tasks, id=action_id)) is None:
            raise TaskError("That action has been undone already.")
        task = session.task(action.task)  # Triage's two tasks share their actions, but not their definitions.
        restored = log.labels_of(action).select(*LABEL_KEY, value="previous_value", confidence="previous_confidence")
        if obstacle := _later_labels(session, action, restored) or _later_classes(session, task, action, restored):
            raise ConflictError(f"Can't undo the last action ({action.description}), because {obstacle}.")
        screen = REVIEW_UNDONE if action.details["screen"] == "review" else None
        log.record_undo(action, restored.with_columns(screen=pl.lit(screen, pl.String)))
        session.catch_up()
    return action


def _later_labels(session: LabellingSession, action: Action, restored: pl.DataFrame) -> str | None:
    if restored.is_empty():
        return None
    since = session.catalog.actions.labels_since(
        action, *(restored[key].unique().to_list() for key in ("task", "source"))
    )
    standing = since.filter(pl.col("action").ne_missing(action.id), pl.col("status").ne_missing(UNDONE))
    photos = standing.join(restored, on=LABEL_KEY, how="semi")["content"].n_unique()
    return f"later work has changed {pluralise(photos, 'photo')} in it" if photos else None


def _later_classes(session: LabellingSession, task: Task, action: Action, restored: pl.DataFrame) -> str | None:
    """Check that the undo would revert no other change to the task, and leave no label without its class."""
    labels = restored.select(*LABEL_KEY, "value")
    if action.definition_before and action.definition_after:
        if session.corpus.label_store.complete(Task.from_definition(action.definition_after)) != task:
            return "the task has been edited since"
        task = session.corpus.label_store.complete(Task.from_definition(action.definition_before))
        if not task.is_triage:
            since = session.catalog.actions.labels_since(action, [task.name], SOURCES)
            labels = latest_labels(pl.concat([since.select(labels.columns), labels]))
    orphans = labels.filter(pl.col("task") == task.name, ~pl.col("value").is_in([*task.classes, CLEARED]))
    if task.is_triage or orphans.is_empty():
        return None
    photos = pluralise(orphans["content"].n_unique(), "photo")
    return f"that would leave {photos} labelled “{orphans['value'][0]}” without that class"

"""Undoing stored actions. An undo appends the labels that the action replaced, so no history is ever deleted."""

from itertools import chain

import numpy as np
import polars as pl

from curbside.catalog.actions import UNDONE, Action
from curbside.catalog.history import LABEL_KEY
from curbside.errors import TaskError
from curbside.formatting import pluralise
from curbside.labelling.answers import ConflictError
from curbside.labelling.content_keys import CONTENT_KEY, find_keys
from curbside.labelling.label_store import CLEARED, REVIEW_UNDONE, SOURCES
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import Task
from curbside.out_of_core.batches import iter_batches, spill

# An action may have written millions of labels, so they are compared by this hash.
_LABEL_HASH = pl.struct(LABEL_KEY).hash().alias("label")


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
        if action.details["screen"] in ("apply", "classes"):  # A job may be writing that action, or using the classes.
            session.require_no_job(that_changes_labels=True)
        written = spill(log.labels_written_by(action), session.catalog.root)
        restored = written.select(*LABEL_KEY, value="previous_value", confidence="previous_confidence")
        if conflict := _label_conflict(session, action, restored) or _class_conflict(session, action, restored):
            raise ConflictError(f"Can't undo the last action ({action.description}), because {conflict}.")
        screen = REVIEW_UNDONE if action.details["screen"] == "review" else None
        log.record_undo(action, restored.with_columns(screen=pl.lit(screen, pl.String)))
        session.refresh()
    return action


def _label_conflict(session: LabellingSession, action: Action, restored: pl.LazyFrame) -> str | None:
    """Return a reason to refuse the undo if later work has changed any of the labels that it would restore."""
    kinds = restored.select("task", "source").unique().collect()
    if kinds.is_empty():
        return None
    hashes, changed = np.sort(restored.select(_LABEL_HASH).collect()["label"].to_numpy()), []
    for later in session.catalog.actions.labels_since(action, set(kinds["task"]), set(kinds["source"])):
        later = later.filter(pl.col("action").ne_missing(action.id), pl.col("status").ne_missing(UNDONE))
        later = later.select(CONTENT_KEY, _LABEL_HASH)
        changed.append(later["key"].filter(find_keys(hashes, later["label"].to_numpy()) >= 0))
    photo_count = pl.concat(changed).n_unique()
    return f"later work has changed {pluralise(photo_count, 'photo')} in it" if photo_count else None


def _class_conflict(session: LabellingSession, action: Action, restored: pl.LazyFrame) -> str | None:
    """Return a reason to refuse the undo if it would revert a later edit of the task, or orphan a label."""
    task = session.task(action.task)  # Triage's two tasks share their actions, but not their definitions.
    batches, label_store = iter_batches(restored), session.corpus.label_store
    if action.definition_before and action.definition_after:
        if label_store.with_table_classes(Task.from_definition(action.definition_after)) != task:
            return "the task has been edited since"
        task = label_store.with_table_classes(Task.from_definition(action.definition_before))
        batches = chain(session.catalog.actions.labels_since(action, [task.name], SOURCES), batches)
    if task.is_triage:
        return None
    compact = CONTENT_KEY, _LABEL_HASH, pl.col("value").cast(pl.Categorical)
    labels = pl.concat(batch.filter(task=task.name).select(compact) for batch in batches)
    orphans = labels.filter(pl.col("label").is_last_distinct(), ~pl.col("value").is_in([*task.classes, CLEARED]))
    if orphans.is_empty():
        return None
    photos = pluralise(orphans["key"].n_unique(), "photo")
    return f"that would leave {photos} labelled “{orphans['value'][0]}” without that class"

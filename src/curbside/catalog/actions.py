"""The action log, which stores each step that a person took with what it replaced, so that it can be undone."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl
import sqlalchemy as sa

from curbside.catalog import schema
from curbside.catalog.bulk import insert_rows
from curbside.catalog.database import ROWS_PER_WRITE, Database
from curbside.out_of_core.batches import AnyTable, iter_batches
from curbside.parallel import chunked

# These are the statuses of an action.
DONE = "done"
UNDONE = "undone"
KEPT = "kept"  # The action stands, and undo passes over it.


@dataclass(frozen=True)
class Action:
    """One step in labelling, such as answering a question or merging two classes."""

    task: str
    tab: str | None  # This is the id of the browser tab that took the action, or None for a command or a program.
    description: str
    details: Mapping[str, Any] = field(default_factory=dict)  # The app needs these to show the action again.
    # These hold the task's definition as JSON, if the action changed it.
    definition_before: str | None = None
    definition_after: str | None = None
    status: str = DONE
    after_label: int = 0  # All of the action's rows in `labels` have a higher id, so finding them needs no index.
    id: int = 0


class ActionLog:
    """Writes and reads the actions in a catalog, together with the labels that they gave."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, action: Action, labels: AnyTable | None = None) -> None:
        """Commit an action, its labels and its change to the task in one transaction."""
        with self._database.transaction() as connection:
            _write_changes(connection, _insert_action(connection, action), labels, action.definition_after)

    def record_in_batches(self, action: Action, labels: AnyTable) -> None:
        """Commit an action and its labels in transactions that are short enough not to hold up a person's labelling."""
        with self._database.transaction() as connection:
            action = _insert_action(connection, action)
        for batch in iter_batches(labels):
            for rows in chunked(batch, ROWS_PER_WRITE):
                with self._database.transaction() as connection:
                    _write_changes(connection, action, rows, None)

    def record_undo(self, action: Action, restored_labels: AnyTable) -> None:
        """Mark an action as undone, append the labels that it had replaced, and restore the task's definition."""
        with self._database.transaction() as connection:
            _write_changes(connection, action, restored_labels, action.definition_before)
            connection.execute(sa.update(schema.actions).filter_by(id=action.id).values(status=UNDONE))

    def keep(self, action_id: int) -> None:
        """Mark an action as one that undo passes over."""
        with self._database.transaction() as connection:
            connection.execute(sa.update(schema.actions).filter_by(id=action_id, status=DONE).values(status=KEPT))

    def latest(self, tasks: Collection[str], **filters: str | int | None) -> Action | None:
        """Return the latest action in any of these tasks that can be undone. `filters` may give a `tab` and an `id`."""
        query = sa.select(schema.actions).filter_by(status=DONE, **filters).where(schema.actions.c.task.in_(tasks))
        rows = self._database.read(query.order_by(schema.actions.c.id.desc()).limit(1)).rows(named=True)
        return Action(**rows[0] | {"details": json.loads(rows[0]["details"])}) if rows else None

    def labels_written_by(self, action: Action) -> Iterator[pl.DataFrame]:
        """Yield the rows of the label history that an action wrote, with all their columns, in one or more batches."""
        return self._database.pages_by_id(sa.select(schema.labels).filter_by(action=action.id), action.after_label)

    def labels_since(self, action: Action, tasks: Collection[str], sources: Collection[str]) -> Iterator[pl.DataFrame]:
        """Yield in batches the labels that this action or anything later wrote, with their actions' `status`."""
        labels, actions = schema.labels, schema.actions
        query = (
            sa.select(*labels.c["id", "task", "content", "source", "value", "action"], actions.c.status)
            .outerjoin_from(labels, actions, labels.c.action == actions.c.id)
            .where(labels.c.task.in_(tasks), labels.c.source.in_(sources))
        )
        return self._database.pages_by_id(query, action.after_label)


def write_definition(connection: sa.Connection, task: str, definition: str) -> None:
    """Store a task's definition, in place of any that it has."""
    connection.execute(sa.delete(schema.tasks).filter_by(name=task))
    connection.execute(sa.insert(schema.tasks), {"name": task, "definition": definition})


def _insert_action(connection: sa.Connection, action: Action) -> Action:
    """Insert an action, and return it with the `id` that the database gave it."""
    last_label = connection.scalar(sa.select(sa.func.max(schema.labels.c.id))) or 0
    row = vars(action) | {"details": json.dumps(action.details), "after_label": last_label}
    del row["id"]
    (action_id,) = connection.execute(sa.insert(schema.actions), row).inserted_primary_key  # type: ignore[misc]
    return replace(action, id=action_id)


def _write_changes(connection: sa.Connection, action: Action, labels: AnyTable | None, definition: str | None) -> None:
    """Store the task's definition and append labels under the action's id, if either is given."""
    if definition is not None:
        write_definition(connection, action.task, definition)
    for batch in iter_batches(labels) if labels is not None else []:
        insert_rows(connection, schema.labels, batch, action=action.id)

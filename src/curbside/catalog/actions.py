"""The log of actions: each step that a person took, stored with what it replaced so that it can be undone."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl
import sqlalchemy as sa

from curbside.catalog import schema
from curbside.catalog.database import ROWS_PER_WRITE, Database, insert_rows
from curbside.parallel import chunked

DONE, UNDONE = "done", "undone"
KEPT = "kept"  # The action stands, and undo passes over it.


@dataclass(frozen=True)
class Action:
    task: str
    tab: str | None  # the tab that it was taken in, or None for a command or a program
    description: str
    details: Mapping[str, Any] = field(default_factory=dict)  # what the app needs to show it again
    definition_before: str | None = None  # the task's definition, if the action changed it
    definition_after: str | None = None
    status: str = DONE
    after_label: int = 0  # All of its rows in `labels` have a higher id, so finding them needs no index.
    id: int = 0


class ActionLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, action: Action, labels: pl.DataFrame | None = None) -> None:
        """Commit an action, its labels and its change to the task, all or nothing."""
        with self._database.transaction() as connection:
            action_id = _insert_action(connection, action)
            _write(connection, replace(action, id=action_id), labels, action.definition_after)

    def record_in_batches(self, action: Action, labels: pl.DataFrame) -> None:
        """Commit many labels in batches that are short enough not to hold up a person who is labelling."""
        with self._database.transaction() as connection:
            action = replace(action, id=_insert_action(connection, action))
        for batch in chunked(labels, ROWS_PER_WRITE):
            with self._database.transaction() as connection:
                _write(connection, action, batch, None)

    def record_undo(self, action: Action, restored_labels: pl.DataFrame) -> None:
        with self._database.transaction() as connection:
            _write(connection, action, restored_labels, action.definition_before)
            connection.execute(sa.update(schema.actions).filter_by(id=action.id).values(status=UNDONE))

    def keep(self, action_id: int) -> None:
        with self._database.transaction() as connection:
            connection.execute(sa.update(schema.actions).filter_by(id=action_id, status=DONE).values(status=KEPT))

    def latest(self, tasks: Collection[str], **wanted: str | int | None) -> Action | None:
        """The latest action that is still to be undone in any of these tasks. `wanted` may name a `tab` and an `id`."""
        query = sa.select(schema.actions).filter_by(status=DONE, **wanted).order_by(schema.actions.c.id.desc())
        rows = self._database.read(query.where(schema.actions.c.task.in_(tasks)).limit(1)).rows(named=True)
        return Action(**rows[0] | {"details": json.loads(rows[0]["details"])}) if rows else None

    def labels_of(self, action: Action) -> pl.DataFrame:
        return self._database.read_by_id(sa.select(schema.labels).filter_by(action=action.id), action.after_label)

    def labels_since(self, action: Action, tasks: Collection[str], sources: Collection[str]) -> pl.DataFrame:
        """The labels written since an action began, its own included, with the `status` of the action of each."""
        labels, actions = schema.labels, schema.actions
        query = (
            sa.select(*labels.c["id", "task", "content", "source", "value", "action"], actions.c.status)
            .outerjoin_from(labels, actions, labels.c.action == actions.c.id)
            .where(labels.c.task.in_(tasks), labels.c.source.in_(sources))
        )
        return self._database.read_by_id(query, action.after_label)


def write_definition(connection: sa.Connection, task: str, definition: str) -> None:
    connection.execute(sa.delete(schema.tasks).filter_by(name=task))
    connection.execute(sa.insert(schema.tasks), {"name": task, "definition": definition})


def _insert_action(connection: sa.Connection, action: Action) -> int:
    last_label = connection.scalar(sa.select(sa.func.max(schema.labels.c.id))) or 0
    row = vars(action) | {"details": json.dumps(action.details), "after_label": last_label}
    del row["id"]
    (action_id,) = connection.execute(sa.insert(schema.actions), row).inserted_primary_key  # type: ignore[misc]
    return int(action_id)


def _write(connection: sa.Connection, action: Action, labels: pl.DataFrame | None, definition: str | None) -> None:
    if definition is not None:
        write_definition(connection, action.task, definition)
    if labels is not None:
        insert_rows(connection, schema.labels, labels, action=action.id)

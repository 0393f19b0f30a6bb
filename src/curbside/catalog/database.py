"""Connections to a catalog's database, and its rows as data frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import sqlalchemy as sa
from filelock import FileLock

from curbside.catalog.servers import engine_for, errors_named
from curbside.errors import WorkspaceError
from curbside.parallel import chunked
from curbside.storage import resolve_against

ROWS_PER_WRITE = _ROWS_PER_READ = 10_000


class Database:
    def __init__(self, url: sa.URL, root: Path) -> None:
        self._url, self._root = url, root
        self.engine = engine_for(url, WorkspaceError)
        self.writing = FileLock(root / ".lock", poll_interval=0.005)  # re-entrant: hold it across a read and its write

    @contextmanager
    def connection(self) -> Iterator[sa.Connection]:
        with errors_named(self._url, WorkspaceError), self.engine.begin() as connection:
            yield connection

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        with self.writing, self.connection() as connection:
            yield connection

    def read(self, query: sa.Select[Any]) -> pl.DataFrame:
        types = {column.name: column.type.python_type for column in query.selected_columns}
        with self.connection() as connection:
            rows = pl.DataFrame(list(map(tuple, connection.execute(query))), schema=types, orient="row")
        return rows.with_columns(resolve_against(self._root, pl.col("path"))) if "path" in types else rows

    def read_by_id(self, query: sa.Select[Any], after: int = 0) -> pl.DataFrame:
        """Read the rows with an `id` above `after` in pages, since SQLite commits nothing during a read."""
        pages: list[pl.DataFrame] = []
        row_id = query.selected_columns.id
        while not pages or len(pages[-1]) == _ROWS_PER_READ:
            later = row_id > (pages[-1]["id"][-1] if pages else after)
            pages.append(self.read(query.where(later).order_by(row_id).limit(_ROWS_PER_READ)))
        return pl.concat(pages)


def insert_rows(connection: sa.Connection, table: sa.Table, rows: pl.DataFrame, **constants: object) -> None:
    for batch in chunked(rows, ROWS_PER_WRITE):
        connection.execute(sa.insert(table).values(constants), batch.to_dicts())

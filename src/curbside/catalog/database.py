"""Connections to a catalog's database, and conversion between its rows and DataFrames."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import sqlalchemy as sa
from filelock import FileLock

from curbside.catalog.servers import create_engine, translate_errors
from curbside.errors import WorkspaceError
from curbside.parallel import chunked
from curbside.storage import resolve_against

ROWS_PER_WRITE = 10_000
_ROWS_PER_PAGE = 10_000


class Database:
    """The database at `url` for the workspace in the folder `root`. A lock file there admits one writer at a time."""

    def __init__(self, url: sa.URL, root: Path) -> None:
        self._url, self._root = url, root
        self.engine = create_engine(url, WorkspaceError)
        self.write_lock = FileLock(root / ".lock", poll_interval=0.005)

    @contextmanager
    def connection(self) -> Iterator[sa.Connection]:
        """Open a connection without taking the write lock. Database errors are raised as `WorkspaceError`."""
        with translate_errors(self._url, WorkspaceError), self.engine.begin() as connection:
            yield connection

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Take the write lock, and open a connection whose changes are committed together or not at all."""
        with self.write_lock, self.connection() as connection:
            yield connection

    def read(self, query: sa.Select[Any]) -> pl.DataFrame:
        """Return a query's rows, with the paths in any `path` column made absolute."""
        types = {column.name: column.type.python_type for column in query.selected_columns}
        with self.connection() as connection:
            rows = pl.DataFrame(list(map(tuple, connection.execute(query))), schema=types, orient="row")
        return rows.with_columns(resolve_against(self._root, pl.col("path"))) if "path" in types else rows

    def read_in_pages(self, query: sa.Select[Any], after_id: int = 0) -> pl.DataFrame:
        """Return a query's rows that have an `id` above `after_id`, ordered by it.

        Each page is a separate read, because SQLite lets no other process commit while a read is in progress.
        """
        row_id = query.selected_columns.id
        pages = []
        while True:
            page = self.read(query.where(row_id > after_id).order_by(row_id).limit(_ROWS_PER_PAGE))
            pages.append(page)
            if len(page) < _ROWS_PER_PAGE:
                return pl.concat(pages)
            after_id = page["id"][-1]


def insert_rows(connection: sa.Connection, table: sa.Table, rows: pl.DataFrame, **constants: object) -> None:
    """Insert the rows of a DataFrame in batches. Each of the `constants` sets a column to one value in every row."""
    for batch in chunked(rows, ROWS_PER_WRITE):
        connection.execute(sa.insert(table).values(constants), batch.to_dicts())

"""Connections to a catalog's database, and reads that are short enough not to hold up a writer."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import sqlalchemy as sa
from filelock import FileLock

from curbside.catalog.bulk import column_types, fetch_rows, fetch_short_rows, is_among, keys_per_query
from curbside.catalog.servers import create_engine, translate_errors
from curbside.errors import WorkspaceError
from curbside.parallel import chunked
from curbside.storage import with_absolute_paths

ROWS_PER_WRITE = 10_000
_ROWS_PER_PAGE = 50_000
# This holds the pages that `ROWS_PER_WRITE` rows change in an index of hashes. When changed pages outgrow its cache,
# SQLite locks out every reader until the commit, and waits for the disk each time that the cache fills.
_SQLITE_WRITE_CACHE_KB = 100_000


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
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql(f"PRAGMA cache_size = -{_SQLITE_WRITE_CACHE_KB}")
            yield connection

    def read(self, query: sa.Select[Any]) -> pl.DataFrame:
        """Return a query's rows, with the paths in any `path` column made absolute."""
        with self.connection() as connection:
            return with_absolute_paths(fetch_rows(connection, query), self._root)

    def look_up(self, query: sa.Select[Any], column: sa.Column[str], keys: pl.Series) -> pl.DataFrame:
        """Return a query's rows in which an indexed column holds one of the keys, in no particular order."""
        found, dialect = [pl.DataFrame(schema=column_types(query.selected_columns))], self.engine.dialect
        for batch in chunked(keys.drop_nulls().sort().unique(maintain_order=True), _ROWS_PER_PAGE):
            conditions = (is_among(dialect, column, chunk) for chunk in chunked(batch, keys_per_query(dialect)))
            found.append(with_absolute_paths(self._read_page(query, conditions), self._root))
        return pl.concat(found)

    def pages_by_key(self, query: sa.Select[Any], key: sa.Column[str]) -> Iterator[pl.DataFrame]:
        """Yield a query's rows in one or more pages, ordered by a column that is unique among them and indexed.

        Each page is a separate read, because SQLite lets no other process commit while a read is in progress.
        """
        is_unread: sa.ColumnElement[bool] = sa.true()
        while True:
            page = self._read_page(query.order_by(key).limit(_ROWS_PER_PAGE), [is_unread])
            yield with_absolute_paths(page, self._root)
            if len(page) < _ROWS_PER_PAGE:
                return
            is_unread = key > page[key.name][-1]

    def pages_by_id(self, query: sa.Select[Any], after_id: int = 0) -> Iterator[pl.DataFrame]:
        """Yield a query's rows that have an `id` above `after_id` in one or more pages, ordered by it.

        A page is a range of ids rather than a number of rows. The database then needn't sort, so it is free to use any
        index, and whichever it chooses, it reads no row for more than one page.
        """
        row_id = query.selected_columns.id
        with self.connection() as connection:
            last_id = connection.scalar(sa.select(sa.func.max(row_id))) or 0
        yield pl.DataFrame(schema=column_types(query.selected_columns))
        for start in range(after_id, last_id, _ROWS_PER_PAGE):
            page = self._read_page(query, [row_id.between(start + 1, min(start + _ROWS_PER_PAGE, last_id))])
            if len(page):
                yield page.sort("id")

    def _read_page(self, query: sa.Select[Any], conditions: Iterable[sa.ColumnElement[bool]]) -> pl.DataFrame:
        with self.connection() as connection:
            return fetch_short_rows(connection, query, conditions)

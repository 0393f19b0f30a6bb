"""What a workspace remembers: the files it has read, the sources added, and where each photo was placed."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock

from curbside.catalog import schema
from curbside.errors import WorkspaceError
from curbside.shards import sliced
from curbside.storage import CATALOG_FILE, relative_to, resolved_from

_PARAMETERS_PER_QUERY = 10_000


class Catalog:
    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(parents=True, exist_ok=True)
        # SQLite's default journal, not WAL, which fails on network drives.
        url = sa.URL.create("sqlite", database=str(root / CATALOG_FILE))
        self._engine = sa.create_engine(url, connect_args={"timeout": 600}, poolclass=sa.NullPool)
        # Python's driver would begin a transaction only at the first INSERT, leaving migrations outside it.
        sa.event.listen(self._engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        self.writing = FileLock(root / ".lock")  # re-entrant: hold it across a read and the write that follows
        self._migrate()

    def known_files(self, paths: pl.Series) -> pl.DataFrame:
        """What was read from those of `paths` that have been read before."""
        stored = paths.to_frame("path").select(relative_to(self._root, pl.col("path"))).to_series().to_list()
        queries = [
            sa.select(schema.files).where(schema.files.c.path.in_(some))
            for some in sliced(stored or [""], _PARAMETERS_PER_QUERY)
        ]
        return pl.concat(self._read(query) for query in queries)

    def record_files(self, files: pl.DataFrame) -> None:
        with self._transaction() as connection:
            for some in sliced(self._stored(files), _PARAMETERS_PER_QUERY):
                connection.execute(sa.delete(schema.files).where(schema.files.c.path.in_(some["path"].to_list())))
                _insert(connection, schema.files, some)

    def record_source(self, location: str, photos: pl.DataFrame, notes: Sequence[str]) -> None:
        """Add a source, or replace what it held. Columns that the catalog doesn't have are kept as fields."""
        fields = [name for name in photos.columns if name not in schema.photos.c]
        location = self._stored(pl.DataFrame({"path": [location]})).item()
        packed = pl.struct(fields).struct.json_encode() if fields else pl.lit(None, pl.String)
        with self._transaction() as connection:
            source = connection.scalar(sa.select(schema.sources.c.id).where(schema.sources.c.location == location))
            connection.execute(sa.delete(schema.photos).where(schema.photos.c.source == source))
            connection.execute(sa.delete(schema.sources).where(schema.sources.c.id == source))
            row = {"id": source, "location": location, "field_names": json.dumps(fields), "notes": json.dumps(notes)}
            source = connection.execute(sa.insert(schema.sources).returning(schema.sources.c.id), row).scalar_one()
            _insert(
                connection, schema.photos, self._stored(photos).with_columns(fields=packed, source=source).drop(fields)
            )

    def sources(self) -> Iterator[tuple[str, pl.DataFrame, list[str]]]:
        """The location, photos and notes of each source, in the order of adding."""
        for source, location, field_names, notes in self._read(sa.select(schema.sources).order_by("id")).rows():
            photos = self._read(sa.select(schema.photos).where(schema.photos.c.source == source).order_by("id"))
            if fields := json.loads(field_names):
                unpacked = pl.col("fields").str.json_decode(pl.Struct(dict.fromkeys(fields, pl.String)))
                photos = photos.with_columns(unpacked.struct.unnest())
            yield location, photos.drop("id", "source", "fields"), json.loads(notes)

    def placements(self, scheme: str) -> pl.DataFrame:
        table = schema.placements
        return self._read(sa.select(table.c.content, table.c.split).where(table.c.scheme == scheme))

    def record_placements(self, scheme: str, placements: pl.DataFrame) -> None:
        """Remember the split of each content that has none yet."""
        with self.writing:
            new = placements.unique("content").join(self.placements(scheme), on="content", how="anti")
            with self._transaction() as connection:
                _insert(connection, schema.placements, new.select("content", "split", scheme=pl.lit(scheme)))

    def labels(self, source: str) -> pl.DataFrame:
        """The `task`, `content` and `value` of every label that a person, or a model, has given: oldest first."""
        table = schema.labels.c
        return self._read(
            sa.select(table.task, table.content, table.value).where(table.source == source).order_by("id")
        )

    def record_labels(self, source: str, labels: pl.DataFrame) -> None:
        """Add those that differ from the source's latest."""
        key = ["task", "content"]
        with self.writing:
            latest = self.labels(source).unique(key, keep="last")
            new = labels.unique(key, keep="last", maintain_order=True).join(
                latest, on=[*key, "value"], how="anti", nulls_equal=True
            )
            with self._transaction() as connection:
                _insert(connection, schema.labels, new.with_columns(source=pl.lit(source)))

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "curbside.catalog:migrations")
        with self._transaction() as connection:
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise WorkspaceError(f"{self._root} was written by a newer Curbside. Upgrade to open it.") from error

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.DatabaseError as error:
            raise WorkspaceError(f"{self._root / CATALOG_FILE} can't be used: {error.orig}.") from error

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self.writing, self._connection() as connection:
            yield connection

    def _read(self, query: sa.Select[Any]) -> pl.DataFrame:
        types = {column.name: column.type.python_type for column in query.selected_columns}
        with self._connection() as connection:
            rows = pl.DataFrame(list(map(tuple, connection.execute(query))), schema=types, orient="row")
        return rows.with_columns(resolved_from(self._root, pl.col("path"))) if "path" in types else rows

    def _stored(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(relative_to(self._root, pl.col("path")))


def _insert(connection: sa.Connection, table: sa.Table, rows: pl.DataFrame) -> None:
    for some in sliced(rows, _PARAMETERS_PER_QUERY):
        connection.execute(sa.insert(table), some.to_dicts())

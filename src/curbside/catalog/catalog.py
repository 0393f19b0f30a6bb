"""What a workspace remembers: the files it has read, the sources added, and where each photo was placed."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import sqlalchemy as sa
from filelock import FileLock

from curbside.catalog import schema
from curbside.catalog.servers import catalog_url, engine_for, errors_named, remember
from curbside.errors import WorkspaceError
from curbside.shards import sliced
from curbside.storage import fingerprint, relative_to, resolved_from

_ROWS_PER_WRITE = _ROWS_PER_READ = 10_000
# MySQL scans the whole table once a list outgrows its range optimiser's 8 MB, and each path takes over 3 KB of that.
_PATHS_PER_QUERY = 1000
_CONFIDENCE_NOISE = 1e-4  # exported tables round a confidence to four decimals


class Catalog:
    def __init__(self, root: Path) -> None:
        self.root, self._url = root, catalog_url(root)
        self._engine = engine_for(self._url, WorkspaceError)
        try:
            root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WorkspaceError(
                f"The workspace {root} can't be made: {error.strerror}. Choose another with -w."
            ) from error
        self.writing = FileLock(root / ".lock", poll_interval=0.005)  # re-entrant: hold it across a read and its write
        self._migrate()
        remember(root, self._url)

    def known_files(self, paths: pl.Series) -> pl.DataFrame:
        """What was read from those of `paths` that have been read before."""
        stored = paths.to_frame("path").select(relative_to(self.root, pl.col("path"))).to_series().to_list()
        queries = [
            sa.select(schema.files).where(schema.files.c.path.in_(some))
            for some in sliced(stored or [""], _PATHS_PER_QUERY)
        ]
        return pl.concat(self._read(query) for query in queries)

    def paths_by_content(self) -> pl.DataFrame:
        return self._read(sa.select(schema.files.c.content, schema.files.c.path).order_by("path"))

    def record_files(self, files: pl.DataFrame) -> None:
        with self._transaction() as connection:
            for some in sliced(self._stored(files), _PATHS_PER_QUERY):
                connection.execute(sa.delete(schema.files).where(schema.files.c.path.in_(some["path"].to_list())))
                _insert(connection, schema.files, some)
            _count_change(connection)

    def record_source(self, location: str, photos: pl.DataFrame, notes: Sequence[str]) -> None:
        """Add a source, or replace what it held. Columns that the catalog doesn't have are kept as fields."""
        fields = [name for name in photos.columns if name not in schema.photos.c]
        location = self._stored_path(location)
        packed = pl.struct(fields).struct.json_encode() if fields else pl.lit(None, pl.String)
        photos = self._stored(photos).with_columns(fields=packed).drop(fields)
        row = {"location": location, "field_names": json.dumps(fields), "notes": json.dumps(notes)}
        digest = fingerprint(row, pl.__version__, photos.hash_rows().to_numpy().tobytes())
        with self._transaction() as connection:
            known = connection.execute(sa.select(schema.sources).filter_by(location=location)).first()
            if known and known.digest == digest:
                return
            values = row | {"digest": digest, "photos": len(photos.filter(status="used"))}
            if known:
                connection.execute(sa.delete(schema.photos).filter_by(source=known.id))
                connection.execute(sa.update(schema.sources).filter_by(id=known.id).values(values))
            else:
                connection.execute(sa.insert(schema.sources), values)
            source = connection.scalar(sa.select(schema.sources.c.id).filter_by(location=location))
            _insert(connection, schema.photos, photos.with_columns(source=source))
            _count_change(connection)

    def forget_source(self, location: str) -> None:
        with self._transaction() as connection:
            source = connection.scalar(sa.select(schema.sources.c.id).filter_by(location=self._stored_path(location)))
            connection.execute(sa.delete(schema.photos).filter_by(source=source))
            connection.execute(sa.delete(schema.sources).filter_by(id=source))
            _count_change(connection)

    def sizes(self) -> dict[str, int]:
        """The photos in each source."""
        return dict(self._read(sa.select(schema.sources).order_by("id")).select("location", "photos").rows())

    def sources(self) -> Iterator[tuple[str, pl.DataFrame, list[str]]]:
        """The location, photos and notes of each source, in the order of adding."""
        for source in self._read(sa.select(schema.sources).order_by("id")).rows(named=True):
            photos = self._read_by_id(sa.select(schema.photos).filter_by(source=source["id"]))
            if fields := json.loads(source["field_names"]):
                unpacked = pl.col("fields").str.json_decode(pl.Struct(dict.fromkeys(fields, pl.String)))
                photos = photos.with_columns(unpacked.struct.unnest())
            yield source["location"], photos.drop("id", "source", "fields"), json.loads(source["notes"])

    def placements(self, scheme: str) -> pl.DataFrame:
        table = schema.placements
        return self._read(sa.select(table.c.content, table.c.split).where(table.c.scheme == scheme))

    def record_placements(self, scheme: str, placements: pl.DataFrame) -> None:
        """Remember the split of each content that has none yet."""
        with self.writing:
            new = placements.unique("content").join(self.placements(scheme), on="content", how="anti")
            with self._transaction() as connection:
                _insert(connection, schema.placements, new.select("content", "split", scheme=pl.lit(scheme)))

    def revision(self) -> int:
        """Changes whenever a source is added or a file is read."""
        with self._connection() as connection:
            return int(connection.scalar(sa.select(schema.revision.c.number)) or 0)

    def history(self, after: int = 0, **wanted: str) -> pl.DataFrame:
        """Every label given after the one with that `id`, oldest first. `wanted` may name a `task` and a `source`."""
        return self._read_by_id(sa.select(schema.labels).filter_by(**wanted), after)

    def labels(self, source: str) -> pl.DataFrame:
        """The `task`, `content` and `value` of every label from one source: oldest first."""
        return self.history(source=source).select("task", "content", "value")

    def append_labels(self, labels: pl.DataFrame) -> None:
        with self._transaction() as connection:
            _insert(connection, schema.labels, labels)

    def record_labels(self, source: str, labels: pl.DataFrame) -> None:
        """Append the labels whose value, or confidence if they have that column, differs from the source's latest.

        They are written in batches short enough not to hold up a person who is labelling.
        """
        key = ["task", "content"]
        latest = self.history(source=source).unique(key, keep="last")
        compared = labels.unique(key, keep="last", maintain_order=True).join(
            latest.select(*key, "value", stored_id="id", stored_confidence="confidence"),
            on=[*key, "value"],
            how="left",
            nulls_equal=True,
            maintain_order="left",
        )
        changed = pl.col("stored_id").is_null()
        if "confidence" in labels.columns:
            given, stored = (
                pl.col("confidence").cast(pl.Float64).fill_nan(None),
                pl.col("stored_confidence").fill_nan(None),
            )
            changed |= ((given - stored).abs() > _CONFIDENCE_NOISE).fill_null(given.is_null() != stored.is_null())
        new = compared.filter(changed).select(labels.columns).with_columns(source=pl.lit(source))
        for batch in sliced(new, _ROWS_PER_WRITE):
            self.append_labels(batch)

    def tasks(self) -> dict[str, str]:
        return dict(self._read(sa.select(schema.tasks).order_by("name")).rows())

    def record_task(self, name: str, definition: str, labels: pl.DataFrame | None) -> None:
        """Save a task together with the labels that its change calls for."""
        with self._transaction() as connection:
            connection.execute(sa.delete(schema.tasks).filter_by(name=name))
            connection.execute(sa.insert(schema.tasks), {"name": name, "definition": definition})
            if labels is not None:
                _insert(connection, schema.labels, labels)

    def _version(self) -> str | None:
        with self._connection() as connection:
            made = sa.inspect(connection).has_table(schema.version.name)
            return connection.scalar(sa.select(schema.version)) if made else None

    def _migrate(self) -> None:
        if self._version() == schema.VERSION:  # without the lock, which a running job may hold
            return
        with self.writing:
            stored = self._version()
            with self._connection() as connection:
                if stored is None:
                    schema.create(connection)
                elif not schema.upgrade(connection):
                    raise WorkspaceError(f"{self.root} was written by a newer Curbside. Upgrade to open it.")

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        with errors_named(self._url, WorkspaceError), self._engine.begin() as connection:
            yield connection

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self.writing, self._connection() as connection:
            yield connection

    def _read(self, query: sa.Select[Any]) -> pl.DataFrame:
        types = {column.name: column.type.python_type for column in query.selected_columns}
        with self._connection() as connection:
            rows = pl.DataFrame(list(map(tuple, connection.execute(query))), schema=types, orient="row")
        return rows.with_columns(resolved_from(self.root, pl.col("path"))) if "path" in types else rows

    def _read_by_id(self, query: sa.Select[Any], after: int = 0) -> pl.DataFrame:
        """In pages, since SQLite commits nothing while a read is under way."""
        pages: list[pl.DataFrame] = []
        while not pages or len(pages[-1]) == _ROWS_PER_READ:
            later = query.selected_columns.id > (pages[-1]["id"][-1] if pages else after)
            pages.append(self._read(query.where(later).order_by("id").limit(_ROWS_PER_READ)))
        return pl.concat(pages)

    def _stored_path(self, path: str) -> str:
        return str(self._stored(pl.DataFrame({"path": [path]})).item())

    def _stored(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(relative_to(self.root, pl.col("path")))


def _insert(connection: sa.Connection, table: sa.Table, rows: pl.DataFrame) -> None:
    for some in sliced(rows, _ROWS_PER_WRITE):
        connection.execute(sa.insert(table), some.to_dicts())


def _count_change(connection: sa.Connection) -> None:
    connection.execute(sa.update(schema.revision).values(number=schema.revision.c.number + 1))

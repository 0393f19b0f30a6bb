"""What a workspace remembers: the files it has read, the sources added, and where each photo was placed."""

import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import polars as pl
import sqlalchemy as sa

from curbside.catalog import schema
from curbside.catalog.actions import ActionLog, write_definition
from curbside.catalog.database import ROWS_PER_WRITE, Database, insert_rows
from curbside.catalog.history import label_changes
from curbside.catalog.servers import catalog_url, remember
from curbside.errors import WorkspaceError
from curbside.parallel import chunked
from curbside.storage import fingerprint, relative_to

# MySQL scans the whole table once a list outgrows its range optimiser's 8 MB, and each path takes over 3 KB of that.
_PATHS_PER_QUERY = 1000


class Catalog:
    def __init__(self, root: Path) -> None:
        self.root, url = root, catalog_url(root)
        try:
            root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WorkspaceError(
                f"The workspace {root} can't be made: {error.strerror}. Choose another with -w."
            ) from error
        self._database = Database(url, root)
        self.writing, self.actions = self._database.writing, ActionLog(self._database)
        self._migrate()
        remember(root, url)

    def known_files(self, paths: pl.Series) -> pl.DataFrame:
        """What was read from those of `paths` that have been read before."""
        stored = paths.to_frame("path").select(relative_to(self.root, pl.col("path"))).to_series().to_list()
        queries = [
            sa.select(schema.files).where(schema.files.c.path.in_(batch))
            for batch in chunked(stored or [""], _PATHS_PER_QUERY)
        ]
        return pl.concat(self._database.read(query) for query in queries)

    def paths_by_content(self) -> pl.DataFrame:
        return self._database.read(sa.select(schema.files.c.content, schema.files.c.path).order_by("path"))

    def record_files(self, files: pl.DataFrame) -> None:
        with self._database.transaction() as connection:
            for batch in chunked(self._stored(files), _PATHS_PER_QUERY):
                connection.execute(sa.delete(schema.files).where(schema.files.c.path.in_(batch["path"].to_list())))
                insert_rows(connection, schema.files, batch)
            _count_change(connection)

    def record_source(self, location: str, photos: pl.DataFrame, notes: Sequence[str]) -> None:
        """Add a source, or replace what it held. Columns that the catalog doesn't have are kept as fields."""
        fields = [name for name in photos.columns if name not in schema.photos.c]
        location = self._stored_path(location)
        packed = pl.struct(fields).struct.json_encode() if fields else pl.lit(None, pl.String)
        photos = self._stored(photos).with_columns(fields=packed).drop(fields)
        row = {"location": location, "field_names": json.dumps(fields), "notes": json.dumps(notes)}
        digest = fingerprint(row, pl.__version__, photos.hash_rows().to_numpy().tobytes())
        with self._database.transaction() as connection:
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
            insert_rows(connection, schema.photos, photos.with_columns(source=source))
            _count_change(connection)

    def forget_source(self, location: str) -> None:
        with self._database.transaction() as connection:
            source = connection.scalar(sa.select(schema.sources.c.id).filter_by(location=self._stored_path(location)))
            connection.execute(sa.delete(schema.photos).filter_by(source=source))
            connection.execute(sa.delete(schema.sources).filter_by(id=source))
            _count_change(connection)

    def sizes(self) -> dict[str, int]:
        """The photos in each source."""
        return dict(self._database.read(sa.select(schema.sources).order_by("id")).select("location", "photos").rows())

    def sources(self) -> Iterator[tuple[str, pl.DataFrame, list[str]]]:
        """The location, photos and notes of each source, in the order of adding."""
        for source in self._database.read(sa.select(schema.sources).order_by("id")).rows(named=True):
            photos = self._database.read_by_id(sa.select(schema.photos).filter_by(source=source["id"]))
            if fields := json.loads(source["field_names"]):
                unpacked = pl.col("fields").str.json_decode(pl.Struct(dict.fromkeys(fields, pl.String)))
                photos = photos.with_columns(unpacked.struct.unnest())
            yield source["location"], photos.drop("id", "source", "fields"), json.loads(source["notes"])

    def placements(self, scheme: str) -> pl.DataFrame:
        table = schema.placements
        return self._database.read(sa.select(table.c.content, table.c.split).where(table.c.scheme == scheme))

    def record_placements(self, scheme: str, placements: pl.DataFrame) -> None:
        """Remember the split of each content that has none yet."""
        with self.writing:
            new = placements.unique("content").join(self.placements(scheme), on="content", how="anti")
            with self._database.transaction() as connection:
                insert_rows(connection, schema.placements, new.select("content", "split", scheme=pl.lit(scheme)))

    def revision(self) -> int:
        """Changes whenever a source is added or a file is read."""
        with self._database.connection() as connection:
            return int(connection.scalar(sa.select(schema.revision.c.number)) or 0)

    def history(self, after: int = 0, **wanted: str) -> pl.DataFrame:
        """Every label given after the one with that `id`, oldest first. `wanted` may name a `task` and a `source`."""
        columns = schema.labels.c["id", "task", "content", "value", "source", "confidence", "screen"]
        return self._database.read_by_id(sa.select(*columns).filter_by(**wanted), after)

    def history_with_actions(self, tasks: Collection[str], **wanted: str) -> pl.DataFrame:
        """The history of these tasks, with the `action` that wrote each label. `wanted` may name a `source`."""
        columns = schema.labels.c["id", "task", "content", "value", "source", "confidence", "screen", "action"]
        return self._database.read_by_id(sa.select(*columns).filter_by(**wanted).where(columns.task.in_(tasks)))

    def labels(self, source: str) -> pl.DataFrame:
        """The `task`, `content` and `value` of every label from one source: oldest first."""
        return self.history(source=source).select("task", "content", "value")

    def append_labels(self, labels: pl.DataFrame) -> None:
        with self._database.transaction() as connection:
            insert_rows(connection, schema.labels, labels)

    def record_labels(self, source: str, labels: pl.DataFrame) -> None:
        """Append the labels whose value, or confidence if they have that column, differs from the source's latest.

        They are written in batches short enough not to hold up a person who is labelling.
        """
        new = label_changes(labels.with_columns(source=pl.lit(source)), self.history(source=source))
        for batch in chunked(new.drop("previous_value", "previous_confidence"), ROWS_PER_WRITE):
            self.append_labels(batch)

    def tasks(self) -> dict[str, str]:
        with self._database.connection() as connection:
            return {row.name: row.definition for row in connection.execute(sa.select(schema.tasks).order_by("name"))}

    def record_task(self, name: str, definition: str) -> None:
        with self._database.transaction() as connection:
            write_definition(connection, name, definition)

    def _version(self) -> str | None:
        with self._database.connection() as connection:
            made = sa.inspect(connection).has_table(schema.version.name)
            return connection.scalar(sa.select(schema.version)) if made else None

    def _migrate(self) -> None:
        if self._version() == schema.VERSION:  # without the lock, which a running job may hold
            return
        with self.writing:
            stored = self._version()
            with self._database.connection() as connection:
                if stored is None:
                    schema.create(connection)
                elif not schema.upgrade(connection):
                    raise WorkspaceError(f"{self.root} was written by a newer Curbside. Upgrade to open it.")

    def _stored_path(self, path: str) -> str:
        return str(self._stored(pl.DataFrame({"path": [path]})).item())

    def _stored(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(relative_to(self.root, pl.col("path")))


def _count_change(connection: sa.Connection) -> None:
    connection.execute(sa.update(schema.revision).values(number=schema.revision.c.number + 1))

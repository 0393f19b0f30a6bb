"""The catalog, which records a workspace's scanned files, added sources, split assignments, tasks and labels."""

import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import polars as pl
import sqlalchemy as sa

from curbside.catalog import schema
from curbside.catalog.actions import ActionLog, write_definition
from curbside.catalog.database import ROWS_PER_WRITE, Database, insert_rows
from curbside.catalog.history import label_changes
from curbside.catalog.servers import catalog_url, record_catalog_url
from curbside.errors import WorkspaceError
from curbside.parallel import chunked
from curbside.storage import fingerprint, relative_to

# MySQL scans the whole table once a list outgrows its range optimiser's 8 MB, and each path takes over 3 KB of that.
_PATHS_PER_QUERY = 1000
_HISTORY_COLUMNS = ("id", "task", "content", "value", "source", "confidence", "screen")


class Catalog:
    """The database of the workspace in the folder `root`. Opening it creates it, or migrates it if it is old.

    `writing` is a re-entrant lock between processes. Hold it across a read and a write that depends on that read.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        url = catalog_url(root)
        try:
            root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WorkspaceError(
                f"The workspace {root} can't be made: {error.strerror}. Choose another with -w."
            ) from error
        self._database = Database(url, root)
        self.writing = self._database.write_lock
        self.actions = ActionLog(self._database)
        self._migrate()
        record_catalog_url(root, url)

    def known_files(self, paths: pl.Series) -> pl.DataFrame:
        """Return the rows of `schema.files` for those of `paths` that have been scanned before."""
        stored_paths = self._with_relative_paths(paths.to_frame("path"))["path"].to_list()
        # At least one query runs, so that an empty result has its columns too.
        batches = chunked(stored_paths or [""], _PATHS_PER_QUERY)
        return pl.concat(
            self._database.read(sa.select(schema.files).where(schema.files.c.path.in_(batch))) for batch in batches
        )

    def paths_by_content(self) -> pl.DataFrame:
        """Return the `content` and `path` of every scanned file, ordered by path."""
        return self._database.read(sa.select(schema.files.c.content, schema.files.c.path).order_by("path"))

    def record_files(self, files: pl.DataFrame) -> None:
        """Store scanned files, which have the columns of `schema.files`, in place of any with the same paths."""
        with self._database.transaction() as connection:
            for batch in chunked(self._with_relative_paths(files), _PATHS_PER_QUERY):
                connection.execute(sa.delete(schema.files).where(schema.files.c.path.in_(batch["path"].to_list())))
                insert_rows(connection, schema.files, batch)
            _increment_revision(connection)

    def record_source(self, location: str, photos: pl.DataFrame, notes: Sequence[str]) -> None:
        """Store a source's photo table, in place of any that the same location had. An unchanged one isn't written.

        A photo may have several rows. The columns that `schema.photos` lacks must hold text, and are stored as JSON.
        """
        fields = [name for name in photos.columns if name not in schema.photos.c]
        location = self._relative_path(location)
        as_json = pl.struct(fields).struct.json_encode() if fields else pl.lit(None, pl.String)
        photos = self._with_relative_paths(photos).with_columns(fields=as_json).drop(fields)
        row = {"location": location, "field_names": json.dumps(fields), "notes": json.dumps(notes)}
        digest = fingerprint(row, pl.__version__, photos.hash_rows().to_numpy().tobytes())
        with self._database.transaction() as connection:
            previous = connection.execute(sa.select(schema.sources).filter_by(location=location)).first()
            if previous and previous.digest == digest:
                return
            values = row | {"digest": digest, "photos": photos.filter(status="used")["path"].n_unique()}
            if previous:
                connection.execute(sa.delete(schema.photos).filter_by(source=previous.id))
                connection.execute(sa.update(schema.sources).filter_by(id=previous.id).values(values))
            else:
                connection.execute(sa.insert(schema.sources), values)
            insert_rows(connection, schema.photos, photos.with_columns(source=_source_id(connection, location)))
            _increment_revision(connection)

    def forget_source(self, location: str) -> None:
        """Delete a source and its photo table. The scans and labels of its photos stay."""
        with self._database.transaction() as connection:
            source_id = _source_id(connection, self._relative_path(location))
            connection.execute(sa.delete(schema.photos).filter_by(source=source_id))
            connection.execute(sa.delete(schema.sources).filter_by(id=source_id))
            _increment_revision(connection)

    def source_sizes(self) -> dict[str, int]:
        """Return the number of photos in each source, by its location."""
        return dict(self._database.read(sa.select(schema.sources).order_by("id")).select("location", "photos").rows())

    def sources(self) -> Iterator[tuple[str, pl.DataFrame, list[str]]]:
        """Yield the location, photo table and notes of each source, in the order in which they were added."""
        for source in self._database.read(sa.select(schema.sources).order_by("id")).rows(named=True):
            photos = self._database.read_in_pages(sa.select(schema.photos).filter_by(source=source["id"]))
            if fields := json.loads(source["field_names"]):
                decoded = pl.col("fields").str.json_decode(pl.Struct(dict.fromkeys(fields, pl.String)))
                photos = photos.with_columns(decoded.struct.unnest())
            yield source["location"], photos.drop("id", "source", "fields"), json.loads(source["notes"])

    def placements(self, scheme: str) -> pl.DataFrame:
        """Return the `content` and `split` of each photo that has been assigned under a split scheme's id."""
        table = schema.placements
        return self._database.read(sa.select(table.c.content, table.c.split).where(table.c.scheme == scheme))

    def record_placements(self, scheme: str, placements: pl.DataFrame) -> None:
        """Store the `split` of each `content` that has none yet under a split scheme's id."""
        with self.writing:
            new = placements.unique("content").join(self.placements(scheme), on="content", how="anti")
            with self._database.transaction() as connection:
                insert_rows(connection, schema.placements, new.select("content", "split", scheme=pl.lit(scheme)))

    def revision(self) -> int:
        """Return a number that increases whenever the sources or the scanned files change, for use in cache keys."""
        with self._database.connection() as connection:
            return int(connection.scalar(sa.select(schema.revision.c.number)) or 0)

    def history(self, after: int = 0, **filters: str) -> pl.DataFrame:
        """Return every label whose `id` is above `after`, oldest first. `filters` may give a `task` and a `source`."""
        return self._database.read_in_pages(sa.select(*schema.labels.c[_HISTORY_COLUMNS]).filter_by(**filters), after)

    def history_with_actions(self, tasks: Collection[str], **filters: str) -> pl.DataFrame:
        """Return the labels of these tasks, with the `action` that wrote each. `filters` may give a `source`."""
        columns = schema.labels.c[(*_HISTORY_COLUMNS, "action")]
        return self._database.read_in_pages(sa.select(*columns).filter_by(**filters).where(columns.task.in_(tasks)))

    def labels(self, source: str) -> pl.DataFrame:
        """Return the `task`, `content` and `value` of every label from a source such as `person`, oldest first."""
        return self.history(source=source).select("task", "content", "value")

    def append_labels(self, labels: pl.DataFrame) -> None:
        """Append rows that have columns of `schema.labels` to the label history, in one transaction."""
        with self._database.transaction() as connection:
            insert_rows(connection, schema.labels, labels)

    def record_labels(self, source: str, labels: pl.DataFrame) -> None:
        """Append the labels whose value, or confidence if they have that column, differs from the source's latest.

        They are written in batches that are short enough not to hold up a person's labelling.
        """
        changed = label_changes(labels.with_columns(source=pl.lit(source)), self.history(source=source))
        for batch in chunked(changed.drop("previous_value", "previous_confidence"), ROWS_PER_WRITE):
            self.append_labels(batch)

    def tasks(self) -> dict[str, str]:
        """Return the definition of each labelling task as JSON, by the task's name."""
        return dict(self._database.read(sa.select(schema.tasks).order_by("name")).rows())

    def record_task(self, name: str, definition: str) -> None:
        """Store a task's definition, in place of any that it has."""
        with self._database.transaction() as connection:
            write_definition(connection, name, definition)

    def _schema_version(self) -> str | None:
        """Return the latest migration that the database has had, or None if it has no tables yet."""
        with self._database.connection() as connection:
            exists = sa.inspect(connection).has_table(schema.version.name)
            return connection.scalar(sa.select(schema.version)) if exists else None

    def _migrate(self) -> None:
        """Create the tables, or bring them up to the current version."""
        if self._schema_version() == schema.VERSION:  # This check avoids the lock, which a running job may hold.
            return
        with self.writing:
            version = self._schema_version()
            with self._database.connection() as connection:
                if version is None:
                    schema.create(connection)
                elif not schema.upgrade(connection):
                    raise WorkspaceError(f"{self.root} was written by a newer Curbside. Upgrade to open it.")

    def _relative_path(self, path: str) -> str:
        return str(pl.select(relative_to(self.root, pl.lit(path))).item())

    def _with_relative_paths(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Make the paths inside the workspace relative to it, which is how they are stored."""
        return rows.with_columns(relative_to(self.root, pl.col("path")))


def _source_id(connection: sa.Connection, stored_location: str) -> int | None:
    source_id: int | None = connection.scalar(sa.select(schema.sources.c.id).filter_by(location=stored_location))
    return source_id


def _increment_revision(connection: sa.Connection) -> None:
    connection.execute(sa.update(schema.revision).values(number=schema.revision.c.number + 1))

"""The catalog, which records a workspace's scanned files, added sources, split assignments, tasks and labels."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import sqlalchemy as sa

from curbside.catalog import schema
from curbside.catalog.actions import ActionLog, write_definition
from curbside.catalog.bulk import insert_rows, is_among, keys_per_query
from curbside.catalog.content_order import content_ranges, write_batches
from curbside.catalog.database import Database
from curbside.catalog.history import label_changes, latest_labels
from curbside.catalog.partial_reads import PartialReads
from curbside.catalog.photo_blocks import count_photos, decode_blocks, encode_block, split_into_blocks
from curbside.catalog.servers import catalog_url, record_catalog_url
from curbside.errors import WorkspaceError
from curbside.out_of_core.batches import AnyTable, iter_batches, spill
from curbside.parallel import chunked
from curbside.progress import SILENT, Progress
from curbside.storage import relative_to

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
        self.partial_reads = PartialReads(self._database, root)
        self._migrate()
        record_catalog_url(root, url)

    def known_files(self, paths: pl.Series) -> pl.DataFrame:
        """Return the rows of `schema.files` for those of `paths` that have been scanned before."""
        stored_paths = self._with_relative_paths(paths.cast(pl.String).to_frame("path"))["path"]
        return self._database.look_up(sa.select(schema.files), schema.files.c.path, stored_paths)

    def paths_by_content(self, contents: pl.Series) -> pl.DataFrame:
        """Return the `content` and `path` of the scanned files that have one of these contents, ordered by path.

        This passes over every file, so ask for all the contents at once. An index would serve only this rare search,
        and would make each scan write a page of it for every photo.
        """
        files, wanted = schema.files.c, contents.cast(pl.String).drop_nulls().sort().rechunk()
        if wanted.is_empty():
            return pl.DataFrame(schema={"content": pl.String, "path": pl.String})
        nearest = pl.lit(wanted).search_sorted(pl.col("content")).clip(upper_bound=len(wanted) - 1)
        pages = self._database.pages_by_key(sa.select(files.content, files.path), files.path)
        return pl.concat(page.filter(pl.lit(wanted).gather(nearest) == pl.col("content")) for page in pages)

    def record_files(self, files: pl.DataFrame) -> None:
        """Store scanned files, which have the columns of `schema.files`, in place of any with the same paths."""
        files = self._with_relative_paths(files)
        with self._database.transaction() as connection:
            for paths in chunked(files["path"], keys_per_query(connection.dialect)):
                is_replaced = is_among(connection.dialect, schema.files.c.path, paths)
                connection.execute(sa.delete(schema.files).where(is_replaced))
            insert_rows(connection, schema.files, files)
            _increment_revision(connection)

    def record_source(self, location: str, photos: pl.DataFrame, notes: Sequence[str]) -> None:
        """Store a source's photo table, in place of any that the same location had. Only changed blocks are written.

        A photo may have several rows. The user's fields must hold text.
        """
        location, blocks = self._relative_path(location), list(split_into_blocks(photos, self.root))
        values = {"blocks": json.dumps([(digest, len(rows)) for digest, rows in blocks]), "notes": json.dumps(notes)}
        with self.writing:
            with self._database.connection() as connection:
                previous = connection.execute(sa.select(schema.sources).filter_by(location=location)).first()
            if previous and (previous.blocks, previous.notes) == (values["blocks"], values["notes"]):
                return
            stored = dict(json.loads(previous.blocks)) if previous else {}
            # The slow work comes before the transaction, during which SQLite may lock out readers.
            new = {digest: encode_block(rows, self.root) for digest, rows in blocks if digest not in stored}
            row = values | {"location": location, "photos": count_photos(photos)}
            with self._database.transaction() as connection:
                update = sa.update(schema.sources).filter_by(location=location)
                connection.execute((update if previous else sa.insert(schema.sources)).values(row))
                source_id = _source_id(connection, location)
                for digest in stored.keys() - dict(blocks).keys():
                    connection.execute(sa.delete(schema.photo_blocks).filter_by(source=source_id, digest=digest))
                for digest, parts in new.items():
                    insert = sa.insert(schema.photo_blocks).values(source=source_id, digest=digest)
                    connection.execute(insert, [{"part": part, "data": data} for part, data in enumerate(parts)])
                _increment_revision(connection)

    def forget_source(self, location: str) -> None:
        """Delete a source and its photo table. The scans and labels of its photos stay."""
        with self._database.transaction() as connection:
            source_id = _source_id(connection, self._relative_path(location))
            connection.execute(sa.delete(schema.photo_blocks).filter_by(source=source_id))
            connection.execute(sa.delete(schema.sources).filter_by(id=source_id))
            _increment_revision(connection)

    def source_sizes(self) -> dict[str, int]:
        """Return the number of photos in each source, by its location."""
        return dict(self._database.read(sa.select(*schema.sources.c["location", "photos"]).order_by("id")).rows())

    def sources(self, progress: Progress = SILENT) -> Iterator[tuple[str, pl.DataFrame, list[str]]]:
        """Yield the location, photo table and notes of each source, in the order in which they were added."""
        parts: dict[tuple[int, str], list[bytes]] = defaultdict(list)
        # One short transaction reads the compressed blocks, so a source that is being replaced is seen old or new.
        with self._database.connection() as connection:
            sources = connection.execute(sa.select(schema.sources).order_by("id")).all()
            query = sa.select(schema.photo_blocks).order_by("source", "digest", "part")
            for source_id, digest, _, data in connection.execute(query):
                parts[source_id, digest].append(data)
        for source in sources:
            digests, sizes = zip(*json.loads(source.blocks), strict=True)
            photos = decode_blocks([parts[source.id, digest] for digest in digests], sum(sizes), self.root, progress)
            yield source.location, photos, json.loads(source.notes)

    def placements(self, scheme: str) -> pl.LazyFrame:
        """Return the `content` and `split` of each photo that has been assigned under a split scheme's id."""
        table = schema.placements.c
        query = sa.select(table.content, table.split).filter_by(scheme=scheme)
        return spill(self._database.pages_by_key(query, table.content), self.root)

    def record_placements(self, scheme: str, placements: AnyTable) -> None:
        """Store the `split` of each `content` that has none yet under a split scheme's id.

        An interruption leaves some photos placed. That is safe, because the rest of a split unit follows any of them.
        """
        table = schema.placements
        stored = sa.select(table.c.content).filter_by(scheme=scheme)
        with self.writing:
            for rows in content_ranges(placements.select("content", "split"), self.root):
                rows = rows.sort("content", maintain_order=True).filter(pl.col("content").is_first_distinct())
                for batch in filter(len, iter_batches(rows)):
                    in_range = table.c.content.between(batch["content"][0], batch["content"][-1])
                    for placed in self._database.pages_by_key(stored.where(in_range), table.c.content):
                        batch = batch.join(placed, on="content", how="anti", maintain_order="left")
                    with self._database.transaction() as connection:
                        insert_rows(connection, table, batch, scheme=scheme)

    def revision(self) -> int:
        """Return a number that increases whenever the sources or the scanned files change, for use in cache keys."""
        with self._database.connection() as connection:
            return int(connection.scalar(sa.select(schema.revision.c.number)) or 0)

    def history(self, after: int = 0, **filters: str) -> pl.DataFrame:
        """Return every label whose `id` is above `after`, oldest first. `filters` may give a `task` and a `source`."""
        return pl.concat(self.history_batches(after, **filters))

    def history_batches(self, after: int = 0, **filters: str) -> Iterator[pl.DataFrame]:
        """Yield the rows of `history` in one or more batches."""
        return self._database.pages_by_id(_select_labels(_HISTORY_COLUMNS, filters), after)

    def history_of(self, contents: pl.Series) -> pl.DataFrame:
        """Return the rows of `history` for these photos."""
        # With a further condition on the task or the source, a database might choose that index instead.
        query = sa.select(*schema.labels.c[_HISTORY_COLUMNS])
        return self._database.look_up(query, schema.labels.c.content, contents).sort("id")

    def labels(self, source: str) -> pl.DataFrame:
        """Return the `task`, `content` and `value` of every label from a source such as `person`, oldest first."""
        return self.history(source=source).select("task", "content", "value")

    def append_labels(self, labels: pl.DataFrame) -> None:
        """Append rows that have columns of `schema.labels` to the label history, in one transaction."""
        with self._database.transaction() as connection:
            insert_rows(connection, schema.labels, labels)

    def record_labels(self, source: str, labels: AnyTable) -> None:
        """Append the labels whose value, or confidence if they have that column, differs from the source's latest.

        They are written in batches that are short enough not to hold up a person's labelling.
        """
        for rows in content_ranges(labels.with_columns(source=pl.lit(source)), self.root):
            for batch in write_batches(latest_labels(rows)):
                changed = label_changes(batch, self.history_of(batch["content"]))
                if len(changed):
                    self.append_labels(changed.drop("previous_value", "previous_confidence"))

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


def _select_labels(columns: tuple[str, ...], filters: dict[str, str]) -> sa.Select[Any]:
    query = sa.select(*schema.labels.c[columns]).filter_by(**filters)
    if "task" in filters and "source" not in filters:
        # The index of tasks can find a range of ids only if the sources are named too.
        return query.where(schema.labels.c.source.in_(schema.LABEL_SOURCES))
    return query


def _source_id(connection: sa.Connection, stored_location: str) -> int | None:
    source_id: int | None = connection.scalar(sa.select(schema.sources.c.id).filter_by(location=stored_location))
    return source_id


def _increment_revision(connection: sa.Connection) -> None:
    connection.execute(sa.update(schema.revision).values(number=schema.revision.c.number + 1))

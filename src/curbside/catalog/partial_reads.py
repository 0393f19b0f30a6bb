"""Reads of a part of the photo tables or of the label history, for work that can't hold all of either in memory."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import sqlalchemy as sa

from curbside.catalog import schema
from curbside.catalog.database import Database
from curbside.catalog.photo_blocks import decode_blocks
from curbside.parallel import chunked
from curbside.progress import SILENT
from curbside.storage import relative_to

# SQLite commits nothing while a read is in progress, so a longer read would delay the saving of a person's answer.
_KEYS_PER_READ = 2000


class PartialReads:
    """Queries that select rows by their position, path or content.

    A row's position counts from 0 through the photo tables of all the sources, in the order in which they were added.
    """

    def __init__(self, database: Database, root: Path) -> None:
        self._database, self._root = database, root

    def row_count(self) -> int:
        """Return the number of rows in all the sources' photo tables, including those that aren't used."""
        block_lists = self._database.read(sa.select(schema.sources.c.blocks))["blocks"]
        return sum(length for blocks in block_lists for _, length in json.loads(blocks))

    def has_more_files_than(self, count: int) -> bool:
        """Return whether over `count` files have been scanned, without counting the rest of them."""
        return len(self._database.read(sa.select(schema.files.c.path).offset(count).limit(1))) > 0

    def iter_rows(self, positions: np.ndarray | None = None) -> Iterator[pl.DataFrame]:
        """Yield the rows at these sorted positions, or else all rows, one stored block at a time.

        Each table has the columns of every source, the row's `position`, and the id of its `source`.
        """
        parts: dict[tuple[int, str], list[bytes]] = defaultdict(list)
        columns, selected, start = pl.Schema(), [], 0
        # One transaction reads the compressed blocks, so a source that is being replaced is seen old or new.
        with self._database.connection() as connection:

            def read_block(source: int, digest: str) -> list[bytes]:
                if (source, digest) not in parts:
                    query = sa.select(schema.photo_blocks.c.data).filter_by(source=source, digest=digest)
                    parts[source, digest] += connection.scalars(query.order_by(schema.photo_blocks.c.part))
                return parts[source, digest]

            for source in connection.execute(sa.select(schema.sources).order_by("id")).all():
                blocks = json.loads(source.blocks)
                columns.update(pl.read_parquet_schema(io.BytesIO(b"".join(read_block(source.id, blocks[0][0])))))
                for digest, length in blocks:
                    rows: Any = slice(None)
                    if positions is not None:
                        rows = positions[slice(*np.searchsorted(positions, [start, start + length]))] - start
                    if positions is None or len(rows):
                        selected.append((source.id, start, length, rows, read_block(source.id, digest)))
                    start += length
        for source_id, start, length, rows, block_parts in selected:
            block = decode_blocks([block_parts], length, self._root, SILENT).with_row_index("position", start)[rows]
            yield pl.concat([pl.DataFrame(schema=columns), block.with_columns(source=source_id)], how="diagonal")

    def scans(self, paths: pl.Series, *columns: str) -> pl.DataFrame:
        """Return `path` and these columns of `schema.files`, for those of the paths that have been scanned."""
        stored_paths = pl.select(relative_to(self._root, pl.lit(paths))).to_series()
        return self._look_up(sa.select(*schema.files.c[("path", *columns)]), schema.files.c.path, stored_paths)

    def history_of(self, contents: pl.Series) -> pl.DataFrame:
        """Return every label of these photos, oldest first, with the `action` that wrote it."""
        query = sa.select(
            *schema.labels.c["id", "task", "content", "value", "source", "confidence", "screen", "action"]
        )
        return self._look_up(query, schema.labels.c.content, contents).sort("id")

    def last_label_id(self) -> int:
        """Return the id of the newest row of the label history, or 0 if it has none."""
        with self._database.connection() as connection:
            return int(connection.scalar(sa.select(sa.func.max(schema.labels.c.id))) or 0)

    def _look_up(self, query: sa.Select[Any], column: sa.Column[str], keys: pl.Series) -> pl.DataFrame:
        chunks = chunked(keys.unique().sort(), _KEYS_PER_READ) if len(keys) else [keys]
        return pl.concat(self._database.look_up(query, column, chunk) for chunk in chunks)

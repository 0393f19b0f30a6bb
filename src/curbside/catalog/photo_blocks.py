"""Storage of a source's photo table as blocks of Parquet.

A photo table is only ever read or written whole, which takes a small part of the time and space in Parquet that it
takes as rows of SQL. A block ends after each row whose hash is a multiple of `_MEAN_ROWS_PER_BLOCK`, and is named by a
digest of its rows. Adding or removing a photo therefore changes one block, and the others aren't written again.
"""

import io
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from curbside.out_of_core.batches import iter_batches
from curbside.parallel import chunked
from curbside.progress import Progress
from curbside.storage import fingerprint, relative_to, with_absolute_paths

_MEAN_ROWS_PER_BLOCK = 20_000
_CELLS_PER_READ = 1_000_000
_BYTES_PER_PART = 2**22  # This fits MySQL's limit on a statement, even in hexadecimal.
# `sources.photo_table` describes these columns. Any others are the user's fields, which hold text.
_COLUMNS: dict[str, type[pl.DataType]] = {
    **dict.fromkeys(["path", "status", "reason", "class_folder", "subfolder", "given_split"], pl.String),
    **dict.fromkeys(["x1", "y1", "x2", "y2"], pl.Float64),
    **dict.fromkeys(["rows", "url"], pl.String),
    "cropped": pl.Boolean,
}


def split_into_blocks(photos: pl.DataFrame, root: Path) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield the digest and the rows of each block, in order. An empty table has one block, which keeps its columns."""
    hashes = np.concatenate([_as_stored(batch, root).hash_rows().to_numpy() for batch in iter_batches(photos)])
    ends = np.flatnonzero(hashes[:-1] % _MEAN_ROWS_PER_BLOCK == 0) + 1
    columns = _as_stored(photos.clear(), root).columns
    for start, end in pairwise([0, *ends.tolist(), len(photos)]):
        yield fingerprint(columns, pl.__version__, hashes[start:end].tobytes()), photos[start:end]


def encode_block(photos: pl.DataFrame, root: Path) -> list[bytes]:
    """Return a block as a Parquet file, cut into parts that are small enough for any database."""
    file = io.BytesIO()
    _as_stored(photos, root).rechunk().write_parquet(file, compression_level=1, statistics=False)
    return list(chunked(file.getvalue(), _BYTES_PER_PART))


def decode_blocks(blocks: list[list[bytes]], rows: int, root: Path, progress: Progress) -> pl.DataFrame:
    """Undo `encode_block` for all of a table's blocks, which hold this many `rows`.

    A column that has one value throughout becomes a literal, which takes no memory. Each other column becomes one
    chunk, because gathering rows from several chunks would copy their text. Parquet's dictionaries let the rows that
    have the same text share it. A long table is decoded a column at a time, so that only one is ever held twice.
    """
    stored = pl.scan_parquet([b"".join(parts) for parts in blocks])
    photos, names = pl.DataFrame(height=rows), stored.collect_schema().names()
    for group in chunked(names, max(1, _CELLS_PER_READ // max(rows, 1))):
        columns = with_absolute_paths(stored.select(group).collect(), root)
        photos = photos.with_columns(map(_as_compact_column, columns))
        progress.advance("Reading the catalog", rows * photos.width // len(names), rows)
    return photos


def count_photos(photos: pl.DataFrame) -> int:
    """Return the number of distinct paths among the used rows. It counts hashes, which take a tenth of the memory."""
    hashes = pl.concat(batch.filter(status="used")["path"].hash() for batch in iter_batches(photos))
    return hashes.sort().n_unique()


def _as_compact_column(column: pl.Series) -> pl.Expr | pl.Series:
    if len(column) and column.eq_missing(column.head(1)).all():
        return pl.lit(column[0], column.dtype).alias(column.name)
    return column.rechunk()


def _as_stored(photos: pl.DataFrame, root: Path) -> pl.DataFrame:
    """Give the columns their stored order and types, and make the paths inside the workspace relative to it."""
    types = _COLUMNS | {name: pl.String for name in photos.columns if name not in _COLUMNS}
    photos = pl.concat([pl.DataFrame(schema=types), photos], how="diagonal_relaxed").cast(pl.Schema(types))
    return photos.with_columns(relative_to(root, pl.col("path"))).fill_nan(None)

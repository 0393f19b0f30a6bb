"""Reads a table a batch at a time, and stacks batches into a table on disk."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
import polars as pl

from curbside.out_of_core.parquet_writer import parquet_writer
from curbside.parallel import chunked
from curbside.progress import Progress
from curbside.storage import reporting_full_disk

Table = TypeVar("Table", pl.DataFrame, pl.LazyFrame)
AnyTable = pl.DataFrame | pl.LazyFrame

ROWS_PER_BATCH = 50_000


def fits_in_one_batch(row_count: int) -> bool:
    """Return whether so many rows are few enough to hold in memory whole."""
    return row_count <= ROWS_PER_BATCH


def iter_batches(table: AnyTable) -> Iterator[pl.DataFrame]:
    """Yield a table's rows in order, `ROWS_PER_BATCH` at a time. An empty table gives one empty batch."""
    is_empty = True
    if isinstance(table, pl.DataFrame):
        batches = chunked(table, ROWS_PER_BATCH)
    else:
        batches = table.collect_batches(chunk_size=ROWS_PER_BATCH)
    for batch in batches:
        is_empty = False
        yield batch
    if is_empty:
        yield pl.DataFrame(schema=table.collect_schema())


def iter_with_progress(table: AnyTable, progress: Progress, stage: str) -> Iterator[pl.DataFrame]:
    """Do as `iter_batches` does, and report each batch as done once the next is asked for, if there are several."""
    total, done = table.lazy().select(pl.len()).collect().item(), 0
    for batch in iter_batches(table):
        yield batch
        done += len(batch)
        if total > ROWS_PER_BATCH:
            progress.advance(stage, done, total)


def with_row_ranges(batches: Iterable[pl.DataFrame]) -> Iterator[tuple[pl.DataFrame, slice]]:
    """Yield each batch with the rows of the whole table that it holds."""
    start = 0
    for batch in batches:
        yield batch, slice(start, start + len(batch))
        start += len(batch)


def iter_whole_runs(table: pl.DataFrame, column: str) -> Iterator[pl.DataFrame]:
    """Yield a table that is sorted by a column in batches of about the usual size, with equal values in one batch."""
    values = table[column].to_numpy()
    starts = np.unique(np.searchsorted(values, values[::ROWS_PER_BATCH])).tolist() or [0]
    return (table[start:end] for start, end in zip(starts, [*starts[1:], len(table)], strict=True))


def rebatch_into_whole_runs(
    batches: Iterable[pl.DataFrame], keys: np.ndarray, min_rows: int = 1
) -> Iterator[tuple[slice, pl.DataFrame]]:
    """Yield the rows of a stream with their positions, cut only where the key changes. The `keys` are sorted."""
    waiting, start, end = [], 0, 0
    for batch in batches:
        waiting.append(batch)
        end += len(batch)
        cut = end if end == len(keys) else int(np.searchsorted(keys, keys[end]))
        if cut - start >= min_rows or end == len(keys):
            rows = pl.concat(waiting)
            yield slice(start, cut), rows[: cut - start]
            waiting, start = [rows[cut - start :]], cut


def spill(batches: Iterable[pl.DataFrame], scratch: Path | None) -> pl.LazyFrame:
    """Stack one or more batches that have the same schema, in a temporary Parquet file if there are several."""
    batches = iter(batches)
    first, second = next(batches), next(batches, None)
    if second is None:
        return first.lazy()
    folder = scratch or Path(tempfile.gettempdir())
    with temporary_file(folder) as file, reporting_full_disk(folder, folder):
        with parquet_writer(file, first.schema, compression="lz4", statistics=False) as append:
            for batch in chain([first, second], batches):
                append(batch)
        file.seek(0)
        return pl.scan_parquet(file)  # Polars keeps its own handle to the file for as long as a query needs it.


def temporary_file(scratch: Path | None) -> IO[bytes]:
    """Open a file that has no name, in a folder that is made if need be."""
    if scratch:
        scratch.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=scratch)

"""Tables and arrays that may be larger than memory.

A step that treats each row by itself reads `iter_batches` and writes to `spill`. A step that needs every row at once
collects only a few columns, as integers or categories, and puts its result back with `attach_columns`.

Anything that fits in one batch stays in memory. The temporary files have no names, so the operating system frees them
when they are no longer used, even if the process is killed. Their `scratch` folder should be in the workspace, because
the system's temporary folder, which None stands for, is often small or held in memory.
"""

import tempfile
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any, Protocol, TypeVar

import numpy as np
import polars as pl

from curbside.parallel import chunked
from curbside.progress import Progress

Table = TypeVar("Table", pl.DataFrame, pl.LazyFrame)
AnyTable = pl.DataFrame | pl.LazyFrame

ROWS_PER_BATCH = 50_000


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
    total, done = count_rows(table), 0
    for batch in iter_batches(table):
        yield batch
        done += len(batch)
        if total > ROWS_PER_BATCH:
            progress.advance(stage, done, total)


def spill(batches: Iterable[pl.DataFrame], scratch: Path | None) -> pl.LazyFrame:
    """Stack one or more batches that have the same schema, in a temporary Parquet file if there are several."""
    batches = iter(batches)
    first, second = next(batches), next(batches, None)
    if second is None:
        return first.lazy()
    from pyarrow.parquet import ParquetWriter  # Polars can't append to a file, and this import is slow.

    with _temporary_file(scratch) as file:
        schema = first.clear().to_arrow().schema
        with ParquetWriter(file, schema, compression="lz4", write_statistics=False) as writer:
            for batch in chain([first, second], batches):
                writer.write_table(batch.to_arrow())
        file.seek(0)
        return pl.scan_parquet(file)  # Polars keeps its own handle to the file for as long as a query needs it.


def attach_columns(table: Table, columns: AnyTable) -> Table:
    """Add or replace columns, which have a row for each of the table's. Categorical columns are read back as text."""
    added = columns.lazy().with_columns((pl.selectors.categorical() | pl.selectors.enum()).cast(pl.String))
    if isinstance(table, pl.DataFrame):
        return table.with_columns(added.collect())
    names: list[str] = added.collect_schema().names()
    in_order = pl.selectors.by_name(list(dict.fromkeys([*table.collect_schema(), *names])))
    return pl.concat([table.drop(names, strict=False), added], how="horizontal").select(in_order)


def collect_column(table: AnyTable, column: str | pl.Expr) -> pl.Series:
    """Return one column, or the result of one expression, without collecting the rest of the table."""
    return table.lazy().select(column).collect().to_series()


def distinct_values(table: AnyTable, column: str | pl.Expr) -> list[Any]:
    """Return the values other than null, sorted, of a column that has few of them."""
    return table.lazy().select(column).drop_nulls().unique().collect().to_series().sort().to_list()


def count_distinct(table: AnyTable, *columns: str | pl.Expr) -> int:
    """Count the distinct values of some columns together, by 64-bit hashes so that no text is in memory."""
    return collect_column(table, pl.struct(columns).hash()).n_unique()


def count_values(table: AnyTable, column: str | pl.Expr) -> dict[Any, int]:
    """Count the rows that have each value other than null, with the commonest value first."""
    counts = table.lazy().select(value=column).drop_nulls().group_by("value").len()
    return dict(counts.sort("len", "value", descending=[True, False]).collect().iter_rows())


def count_rows(table: AnyTable) -> int:
    """Return the number of rows without collecting them."""
    return int(table.lazy().select(pl.len()).collect().item())


def has_rows(table: AnyTable) -> bool:
    """Return whether the table has a row. The query stops at the first one."""
    return count_rows(table.lazy().head(1)) > 0


class Rows(Protocol):
    """An array that is read a few rows at a time, such as a NumPy array or `DiskRows`."""

    def __len__(self) -> int: ...

    def __getitem__(self, selection: np.ndarray | slice, /) -> np.ndarray: ...


class DiskRows:
    """An array in a temporary file, whose rows are selected by a slice or by an array of indices."""

    def __init__(self, batches: Iterable[np.ndarray], scratch: Path | None) -> None:
        self._file = _temporary_file(scratch)
        self._lock, self._length = threading.Lock(), 0
        for batch in batches:
            batch.tofile(self._file)
            self._row_type = np.dtype((batch.dtype, batch.shape[1:]))
            self._length += len(batch)

    def __del__(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, selection: np.ndarray | slice) -> np.ndarray:
        indices = np.arange(*selection.indices(len(self))) if isinstance(selection, slice) else selection
        with self._lock:
            return read_rows(self._file, self._row_type, indices)


@dataclass(frozen=True)
class RowSubset:
    """Some of the rows of an array, which aren't read until they are selected."""

    rows: Rows
    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, selection: np.ndarray | slice) -> np.ndarray:
        return self.rows[self.indices[selection]]


def spill_rows(batches: Iterable[np.ndarray], scratch: Path | None) -> Rows:
    """Stack one or more arrays that have the same type of row, in a temporary file if there are several."""
    batches = iter(batches)
    first, second = next(batches), next(batches, None)
    return first if second is None else DiskRows(chain([first, second], batches), scratch)


def read_rows(file: IO[bytes], row_type: np.dtype, indices: np.ndarray, start: int = 0) -> np.ndarray:
    """Read the rows at `indices` from a file whose first row is at the byte `start`.

    Neighbouring rows are read together. The file isn't mapped, because every page that a mapping touches would count
    towards the process's memory.
    """
    distinct, positions = np.unique(indices, return_inverse=True)
    rows, size = np.empty(len(distinct), row_type), row_type.itemsize
    buffer = rows.reshape(-1).view(np.uint8).data
    run_starts = np.flatnonzero(np.diff(distinct.astype(np.int64), prepend=-2) != 1)
    run_ends = np.append(run_starts, len(distinct))[1:]
    for index, first, end in zip(distinct[run_starts].tolist(), run_starts.tolist(), run_ends.tolist(), strict=True):
        file.seek(start + index * size)
        if file.readinto(buffer[first * size : end * size]) != (end - first) * size:  # type: ignore[attr-defined]
            raise EOFError(f"Row {index + end - first - 1} is past the end of the file.")
    return rows if np.array_equal(distinct, indices) else rows[positions]


def _temporary_file(scratch: Path | None) -> IO[bytes]:
    if scratch:
        scratch.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=scratch)

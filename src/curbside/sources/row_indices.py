"""Joins and groupings of large tables by way of row indices, which take a few bytes a row however wide the rows are."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from curbside import out_of_core


def first_equal_rows(keys: pl.DataFrame | pl.LazyFrame) -> np.ndarray:
    """Return, for each row, the index of the first row that has the same values. Rows are compared by long hashes."""
    row = pl.struct(pl.all())
    hashes = keys.lazy().select(low=row.hash(0), high=row.hash(1)).collect()
    low, high = hashes["low"].to_numpy(), hashes["high"].to_numpy()
    del hashes
    order = np.lexsort((high, low)).astype(np.uint32)  # The sort is stable, so each run starts with its first row.
    starts_run = np.zeros(len(order), bool)
    starts_run[:1] = True
    for half in (low, high):
        ordered = half[order]
        starts_run[1:] |= ordered[1:] != ordered[:-1]
    first = np.empty_like(order)
    first[order] = order[starts_run][np.cumsum(starts_run, dtype=np.uint32) - 1]
    return first


def gather_lazily(values: pl.Series, index_column: str) -> pl.Expr:
    """Return an expression for the value at each row's index, which is null if the index is.

    Polars' own `gather` and `join` would make the streaming engine hold the whole result at once.
    """
    return pl.col(index_column).map_batches(values.gather, values.dtype, is_elementwise=True).alias(values.name)


def iter_whole_runs(table: pl.DataFrame, column: str) -> Iterator[pl.DataFrame]:
    """Yield a table that is sorted by a column in batches of about the usual size, with equal values in one batch."""
    values = table[column].to_numpy()
    starts = np.unique(np.searchsorted(values, values[:: out_of_core.ROWS_PER_BATCH])).tolist() or [0]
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


def indices_at(rows: np.ndarray, indices: np.ndarray, length: int) -> pl.Series:
    """Return a column of this length that has `indices` at the ascending `rows`, and is null elsewhere."""
    return pl.repeat(None, length, dtype=pl.UInt32, eager=True).scatter(rows, indices)

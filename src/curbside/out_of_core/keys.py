"""Integers by which the rows of a large table are sorted and matched, in far less memory than their text would take."""

import numpy as np
import polars as pl

from curbside.out_of_core.batches import AnyTable
from curbside.out_of_core.queries import collect_column, count_rows


def first_equal_rows(keys: AnyTable) -> np.ndarray:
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


def find_paths(rows: pl.LazyFrame, among: pl.LazyFrame) -> pl.Series:
    """Return, for each row, the position of the first row of `among` that has the same `path`, or null."""
    count = count_rows(among)
    first = first_equal_rows(pl.concat([among.select("path"), rows.select("path")]))[count:]
    return pl.select(pl.when(pl.Series(first < count)).then(pl.Series(first))).to_series()


def dense_ranks(table: AnyTable, column: str) -> np.ndarray:
    """Return integers that order and tie as the column's values do. They start at 1, and a null has 0."""
    return collect_column(table, column).rank("dense").fill_null(0).to_numpy()


def sorted_rows(table: AnyTable, *columns: str) -> np.ndarray:
    """Return the indices that put the table in order of the columns, with nulls first. Equal rows keep their order."""
    return np.lexsort([dense_ranks(table, column) for column in reversed(columns)])


def hash_rows(table: AnyTable, columns: list[str]) -> np.ndarray:
    """Return a 64-bit hash of some columns of each row. The hashes may differ between releases of Polars."""
    return collect_column(table, pl.struct(columns).hash()).to_numpy()

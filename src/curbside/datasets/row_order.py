"""Integers by which the rows of a large table are sorted and matched, in far less memory than a sort or a join."""

import numpy as np
import polars as pl

from curbside.out_of_core import AnyTable, collect_column


def dense_ranks(table: AnyTable, column: str) -> np.ndarray:
    """Return integers that order and tie as the column's values do. They start at 1, and a null has 0."""
    return collect_column(table, column).rank("dense").fill_null(0).to_numpy()


def sorted_rows(table: AnyTable, *columns: str) -> np.ndarray:
    """Return the indices that put the table in order of the columns, with nulls first. Equal rows keep their order."""
    return np.lexsort([dense_ranks(table, column) for column in reversed(columns)])


def hash_sample_keys(photos: AnyTable, key: list[str]) -> np.ndarray:
    """Return a 64-bit hash of each row's `sample_key` columns. The hashes may differ between releases of Polars."""
    return collect_column(photos, pl.struct(key).hash()).to_numpy()

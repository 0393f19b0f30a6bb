"""Integers by which the rows of a large table are sorted and matched, in far less memory than a sort or a join."""

import numpy as np
import polars as pl


def dense_ranks(table: pl.DataFrame | pl.LazyFrame, column: str) -> np.ndarray:
    """Return integers that order and tie as the column's values do. They start at 1, and a null has 0."""
    return table.lazy().select(column).collect().to_series().rank("dense").fill_null(0).to_numpy()


def sorted_rows(table: pl.DataFrame | pl.LazyFrame, *columns: str) -> np.ndarray:
    """Return the indices that put the table in order of the columns, with nulls first. Equal rows keep their order."""
    return np.lexsort([dense_ranks(table, column) for column in reversed(columns)])


def hash_sample_keys(photos: pl.DataFrame | pl.LazyFrame, key: list[str]) -> np.ndarray:
    """Return a 64-bit hash of each row's `sample_key` columns. The hashes may differ between releases of Polars."""
    return photos.lazy().select(pl.struct(key).hash()).collect().to_series().to_numpy()

"""Finds, gathers and sorts the rows of a long table that is in memory, without copying its text.

Polars' own `join`, `unique` and `over` copy long keys such as paths several times, so these functions use hashes and
binary search instead. `keys` and `positions` do such work for lazy tables.
"""

import numpy as np
import polars as pl

from curbside.out_of_core.positions import mark_rows
from curbside.out_of_core.text_columns import map_in_batches


def find_positions(values: pl.Series, among: pl.Series) -> pl.Series:
    """Return the index of each value's first occurrence in `among`, which has no nulls, or else null."""
    if among.is_empty():
        return pl.repeat(None, len(values), dtype=pl.UInt32, eager=True)
    among = among.rechunk()
    order = None if among.is_sorted() else sorting_order(among)
    ordered = among if order is None else among.gather(order)

    def search(batch: pl.Series) -> pl.Series:
        nearest = ordered.search_sorted(batch, side="left").clip(upper_bound=len(ordered) - 1)
        return pl.select(pl.when(ordered.gather(nearest) == batch).then(nearest)).to_series()

    positions = map_in_batches(values, search)
    return positions if order is None else order.gather(positions)


def look_up_paths(paths: pl.Series, table: pl.DataFrame) -> pl.DataFrame:
    """Return the other columns of the first row that has each `path` in a table, or nulls if none has it."""
    return gather_rows(table.drop("path"), find_positions(paths, table["path"]))


def find_repeats(values: pl.Series) -> pl.DataFrame:
    """Return the index, `row`, of each value that occurs several times, and the index of its `first` occurrence.

    The values have no nulls. If few of them repeat, this takes less memory than `first_equal_rows`.
    """
    hashes = values.hash()
    ordered = np.sort(hashes.to_numpy())
    repeated = pl.Series(np.unique(ordered[1:][ordered[1:] == ordered[:-1]]))
    # Different values may have the same hash, so the candidates themselves are compared.
    is_candidate = hashes.is_in(repeated.implode())
    del hashes, ordered, repeated
    rows, candidates = is_candidate.arg_true(), values.filter(is_candidate)
    repeats = pl.DataFrame({"row": rows, "first": rows.gather(find_positions(candidates, candidates))})
    return repeats.filter(pl.Series(np.bincount(first := repeats["first"].to_numpy())[first] > 1))


def is_first_occurrence(values: pl.Series) -> pl.Series:
    """Return whether each value differs from all the values before it."""
    return ~mark_rows(len(values), find_repeats(values).filter(pl.col("row") != pl.col("first"))["row"])


def gather_rows(table: pl.DataFrame, indices: pl.Series) -> pl.DataFrame:
    """Return the rows at `indices`, which share the table's text. A null index gives a row of nulls."""
    null_counts = table.null_count().row(0, named=True) if table.width else {}
    columns = [
        pl.lit(None, dtype).alias(name) if null_counts[name] == len(table) else table[name].rechunk().gather(indices)
        for name, dtype in table.schema.items()
    ]
    return indices.to_frame("\0index").with_columns(columns).drop("\0index")


def sort_by_path(files: pl.DataFrame) -> pl.DataFrame:
    """Sort a table by `path`. Rows with the same path keep their order."""
    return files if files["path"].is_sorted() else gather_rows(files, sorting_order(files["path"]))


def sorting_order(values: pl.Series) -> pl.Series:
    """Return the indices that sort a column, with equal values in their order."""
    return values.rechunk().to_frame("value").select(pl.arg_sort_by("value", maintain_order=True)).to_series()

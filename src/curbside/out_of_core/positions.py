"""Selects and joins the rows of lazy tables by their position. Polars' own joins would hold every row."""

import numpy as np
import polars as pl

from curbside.out_of_core.batches import AnyTable, Table, fits_in_one_batch
from curbside.out_of_core.queries import count_rows


def attach_columns(table: Table, columns: AnyTable) -> Table:
    """Add or replace columns, which have a row for each of the table's. Categorical columns are read back as text."""
    added = columns.lazy().with_columns((pl.selectors.categorical() | pl.selectors.enum()).cast(pl.String))
    if isinstance(table, pl.DataFrame):
        return table.with_columns(added.collect())
    if isinstance(columns, pl.DataFrame) and fits_in_one_batch(len(columns)):
        # Each query on two lazy tables side by side has a fixed cost, which would be most of a small run's time.
        return with_copied_text(table).collect().with_columns(added.collect()).lazy()
    names: list[str] = added.collect_schema().names()
    in_order = pl.selectors.by_name(list(dict.fromkeys([*table.collect_schema(), *names])))
    return pl.concat([table.drop(names, strict=False), added], how="horizontal").select(in_order)


def select_rows(table: pl.LazyFrame, mask: np.ndarray | pl.Series) -> pl.LazyFrame:
    """Return the rows at which the mask is true."""
    selected = attach_columns(table, pl.DataFrame({"is_selected": mask})).filter("is_selected").drop("is_selected")
    return with_copied_text(selected)


def take_rows(table: pl.LazyFrame, positions: pl.Series) -> pl.DataFrame:
    """Return the row at each position, or a row of nulls for a null. The table is read once, in order."""
    taken = select_rows(table, mark_rows(count_rows(table), positions)).collect()
    return taken.select(pl.all().gather(positions.rank("dense") - 1))


def index_among_selected(mask: pl.Series) -> pl.Series:
    """Return each row's index among the rows that the mask selects, or null if it isn't one of them.

    Gathering these indices from a result for the selected rows gives a result for the whole table.
    """
    return pl.select(pl.when(mask).then(mask.cum_sum() - 1)).to_series()


def sample_mask(length: int, size: int) -> np.ndarray:
    """Return a repeatable random mask that is true at `size` positions, or everywhere if there are no more."""
    mask = np.zeros(length, bool)
    mask[np.random.default_rng(0).choice(length, min(size, length), replace=False)] = True
    return mask


def sample_rows(table: pl.LazyFrame, size: int) -> pl.DataFrame:
    """Return a repeatable random sample of at most `size` rows, in the table's order."""
    return select_rows(table, sample_mask(count_rows(table), size)).collect()


def with_copied_text(table: Table) -> Table:
    """Copy the text and bytes of a few selected rows, which otherwise keep those of every row in memory."""
    return table.with_columns(pl.selectors.string() + "", pl.selectors.binary() + b"")


def gather_lazily(values: pl.Series, index_column: str) -> pl.Expr:
    """Return an expression for the value at each row's index, which is null if the index is.

    Polars' own `gather` and `join` would make the streaming engine hold the whole result at once.
    """
    return pl.col(index_column).map_batches(values.gather, values.dtype, is_elementwise=True).alias(values.name)


def mark_rows(row_count: int, indices: pl.Series) -> pl.Series:
    """Return a mask that is true at the `indices` that aren't null."""
    mask = np.zeros(row_count, bool)
    mask[indices.drop_nulls().to_numpy()] = True
    return pl.Series(mask)


def indices_at(rows: np.ndarray, indices: np.ndarray, length: int) -> pl.Series:
    """Return a column of this length that has `indices` at the ascending `rows`, and is null elsewhere."""
    return pl.repeat(None, length, dtype=pl.UInt32, eager=True).scatter(rows, indices)

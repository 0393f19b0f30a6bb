"""Finds and selects the rows of lazy tables by their position, without holding them all."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from curbside.out_of_core import Table, attach_columns, count_rows, iter_with_progress
from curbside.progress import Progress
from curbside.sources.row_indices import first_equal_rows


def iter_with_positions(table: pl.LazyFrame, progress: Progress, stage: str) -> Iterator[tuple[pl.DataFrame, slice]]:
    """Yield each batch of `iter_with_progress` with the positions of its rows in the table."""
    start = 0
    for batch in iter_with_progress(table, progress, stage):
        yield batch, slice(start, start + len(batch))
        start += len(batch)


def find_paths(rows: pl.LazyFrame, among: pl.LazyFrame) -> pl.Series:
    """Return, for each row, the position of the first row of `among` that has the same `path`, or null."""
    count = count_rows(among)
    first = first_equal_rows(pl.concat([among.select("path"), rows.select("path")]))[count:]
    return pl.select(pl.when(pl.Series(first < count)).then(pl.Series(first))).to_series()


def take_rows(table: pl.LazyFrame, positions: pl.Series) -> pl.DataFrame:
    """Return the row at each position, or a row of nulls for a null. The table is read once, in order."""
    is_taken = np.zeros(count_rows(table), bool)
    is_taken[positions.drop_nulls().to_numpy()] = True
    return select_rows(table, is_taken).collect().select(pl.all().gather(positions.rank("dense") - 1))


def select_rows(table: pl.LazyFrame, mask: np.ndarray | pl.Series) -> pl.LazyFrame:
    """Return the rows at which the mask is true."""
    selected = attach_columns(table, pl.DataFrame({"is_selected": mask})).filter("is_selected").drop("is_selected")
    return with_copied_text(selected)


def with_copied_text(table: Table) -> Table:
    """Copy the text columns of a few selected rows, which otherwise keep the text of every row in memory."""
    return table.with_columns(pl.selectors.string() + "")


def sample_mask(length: int, size: int) -> np.ndarray:
    """Return a repeatable random mask that is true at `size` positions, or everywhere if there are no more."""
    mask = np.zeros(length, bool)
    mask[np.random.default_rng(0).choice(length, min(size, length), replace=False)] = True
    return mask


def sample_rows(table: pl.LazyFrame, size: int) -> pl.DataFrame:
    """Return a repeatable random sample of at most `size` rows, in the table's order."""
    return select_rows(table, sample_mask(count_rows(table), size)).collect()

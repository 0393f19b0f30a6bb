"""Selects and joins the rows of lazy tables by their position, without holding them all."""

import numpy as np
import polars as pl

from curbside.out_of_core import Table, attach_columns, count_rows


def join_by_position(table: pl.LazyFrame, columns: pl.LazyFrame) -> pl.LazyFrame:
    """Add or replace columns, from a lazy table that has a row for each of this table's."""
    added = columns.collect_schema().names()
    joined = pl.concat([table.drop(added, strict=False), columns], how="horizontal")
    return joined.select(pl.selectors.by_name(dict.fromkeys([*table.collect_schema(), *added])))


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

"""Small answers about a table of any size, which is never collected whole."""

from typing import Any

import polars as pl

from curbside.out_of_core.batches import AnyTable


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

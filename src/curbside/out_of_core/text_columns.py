"""Builds long columns of text that have to stay in memory, with as few copies of the text as possible.

A column of text takes 16 bytes a row, plus any text over 12 bytes. Columns that are filtered or gathered from it share
that text, and a literal column takes nothing.
"""

import hashlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

import polars as pl

from curbside.out_of_core.batches import fits_in_one_batch, iter_batches


class DictionaryEncoded(NamedTuple):
    """A column of text as its distinct `values`, sorted, and each row's index among them, which is null for a null."""

    values: pl.Series
    codes: pl.Series


def concat_contiguous(batches: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Stack batches into columns of one chunk each, because gathering from several chunks would copy the text."""
    columns = pl.concat(batches).get_columns()
    # Each column's chunks are freed before the next column is copied.
    return pl.DataFrame([columns.pop(0).rechunk() for _ in range(len(columns))])


def select_in_batches(table: pl.DataFrame, expression: pl.Expr) -> pl.Series:
    """Evaluate an expression on each batch and join the results, so that its intermediate text is held for one batch.

    An aggregation, such as `max` or `unique`, therefore gives a result for each batch.
    """
    return concat_contiguous(batch.select(expression) for batch in iter_batches(table)).to_series()


def map_in_batches(column: pl.Series, function: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply a function to a column a batch at a time. A batch that comes back unchanged isn't stored again."""
    batches, is_changed = [], False
    for (cells,) in iter_batches(column.to_frame()):
        result = function(cells).alias(column.name)
        is_same = result.equals(cells, check_dtypes=True)
        batches.append(cells if is_same else result)
        is_changed |= not is_same
    return (pl.concat(batches) if is_changed else column).rechunk()


def map_text(column: pl.Series, function: Callable[[str], str | None]) -> pl.Series:
    """Apply a Python function to each cell of a column that has no nulls, with one batch of objects at a time."""
    return map_in_batches(column, lambda cells: pl.Series(list(map(function, cells.to_list())), dtype=pl.String))


def dictionary_encode(table: pl.DataFrame, text: pl.Expr) -> DictionaryEncoded:
    """Evaluate an expression whose text repeats, such as each photo's folder, and store each distinct value once."""
    if fits_in_one_batch(len(table)):  # Setting up categories would be most of the time that listing one photo takes.
        cells = table.select(text).to_series()
        values = pl.Series(cells.name, sorted(set(cells.to_list()) - {None}), pl.String)
        indices = {value: index for index, value in enumerate(values.to_list())}
        return DictionaryEncoded(values, pl.Series(cells.name, list(map(indices.get, cells.to_list())), pl.UInt32))
    categories = select_in_batches(table, text.cast(pl.Categorical(pl.Categories.random())))
    distinct = categories.unique().drop_nulls().sort()
    numbers = distinct.to_physical()
    codes = pl.zeros(int(numbers.to_numpy().max(initial=0)) + 1, pl.UInt32, eager=True)
    codes.scatter(numbers, pl.int_range(len(numbers), dtype=pl.UInt32, eager=True))
    return DictionaryEncoded(distinct.cast(pl.String), codes.gather(categories.to_physical()))


def dictionary_decode(values: pl.Series, codes: pl.Series) -> pl.Expr:
    """Return an expression for the value at each index in `codes`. It is a literal if every row gets the same."""
    if values.null_count() == len(values) or (values.n_unique() == 1 and not codes.has_nulls()):
        return pl.lit(values.first(), values.dtype).alias(values.name)
    return pl.lit(values.rechunk().gather(codes))


def share_repeated_text(cells: pl.Series) -> pl.Series:
    """Return a batch's column with the text of each value stored once, if most of its values are repeats."""
    if cells.n_unique() > len(cells) / 2:
        return cells
    values = cells.unique().to_list()
    codes = cells.replace_strict(values, range(len(values)), return_dtype=pl.UInt32)
    return pl.Series(cells.name, values, pl.String).gather(codes)


def fingerprint_column(values: pl.Series) -> str:
    """Return the `fingerprint` of a column's list of values, which is hashed as its `repr`, without making the list."""
    digest = hashlib.sha256(b"[")
    for number, (batch,) in enumerate(iter_batches(values.to_frame())):
        digest.update(((", " if number else "") + repr(batch.to_list())[1:-1]).encode())
    digest.update(b"]")
    return digest.hexdigest()[:16]

"""Operations that keep a listed source small in memory, where it may have millions of rows.

A column of text takes 16 bytes a row, plus any text over 12 bytes. Columns that are filtered or gathered from it share
that text, and a literal column takes nothing. Polars' own `join`, `unique` and `over` copy long keys such as paths
several times, so the functions here find the rows by hashes and by binary search instead.
"""

import hashlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from curbside.formatting import abbreviate_list
from curbside.out_of_core.batches import fits_in_one_batch, iter_batches
from curbside.out_of_core.positions import mark_rows
from curbside.sources.photo_table import IS_USED, concat_photo_tables


class Encoded(NamedTuple):
    """A column of text as its distinct `values`, sorted, and each row's index among them, which is null for a null."""

    values: pl.Series
    codes: pl.Series


def stack(batches: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Stack batches into columns of one chunk each, because gathering from several chunks would copy the text."""
    columns = pl.concat(batches).get_columns()
    # Each column's chunks are freed before the next column is copied.
    return pl.DataFrame([columns.pop(0).rechunk() for _ in range(len(columns))])


def evaluate(table: pl.DataFrame, expression: pl.Expr) -> pl.Series:
    """Evaluate an expression that treats each row by itself, so that its intermediate text is held for one batch."""
    return stack(batch.select(expression) for batch in iter_batches(table)).to_series()


def transform(column: pl.Series, function: Callable[[pl.Series], pl.Series]) -> pl.Series:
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
    return transform(column, lambda cells: pl.Series(list(map(function, cells.to_list())), dtype=pl.String))


def encode(table: pl.DataFrame, text: pl.Expr) -> Encoded:
    """Evaluate an expression whose text repeats, such as each photo's folder, and store each distinct value once."""
    categories = evaluate(table, text.cast(pl.Categorical(pl.Categories.random())))
    distinct = categories.unique().drop_nulls().sort()
    numbers = distinct.to_physical()
    codes = pl.zeros(int(numbers.to_numpy().max(initial=0)) + 1, pl.UInt32, eager=True)
    codes.scatter(numbers, pl.int_range(len(numbers), dtype=pl.UInt32, eager=True))
    return Encoded(distinct.cast(pl.String), codes.gather(categories.to_physical()))


def decode(values: pl.Series, codes: pl.Series) -> pl.Expr:
    """Return an expression for the value at each index in `codes`. It is a literal if every row gets the same."""
    if values.null_count() == len(values) or (values.n_unique() == 1 and not codes.has_nulls()):
        return pl.lit(values.first(), values.dtype).alias(values.name)
    return pl.lit(values.rechunk().gather(codes))


def share_repeated_text(cells: pl.Series) -> pl.Series:
    """Return a batch's column with the text of each value stored once, if most of its values are repeats."""
    if cells.n_unique() > len(cells) / 2:
        return cells
    return pl.Series(cells.name, values := cells.unique().to_list(), pl.String).gather(
        cells.replace_strict(values, range(len(values)), return_dtype=pl.UInt32)
    )


def compact_photo_tables(*tables: pl.DataFrame) -> pl.DataFrame:
    """Do as `concat_photo_tables` does, with a literal for each empty column, and for `status` if all rows are used."""
    files = concat_photo_tables(*tables)
    if fits_in_one_batch(len(files)):  # The saving wouldn't be worth the time.
        return files
    empty = [name for name, nulls in files.null_count().row(0, named=True).items() if nulls == len(files)]
    literals = {name: pl.lit(None, files.schema[name]) for name in empty}
    return files.with_columns(**literals | ({"status": pl.lit("used")} if files.select(IS_USED.all()).item() else {}))


def select_where(table: pl.DataFrame, name: str, condition: pl.Expr = IS_USED) -> pl.Series:
    """Return one column of the rows that meet a condition. Filtering the table first would copy all of its columns."""
    return table.select(pl.col(name).filter(condition)).to_series()


def gather_rows(table: pl.DataFrame, indices: pl.Series) -> pl.DataFrame:
    """Return the rows at `indices`, which share the table's text. A null index gives a row of nulls."""
    is_empty = table.null_count().row(0, named=True) if table.width else {}
    columns = [
        pl.lit(None, dtype).alias(name) if is_empty[name] == len(table) else table[name].rechunk().gather(indices)
        for name, dtype in table.schema.items()
    ]
    return indices.to_frame("\0index").with_columns(columns).drop("\0index")


def sort_by_path(files: pl.DataFrame) -> pl.DataFrame:
    """Sort a table by `path`. Rows with the same path keep their order."""
    return files if files["path"].is_sorted() else gather_rows(files, sorting_order(files["path"]))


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

    positions = transform(values, search)
    return positions if order is None else order.gather(positions)


def look_up(paths: pl.Series, table: pl.DataFrame) -> pl.DataFrame:
    """Return the other columns of the first row that has each `path` in a table, or nulls if none has it."""
    return gather_rows(table.drop("path"), find_positions(paths, table["path"]))


def find_repeats(values: pl.Series) -> pl.DataFrame:
    """Return the index, `row`, of each value that occurs several times, and the index of its `first` occurrence."""
    hashes = values.hash()
    ordered = np.sort(hashes.to_numpy())
    repeated = pl.Series(np.unique(ordered[1:][ordered[1:] == ordered[:-1]]))
    # Different values may have the same hash, so the candidates themselves are compared.
    is_candidate = hashes.is_in(repeated.implode())
    del hashes, ordered, repeated
    rows, candidates = is_candidate.arg_true(), values.filter(is_candidate)
    repeats = pl.DataFrame({"row": rows, "first": rows.gather(find_positions(candidates, candidates))})
    return repeats.filter(pl.Series(np.bincount(first := repeats["first"].to_numpy())[first] > 1))


def first_positions(values: pl.Series) -> pl.Series:
    """Return the index of each value's first occurrence, which can stand for the value as a small, exact id."""
    repeats = find_repeats(values)
    return pl.int_range(len(values), dtype=pl.UInt32, eager=True).scatter(repeats["row"], repeats["first"])


def is_first_occurrence(values: pl.Series) -> pl.Series:
    """Return whether each value differs from all the values before it."""
    return ~mark_rows(len(values), find_repeats(values).filter(pl.col("row") != pl.col("first"))["row"])


def fingerprint_column(values: pl.Series) -> str:
    """Return the `fingerprint` of a column's list of values, which is hashed as its `repr`, without making the list."""
    digest = hashlib.sha256(b"[")
    for number, (batch,) in enumerate(iter_batches(values.to_frame())):
        digest.update(((", " if number else "") + repr(batch.to_list())[1:-1]).encode())
    digest.update(b"]")
    return digest.hexdigest()[:16]


def abbreviate_column(names: pl.Series, limit: int) -> str:
    """Do as `abbreviate_list` does, which reads only the length and the first few names."""
    return abbreviate_list(names, limit)  # type: ignore[arg-type]


def sorting_order(values: pl.Series) -> pl.Series:
    """Return the indices that sort a column, with equal values in their order."""
    return values.rechunk().to_frame("value").select(pl.arg_sort_by("value", maintain_order=True)).to_series()

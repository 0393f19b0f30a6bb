"""The text of a table's cells: conversion of typed values to it, and the patterns that recognise a photo in it."""

import json
import re

import polars as pl

from curbside.images.decode import IMAGE_SUFFIXES
from curbside.out_of_core.text_columns import map_in_batches
from curbside.storage import REMOTE_SCHEMES, unescape_formulas

IMAGE_SUFFIX_PATTERN = r"\.(?:" + "|".join(suffix[1:] for suffix in IMAGE_SUFFIXES) + ")"
# This matches a cell that ends in an image suffix, or that holds any URL, because a photo's URL needs no suffix.
PHOTO_CELL_PATTERN = rf"""(?i){IMAGE_SUFFIX_PATTERN}(\?\S*)?['"\]|;,\s]*$|^\W*(?:{REMOTE_SCHEMES})://"""
SAMPLED_ROWS = 100  # A table's layout is inferred from this many rows.
_PHOTO_CELL = re.compile(PHOTO_CELL_PATTERN)
_MAX_SEARCHED_LENGTH = 2000


def names_photo(cell: object) -> bool:
    """Return whether a value is text that names a photo."""
    if not isinstance(cell, str):
        return False
    # Python's regular expressions backtrack, so only the two ends of a long cell are searched.
    return bool(_PHOTO_CELL.match(cell[:_MAX_SEARCHED_LENGTH]) or _PHOTO_CELL.search(cell[-_MAX_SEARCHED_LENGTH:]))


def as_text(table: pl.DataFrame) -> pl.DataFrame:
    """Convert every cell to trimmed text, or to null if it is empty, and undo Curbside's escaping of formulas."""

    def convert(cells: pl.Series) -> pl.Series:
        return unescape_formulas(_column_as_text(cells).str.strip_chars().replace("", None))

    return pl.DataFrame([map_in_batches(column, convert) for column in table])


def _column_as_text(column: pl.Series) -> pl.Series:
    """Cast a column to text. Lists of text are joined with `|`, and other nested values become JSON."""
    if column.dtype.is_float():
        # One missing value turns a column of whole numbers into floats, but the year 2014 must not become "2014.0".
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.List(pl.String):
        return column.list.join("|")
    if isinstance(column.dtype, pl.List | pl.Array) and column.dtype.inner.is_numeric():
        numbers = column.cast(pl.List(pl.String)).list.eval(pl.element().fill_null("null"))
        return ("[" + numbers.list.join(",") + "]").alias(column.name)
    if column.dtype.is_nested():
        # Polars' own JSON encoder panics on some types, such as bytes.
        encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode
        return pl.Series(column.name, [None if cell is None else encode(cell) for cell in column.to_list()], pl.String)
    if column.dtype in (pl.Object, pl.Binary, pl.Duration):
        return pl.Series(column.name, [None if cell is None else str(cell) for cell in column], pl.String)
    return column.cast(pl.String)

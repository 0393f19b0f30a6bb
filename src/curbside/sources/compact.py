"""Keeps a long photo table small, by storing its constant columns as literals, which take no memory."""

import polars as pl

from curbside.out_of_core.batches import fits_in_one_batch
from curbside.sources.photo_table import IS_USED, concat_photo_tables

USED_PATHS = pl.col("path").filter(IS_USED)  # Filtering the table first would copy all of its columns.


def compact_photo_tables(*tables: pl.DataFrame) -> pl.DataFrame:
    """Stack tables as `concat_photo_tables` does, and apply `with_literal_columns`."""
    return with_literal_columns(concat_photo_tables(*tables))


def with_literal_columns(files: pl.DataFrame) -> pl.DataFrame:
    """Replace each column of nulls by a literal, and `status` too if all the rows are used."""
    if fits_in_one_batch(len(files)):  # The saving wouldn't be worth the time.
        return files
    empty = [name for name, nulls in files.null_count().row(0, named=True).items() if nulls == len(files)]
    literals = {name: pl.lit(None, files.schema[name]) for name in empty}
    return files.with_columns(**literals | ({"status": pl.lit("used")} if files.select(IS_USED.all()).item() else {}))

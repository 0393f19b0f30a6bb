"""Writes the two CSV files of a run's report, which list the dataset's files in the order of their paths.

`split.csv` has each used sample, with its split, label, group and fold. `files.csv` has every file, with any reason for
excluding it and the first file that it duplicates. Both give an object's box, and the source of an untrusted label.
"""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from curbside.datasets.model_labels import label_source_columns_to_write
from curbside.out_of_core.batches import iter_batches
from curbside.sources.objects import object_box_columns
from curbside.sources.photo_table import IS_USED
from curbside.storage import escape_for_spreadsheets


def write_file_lists(files: pl.LazyFrame, folder: Path) -> None:
    """Write `split.csv` and `files.csv` in a folder."""
    optional = [*label_source_columns_to_write(files), *object_box_columns(files)]
    optional_names = [column.meta.output_name() for column in optional]
    # Every row is in memory while the paths are sorted, so the other text is categorical.
    table = files.select(
        "path",
        pl.col("status", "label", "split", "fold").cast(pl.Categorical),
        pl.when(~IS_USED).then(pl.col("reason").cast(pl.Categorical)),
        pl.col("split_unit").cast(pl.UInt32).alias("group"),
        pl.col("duplicate_id").cast(pl.UInt32),
        *optional,
    )
    with (folder / "split.csv").open("wb") as split_file, (folder / "files.csv").open("wb") as files_file:
        for batch in _sort_by_path(table.collect()):
            used = batch.filter(IS_USED).select("path", "split", "label", "group", "fold", *optional_names)
            listed = batch.select("path", "status", "reason", "label", "split", "duplicate_of", *optional_names)
            for rows, file in ((used, split_file), (listed, files_file)):
                file.write(escape_for_spreadsheets(rows).write_csv(include_header=not file.tell()).encode())


def _sort_by_path(table: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield batches of the rows in the order of their paths, as text, with `duplicate_of`."""
    order = table.select(row=pl.arg_sort_by("path", maintain_order=True))
    ids = table["duplicate_id"].gather(order["row"])
    # Each set of duplicates is named after the one of its files that comes first.
    order = order.with_columns(ids).with_columns(
        original=pl.when(pl.col("duplicate_id").is_not_null()).then(pl.col("row").first().over("duplicate_id"))
    )
    for positions in iter_batches(order):
        batch = table[positions["row"]].cast({pl.Categorical: pl.String})
        original = pl.lit(table["path"].gather(positions["original"]))
        yield batch.with_columns(duplicate_of=pl.when(original != pl.col("path")).then(original))

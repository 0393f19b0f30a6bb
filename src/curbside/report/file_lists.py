"""Writes the two CSV files of a run's report, which list the dataset's files in the order of their paths.

`split.csv` has each used sample, with its split, label, group and fold. `files.csv` has every file, with any reason for
excluding it and the first file that it duplicates. Both give an object's box, and the source of an untrusted label.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import polars as pl

from curbside.datasets.model_labels import label_source_columns_to_write
from curbside.out_of_core import batches as batching
from curbside.out_of_core.batches import iter_batches
from curbside.out_of_core.positions import sample_rows, select_rows, with_copied_text
from curbside.out_of_core.queries import collect_column, count_rows
from curbside.sources.objects import object_box_columns
from curbside.sources.photo_table import IS_USED
from curbside.storage import escape_for_spreadsheets

_BATCHES_PER_PART, _MAX_PARTS = 40, 16
_SAMPLED_PATHS = 2000


def write_file_lists(files: pl.LazyFrame, folder: Path) -> None:
    """Write `split.csv` and `files.csv` in a folder."""
    optional = [*label_source_columns_to_write(files), *object_box_columns(files)]
    optional_names = [column.meta.output_name() for column in optional]
    reason, group = pl.when(~IS_USED).then("reason"), pl.col("split_unit").alias("group")
    table = files.select("path", "status", reason, "label", "split", "fold", group, "duplicate_id", *optional)
    originals = _first_duplicates(files)
    duplicate_of = pl.when(pl.col("original") != pl.col("path")).then("original").alias("duplicate_of")
    with (folder / "split.csv").open("wb") as split_file, (folder / "files.csv").open("wb") as files_file:
        for batch in _sort_by_path(table):
            used = batch.filter(IS_USED).select("path", "split", "label", "group", "fold", *optional_names)
            listed = batch.join(originals, on="duplicate_id", how="left", maintain_order="left")
            listed = listed.select("path", "status", "reason", "label", "split", duplicate_of, *optional_names)
            for rows, file in ((used, split_file), (listed, files_file)):
                file.write(escape_for_spreadsheets(rows).write_csv(include_header=not file.tell()).encode())


def _first_duplicates(files: pl.LazyFrame) -> pl.DataFrame:
    """Return each `duplicate_id` that several rows share, with the first of their paths as its `original`."""
    ids = collect_column(files, "duplicate_id")
    repeated = select_rows(files.select("duplicate_id", "path"), ids.is_duplicated() & ids.is_not_null())
    return repeated.group_by("duplicate_id").agg(original=pl.col("path").min()).collect()


def _sort_by_path(table: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Yield batches of the rows in the order of their paths. A large table is sorted one range of paths at a time."""
    parts = min(math.ceil(count_rows(table) / (_BATCHES_PER_PART * batching.ROWS_PER_BATCH)), _MAX_PARTS)
    bounds = []
    if parts > 1:
        sample = sample_rows(table.select("path"), _SAMPLED_PATHS)["path"].sort()
        bounds = [sample[len(sample) * index // parts] for index in range(1, parts)]
    for lower, upper in pairwise(["", *bounds, None]):
        in_range = (pl.col("path") >= lower) & (pl.col("path") < upper if upper else True)
        yield from iter_batches(with_copied_text(table.filter(in_range)).collect().sort("path", maintain_order=True))

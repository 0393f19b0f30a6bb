"""The split table: the few columns of a photo table that a split reads and writes, at about 50 bytes a row.

Splitting needs every row at once, which the whole table is too large for. Here text is categorical, `content` is a
number, and `row` is the row's position in the photo table, so the rows may be filtered and reordered freely.
"""

from collections.abc import Iterable

import polars as pl

from curbside.datasets.model_labels import is_model_labelled, is_unscorable
from curbside.out_of_core.positions import attach_columns, mark_rows, select_rows
from curbside.out_of_core.queries import count_rows
from curbside.settings import Settings
from curbside.sources.photo_table import CONTENT_NUMBER, field_column

_RESULT_COLUMNS = ("status", "reason", "label", "split", "fold", "teacher")


def collect_split_table(
    files: pl.LazyFrame, settings: Settings, placements: pl.LazyFrame | None = None, columns: Iterable[str] = ()
) -> pl.DataFrame:
    """Return the split table of photos that have their units, with the fields that --stratify and --folds name.

    `placements` has the `content` and `split` of photos that earlier runs assigned. That split becomes `placed`.
    `columns` are further columns of text to include.
    """
    absent = {name: pl.lit(None, pl.String) for name in _RESULT_COLUMNS if name not in files.collect_schema()}
    fields = [field_column(files, name, "--stratify") for name in settings.stratify]
    if isinstance(settings.folds, str):
        fields.append(field_column(files, settings.folds, "--folds"))
    text = dict.fromkeys([*_RESULT_COLUMNS, "given_split", *fields, *columns])
    table = (
        files.with_columns(**absent)
        .select(
            CONTENT_NUMBER,
            *(pl.col(name).cast(pl.String).cast(pl.Categorical) for name in text),
            pl.col("duplicate_id", "original_id", "split_unit").cast(pl.UInt32),
            "from_test_source",
            is_unscorable=is_unscorable(files),
            is_model_labelled=is_model_labelled(files),
        )
        .with_row_index("row")
        .collect()
    )
    if placements is None:
        return table
    placed = placements.select(CONTENT_NUMBER, placed=pl.col("split").cast(pl.Categorical)).collect().unique("content")
    return table.with_columns(table.select("content").join(placed, "content", "left", maintain_order="left")["placed"])


def apply_split_table(files: pl.LazyFrame, *tables: pl.DataFrame) -> pl.LazyFrame:
    """Write the outcome in parts of a split table back to the photo table. Rows that are in no part are dropped."""
    outcome = pl.concat(table.select("row", pl.col(_RESULT_COLUMNS).cast(pl.Categorical)) for table in tables)
    outcome = outcome.sort("row")
    if len(outcome) < (row_count := count_rows(files)):
        files = select_rows(files, mark_rows(row_count, outcome["row"]))
    return attach_columns(files, outcome.drop("row"))

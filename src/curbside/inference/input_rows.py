"""The rows and columns of the user's input, which `predict` and `triage` carry over into their output."""

import datetime
import os
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl

from curbside.datasets.grouping import GROUP_FIELD_NAMES
from curbside.names import match_field, normalise_case, normalise_name
from curbside.out_of_core.batches import AnyTable, Table, iter_batches, iter_whole_runs
from curbside.out_of_core.keys import first_equal_rows
from curbside.out_of_core.positions import attach_columns, gather_lazily, indices_at
from curbside.out_of_core.queries import has_rows
from curbside.sources.archives import ARCHIVE_SUFFIXES
from curbside.sources.photo_table import (
    BOX_COLUMNS,
    FIELD_PREFIX,
    LABEL_SOURCE_FIELD,
    Source,
    agreed_value,
    concat_photo_tables,
    field_names,
)

NO_PHOTO = "no photo was found for this row"  # This is a value of `error`.
_INPUT_PREFIX = "input_"
_IS_LISTED = pl.col("status") != "skipped"
_PHOTO_COLUMNS = ["path", "status", "reason", "url", "cropped", *BOX_COLUMNS]
# For each command, these are the columns that identify its output, its last column, and a pattern for all its columns.
_OUTPUT_COLUMNS = {
    "predict": (
        {"label", "confidence", "name", "unsure"},
        "unsure_reason",
        r"path|error|name|unsure(_reason)?|(label|confidence)(_\d+)?|group|photos|parent(_confidence)?|usable|reason"
        r"|p_.+|[xy][12]",
    ),
    "triage": (
        {"usable", "view", "usable_confidence"},
        "original_view",
        r"path|(original_)?(usable|view)|reason|[xy][12]|duplicate_of|error|(usable|reason|view)_confidence|flags|url"
        r"|usable_probability",
    ),
}
# These columns of `predict` depend on the model. They are always read back as a model's, so no input may have the name.
_ALWAYS_RESERVED = ("parent", "usable", "reason")


def input_rows(source: Source, by_box: bool = False) -> pl.LazyFrame:
    """Return a photo table with a row for each row of output, whose fields are the columns to carry over.

    A table keeps its order. Its row is repeated for each photo that it names, and fails with a null `path` if it names
    none. `input_row` is that row's index. Any other source has a row for each photo, or with `by_box` for each box.
    The result holds only indices into the source, so it should be read in batches.
    """
    files = source.files
    if (table := users_table(source)) is None:
        listed = files.lazy().filter(_IS_LISTED)
        return listed if by_box or len(files) == 1 or not _may_repeat_paths(files) else one_row_per_photo(listed)
    fields = [gather_lazily(column.alias(FIELD_PREFIX + column.name), "input_row") for column in table]
    photo_columns = [gather_lazily(files[name], "file_row") for name in _PHOTO_COLUMNS + _derived_fields(files, table)]
    has_no_photo = pl.col("file_row").is_null()
    rows = pair_rows_with_photos(len(table), files).lazy().with_columns(*fields, *photo_columns)
    rows = rows.with_columns(
        status=pl.when(has_no_photo).then(pl.lit("failed")).otherwise("status"),
        reason=pl.when(has_no_photo).then(pl.lit(NO_PHOTO)).otherwise("reason"),
    )
    return concat_photo_tables(rows.drop("file_row"))


def pair_rows_with_photos(row_count: int, files: pl.DataFrame) -> pl.DataFrame:
    """Return the index in the user's table (`input_row`) and in `files` (`file_row`) of each row of output."""
    mentions, without_row = [], []
    for batch in iter_batches(files.select("status", "rows").with_row_index("file_row")):
        listed = batch.filter(_IS_LISTED)
        named = table_mentions(listed).select("file_row", "position", input_row=pl.col("row") - 1)
        mentions.append(named.cast(pl.UInt32))
        without_row.append(listed.filter(pl.col("rows").is_null()).select("file_row"))
    pairs = pl.concat(mentions)
    without_photo = np.flatnonzero(np.bincount(pairs["input_row"].to_numpy(), minlength=row_count) == 0)
    pairs = pl.concat([pairs, pl.DataFrame({"input_row": without_photo}, {"input_row": pl.UInt32})], how="diagonal")
    ordered = [
        batch.sort("input_row", "position", pl.lit(files["path"].gather(batch["file_row"]))).drop("position")
        for batch in iter_whole_runs(pairs.sort("input_row"), "input_row")
    ]
    # A table that is joined by id may have no row for some of the photos in the folder.
    return pl.concat([*ordered, *without_row], how="diagonal")


def users_table(source: Source) -> pl.DataFrame | None:
    """Return the table that the user gave as the source. One that was found inside a folder only supplies fields."""
    is_folder = os.path.isdir(source.location) or source.location.lower().endswith(ARCHIVE_SUFFIXES)
    return None if is_folder else source.table


def table_mentions(files: pl.DataFrame) -> pl.DataFrame:
    """Repeat each photo for each time that the user's table names it, with that `row` and its `position` in the row."""
    mentions = files.drop_nulls("rows").with_columns(pl.col("rows").str.split(" ")).explode("rows")
    row, position = (pl.col("rows").str.split(":").list.get(index).cast(pl.Int64) for index in (0, 1))
    return mentions.with_columns(row=row, position=position).drop("rows")


def _derived_fields(files: pl.DataFrame, table: pl.DataFrame) -> list[str]:
    """Return the columns of the fields that Curbside added to a table's, such as those of `--pattern`.

    The field `listing` keeps a row's photos in one group when the output is trained on, so it is carried over unless
    the table has an id that does so.
    """
    names = [name for name in field_names(files) if name not in table.columns]
    if "listing" in names and any(re.fullmatch(GROUP_FIELD_NAMES, normalise_name(name)) for name in table.columns):
        names.remove("listing")
    return [FIELD_PREFIX + name for name in names]


def one_row_per_photo(files: Table) -> Table:
    """Merge the rows of a photo that has one for each box. A field on which those rows disagree becomes null."""
    if not _may_repeat_paths(files):
        return files
    first = first_equal_rows(files.select("path", "status"))
    is_repeated = np.bincount(first)[first] > 1
    _, photo_numbers = np.unique(first[is_repeated], return_inverse=True)
    merged_row = indices_at(np.flatnonzero(is_repeated), photo_numbers, len(first))
    rows = attach_columns(files, pl.DataFrame({"_merged_row": merged_row, "_is_first": first == np.arange(len(first))}))
    has_several_rows, agreed = pl.col("_merged_row").is_not_null(), {}
    for column in (FIELD_PREFIX + name for name in field_names(files)):  # Only one field is in memory at a time.
        values = rows.lazy().filter(has_several_rows).select("_merged_row", column).collect()
        merged = values.group_by("_merged_row", maintain_order=True).agg(agreed_value(pl.col(column)))[column]
        agreed[column] = pl.when(has_several_rows).then(gather_lazily(merged, "_merged_row")).otherwise(column)
    # Skipped rows all stay, because each table row that has no photo is listed under the table's own path.
    return rows.filter(pl.col("_is_first") | ~_IS_LISTED).with_columns(**agreed).drop("_merged_row", "_is_first")


def _may_repeat_paths(files: AnyTable) -> bool:
    """Return whether two paths have the same hash, which is a quick way to rule out that any path is repeated."""
    paths = files["path"].hash() if isinstance(files, pl.DataFrame) else files.select(pl.col("path").hash()).collect()
    hashes = np.sort(paths.to_numpy(), axis=None)
    return bool((hashes[1:] == hashes[:-1]).any())


def with_original_types(rows: Table, source: Source, given: Any) -> Table:
    """Replace the text in `input_rows` by the original values, if the user gave a DataFrame or a Parquet file."""
    if (table := users_table(source)) is None:
        return rows
    if isinstance(given, str | os.PathLike) and source.location.lower().endswith(".parquet"):
        original = _columns_unlike_their_text(source.location, table)
    elif hasattr(given, "select_dtypes"):
        original = _typed_pandas_columns(given)
    else:
        original = given
    if not isinstance(original, pl.DataFrame) or len(original) != len(table):
        return rows
    columns = (column for column in original if column.name in table.columns and column.dtype != pl.Object)
    return rows.with_columns(gather_lazily(column.alias(FIELD_PREFIX + column.name), "input_row") for column in columns)


def _typed_pandas_columns(given: Any) -> pl.DataFrame:
    """Convert those columns of a pandas DataFrame that are sure to have one type."""
    dates = [name for name, column in given.items() if set(map(type, column.dropna())) == {datetime.date}]
    others = given.select_dtypes(["number", "bool", "datetime", "datetimetz"])
    typed = given.loc[:, given.columns.isin([*others, *dates])]
    cells = typed.astype(object).where(typed.notna(), None)
    return pl.DataFrame({str(name): cells[name].to_list() for name in cells}, strict=False)


def _columns_unlike_their_text(file: str, table: pl.DataFrame) -> pl.DataFrame:
    """Read the columns of a Parquet file that `table` doesn't hold as they are, so that no text is in memory twice."""
    stored = pl.scan_parquet(file, glob=False).select(pl.exclude(pl.Binary, pl.Struct))
    names = [name for name in stored.collect_schema() if name in table.columns]
    columns = (stored.select(pl.selectors.by_name(name)).collect().to_series() for name in names)
    return pl.DataFrame([column for column in columns if not column.equals(table[column.name], check_dtypes=True)])


def input_columns(rows: Table, command: str, documented: Collection[str]) -> list[pl.Expr]:
    """Return expressions for the fields of `rows`, named so that they can follow the command's `documented` columns.

    A field whose name is taken gets a prefix. Curbside's own columns in an earlier output never do, because they would
    then be read back as the user's. They are dropped if the same command wrote them, or if their name is taken.
    """
    fields, taken = field_names(rows), set(map(normalise_case, documented))
    earlier = _earlier_output_columns(fields)
    if command == "triage" and _INPUT_PREFIX + "x1" not in map(normalise_case, fields):
        earlier["predict"] -= set(BOX_COLUMNS)  # These are the only record of the boxes that the user gave.
    from_curbside = set().union(*earlier.values())
    fields = [name for name in fields if name not in earlier[command] and name not in from_curbside & taken]
    taken |= set(_ALWAYS_RESERVED) - from_curbside
    extra = []
    if label_source := match_field(LABEL_SOURCE_FIELD, fields):
        # This field overrides the rule that Curbside's columns are model labels, so it may only say `model`.
        value = pl.col(FIELD_PREFIX + label_source).cast(pl.String).str.to_lowercase()
        if has_rows(rows.filter(value != "model")):
            taken.add(normalise_case(label_source))
            is_untrusted = value.is_in(["model", "correction"])
            extra = [pl.when(is_untrusted).then(pl.lit("model")).alias(LABEL_SOURCE_FIELD)]
    in_use, columns = taken | set(map(normalise_case, fields)), []
    for field in fields:
        name = field
        if normalise_case(name) in taken:
            while normalise_case(name) in in_use:
                name = _INPUT_PREFIX + name
            in_use.add(normalise_case(name))
        columns.append(pl.col(FIELD_PREFIX + field).alias(name))
    return columns + extra


def _earlier_output_columns(fields: Sequence[str]) -> dict[str, set[str]]:
    """Return the fields that each command wrote. The latest command's come first, then the other's, then the user's."""
    ends = {
        command: fields.index(last) + 1 if last in fields else len(fields)
        for command, (markers, last, _) in _OUTPUT_COLUMNS.items()
        if markers <= set(fields)
    }
    written = {}
    for command, (_, _, pattern) in _OUTPUT_COLUMNS.items():
        end = ends.get(command, 0)
        start = max((other for other in ends.values() if other < end), default=0)
        written[command] = {name for name in fields[start:end] if re.fullmatch(pattern, name)}
    return written

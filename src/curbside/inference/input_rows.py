"""The rows and columns of the user's input, which `predict` and `triage` carry over into their output."""

import datetime
import os
import re
from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

from curbside.datasets.grouping import GROUP_FIELD_NAMES
from curbside.names import match_field, normalise_case, normalise_name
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
from curbside.storage import fingerprint

NO_PHOTO = "no photo was found for this row"  # This is a value of `error`.
_INPUT_PREFIX = "input_"
_LISTING = FIELD_PREFIX + "listing"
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


def input_rows(source: Source, by_box: bool = False) -> pl.DataFrame:
    """Return a photo table with a row for each row of output, whose fields are the columns to carry over.

    A table keeps its order. Its row is repeated for each photo that it names, and fails with a null `path` if it names
    none. `input_row` is that row's index. Any other source has a row for each photo, or with `by_box` for each box.
    """
    files = _with_stable_listings(source.files.filter(pl.col("status") != "skipped"))
    if (given := users_table(source)) is None:
        return files if by_box else one_row_per_photo(files)
    table = given.rename(lambda name: FIELD_PREFIX + name).with_row_index("input_row")
    derived = _derived_fields(files, given)
    mentions = table_mentions(files.select(*_PHOTO_COLUMNS, *derived, "rows")).with_columns(
        input_row=(pl.col("row") - 1).cast(table["input_row"].dtype)
    )
    rows = table.join(mentions, on="input_row", how="left").sort("input_row", "position", "path")
    has_no_photo = pl.col("path").is_null()
    rows = rows.drop("row", "position").with_columns(
        status=pl.when(has_no_photo).then(pl.lit("failed")).otherwise("status"),
        reason=pl.when(has_no_photo).then(pl.lit(NO_PHOTO)).otherwise("reason"),
    )
    # A table that is joined by id may have no row for some of the photos in the folder.
    return concat_photo_tables(rows, files.filter(pl.col("rows").is_null()).select(*_PHOTO_COLUMNS, *derived))


def users_table(source: Source) -> pl.DataFrame | None:
    """Return the table that the user gave as the source. One that was found inside a folder only supplies fields."""
    is_folder = os.path.isdir(source.location) or source.location.lower().endswith(ARCHIVE_SUFFIXES)
    return None if is_folder else source.table


def table_mentions(files: pl.DataFrame) -> pl.DataFrame:
    """Repeat each photo for each time that the user's table names it, with that `row` and its `position` in the row."""
    mentions = files.drop_nulls("rows").with_columns(pl.col("rows").str.split(" ")).explode("rows")
    row, position = (pl.col("rows").str.split(":").list.get(index).cast(pl.Int64) for index in (0, 1))
    return mentions.with_columns(row=row, position=position).drop("rows")


def _with_stable_listings(files: pl.DataFrame) -> pl.DataFrame:
    """Rename the listings that were named after a row's number, which another table gives to another car.

    The new name is the row's `id` if each listing has its own, and otherwise a hash of the path of its first photo.
    """
    if _LISTING not in files.columns or not files[_LISTING].str.contains(r" row \d+$").all():
        return files
    first = files.drop_nulls(_LISTING).unique(_LISTING, keep="first")
    field = match_field("id", field_names(files))
    if field and first[FIELD_PREFIX + field].drop_nulls().n_unique() == len(first):
        names = first[FIELD_PREFIX + field]
    else:
        names = pl.Series([f"listing-{fingerprint(path)}" for path in first["path"]], dtype=pl.String)
    return files.with_columns(pl.col(_LISTING).replace(first[_LISTING], names))


def _derived_fields(files: pl.DataFrame, table: pl.DataFrame) -> list[str]:
    """Return the columns of the fields that Curbside added to a table's, such as those of `--pattern`.

    The field `listing` keeps a row's photos in one group when the output is trained on, so it is carried over unless
    the table has an id that does so.
    """
    names = [name for name in field_names(files) if name not in table.columns]
    if "listing" in names and any(re.fullmatch(GROUP_FIELD_NAMES, normalise_name(name)) for name in table.columns):
        names.remove("listing")
    return [FIELD_PREFIX + name for name in names]


def one_row_per_photo(files: pl.DataFrame) -> pl.DataFrame:
    """Merge the rows of a photo that has one for each box. A field on which those rows disagree becomes null."""
    if files["path"].n_unique() == len(files):
        return files
    key = ["path", "status"]
    agreed = (agreed_value(pl.col(FIELD_PREFIX + name)).over(key) for name in field_names(files))
    # Skipped rows all stay, because each table row that has no photo is listed under the table's own path.
    return files.with_columns(agreed).filter(pl.struct(key).is_first_distinct() | (pl.col("status") == "skipped"))


def with_original_types(rows: pl.DataFrame, source: Source, given: Any) -> pl.DataFrame:
    """Replace the text in `input_rows` by the original values, if the user gave a DataFrame or a Parquet file."""
    if (table := users_table(source)) is None:
        return rows
    if isinstance(given, str | os.PathLike) and source.location.lower().endswith(".parquet"):
        original = pl.scan_parquet(source.location, glob=False).select(pl.exclude(pl.Binary, pl.Struct)).collect()
    elif hasattr(given, "select_dtypes"):  # Only these columns of a pandas DataFrame are sure to have one type.
        dates = [name for name, column in given.items() if set(map(type, column.dropna())) == {datetime.date}]
        others = given.select_dtypes(["number", "bool", "datetime", "datetimetz"])
        typed = given.loc[:, given.columns.isin([*others, *dates])]
        cells = typed.astype(object).where(typed.notna(), None)
        original = pl.DataFrame({str(name): cells[name].to_list() for name in cells}, strict=False)
    else:
        original = given
    if not isinstance(original, pl.DataFrame) or len(original) != len(table):
        return rows
    columns = (column for column in original if column.name in table.columns and column.dtype != pl.Object)
    return rows.with_columns(column.gather(rows["input_row"]).alias(FIELD_PREFIX + column.name) for column in columns)


def input_columns(rows: pl.DataFrame, command: str, documented: Collection[str]) -> list[pl.Expr]:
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
        if rows.select((value != "model").any()).item():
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

"""The photo table: the Polars table that every source is read into, and that every later stage adds columns to.

A row is one sample: a photo with one label and at most one box. A photo that shows several objects may therefore have
several rows with the same `path`, so code that counts photos must count distinct paths. Rows are not dropped when a
photo is excluded. They keep a `status` and a `reason`, so that every file can be accounted for.

Each stage's columns are declared below, in the order in which the stages run. The user's columns are called fields.
They hold text, and their names start with `FIELD_PREFIX`. The functions here accept a DataFrame or a LazyFrame.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from curbside.errors import DatasetError
from curbside.formatting import abbreviate_list
from curbside.names import match_field
from curbside.out_of_core.batches import AnyTable, Table
from curbside.out_of_core.queries import has_rows
from curbside.storage import REMOTE_SCHEMES


class Column(NamedTuple):
    """The declaration of one column of the photo table."""

    dtype: type[pl.DataType]
    description: str


BOX_COLUMNS = ["x1", "y1", "x2", "y2"]

# `read_source` gives these columns, without opening any photo.
LISTED_COLUMNS = {
    "path": Column(pl.String, "The file's absolute path, or its URL until it has been downloaded."),
    "status": Column(pl.String, "`used`, `skipped` (excluded by a rule) or `failed` (unreadable)."),
    "reason": Column(pl.String, "Why the row is excluded. On a used row, why some of its fields are empty."),
    "class_folder": Column(pl.String, "The name of the class folder that holds the photo."),
    "subfolder": Column(pl.String, "The photo's other folder levels that vary within the source, joined by slashes."),
    "given_split": Column(pl.String, "The split that the user's folders, table or --test put the photo in."),
    "rows": Column(pl.String, "Each row of the user's table that names the photo, as `row:position`: `3:0 17:2`."),
    "url": Column(pl.String, "The URL that the photo was downloaded from."),
    "cropped": Column(pl.Boolean, "Whether triage has already cropped the photo to its car, as in a pack."),
    **dict.fromkeys(BOX_COLUMNS, Column(pl.Float64, "An edge of the box: as given, and from 0 to 1 after the scan.")),
}
# `draft_dataset` adds these columns.
LABELLED_COLUMNS = {
    "label": Column(pl.String, "The sample's class. It is empty or null while the sample has no label."),
    "from_test_source": Column(
        pl.Boolean, "Whether the row comes from the --test source instead of the training source."
    ),
}
# `draft_dataset` adds this column if the source's boxes are its samples. The helpers in `sources.objects` read it.
OBJECT_COLUMNS = {"is_object": Column(pl.Boolean, "Whether the sample is the row's box instead of the whole photo.")}
# `scan_photos` adds these columns. They are null for a photo that it didn't decode.
SCANNED_COLUMNS = {
    "content": Column(pl.String, "A hash of the file's bytes, which identifies it in labels, splits and caches."),
    "width": Column(pl.Int64, "The width of the upright photo, in pixels."),
    "height": Column(pl.Int64, "The height of the upright photo, in pixels."),
    "sharpness": Column(pl.Float64, "A measure of the photo's fine detail, which is low if it is blurred."),
    "bad_box": Column(pl.Boolean, "Whether a given box was discarded for having no area inside the photo."),
}
# `scan_photos` adds these columns too, but a stored dataset doesn't keep them.
UNSTORED_SCAN_COLUMNS = {
    "signature": Column(pl.Binary, "A 16×16 thumbnail, by which near-duplicates are found."),
    "newly_scanned": Column(pl.Boolean, "Whether this scan decoded the file, instead of finding it in the catalog."),
}
# `with_duplicate_ids`, `with_split_units` and `split_dataset` add these columns.
SPLIT_COLUMNS = {
    "duplicate_id": Column(
        pl.Int64, "An id shared by a photo and its exact, re-saved, resized and mirrored duplicates."
    ),
    "original_id": Column(pl.Int64, "An id shared by those duplicates and by cropped, rotated or recoloured versions."),
    "group": Column(pl.Int64, "An id shared by the photos of one listing, track or recording."),
    "split_unit": Column(
        pl.Int64, "An id shared by all groups that have an original in common. A split keeps it whole."
    ),
    "split": Column(pl.String, "`train`, `validation` or `test`."),
    "fold": Column(pl.String, "The cross-validation fold in which the sample is held out."),
    "teacher": Column(pl.String, "Where a training-only sample gets its label: `given`, `triage` or `run`."),
}
# A dataset has these columns if triage has run on it. It may also have columns that start with `CORRECTION_PREFIX`.
TRIAGE_COLUMNS = {
    "usable": Column(pl.Boolean, "Whether triage finds that the photo shows the outside of one whole car."),
    "unusable_reason": Column(pl.String, "Triage's reason for calling the photo unusable."),
    "view": Column(pl.String, "The direction from which the car is seen."),
    "view_confidence": Column(pl.Float32, "The probability of that view."),
    "box": Column(pl.List, "Triage's box around the car, as [x1, y1, x2, y2] from 0 to 1, or NaNs if it has none."),
    "crop": Column(pl.List, "The part of the sample that a classifier is shown, as [x1, y1, x2, y2] from 0 to 1."),
}
# `Dataset.samples` adds these columns if the dataset has a balancing plan.
BALANCING_COLUMNS = {
    "cell": Column(pl.String, "The combination of label and field values that the sample is counted in."),
    "mirrored": Column(pl.Boolean, "Whether the sample is the photo's mirror image."),
    "seed": Column(pl.UInt32, "The seed of the sample's random warp, or null if it isn't warped."),
    "warp": Column(pl.Array, "The 2×3 affine matrix of that warp, as six numbers."),
}
DATASET_COLUMNS = LISTED_COLUMNS | LABELLED_COLUMNS | SCANNED_COLUMNS | SPLIT_COLUMNS
ALL_COLUMNS = DATASET_COLUMNS | OBJECT_COLUMNS | UNSTORED_SCAN_COLUMNS | TRIAGE_COLUMNS | BALANCING_COLUMNS

FIELD_PREFIX = "field:"  # The prefix keeps the user's column names from colliding with the declared ones.
CORRECTION_PREFIX = "correction:"  # The column `correction:TASK` holds a person's corrections to one triage task.
LABEL_SOURCE_FIELD = "label_source"  # This field says who gave each label, such as `person` or `model`.
PACK_TABLE = "curbside-pack.parquet"  # This file marks a pack: a folder of crops that triage has written.
SEVERAL_OBJECTS = "its rows describe objects of different classes"  # This is a value of `reason`.
# For each table that Curbside writes, this maps the columns that identify it to the columns that hold model outputs.
MODEL_OUTPUT_COLUMNS = {
    ("usable_confidence",): ("usable", "view", "reason", "original_usable", "original_view"),
    ("unsure", "confidence", "name"): ("label", "name", "parent", "usable", "reason"),
    ("thumbnail_shows_car",): ("thumbnail_shows_car",),
    ("triage_view",): ("triage_view",),
}
URL_PATTERN = f"(?i)^(?:{REMOTE_SCHEMES}|packed)://"  # The download step turns such a path into a local file.
IS_URL = pl.col("path").str.contains(URL_PATTERN)
IS_USED = pl.col("status") == "used"
# Steps that hold every photo identify it by the first 64 bits of its content hash, which sort as the whole hash does.
# The chance that any two of 16 million photos share those bits, and are taken for duplicates, is 1 in 140,000.
CONTENT_NUMBER = pl.col("content").str.head(16).str.to_integer(base=16, dtype=pl.UInt64)


def check_columns(table: AnyTable, required: Collection[str]) -> None:
    """Raise `SchemaError` if the table lacks a required column, or has a declared column of the wrong type.

    Only the schema is read, so the cost doesn't depend on the number of rows and a LazyFrame isn't collected.
    """
    schema = table.collect_schema()
    problems = [f"`{name}` is missing" for name in required if name not in schema]
    problems += [
        f"`{name}` is {dtype} instead of {ALL_COLUMNS[name].dtype}"
        for name, dtype in schema.items()
        if name in ALL_COLUMNS and not _is_compatible(dtype, ALL_COLUMNS[name].dtype)
    ]
    if problems:
        raise pl.exceptions.SchemaError(f"The photo table doesn't match its schema: {', '.join(problems)}.")


def _is_compatible(actual: pl.DataType, declared: type[pl.DataType]) -> bool:
    """Return whether two types agree. Numbers may have any width, and a column of nulls may have no type."""
    both_integers = actual.is_integer() and declared.is_integer()
    both_floats = actual.is_float() and declared.is_float()
    return both_integers or both_floats or actual.base_type() in (declared, pl.Null)


def column_types(names: Iterable[str]) -> dict[str, type[pl.DataType]]:
    """Return the declared types of the named columns, as a schema for Polars."""
    return {name: ALL_COLUMNS[name].dtype for name in names}


@dataclass(frozen=True)
class Source:
    """The files that one source offers, whether or not they are usable photos.

    `location` is the source's absolute path or URL, or a name made up for a source in memory. `files` is a photo table
    with `LISTED_COLUMNS` and any fields. `notes` tell the user how the source was interpreted.
    """

    location: str
    files: pl.DataFrame
    notes: Sequence[str] = field(default_factory=list)
    table: pl.DataFrame | None = None  # The user's table, if the source is one. `rows` counts its rows from 1.

    def __post_init__(self) -> None:
        check_columns(self.files, LISTED_COLUMNS)


def concat_photo_tables(*tables: Table) -> Table:
    """Stack tables into one that has `LISTED_COLUMNS`. Missing values are null, and a missing status is `used`."""
    frame_type = type(tables[0]) if tables else pl.DataFrame
    frames: list[Any] = [frame_type(schema=column_types(LISTED_COLUMNS)), *tables]
    stacked: Table = pl.concat(frames, how="diagonal_relaxed")
    return stacked.with_columns(pl.col("status").fill_null("used"))


def exclude(files: Table, condition: pl.Expr, reason: str | pl.Expr, status: str = "skipped") -> Table:
    """Give a status and a reason to the used rows that meet a condition. Excluded rows keep their first reason."""
    newly_excluded = pl.when(IS_USED & condition)
    return files.with_columns(
        status=newly_excluded.then(pl.lit(status)).otherwise("status"),
        reason=newly_excluded.then(pl.lit(reason) if isinstance(reason, str) else reason).otherwise("reason"),
    )


def agreed_value(columns: pl.Expr) -> pl.Expr:
    """Return an aggregation for the value that a group's rows agree on, ignoring nulls, or null if they disagree."""
    values = columns.drop_nulls()
    return pl.when(values.n_unique() == 1).then(values.first()).name.keep()


def field_names(files: AnyTable) -> list[str]:
    """Return the names of the user's columns, without their prefix."""
    return [name.removeprefix(FIELD_PREFIX) for name in files.collect_schema() if name.startswith(FIELD_PREFIX)]


def field_column(files: AnyTable, name: str, option: str) -> str:
    """Return the column that holds the field `name`, however it is spelled. `option` is named in the error."""
    fields = field_names(files)
    if (match := match_field(name, fields)) is None:
        hint = f"The fields are: {abbreviate_list(fields, 30)}." if fields else "Fields come from a table or --pattern."
        raise DatasetError(f"{option}: the photos have no field {name!r}. {hint}")
    return FIELD_PREFIX + match


def align_field_names(files: Table, reference: AnyTable) -> Table:
    """Rename each field of `files` to the spelling that `reference` has for it, such as `Brand` to `brand`."""
    known = field_names(reference)
    matches = {name: match_field(name, known) for name in field_names(files)}
    return files.rename({FIELD_PREFIX + name: FIELD_PREFIX + match for name, match in matches.items() if match})


def label_source_column_name(files: AnyTable) -> str:
    """Return the name of the column that says who gave each label, whether or not the table has it yet."""
    return FIELD_PREFIX + (match_field(LABEL_SOURCE_FIELD, field_names(files)) or LABEL_SOURCE_FIELD)


def set_label_source(files: Table, condition: pl.Expr, source: str) -> Table:
    """Record `source` as the giver of the labels that meet a condition. If none does, no column is added."""
    if not has_rows(files.lazy().filter(condition)):
        return files
    column = label_source_column_name(files)
    previous = pl.col(column) if column in files.collect_schema() else None
    return files.with_columns(pl.when(condition).then(pl.lit(source)).otherwise(previous).alias(column))


class NoPhotosError(DatasetError):
    """Every row of a photo table is excluded. The attribute `files` holds the table, with the reasons."""

    def __init__(self, files: pl.DataFrame) -> None:
        self.files = files
        first = files.sort(pl.col("status") != "failed", maintain_order=True).row(0, named=True)
        super().__init__(f"None of the photos can be used. The first, {first['path']}: {first['reason']}.")


def require_photos(files: AnyTable) -> None:
    """Raise `NoPhotosError` unless at least one row is used."""
    if not has_rows(files.lazy().filter(IS_USED)):
        raise NoPhotosError(files.lazy().collect())

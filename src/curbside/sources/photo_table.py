"""The table of files that every kind of source is read into."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from curbside.errors import DatasetError
from curbside.formatting import abbreviate_list
from curbside.names import match_field

FIELD_PREFIX = "field:"  # before the name of each of the user's columns, so that none collides with ours
CORRECTION_PREFIX = "correction:"  # before the name of each triage task, in a dataset that holds a person's corrections
LABEL_SOURCE_FIELD = "label_source"  # the field that says who gave each label
BOX_COLUMNS = ["x1", "y1", "x2", "y2"]
SCHEMA: dict[str, type[pl.DataType]] = {
    "path": pl.String,  # absolute
    "status": pl.String,  # used, skipped or failed
    "reason": pl.String,  # on a used photo: why it has no fields, should it then lack a label
    "class_folder": pl.String,
    "subfolder": pl.String,
    "given_split": pl.String,
    "rows": pl.String,  # each table row that names it, and its place in that row, as in `3:0 17:2`
    "url": pl.String,  # where it was downloaded from
    "cropped": pl.Boolean,  # cut out by triage already, as in a pack
    **dict.fromkeys(BOX_COLUMNS, pl.Float64),  # as given: pixels of the upright photo, or shares of it
}
IS_USED = pl.col("status") == "used"
SEVERAL_OBJECTS = "its rows describe objects of different classes"  # the `reason` of a photo with a row for each
URL = r"(?i)^https?://"
IS_URL = pl.col("path").str.contains(URL)
PACK_TABLE = "curbside-pack.parquet"


@dataclass(frozen=True)
class Source:
    """Every file that a source offers: the columns of `SCHEMA`, then the user's fields as text."""

    location: str
    files: pl.DataFrame
    notes: Sequence[str] = field(default_factory=list)


def concat_photo_tables(*parts: pl.DataFrame) -> pl.DataFrame:
    """Stack tables that each have some of the columns."""
    files = pl.concat([pl.DataFrame(schema=SCHEMA), *parts], how="diagonal_relaxed")
    return files.with_columns(pl.col("status").fill_null("used"))


def exclude(files: pl.DataFrame, which: pl.Expr, reason: str | pl.Expr, status: str = "skipped") -> pl.DataFrame:
    """Stop using some photos. Those that are out already keep their first reason."""
    chosen = pl.when(IS_USED & which)
    return files.with_columns(
        status=chosen.then(pl.lit(status)).otherwise("status"),
        reason=chosen.then(pl.lit(reason) if isinstance(reason, str) else reason).otherwise("reason"),
    )


def field_names(files: pl.DataFrame) -> list[str]:
    return [name.removeprefix(FIELD_PREFIX) for name in files.columns if name.startswith(FIELD_PREFIX)]


def field_column(files: pl.DataFrame, name: str, option: str) -> str:
    """The column of the field that the user named in an option."""
    fields = field_names(files)
    match = match_field(name, fields)
    if match is None:
        known = (
            f"The fields are: {abbreviate_list(fields, 30)}." if fields else "Fields come from a table or --pattern."
        )
        raise DatasetError(f"{option}: the photos have no field {name!r}. {known}")
    return FIELD_PREFIX + match


def label_source_column_name(files: pl.DataFrame) -> str:
    """The column that says who gave each label, whether or not the table has it yet."""
    return FIELD_PREFIX + (match_field(LABEL_SOURCE_FIELD, field_names(files)) or LABEL_SOURCE_FIELD)


def set_label_source(files: pl.DataFrame, which: pl.Expr, source: str) -> pl.DataFrame:
    """Record who gave the labels of some photos."""
    if not files.select(which.any()).item():
        return files
    column = label_source_column_name(files)
    stated = pl.col(column) if column in files.columns else None
    return files.with_columns(pl.when(which).then(pl.lit(source)).otherwise(stated).alias(column))


class NoPhotosError(DatasetError):
    def __init__(self, files: pl.DataFrame) -> None:
        self.files = files
        first = files.sort(pl.col("status") != "failed", maintain_order=True).row(0, named=True)
        super().__init__(f"None of the photos can be used. The first, {first['path']}: {first['reason']}.")


def require_photos(files: pl.DataFrame) -> None:
    if files.filter(IS_USED).is_empty():
        raise NoPhotosError(files)

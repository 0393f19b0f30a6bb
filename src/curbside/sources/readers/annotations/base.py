"""What the parser of an annotation format is given, and what it returns."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from curbside.out_of_core.queries import collect_column
from curbside.out_of_core.text_columns import select_in_batches
from curbside.settings import Settings
from curbside.sources.compact import USED_PATHS
from curbside.sources.folders import NOT_A_PHOTO, file_stem, list_folder
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX, LABEL_SOURCE_FIELD
from curbside.sources.table_formats.cells import IMAGE_SUFFIX_PATTERN

LABEL = FIELD_PREFIX + "label"
LABEL_SOURCE = FIELD_PREFIX + LABEL_SOURCE_FIELD
STATED_SIZE = ["stated_width", "stated_height"]
# These folder names say what kind of file a folder holds, and nothing about which photos those are.
ANNOTATION_FOLDER = re.compile(r"(?i)labels?|annotations?|annots?|anns?|xmls?|devkit|imagesets")
PHOTO_FOLDER = re.compile(r"(?i)(jpeg)?images?|imgs?|photos")

# A parser gives a row for each object, or one row for a photo that has none. Any other column is a field.
ANNOTATION_SCHEMA: dict[str, type[pl.DataType]] = {
    "file": pl.String,  # The annotation file's absolute path.
    "name": pl.String,  # The photo, as the annotation names it. It may lack its suffix, or start with folders.
    "subset": pl.String,  # The tool's name for a part of the set, such as `val2017`. It may be the photo's folder.
    "given_split": pl.String,
    "reason": pl.String,  # Why the row isn't a sample.
    **dict.fromkeys(STATED_SIZE, pl.Float64),  # The size of the frame that a box in pixels was drawn in.
    **dict.fromkeys(BOX_COLUMNS, pl.Float64),
}
DAMAGED = "its annotation file is damaged"  # This starts a value of `reason`.
MAX_FIELDS = 500
MAX_SHARE = 1.5  # A box in shares of the photo may reach beyond it, but a larger number than this is in pixels.
_MAX_SNIFFED_FILES = 50

Box = tuple[float, float, float, float]
NO_BOX = (None, None, None, None)


@dataclass(frozen=True)
class AnnotationSource:
    """A file or folder that may hold annotations, and the folder in which its photos are looked for."""

    source: Path
    photo_folder: Path
    settings: Settings
    list_folder: Callable[[Path], pl.DataFrame] = list_folder
    given_photos: pl.Series | None = None  # If these are given, no other photos are looked for.

    @cached_property
    def listing(self) -> pl.DataFrame:
        """Every file below `photo_folder`."""
        return self.list_folder(self.photo_folder)

    @cached_property
    def photos(self) -> pl.Series:
        """The paths of the photos that the annotations may describe."""
        return collect_column(self.listing, USED_PATHS) if self.given_photos is None else self.given_photos

    @cached_property
    def files(self) -> pl.Series:
        """The paths of the source's files that aren't photos."""
        if not self.source.is_dir():
            return pl.Series("path", [str(self.source)])
        return collect_column(self.list_folder(self.source), pl.col("path").filter(pl.col("reason") == NOT_A_PHOTO))

    @cached_property
    def _photo_stems(self) -> pl.Series:
        return select_in_batches(self.photos.to_frame(), photo_stem(pl.col("path")).unique())

    def is_photo_name(self, names: pl.Series) -> pl.Series:
        """Return whether some photo has each name, ignoring folders, letter case and image suffixes."""
        return pl.select(photo_stem(pl.lit(names)).is_in(self._photo_stems.implode())).to_series()

    def is_named_after_photo(self, files: pl.Series) -> pl.Series:
        """Return whether some photo has each file's name, apart from the suffix."""
        return self.is_photo_name(pl.select(file_stem(pl.lit(files))).to_series())

    def files_ending_in(self, *suffixes: str) -> pl.Series:
        """Return the paths of the source's files that have one of the suffixes, in any letter case."""
        return self.files.filter(self.files.str.contains(f"(?i)({'|'.join(map(re.escape, suffixes))})$"))

    def documents(self, is_match: Callable[[str], bool], *suffixes: str) -> list[str]:
        """Return the files with one of the suffixes that `is_match` accepts, if it accepts any of the likeliest few.

        The likeliest to describe many photos are the topmost files that aren't named after a photo.
        """
        if len(files := self.files_ending_in(*suffixes)) < 2:  # Ranking one file would list its folder for nothing.
            return list(filter(is_match, files))
        order = [self.is_named_after_photo(files), files.str.count_matches(os.sep, literal=True)]
        files = pl.select(pl.lit(files).sort_by(order, maintain_order=True)).to_series()
        return list(filter(is_match, files)) if any(map(is_match, files[:_MAX_SNIFFED_FILES])) else []


@dataclass(frozen=True)
class Annotations:
    """The rows that a parser has read, before they are matched to photos.

    `rows` follows `ANNOTATION_SCHEMA`. A parser that has found the photos itself adds `path`. `split_lists` has `file`,
    `name` and `given_split` for each line of the lists of a split's photos. `split_folders` maps folders to splits.
    """

    rows: pl.DataFrame
    notes: Sequence[str] = ()
    split_lists: pl.DataFrame | None = None
    split_folders: dict[str, str] = field(default_factory=dict)
    only_listed: bool = False  # Whether a photo outside those lists and folders is no part of the set.
    classes: Sequence[str] = ()  # These are the classes that the export declares, whether or not it uses them.
    table: pl.DataFrame | None = None  # This becomes `Source.table`.


class Format(NamedTuple):
    """One annotation format. `find` returns its files in an export, quickly, and `parse` reads those."""

    name: str
    find: Callable[[AnnotationSource], list[str]]
    parse: Callable[[list[str], AnnotationSource], Annotations]


def annotation_rows(*tables: pl.DataFrame) -> pl.DataFrame:
    """Stack tables into one that has every column of `ANNOTATION_SCHEMA`."""
    return pl.concat([pl.DataFrame(schema=ANNOTATION_SCHEMA), *tables], how="diagonal_relaxed")


def table_of(rows: Sequence[Sequence[Any]], columns: Iterable[str]) -> pl.DataFrame:
    """Return a table of tuples. A column has its type in `ANNOTATION_SCHEMA`, or else holds text."""
    schema = {name: ANNOTATION_SCHEMA.get(name, pl.String) for name in columns}
    return pl.DataFrame(rows, schema=schema, orient="row")


def with_fields(table: pl.DataFrame, fields: Sequence[dict[str, Any]]) -> pl.DataFrame:
    """Add a dictionary of fields to each row of a table. A field that the table has already is left as it is."""
    columns = (column.alias(FIELD_PREFIX + column.name) for column in text_columns(fields))
    return table.with_columns(column for column in columns if column.name not in table.columns)


def text_columns(records: Sequence[dict[str, Any]]) -> list[pl.Series]:
    """Return a column of text for each key that some record has."""
    names = dict.fromkeys(name for record in records for name in record)
    if len(names) > MAX_FIELDS:
        raise ValueError(f"it has over {MAX_FIELDS} attributes")
    return [pl.Series(name, [_as_text(record.get(name)) for record in records], pl.String) for name in names]


def _as_text(value: Any) -> str | None:
    return None if value is None else str(value).strip() or None


def photo_stem(names: pl.Expr) -> pl.Expr:
    """Return an expression for each photo's name in lower case, without its folder and any image suffix."""
    name = names.str.replace_all("\\", "/", literal=True).str.split("/").list.last()
    return name.str.to_lowercase().str.replace(IMAGE_SUFFIX_PATTERN + "$", "")

"""The search for the tables inside a folder, and the join of each one to the folder's photos."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import pluralise
from curbside.names import match_field, normalise_name
from curbside.settings import Settings
from curbside.sources.class_folders import IS_MANIFEST
from curbside.sources.columns import has_gtsrb_columns
from curbside.sources.folder_names import find_split_word
from curbside.sources.folders import NOT_A_PHOTO, file_stem
from curbside.sources.id_match import NoPhotosInTableError
from curbside.sources.join import NO_ROW, join_table_to_photos
from curbside.sources.label_fields import default_label_field
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, concat_photo_tables, field_names
from curbside.sources.tables import TABLE_SUFFIXES, read_table_with_notes
from curbside.storage import absolute_path

# Hugging Face and Roboflow give their tables these names, and GTSRB's are `GT-*.csv`.
_STANDARD_NAME = r"(?i)metadata\.(csv|jsonl|parquet)|_(classes|annotations)\.csv"
_GTSRB_NAME = r"gt-.*\.csv"
_LABEL_TABLE_NAME = r"(?i)label|annot|ground.?truth|metadata|solution"
_OUTPUT_NAME = r"(?i)submission|predict|preds"
_OUTPUT_COLUMN = r"(?i)(^|_)confidence$|^predict"
_MAX_DEPTH = 3  # Only tables with a standard name are looked for below this many levels.
_MAX_TABLES_PER_LEVEL = 30  # More files than this in one level are taken to describe a photo or a listing each.


@dataclass
class FolderTable:
    """A table in a folder. `problem` is the reason that it isn't used, as a clause that follows "because"."""

    file: Path
    name: str  # This is its path within the source.
    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    joined: pl.DataFrame = field(default_factory=lambda: concat_photo_tables(pl.DataFrame()))
    notes: list[str] = field(default_factory=list)
    label: str | None = None  # This is the column of `joined` that would give the labels.
    has_requested_label: bool = False
    problem: str | None = None

    @property
    def photos(self) -> pl.DataFrame:
        """The rows of `joined` for the photos that the table describes."""
        return self.joined.filter(IS_USED, pl.col("reason").ne_missing(NO_ROW))

    @property
    def split(self) -> str | None:
        """The split that the file is named after, as `train.csv` is."""
        word = find_split_word(self.file.stem)
        return word.split if word else None

    @property
    def is_standard(self) -> bool:
        """Whether the table belongs to a format in which it always describes the photos beside it."""
        return bool(re.fullmatch(_STANDARD_NAME, self.file.name)) or has_gtsrb_columns(self.table)

    @property
    def is_named_for_labels(self) -> bool:
        """Whether the file's name suggests labels, as `labels.csv` and `train.txt` do."""
        return self.is_standard or self.split is not None or bool(re.search(_LABEL_TABLE_NAME, self.file.stem))

    def describe_problem(self) -> str:
        """Return the sentence that tells the user why the table isn't used."""
        return f"{self.name} gives no labels, because {self.problem}"


def find_tables(folder: Path, listing: pl.DataFrame) -> list[Path]:
    """Return the files in a folder that may be tables of labels, which excludes those named after one photo."""
    is_table = pl.col("path").str.contains(f"(?i)({'|'.join(map(re.escape, TABLE_SUFFIXES))})$")
    tables = listing.filter(is_table, ~IS_MANIFEST, reason=NOT_A_PHOTO).select("path", stem=file_stem(pl.col("path")))
    if tables.is_empty():
        return []
    photo_stems = listing.filter(IS_USED).select(stem=file_stem(pl.col("path")))
    paths = tables.join(photo_stems, on="stem", how="anti", maintain_order="left")["path"].to_list()
    per_level = Counter(path.count(os.sep) for path in paths)
    deepest = str(folder).count(os.sep) + _MAX_DEPTH
    return [
        Path(path)
        for path in paths
        if re.fullmatch(f"{_STANDARD_NAME}|{_GTSRB_NAME}", os.path.basename(path))
        or (path.count(os.sep) <= deepest and per_level[path.count(os.sep)] <= _MAX_TABLES_PER_LEVEL)
    ]


def read_folder_table(file: Path, folder: Path, files: pl.DataFrame, settings: Settings) -> FolderTable:
    """Read a table and join it to `files`, which is the listing of `folder` with the roles of its folders.

    Nothing is raised, because a folder may hold any number of files that have nothing to do with its photos.
    """
    found = FolderTable(file, os.path.relpath(file, folder))
    try:
        found.table, found.notes = read_table_with_notes(file, settings.encoding)
        if found.split and found.table.width == 1 and re.search(r"[/\d]", first_line := found.table.columns[0]):
            # A list of ids such as `audi/0412` has no header, but without a suffix its first line looks like one.
            found.table = pl.DataFrame({"id": [first_line, *found.table.to_series()]})
        # The label may be a formula such as `model+year/5`, in which case its first field is looked for too.
        requested = [settings.label, re.split("[+:/]", settings.label)[0]] if settings.label else []
        found.has_requested_label = any(match_field(name, found.table.columns) for name in requested)
        is_output = re.search(_OUTPUT_NAME, file.stem) or any(
            re.search(_OUTPUT_COLUMN, name) for name in found.table.columns
        )
        if "submission" in normalise_name(file.stem) or (
            is_output and not (found.has_requested_label or found.is_standard)
        ):
            found.problem = "it looks like a model's predictions."
            return found
        _join_nearest_photos(found, folder, files, settings)
    except SourceError as error:
        found.problem = f"of this error: {error}"
        return found
    fields = field_names(found.joined)
    label = next(filter(None, (match_field(name, fields) for name in requested)), None) or default_label_field(
        found.photos
    )
    found.label = FIELD_PREFIX + label if label else None
    return found


def _join_nearest_photos(found: FolderTable, folder: Path, files: pl.DataFrame, settings: Settings) -> None:
    """Join a table to the photos below `--photos`, its own folder or the source's, whichever matches first."""
    # File names often restart in each split, so `train.csv` is matched only to the photos of that split, if any.
    in_split = files.filter(IS_USED, pl.col("given_split") == found.split) if found.split else files.clear()
    candidates = in_split if len(in_split) else files.filter(IS_USED)
    requested_folders = [absolute_path(settings.photos)] if settings.photos else []
    problem = "none of its rows matches a photo in the folder."
    for base in dict.fromkeys([*requested_folders, found.file.parent, folder]):
        listing = candidates.filter(pl.col("path").str.starts_with(os.path.join(base, "")))
        if listing.is_empty():
            continue
        try:
            joined, notes = join_table_to_photos(
                found.table, str(found.file), base, settings, concat_photo_tables(listing.select("path"))
            )
        except NoPhotosInTableError as error:
            problem = f"it can't be joined to the photos. {error}"
            continue
        described = joined.filter(IS_USED, pl.col("reason").ne_missing(NO_ROW))["path"].unique()
        absent = described.filter(~described.is_in(files.filter(IS_USED)["path"].implode())).sort()
        matched_count = len(described) - len(absent)
        if len(absent) and not (found.has_requested_label or found.is_standard):
            # The user asked for the folder's photos, so a table that happens to be in it adds no files or downloads.
            joined = joined.filter(~IS_USED | ~pl.col("path").is_in(absent.implode()))
            notes.append(
                f"{found.name} names {pluralise(len(absent), 'photo')} not in the folder, such as {absent[0]}."
            )
        # A table of something else, such as the class names, may match a few numbered photos by chance.
        if matched_count > (0 if found.is_named_for_labels or found.has_requested_label else len(listing) / 2):
            found.joined, found.notes = joined, [*found.notes, *notes]
            return
        if matched_count:
            found.problem = (
                f"it describes only {matched_count:,} of the photos. To use it, name its column with --label."
            )
            return
    found.problem = problem

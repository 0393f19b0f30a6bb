"""The search for the tables inside a folder, and the join of each one to the folder's photos."""

import os
import re
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import pluralise
from curbside.names import match_field, normalise_name
from curbside.out_of_core.batches import iter_batches
from curbside.out_of_core.positions import mark_rows
from curbside.out_of_core.queries import collect_column
from curbside.out_of_core.search import find_positions, sort_by_path
from curbside.out_of_core.text_columns import select_in_batches
from curbside.progress import Progress
from curbside.settings import Settings
from curbside.sources.class_folders import IS_MANIFEST
from curbside.sources.columns import has_gtsrb_columns
from curbside.sources.compact import USED_PATHS, compact_photo_tables
from curbside.sources.folder_names import parse_split_name
from curbside.sources.folders import NOT_A_PHOTO, file_stem
from curbside.sources.id_match import NoPhotosInTableError
from curbside.sources.join import NO_ROW, join_table_to_photos
from curbside.sources.label_fields import find_label_column, requested_field_names
from curbside.sources.name_collisions import find_table_split
from curbside.sources.photo_table import IS_USED
from curbside.sources.tables import TABLE_SUFFIXES, read_table, read_table_with_notes
from curbside.storage import absolute_path

# Hugging Face and Roboflow give their tables these names, and GTSRB's are `GT-*.csv`.
_STANDARD_NAME = r"(?i)metadata\.(csv|jsonl|parquet)|_(classes|annotations)\.csv"
_GTSRB_NAME = r"gt-.*\.csv"
# In the format of CUB-200 and NABirds, the second of these files numbers the photos that the first refers to.
_CUB_SPLIT, _CUB_PATHS = "train_test_split.txt", "images.txt"
_LABEL_TABLE_NAME = r"(?i)label|annot|ground.?truth|metadata|solution|answers"
_OUTPUT_NAME = r"(?i)submission|predict|preds"
_OUTPUT_COLUMN = r"(?i)(^|_)confidence$|^predict"
# A scraper's table of true labels may have these names too, so they count against a table only beside class folders.
_POSSIBLE_OUTPUT_NAME = r"(?i)result|output|inference|(^|[\W_])(out|pred|scores?|old|backup|bak)($|[\W_\d])"
_POSSIBLE_OUTPUT_COLUMN = r"(?i)(^|[\W_])(conf|pred|probs?|probability|score|logits?)($|[\W_\d])"
_MAX_DEPTH = 3  # Only tables with a standard name, or with just a split's name, are looked for below this many levels.
_MAX_TABLES_PER_LEVEL = 30  # More files than this in one level are taken to describe a photo or a listing each.
_IS_DESCRIBED = IS_USED & pl.col("reason").ne_missing(NO_ROW)


@dataclass
class FolderTable:
    """A table in a folder. `problem` is the reason that it isn't used, as a clause that follows "because"."""

    file: Path
    name: str  # This is its path within the source.
    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    joined: pl.DataFrame = field(default_factory=pl.DataFrame)
    photos: pl.DataFrame = field(default_factory=pl.DataFrame)  # These rows of `joined` are the photos it describes.
    notes: list[str] = field(default_factory=list)
    label: str | None = None  # This is the column of `joined` that would give the labels.
    has_requested_label: bool = False
    problem: str | None = None

    @cached_property
    def split(self) -> str | None:
        """The split that the file is named after, as `train.csv` is."""
        return find_table_split(self.file)

    @property
    def is_standard(self) -> bool:
        """Whether the table belongs to a format in which it always describes the photos beside it."""
        return bool(re.fullmatch(_STANDARD_NAME, self.file.name)) or has_gtsrb_columns(self.table)

    @property
    def is_named_for_labels(self) -> bool:
        """Whether the file's name suggests labels, as `labels.csv` and `train.txt` do."""
        return self.is_standard or self.split is not None or bool(re.search(_LABEL_TABLE_NAME, self.file.stem))

    @property
    def may_be_output(self) -> bool:
        """Whether the file's name or columns suggest a model's answers or an old copy, as `results.csv` does."""
        has_scores = any(re.search(_POSSIBLE_OUTPUT_COLUMN, name) for name in self.table.columns)
        return bool(re.search(_POSSIBLE_OUTPUT_NAME, self.file.stem)) or (has_scores and not self.is_named_for_labels)

    def describe_problem(self) -> str:
        """Return the sentence that tells the user why the table isn't used."""
        return f"{self.name} gives no labels, because {self.problem}"


class _PhotoIndex:
    """The paths of a folder's photos, sorted so that each table's candidates are found without reading them all."""

    def __init__(self, files: pl.DataFrame) -> None:
        self._files = sort_by_path(files.select("path", "status", "given_split"))
        self.paths = self._files.select(USED_PATHS).to_series().rechunk().set_sorted()
        self._by_split: dict[str | None, pl.Series] = {None: self.paths}

    def list_below(self, folder: Path, split: str | None) -> pl.Series:
        """Return the photos below `folder`. If the source has photos in `split`, only those are returned."""
        if split not in self._by_split:
            is_in_split = IS_USED & (pl.col("given_split") == split)
            in_split = self._files.select(pl.col("path").filter(is_in_split)).to_series().rechunk()
            self._by_split[split] = in_split if len(in_split) else self.paths
        paths, prefix = self._by_split[split], os.path.join(folder, "")
        start, end = paths.search_sorted(pl.Series([prefix, prefix + chr(sys.maxunicode)]), side="left")
        return paths.slice(start, end - start)


def read_folder_tables(folder: Path, files: pl.DataFrame, settings: Settings, progress: Progress) -> list[FolderTable]:
    """Read each table in a folder and join it to `files`, which is the folder's listing with the roles of its folders.

    Nothing is raised, because a folder may hold any number of files that have nothing to do with its photos.
    """
    if not (table_files := _find_tables(folder, files)):
        return []
    index = _PhotoIndex(files)
    return [_read_folder_table(file, folder, index, settings, progress) for file in table_files]


def _find_tables(folder: Path, listing: pl.DataFrame) -> list[Path]:
    """Return the files in a folder that may be tables of labels, which excludes those named after one photo."""
    is_table = pl.col("path").str.contains(f"(?i)({'|'.join(map(re.escape, TABLE_SUFFIXES))})$")
    tables = listing.select(pl.col("path").filter(pl.col("reason") == NOT_A_PHOTO, is_table, ~IS_MANIFEST))
    if tables.is_empty():
        return []
    stem = file_stem(pl.col("path"))
    stems = select_in_batches(tables, stem)
    distinct_stems = stems.unique().sort()
    photos = listing.select(USED_PATHS)
    named = pl.concat(find_positions(batch.select(stem).to_series(), distinct_stems) for batch in iter_batches(photos))
    paths = tables["path"].filter(~mark_rows(len(distinct_stems), named).gather(find_positions(stems, distinct_stems)))
    per_level = dict(paths.str.count_matches(os.sep, literal=True).value_counts().iter_rows())
    deepest = str(folder).count(os.sep) + _MAX_DEPTH
    return [
        Path(path)
        for path in paths
        if re.fullmatch(f"{_STANDARD_NAME}|{_GTSRB_NAME}", os.path.basename(path))
        or (
            per_level[path.count(os.sep)] <= _MAX_TABLES_PER_LEVEL
            and (path.count(os.sep) <= deepest or parse_split_name(Path(path).stem))
        )
    ]


def _read_folder_table(
    file: Path, folder: Path, index: _PhotoIndex, settings: Settings, progress: Progress
) -> FolderTable:
    entry = FolderTable(file, os.path.relpath(file, folder))
    try:
        entry.table, entry.notes = read_table_with_notes(file, settings.encoding)
        if entry.split and entry.table.width == 1 and re.search(r"[/\d]", first_line := entry.table.columns[0]):
            # A list of ids such as `audi/0412` has no header, but without a suffix its first line looks like one.
            entry.table = pl.DataFrame({"id": [first_line, *entry.table.to_series()]})
        if file.name == _CUB_SPLIT and (paths_file := file.with_name(_CUB_PATHS)).is_file():
            entry.table = _join_cub_split(entry.table, read_table(paths_file))
        requested = requested_field_names(settings.label)
        entry.has_requested_label = any(match_field(name, entry.table.columns) for name in requested)
        is_output = re.search(_OUTPUT_NAME, file.stem) or any(
            re.search(_OUTPUT_COLUMN, name) for name in entry.table.columns
        )
        if "submission" in normalise_name(file.stem) or (
            is_output and not (entry.has_requested_label or entry.is_standard)
        ):
            entry.problem = "it looks like a model's predictions."
            return entry
        _join_nearest_photos(entry, folder, index, settings, progress)
    except SourceError as error:
        entry.problem = f"of this error: {error}"
    if not entry.problem:
        entry.label = find_label_column(entry.photos, settings.label)
    return entry


def _join_cub_split(flags: pl.DataFrame, paths: pl.DataFrame) -> pl.DataFrame:
    """Return a table of paths and splits, from tables that give each photo's number a flag for training and a path."""
    if flags.width != 2:
        return flags
    splits = flags.select(number=pl.nth(0), split=pl.nth(1).replace_strict({"1": "train", "0": "test"}, default=None))
    lines = pl.concat_str(pl.all(), separator=" ")
    numbered = paths.select(lines.str.extract_groups(r"^(?<number>\S+) (?<path>.+)").struct.unnest())
    return numbered.join(splits, on="number", maintain_order="left").drop("number")


def _join_nearest_photos(
    entry: FolderTable, folder: Path, index: _PhotoIndex, settings: Settings, progress: Progress
) -> None:
    """Join a table to the photos below `--photos`, its own folder or the source's, whichever matches first."""
    requested_folders = [absolute_path(settings.photos)] if settings.photos else []
    problem = "none of its rows matches a photo in the folder."
    for base in dict.fromkeys([*requested_folders, entry.file.parent, folder]):
        # File names often restart in each split, so `train.csv` is matched only to the photos of that split, if any.
        if (candidates := index.list_below(base, entry.split)).is_empty():
            continue
        listing = compact_photo_tables(candidates.to_frame())
        try:
            joined, notes = join_table_to_photos(entry.table, str(entry.file), base, settings, listing, progress)
        except NoPhotosInTableError as error:
            problem = f"it can't be joined to the photos. {error}"
            continue
        described = collect_column(joined, pl.col("path").filter(_IS_DESCRIBED))
        positions = find_positions(described, index.paths)
        absent = described.filter(positions.is_null()).unique().sort()
        matched_count = positions.drop_nulls().n_unique()
        if len(absent) and not (entry.has_requested_label or entry.is_standard):
            # The user asked for the folder's photos, so a table that happens to be in it adds no files or downloads.
            joined = joined.filter(~IS_USED | ~pl.col("path").is_in(absent.implode()))
            notes.append(
                f"{entry.name} names {pluralise(len(absent), 'photo')} not in the folder, such as {absent[0]}."
            )
        # A table of something else, such as the class names, may match a few numbered photos by chance.
        if matched_count > (0 if entry.is_named_for_labels or entry.has_requested_label else len(listing) / 2):
            entry.joined, entry.photos, entry.notes = joined, joined.filter(_IS_DESCRIBED), [*entry.notes, *notes]
            return
        if matched_count:
            entry.problem = (
                f"it describes only {matched_count:,} of the photos. To use it, name its column with --label."
            )
            return
    entry.problem = problem

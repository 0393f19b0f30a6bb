"""What the readers of shards share: finding a source's shards, and turning their samples into a photo table."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import pluralise
from curbside.names import match_field
from curbside.sources.box_columns import find_box
from curbside.sources.columns import describe_columns, to_photo_columns
from curbside.sources.folder_names import parse_split_name
from curbside.sources.folders import NOT_A_PHOTO
from curbside.sources.label_fields import default_label_field
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, Source, concat_photo_tables
from curbside.sources.readers.base import ReadRequest
from curbside.sources.tables import read_table
from curbside.storage import fingerprint

# A reader describes a shard by a table of samples. It has the user's columns as text, and these, whose names no user's
# column has: the photo's original name, its position in the shard, its file, and why it is missing if it is.
NAME, INDEX, STORED_PATH, FAILURE = "curbside:name", "curbside:index", "curbside:path", "curbside:failure"
_MAX_LOOSE_PHOTOS = 10  # A repository may have a few pictures for its README.
_SHARD_FOLDER = r"(?i)(^|/)(shard|part|chunk|batch)[-_]?\d+/"
_MIN_PHOTOS_PER_CAPTION = 4
# These fields only say where a photo came from, so they are no rivals for its label.
_SHARD_FIELDS = ("shard", "shard_row", "key", "original_path", "original_width", "original_height")
_USER_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")


def candidate_files(request: ReadRequest, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the source's files that have one of the suffixes, unless it is a folder or list of other things."""
    if request.is_folder:
        if request.listing.select(IS_USED.sum()).item() > _MAX_LOOSE_PHOTOS:
            return []
        others = request.listing.filter(reason=NOT_A_PHOTO)["path"]
        return [Path(path) for path in others if path.lower().endswith(suffixes)]
    paths = request.source if isinstance(request.source, list) else [request.source]
    if all(isinstance(path, str | Path) and str(path).lower().endswith(suffixes) for path in paths):
        return [Path(os.path.abspath(path)) for path in paths]
    return []


def replace_class_indices(indices: pl.Series, names: Sequence[str] | None, file: Path) -> pl.Series:
    """Return a column of class indices as text, or as their names if those are known. The index -1 means no label."""
    labels = indices.cast(pl.String).replace("-1", None)
    if names is None:
        return labels
    by_index = {str(index): name for index, name in enumerate(names)}
    if unknown := set(labels.drop_nulls().unique()) - by_index.keys():
        raise SourceError(f"{file}: {indices.name!r} holds {min(unknown)}, but only {len(names)} classes have names.")
    return labels.replace(by_index)


def stack_shards(request: ReadRequest, shards: Mapping[Path, pl.DataFrame]) -> tuple[pl.DataFrame, list[str]]:
    """Return the samples of all shards, with the column `shard`, and with `split` if the shards' names give one."""
    root = _common_folder(request, list(shards))
    names = [file.relative_to(root).as_posix() for file in shards]
    splits = [next(filter(None, map(parse_split_name, reversed(re.split(r"[\W_\d]+", name)))), None) for name in names]
    has_splits = "train" in splits and bool({"test", "validation"} & set(splits))
    tables = []
    for table, name, split in zip(shards.values(), names, splits, strict=True):
        # A folder that is named after its shard says nothing about the photos in it.
        own_folder = rf"(^|/){pl.escape_regex(Path(name).name.partition('.')[0])}/"
        if re.search(r"\d{3}", Path(name).name):
            table = table.with_columns(pl.col(NAME).str.replace(own_folder, "$1"))
        if "shard" not in table.columns:
            table = table.with_columns(shard=pl.lit(name))
        tables.append(table.with_columns(split=pl.lit(split, pl.String)) if has_splits else table)
    notes = ["The field 'split' comes from the shards' names."] if has_splits else []
    if request.is_folder and any(file.is_file() for file in shards) and len(loose := request.listing.filter(IS_USED)):
        notes.append(f"Only the shards are read, and not the {pluralise(len(loose), 'picture')} beside them.")
    return pl.concat(tables, how="diagonal_relaxed"), notes


def to_source(
    request: ReadRequest,
    shards: Sequence[Path],
    samples: pl.DataFrame,
    notes: Sequence[str],
    class_column: str | None = None,
    boxes: pl.DataFrame | None = None,
) -> Source:
    """Return the source for `stack_shards`' samples.

    `class_column` is the one that the format declares to hold classes. `boxes` has each box's columns of the photo
    table, and the `row` of its sample, from 1.

    Until `read_source` has found the folders' roles, `path` is the photo's original name below the source's folder.
    So class folders in those names count, and the folders of shards and chunks don't.
    """
    root = _common_folder(request, shards)
    location = f"Shards {fingerprint(shards)} in {root}" if isinstance(request.source, list) else str(request.source)
    if samples.is_empty():
        raise SourceError(f"{location} has no samples.")
    if samples[STORED_PATH].drop_nulls().is_duplicated().any() and not find_box(samples).names:
        # Nested records were given a row each, but only boxes are samples of their own.
        samples = samples.filter(pl.col(STORED_PATH).is_first_distinct() | pl.col(STORED_PATH).is_null())
    for file in sorted(root.iterdir()) if request.is_folder else []:
        if file.suffix.lower() in _USER_TABLE_SUFFIXES and not file.name.startswith((".", "~$")):
            samples, note = _join_user_table(samples, file)
            notes = [*notes, note]
    table = samples.drop(NAME, INDEX, STORED_PATH, FAILURE, strict=False)
    failure = pl.col(FAILURE) if FAILURE in samples.columns else pl.lit(None, pl.String)
    path = os.path.join(root, "") + pl.col(NAME).str.replace(_SHARD_FOLDER, "$1")
    files = samples.with_row_index("curbside:row", 1).select(
        pl.coalesce(STORED_PATH, path).alias(STORED_PATH),
        row="curbside:row",
        path=path,
        status=pl.when(failure.is_not_null()).then(pl.lit("failed")),
        reason=failure,
    )
    files = files.hstack(to_photo_columns(table))
    if boxes is not None:
        label = FIELD_PREFIX + "label"
        if boxes[label].count():
            files = files.rename({label: FIELD_PREFIX + "image_label"}, strict=False)
        else:
            boxes = boxes.drop(label)
        files = files.drop(set(boxes.columns) - {"row"}, strict=False)
        files = files.join(boxes, on="row", how="left", maintain_order="left_right")
    notes = [*notes, *describe_columns(table, "the shards")]
    files = concat_photo_tables(files.drop("row"))
    has_folders = samples[NAME].str.replace(_SHARD_FOLDER, "$1").str.contains("/").any()
    if not request.settings.label and (field := _find_label_field(files, class_column, has_folders)):
        files = files.with_columns(pl.col(FIELD_PREFIX + field).alias(FIELD_PREFIX + "label"))
        notes.append(f"The field 'label' is a copy of {field!r}.")
    return Source(location, files, notes)


def _join_user_table(samples: pl.DataFrame, file: Path) -> tuple[pl.DataFrame, str]:
    """Add the new columns of a table beside the shards, if it has a row for most of their URLs or keys."""
    try:
        table = read_table(file)
    except SourceError as error:
        return samples, f"{file.name} isn't used. {error}"
    for name in ("url", "key"):
        if name not in samples.columns or (column := match_field(name, table.columns)) is None:
            continue
        # Spreadsheets remove a key's leading zeros.
        rows = table.with_columns(pl.col(column).str.strip_chars_start("0").alias(INDEX)).drop_nulls(INDEX)
        rows = rows.drop(column, *samples.drop(INDEX, strict=False).columns, strict=False).unique()
        keyed = samples.with_columns(pl.col(name).str.strip_chars_start("0").alias(INDEX))
        restarts = name == "key" and keyed.select(INDEX, "shard").n_unique() > keyed[INDEX].n_unique()
        is_matched = keyed[INDEX].is_in(rows[INDEX].implode()).sum() > len(keyed) / 2
        if is_matched and not restarts and rows[INDEX].is_unique().all():
            joined = keyed.join(rows, INDEX, "left", maintain_order="left")
            return joined, f"Rows of {file.name} are joined to the shards by {column!r}."
    return samples, f"{file.name} isn't used, because it has no column 'url' or 'key' that identifies the samples."


def _find_label_field(files: pl.DataFrame, class_column: str | None, has_folders: bool) -> str | None:
    """Return the field that holds the classes, or None if there is none or if it would be chosen by its name anyway."""
    by_name = default_label_field(files)
    if by_name and (class_column is None or match_field(by_name, [class_column, "label", "class"])):
        return None
    if class_column or has_folders:
        return class_column
    if field := default_label_field(files.drop((FIELD_PREFIX + name for name in _SHARD_FIELDS), strict=False)):
        return field
    if FIELD_PREFIX + "caption" not in files.columns:
        return None
    caption_count = files[FIELD_PREFIX + "caption"].drop_nulls().n_unique()
    return "caption" if 1 < caption_count <= len(files) / _MIN_PHOTOS_PER_CAPTION else None


def _common_folder(request: ReadRequest, shards: Sequence[Path]) -> Path:
    return request.source if request.is_folder else Path(os.path.commonpath([file.parent for file in shards]))

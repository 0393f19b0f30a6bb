"""What the readers of shards share: finding a source's shards, and turning their samples into a photo table."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import pluralise
from curbside.names import match_field
from curbside.sources.columns import describe_columns, to_photo_columns
from curbside.sources.folders import NOT_A_PHOTO, parse_split_name
from curbside.sources.photo_table import IS_USED, Source, concat_photo_tables
from curbside.sources.readers.base import ReadRequest
from curbside.storage import fingerprint

# A reader describes a shard by a table of samples. It has the user's columns as text, and these, whose names no user's
# column has: the photo's original name, its file in the workspace, and why it is missing if it is.
NAME, STORED_PATH, FAILURE = "curbside:name", "curbside:path", "curbside:failure"
_MAX_LOOSE_PHOTOS = 10  # A repository may have a few pictures for its README.
_SHARD_FOLDER = r"(?i)(^|/)(shard|part|chunk|batch)[-_]?\d+/"
_MIN_PHOTOS_PER_CAPTION = 4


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


def with_default_label(samples: pl.DataFrame, column: str, request: ReadRequest) -> tuple[pl.DataFrame, list[str]]:
    """Copy a column to `label`, unless the samples have a label already or the user has chosen one."""
    has_label = any(match_field(name, samples.columns) for name in ("label", "class", "classid", "classname"))
    if has_label or request.settings.label:
        return samples, []
    return samples.with_columns(label=column), [f"The field 'label' is a copy of {column!r}."]


def to_source(
    request: ReadRequest,
    shards: Sequence[Path],
    samples: pl.DataFrame,
    notes: Sequence[str],
    boxes: pl.DataFrame | None = None,
) -> Source:
    """Return the source for `stack_shards`' samples. `boxes` has `row`, from 1, and each box's photo table columns.

    Until `read_source` has found the folders' roles, `path` is the photo's original name below the source's folder.
    So class folders in those names count, and the folders of shards and chunks don't.
    """
    root = _common_folder(request, shards)
    location = f"Shards {fingerprint(shards)} in {root}" if isinstance(request.source, list) else str(request.source)
    if samples.is_empty():
        raise SourceError(f"{location} has no samples.")
    if boxes is None and _captions_are_classes(samples):
        samples, label_notes = with_default_label(samples, "caption", request)
        notes = [*notes, *label_notes]
    table = samples.drop(NAME, STORED_PATH, FAILURE, strict=False)
    failure = pl.col(FAILURE) if FAILURE in samples.columns else pl.lit(None, pl.String)
    path = os.path.join(root, "") + pl.col(NAME).str.replace(_SHARD_FOLDER, "$1")
    files = samples.with_row_index("curbside:row", 1).select(
        pl.coalesce(STORED_PATH, path).alias(STORED_PATH),
        row="curbside:row",
        path=path,
        status=pl.when(failure.is_not_null()).then(pl.lit("failed")),
        reason=failure,
        rows=pl.format("{}:0", "curbside:row"),
    )
    files = files.hstack(to_photo_columns(table))
    if boxes is not None:
        files = files.drop(set(boxes.columns) - {"row"}, strict=False)
        files = files.join(boxes, on="row", how="left", maintain_order="left_right")
    notes = [*notes, *describe_columns(table, "the shards")]
    return Source(location, concat_photo_tables(files.drop("row")), notes, table)


def _captions_are_classes(samples: pl.DataFrame) -> bool:
    """Return whether captions repeat as class names do, in samples that have no class folders."""
    if "caption" not in samples.columns or samples[NAME].str.contains("/").any():
        return False
    return 1 < samples["caption"].drop_nulls().n_unique() <= len(samples) / _MIN_PHOTOS_PER_CAPTION


def _common_folder(request: ReadRequest, shards: Sequence[Path]) -> Path:
    return request.source if request.is_folder else Path(os.path.commonpath([file.parent for file in shards]))

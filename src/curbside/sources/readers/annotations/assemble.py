"""The steps that every annotation format shares: from a parser's rows to a photo table."""

import os
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list, pluralise
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX, concat_photo_tables
from curbside.sources.readers.annotations.base import DAMAGED, LABEL, Annotations, AnnotationSource
from curbside.sources.readers.annotations.matching import match_photos
from curbside.sources.readers.annotations.orientation import with_upright_boxes

_MAX_DAMAGED_SHARE = 0.1


class NoMatchError(SourceError):
    """None of the photos that the annotations describe was found."""


def assemble(annotations: Annotations, export: AnnotationSource) -> tuple[pl.DataFrame, list[str]]:
    """Return a photo table of the annotated photos, and notes. A photo that wasn't found has a failed row."""
    rows = annotations.rows.drop_nulls("name")
    root = Path(
        os.path.commonpath([export.source.parent if export.source.is_file() else export.source, export.photo_folder])
    )
    if "path" in rows.columns:
        rows = rows.with_columns(split_in_path=pl.lit(None, pl.String))
    else:
        rows = match_photos(rows, export.photos, root)
    is_damaged = pl.col("reason").str.starts_with(DAMAGED).fill_null(False)
    rows, unmatched = rows.drop_nulls("path"), rows.filter(pl.col("path").is_null())
    _refuse_if_mostly_damaged(rows if len(rows) else unmatched, is_damaged)
    if rows.is_empty():
        example = f", such as {unmatched['name'][0]}," if len(unmatched) else ""
        raise NoMatchError(
            f"The photos that {export.source} describes{example} aren't in {export.photo_folder}, or their names "
            "recur there. Annotations are matched by file name. Give the photos' folder with --photos."
        )
    rows = _with_splits(rows, annotations, root)
    rows, notes = with_upright_boxes(_with_ordered_corners(_drop_repeated_descriptions(rows)))
    for reason, count in (
        rows["reason"].str.replace(f"^({DAMAGED}).*", "$1").drop_nulls().value_counts(sort=True).rows()
    ):
        example = rows.filter(pl.col("reason").str.starts_with(reason))["file"][0]
        notes.append(f"Left out {pluralise(count, 'annotation')}, the first in {Path(example).name}: {reason}.")
    # A row that is left out stays only if its photo has no other, so that the photo is accounted for.
    rows = rows.filter(pl.col("reason").is_null() | pl.col("reason").is_not_null().all().over("path"))
    rows = rows.with_columns(status=pl.when(pl.col("reason").is_not_null()).then(pl.lit("skipped")))
    missing = unmatched.filter(~is_damaged).unique(["file", "name"], maintain_order=True)
    if len(missing):
        names = abbreviate_list(missing["name"].to_list(), 3)
        notes.append(f"{pluralise(len(missing), 'annotated photo')} can't be found, or told apart by name: {names}.")
    not_found = missing.select(
        path="file", status=pl.lit("skipped"), reason="its photo was not found: " + pl.col("name")
    )
    empty_fields = [
        column.name for column in rows if column.name.startswith(FIELD_PREFIX) and column.null_count() == len(rows)
    ]
    photos = rows.drop("file", "name", "subset", *empty_fields)
    return concat_photo_tables(photos, not_found), [*annotations.notes, *notes]


def _refuse_if_mostly_damaged(rows: pl.DataFrame, is_damaged: pl.Expr) -> None:
    damaged = rows.filter(is_damaged)
    if len(damaged) > _MAX_DAMAGED_SHARE * rows["file"].n_unique():
        cause = damaged["reason"][0].removeprefix(DAMAGED)
        raise SourceError(
            f"{pluralise(len(damaged), 'annotation file')} can't be read. The first, {damaged['file'][0]}{cause}."
        )


def _with_splits(rows: pl.DataFrame, annotations: Annotations, root: Path) -> pl.DataFrame:
    """Fill in `given_split` from the lists and folders that the export names, or else from the names in its paths."""
    stated = [pl.col("given_split")]
    if annotations.split_lists is not None:
        listed = match_photos(annotations.split_lists, rows["path"].unique(), root).drop_nulls("path")
        listed = listed.unique("path", keep="first")
        stated.append(
            pl.col("path").replace_strict(listed["path"], listed["given_split"], default=None, return_dtype=pl.String)
        )
    for folder, split in sorted(annotations.split_folders.items(), reverse=True):  # A subfolder precedes its parent.
        stated.append(pl.when(pl.col("path").str.starts_with(os.path.join(folder, ""))).then(pl.lit(split)))
    if annotations.only_listed:
        rows = rows.filter(pl.coalesce(stated).is_not_null())
    rows = rows.with_columns(given_split=pl.coalesce(*stated, "split_in_path")).drop("split_in_path")
    # One name alone is no split. It may be the only part that was given, or a class such as `train`.
    splits = set(rows["given_split"].drop_nulls().unique())
    return rows if splits > {"train"} else rows.with_columns(given_split=pl.lit(None, pl.String))


def _drop_repeated_descriptions(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep one file's rows for a photo that several files describe alike, and refuse files that disagree."""
    repeated = rows.filter(pl.col("file").n_unique().over("path") > 1)
    if repeated.is_empty():
        return rows
    objects = pl.struct(*{LABEL} & set(rows.columns), *BOX_COLUMNS).hash().sort()
    descriptions = repeated.group_by("path", "file", maintain_order=True).agg(
        objects.alias("objects"), pl.col("given_split").first()
    )
    disputed = descriptions.filter(pl.col("objects").n_unique().over("path") > 1).sort("path", maintain_order=True)
    if len(disputed):
        raise SourceError(
            f"{disputed['file'][0]} and {disputed['file'][1]} describe {disputed['path'][0]} differently. "
            "Give the right annotations as the source, and the photos' folder with --photos."
        )
    # A file for a held-out split is preferred to one for the whole set, which may be called `train`.
    rank = pl.col("given_split").replace_strict({"test": 0, "validation": 1, "train": 2}, default=3)
    descriptions = descriptions.sort(rank, maintain_order=True)
    return rows.join(
        descriptions.filter(~pl.col("path").is_first_distinct()), on=["path", "file"], how="anti", maintain_order="left"
    )


def _with_ordered_corners(rows: pl.DataFrame) -> pl.DataFrame:
    """Swap the corners of a box that was drawn from right to left or upwards, as some tools save it."""
    return rows.with_columns(
        pl.when(pl.col(low) > pl.col(high)).then(other).otherwise(edge).alias(edge)
        for low, high in [("x1", "x2"), ("y1", "y2")]
        for edge, other in [(low, high), (high, low)]
    )

"""The join of a user's table to photos, either by the paths in its cells or by an id that the photos' paths contain."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list, pluralise
from curbside.names import match_field, normalise_name
from curbside.settings import Settings
from curbside.sources import columns
from curbside.sources.folders import file_stem, list_folder, with_pattern_fields
from curbside.sources.locate import locate_photos
from curbside.sources.photo_table import (
    BOX_COLUMNS,
    FIELD_PREFIX,
    IS_USED,
    SEVERAL_OBJECTS,
    concat_photo_tables,
    field_names,
)
from curbside.storage import relative_to

# These are values of `reason`.
NO_ROW = "no row in the table"
ROW_WITHOUT_PHOTO = "a row with no photo"
_LISTING_COLUMN = FIELD_PREFIX + "listing"
# A table is taken to have a row for each object if at least this many of its photos, and this share of them, recur.
_MIN_REPEATED_PHOTOS, _MIN_REPEATED_SHARE = 4, 0.1


class NoPhotosInTableError(SourceError):
    """A table holds no photo paths, and none of its columns matches the photos' names."""


def join_table_to_photos(
    table: pl.DataFrame, origin: str, folder: Path, settings: Settings, listing: pl.DataFrame | None = None
) -> tuple[pl.DataFrame, list[str]]:
    """Return a photo table in which each photo has the fields of its row, and notes on what didn't match.

    `table` holds text, and `origin` is its path or a name for messages. The photos are looked for in `folder`, whose
    `listing` may be passed to save listing it again. Local paths are tried first, then ids, and then URLs.
    """

    def get_listing() -> pl.DataFrame:
        return list_folder(folder) if listing is None else listing

    if table.is_empty():
        raise SourceError(f"{origin} has no rows.")
    if path_columns := columns.path_columns(table, settings.path_column, origin):
        return _join_by_path(table, path_columns, origin, folder, get_listing)
    if joined := _join_by_id(table, origin, folder, get_listing(), settings.pattern):
        return joined
    if url_columns := columns.path_columns(table, None, origin, urls=True):
        return _join_by_path(table, url_columns, origin, folder, get_listing)
    raise NoPhotosInTableError(
        f"No column of {origin} ({abbreviate_list(table.columns)}) holds photo paths, or matches the names of the "
        f"folders or photos in {folder}. Say where the photos are with --photos, and how they are named with --pattern."
    )


def merge_repeated_rows(rows: pl.DataFrame, key: str) -> pl.DataFrame:
    """Merge the rows that have the same box and the same value in the column `key`, and give a `reason` that says so.

    Where those rows disagree, the value becomes null, because either of them may be wrong. Rows with different boxes
    describe different objects, so they stay separate.
    """
    sample_key = [key, *(name for name in BOX_COLUMNS if name in rows.columns)]
    if not rows.select(sample_key).is_duplicated().any():
        return rows
    values = pl.exclude(*sample_key, "reason", "status", "rows")
    agreed = pl.when(values.drop_nulls().n_unique() == 1).then(values.drop_nulls().first()).name.keep()
    lists_objects = key == "path" and _lists_objects_without_boxes(rows)
    cause = SEVERAL_OBJECTS if lists_objects else "listed twice with different values"
    reason = pl.when(pl.len() > 1).then(pl.lit(cause)).otherwise(pl.col("reason").first() if "reason" in rows else None)
    groups = rows.group_by(sample_key, maintain_order=True)
    return groups.agg(agreed, reason.alias("reason"), pl.col("rows").str.join(" "))


def _lists_objects_without_boxes(rows: pl.DataFrame) -> bool:
    """Return whether a table repeats many photos without a box. A table of listings repeats only a few stock photos."""
    paths = (rows.filter(pl.col("x1").is_null()) if "x1" in rows.columns else rows)["path"]
    repeated_count = paths.filter(paths.is_duplicated()).n_unique()
    return repeated_count >= max(_MIN_REPEATED_PHOTOS, _MIN_REPEATED_SHARE * rows["path"].n_unique())


def _join_by_path(
    table: pl.DataFrame, path_columns: list[str], origin: str, folder: Path, get_listing: Callable[[], pl.DataFrame]
) -> tuple[pl.DataFrame, list[str]]:
    """Give each row's fields to the photos that its cells name. A row that names several photos is one listing."""
    fields = columns.to_photo_columns(table).drop(FIELD_PREFIX + name for name in path_columns)
    paths = table.select(path=columns.parse_path_cells(path_columns)).to_series()
    rows = pl.DataFrame([*fields, paths]).with_row_index("row", 1)
    if (paths.list.len() > 1).any() and match_field("listing", field_names(rows)) is None:
        rows = rows.with_columns((f"{Path(origin).name} row " + pl.col("row").cast(pl.String)).alias(_LISTING_COLUMN))
    has_path = pl.col("path").list.len() > 0
    photos = rows.filter(has_path).explode("path")
    photos = photos.with_columns(
        rows=pl.format("{}:{}", "row", pl.int_range(pl.len()).over("row")),
        path=pl.Series(locate_photos(photos["path"].to_list(), folder, get_listing), dtype=pl.String),
    ).drop("row")
    if columns.has_gtsrb_columns(table):
        photos = columns.with_gtsrb_tracks(photos)
    unmatched, notes = _report_unmatched_rows(origin, [f"row {row}" for row in rows.filter(~has_path)["row"]])
    return concat_photo_tables(merge_repeated_rows(photos, "path"), unmatched), notes


def _join_by_id(
    table: pl.DataFrame, origin: str, folder: Path, listing: pl.DataFrame, pattern: str | None
) -> tuple[pl.DataFrame, list[str]] | None:
    """Give each row's fields to the photos whose folder or file name holds the row's id. Return None if none does."""
    photo_ids = _extract_candidate_ids(listing.filter(IS_USED), folder, pattern)
    if (match := _choose_id_match(table, photo_ids, origin)) is None:
        return None
    row_ids = _normalise_ids(table[match.column])
    rows = columns.to_photo_columns(table).with_columns(key=row_ids, rows=(pl.row_index() + 1).cast(pl.String))
    rows = merge_repeated_rows(rows.drop_nulls("key"), "key")
    # An id that is a whole file name belongs to one photo. Any other id is a listing's.
    if match.path_part != "name" and match_field("listing", field_names(rows)) is None:
        rows = rows.with_columns(pl.col("key").alias(_LISTING_COLUMN))
    photos = listing.filter(IS_USED).select("path").with_columns(key=photo_ids[match.path_part])
    # A photo's position in its row is the last number in its name, so that 2.jpg comes before 10.jpg.
    position = file_stem(pl.col("path")).str.extract(r"(\d{1,9})\D*$").cast(pl.Int64).fill_null(0).cast(pl.String)
    joined = photos.join(rows, on="key").drop("key")
    joined = joined.with_columns(rows=pl.col("rows").str.extract(r"^(\d+)") + ":" + position)
    without_row = photos.join(rows, on="key", how="anti").select("path", reason=pl.lit(NO_ROW))
    has_photo = row_ids.is_in(photos["key"].implode()).fill_null(False)
    unmatched_ids = table[match.column].filter(~has_photo).fill_null("(empty)")
    unmatched, notes = _report_unmatched_rows(origin, [f"{match.column} {value}" for value in unmatched_ids])
    other_files = listing.filter(~IS_USED, pl.col("path") != origin)
    photo_count = pluralise(len(joined), "photo")
    note = f"Rows of {Path(origin).name} are joined to {photo_count} by the column {match.column!r}."
    return concat_photo_tables(joined, without_row, unmatched, other_files).sort("path"), [note, *notes]


class _IdMatch(NamedTuple):
    """One possible join of a table's column to one part of the photos' paths."""

    column: str
    path_part: str
    score: tuple[int, bool]  # This is the number of photos matched, and whether the column is named like an id.


def _choose_id_match(table: pl.DataFrame, photo_ids: pl.DataFrame, origin: str) -> _IdMatch | None:
    """Return the join that matches the most photos, or None. Raise `SourceError` if different columns tie."""
    matches = []
    for column in table:
        if column.drop_nulls().n_unique() > len(column) / 2:
            row_ids = _normalise_ids(column).drop_nulls().implode()
            is_named_like_id = bool(re.search(r"listing|id$|^vin$|^lot|^stock|folder", normalise_name(column.name)))
            for ids in photo_ids:
                matches.append(_IdMatch(column.name, ids.name, (int(ids.is_in(row_ids).sum()), is_named_like_id)))
    best = max(matches, key=lambda match: match.score, default=None)
    if best is None or best.score[0] == 0:
        return None
    tied = {match.column for match in matches if match.score == best.score}
    if rivals := sorted(name for name in tied if not table[name].equals(table[best.column])):
        raise SourceError(
            f"{origin}: the columns {abbreviate_list([best.column, *rivals])} all match the photos' names. "
            f"Name the right one in --pattern, as in '{{{best.column}}}/*'."
        )
    return best


def _extract_candidate_ids(photos: pl.DataFrame, folder: Path, pattern: str | None) -> pl.DataFrame:
    """Return a table with a row for each photo, and a column for each part of its path that may be an id."""
    if pattern:
        candidates = with_pattern_fields(photos, pattern).select(pl.selectors.starts_with(FIELD_PREFIX))
    else:
        stem = file_stem(pl.col("path"))
        levels = relative_to(folder, pl.col("path")).str.replace_all("\\", "/", literal=True).str.split("/")
        candidates = photos.select(
            *(levels.list.get(-1 - up, null_on_oob=True).alias(f"folder {up}") for up in (1, 2, 3)),
            name=stem,
            before_counter=stem.str.extract(r"^(.+?)[ _.-]+\(?[A-Za-z]*\d+\)?$"),
            first_word=stem.str.extract(r"^([^ _]+)[ _]"),
        )
    return pl.DataFrame([_normalise_ids(column) for column in candidates])


def _normalise_ids(ids: pl.Series) -> pl.Series:
    """Return ids in lower case, without the leading zeros that spreadsheets strip or the `.0` that they add."""
    return ids.str.to_lowercase().str.replace(r"^0*(\d+)(\.0+)?$", "$1")


def _report_unmatched_rows(origin: str, row_names: list[str]) -> tuple[pl.DataFrame, list[str]]:
    """Return a skipped row under the table's path for each of its rows that has no photo, and a note on them."""
    reasons = pl.Series("reason", [f"{ROW_WITHOUT_PHOTO}: {name}" for name in row_names], pl.String)
    skipped = reasons.to_frame().with_columns(path=pl.lit(origin), status=pl.lit("skipped"))
    note = f"{Path(origin).name} has {pluralise(len(row_names), 'row')} with no photo: {abbreviate_list(row_names, 5)}."
    return skipped, [note] if row_names else []

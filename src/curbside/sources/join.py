"""The join of a user's table to photos, either by the paths in its cells or by an id that the photos' paths contain."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list, pluralise
from curbside.names import match_field
from curbside.settings import Settings
from curbside.sources import columns
from curbside.sources.folder_names import find_split_word
from curbside.sources.folders import file_stem, list_folder
from curbside.sources.id_match import NoPhotosInTableError, choose_id_match
from curbside.sources.locate import locate_table_photos
from curbside.sources.photo_table import (
    BOX_COLUMNS,
    FIELD_PREFIX,
    IS_USED,
    SEVERAL_OBJECTS,
    agreed_value,
    concat_photo_tables,
    field_names,
)

# These are values of `reason`.
NO_ROW = "no row in the table"
ROW_WITHOUT_PHOTO = "a row with no photo"
LISTING_COLUMN = FIELD_PREFIX + "listing"
# A table is taken to have a row for each object if at least this many of its photos, and this share of them, recur.
_MIN_REPEATED_PHOTOS, _MIN_REPEATED_SHARE = 4, 0.1
_SAMPLED_ROWS = 200


def join_table_to_photos(
    table: pl.DataFrame, origin: str, folder: Path, settings: Settings, listing: pl.DataFrame | None = None
) -> tuple[pl.DataFrame, list[str]]:
    """Return a photo table in which each photo has the fields of its row, and notes on what didn't match.

    `table` holds text, and `origin` is its path or a name for messages. The photos are looked for in `folder`, whose
    `listing` may be passed to save listing it again. Local paths are tried first, then ids, and then URLs.
    """

    get_listing = cache(lambda: list_folder(folder) if listing is None else listing)
    if table.is_empty():
        raise SourceError(f"{origin} has no rows.")
    if path_columns := columns.path_columns(table, settings.path_column, origin):
        files, notes = _join_by_path(table, path_columns, origin, folder, get_listing)
        if settings.path_column or has_existing_photo(files):
            return files, notes
        if not (url_columns := columns.path_columns(table, None, origin, urls=True)):
            return files, notes
        files, notes = _join_by_path(table, url_columns, origin, folder, get_listing)
        note = (
            f"No file in the column {path_columns[0]!r} is in {folder}, so the URLs in {url_columns[0]!r} are used. "
            "If you have the files, say where with --photos."
        )
        return files, [note, *notes]
    if path_columns := _find_paths_without_suffixes(table, origin, folder, get_listing):
        return _join_by_path(table, path_columns, origin, folder, get_listing)
    try:
        return _join_by_id(table, origin, folder, get_listing(), settings.pattern)
    except NoPhotosInTableError:
        if url_columns := columns.path_columns(table, None, origin, urls=True):
            return _join_by_path(table, url_columns, origin, folder, get_listing)
        raise


def has_existing_photo(files: pl.DataFrame) -> bool:
    """Return whether a photo table names any URL, or any file that exists."""
    return any("://" in path or os.path.exists(path) for path in files.filter(IS_USED)["path"])


def _find_paths_without_suffixes(
    table: pl.DataFrame, origin: str, folder: Path, get_listing: Callable[[], pl.DataFrame]
) -> list[str]:
    """Return a list with the first column whose cells, such as `audi/0001`, mostly lead to photos, or an empty list."""
    sample = table.gather_every(max(1, len(table) // _SAMPLED_ROWS))
    for column in sample:
        cells = column.fill_null("").str.replace_all("\\", "/", literal=True)
        # Dates have slashes too, but no letters.
        if (cells.str.contains("/") & cells.str.contains(r"\pL") & ~cells.str.contains("://")).sum() > len(cells) / 2:
            located, _ = locate_table_photos(cells.to_list(), folder, get_listing, sample, origin)
            if sum(map(os.path.isfile, located)) > len(cells) / 2:
                return [column.name]
    return []


def merge_repeated_rows(rows: pl.DataFrame, key: str) -> pl.DataFrame:
    """Merge the rows that have the same box and the same value in the column `key`, and give a `reason` that says so.

    Where those rows disagree, the value becomes null, because either of them may be wrong. The exception is the split,
    of which the held-out one is kept. Rows with different boxes describe different objects, so they stay separate.
    """
    sample_key = [key, *(name for name in BOX_COLUMNS if name in rows.columns)]
    if "given_split" in rows.columns and rows[key].is_duplicated().any():
        rows = rows.with_columns(columns.PREVAILING_SPLIT.over(key))
    if not rows.select(sample_key).is_duplicated().any():
        return rows
    values = pl.exclude(*sample_key, "reason", "status", "rows")
    agreed = agreed_value(values)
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
        rows = rows.with_columns((f"{Path(origin).name} row " + pl.col("row").cast(pl.String)).alias(LISTING_COLUMN))
    photos = rows.filter(pl.col("path").list.len() > 0).explode("path")
    cells = table[photos["row"] - 1]
    located, path_notes = locate_table_photos(photos["path"].to_list(), folder, get_listing, cells, origin)
    photos = photos.with_columns(
        rows=pl.format("{}:{}", "row", pl.int_range(pl.len()).over("row")), path=pl.Series(located, dtype=pl.String)
    )
    photos = _without_rows_of_other_folders(photos, folder)
    unmatched_rows = rows["row"].filter(~rows["row"].is_in(photos["row"].implode()))
    photos = columns.with_per_photo_fields(photos.drop("row"), path_columns[0])
    if columns.has_gtsrb_columns(table):
        photos = columns.with_gtsrb_tracks(photos)
    unmatched, notes = _report_unmatched_rows(origin, [f"row {row}" for row in unmatched_rows])
    return concat_photo_tables(merge_repeated_rows(photos, "path"), unmatched), [*path_notes, *notes]


def _without_rows_of_other_folders(photos: pl.DataFrame, folder: Path) -> pl.DataFrame:
    """If `folder` is one split's, as `train/` is, drop the rows of each other split that reuses its file names."""
    folder_split = find_split_word(folder.name)
    if folder_split is None or "given_split" not in photos.columns:
        return photos
    paths = {split: set(part["path"]) for (split,), part in photos.group_by("given_split") if split}
    own_paths = paths.pop(folder_split.split, set())
    # A split with other names may be a part of this folder, and a few shared names are photos that are listed twice.
    others = [split for split, other in paths.items() if len(other & own_paths) > min(len(other), len(own_paths)) / 2]
    return photos.filter(~pl.col("given_split").is_in(others).fill_null(False))


def _join_by_id(
    table: pl.DataFrame, origin: str, folder: Path, listing: pl.DataFrame, pattern: str | None
) -> tuple[pl.DataFrame, list[str]]:
    """Give each row's fields to the photos whose folder or file name holds the row's id."""
    paths = listing.filter(IS_USED)["path"]
    match = choose_id_match(table, origin, paths, folder, pattern)
    row_ids = match.keyed.row_keys
    rows = columns.to_photo_columns(table).with_columns(key=row_ids, rows=(pl.row_index() + 1).cast(pl.String))
    rows = merge_repeated_rows(rows.drop_nulls("key"), "key")
    # An id that is a whole file name belongs to one photo. Any other id is a listing's.
    if not match.is_by_file_name and match_field("listing", field_names(rows)) is None:
        rows = rows.with_columns(pl.col("key").alias(LISTING_COLUMN))
    photos = paths.to_frame().join(match.keyed.photos.select("path", "key"), on="path", how="left")
    # A photo's position in its row is the last number in its name, so that 2.jpg comes before 10.jpg.
    position = file_stem(pl.col("path")).str.extract(r"(\d{1,9})\D*$").cast(pl.Int64).fill_null(0).cast(pl.String)
    joined = rows.join(photos, on="key", maintain_order="left").drop("key")
    # Several rows may have the same id, and each of them names the photo.
    joined = joined.with_columns(rows=pl.col("rows").str.split(" ").list.join(":" + position + " ") + ":" + position)
    without_row = photos.join(rows, on="key", how="anti").select("path", reason=pl.lit(NO_ROW))
    has_photo = row_ids.is_in(photos["key"].implode()).fill_null(False)
    unmatched_ids = table[match.column].filter(~has_photo).fill_null("(empty)")
    unmatched, notes = _report_unmatched_rows(origin, [f"{match.column} {value}" for value in unmatched_ids])
    other_files = listing.filter(~IS_USED, pl.col("path") != origin)
    note = f"{Path(origin).name} is joined to the photos by {match.describe()}."
    files = concat_photo_tables(joined, without_row, unmatched, other_files).sort("path", maintain_order=True)
    return files, [note, *match.keyed.notes, *notes]


def _report_unmatched_rows(origin: str, row_names: list[str]) -> tuple[pl.DataFrame, list[str]]:
    """Return a skipped row under the table's path for each of its rows that has no photo, and a note on them."""
    reasons = pl.Series("reason", [f"{ROW_WITHOUT_PHOTO}: {name}" for name in row_names], pl.String)
    skipped = reasons.to_frame().with_columns(path=pl.lit(origin), status=pl.lit("skipped"))
    note = f"{Path(origin).name} has {pluralise(len(row_names), 'row')} with no photo: {abbreviate_list(row_names, 5)}."
    return skipped, [note] if row_names else []

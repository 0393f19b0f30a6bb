"""The join of a user's table to photos, either by the paths in its cells or by an id that the photos' paths contain."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list, pluralise
from curbside.names import match_field
from curbside.out_of_core import batches as batching
from curbside.out_of_core.keys import first_equal_rows
from curbside.out_of_core.positions import mark_rows
from curbside.out_of_core.queries import collect_column
from curbside.out_of_core.search import find_positions, find_repeats, gather_rows, sorting_order
from curbside.out_of_core.text_columns import concat_contiguous, map_text, select_in_batches
from curbside.parallel import chunked
from curbside.progress import SILENT, Progress
from curbside.settings import Settings
from curbside.sources import columns
from curbside.sources.compact import USED_PATHS, compact_photo_tables
from curbside.sources.folder_names import find_split_word
from curbside.sources.folders import file_stem
from curbside.sources.id_match import IdMatch, NoPhotosInTableError, choose_id_match, is_counter
from curbside.sources.locate import PhotoFolder, locate_table_photos
from curbside.sources.photo_table import (
    BOX_COLUMNS,
    FIELD_PREFIX,
    IS_USED,
    SEVERAL_OBJECTS,
    agreed_value,
    field_names,
)
from curbside.storage import fingerprint

# These are values of `reason`.
NO_ROW = "no row in the table"
ROW_WITHOUT_PHOTO = "a row with no photo"
LISTING_COLUMN = FIELD_PREFIX + "listing"
# A table is taken to have a row for each object if at least this many of its photos, and this share of them, recur.
_MIN_REPEATED_PHOTOS, _MIN_REPEATED_SHARE = 4, 0.1
_SAMPLED_ROWS = 200
_USUAL_PATH_BYTES = 100


def join_table_to_photos(
    table: pl.DataFrame,
    origin: str,
    folder: Path,
    settings: Settings,
    listing: pl.DataFrame | None = None,
    progress: Progress = SILENT,
) -> tuple[pl.DataFrame, list[str]]:
    """Return a photo table in which each photo has the fields of its row, and notes on what didn't match.

    `table` holds text, and `origin` is its path or a name for messages. The photos are looked for in `folder`, whose
    `listing` may be passed to save listing it again. Local paths are tried first, then ids, and then URLs.
    """
    photos = PhotoFolder(folder, listing, progress)
    join_by_path = partial(_join_by_path, table, origin=origin, folder=photos)
    if table.is_empty():
        raise SourceError(f"{origin} has no rows.")
    if path_columns := columns.path_columns(table, settings.path_column, origin):
        files, notes = join_by_path(path_columns)
        if settings.path_column or has_existing_photo(files):
            return files, notes
        if not (url_columns := columns.path_columns(table, None, origin, urls=True)):
            return files, notes
        files, notes = join_by_path(url_columns)
        note = (
            f"No file in the column {path_columns[0]!r} is in {folder}, so the URLs in {url_columns[0]!r} are used. "
            "If you have the files, say where with --photos."
        )
        return files, [note, *notes]
    if path_columns := _find_paths_without_suffixes(table, origin, photos):
        return join_by_path(path_columns)
    try:
        return _join_by_id(table, origin, photos, settings.pattern)
    except NoPhotosInTableError:
        if url_columns := columns.path_columns(table, None, origin, urls=True):
            return join_by_path(url_columns)
        raise


def has_existing_photo(files: pl.DataFrame) -> bool:
    """Return whether a photo table names any URL, or any file that exists."""
    return any("://" in path or os.path.exists(path) for path in collect_column(files, USED_PATHS))


def _find_paths_without_suffixes(table: pl.DataFrame, origin: str, folder: PhotoFolder) -> list[str]:
    """Return a list with the first column whose cells, such as `audi/0001`, mostly lead to photos, or an empty list."""
    sample = table.gather_every(max(1, len(table) // _SAMPLED_ROWS))
    for column in sample:
        cells = column.fill_null("").str.replace_all("\\", "/", literal=True)
        # Dates have slashes too, but no letters.
        if (cells.str.contains("/") & cells.str.contains(r"\pL") & ~cells.str.contains("://")).sum() > len(cells) / 2:
            located, _ = locate_table_photos(cells, folder, lambda: sample, origin)
            if sum(map(os.path.isfile, located)) > len(cells) / 2:
                return [column.name]
    return []


def merge_repeated_rows(rows: pl.DataFrame, key: str) -> pl.DataFrame:
    """Merge the rows that have the same box and the same value in the column `key`, and give a `reason` that says so.

    Where those rows disagree, the value becomes null, because either of them may be wrong. The exception is the split,
    of which the held-out one is kept. Rows with different boxes describe different objects, so they stay separate.
    """
    if (repeats := find_repeats(rows[key])).is_empty():
        return rows
    # Few rows repeat as a rule, so they are merged by themselves, and put back in place of the first of each set.
    sample_key = [key, *(name for name in BOX_COLUMNS if name in rows.columns)]
    repeated = gather_rows(rows, repeats["row"]).with_columns(repeats.select(pl.all().name.prefix("_")))
    if "given_split" in rows.columns:
        repeated = repeated.with_columns(columns.PREVAILING_SPLIT.over("_first"))
    if repeated.select("_first", *sample_key[1:]).is_duplicated().any():
        photo_count = len(rows) - len(repeats) + repeats["first"].n_unique()
        lists_objects = key == "path" and _lists_objects_without_boxes(repeated, photo_count)
        cause = SEVERAL_OBJECTS if lists_objects else "listed twice with different values"
        own_reason = pl.col("reason").first() if "reason" in rows else None
        repeated = repeated.group_by("_first", *sample_key[1:]).agg(
            pl.col(key, "_row").first(),
            agreed_value(pl.exclude(*sample_key, "reason", "status", "rows", "_row", "_first")),
            pl.when(pl.len() > 1).then(pl.lit(cause)).otherwise(own_reason).alias("reason"),
            pl.col("rows").str.join(" "),
        )
    indices = pl.int_range(len(rows), dtype=pl.UInt32, eager=True)
    indices.scatter(repeated["_row"], pl.int_range(len(rows), len(rows) + len(repeated), dtype=pl.UInt32, eager=True))
    is_kept = ~mark_rows(len(rows), repeats["row"]) | mark_rows(len(rows), repeated["_row"])
    return gather_rows(
        pl.concat([rows, repeated.drop("_row", "_first")], how="diagonal_relaxed"), indices.filter(is_kept)
    )


def _lists_objects_without_boxes(repeated: pl.DataFrame, photo_count: int) -> bool:
    """Return whether a table repeats many photos without a box. A table of listings repeats only a few stock photos."""
    photos = repeated["_first"].filter(repeated["x1"].is_null()) if "x1" in repeated else repeated["_first"]
    repeated_count = photos.filter(photos.is_duplicated()).n_unique()
    return repeated_count >= max(_MIN_REPEATED_PHOTOS, _MIN_REPEATED_SHARE * photo_count)


def with_listing_names(files: pl.DataFrame, paths: pl.Series) -> pl.DataFrame:
    """Name the listings that a table's rows stand for, so that the names still hold if the rows change their order.

    The name is the row's `id` if each listing has its own, and otherwise a hash of the first of its `paths`. An `id`
    that counts up from zero isn't used, because another source of the same run would give it to another car.
    """
    listings = files[LISTING_COLUMN]
    first_rows = (listings.is_first_distinct() & listings.is_not_null()).arg_true()
    field = match_field("id", field_names(files))
    names = files[FIELD_PREFIX + field].gather(first_rows) if field else None
    if names is None or names.drop_nulls().n_unique() < len(names) or is_counter(names):
        names = map_text(paths.gather(first_rows), lambda path: f"listing-{fingerprint(path)}")
    positions = find_positions(listings, listings.gather(first_rows))
    return files.with_columns(names.rechunk().gather(positions).alias(LISTING_COLUMN))


def _join_by_path(
    table: pl.DataFrame, path_columns: list[str], origin: str, folder: PhotoFolder
) -> tuple[pl.DataFrame, list[str]]:
    """Give each row's fields to the photos that its cells name. A row that names several photos is one listing."""
    photos = concat_contiguous(_iter_named_photos(table, path_columns))
    has_listings = photos["row"].eq(photos["row"].shift()).any()

    def for_each_photo(rows: pl.DataFrame) -> pl.DataFrame:
        return gather_rows(rows, photos["row"]) if has_listings or len(photos) < len(table) else rows

    located, path_notes = locate_table_photos(photos["path"], folder, lambda: for_each_photo(table), origin)
    photos = photos.with_columns(path=located)
    fields = columns.to_photo_columns(table).drop(FIELD_PREFIX + name for name in path_columns)
    photos = photos.with_columns(for_each_photo(fields))
    if adds_listings := has_listings and match_field("listing", field_names(photos)) is None:
        photos = photos.with_columns(pl.col("row").alias(LISTING_COLUMN))
    photos = _without_rows_of_other_folders(photos, folder.path)
    unmatched_rows = (~mark_rows(len(table), photos["row"])).arg_true() + 1
    photos = columns.with_per_photo_fields(photos.drop("row"), path_columns[0])
    if columns.has_gtsrb_columns(table):
        photos = columns.with_gtsrb_tracks(photos)
    photos = merge_repeated_rows(photos, "path")
    if adds_listings:
        photos = with_listing_names(photos, photos["path"])
    unmatched, notes = _report_unmatched_rows(origin, "row " + unmatched_rows.cast(pl.String))
    return compact_photo_tables(photos, unmatched), [*path_notes, *notes]


def _iter_named_photos(table: pl.DataFrame, path_columns: list[str]) -> Iterator[pl.DataFrame]:
    """Yield batches with each `path` that the cells name, the index of its `row`, and its entry in `rows`."""
    cells = table.select(path_columns)
    # A cell may list dozens of photos, so a batch has as many rows as hold the text of one batch of paths.
    row_bytes = cells.select(pl.sum_horizontal(pl.all().str.len_bytes()).mean()).item()
    size = max(1, int(batching.ROWS_PER_BATCH * _USUAL_PATH_BYTES / max(row_bytes, _USUAL_PATH_BYTES)))
    for number, batch in enumerate(chunked(cells, size)):
        lists = batch.select(path=columns.parse_path_cells(path_columns)).with_row_index("row", number * size)
        lists = lists.filter(pl.col("path").list.len() > 0)
        photos = lists.with_columns(rows=pl.int_ranges(pl.col("path").list.len())).explode("path", "rows")
        photos = photos.with_columns(rows=pl.format("{}:{}", pl.col("row") + 1, "rows"))
        # Where each cell is just a path, the table's own text is used instead of a copy.
        yield photos.with_columns(path=batch.to_series()) if photos["path"].equals(batch.to_series()) else photos


def _without_rows_of_other_folders(photos: pl.DataFrame, folder: Path) -> pl.DataFrame:
    """If `folder` is one split's, as `train/` is, drop the rows of each other split that reuses its file names."""
    folder_split = find_split_word(folder.name)
    if folder_split is None or "given_split" not in photos.columns:
        return photos
    photo_ids = pl.Series(first_equal_rows(photos.select("path")))
    distinct = photos.select("given_split", photo=photo_ids).drop_nulls().unique()
    own = distinct.filter(given_split=folder_split.split)["photo"]
    counts = distinct.group_by("given_split").agg(size=pl.len(), shared=pl.col("photo").is_in(own.implode()).sum())
    # A split with other names may be a part of this folder, and a few shared names are photos that are listed twice.
    others = [
        split
        for split, size, shared in counts.rows()
        if split != folder_split.split and shared > min(size, len(own)) / 2
    ]
    return photos.filter(~pl.col("given_split").is_in(others).fill_null(False))


def _join_by_id(
    table: pl.DataFrame, origin: str, folder: PhotoFolder, pattern: str | None
) -> tuple[pl.DataFrame, list[str]]:
    """Give each row's fields to the photos whose folder or file name holds the row's id."""
    match = choose_id_match(table, origin, folder.photos, folder.path, pattern)
    row_ids = match.keyed.row_keys
    rows = columns.to_photo_columns(table).with_columns(key=row_ids, rows=(pl.row_index() + 1).cast(pl.String))
    rows = merge_repeated_rows(rows.drop_nulls("key"), "key")
    # An id that is a whole file name belongs to one photo. Any other id is a listing's.
    if not match.is_by_file_name and match_field("listing", field_names(rows)) is None:
        rows = rows.with_columns(pl.col("key").alias(LISTING_COLUMN))
    has_photo = row_ids.is_in(match.keyed.photos["key"].implode()).fill_null(False)
    unmatched_ids = table[match.column].filter(~has_photo).fill_null("(empty)")
    unmatched, notes = _report_unmatched_rows(origin, f"{match.column} " + unmatched_ids)
    files, row_indices = _list_with_rows(folder.listing, origin, unmatched, match, rows["key"])
    fields = gather_rows(rows.drop("key"), row_indices)
    if "reason" in fields:
        fields = fields.with_columns(pl.coalesce("reason", files["reason"]))
    files = files.with_columns(fields)
    # A photo's position in its row is the last number in its name, so that 2.jpg comes before 10.jpg.
    position = file_stem(pl.col("path")).str.extract(r"(\d{1,9})\D*$").cast(pl.Int64).fill_null(0).cast(pl.String)
    # Several rows may have the same id, and each of them names the photo.
    mentions = pl.col("rows").str.split(" ").list.join(":" + position + " ") + ":" + position
    note = f"{Path(origin).name} is joined to the photos by {match.describe()}."
    return files.with_columns(select_in_batches(files, mentions)), [note, *match.keyed.notes, *notes]


def _list_with_rows(
    listing: pl.DataFrame, origin: str, unmatched: pl.DataFrame, match: IdMatch, keys: pl.Series
) -> tuple[pl.DataFrame, pl.Series]:
    """Return a sorted listing with `unmatched` in place of the table's file, and each entry's index in `keys`, if any.

    A photo is repeated for each time that `keys` holds its key. The work is done on indices, so that each column is
    copied only once.
    """
    entries = pl.concat([listing.select(unmatched.columns), unmatched])
    photos = entries.select(IS_USED).to_series().arg_true()
    sets = pl.repeat(None, len(entries), dtype=pl.UInt32, eager=True).scatter(photos, match.part.set_of_each_photo)
    own_entry = listing.select(~IS_USED & (pl.col("path") == origin)).to_series().arg_true()
    order = sorting_order(entries["path"])
    order = order.filter(~order.is_in(own_entry.implode()))
    pairs = keys.to_frame().with_row_index("row").join(match.keyed.photos, on="key", maintain_order="left")
    entry, _, row = pl.DataFrame({"entry": order, "set": sets.gather(order)}).join(
        pairs.select("set", "row"), on="set", how="left", maintain_order="left_right"
    )
    files = compact_photo_tables(gather_rows(entries, entry))
    if len(without_row := (files.select(IS_USED).to_series() & row.is_null()).arg_true()):
        files = files.with_columns(files["reason"].clone().scatter(without_row, NO_ROW))
    return files, row


def _report_unmatched_rows(origin: str, row_names: pl.Series) -> tuple[pl.DataFrame, list[str]]:
    """Return a skipped row under the table's path for each of its rows that has no photo, and a note on them."""
    reasons = (f"{ROW_WITHOUT_PHOTO}: " + row_names).to_frame("reason")
    skipped = reasons.with_columns(path=pl.lit(origin), status=pl.lit("skipped"))
    count, examples = pluralise(len(row_names), "row"), abbreviate_list(row_names, 5)
    return skipped, [f"{Path(origin).name} has {count} with no photo: {examples}."] if len(row_names) else []

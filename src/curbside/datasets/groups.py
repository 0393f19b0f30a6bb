"""Groups and units, which say which photos must stay in the same split.

A group is the photos of one physical thing, such as a listing's car. A unit is a set of groups that duplicates connect.
Paths and keys are compared by their 64-bit hashes. A collision is very unlikely, and would only join two groups.
"""

from pathlib import Path

import numpy as np
import polars as pl

from curbside.datasets.grouping import Grouping
from curbside.datasets.natural_order import natural_order
from curbside.datasets.roboflow_names import find_version_keys
from curbside.images.altered_copies import AlteredCopySearch
from curbside.images.components import first_members, merge_sets, merge_small_sets, pair_equal_keys, singletons
from curbside.images.selected_photos import SelectedPhotos
from curbside.images.video_frames import find_scenes
from curbside.out_of_core.batches import AnyTable, Table
from curbside.out_of_core.positions import attach_columns, index_among_selected, select_rows
from curbside.out_of_core.queries import collect_column, distinct_values, has_rows
from curbside.progress import SILENT, Progress
from curbside.sources.objects import is_object
from curbside.sources.photo_table import CONTENT_NUMBER, IS_USED, SEVERAL_OBJECTS
from curbside.sources.search_cache import SearchCache

PLACEHOLDER = "a placeholder: the same picture in unrelated places"  # This is a value of `reason`.

# Altered versions may merge units up to this share of all photos, or up to this number of photos if that is more.
_MAX_UNIT_SHARE, _ALWAYS_ALLOWED_UNIT_SIZE = 0.2, 20
_MAX_VERSIONS_BY_CONTENT = 128  # No more photos than this are taken for versions of one original by their pixels.


def find_placeholders(files: AnyTable, grouping: Grouping) -> pl.Series:
    """Return whether each row is a placeholder, such as a "coming soon" image, which recurs in unrelated listings.

    One placeholder would otherwise connect all of those listings into one unit. An object is never a placeholder:
    the frames of a fixed camera look alike, whatever small objects they show.
    """
    table_row_count = pl.col("rows").str.count_matches(":").fill_null(0)
    ids = files.lazy().select(pl.when(IS_USED).then("duplicate_id"), names_several=table_row_count > 1).collect()
    is_suspect = pl.col("duplicate_id").is_not_null() & (
        pl.col("duplicate_id").is_duplicated() | pl.col("names_several")
    )
    mask = ids.select(is_suspect.alias("is_placeholder")).to_series()
    if not mask.any():
        return mask
    suspects = select_rows(files.lazy(), mask).select(
        "duplicate_id",
        "label",
        path=pl.col("path").hash(),
        key=grouping.keys[0] if grouping.keys else pl.lit(None, pl.String),
        merged_rows=pl.when(pl.col("reason").ne_missing(SEVERAL_OBJECTS)).then(table_row_count),
        is_object=is_object(files.lazy()),
    )
    # A photo that has several rows counts once, under one label and in one group.
    photos = suspects.collect().with_columns(pl.col("label", "key").min().over("path"))
    label_count = pl.col("label").drop_nulls().n_unique().over("duplicate_id")
    group_count = pl.col("key").drop_nulls().n_unique().over("duplicate_id")
    # If the user's table names one file in many listings, those rows were merged into one that has no group.
    listing_count = pl.max_horizontal(group_count, pl.when(pl.col("key").is_null()).then("merged_rows"))
    # A car that was listed again repeats its photos too, but under one label and only a few times.
    is_placeholder = (listing_count >= 5) | (label_count >= 3) | ((listing_count >= 3) & (label_count > 1))
    return mask.scatter(mask.arg_true(), photos.select(is_placeholder & ~pl.col("is_object")).to_series())


def with_split_units(
    photos: Table, grouping: Grouping, cache: Path | None = None, progress: Progress = SILENT
) -> Table:
    """Add the ids `group`, `original_id` and `split_unit` to a table that has `duplicate_id`. Excluded rows get nulls.

    A photo shares its `original_id` with its duplicates and its altered versions. A `split_unit` is a connected set of
    groups and originals. Versions that would make a unit huge don't merge their units, and the split excludes them from
    training instead. All rows of one photo get the same ids. `cache` is the workspace's cache folder, which keeps the
    results of the searches and any temporary files.
    """
    ids = _find_ids(photos.lazy().filter(IS_USED), grouping, cache, progress)
    indices = index_among_selected(collect_column(photos, IS_USED))
    columns = {name: pl.Series(ids.pop(name), dtype=pl.Int64).gather(indices) for name in list(ids)}
    return attach_columns(photos, pl.DataFrame(columns))


def _find_ids(
    photos: pl.LazyFrame, grouping: Grouping, cache: Path | None, progress: Progress
) -> dict[str, np.ndarray]:
    """Return the columns of `with_split_units` for a table of used rows, as set ids (see `images.components`)."""
    paths = collect_column(photos, pl.struct("path", "from_test_source").hash()).to_numpy()
    groups = merge_sets(singletons(len(paths)), pair_equal_keys(paths))
    del paths
    is_first_row = np.zeros(len(groups), bool)
    is_first_row[first_members(groups)] = True
    for key in grouping.keys:
        groups = merge_sets(groups, _pair_rows(collect_column(photos, pl.when(key.is_not_null()).then(key.hash()))))
    has_pixels = has_rows(photos.select("signature").drop_nulls())  # A dry run has none.
    selection = SelectedPhotos(photos, singletons(len(groups)), cache, progress)
    if grouping.frames and has_pixels:
        has_no_key = [key.is_null() for key in grouping.keys]
        for is_test in (False, True):
            may_be_frame = collect_column(photos, pl.all_horizontal(pl.col("from_test_source") == is_test, *has_no_key))
            groups = merge_sets(groups, _pair_video_frames(selection, may_be_frame.to_numpy() & is_first_row))
    duplicates = _pair_rows(collect_column(photos, "duplicate_id"))
    same_name = _pair_rows(find_version_keys(photos, grouping.keys))

    max_size = max(_ALWAYS_ALLOWED_UNIT_SIZE, int(_MAX_UNIT_SHARE * is_first_row.sum()))
    units = merge_small_sets(merge_sets(groups, duplicates), same_name, is_first_row, max_size)
    altered = _pair_altered_versions(selection, units) if has_pixels else duplicates[:0]
    originals = merge_sets(merge_sets(singletons(len(groups)), duplicates), same_name)
    originals = merge_small_sets(originals, altered, is_first_row, min(max_size, _MAX_VERSIONS_BY_CONTENT))
    accepted = altered[originals[altered[:, 0]] == originals[altered[:, 1]]]
    units = merge_small_sets(units, accepted, is_first_row, max_size)
    return {"group": groups, "original_id": originals, "split_unit": units}


def _pair_rows(keys: pl.Series) -> np.ndarray:
    """Return [pair, 2] row numbers that link each row which has an integer key to the first row with the same key."""
    rows = keys.is_not_null().arg_true().cast(pl.Int32).to_numpy()
    return np.asarray(rows[pair_equal_keys(keys.drop_nulls().to_numpy())])


def _pair_video_frames(photos: SelectedPhotos, mask: np.ndarray) -> np.ndarray:
    """Return [pair, 2] row numbers of the photos, among those that `mask` selects, that look like frames of a video."""
    if mask.sum() < 2:
        return np.empty((0, 2), np.int32)
    photos, table = photos.take(mask), select_rows(photos.table, mask)
    inputs = table.select(CONTENT_NUMBER, pl.col("path", "label").hash()).collect()
    entry = SearchCache(photos.scratch, "frames", *(column.to_numpy() for column in inputs))
    if (pairs := entry.load()) is None:
        labels = inputs["label"].rank("dense").to_numpy()
        del inputs
        order = natural_order(table, len(photos), photos.scratch)
        entry.store(pairs := order[pair_equal_keys(find_scenes(photos.take(order), labels[order]))])
    return np.asarray(photos.rows[pairs])


def _pair_altered_versions(photos: SelectedPhotos, units: np.ndarray) -> np.ndarray:
    """Return [pair, 2] row numbers of the photos that are cropped, rotated or recoloured versions of each other."""
    rows, keys, entry = _choose_searched_photos(photos, units)
    if (pairs := entry.load()) is None:
        search = AlteredCopySearch(photos.take(rows))
        pairs = search.find_pairs(keys)
        if search.has_read_all:
            entry.store(pairs)
    return np.asarray(rows[pairs])


def _choose_searched_photos(photos: SelectedPhotos, units: np.ndarray) -> tuple[np.ndarray, np.ndarray, SearchCache]:
    """Return the rows to search for altered versions, a key for each, and the cache entry for that search.

    Photos with the same key will be in the same split anyway, so they aren't compared, and one of a key's duplicates
    stands for the others. A key is a unit's photos in one given split, or all of `--test`.
    """
    given_splits = distinct_values(photos.table, "given_split")
    split_index = pl.col("given_split").cast(pl.Enum(given_splits)).to_physical().cast(pl.Int16)
    side = pl.when("from_test_source").then(0).otherwise((split_index + 2).fill_null(1))
    columns = photos.table.select(CONTENT_NUMBER, "duplicate_id", side=side).collect()
    # The order of the contents makes the result independent of the files' names and order.
    rows = columns.select(pl.arg_sort_by("content", "side")).to_series().to_numpy()
    sides, side_count = columns["side"].to_numpy(), len(given_splits) + 2
    repeats = pair_equal_keys((columns["duplicate_id"].to_numpy().astype(np.int64) * side_count + sides)[rows])
    rows = np.delete(rows, repeats[:, 0])
    same_key = pair_equal_keys(np.where(sides > 0, units.astype(np.int64) * side_count + sides, 0)[rows])
    keys = merge_sets(singletons(len(rows)), same_key)
    return rows, keys, SearchCache(photos.scratch, "versions", columns["content"].to_numpy()[rows], keys)

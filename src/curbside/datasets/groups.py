"""Groups and units, which say which photos must stay in the same split.

A group is the photos of one physical thing, such as a listing's car. A unit is a set of groups that duplicates connect.
"""

from pathlib import Path

import numpy as np
import polars as pl

from curbside.datasets.grouping import Grouping
from curbside.datasets.roboflow_names import find_version_keys
from curbside.images.altered_copies import altered_duplicate_pairs
from curbside.images.near_duplicates import connected_components, video_frame_pairs
from curbside.images.signature import stack_signatures
from curbside.names import natural_sort_key
from curbside.out_of_core import Table, attach_columns
from curbside.progress import SILENT, Progress
from curbside.sources.objects import is_object
from curbside.sources.photo_table import IS_USED, SEVERAL_OBJECTS

PLACEHOLDER = "a placeholder: the same picture in unrelated places"  # This is a value of `reason`.

# Altered versions may merge units up to this share of all photos, or up to this number of photos if that is more.
_MAX_UNIT_SHARE, _ALWAYS_ALLOWED_UNIT_SIZE = 0.2, 20
_MAX_VERSIONS_BY_CONTENT = 128  # No more photos than this are taken for versions of one original by their pixels.


def find_placeholders(table: pl.DataFrame | pl.LazyFrame, grouping: Grouping) -> pl.Series:
    """Return whether each row is a placeholder, such as a "coming soon" image, which recurs in unrelated listings.

    One placeholder would otherwise connect all of those listings into one unit. An object is never a placeholder:
    the frames of a fixed camera look alike, whatever small objects they show.
    """
    files = table.lazy().with_columns(key=grouping.keys[0] if grouping.keys else pl.lit(None, pl.String))
    # A photo that has several rows counts once, under one label and in one group.
    files = files.with_columns(pl.when(IS_USED).then(pl.col("label", "key")).min().over("path"))
    label_count = pl.col("label").filter(IS_USED).drop_nulls().n_unique().over("duplicate_id")
    group_count = pl.col("key").filter(IS_USED).drop_nulls().n_unique().over("duplicate_id")
    # If the user's table names one file in many listings, those rows were merged into one that has no group.
    may_be_merged = pl.col("key").is_null() & pl.col("reason").ne_missing(SEVERAL_OBJECTS)
    table_row_count = pl.when(may_be_merged).then(pl.col("rows").str.count_matches(":")).fill_null(0)
    listing_count = pl.max_horizontal(group_count, table_row_count)
    # A car that was listed again repeats its photos too, but under one label and only a few times.
    is_placeholder = (listing_count >= 5) | (label_count >= 3) | ((listing_count >= 3) & (label_count > 1))
    return files.select(IS_USED & is_placeholder & ~is_object(files)).collect().to_series()


def with_split_units(
    photos: Table, grouping: Grouping, cache: Path | None = None, progress: Progress = SILENT
) -> Table:
    """Add the ids of `_with_ids` to the used rows. The other rows keep their places, with null ids."""
    rows = photos.lazy().with_row_index("place").collect()
    ids = _with_ids(rows.filter(IS_USED), grouping).select("place", "group", "original_id", "split_unit")
    ids = rows.select("place").join(ids, on="place", how="left", maintain_order="left")
    return attach_columns(photos, ids.drop("place"))


def _with_ids(photos: pl.DataFrame, grouping: Grouping) -> pl.DataFrame:
    """Add the ids `group`, `original_id` and `split_unit` to used photos that have `duplicate_id`.

    A photo shares its `original_id` with its duplicates and its altered versions. A `split_unit` is a connected set of
    groups and originals. Versions that would make a unit huge don't merge their units, and the split excludes them from
    training instead. All rows of one photo get the same ids.
    """
    photos = photos.with_row_index("row")
    row_count = len(photos)
    same_photo = _pair_rows_by_key(photos, pl.struct("path", "from_test_source"))
    is_first_row = same_photo[:, 0] == same_photo[:, 1]
    same_group = [same_photo[~is_first_row], *(_pair_rows_by_key(photos, key) for key in grouping.keys)]
    has_pixels = photos["signature"].is_not_null().any()  # A dry run has none.
    if grouping.frames and has_pixels:
        without_key = photos.filter(pl.Series(is_first_row), *(key.is_null() for key in grouping.keys))
        same_group += [_pair_video_frames(source) for source in without_key.partition_by("from_test_source")]
    duplicates = _pair_rows_by_key(photos, pl.col("duplicate_id"))
    same_name = _pair_rows_by_key(photos, pl.lit(find_version_keys(photos, grouping.keys)["key"]))

    max_size = max(_ALWAYS_ALLOWED_UNIT_SIZE, int(_MAX_UNIT_SHARE * is_first_row.sum()))
    units = _merge_sets(connected_components(row_count, *same_group, duplicates), same_name, is_first_row, max_size)
    altered = _pair_altered_versions(photos, units) if has_pixels else duplicates[:0]
    originals = connected_components(row_count, duplicates, same_name)
    originals = _merge_sets(originals, altered, is_first_row, min(max_size, _MAX_VERSIONS_BY_CONTENT))
    accepted = altered[originals[altered[:, 0]] == originals[altered[:, 1]]]
    return photos.drop("row").with_columns(
        group=pl.Series(connected_components(row_count, *same_group)),
        original_id=pl.Series(originals),
        split_unit=pl.Series(_merge_sets(units, accepted, is_first_row, max_size)),
    )


def _pair_rows_by_key(photos: pl.DataFrame, key: pl.Expr) -> np.ndarray:
    """Return [pair, 2] row numbers that link each row which has a key to the first row with the same key."""
    keyed = photos.select("row", key=key).drop_nulls()
    return keyed.select("row", first=pl.col("row").first().over("key")).to_numpy().astype(np.int64)


def _pair_video_frames(photos: pl.DataFrame) -> np.ndarray:
    """Return [pair, 2] row numbers of the photos that look like frames of one video."""
    paths = photos["path"].to_list()
    photos = photos[sorted(range(len(paths)), key=lambda index: natural_sort_key(paths[index]))]
    pairs = video_frame_pairs(stack_signatures(photos["signature"].to_list()), photos["label"].rank("dense").to_numpy())
    return np.asarray(photos["row"].to_numpy()[pairs], np.int64)


def _pair_altered_versions(photos: pl.DataFrame, units: np.ndarray) -> np.ndarray:
    """Return [pair, 2] row numbers of the photos that are cropped, rotated or recoloured versions of each other."""
    # Photos with the same key will be in the same split anyway, so they aren't compared. All of `--test` has key 0.
    unit_and_split = pl.struct(pl.lit(pl.Series(units)), "given_split").rank("dense")
    key = pl.when("from_test_source").then(None).otherwise(unit_and_split).fill_null(0)
    # Sorting by content makes the result independent of the files' names and order.
    searched = photos.select("row", "path", "content", "duplicate_id", "signature", key=key).sort("content")
    searched = searched.unique(["duplicate_id", "key"], keep="first", maintain_order=True)
    signatures = stack_signatures(searched["signature"].to_list())
    pairs = altered_duplicate_pairs(signatures, searched["path"].to_list(), searched["key"].to_numpy())
    return np.asarray(searched["row"].to_numpy()[pairs], np.int64)


def _merge_sets(set_ids: np.ndarray, pairs: np.ndarray, is_first_row: np.ndarray, max_size: int) -> np.ndarray:
    """Merge the sets that each pair of rows links, in turn, and return the new set id of each row.

    A merge is skipped if the set would hold over `max_size` photos. Only a photo's first row counts towards that size.
    """
    pairs = set_ids[pairs]
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    if not len(pairs):
        return set_ids
    from scipy.cluster.hierarchy import DisjointSet

    sizes = np.bincount(set_ids, weights=is_first_row)
    merged, accepted = DisjointSet(np.unique(pairs).tolist()), []
    for first, second in pairs.tolist():
        size = sizes[merged[first]] + sizes[merged[second]]
        if size <= max_size and merged.merge(first, second):
            sizes[merged[first]] = size
            accepted.append((first, second))
    return np.asarray(connected_components(len(sizes), np.array(accepted, np.int64).reshape(-1, 2))[set_ids])

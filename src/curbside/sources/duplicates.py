"""Detection of the duplicates and near-duplicates in a scanned photo table."""

from pathlib import Path

import numpy as np
import polars as pl

from curbside.images.components import singletons
from curbside.images.near_duplicates import PerceptualHashes, find_duplicates, perceptual_hashes
from curbside.images.selected_photos import SelectedPhotos
from curbside.images.signature import stack_signatures
from curbside.out_of_core.batches import AnyTable, Table
from curbside.out_of_core.positions import attach_columns
from curbside.out_of_core.queries import count_rows
from curbside.progress import SILENT, Progress
from curbside.sources.photo_table import CONTENT_NUMBER, IS_USED
from curbside.sources.search_cache import SearchCache


def with_duplicate_ids(files: Table, cache: Path | None = None, progress: Progress = SILENT) -> Table:
    """Add `duplicate_id`, an id that a used photo shares with its exact, re-saved, resized and mirrored duplicates.

    `cache` is the workspace's cache folder, which keeps the result and any temporary files.
    """
    searched_rows, indices, entry = _choose_distinct_photos(files.lazy(), cache)
    if (ids := entry.load()) is None:
        entry.store(ids := find_duplicates(SelectedPhotos(files.lazy(), searched_rows, cache, progress)))
    duplicate_ids = pl.Series(ids, dtype=pl.Int64).gather(pl.Series(indices).replace(-1, None))
    return attach_columns(files, pl.DataFrame({"duplicate_id": duplicate_ids}))


def _choose_distinct_photos(files: pl.LazyFrame, cache: Path | None) -> tuple[np.ndarray, np.ndarray, SearchCache]:
    """Choose one row for each content that a used row has, in the order of the contents.

    Returns those rows, the index of every row's content among them or -1, and the cache entry for their search.
    """
    columns = files.select(CONTENT_NUMBER, is_used=IS_USED).collect()
    rows = np.flatnonzero(columns["content"].is_not_null().to_numpy())
    contents, ranks = np.unique(columns["content"].drop_nulls().to_numpy(), return_inverse=True)
    is_used = columns["is_used"].to_numpy()[rows]
    used_rows = np.full(len(contents), -1, np.int32)
    used_rows[ranks[is_used]] = rows[is_used]
    is_searched = used_rows >= 0
    indices = np.full(len(columns), -1, np.int32)
    indices[rows] = np.where(is_searched, is_searched.cumsum(dtype=np.int32) - 1, -1)[ranks]
    return used_rows[is_searched], indices, SearchCache(cache, "duplicates", contents[is_searched])


def hash_photos(photos: AnyTable, progress: Progress = SILENT) -> PerceptualHashes:
    """Return the `perceptual_hashes` of a table's rows, reading their signatures a batch at a time."""
    selected = SelectedPhotos(photos.lazy(), singletons(count_rows(photos)), progress=progress)
    return (
        selected.compute("Hashing photos", perceptual_hashes) if selected else perceptual_hashes(stack_signatures([]))
    )

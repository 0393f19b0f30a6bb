"""Detection of the duplicates and near-duplicates in a scanned photo table."""

from pathlib import Path

import numpy as np
import polars as pl

from curbside.images.near_duplicates import PerceptualHashes, connected_components, duplicate_pairs, perceptual_hashes
from curbside.images.signature import stack_signatures
from curbside.out_of_core import Table, attach_columns
from curbside.progress import SILENT, Progress
from curbside.sources.photo_table import IS_USED


def with_duplicate_ids(files: Table, cache: Path | None = None, progress: Progress = SILENT) -> Table:
    """Add `duplicate_id`, an id that a used photo shares with its exact, re-saved, resized and mirrored duplicates."""
    # Sorting by content makes the ids independent of the files' names and order.
    photos = files.lazy().select("status", "content", "width", "height", "signature").collect()
    distinct = photos.filter(IS_USED).unique("content").sort("content")
    short_sides = np.minimum(distinct["width"].to_numpy(), distinct["height"].to_numpy())
    pairs = duplicate_pairs(stack_signatures(distinct["signature"].to_list()), short_sides)
    ids = distinct.select("content", duplicate_id=pl.Series(connected_components(len(distinct), pairs)))
    ids = photos.select("content").join(ids, on="content", how="left", maintain_order="left")
    return attach_columns(files, ids.select("duplicate_id"))


def hash_photos(photos: pl.DataFrame | pl.LazyFrame) -> PerceptualHashes:
    """Return the `perceptual_hashes` of a table's rows, reading their signatures a batch at a time."""
    return perceptual_hashes(stack_signatures(photos.lazy().select("signature").collect()["signature"].to_list()))

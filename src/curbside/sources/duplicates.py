"""Detection of the duplicates and near-duplicates in a scanned photo table."""

import numpy as np
import polars as pl

from curbside.images.near_duplicates import connected_components, duplicate_pairs
from curbside.images.signature import stack_signatures
from curbside.sources.photo_table import IS_USED


def with_duplicate_ids(files: pl.DataFrame) -> pl.DataFrame:
    """Add `duplicate_id`, an id that a used photo shares with its exact, re-saved, resized and mirrored duplicates."""
    # Sorting by content makes the ids independent of the files' names and order.
    distinct = files.filter(IS_USED).unique("content").sort("content")
    short_sides = np.minimum(distinct["width"].to_numpy(), distinct["height"].to_numpy())
    pairs = duplicate_pairs(stack_signatures(distinct["signature"].to_list()), short_sides)
    ids = distinct.select("content", duplicate_id=pl.Series(connected_components(len(distinct), pairs)))
    return files.drop("duplicate_id", strict=False).join(ids, on="content", how="left", maintain_order="left")

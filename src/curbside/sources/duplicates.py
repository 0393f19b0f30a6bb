"""Which photos show the same picture."""

import numpy as np
import polars as pl

from curbside.images.near_duplicates import connected_components, duplicate_pairs
from curbside.images.signature import stack_signatures
from curbside.sources.photo_table import IS_USED


def with_duplicate_ids(files: pl.DataFrame) -> pl.DataFrame:
    """Add `picture`, a number that a used photo shares with its exact, re-saved, resized and mirrored copies."""
    # Sorted, so that the result doesn't depend on what the files are called.
    contents = files.filter(IS_USED).unique("content").sort("content")
    short_sides = np.minimum(contents["width"].to_numpy(), contents["height"].to_numpy())
    pictures = connected_components(
        len(contents), duplicate_pairs(stack_signatures(contents["signature"].to_list()), short_sides)
    )
    numbered = contents.select("content", picture=pl.Series(pictures))
    return files.drop("picture", strict=False).join(numbered, on="content", how="left", maintain_order="left")

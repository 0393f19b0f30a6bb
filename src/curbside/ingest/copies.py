"""Which photos show the same picture."""

import numpy as np
import polars as pl

from curbside.images.likeness import connected, copy_pairs
from curbside.images.signature import stack
from curbside.ingest.source import USED


def with_copies(files: pl.DataFrame) -> pl.DataFrame:
    """Add `picture`, a number that a used photo shares with its exact, re-saved, resized and mirrored copies."""
    # Sorted, so that the result doesn't depend on what the files are called.
    contents = files.filter(USED).unique("content").sort("content")
    short_sides = np.minimum(contents["width"].to_numpy(), contents["height"].to_numpy())
    pictures = connected(len(contents), copy_pairs(stack(contents["signature"].to_list()), short_sides))
    numbered = contents.select("content", picture=pl.Series(pictures))
    return files.drop("picture", strict=False).join(numbered, on="content", how="left", maintain_order="left")

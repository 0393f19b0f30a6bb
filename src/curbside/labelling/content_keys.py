"""Integer keys for content hashes, which take a sixth of the memory and are much faster to sort and to search."""

import numpy as np
import polars as pl

from curbside.out_of_core.sorted_search import find_in_sorted
from curbside.sources.photo_table import CONTENT_NUMBER

# An unreadable file has no content. Its key is 0, because a null would make NumPy round every key to a float.
CONTENT_KEY = CONTENT_NUMBER.fill_null(0).alias("key")


def content_keys(photos: pl.DataFrame) -> np.ndarray:
    """Return the key of each row's `content`."""
    return photos.select(CONTENT_KEY).to_series().to_numpy()


def find_keys(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the index of each key in a sorted array, or -1 if it isn't there."""
    positions, is_found = find_in_sorted(sorted_keys, keys)
    return np.where(is_found, positions, -1)

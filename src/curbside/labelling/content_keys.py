"""Integer keys for content hashes, which take a sixth of the memory and are much faster to sort and to search.

Among 16 million photos, the chance that any two share a key is 1 in 140,000. Keys may differ between versions of
Polars, so they must not be stored anywhere but in a cache that depends on the version.
"""

import numpy as np
import polars as pl

from curbside.out_of_core.batches import AnyTable

CONTENT_KEY = pl.col("content").hash().alias("key")


def content_keys(photos: AnyTable) -> np.ndarray:
    """Return the key of each row's `content`."""
    if isinstance(photos, pl.DataFrame):
        return photos["content"].hash().to_numpy()
    return photos.select(CONTENT_KEY).collect().to_series().to_numpy()


def find_keys(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the index of each key in a sorted array, or -1 if it isn't there."""
    if not len(sorted_keys):
        return np.full(len(keys), -1)
    indices = np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)
    return np.where(sorted_keys[indices] == keys, indices, -1)

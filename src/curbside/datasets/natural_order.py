"""Puts millions of paths in the order of `names.natural_sort_key`, with only a part of them in memory at once."""

import math
import re
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from curbside.names import normalise_case
from curbside.out_of_core import batches as batching
from curbside.out_of_core.batches import iter_batches, spill

_MAX_PARTS, _SAMPLES_PER_PART = 16, 64
_NUMBER = re.compile("0*([0-9]+)")


def natural_order(paths: pl.LazyFrame, count: int, scratch: Path | None) -> np.ndarray:
    """Return the indices that put the `count` rows of a table with `path` in natural order.

    Polars holds about 250 bytes for each long string that it sorts, so it is given one range of keys at a time.
    """
    batches = iter_batches(paths.select("path"))
    keyed = (batch.with_columns(key=pl.Series(map(_sort_key, batch["path"]), dtype=pl.String)) for batch in batches)
    keys = spill(keyed, scratch).with_row_index()
    parts = min(math.ceil(count / batching.ROWS_PER_BATCH), _MAX_PARTS)
    stride = max(count // (parts * _SAMPLES_PER_PART), 1)
    samples = sorted(key for batch in iter_batches(keys.select("key")) for key in batch["key"][::stride])
    bounds = ["", *(samples[len(samples) * part // parts] for part in range(1, parts)), chr(sys.maxunicode)]
    ranges = (keys.filter(pl.col("key") >= low, pl.col("key") < high) for low, high in pairwise(bounds))
    return np.concatenate([part.sort("key", "path").select("index").collect()["index"].to_numpy() for part in ranges])


def _sort_key(path: str) -> str:
    """Return text that sorts naturally. A number is marked to sort before any letter, and starts with its length."""
    return _NUMBER.sub(lambda number: f"\x01{chr(len(number[1]))}{number[1]}", normalise_case(path))

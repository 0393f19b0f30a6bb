"""Ordering of rows by `content` before they are written.

Contents are hashes, so rows in any other order each change a different page of an index, and every commit writes all
of those pages twice. In this order, the rows that share a page are committed together.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import polars as pl

from curbside.catalog.database import ROWS_PER_WRITE
from curbside.out_of_core.batches import AnyTable, iter_batches, spill
from curbside.out_of_core.queries import count_rows
from curbside.parallel import chunked

_ROWS_PER_RANGE = 500_000


def content_ranges(table: AnyTable, scratch: Path) -> Iterator[pl.DataFrame]:
    """Yield a table's rows for one range of contents at a time, from the lowest. A range's rows keep their order."""
    # A query is run only once, because it may be slow.
    rows = table.lazy() if isinstance(table, pl.DataFrame) else spill(iter_batches(table), scratch)
    ranges = math.ceil(count_rows(rows) / _ROWS_PER_RANGE)
    bounds = [f"{index * 16**4 // ranges:04x}" for index in range(1, ranges)]
    for lower, upper in pairwise(["", *bounds, None]):
        in_range = (pl.col("content") >= lower) & (pl.col("content") < upper if upper else True)
        yield rows.filter(in_range).collect()


def write_batches(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield batches of `ROWS_PER_WRITE` rows with neighbouring contents. Within a batch, rows keep their order."""
    return (rows[positions.sort()] for positions in chunked(rows["content"].arg_sort(), ROWS_PER_WRITE))

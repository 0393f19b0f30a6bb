"""Reads the signatures of some rows of a photo table, a batch at a time, for the searches that compare them."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from curbside.images.signature import SIGNATURE_BYTES, stack_signatures
from curbside.out_of_core.batches import fits_in_one_batch, iter_with_progress
from curbside.out_of_core.disk_rows import DiskRows, Rows, RowSubset
from curbside.parallel import chunked, map_in_threads
from curbside.progress import SILENT, Progress

Result = TypeVar("Result")

_CHUNK = 2048  # This many sketches, as floats, stay in a core's cache.


@dataclass(frozen=True)
class SelectedPhotos:
    """The distinct `rows` of a `table` that has `signature`. A photo's index is its position in `rows`.

    Each method reads the table once, in its own order, so there should be few calls and at least one row. Temporary
    files go in the folder `scratch`.
    """

    table: pl.LazyFrame
    rows: np.ndarray
    scratch: Path | None = None
    progress: Progress = SILENT

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: np.ndarray) -> "SelectedPhotos":
        """Return the photos at some distinct indices, or those that a mask selects."""
        return replace(self, rows=self.rows[indices])

    def compute(
        self, stage: str, function: Callable[..., dict[str, np.ndarray]], *columns: pl.Expr
    ) -> dict[str, np.ndarray]:
        """Return named arrays with a row for each photo, from `function(signatures, *columns)` on a few at a time."""
        arrays: dict[str, np.ndarray] = {}
        for indices, results in self._map(stage, function, *columns):
            arrays = arrays or {name: np.empty((len(self), *row.shape[1:]), row.dtype) for name, row in results.items()}
            for name, result in results.items():
                arrays[name][indices] = result
        return arrays

    def spill(self, stage: str, function: Callable[[np.ndarray], np.ndarray]) -> Rows:
        """Return `function(signatures)` with a row for each photo, in a temporary file if there are many."""
        places = np.empty(len(self), np.int32)

        def results() -> Iterator[np.ndarray]:
            done = 0
            for indices, result in self._map(stage, function):
                places[indices] = np.arange(done, done := done + len(indices))
                yield result

        is_small = fits_in_one_batch(len(self))
        return RowSubset(np.concatenate(list(results())) if is_small else DiskRows(results(), self.scratch), places)

    def read(self, stage: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the stacked signatures and the paths of the photos, which must be few enough to hold in memory."""
        signatures, paths = np.empty((len(self), SIGNATURE_BYTES), np.uint8), np.empty(len(self), np.dtypes.StringDType)
        # Rows that Polars gathers share their batch's text, and would keep every batch in memory. So they are copied.
        for indices, batch in self._iter_batches(stage, "signature", "path"):
            signatures[indices] = stack_signatures(batch["signature"].to_list())
            paths[indices] = batch["path"].to_list()
        return signatures, paths

    def _map(
        self, stage: str, function: Callable[..., Result], *columns: pl.Expr
    ) -> Iterator[tuple[np.ndarray, Result]]:
        """Yield the indices of a few photos at a time, with the function's result for them."""

        def apply(chunk: tuple[np.ndarray, pl.DataFrame]) -> tuple[np.ndarray, Result]:
            signatures, *others = chunk[1].get_columns()
            return chunk[0], function(stack_signatures(signatures.to_list()), *(other.to_numpy() for other in others))

        chunks = (
            chunk
            for indices, batch in self._iter_batches(stage, "signature", *columns)
            for chunk in zip(chunked(indices, _CHUNK), chunked(batch, _CHUNK), strict=True)
        )
        # Each chunk has a thread of its own, so BLAS mustn't start more.
        with threadpool_limits(1, "blas") if len(self) > _CHUNK else nullcontext():
            yield from map_in_threads(apply, chunks)

    def _iter_batches(self, stage: str, *columns: str | pl.Expr) -> Iterator[tuple[np.ndarray, pl.DataFrame]]:
        """Yield the indices and the columns of the photos in each batch of the table."""
        index_of_row = np.full(self.rows.max() + 1, -1, np.int32)
        index_of_row[self.rows] = np.arange(len(self), dtype=np.int32)
        start = 0
        for batch in iter_with_progress(self.table.select(columns), self.progress, stage):
            indices = index_of_row[start : (start := start + len(batch))]
            if len(selected := np.flatnonzero(indices >= 0)):
                yield indices[selected], batch[selected]

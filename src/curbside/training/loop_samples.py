"""The order in which the training loop numbers its samples, which doesn't depend on the order of the source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.out_of_core.batches import iter_batches
from curbside.out_of_core.keys import sorted_rows
from curbside.out_of_core.queries import count_rows

# The loop holds its outputs for the validation samples. This many give an accuracy to within half a point.
_MAX_VALIDATION_SAMPLES = 50_000


@dataclass(frozen=True)
class LoopSamples:
    """A table of samples. `order` has the rows of the `num_train` to train on, and then of those to validate on."""

    table: pl.LazyFrame
    order: np.ndarray
    num_train: int

    @classmethod
    def sort(cls, table: pl.LazyFrame, columns: Sequence[str], holds_out: bool = True) -> "LoopSamples":
        """Order the samples by split and then by the columns. Unless `holds_out`, all of them are trained on."""
        order = sorted_rows(table, "split", *columns)
        num_train = count_rows(table.filter(split="train")) if holds_out else len(order)
        return cls(table, order[: num_train + _MAX_VALIDATION_SAMPLES], num_train)

    def compute(self, function: Callable[[pl.DataFrame], np.ndarray]) -> np.ndarray:
        """Apply a function to each batch of the table, and return the rows of its results in the samples' order."""
        return np.asarray(np.concatenate([function(batch) for batch in iter_batches(self.table)])[self.order])

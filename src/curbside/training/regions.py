"""Which part of the picture a head should read. An obstacle is in the lane ahead, and a view is left against right."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from curbside.models.model import LinearHead

GRID = 5
_PARTS = 1 + GRID**2  # the whole picture, then each cell
_SIDE_WEIGHT = 4  # by cross-validation on views


@dataclass(frozen=True)
class Region:
    name: str
    mix: np.ndarray  # [blocks that the head reads, part]

    def of(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(self.mix @ outputs.reshape(len(outputs), self.mix.shape[1], -1)).reshape(len(outputs), -1)

    def on_all_outputs(self, head: LinearHead) -> LinearHead:
        blocks = head.weight.reshape(len(self.mix), -1)
        return LinearHead((self.mix.T @ blocks).reshape(-1, len(head.bias)), head.bias)


POOLED = Region("", np.ones((1, 1), np.float32))


def regions() -> Iterator[Region]:
    parts = np.eye(_PARTS, dtype=np.float32)
    yield Region("", parts[:1])
    sides = np.tile(np.linspace(-1, 1, GRID), GRID) @ parts[1:] * (2 * _SIDE_WEIGHT / GRID**2)
    yield Region(", reading the picture's left against its right", np.stack([parts[0], sides]).astype(np.float32))
    for cell in range(GRID**2):
        name = f", reading row {cell // GRID + 1} and column {cell % GRID + 1} of a {GRID}×{GRID} grid"
        yield Region(name, parts[[1 + cell]])

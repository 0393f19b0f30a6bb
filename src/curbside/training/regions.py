"""The regions of an image that a linear head can read in place of the whole image.

Some labels depend on position: an obstacle matters only in the lane ahead, and a car's view is told by comparing the
left of the image with the right.
"""

from dataclasses import dataclass

import numpy as np

from curbside.models.model import LinearHead

GRID_SIZE = 5
_LEFT_RIGHT_WEIGHT = 4  # It was chosen by cross-validation on car views.


@dataclass(frozen=True)
class Region:
    """A fixed linear combination of a backbone's embeddings, which are the whole image's and then each cell's."""

    description: str  # It is empty for the whole image.
    mix: np.ndarray  # [embedding that the head reads, embedding that the backbone outputs]

    def features(self, outputs: np.ndarray) -> np.ndarray:
        """Return the [sample, feature] inputs of a head on this region, from the backbone's outputs."""
        return np.asarray(self.mix @ outputs.reshape(len(outputs), self.mix.shape[1], -1)).reshape(len(outputs), -1)

    def expand_head(self, head: LinearHead) -> LinearHead:
        """Convert a head on this region's features to the equivalent head on the backbone's outputs."""
        weights = head.weight.reshape(len(self.mix), -1)
        return LinearHead((self.mix.T @ weights).reshape(-1, len(head.bias)), head.bias)


def candidate_regions(grid: int) -> list[Region]:
    """Return the whole image and then, if the backbone has a grid of cells, left against right and each cell."""
    identity = np.eye(1 + grid**2, dtype=np.float32)
    regions = [Region("", identity[:1])]
    if grid:
        contrast = np.tile(np.linspace(-1, 1, grid), grid) @ identity[1:] * (2 * _LEFT_RIGHT_WEIGHT / grid**2)
        mix = np.stack([identity[0], contrast]).astype(np.float32)
        regions.append(Region(", comparing the image's left with its right", mix))
    for cell in range(grid**2):
        description = f", reading row {cell // grid + 1} and column {cell % grid + 1} of a {grid}×{grid} grid"
        regions.append(Region(description, identity[[1 + cell]]))
    return regions

"""Pools a backbone's patch embeddings into a coarse grid of cells, so that a head can read one region of an image."""

import numpy as np


def cell_weights(patches_across: int, grid: int) -> np.ndarray:
    """Return the [cell, patch] matrix that averages, for each of `grid` × `grid` cells, the patches that it touches."""
    edges, patches = np.arange(grid + 1)[:, None] * patches_across / grid, np.arange(patches_across)
    touches = (patches + 1 > edges[:-1]) & (patches < edges[1:])
    weights = touches / touches.sum(1, keepdims=True)
    return np.kron(weights, weights).astype(np.float32)


def cell_block_index(num_blocks: int) -> int:
    """Return the index of the block whose output the cells are pooled from.

    Two thirds of the way through a backbone, a patch's embedding still describes its own part of the image.
    """
    return 2 * num_blocks // 3 - 1

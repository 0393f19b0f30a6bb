"""A picture's cells, each the mean of the patches that it touches."""

import numpy as np


def cell_weights(side: int, grid: int) -> np.ndarray:
    """[cell, patch], for `side` patches and `grid` cells across and down."""
    edges, places = np.arange(grid + 1)[:, None] * side / grid, np.arange(side)
    touched = (places + 1 > edges[:-1]) & (places < edges[1:])
    shares = touched / touched.sum(1, keepdims=True)
    return np.kron(shares, shares).astype(np.float32)


def cell_block(blocks: int) -> int:
    """Whose output the cells read. Two thirds of the way through, a patch still describes its own place."""
    return 2 * blocks // 3 - 1

"""Rotation, zoom, shift and shear, as the training loop and a balancing plan both draw them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

DRAWS_PER_WARP = 7  # random numbers for each warp
_STRETCH = 0.3  # of the zoom's range, by which width and height also differ


def affine_matrices(draws: Any, spans: Mapping[str, tuple[float, float]], arrays: Any = np) -> Any:
    """[sample, 2, 3], from places in a sample to places in its photo, both from -1 to 1. `arrays` is NumPy or torch."""

    def within(name: str, columns: int | slice) -> Any:
        low, high = spans[name]
        return low + (high - low) * draws[:, columns]

    turn = within("rotation", 0) * (np.pi / 180)
    sheared = turn + within("shear", 1) * (np.pi / 180)
    stretch = _STRETCH * (spans["zoom"][1] - spans["zoom"][0]) * (2 * draws[:, 3:5] - 1)
    reach = arrays.exp(stretch) / (1 + within("zoom", slice(2, 3)))
    across = arrays.stack([arrays.cos(turn), arrays.sin(turn)], 1)
    down = arrays.stack([-arrays.sin(sheared), arrays.cos(sheared)], 1)
    return arrays.stack([across * reach, down * reach, -2 * within("shift", slice(5, 7)) * reach], 2)


def warped(image: Image.Image, warp: Sequence[float], aspect: float) -> Image.Image:
    """`aspect` is the picture's true width over its height. Edges are repeated: black corners would mark a sample."""
    a, b, x, c, d, y = warp
    width, height = image.size
    b, c = b * width / height / aspect, c * height / width * aspect
    pad = max(width, height) // 2
    padded = Image.fromarray(np.pad(np.asarray(image), [(pad, pad), (pad, pad), (0, 0)], "edge"))
    left, top = pad + (width * (1 + x - a) - b * height) / 2, pad + (height * (1 + y - d) - c * width) / 2
    return padded.transform(image.size, Image.Transform.AFFINE, (a, b, left, c, d, top), Image.Resampling.BICUBIC)

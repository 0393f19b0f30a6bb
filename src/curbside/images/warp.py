"""Random rotation, zoom, shift and shear, shared by the training loop and by balancing plans."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

DRAWS_PER_WARP = 7  # Each warp is made from this many random numbers.
_STRETCH = 0.3  # Width and height are also scaled separately, by up to this share of the zoom's range.


def affine_matrices(draws: Any, ranges: Mapping[str, tuple[float, float]], array_module: Any = np) -> Any:
    """Turn [sample, DRAWS_PER_WARP] uniform numbers from 0 to 1 into [sample, 2, 3] affine warps.

    A warp maps positions in the output to positions in the photo, both from -1 to 1. `ranges` has the low and high ends
    of `rotation`, `shear`, `zoom` and `shift`. `array_module` is NumPy or torch, to match `draws`.
    """

    def draw(name: str, columns: int | slice) -> Any:
        low, high = ranges[name]
        return low + (high - low) * draws[:, columns]

    angle = draw("rotation", 0) * (np.pi / 180)
    sheared = angle + draw("shear", 1) * (np.pi / 180)
    stretch = _STRETCH * (ranges["zoom"][1] - ranges["zoom"][0]) * (2 * draws[:, 3:5] - 1)
    scale = array_module.exp(stretch) / (1 + draw("zoom", slice(2, 3)))
    x_axis = array_module.stack([array_module.cos(angle), array_module.sin(angle)], 1)
    y_axis = array_module.stack([-array_module.sin(sheared), array_module.cos(sheared)], 1)
    return array_module.stack([x_axis * scale, y_axis * scale, -2 * draw("shift", slice(5, 7)) * scale], 2)


def warp_image(image: Image.Image, warp: Sequence[float], aspect: float) -> Image.Image:
    """Apply one flattened warp from `affine_matrices` to an image.

    `aspect` is the image's width over its height before any stretching. The edges are repeated, because black corners
    would reveal which samples were warped.
    """
    a, b, x, c, d, y = warp
    width, height = image.size
    b, c = b * width / height / aspect, c * height / width * aspect
    pad = max(width, height) // 2
    padded = Image.fromarray(np.pad(np.asarray(image), [(pad, pad), (pad, pad), (0, 0)], "edge"))
    left, top = pad + (width * (1 + x - a) - b * height) / 2, pad + (height * (1 + y - d) - c * width) / 2
    return padded.transform(image.size, Image.Transform.AFFINE, (a, b, left, c, d, top), Image.Resampling.BICUBIC)

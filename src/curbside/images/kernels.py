"""Shows what one convolution kernel does to an image in the three steps of a CNN layer: filter, ReLU and pooling."""

import re

import numpy as np

from curbside.errors import SettingsError

KERNELS = {
    "edges": "-1,-1,-1; -1,8,-1; -1,-1,-1",
    "vertical": "-1,0,1; -2,0,2; -1,0,1",
    "horizontal": "-1,-2,-1; 0,0,0; 1,2,1",
    "sharpen": "0,-1,0; -1,5,-1; 0,-1,0",
    "emboss": "-2,-1,0; -1,1,1; 0,1,2",
    "blur": "1,2,1; 2,4,2; 1,2,1",
}
_MAX_KERNEL_SIDE = 15


def parse_kernel(text: str) -> np.ndarray:
    """Return the matrix for a name in `KERNELS`, or for rows of numbers such as `1,0;0,-1`."""
    try:
        rows = [re.split(r"[,\s]+", row.strip()) for row in KERNELS.get(text.lower(), text).strip("; ").split(";")]
        kernel = np.array(rows, float)
    except ValueError:
        kernel = np.array([[np.nan]])
    if not np.isfinite(kernel).all() or max(kernel.shape) > _MAX_KERNEL_SIDE:
        raise SettingsError(
            f"--kernel is one of {', '.join(KERNELS)}, or up to {_MAX_KERNEL_SIDE} rows of numbers like '1,0;0,-1'."
        )
    return kernel


def convolution_steps(pixels: np.ndarray, kernel: np.ndarray) -> dict[str, np.ndarray]:
    """Return the greyscale of an RGB image and its result after each step, keyed by the step's caption."""
    grey = pixels.mean(2)
    filtered = np.einsum("yxab,ab->yx", np.lib.stride_tricks.sliding_window_view(grey, kernel.shape), kernel)
    rectified = filtered.clip(min=0)
    height, width = (size // 2 for size in rectified.shape)
    pooled = rectified[: 2 * height, : 2 * width].reshape(height, 2, width, 2).max((1, 3))
    return {"grey": grey, "filtered": filtered, "after ReLU": rectified, "after 2×2 max pooling": pooled}

"""Aligning many pairs of small square images at once, by affine maps and Gauss-Newton steps (Lucas-Kanade).

A map is a 2×3 matrix from a position (x, y, 1) in the first image to one in the second. Positions run from -1 to 1
across each image, so a map holds at any resolution and whatever the photos' shapes.
"""

from functools import cache

import numpy as np

# A crop of a tenth from each side keeps positions up to 0.8, and no corner that a rotation fills lies within them.
SHARED_EXTENT = 0.78
_IDENTITY = np.eye(2, 3, dtype=np.float32)
_MIRROR = np.array([[-1, 0, 0], [0, 1, 0]], np.float32)


def aligned(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `refine`, for sketches with no map to start from. A map mirrors if that fits better."""
    first, second = _subdued(first), _subdued(second)
    # Blurring widens the range from which the first steps converge.
    soft = blurred(first, 1), blurred(second, 1)
    (plain, plain_left), (mirrored, mirrored_left) = (refine(*soft, start, 2) for start in (_IDENTITY, _MIRROR))
    return refine(first, second, np.where((plain_left <= mirrored_left)[:, None, None], plain, mirrored), 3)


def _subdued(sketches: np.ndarray) -> np.ndarray:
    """Clipped to about the range of their middles, since white corners on a dark photo would outweigh the photo."""
    middle = sketches[:, 3:-3, 3:-3]
    margin = middle.std((1, 2), keepdims=True) / 2
    return np.asarray(
        sketches.clip(middle.min((1, 2), keepdims=True) - margin, middle.max((1, 2), keepdims=True) + margin)
    )


def refine(first: np.ndarray, second: np.ndarray, maps: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Better maps for [pair, row, column] images, and the share of variance that the last step left unexplained."""
    side = first.shape[-1]
    inner = np.abs(positions(side)[:2]).max(0) < SHARED_EXTENT
    points = positions(side)[:, inner]
    first = first - first.mean((1, 2), keepdims=True)
    first /= first.std((1, 2), keepdims=True) + 1e-3
    values, down, across = (
        plane.reshape(len(first), 1, -1)[..., inner] for plane in (first, *np.gradient(first, 2 / side, axis=(1, 2)))
    )
    # The second image is modelled as the first, moved a little, with a gain and an offset. It is itself the last row.
    terms = np.concatenate([across * points, down * points, values, np.ones_like(values), values], axis=1)
    maps, unexplained = np.broadcast_to(maps, (len(first), 2, 3)), np.ones(len(first))
    for _ in range(steps):
        targets = maps @ points
        weights = np.clip((0.92 - np.abs(targets).max(1, keepdims=True)) * 6, 1e-3, 1)
        terms[:, 8] = sample(second[:, None], targets)[:, 0] - 128
        moments = ((terms * weights) @ terms.mT).astype(float)
        fit = np.linalg.solve(moments[:, :8, :8] + 1e-2 * np.eye(8), moments[:, :8, 8:])[..., 0]
        variance = moments[:, 8, 8] - moments[:, 7, 8] ** 2 / moments[:, 7, 7]
        unexplained = (moments[:, 8, 8] - (fit * moments[:, :8, 8]).sum(1) + 1) / (variance + 1)
        motion = np.clip(fit[:, :6] / np.maximum(fit[:, 6:7], 1), -0.15, 0.15).reshape(-1, 2, 3).astype(np.float32)
        maps = maps - maps[..., :2] @ motion
    return maps, unexplained


def sample(images: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Interpolate [pair, channel, row, column] images bilinearly at [pair, x or y, point] positions."""
    pairs, channels, side, _ = images.shape
    pixels = np.clip((targets + 1) * (side / 2) - 0.5, 0, side - 1.001)
    corners = np.floor(pixels)
    across, down = np.split(pixels - corners, 2, axis=1)
    planes = np.arange(pairs * channels).reshape(pairs, channels, 1) * side**2
    indices, flat = planes + (corners[:, 1:] * side + corners[:, :1]).astype(np.intp), images.ravel()
    top_left, top_right, bottom_left, bottom_right = (flat[offset:].take(indices) for offset in (0, 1, side, side + 1))
    top, bottom = top_left + across * (top_right - top_left), bottom_left + across * (bottom_right - bottom_left)
    return np.asarray(top + down * (bottom - top))


def blurred(images: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur of the last two axes. At these sizes two matrix products are quicker than a convolution."""
    pixels = np.arange(images.shape[-1], dtype=np.float32)
    kernel = np.exp(-0.5 * np.square((pixels[:, None] - pixels) / sigma))
    kernel[kernel < 1e-4] = 0  # denormal numbers would slow the products down
    kernel /= kernel.sum(1, keepdims=True)
    return np.asarray(kernel @ images @ np.ascontiguousarray(kernel.T))


@cache
def positions(side: int) -> np.ndarray:
    """[x, y or 1, pixel]: the centre of each pixel, row by row."""
    down, across = (np.mgrid[:side, :side].reshape(2, -1) + 0.5) * (2 / side) - 1
    return np.array([across, down, np.ones(side**2)], np.float32)

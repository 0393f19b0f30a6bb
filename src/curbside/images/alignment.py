"""Batched affine alignment of pairs of small square images, by Gauss-Newton steps (Lucas-Kanade).

A transform is a 2×3 matrix from a position (x, y, 1) in the first image to a position in the second. Positions run from
-1 to 1 across each image, so a transform holds at any resolution and for any aspect ratio.
"""

from functools import cache

import numpy as np

# A crop of a tenth from each side keeps positions up to 0.8, and no corner that a rotation fills lies within them.
SHARED_EXTENT = 0.78
_IDENTITY = np.eye(2, 3, dtype=np.float32)
_MIRROR = np.array([[-1, 0, 0], [0, 1, 0]], np.float32)


def align_sketches(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Align [pair, row, column] sketches with no initial guess, mirroring where that fits better.

    The result is the same as that of `refine_transforms`.
    """
    first, second = _clip_to_centre_range(first), _clip_to_centre_range(second)
    # Blurring widens the range from which the first steps converge.
    smoothed = gaussian_blur(first, 1), gaussian_blur(second, 1)
    plain, plain_error = refine_transforms(*smoothed, _IDENTITY, steps=2)
    mirrored, mirrored_error = refine_transforms(*smoothed, _MIRROR, steps=2)
    better = np.where((plain_error <= mirrored_error)[:, None, None], plain, mirrored)
    return refine_transforms(first, second, better, steps=3)


def _clip_to_centre_range(sketches: np.ndarray) -> np.ndarray:
    """Clip each sketch to about its centre's range, so that a rotated dark photo's white corners don't dominate."""
    centre = sketches[:, 3:-3, 3:-3]
    margin = centre.std((1, 2), keepdims=True) / 2
    low, high = centre.min((1, 2), keepdims=True), centre.max((1, 2), keepdims=True)
    return np.asarray(sketches.clip(low - margin, high + margin))


def refine_transforms(
    first: np.ndarray, second: np.ndarray, transforms: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Improve the transforms between pairs of [pair, row, column] images by `steps` Gauss-Newton steps.

    Returns the [pair, 2, 3] transforms and, for each pair, the share of variance that the last step left unexplained.
    """
    side = first.shape[-1]
    inner = np.abs(pixel_centres(side)[:2]).max(0) < SHARED_EXTENT
    points = pixel_centres(side)[:, inner]
    first = first - first.mean((1, 2), keepdims=True)
    first /= first.std((1, 2), keepdims=True) + 1e-3
    values, gradient_y, gradient_x = (
        plane.reshape(len(first), 1, -1)[..., inner] for plane in (first, *np.gradient(first, 2 / side, axis=(1, 2)))
    )
    # The second image is regressed on the first: six terms for a small motion, then a gain and an offset. The last row
    # of `terms` is overwritten with the resampled second image in each step.
    terms = np.concatenate([gradient_x * points, gradient_y * points, values, np.ones_like(values), values], axis=1)
    transforms, unexplained = np.broadcast_to(transforms, (len(first), 2, 3)), np.ones(len(first))
    for _ in range(steps):
        targets = transforms @ points
        weights = np.clip((0.92 - np.abs(targets).max(1, keepdims=True)) * 6, 1e-3, 1)
        terms[:, 8] = sample_bilinear(second[:, None], targets)[:, 0] - 128
        moments = ((terms * weights) @ terms.mT).astype(float)
        coefficients = np.linalg.solve(moments[:, :8, :8] + 1e-2 * np.eye(8), moments[:, :8, 8:])[..., 0]
        variance = moments[:, 8, 8] - moments[:, 7, 8] ** 2 / moments[:, 7, 7]
        unexplained = (moments[:, 8, 8] - (coefficients * moments[:, :8, 8]).sum(1) + 1) / (variance + 1)
        motion = np.clip(coefficients[:, :6] / np.maximum(coefficients[:, 6:7], 1), -0.15, 0.15)
        transforms = transforms - transforms[..., :2] @ motion.reshape(-1, 2, 3).astype(np.float32)
    return transforms, unexplained


def sample_bilinear(images: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Interpolate [pair, channel, row, column] images at [pair, x or y, point] positions.

    Returns [pair, channel, point].
    """
    pairs, channels, side, _ = images.shape
    pixels = np.clip((targets + 1) * (side / 2) - 0.5, 0, side - 1.001)
    corners = np.floor(pixels)
    weight_x, weight_y = np.split(pixels - corners, 2, axis=1)
    plane_starts = np.arange(pairs * channels).reshape(pairs, channels, 1) * side**2
    indices, flat = plane_starts + (corners[:, 1:] * side + corners[:, :1]).astype(np.intp), images.ravel()
    top_left, top_right, bottom_left, bottom_right = (flat[offset:].take(indices) for offset in (0, 1, side, side + 1))
    top, bottom = top_left + weight_x * (top_right - top_left), bottom_left + weight_x * (bottom_right - bottom_left)
    return np.asarray(top + weight_y * (bottom - top))


def gaussian_blur(images: np.ndarray, sigma: float) -> np.ndarray:
    """Blur the last two axes of square images. At these sizes two matrix products are quicker than a convolution."""
    pixels = np.arange(images.shape[-1], dtype=np.float32)
    kernel = np.exp(-0.5 * np.square((pixels[:, None] - pixels) / sigma))
    kernel[kernel < 1e-4] = 0  # Denormal numbers would slow the products down.
    kernel /= kernel.sum(1, keepdims=True)
    return np.asarray(kernel @ images @ np.ascontiguousarray(kernel.T))


@cache
def pixel_centres(side: int) -> np.ndarray:
    """Return the homogeneous coordinates (x, y, 1) of every pixel's centre, row by row, as [3, pixel]."""
    y, x = (np.mgrid[:side, :side].reshape(2, -1) + 0.5) * (2 / side) - 1
    return np.array([x, y, np.ones(side**2)], np.float32)

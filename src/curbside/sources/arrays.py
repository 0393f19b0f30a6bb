"""Conversion of a user's NumPy arrays to 8-bit images, and of those images to files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from PIL import Image

from curbside.errors import SourceError
from curbside.storage import atomic_write, fingerprint


def is_pixels(source: Any) -> TypeGuard[np.ndarray | list[np.ndarray]]:
    """Return whether a source is an array or a non-empty list of arrays."""
    if isinstance(source, list):
        return bool(source) and all(isinstance(item, np.ndarray) for item in source)
    return isinstance(source, np.ndarray)


def to_image_list(images: np.ndarray | Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return a list of uint8 images, given one image, a stack of images, or a list of images of any sizes.

    An image is [height, width] or [height, width, channels], with values from 0 to 255 or from 0 to 1.
    """
    if isinstance(images, np.ndarray) and (images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)):
        images = [images]
    for image in images:
        if not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3, 4))) or not image.size:
            raise SourceError(
                f"An array of shape {image.shape} is not an image. Give [height, width] or [height, width, 1, 3 or 4]."
            )
    scale = _scale_to_uint8(images)
    squeezed = [image[..., 0] if image.shape[2:] == (1,) else image for image in images]
    return [image if image.dtype == np.uint8 else np.round(image * scale).astype(np.uint8) for image in squeezed]


def _scale_to_uint8(images: np.ndarray | Sequence[np.ndarray]) -> float:
    """Return 255 if the values run from 0 to 1, and otherwise 1.

    All images are judged together, so that a dark one isn't mistaken for an image with the smaller range.
    """
    extremes = np.array([(image.min(), image.max()) for image in images if image.dtype != np.uint8], float)
    if not len(extremes):
        return 1
    low, high = extremes.min(), extremes.max()
    if not 0 <= low <= high <= 255:
        raise SourceError(
            f"The pixels run from {low:g} to {high:g}. Give them from 0 to 255, or as floats from 0 to 1."
        )
    return 255 if high <= 1 else 1


def write_images(images: list[np.ndarray], parent: Path) -> list[str]:
    """Write images as PNG files under `parent`, unless they are there already, and return their paths.

    As files, they can be cached and shown in reports like any other photos.
    """
    folder = parent / fingerprint([fingerprint(image.shape, image.tobytes()) for image in images])
    digits = len(str(len(images)))
    names = [f"{index:0{digits}}.png" for index in range(len(images))]
    if not folder.is_dir():
        with atomic_write(folder) as draft:
            draft.mkdir()
            for name, image in zip(names, images, strict=True):
                Image.fromarray(image).save(draft / name, compress_level=1)
    return [str(folder / name) for name in names]

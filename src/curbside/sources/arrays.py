"""NumPy arrays as a source."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from PIL import Image

from curbside.errors import SourceError
from curbside.storage import atomic_write, fingerprint


def to_image_list(images: np.ndarray | Sequence[np.ndarray]) -> list[np.ndarray]:
    """8-bit pictures from one array [height, width, channels], a stack of them, or a list of any sizes."""
    if isinstance(images, np.ndarray) and (images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)):
        images = [images]
    for image in images:
        if not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3, 4))) or not image.size:
            raise SourceError(
                f"An array of shape {image.shape} is no picture. Give [height, width] or [height, width, 1, 3 or 4]."
            )
    scale = _scale(images)
    squeezed = [image[..., 0] if image.shape[2:] == (1,) else image for image in images]
    return [image if image.dtype == np.uint8 else np.round(image * scale).astype(np.uint8) for image in squeezed]


def _scale(images: np.ndarray | Sequence[np.ndarray]) -> float:
    """Judged on all pictures together, so that a dark one isn't taken for another range."""
    extremes = np.array([(image.min(), image.max()) for image in images if image.dtype != np.uint8], float)
    if not len(extremes):
        return 1
    low, high = extremes.min(), extremes.max()
    if not 0 <= low <= high <= 255:
        raise SourceError(
            f"The pixels run from {low:g} to {high:g}. Give them from 0 to 255, or as floats from 0 to 1."
        )
    return 255 if high <= 1 else 1


def store(pictures: list[np.ndarray], folder: Path) -> list[str]:
    """Write pictures as lossless files, once, so that they can be reported on like any others."""
    digests = [fingerprint(picture.shape, picture.tobytes()) for picture in pictures]
    target = folder / fingerprint(digests)
    names = [f"{index:0{len(str(len(pictures)))}}.png" for index in range(len(pictures))]
    if not target.is_dir():
        with atomic_write(target) as draft:
            draft.mkdir()
            for name, picture in zip(names, pictures, strict=True):
                Image.fromarray(picture).save(draft / name, compress_level=1)
    return [str(target / name) for name in names]


def is_pixels(source: Any) -> TypeGuard[np.ndarray | list[np.ndarray]]:
    return isinstance(source, np.ndarray) or (
        isinstance(source, list) and bool(source) and all(isinstance(item, np.ndarray) for item in source)
    )

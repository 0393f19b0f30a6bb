"""Crops and resizes photos to frames, the square uint8 images that networks take in training and in prediction."""

import os
import threading
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
from PIL import Image

from curbside.errors import PhotoError
from curbside.images.decode import FULL_BOX, Box, decode, decode_array, read_file
from curbside.images.warp import warp_image

ImageInput = str | bytes | np.ndarray  # A photo is given as a path, a file's bytes or 8-bit pixels.

# This many pixels are decoded for each pixel along a frame's side. libjpeg's reduced decoding aliases, and decoding
# half as many again hides that.
DEFAULT_OVERSAMPLING = 1.5
BOX_MARGIN, MIN_LOCALISER_BOX_SIDE = 0.1, 0.05

# On tiny images, two threads spend longer handing over the interpreter's lock than decoding. Decoding one shard at a
# time leaves the other threads free to run the network.
_TINY_IMAGES_LOCK, _MAX_TINY_BYTES = threading.Lock(), 2**14


def crop_to_square(
    photo: ImageInput, side: int, box: Box = FULL_BOX, detail: float = DEFAULT_OVERSAMPLING
) -> np.ndarray:
    """Crop a photo to a box and stretch the crop to a uint8 [side, side, 3] frame, as `crop_and_resize` does."""
    return np.frombuffer(crop_and_resize(photo, (side, side), box, detail).tobytes(), np.uint8).reshape(side, side, 3)


def crop_and_resize(
    photo: ImageInput, size: tuple[int, int], box: Box = FULL_BOX, detail: float = DEFAULT_OVERSAMPLING
) -> Image.Image:
    """Crop a photo to a box and resize the crop to `size` (width, height), by antialiased bicubic resampling.

    `detail` is the least number of pixels to decode for each output pixel along a side. A box from a balancing plan has
    the six numbers of an affine warp after its four edges, and that warp is applied too.
    """
    box_width, box_height = abs(box[2] - box[0]), box[3] - box[1]
    min_side = round(detail * min(size) / min(box_width, box_height))
    photo = read_file(photo) if isinstance(photo, str) else photo
    decoded = decode(photo, min_side) if isinstance(photo, bytes) else decode_array(photo)
    image = decoded.resized(size, box[:4])
    if not box[4:]:
        return image
    return warp_image(image, box[4:], aspect=box_width * decoded.size[0] / (box_height * decoded.size[1]))


def crop_keeping_aspect(photo: ImageInput, size: tuple[int, int], box: Box, max_side: int) -> Image.Image:
    """Crop a photo of `size` pixels to a box, and shrink the crop evenly if a side exceeds `max_side`."""
    sides = np.array([abs(box[2] - box[0]), box[3] - box[1]]) * size
    width, height = (sides * min(1, max_side / sides.max())).round().clip(16).astype(int).tolist()
    return crop_and_resize(photo, (width, height), box)


def sub_box(crop: Box, region: Box) -> Box:
    """Convert a region, given in shares of a crop, to a box in shares of the whole photo."""
    if region == FULL_BOX:
        return crop
    return tuple(crop[edge % 2] + share * (crop[edge % 2 + 2] - crop[edge % 2]) for edge, share in enumerate(region))


def add_box_margin(boxes: np.ndarray) -> np.ndarray:
    """Turn a localiser's [photo, 4] boxes into crops with a margin and a minimum size, clipped to the photo."""
    centre = (boxes[:, :2] + boxes[:, 2:]).clip(0, 2) / 2
    half_size = (boxes[:, 2:] - boxes[:, :2]).clip(MIN_LOCALISER_BOX_SIDE) * (0.5 + BOX_MARGIN)
    return np.asarray(np.hstack([centre - half_size, centre + half_size]).clip(0, 1), float)


def crop_batch(
    crops: Sequence[tuple[ImageInput, Box]], side: int, detail: float = DEFAULT_OVERSAMPLING
) -> tuple[np.ndarray, list[str | None]]:
    """Turn (photo, box) pairs into uint8 [photo, side, side, 3] frames, and return them with a list of errors.

    A photo that can't be decoded has a black frame, and its error is the cause. The other errors are None.
    """
    frames = np.zeros((len(crops), side, side, 3), np.uint8)
    errors: list[str | None] = [None] * len(crops)
    with _TINY_IMAGES_LOCK if crops and _is_tiny(crops[0][0]) else nullcontext():
        for index, (photo, box) in enumerate(crops):
            try:
                frames[index] = crop_to_square(photo, side, box, detail)
            except PhotoError as error:
                errors[index] = str(error)
    return frames, errors


def _is_tiny(photo: ImageInput) -> bool:
    """Return whether a photo's file or array is so small that decoding it is mostly interpreter overhead."""
    if isinstance(photo, str):
        return os.path.isfile(photo) and os.path.getsize(photo) < _MAX_TINY_BYTES
    return (len(photo) if isinstance(photo, bytes) else photo.nbytes) < _MAX_TINY_BYTES

"""Crops and resizes photos to frames, the square uint8 images that networks take in training and in prediction."""

import os
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import groupby

import numpy as np
from PIL import Image

from curbside.errors import PhotoError
from curbside.images.decode import FULL_BOX, Box, DecodedImage, decode, decode_array, read_file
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
    return _to_frame(crop_and_resize(photo, (side, side), box, detail))


def whole_frame(decoded: DecodedImage, side: int) -> np.ndarray:
    """Stretch the whole of a photo that is already decoded to a uint8 [side, side, 3] frame."""
    return _to_frame(decoded.resized((side, side)))


def _to_frame(square: Image.Image) -> np.ndarray:
    return np.frombuffer(square.tobytes(), np.uint8).reshape(*square.size, 3)


def crop_and_resize(
    photo: ImageInput, size: tuple[int, int], box: Box = FULL_BOX, detail: float = DEFAULT_OVERSAMPLING
) -> Image.Image:
    """Crop a photo to a box and resize the crop to `size` (width, height), by antialiased bicubic resampling.

    `detail` is the least number of pixels to decode for each output pixel along a side. A box from a balancing plan has
    the six numbers of an affine warp after its four edges, and that warp is applied too.
    """
    return _resize_box(decode_input(photo, round(detail * min(size) / _short_side(box))), size, box)


def decode_input(photo: ImageInput, min_side: int) -> DecodedImage:
    """Decode a photo in any of its forms, at a reduced size if both sides can keep `min_side` pixels."""
    photo = read_file(photo) if isinstance(photo, str) else photo
    return decode(photo, min_side) if isinstance(photo, bytes) else decode_array(photo)


def _short_side(box: Box) -> float:
    return min(abs(box[2] - box[0]), box[3] - box[1])


def _resize_box(decoded: DecodedImage, size: tuple[int, int], box: Box) -> Image.Image:
    image = decoded.resized(size, box[:4])
    if not box[4:]:
        return image
    box_width, box_height = abs(box[2] - box[0]), box[3] - box[1]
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


def add_box_margin(boxes: np.ndarray, min_side: float = MIN_LOCALISER_BOX_SIDE) -> np.ndarray:
    """Turn [photo, 4] boxes into crops with a margin and a minimum size, clipped to the photo."""
    centre = (boxes[:, :2] + boxes[:, 2:]).clip(0, 2) / 2
    half_size = (boxes[:, 2:] - boxes[:, :2]).clip(min_side) * (0.5 + BOX_MARGIN)
    return np.asarray(np.hstack([centre - half_size, centre + half_size]).clip(0, 1), float)


def crop_batch(
    crops: Sequence[tuple[ImageInput, Box]], side: int, detail: float = DEFAULT_OVERSAMPLING
) -> tuple[np.ndarray, list[str | None]]:
    """Turn (photo, box) pairs into uint8 [photo, side, side, 3] frames, and return them with a list of errors.

    A photo that can't be decoded has a black frame, and its error is the cause. The other errors are None. Consecutive
    boxes of one photo share a decoding, but only where each would get those very pixels by itself.
    """
    frames = np.zeros((len(crops), side, side, 3), np.uint8)
    errors: list[str | None] = [None] * len(crops)
    with _TINY_IMAGES_LOCK if crops and _is_tiny(crops[0][0]) else nullcontext():
        for _, run in groupby(range(len(crops)), lambda index: input_identity(crops[index][0])):
            decoded = None
            # Smaller boxes need more pixels, so once one has needed the photo at full size, all the rest do.
            for index in sorted(run, key=lambda index: -_short_side(crops[index][1])):
                photo, box = crops[index]
                try:
                    if decoded is None or decoded.image.size != decoded.size:
                        decoded = decode_input(photo, round(detail * side / _short_side(box)))
                    frames[index] = _to_frame(_resize_box(decoded, (side, side), box))
                except PhotoError as error:
                    errors[index] = str(error)
    return frames, errors


def input_identity(photo: ImageInput) -> str | int:
    """Return a value that is equal for the same path, or the same bytes or array in memory."""
    return photo if isinstance(photo, str) else id(photo)


def _is_tiny(photo: ImageInput) -> bool:
    """Return whether a photo's file or array is so small that decoding it is mostly interpreter overhead."""
    if isinstance(photo, str):
        return os.path.isfile(photo) and os.path.getsize(photo) < _MAX_TINY_BYTES
    return (len(photo) if isinstance(photo, bytes) else photo.nbytes) < _MAX_TINY_BYTES

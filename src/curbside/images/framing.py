"""The one way from a photo to a network's input, in training and in prediction."""

import os
import threading
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
from PIL import Image

from curbside.errors import PhotoError
from curbside.images.decode import FULL_BOX, Box, decode, from_array, read_file
from curbside.images.warp import warped

ImageInput = str | bytes | np.ndarray  # a file's path or contents, or 8-bit pixels

# Pixels to decode for each one of the frame. libjpeg's reduction aliases, and half as many again hides that.
DEFAULT_OVERSAMPLING = 1.5
BOX_MARGIN, SMALLEST_BOX = 0.1, 0.05

# On tiny pictures, two threads spend longer handing over the interpreter's lock than decoding. Taking turns
# shard by shard leaves the other threads to run the network meanwhile.
_TINY_PICTURES_TURN, _TINY_BYTES = threading.Lock(), 2**14


def crop_to_square(
    picture: ImageInput, side: int, box: Box = FULL_BOX, detail: float = DEFAULT_OVERSAMPLING
) -> np.ndarray:
    """The box, squeezed into a square of RGB bytes by antialiased bicubic resizing."""
    return np.frombuffer(crop_and_resize(picture, (side, side), box, detail).tobytes(), np.uint8).reshape(side, side, 3)


def crop_and_resize(
    picture: ImageInput, size: tuple[int, int], box: Box = FULL_BOX, detail: float = DEFAULT_OVERSAMPLING
) -> Image.Image:
    """A balancing plan's box has the six numbers of a warp after its four edges."""
    across, down = abs(box[2] - box[0]), box[3] - box[1]
    at_least = round(detail * min(size) / min(across, down))
    picture = read_file(picture) if isinstance(picture, str) else picture
    photo = decode(picture, at_least) if isinstance(picture, bytes) else from_array(picture)
    image = photo.resized(size, box[:4])
    return warped(image, box[4:], across * photo.size[0] / (down * photo.size[1])) if box[4:] else image


def crop_keeping_aspect(picture: ImageInput, size: tuple[int, int], box: Box, longest: int) -> Image.Image:
    """The box of a photo of that size, unsqueezed, and shrunk if a side is over `longest`."""
    sides = np.array([abs(box[2] - box[0]), box[3] - box[1]]) * size
    width, height = (sides * min(1, longest / sides.max())).round().clip(16).astype(int).tolist()
    return crop_and_resize(picture, (width, height), box)


def sub_box(crop: Box, part: Box) -> Box:
    """A part of a crop, as a box of the photo."""
    if part == FULL_BOX:
        return crop
    return tuple(crop[at % 2] + share * (crop[at % 2 + 2] - crop[at % 2]) for at, share in enumerate(part))


def add_box_margin(boxes: np.ndarray) -> np.ndarray:
    """The crop for each box that a localiser gives."""
    centre = (boxes[:, :2] + boxes[:, 2:]).clip(0, 2) / 2
    reach = (boxes[:, 2:] - boxes[:, :2]).clip(SMALLEST_BOX) * (0.5 + BOX_MARGIN)
    return np.asarray(np.hstack([centre - reach, centre + reach]).clip(0, 1), float)


def crop_batch(
    pictures: Sequence[tuple[ImageInput, Box]], side: int, detail: float = DEFAULT_OVERSAMPLING
) -> tuple[np.ndarray, list[str | None]]:
    """Frames, and for each the reason why it stayed black, if it did."""
    frames = np.zeros((len(pictures), side, side, 3), np.uint8)
    errors: list[str | None] = [None] * len(pictures)
    with _TINY_PICTURES_TURN if _is_tiny(pictures[0][0]) else nullcontext():
        for index, (picture, box) in enumerate(pictures):
            try:
                frames[index] = crop_to_square(picture, side, box, detail)
            except PhotoError as error:
                errors[index] = str(error)
    return frames, errors


def _is_tiny(picture: ImageInput) -> bool:
    if isinstance(picture, str):
        return os.path.isfile(picture) and os.path.getsize(picture) < _TINY_BYTES
    return (len(picture) if isinstance(picture, bytes) else picture.nbytes) < _TINY_BYTES

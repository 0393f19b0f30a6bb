"""The one way from a photo to a network's input, in training and in prediction."""

import os
import threading
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from curbside.errors import PhotoError
from curbside.images.decode import WHOLE, Box, decode, from_array, read_file

Picture = str | np.ndarray  # a file's path, or 8-bit pixels

# Pixels to decode for each one of the frame. libjpeg's reduction aliases, and half as many again hides that.
DETAIL = 1.5

# On tiny pictures, two threads spend longer handing over the interpreter's lock than decoding. Taking turns
# shard by shard leaves the other threads to run the network meanwhile.
_TINY_PICTURES_TURN = threading.Lock()


def frame(picture: Picture, side: int, box: Box = WHOLE, detail: float = DETAIL) -> np.ndarray:
    """The box, squeezed into a square of RGB bytes by antialiased bicubic resizing."""
    at_least = round(detail * side / min(abs(box[2] - box[0]), box[3] - box[1]))
    photo = decode(read_file(picture), at_least) if isinstance(picture, str) else from_array(picture)
    return np.frombuffer(photo.resized((side, side), box).tobytes(), np.uint8).reshape(side, side, 3)


def frame_shard(
    pictures: Sequence[tuple[Picture, Box]], side: int, detail: float = DETAIL
) -> tuple[np.ndarray, list[str | None]]:
    """Frames, and for each the reason why it stayed black, if it did."""
    frames = np.zeros((len(pictures), side, side, 3), np.uint8)
    errors: list[str | None] = [None] * len(pictures)
    with _TINY_PICTURES_TURN if _is_tiny(pictures[0][0]) else nullcontext():
        for index, (picture, box) in enumerate(pictures):
            try:
                frames[index] = frame(picture, side, box, detail)
            except PhotoError as error:
                errors[index] = str(error)
    return frames, errors


def _is_tiny(picture: Picture) -> bool:
    try:
        return (os.path.getsize(picture) if isinstance(picture, str) else picture.nbytes) < 2**14
    except (OSError, ValueError):
        return False

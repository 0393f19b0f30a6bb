"""The one way from a photo to a network's input, in training and in prediction."""

from collections.abc import Sequence

import numpy as np

from curbside.errors import PhotoError
from curbside.images.decode import WHOLE, Box, decode, from_array, read_file

Picture = str | np.ndarray  # a file's path, or 8-bit pixels


def frame(picture: Picture, side: int, box: Box = WHOLE) -> np.ndarray:
    """The box, squeezed into a square of RGB bytes by antialiased bicubic resizing."""
    # libjpeg's reduction aliases; leaving half as many pixels again for the resize hides that.
    at_least = round(1.5 * side / min(abs(box[2] - box[0]), box[3] - box[1]))
    photo = decode(read_file(picture), at_least) if isinstance(picture, str) else from_array(picture)
    return np.asarray(photo.resized((side, side), box))


def frame_shard(pictures: Sequence[tuple[Picture, Box]], side: int) -> tuple[np.ndarray, list[str | None]]:
    """Frames, and for each the reason why it stayed black, if it did."""
    frames = np.zeros((len(pictures), side, side, 3), np.uint8)
    errors: list[str | None] = [None] * len(pictures)
    for index, (picture, box) in enumerate(pictures):
        try:
            frames[index] = frame(picture, side, box)
        except PhotoError as error:
            errors[index] = str(error)
    return frames, errors

"""What is kept of a picture to recognise it again: its hash, and a 16×16 sketch that survives re-saving."""

import hashlib
from collections.abc import Sequence

import numpy as np
from PIL import Image

from curbside.errors import PhotoError
from curbside.images.decode import DecodedImage, decode, read_file

SIGNATURE_SIDE = 16
COLOUR_SIDE = 4
SIGNATURE_BYTES = SIGNATURE_SIDE**2 + 2 * COLOUR_SIDE**2

# content, width, height, signature, sharpness, error
Inspection = tuple[str | None, int | None, int | None, bytes | None, float | None, str | None]


def inspect_shard(paths: Sequence[str]) -> list[Inspection]:
    return [inspect_photo(path)[0] for path in paths]


def inspect_photo(path: str, at_least: int = 6 * SIGNATURE_SIDE) -> tuple[Inspection, DecodedImage | None]:
    try:
        data = read_file(path)
        photo = decode(data, at_least)
    except PhotoError as error:
        return (None, None, None, None, None, str(error)), None
    sketch = photo.resized((SIGNATURE_SIDE, SIGNATURE_SIDE), kernel=Image.Resampling.BILINEAR).convert("YCbCr")
    colour = sketch.reduce(SIGNATURE_SIDE // COLOUR_SIDE).tobytes()
    signature = sketch.tobytes()[::3] + colour[1::3] + colour[2::3]
    return (hashlib.sha256(data).hexdigest()[:32], *photo.size, signature, _sharpness(photo), None), photo


def _sharpness(photo: DecodedImage) -> float:
    """The strength of the picture's edges at one fixed size, against that at half the size."""
    fine = photo.image.getchannel(1).resize((4 * SIGNATURE_SIDE, 4 * SIGNATURE_SIDE), Image.Resampling.BILINEAR)
    steps = [
        np.diff(np.frombuffer(own.tobytes(), np.uint8).reshape(own.size).astype(np.float32)).ravel()
        for own in (fine, fine.reduce(2))
    ]
    return float(steps[0] @ steps[0] / (steps[1] @ steps[1] + SIGNATURE_SIDE**2))


def stack_signatures(signatures: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(signatures), np.uint8).reshape(-1, SIGNATURE_BYTES)


def brightness(signatures: np.ndarray) -> np.ndarray:
    """[photo, row, column]"""
    return signatures[:, : SIGNATURE_SIDE**2].reshape(-1, SIGNATURE_SIDE, SIGNATURE_SIDE).astype(np.float32)


def colour(signatures: np.ndarray) -> np.ndarray:
    """[photo, blue or red difference, row, column]"""
    return signatures[:, SIGNATURE_SIDE**2 :].reshape(-1, 2, COLOUR_SIDE, COLOUR_SIDE).astype(np.float32)

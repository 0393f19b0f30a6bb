"""Computes what is stored to recognise a photo again: a hash of its bytes and a signature that survives re-saving.

A signature is 288 bytes: a 16×16 greyscale thumbnail, called the sketch, and then two 4×4 chroma planes.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from PIL import Image

from curbside.errors import PhotoError
from curbside.images.decode import DecodedImage, decode, read_file

SIGNATURE_SIDE = 16
COLOUR_SIDE = 4
SIGNATURE_BYTES = SIGNATURE_SIDE**2 + 2 * COLOUR_SIDE**2

# An inspection is a photo's content hash, width, height, signature, sharpness and error. For an unreadable photo, only
# the error is set.
Inspection = tuple[str | None, int | None, int | None, bytes | None, float | None, str | None]


def inspect_shard(paths: Sequence[str]) -> list[Inspection]:
    """Return the inspection of each photo."""
    return [inspect_photo(path)[0] for path in paths]


def inspect_photo(path: str, min_side: int = 6 * SIGNATURE_SIDE) -> tuple[Inspection, DecodedImage | None]:
    """Return a photo's inspection and its pixels, decoded with sides of `min_side`. The pixels are None on an error."""
    try:
        data = read_file(path)
        decoded = decode(data, min_side)
    except PhotoError as error:
        return (None, None, None, None, None, str(error)), None
    sketch = decoded.resized((SIGNATURE_SIDE, SIGNATURE_SIDE), kernel=Image.Resampling.BILINEAR).convert("YCbCr")
    coarse = sketch.reduce(SIGNATURE_SIDE // COLOUR_SIDE).tobytes()
    signature = sketch.tobytes()[::3] + coarse[1::3] + coarse[2::3]
    return (hashlib.sha256(data).hexdigest()[:32], *decoded.size, signature, _sharpness(decoded), None), decoded


def _sharpness(decoded: DecodedImage) -> float:
    """Return the energy of the image's horizontal gradients at 64×64, relative to their energy at 32×32."""
    fine = decoded.image.getchannel(1).resize((4 * SIGNATURE_SIDE, 4 * SIGNATURE_SIDE), Image.Resampling.BILINEAR)
    gradients = [
        np.diff(np.frombuffer(image.tobytes(), np.uint8).reshape(image.size).astype(np.float32)).ravel()
        for image in (fine, fine.reduce(2))
    ]
    return float(gradients[0] @ gradients[0] / (gradients[1] @ gradients[1] + SIGNATURE_SIDE**2))


def stack_signatures(signatures: Sequence[bytes]) -> np.ndarray:
    """Return stored signatures as one uint8 [photo, byte] array."""
    return np.frombuffer(b"".join(signatures), np.uint8).reshape(-1, SIGNATURE_BYTES)


def sketch_luma(signatures: np.ndarray) -> np.ndarray:
    """Return the sketches of stacked signatures, as float [photo, row, column]."""
    return signatures[:, : SIGNATURE_SIDE**2].reshape(-1, SIGNATURE_SIDE, SIGNATURE_SIDE).astype(np.float32)


def sketch_chroma(signatures: np.ndarray) -> np.ndarray:
    """Return the chroma planes of stacked signatures, as float [photo, Cb or Cr, row, column]."""
    return signatures[:, SIGNATURE_SIDE**2 :].reshape(-1, 2, COLOUR_SIDE, COLOUR_SIDE).astype(np.float32)

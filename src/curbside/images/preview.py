"""Encodes photos as JPEGs that any browser can show."""

import io

from PIL import Image

from curbside.images.decode import decode, read_file


def jpeg_preview(path: str, longest_side: int) -> bytes:
    """Return a photo as an upright JPEG, shrunk if a side exceeds `longest_side`."""
    image = decode(read_file(path), longest_side // 2).image
    image.thumbnail((longest_side, longest_side), Image.Resampling.BILINEAR)
    return encode_jpeg(image)


def encode_jpeg(image: Image.Image) -> bytes:
    """Encode an image as a JPEG with no metadata."""
    image = image.copy()  # An image that is still tied to its WebP file can't be saved without its `info`.
    image.info.clear()  # The original's comments and GPS position must not go into a file that gets passed around.
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=90)
    return jpeg.getvalue()

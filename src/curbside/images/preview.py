"""A picture as any browser can show it."""

import io

from PIL import Image

from curbside.images.decode import decode, read_file


def preview(path: str, longest_side: int) -> bytes:
    image = decode(read_file(path), longest_side // 2).image
    image.thumbnail((longest_side, longest_side), Image.Resampling.BILINEAR)
    return as_jpeg(image)


def as_jpeg(image: Image.Image) -> bytes:
    image = image.copy()  # An image that is still tied to its WebP file can't be saved without its `info`.
    image.info.clear()  # no comment or position from the original goes into a file that gets passed around
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=90)
    return jpeg.getvalue()

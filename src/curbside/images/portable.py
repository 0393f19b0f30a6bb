"""Image files that every training library reads with the pixels that Curbside sees."""

import io

from PIL import ExifTags, Image

from curbside.images.decode import FULL_BOX, Box, decode, read_file

_PORTABLE_SUFFIXES = {"JPEG": ".jpg", "PNG": ".png"}
_LOSSLESS_FORMATS = ("PNG", "PPM", "BMP", "GIF", "TIFF")
_JPEG_QUALITY = 95


def portable_images(path: str, regions: list[Box]) -> list[tuple[bytes, str]]:
    """Return the bytes and suffix of an upright sRGB JPEG or PNG for each region of a photo, at full resolution.

    A whole photo that is such a file already keeps its bytes. Others are encoded again, because libraries differ on
    whether they apply an EXIF orientation or a colour profile, and on which formats they read.
    """
    data = read_file(path)
    image = decode(data).image  # This also registers the plugins that `Image.open` needs.
    original = Image.open(io.BytesIO(data))
    is_portable = (
        original.format in _PORTABLE_SUFFIXES
        and original.mode in ("RGB", "L")
        and original.getexif().get(ExifTags.Base.Orientation, 1) == 1
        and "transparency" not in original.info
        and b"sRGB" in (original.info.get("icc_profile") or b"sRGB")
    )
    encoding = "PNG" if original.format in _LOSSLESS_FORMATS else "JPEG"

    def encode(region: Box) -> bytes:
        if is_portable and region == FULL_BOX:
            return data
        left, top, right, bottom = (edge * side for edge, side in zip(region, image.size * 2, strict=True))
        crop, stream = image.crop((left, top, right, bottom)), io.BytesIO()
        crop.info.clear()  # The original's orientation and profile no longer apply.
        crop.save(stream, encoding, quality=_JPEG_QUALITY)
        return stream.getvalue()

    return [(encode(region), _PORTABLE_SUFFIXES[encoding]) for region in regions]

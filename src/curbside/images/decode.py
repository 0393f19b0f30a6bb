"""The one decoder, which turns any ordinary image file into upright 8-bit sRGB with transparency shown over white."""

import io
import os
import stat
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from curbside.errors import PhotoError
from curbside.images.jpeg_scans import has_more_scans, keep_coarse_scans

MAX_PIXELS = 250_000_000
MAX_BYTES = 2**30
MAX_SCANS = 100  # An ordinary progressive JPEG has about ten scans.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".bmp", ".gif", ".tif", ".tiff"),
)

# Pillow reads more formats, but some of those (EPS) start other programs, which a scraped file must not do.
_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "HEIF")
_TOO_MANY_PIXELS = f"oversized: over {MAX_PIXELS // 10**6} megapixels"
_SMALL_JPEG_BYTES, _SMALL_JPEG_PIXELS = 2**15, 2**18
_METADATA_MARKERS = (b"\xff\xe1", b"\xff\xe2")  # These start the segments for EXIF, XMP and colour profiles.
_TRANSPOSE_FOR_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


# A box is the left, top, right and bottom edges, as shares of the upright photo's width and height. A box whose left
# edge lies to the right of its right edge mirrors the image.
Box = Sequence[float]
FULL_BOX, MIRRORED_BOX = (0.0, 0.0, 1.0, 1.0), (1.0, 0.0, 0.0, 1.0)


@dataclass(frozen=True, slots=True)
class DecodedImage:
    """A photo's upright RGB pixels, possibly at a reduced resolution."""

    image: Image.Image
    size: tuple[int, int]  # This is the upright photo's full width and height. `image` may be smaller.
    area: Box = FULL_BOX  # The photo fills this box of `image`, because reduced decoding rounds the size up.

    def resized(
        self, size: tuple[int, int], box: Box = FULL_BOX, kernel: Image.Resampling = Image.Resampling.BICUBIC
    ) -> Image.Image:
        """Crop to a box of the photo and resize the crop to `size`, which is a width and a height."""
        left, top, right, bottom = self.area
        x1, x2 = ((left + x * (right - left)) * self.image.width for x in box[::2])
        y1, y2 = ((top + y * (bottom - top)) * self.image.height for y in box[1::2])
        image = self.image.resize(size, kernel, (min(x1, x2), y1, max(x1, x2), y2))
        return image if x1 < x2 else image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def read_file(path: str) -> bytes:
    """Return a photo's bytes, or raise `PhotoError` if the file is missing, unreadable, oversized or not regular."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise PhotoError("not a regular file")
        if status.st_size > MAX_BYTES:
            raise PhotoError("oversized: the file is over 1 GiB")
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except FileNotFoundError as error:
        raise PhotoError("file not found") from error
    except (OSError, ValueError) as error:
        raise PhotoError(f"unreadable: {getattr(error, 'strerror', error)}") from error


def decode(data: bytes, min_side: int | None = None) -> DecodedImage:
    """Decode the first frame of an image file, or raise `PhotoError` with the cause.

    With `min_side`, a JPEG may be decoded at a reduced size, and a HEIC may give its embedded preview, as long as both
    sides keep that many pixels.
    """
    if data.startswith(b"\xff\xd8") and has_more_scans(data, MAX_SCANS):
        raise PhotoError(f"oversized: a JPEG of over {MAX_SCANS} scans")
    if small := _decode_small_jpeg(data, min_side):
        return small
    with _as_photo_errors(data):
        return _decode(data, min_side)


def check_image_header(data: bytes) -> tuple[int, int]:
    """Return the size in an image's header, which may not be upright. Raise `PhotoError` for an unsupported format."""
    with _as_photo_errors(data):
        return Image.open(io.BytesIO(data), formats=_FORMATS).size


@contextmanager
def _as_photo_errors(data: bytes) -> Iterator[None]:
    """Prepare Pillow to open `data`, and turn whatever it raises into a `PhotoError` that names the cause."""
    if not data:
        raise PhotoError("empty file")
    _set_up_pillow()
    try:
        yield
    except PhotoError:
        raise
    except UnidentifiedImageError as error:
        is_web_page = data.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html"))
        cause = "a web page, not a picture" if is_web_page else "unreadable: not a picture, or its header is damaged"
        raise PhotoError(cause) from error
    except Image.DecompressionBombError as error:
        raise PhotoError(_TOO_MANY_PIXELS) from error
    except Exception as error:  # On damaged data, Pillow's plugins raise nearly every built-in type.
        truncated = any(phrase in str(error).lower() for phrase in ("truncated", "end of file", "not enough"))
        raise PhotoError("truncated file" if truncated else f"unreadable: {error}".strip()) from error


def decode_array(pixels: np.ndarray) -> DecodedImage:
    """Convert an 8-bit grey, RGB or RGBA array to what `decode` gives for a file."""
    return DecodedImage(_to_srgb(Image.fromarray(pixels)), (pixels.shape[1], pixels.shape[0]))


def to_pixels(photo: Image.Image | bytes) -> np.ndarray:
    """Return an open Pillow image, or the bytes of a file, as upright sRGB uint8 [height, width, 3]."""
    image = decode(photo).image if isinstance(photo, bytes) else _to_srgb(ImageOps.exif_transpose(photo))
    return np.asarray(image)


def _decode_small_jpeg(data: bytes, min_side: int | None) -> DecodedImage | None:
    """Decode a small colour JPEG that has no metadata, or return None to leave the file to Pillow.

    The pixels equal Pillow's but take half the time, because on a tiny file Pillow mostly parses the header in Python.
    """
    is_small_jpeg = len(data) <= _SMALL_JPEG_BYTES and data.startswith(b"\xff\xd8")
    if not is_small_jpeg or any(marker in data for marker in _METADATA_MARKERS):
        return None
    try:
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(data)
        reducible = min_side and min(width, height) >= 2 * min_side
        if colour_space != "YCbCr" or reducible or width * height > _SMALL_JPEG_PIXELS:
            return None
        return DecodedImage(Image.frombytes("RGB", (width, height), simplejpeg.decode_jpeg(data).data), (width, height))
    except ValueError:
        return None  # Pillow is more forgiving, and its errors name the cause.


@cache
def _set_up_pillow() -> None:
    """Register the HEIF plugin and raise Pillow's size limit. Both are global to Pillow, so this runs once."""
    import pillow_heif

    pillow_heif.register_heif_opener(depth_images=False, aux_images=False)
    # Pillow's own limit would refuse the photos of a 200-megapixel phone.
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def _decode(data: bytes, min_side: int | None) -> DecodedImage:
    """Decode with Pillow, convert to sRGB and apply the EXIF orientation."""
    image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise PhotoError(_TOO_MANY_PIXELS)
    if image.format == "HEIF":
        _reject_truncated_heif(data)
    stored_size = image.size
    reduced = image.draft(None, (min_side, min_side)) if min_side else None
    if min_side and image.info.get("progressive") and stored_size[0] > 3 * image.width:
        image = Image.open(io.BytesIO(keep_coarse_scans(data)), formats=_FORMATS)
        image.draft(None, (min_side, min_side))
    image.load()
    width, height = stored_size if reduced else image.size  # A TIFF turns itself upright as it loads.
    # `draft` returns the mode and the box, in fractional pixels, that the photo fills in the reduced image.
    share_x, share_y = (reduced[1][2] / image.width, reduced[1][3] / image.height) if reduced else (1, 1)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    image = _to_srgb(image)
    if orientation in _TRANSPOSE_FOR_ORIENTATION:
        image = image.transpose(_TRANSPOSE_FOR_ORIENTATION[orientation])
    if orientation in (5, 6, 7, 8):
        width, height, share_x, share_y = height, width, share_y, share_x
    left, right = (1 - share_x, 1) if orientation in (2, 3, 6, 7) else (0, share_x)
    top, bottom = (1 - share_y, 1) if orientation in (3, 4, 7, 8) else (0, share_y)
    return DecodedImage(image, (width, height), (left, top, right, bottom))


def _reject_truncated_heif(data: bytes) -> None:
    """Raise `PhotoError` if a HEIF file's media data is cut short, since its preview would decode regardless.

    ISO 14496-12, section 4.2, gives the layout of the file's boxes.
    """
    offset = 0
    while header := data[offset : offset + 16]:
        size = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
        offset += size or len(data) - offset
        if offset > len(data) and header[4:8] == b"mdat":
            raise PhotoError("truncated file")


def _to_srgb(image: Image.Image) -> Image.Image:
    """Convert an image of any mode and colour profile to 8-bit sRGB, with transparency shown over white."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("L", "LA") else "RGBA")
        image, alpha = image.convert(image.mode[:-1]), image.getchannel("A")
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := _profile_to_srgb(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Convert an integer or float greyscale image to 8 bits, stretching values that don't use the 16-bit range."""
    values = np.asarray(image)
    low, high = float(values.min()), float(values.max())
    # A 10- or 12-bit sensor's values in a 16-bit file would come out black, and floats have no set range.
    stretch = high > low and (image.mode == "F" or low < 0 or not 4095 < high <= 65535)
    low, high = (low, high) if stretch else (0, 65535)
    grey = Image.fromarray(((values - np.float32(low)) * (255 / (high - low))).round().astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


@lru_cache(maxsize=32)
def _profile_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from an ICC profile to sRGB, or None if the profile is sRGB already or is broken."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (source.profile.profile_description or "").startswith("sRGB IEC61966"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None  # Browsers ignore a broken profile too.

"""The one decoder: any ordinary picture file to upright 8-bit sRGB, with transparency shown over white."""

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
from curbside.images.scans import coarse_scans, has_more_scans

MAX_PIXELS = 250_000_000
MAX_BYTES = 2**30
MAX_SCANS = 100  # an ordinary progressive JPEG has about ten
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".bmp", ".gif", ".tif", ".tiff"),
)

# Pillow knows more, but some of those (EPS) start other programs, which a scraped file must not do.
_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "HEIF")
_SMALL_JPEG_BYTES, _SMALL_JPEG_PIXELS = 2**15, 2**18
_METADATA = (b"\xff\xe1", b"\xff\xe2")  # the segments of EXIF, XMP and colour profiles
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


# Left, top, right and bottom, as shares of the upright photo's width and height. A left edge that lies
# to the right of the right one mirrors the picture.
Box = Sequence[float]
FULL_BOX, MIRRORED_BOX = (0.0, 0.0, 1.0, 1.0), (1.0, 0.0, 0.0, 1.0)


@dataclass(frozen=True, slots=True)
class DecodedImage:
    image: Image.Image
    size: tuple[int, int]  # upright width and height of the photo; `image` may be smaller
    area: Box = FULL_BOX  # the photo's part of `image`, since reduced decoding rounds its size up

    def resized(
        self, size: tuple[int, int], box: Box = FULL_BOX, kernel: Image.Resampling = Image.Resampling.BICUBIC
    ) -> Image.Image:
        left, top, right, bottom = self.area
        x1, x2 = ((left + x * (right - left)) * self.image.width for x in box[::2])
        y1, y2 = ((top + y * (bottom - top)) * self.image.height for y in box[1::2])
        image = self.image.resize(size, kernel, (min(x1, x2), y1, max(x1, x2), y2))
        return image if x1 < x2 else image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def read_file(path: str) -> bytes:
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


def decode(data: bytes, at_least: int | None = None) -> DecodedImage:
    """Decode the first frame. A JPEG may be reduced, and a HEIC give its preview, to sides of `at_least`."""
    if data.startswith(b"\xff\xd8") and has_more_scans(data, MAX_SCANS):
        raise PhotoError(f"oversized: a JPEG of over {MAX_SCANS} scans")
    if small := _decode_small_jpeg(data, at_least):
        return small
    with _causes_named(data):
        return _decode(data, at_least)


def check_image_header(data: bytes) -> None:
    """Raise unless the data starts as a picture does."""
    with _causes_named(data):
        Image.open(io.BytesIO(data), formats=_FORMATS)


@contextmanager
def _causes_named(data: bytes) -> Iterator[None]:
    if not data:
        raise PhotoError("empty file")
    _set_up_pillow()
    try:
        yield
    except PhotoError:
        raise
    except UnidentifiedImageError as error:
        web_page = data.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html"))
        cause = "a web page, not a picture" if web_page else "unreadable: not a picture, or its header is damaged"
        raise PhotoError(cause) from error
    except Image.DecompressionBombError as error:
        raise _oversized() from error
    except Exception as error:  # on damaged data, Pillow's plugins raise nearly every built-in type
        truncated = any(sign in str(error).lower() for sign in ("truncated", "end of file", "not enough"))
        raise PhotoError("truncated file" if truncated else f"unreadable: {error}".strip()) from error


def from_array(pixels: np.ndarray) -> DecodedImage:
    """An 8-bit grey, RGB or RGBA array as the decoder would give it."""
    return DecodedImage(_to_srgb(Image.fromarray(pixels)), (pixels.shape[1], pixels.shape[0]))


def to_pixels(picture: Image.Image | bytes) -> np.ndarray:
    """An open picture, or a file's contents, as the decoder would give it."""
    image = decode(picture).image if isinstance(picture, bytes) else _to_srgb(ImageOps.exif_transpose(picture))
    return np.asarray(image)


def _decode_small_jpeg(data: bytes, at_least: int | None) -> DecodedImage | None:
    """The same pixels as Pillow's, in half the time: on a sign, Pillow mostly parses the header in Python."""
    if len(data) > _SMALL_JPEG_BYTES or not data.startswith(b"\xff\xd8") or any(marker in data for marker in _METADATA):
        return None
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
        reducible = at_least and min(width, height) >= 2 * at_least
        if space != "YCbCr" or reducible or width * height > _SMALL_JPEG_PIXELS:
            return None
        return DecodedImage(Image.frombytes("RGB", (width, height), simplejpeg.decode_jpeg(data).data), (width, height))
    except ValueError:
        return None  # Pillow is more forgiving, and names the cause


@cache
def _set_up_pillow() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener(depth_images=False, aux_images=False)
    # Pillow's own limit would refuse the photos of a 200-megapixel phone.
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def _oversized() -> PhotoError:
    return PhotoError(f"oversized: over {MAX_PIXELS // 10**6} megapixels")


def _decode(data: bytes, at_least: int | None) -> DecodedImage:
    image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise _oversized()
    if image.format == "HEIF":
        _require_whole_boxes(data)
    stored_size = image.size
    reduced = image.draft(None, (at_least, at_least)) if at_least else None
    if at_least and image.info.get("progressive") and stored_size[0] > 3 * image.width:
        image = Image.open(io.BytesIO(coarse_scans(data)), formats=_FORMATS)
        image.draft(None, (at_least, at_least))
    image.load()
    width, height = stored_size if reduced else image.size  # a TIFF turns itself upright as it loads
    across, down = (reduced[1][2] / image.width, reduced[1][3] / image.height) if reduced else (1, 1)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    image = _to_srgb(image)
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    if orientation in (5, 6, 7, 8):
        width, height, across, down = height, width, down, across
    left, right = (1 - across, 1) if orientation in (2, 3, 6, 7) else (0, across)
    top, bottom = (1 - down, 1) if orientation in (3, 4, 7, 8) else (0, down)
    return DecodedImage(image, (width, height), (left, top, right, bottom))


def _require_whole_boxes(data: bytes) -> None:
    """A HEIC's preview would decode even where the photo behind it is cut short. ISO 14496-12, 4.2 has the layout."""
    at = 0
    while header := data[at : at + 16]:
        size = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
        at += size or len(data) - at
        if at > len(data) and header[4:8] == b"mdat":
            raise PhotoError("truncated file")


def _to_srgb(image: Image.Image) -> Image.Image:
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
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (source.profile.profile_description or "").startswith("sRGB IEC61966"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None  # as in a browser, a broken profile is ignored

"""Conversion of boxes in pixels of the frame that a tool states, to shares of the upright photo.

The stated frame isn't the photo's if the tool ignored EXIF orientation, if the photo was resized afterwards, or if a
converter wrote a wrong size.
"""

import io
import re

import polars as pl
from PIL import ExifTags, Image

from curbside.formatting import pluralise
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.sources.readers.annotations.base import MAX_SHARE, STATED_SIZE
from curbside.sources.readers.annotations.documents import read_bytes

_SAMPLED_PHOTOS = 100
_HEADER_BYTES, _EXIF_BYTES = 2**18, 2**10
# This matches the EXIF entry for an orientation of 5 to 8, which swap width and height, in either byte order.
_QUARTER_TURN = re.compile(rb"\x01\x12\0\x03\0\0\0\x01\0[\x05-\x08]|\x12\x01\x03\0\x01\0\0\0[\x05-\x08]\0")
_OVERHANG = 1.05  # Tools let a box reach a little beyond the photo.


def with_upright_boxes(rows: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Convert the boxes of rows that state a size, and drop that size. Return the rows and notes."""
    x1, y1, x2, y2 = map(pl.col, BOX_COLUMNS)
    stated_width, stated_height = map(pl.col, STATED_SIZE)
    width, height, orientation = pl.col("_width"), pl.col("_height"), pl.col("_orientation")
    is_in_frame = ((stated_width > 0) & (stated_height > 0) & (pl.max_horizontal(x2, y2) > MAX_SHARE)).fill_null(False)
    if not rows.select(is_in_frame.any()).item():
        return rows.drop(STATED_SIZE), []

    def overhangs(frame_width: pl.Expr, frame_height: pl.Expr) -> pl.Expr:
        return (x2 > _OVERHANG * frame_width) | (y2 > _OVERHANG * frame_height)

    def has_shape(frame_width: pl.Expr, frame_height: pl.Expr) -> pl.Expr:
        return (stated_width * frame_height / (stated_height * frame_width) - 1).abs() < 0.02

    framed = rows.filter(is_in_frame)
    headers = _read_doubtful_headers(framed, framed.filter(overhangs(stated_width, stated_height))["path"])
    rows = rows.join(headers, on="path", how="left", maintain_order="left")
    differs = (is_in_frame & ((stated_width != width) | (stated_height != height))).fill_null(False)
    is_turned = (differs & (orientation >= 5) & has_shape(height, width) & ~has_shape(width, height)).fill_null(False)
    # The boxes show which of two sizes they were drawn in, by reaching beyond the other one.
    is_disputed = differs & ~is_turned
    votes = (overhangs(width, height).cast(int) - overhangs(stated_width, stated_height).cast(int)).filter(is_disputed)
    is_resized = is_disputed & ((votes.sum() > 0) | ((votes.sum() == 0) & has_shape(width, height)))
    rows = rows.with_columns(_turned=is_turned, _resized=is_resized, _misstated=is_disputed & ~is_resized)
    is_scaled = is_in_frame & ~pl.col("_misstated")
    rows = rows.with_columns(
        pl.col(edge) / pl.when(is_scaled).then(extent).otherwise(1)
        for edge, extent in zip(BOX_COLUMNS, STATED_SIZE * 2, strict=True)
    )
    flip_x, flip_y = orientation.is_in([6, 7]), orientation.is_in([7, 8])
    turned = [
        pl.when(flip).then(1 - opposite).otherwise(edge)
        for flip, edge, opposite in [(flip_x, y1, y2), (flip_y, x1, x2), (flip_x, y2, y1), (flip_y, x2, x1)]
    ]
    edges = [pl.when("_turned").then(edge).otherwise(name) for edge, name in zip(turned, BOX_COLUMNS, strict=True)]
    rows = rows.with_columns(
        pl.when(is_scaled).then(edge.clip(0, 1)).otherwise(edge).alias(name)
        for edge, name in zip(edges, BOX_COLUMNS, strict=True)
    )
    messages = {
        "_turned": "The boxes of {} were drawn without regard to EXIF orientation, and are turned upright.",
        "_resized": "The size of {} differs from the annotated size, so the boxes are scaled to fit.",
        "_misstated": "The annotations state a wrong size for {}, so the boxes are taken as pixels of the photos.",
    }
    counts = {name: rows.filter(name)["path"].n_unique() for name in messages}
    notes = [messages[name].format(pluralise(count, "photo")) for name, count in counts.items() if count]
    return rows.drop(*STATED_SIZE, *messages, "_width", "_height", "_orientation"), notes


def _read_doubtful_headers(rows: pl.DataFrame, overhung: pl.Series) -> pl.DataFrame:
    """Return the upright size and orientation of the photos whose stated size may be wrong.

    Parsing every header would take longer than reading the annotations. So that is done only if a sample shows a
    difference. Otherwise only turned photos, and those whose boxes overhang the stated size, are checked.
    """
    stated = {path: (width, height) for path, width, height in rows.select("path", *STATED_SIZE).iter_rows()}
    sample = list(stated)[:: len(stated) // _SAMPLED_PHOTOS + 1]
    headers = {path: _read_header(path) for path in sample}
    if any(header and header[2] < 5 and header[:2] != stated[path] for path, header in headers.items()):
        doubtful = set(stated)
    else:
        doubtful = {*overhung, *filter(_may_be_turned, stated)}
    headers |= {path: _read_header(path) for path in doubtful - set(headers)}
    schema = {"path": pl.String, "_width": pl.Int64, "_height": pl.Int64, "_orientation": pl.Int64}
    return pl.DataFrame([(path, *header) for path, header in headers.items() if header], schema, orient="row")


def _may_be_turned(path: str) -> bool:
    try:
        start = read_bytes(path, _EXIF_BYTES)
    except OSError:
        return False
    return b"Exif" in start and _QUARTER_TURN.search(start) is not None


def _read_header(path: str) -> tuple[int, int, int] | None:
    """Return a photo's upright width and height and its EXIF orientation, or None if its header can't be read."""
    try:
        image = Image.open(io.BytesIO(read_bytes(path, _HEADER_BYTES)), formats=("JPEG", "PNG", "BMP", "PPM", "WEBP"))
        # For a PNG with no EXIF in its header, `getexif` would decode the whole image.
        orientation = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else 1
    except Exception:  # Pillow raises nearly every type on damaged data. The scan reports the cause.
        return None
    return (image.height, image.width, orientation) if orientation in (5, 6, 7, 8) else (image.width, image.height, 1)

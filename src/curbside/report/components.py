"""Defines the building blocks of every report page: sections of text, tables, plots and images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from PIL import Image

from curbside.errors import PhotoError
from curbside.evaluation.findings import Finding
from curbside.images.decode import Box
from curbside.images.framing import crop_keeping_aspect
from curbside.images.preview import encode_jpeg
from curbside.metrics import Scores
from curbside.report.templating import data_url, render_template
from curbside.sources.objects import sample_regions

_IMAGE_SIDE, _MAX_ENLARGEMENT = 220, 8


@dataclass(frozen=True)
class ImageRow:
    """A titled row of images, each given as a data URL and a caption. A `small` row fits more images on a line."""

    title: str
    images: Sequence[tuple[str, str]]
    small: bool = False
    text: str = ""


@dataclass(frozen=True)
class ColourScale:
    """The legend of a heat map: its CSS colours from low to high, and a label for each end."""

    low: str
    colours: Sequence[str]
    high: str


@dataclass(frozen=True)
class Section:
    """One titled block of a page. Its content is shown in the order of the fields, and empty fields are left out.

    - `table` is rows of text, of which the first is the header.
    - `terms` defines the words and colours that the section uses.
    - `plots` are data URLs from the `plots` module.
    - `matrices` are confusion matrices, each given as a heading, the scores and the class names.
    - `html` is for a layout that no other field gives. It isn't escaped, so it must come from `render_template`.
    - `anchor` is the section's HTML id. The run report links to each section that has one.
    """

    title: str
    text: str = ""
    findings: Sequence[Finding] = ()
    table: Sequence[Sequence[str]] = ()
    terms: Mapping[str, str] = field(default_factory=dict)
    scale: ColourScale | None = None
    plots: Sequence[str] = ()
    image_rows: Sequence[ImageRow] = ()
    matrices: Sequence[tuple[str, Scores, Sequence[str]]] = ()
    html: str = ""
    anchor: str = ""


def render_page(title: str, answer: str, sections: Sequence[Section], details: str = "") -> str:
    """Return the HTML of a page that gives the `answer` to its question, then `details`, and then the sections."""
    return render_template("page.html", title=title, answer=answer, details=details, sections=sections)


def findings_section(findings: Sequence[Finding]) -> Section:
    """Return a section that lists the findings, with the serious ones highlighted."""
    text = ""
    if not findings:
        text = "No leak, shortcut, weak class or overfitting was found."
    elif any(finding.serious for finding in findings):
        text = "Findings with an orange background need your attention."
    return Section("Findings", text, findings=findings, anchor="findings")


def image_url(pixels: np.ndarray | Image.Image) -> str:
    """Return a data URL of the image. A small image is enlarged without smoothing, so that every pixel can be seen."""
    image = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels.copy()
    factor = min(_IMAGE_SIDE // max(image.size), _MAX_ENLARGEMENT)
    if factor > 1:
        image = image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)
    image.thumbnail((_IMAGE_SIDE, _IMAGE_SIDE))
    return data_url(encode_jpeg(image), "image/jpeg")


def thumbnail_urls(photos: pl.DataFrame) -> list[str | None]:
    """Return a data URL of each scanned row's photo or object, or None where the file can no longer be read."""
    rows = zip(photos.select("path", "width", "height").iter_rows(), sample_regions(photos), strict=True)
    return [_thumbnail_url(path, (width, height), region) for (path, width, height), region in rows]


def _thumbnail_url(path: str, size: tuple[int, int], region: Box) -> str | None:
    try:
        return image_url(crop_keeping_aspect(path, size, region, _IMAGE_SIDE))
    except PhotoError:
        return None

"""A page put together from sections of text, tables, plots and pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from curbside.errors import PhotoError
from curbside.evaluation.findings import Finding
from curbside.images.decode import decode, read_file
from curbside.images.preview import as_jpeg
from curbside.metrics import Scores
from curbside.report.templating import data_url, template

_PICTURE_SIDE = 220


@dataclass(frozen=True)
class Strip:
    """A row of pictures, each with a caption."""

    title: str
    pictures: Sequence[tuple[str, str]]
    small: bool = False
    text: str = ""


@dataclass(frozen=True)
class ColourScale:
    """The key to a heat map: CSS colours from one end to the other, and what each end means."""

    low: str
    colours: Sequence[str]
    high: str


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    findings: Sequence[Finding] = ()
    table: Sequence[Sequence[str]] = ()  # the first row is the header
    plots: Sequence[str] = ()
    strips: Sequence[Strip] = ()
    matrices: Sequence[tuple[str, Scores, Sequence[str]]] = ()
    terms: Mapping[str, str] = field(default_factory=dict)  # the definitions of the section's words and colours
    scale: ColourScale | None = None


def sheet(title: str, lead: str, sections: Sequence[Section], details: str = "") -> str:
    """Render a page that opens with `lead`, the answer to its question, and then the `details` of that answer."""
    return template("sheet.html").render(title=title, lead=lead, details=details, sections=sections)


def picture(pixels: np.ndarray | Image.Image) -> str:
    """Return a data URL. Small pictures are enlarged without smoothing, so that every pixel can be seen."""
    image = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels.copy()
    if (times := min(_PICTURE_SIDE // max(image.size), 8)) > 1:
        image = image.resize((image.width * times, image.height * times), Image.Resampling.NEAREST)
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    return data_url(as_jpeg(image), "image/jpeg")


def thumbnail(path: str) -> str | None:
    """Return a data URL of the photo in this file, or None if it can no longer be read."""
    try:
        return picture(decode(read_file(path), _PICTURE_SIDE).image)
    except PhotoError:
        return None

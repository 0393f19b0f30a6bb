"""A page put together from sections of text, tables, plots and pictures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from curbside.evaluation.findings import Finding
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


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    findings: Sequence[Finding] = ()
    table: Sequence[Sequence[str]] = ()  # the first row is the header
    plots: Sequence[str] = ()
    strips: Sequence[Strip] = ()
    matrices: Sequence[tuple[str, Scores, Sequence[str]]] = ()


def sheet(title: str, lead: str, sections: Sequence[Section]) -> str:
    return template("sheet.html").render(title=title, lead=lead, sections=sections)


def picture(pixels: np.ndarray | Image.Image) -> str:
    """Small ones are enlarged without smoothing, so that every pixel can be seen."""
    image = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels.copy()
    if (times := min(_PICTURE_SIDE // max(image.size), 8)) > 1:
        image = image.resize((image.width * times, image.height * times), Image.Resampling.NEAREST)
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    return data_url(as_jpeg(image), "image/jpeg")

"""LabelMe: a JSON file for each photo, with the points of its shapes in pixels."""

import math
from typing import Any

import polars as pl

from curbside.sources.folders import file_stem
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.sources.readers.annotations import base, documents
from curbside.sources.readers.annotations.base import Annotations, AnnotationSource, Box, Format
from curbside.sources.readers.annotations.shapes import enclosing_box

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def _find(export: AnnotationSource) -> list[str]:
    files = export.files_ending_in(".json").to_list()
    # The photo's bytes may come between these keys, so both ends of a file are searched.
    texts = (documents.peek(file, with_end=True) for file in documents.sample_files(files))
    return files if any('"shapes"' in text and ('"imagePath"' in text or '"points"' in text) for text in texts) else []


def _parse(files: list[str], export: AnnotationSource) -> Annotations:
    rows: list[tuple[Any, ...]] = []
    ignored_count = 0
    for file in files:
        with documents.parsing(file, "a LabelMe file"):
            document = documents.read_json(file, export.settings.encoding)
            if "shapes" not in document:
                continue
            photo = (file, *(float(document.get(side) or 0) for side in ("imageWidth", "imageHeight")))
            shapes = [shape for shape in document["shapes"] if shape.get("shape_type") not in _WITHOUT_AREA]
            ignored_count += len(document["shapes"]) - len(shapes)
            objects = [(*photo, str(shape["label"]).strip(), *_parse_box(shape)) for shape in shapes]
        rows += objects or [(*photo, None, *base.NO_BOX)]
    table = base.table_of(rows, ["file", *base.STATED_SIZE, base.LABEL, *BOX_COLUMNS])
    notes = [f"Points and lines have no area, and are ignored ({ignored_count:,} in all)."] if ignored_count else []
    return Annotations(base.annotation_rows(table.with_columns(name=file_stem(pl.col("file")))), notes)


def _parse_box(shape: dict[str, Any]) -> Box:
    points = [(float(x), float(y)) for x, y in shape["points"]]
    if shape.get("shape_type") == "circle":  # Its points are the centre and one on the rim.
        (x, y), radius = points[0], math.dist(*points)
        return x - radius, y - radius, x + radius, y + radius
    return enclosing_box([value for point in points for value in point])


LABELME = Format("LabelMe", _find, _parse)

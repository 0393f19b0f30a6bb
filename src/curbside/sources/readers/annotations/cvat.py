"""CVAT's XML: the shapes and tags of each image, or tracks over the frames of a video."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element

from curbside.formatting import pluralise
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.sources.readers.annotations import base, documents
from curbside.sources.readers.annotations.base import Annotations, AnnotationSource, Box, Format
from curbside.sources.readers.annotations.shapes import enclosing_box, rotated_box

_SHAPES = ("box", "polygon", "ellipse", "mask")
_COLUMNS = ["file", "name", "subset", *base.STATED_SIZE, base.LABEL, base.LABEL_SOURCE, *BOX_COLUMNS]
_Sample = tuple[tuple[Any, ...], dict[str, Any]]  # These are the values of `_COLUMNS` after `file`, and more fields.


def _find(export: AnnotationSource) -> list[str]:
    start = re.compile(r"<annotations[^>]*>\s*<(version|meta|image|track)\b")
    return export.documents(lambda file: start.search(documents.peek(file)) is not None, ".xml")


def _parse(files: list[str], export: AnnotationSource) -> Annotations:
    tables, notes = [], []
    for file in files:
        with documents.parsing(file, "CVAT XML"):
            root = documents.parse_xml(
                documents.read_text(file, documents.MAX_DOCUMENT_BYTES, export.settings.encoding)
            )
            samples = [*_parse_images(root), *_parse_tracks(root)]
            rows = base.table_of([(file, *row) for row, _ in samples], _COLUMNS)
            tables.append(base.with_fields(rows, [fields for _, fields in samples]))
        kinds = Counter(child.tag for parent in root if parent.tag in ("image", "track") for child in parent)
        if ignored := [f"{count:,} <{kind}>" for kind, count in kinds.items() if kind not in (*_SHAPES, "tag")]:
            notes.append(f"Shapes that have no area are ignored: {', '.join(ignored)}.")
        if kinds["tag"] and any(kinds[shape] for shape in _SHAPES):
            notes.append("The labels are those of the shapes. To learn the photos' tags instead, give --label tag.")
        elif count := sum("|" in fields.get("tag", "") for _, fields in samples):
            notes.append(f"{pluralise(count, 'photo')} with several tags got no label. The field `tag` has them all.")
    return Annotations(base.annotation_rows(*tables), notes)


def _parse_images(root: Element) -> Iterator[_Sample]:
    images = root.findall("image")
    has_shapes = any(child.tag in _SHAPES for image in images for child in image)
    task_subset = root.findtext("meta/task/subset") or root.findtext("meta/job/subset")
    for image in images:
        size = float(image.get("width") or 0), float(image.get("height") or 0)
        photo = (image.attrib["name"], image.get("subset", task_subset), *size)
        tags = image.findall("tag")
        tag_names = sorted({tag.attrib["label"] for tag in tags})
        fields = {"tag": "|".join(tag_names)} if tags else {}
        for tag in tags:
            fields |= _attributes(tag)
        shapes = [child for child in image if child.tag in _SHAPES]
        for shape in shapes:
            yield (*photo, shape.attrib["label"], _label_source(shape), *_parse_box(shape)), fields | _attributes(shape)
        if not shapes:
            is_labelled = len(tag_names) == 1 and not has_shapes
            yield (
                (*photo, *((tag_names[0], _label_source(tags[0])) if is_labelled else (None, None)), *base.NO_BOX),
                fields,
            )


def _parse_tracks(root: Element) -> Iterator[_Sample]:
    """Yield each shape of each track. CVAT writes the interpolated shapes too, and names frames by their number."""
    size = [float(root.findtext(f"meta//original_size/{side}") or 0) for side in ("width", "height")]
    tracks = root.findall("track")
    if len({track.get("task_id") for track in tracks}) > 1:
        raise ValueError("it has tracks of several videos. Export the project as 'CVAT for images'")
    for track in tracks:
        for shape in track:
            if shape.tag in _SHAPES and shape.get("outside") != "1":
                photo = (f"frame_{int(shape.attrib['frame']):06}", track.get("subset"), *size)
                row = (*photo, track.attrib["label"], _label_source(track), *_parse_box(shape))
                yield row, _attributes(shape) | {"track": track.get("id")}


def _attributes(element: Element) -> dict[str, Any]:
    return {attribute.attrib["name"]: attribute.text for attribute in element.findall("attribute")}


def _label_source(element: Element) -> str | None:
    """CVAT marks what a model drew as `auto`, until a person edits it."""
    return "model" if element.get("source") == "auto" else None


def _parse_box(shape: Element) -> Box:
    values = shape.attrib
    if shape.tag == "polygon":
        return enclosing_box(list(map(float, re.split("[,;]", values["points"]))))
    if shape.tag == "mask":
        left, top, width, height = (float(values[name]) for name in ("left", "top", "width", "height"))
        return left, top, left + width, top + height
    if shape.tag == "ellipse":
        x, y, x_radius, y_radius = (float(values[name]) for name in ("cx", "cy", "rx", "ry"))
        box = x - x_radius, y - y_radius, x + x_radius, y + y_radius
    else:
        box = float(values["xtl"]), float(values["ytl"]), float(values["xbr"]), float(values["ybr"])
    return rotated_box(box, float(values.get("rotation", 0)))


CVAT = Format("CVAT XML", _find, _parse)

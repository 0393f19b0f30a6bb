"""Pascal VOC: an XML file for each photo, and lists of each split's photos in `ImageSets`."""

import re
from typing import Any
from xml.etree.ElementTree import Element

import polars as pl

from curbside.formatting import pluralise
from curbside.sources.box_columns import parse_coordinates
from curbside.sources.folders import file_stem
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX
from curbside.sources.readers.annotations import base, documents
from curbside.sources.readers.annotations.base import Annotations, AnnotationSource, Format, photo_stem
from curbside.sources.readers.annotations.shapes import enclosing_box
from curbside.sources.readers.annotations.split_lists import read_split_lists

_DIFFICULT = FIELD_PREFIX + "difficult"
_COLUMNS = ["file", "name", "reason", *base.STATED_SIZE, base.LABEL, _DIFFICULT, *BOX_COLUMNS]


def _find(export: AnnotationSource) -> list[str]:
    files = export.files_ending_in(".xml").to_list()
    return (
        files
        if any(re.search(r"<annotation[\s>]", start) for start in map(documents.peek, documents.sample_files(files)))
        else []
    )


def _parse(files: list[str], export: AnnotationSource) -> Annotations:
    rows = base.table_of([row for file in files for row in _parse_file(file, export.settings.encoding)], _COLUMNS)
    # `<filename>` goes stale when photos are renamed, so it counts only if no photo has the XML file's own name.
    own_name, stated_name = rows.select(file_stem(pl.col("file")), pl.col("name").fill_null(""))
    has_photo = export.is_photo_name(own_name)
    own_stem, stated_stem = pl.select(own=photo_stem(pl.lit(own_name)), stated=photo_stem(pl.lit(stated_name)))
    is_free = export.is_photo_name(stated_name) & ~stated_stem.is_in(own_stem.implode())
    uses_stated = (own_stem == stated_stem) | (~has_photo & is_free)
    stated_name = stated_name.str.replace(r"^.*[/\\]", "")
    rows = rows.with_columns(name=stated_name.zip_with(uses_stated, own_name))
    notes = []
    if stale := rows.filter(has_photo & ~uses_stated & (stated_name != ""))["file"].n_unique():
        notes.append(f"The <filename> in {pluralise(stale, 'file')} is ignored for the photo that has the file's name.")
    if rows[_DIFFICULT].drop_nulls().n_unique() < 2:
        rows = rows.drop(_DIFFICULT)
    lists = export.files.filter(export.files.str.contains(r"(?i)[/\\]imagesets[/\\](main[/\\])?[a-z]+\.txt$"))
    return Annotations(
        base.annotation_rows(rows), notes, read_split_lists(dict.fromkeys(lists), export.settings.encoding)
    )


def _parse_file(file: str, encoding: str | None) -> list[tuple[Any, ...]]:
    """Return a row for each object. Only the root's children count, because a `<part>` has a name and a box too."""
    try:
        root = documents.parse_xml(documents.read_text(file, documents.MAX_SIDECAR_BYTES, encoding))
        if root.tag != "annotation":
            return []
        photo = (file, (root.findtext("filename") or "").strip(), None, *_parse_size(root.find("size")))
        objects = [
            (
                *photo,
                (element.findtext("name") or "").strip() or None,
                element.findtext("difficult"),
                *_parse_box(element),
            )
            for element in root.findall("object")
        ]
    except (*documents.PARSE_ERRORS, OSError) as error:
        return [
            (file, None, f"{base.DAMAGED}: {documents.describe_error(error)}", None, None, None, None, *base.NO_BOX)
        ]
    return objects or [(*photo, None, None, *base.NO_BOX)]


def _parse_size(size: Element | None) -> tuple[float | None, float | None]:
    try:
        return (None, None) if size is None else (float(size.findtext("width", "")), float(size.findtext("height", "")))
    except ValueError:
        return None, None


def _parse_box(element: Element) -> tuple[float | None, ...]:
    if (box := element.find("bndbox")) is not None:
        edges = {edge: box.findtext(edge, "").strip() for edge in ("xmin", "ymin", "xmax", "ymax")}
        if "," not in "".join(edges.values()):
            return tuple(map(float, edges.values()))
        cells = pl.DataFrame(edges)
        return tuple(map(float, cells.select(parse_coordinates(cells)).row(0)))
    if (polygon := element.find("polygon")) is not None:
        return enclosing_box([float(edge.text or "") for edge in polygon.iter() if re.fullmatch(r"[xy]\d*", edge.tag)])
    return base.NO_BOX


VOC = Format("Pascal VOC", _find, _parse)

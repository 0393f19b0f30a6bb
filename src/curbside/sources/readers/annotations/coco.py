"""COCO: a JSON file of images, categories and annotations, usually one for each split."""

import re
from pathlib import Path
from typing import Any

import polars as pl

from curbside.sources.photo_table import BOX_COLUMNS
from curbside.sources.readers.annotations import base, documents
from curbside.sources.readers.annotations.base import Annotations, AnnotationSource, Format
from curbside.sources.readers.annotations.shapes import enclosing_box

_CROWD = "a crowd of objects in one box"  # This is a value of `reason`.


def _find(export: AnnotationSource) -> list[str]:
    files = export.documents(_is_coco, ".json")
    # COCO itself, and CVAT, put files of keypoints, captions and stuff beside the instances of the same photos.
    return [file for file in files if Path(file).name.startswith("instances")] or files


def _is_coco(file: str) -> bool:
    """Judge by the keys at both ends of the file, because its three lists may be long and come in any order."""
    text = documents.peek(file, documents.SNIFFED_JSON_BYTES, with_end=True).lstrip("\ufeff \t\r\n")
    keys = {
        key
        for key in ("images", "annotations", "categories", "file_name", "image_id", "category_id")
        if f'"{key}"' in text
    }
    is_marked = {"image_id", "category_id"} <= keys or {"categories", "file_name"} <= keys
    return text.startswith("{") and is_marked and bool(keys & {"images", "annotations", "categories"})


def _parse(files: list[str], export: AnnotationSource) -> Annotations:
    tables, classes = [], []
    for file in files:
        with documents.parsing(file, "a COCO file with images, categories and annotations"):
            coco = documents.read_json(file, export.settings.encoding)
            rows = _parse_document(coco)
            classes += [str(category["name"]) for category in coco["categories"]]
        subset = re.sub(r"^instances_?|_?annotations(\.coco)?", "", Path(file).stem)
        tables.append(rows.with_columns(file=pl.lit(file), subset=pl.lit(subset)))
    return Annotations(base.annotation_rows(*tables), classes=classes)


def _parse_document(coco: dict[str, Any]) -> pl.DataFrame:
    # Ids are compared as text, because some converters write them as numbers in one list and as text in another.
    categories = {str(category["id"]): str(category["name"]).strip() for category in coco["categories"]}
    if any(categories[str(category["id"])] != str(category["name"]).strip() for category in coco["categories"]):
        raise ValueError("two categories have the same id")
    images, annotations = coco["images"], coco.get("annotations") or []
    photos = pl.DataFrame(
        {
            "id": pl.Series([str(image["id"]) for image in images], dtype=pl.String),
            "name": pl.Series([image.get("file_name") or image["coco_url"] for image in images], dtype=pl.String),
            "stated_width": _as_numbers([image.get("width") for image in images]),
            "stated_height": _as_numbers([image.get("height") for image in images]),
        }
    ).unique(maintain_order=True)
    if photos["id"].is_duplicated().any():
        raise ValueError("two images have the same id")
    category_ids = [str(annotation["category_id"]) for annotation in annotations]
    if unknown := set(category_ids) - set(categories):
        raise ValueError(f"annotations use the category {min(unknown)}, which `categories` doesn't list")
    boxes = [annotation.get("bbox") or _box_from_segmentation(annotation) for annotation in annotations]
    x, y, width, height = (_as_numbers([box[index] for box in boxes]) for index in range(4))
    objects = pl.DataFrame(
        {
            "id": pl.Series([str(annotation["image_id"]) for annotation in annotations], dtype=pl.String),
            base.LABEL: pl.Series([categories[number] for number in category_ids], dtype=pl.String),
            "reason": pl.Series(
                [_CROWD if item.get("iscrowd") in (1, "1") else None for item in annotations], dtype=pl.String
            ),
            base.LABEL_SOURCE: pl.Series(
                ["model" if 0 < float(item.get("score") or 0) < 1 else None for item in annotations], dtype=pl.String
            ),
            **dict(zip(BOX_COLUMNS, [x, y, x + width, y + height], strict=True)),
        }
    )
    if len(objects) and not objects["id"].is_in(photos["id"].implode()).any():
        raise ValueError("no annotation's `image_id` is the id of an image")
    attributes = [item if isinstance(item := annotation.get("attributes"), dict) else {} for annotation in annotations]
    objects = base.with_fields(objects, attributes)
    return photos.join(objects, on="id", how="left", maintain_order="left_right").drop("id")


def _as_numbers(values: list[Any]) -> pl.Series:
    """Cast values that some converters write as text, or leave empty."""
    return pl.Series(values, dtype=pl.String, strict=False).replace("", None).cast(pl.Float64)


def _box_from_segmentation(annotation: dict[str, Any]) -> tuple[float | None, ...]:
    """Return x, y, width and height around an annotation's polygons. Without any, it labels the whole photo."""
    if not (polygons := annotation.get("segmentation")) or not isinstance(polygons, list):
        return base.NO_BOX
    x1, y1, x2, y2 = enclosing_box([float(value) for polygon in polygons for value in polygon])
    return x1, y1, x2 - x1, y2 - y1


COCO = Format("COCO", _find, _parse)

"""The annotation files of the YOLO and COCO formats, written from a table with a row for each box.

The table has `file`, `width`, `height`, `label`, and the box columns from 0 to 1. A photo with no object has one row
whose box is null.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from curbside.sources.photo_table import BOX_COLUMNS


def write_yolo_labels(folder: Path, boxes: pl.DataFrame, classes: Sequence[str]) -> None:
    """Write a text file for each photo, at its `file` below `folder`, with a line for each box."""
    numbers = {name: number for number, name in enumerate(classes)}
    lines: dict[str, str] = dict.fromkeys(boxes["file"], "")
    for file, label, x1, y1, x2, y2 in boxes.drop_nulls("x1").select("file", "label", *BOX_COLUMNS).iter_rows():
        lines[file] += f"{numbers[label]} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
    for file, text in lines.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).with_suffix(".txt").write_text(text)


def write_coco(file: Path, boxes: pl.DataFrame, classes: Sequence[str]) -> None:
    """Write one COCO file of object instances. All its ids count from 1."""
    photos = boxes.unique("file", maintain_order=True).select("width", "height", file_name="file")
    images = photos.with_row_index("id", 1).to_dicts()
    image_ids = {image["file_name"]: image["id"] for image in images}
    category_ids = {name: number for number, name in enumerate(classes, 1)}
    rows = boxes.drop_nulls("x1").select("file", "label", "width", "height", *BOX_COLUMNS).iter_rows()
    annotations = []
    for number, (name, label, width, height, x1, y1, x2, y2) in enumerate(rows, 1):
        box = [round(value, 2) for value in (x1 * width, y1 * height, (x2 - x1) * width, (y2 - y1) * height)]
        ids = {"id": number, "image_id": image_ids[name], "category_id": category_ids[label]}
        annotations.append(ids | {"bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0})
    categories = [{"id": number, "name": name} for name, number in category_ids.items()]
    # Some releases of pycocotools can't score results against a file that has no `info`.
    file.write_text(json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories}))

"""The annotation files of the YOLO and COCO formats, written from a table with a row for each box.

The table has `file`, `width`, `height`, `label`, and the box columns from 0 to 1. A photo with no object has one row
whose box is null.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from curbside.out_of_core.batches import AnyTable, iter_with_progress
from curbside.out_of_core.keys import first_equal_rows
from curbside.out_of_core.positions import attach_columns
from curbside.progress import SILENT, Progress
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


def write_coco(file: Path, boxes: AnyTable, classes: Sequence[str], progress: Progress = SILENT) -> None:
    """Write one COCO file of object instances, a batch at a time. All its ids count from 1."""
    first_rows = first_equal_rows(boxes.select("file"))
    is_first = first_rows == np.arange(len(first_rows))
    ids = pl.DataFrame({"is_first": is_first, "image_id": np.cumsum(is_first)[first_rows]})
    numbered = attach_columns(boxes.lazy(), ids)
    images = numbered.filter("is_first").select(id="image_id", width="width", height="height", file_name="file")
    objects = numbered.drop_nulls("x1").select("image_id", "label", "width", "height", *BOX_COLUMNS)
    category_ids = {name: number for number, name in enumerate(classes, 1)}

    def annotations(batch: pl.DataFrame) -> Iterator[dict[str, Any]]:
        for number, image_id, label, width, height, x1, y1, x2, y2 in batch.iter_rows():
            box = [round(value, 2) for value in (x1 * width, y1 * height, (x2 - x1) * width, (y2 - y1) * height)]
            ids = {"id": number, "image_id": image_id, "category_id": category_ids[label]}
            yield ids | {"bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0}

    lists: dict[str, Iterable[Iterable[dict[str, Any]]]] = {
        "images": map(pl.DataFrame.to_dicts, iter_with_progress(images, progress, "Listing photos")),
        "annotations": map(annotations, iter_with_progress(objects.with_row_index("id", 1), progress, "Writing boxes")),
        "categories": [[{"id": number, "name": name} for name, number in category_ids.items()]],
    }
    with file.open("w") as stream:
        stream.write('{"info": {}')  # Some releases of pycocotools can't score results against a file without it.
        for name, batches in lists.items():
            stream.write(f', "{name}": [')
            for index, item in enumerate(chain.from_iterable(batches)):
                stream.write(", " * bool(index) + json.dumps(item))
            stream.write("]")
        stream.write("}")

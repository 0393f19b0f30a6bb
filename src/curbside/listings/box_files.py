"""Takes cars' boxes from an annotation tool's export, and writes them as a COCO file or a YOLO folder."""

import json
import os
from pathlib import Path

import numpy as np
import polars as pl

from curbside.errors import SourceError
from curbside.listings.geometry import VEHICLES, main_box_index
from curbside.settings import Settings
from curbside.sources.photo_table import BOX_COLUMNS, IS_USED
from curbside.sources.readers.annotations.assemble import NoMatchError, assemble
from curbside.sources.readers.annotations.base import LABEL, Annotations, Export
from curbside.sources.readers.annotations.reader import FORMATS, find_formats
from curbside.sources.readers.annotations.stanford_cars import STANFORD_CARS
from curbside.sources.scan import with_relative_boxes
from curbside.storage import atomic_write

_COCO_VEHICLES = {"2", "5", "7"}  # These are YOLO's numbers for the COCO classes car, bus and truck.


def read_boxes(path: Path, photos: pl.DataFrame) -> np.ndarray:
    """Return the main car's box in each photo, from the file or folder of any annotation format.

    The result is [photo, 4] in shares of the photo, with NaN for a photo that has no box there.
    """
    paths = photos["path"].unique()
    export = Export(path, _common_folder(paths.to_list()), Settings(), given_photos=paths)
    no_boxes = f"{path} has no box of a car for any of these photos. Boxes are matched by file name."
    if (found := next(find_formats(export), None)) is None:
        names = ", ".join(format.name for format in FORMATS)
        cause = no_boxes if path.is_dir() else f"{path} is not a COCO file with images, categories and annotations."
        raise SourceError(f"{cause} These formats are read: {names}.")
    format, files = found
    annotations = format.parse(files, export)
    try:
        objects, _ = assemble(annotations, export)
    except NoMatchError as error:
        raise SourceError(no_boxes) from error
    if format is not STANFORD_CARS and LABEL in objects.columns:
        objects = objects.filter(pl.col(LABEL).is_in(_vehicle_classes(annotations)))
    objects = objects.filter(IS_USED).join(photos.select("path", "width", "height").unique("path"), on="path")
    vehicles = with_relative_boxes(objects).drop_nulls("x1").group_by("path").agg(pl.concat_list(BOX_COLUMNS))
    main_boxes = {photo: boxes[main_box_index(np.array(boxes))] for photo, boxes in vehicles.iter_rows()}
    if not main_boxes:
        raise SourceError(no_boxes)
    return np.array([main_boxes.get(photo, [np.nan] * 4) for photo in photos["path"]])


def _vehicle_classes(annotations: Annotations) -> list[str]:
    """Return the labels that mean a car. A lone class does, unless the export has another name for cars."""
    labels = annotations.rows.drop_nulls("x1")[LABEL].drop_nulls().unique().to_list()
    if len(labels) == 1 and not VEHICLES & {name.lower() for name in annotations.classes}:
        return labels
    vehicles = VEHICLES if annotations.classes else VEHICLES | _COCO_VEHICLES
    return [label for label in labels if label.lower() in vehicles]


def write_boxes(path: Path, table: pl.DataFrame) -> None:
    """Write boxes as a COCO file if `path` ends in `.json`, and otherwise as a YOLO folder.

    `table` has `path`, `width`, `height` and the box columns, which hold shares of the photo or nulls.
    """
    root = _common_folder(table["path"].to_list())
    names = pl.Series("name", [Path(photo).relative_to(root).as_posix() for photo in table["path"]])
    write = _write_coco if path.suffix.lower() == ".json" else _write_yolo
    with atomic_write(path) as draft:
        write(draft, table.select(names, "width", "height", *BOX_COLUMNS))


def _write_coco(file: Path, table: pl.DataFrame) -> None:
    images, annotations = [], []
    for number, (name, width, height, x1, y1, x2, y2) in enumerate(table.iter_rows(), 1):
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        if x1 is not None:
            box = [round(value, 1) for value in (x1 * width, y1 * height, (x2 - x1) * width, (y2 - y1) * height)]
            annotations.append(
                {"id": number, "image_id": number, "category_id": 1, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
            )
    categories = [{"id": 1, "name": "car"}]
    file.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))


def _write_yolo(folder: Path, table: pl.DataFrame) -> None:
    for name, x1, y1, x2, y2 in table.select("name", *BOX_COLUMNS).iter_rows():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        line = "" if x1 is None else f"0 {(x1 + x2) / 2:.5f} {(y1 + y2) / 2:.5f} {x2 - x1:.5f} {y2 - y1:.5f}\n"
        (folder / name).with_suffix(".txt").write_text(line)
    (folder / "classes.txt").write_text("car\n")


def _common_folder(paths: list[str]) -> Path:
    return Path(os.path.commonpath([os.path.dirname(path) for path in paths]))

"""Reads and writes cars' boxes as a COCO JSON file or as a folder of YOLO text files."""

import json
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl

from curbside.errors import SourceError
from curbside.listings.geometry import VEHICLES, main_box_index
from curbside.sources.locate import match_by_path_suffix
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.storage import atomic_write

_COCO_VEHICLES = {2, 5, 7}  # These are YOLO's numbers for the COCO classes car, bus and truck.


def read_boxes(path: Path, photos: pl.DataFrame) -> np.ndarray:
    """Return the main car's box in each photo, from a COCO file or a YOLO folder.

    The result is [photo, 4] in shares of the photo, with NaN for a photo that has no box there.
    """
    paths = photos["path"].to_list()
    if path.is_dir():
        by_name, paths = _read_yolo(path), [os.path.splitext(photo)[0] for photo in paths]
    else:
        by_name = _read_coco(path)
    boxes, rows = np.full((len(paths), 4), np.nan), {photo: row for row, photo in enumerate(paths)}
    matches = match_by_path_suffix(list(by_name), paths, _common_folder(paths))
    for vehicle_boxes, photo in zip(by_name.values(), matches, strict=True):
        if photo:
            candidates = np.array(vehicle_boxes).clip(0, 1)
            boxes[rows[photo]] = candidates[main_box_index(candidates)]
    if np.isnan(boxes).all():
        raise SourceError(f"{path} has no box of a car for any of these photos. Boxes are matched by file name.")
    return boxes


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


def _read_coco(path: Path) -> dict[str, list[list[float]]]:
    """Return the vehicles' boxes for each file name. If there is only one category, it is taken to be the car."""
    boxes = defaultdict(list)
    try:
        coco = json.loads(path.read_bytes())
        images = {image["id"]: image for image in coco["images"]}
        categories = {category["id"]: str(category["name"]).lower() for category in coco["categories"]}
        for annotation in coco["annotations"]:
            if len(categories) == 1 or categories[annotation["category_id"]] in VEHICLES:
                image = images[annotation["image_id"]]
                shares = np.array(annotation["bbox"], float) / np.array([image["width"], image["height"]] * 2, float)
                if not np.isfinite(shares).all():
                    raise ValueError(f"the box or size of {image['file_name']} is not all numbers")
                boxes[image["file_name"].replace("\\", "/")].append([*shares[:2], *shares[:2] + shares[2:]])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise SourceError(f"{path} is not a COCO file with images, categories and annotations: {cause}.") from error
    return boxes


def _read_yolo(folder: Path) -> dict[str, list[list[float]]]:
    """Return the vehicles' boxes for each file name less its suffix. A lone class is taken to be the car."""
    annotations = []
    for file in sorted(folder.rglob("[!.]*.txt")):
        if file.name != "classes.txt":
            name = file.relative_to(folder).with_suffix("").as_posix()
            annotations += [(name, *_parse_yolo_line(line, file)) for line in _read_lines(file) if line.strip()]
    vehicles = _COCO_VEHICLES
    if (folder / "classes.txt").is_file():
        class_names = _read_lines(folder / "classes.txt")
        vehicles = {number for number, name in enumerate(class_names) if name.strip().lower() in VEHICLES}
    has_one_class = len({class_id for _, class_id, _ in annotations}) == 1
    boxes = defaultdict(list)
    for name, class_id, box in annotations:
        if has_one_class or class_id in vehicles:
            boxes[name].append(box)
    return boxes


def _parse_yolo_line(line: str, file: Path) -> tuple[float, list[float]]:
    """Return the class number and the box's edges from `class x y width height`, which a score may follow."""
    try:
        class_id, x, y, width, height, *score = map(float, line.split())
        if len(score) > 1 or not all(-np.inf < share <= 1.01 for share in (x, y, width, height)):
            raise ValueError(line)
    except ValueError as error:
        raise SourceError(f"{file}: {line!r} is not 'class x y width height' in shares of the photo.") from error
    return class_id, [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def _read_lines(file: Path) -> list[str]:
    return file.read_text("utf-8-sig", errors="replace").splitlines()

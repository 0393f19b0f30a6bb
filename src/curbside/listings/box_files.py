"""Boxes in and out as a COCO JSON file or a folder of YOLO text files."""

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from curbside.errors import SourceError
from curbside.listings.geometry import VEHICLES, main_box
from curbside.sources.join import match_by_path_suffix
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.storage import atomic_write

_COCO_VEHICLES = {2, 5, 7}  # car, bus and truck, as YOLO numbers COCO's classes


def read_boxes(path: Path, photos: pl.DataFrame) -> np.ndarray:
    """The main car's box in each photo, in shares; NaN where the files give none."""
    paths = photos["path"].to_list()
    if path.is_dir():
        by_name, paths = _read_yolo(path), [os.path.splitext(photo)[0] for photo in paths]
    else:
        by_name = _read_coco(path)
    boxes, row_of = np.full((len(paths), 4), np.nan), {photo: row for row, photo in enumerate(paths)}
    for found, photo in zip(
        by_name.values(), match_by_path_suffix(list(by_name), paths, _shared_folder(paths)), strict=True
    ):
        if photo:
            candidates = np.array(found).clip(0, 1)
            boxes[row_of[photo]] = candidates[main_box(candidates)]
    if np.isnan(boxes).all():
        raise SourceError(f"{path} has no car's box for any of these photos. They are matched by file name.")
    return boxes


def write_boxes(path: Path, table: pl.DataFrame) -> None:
    """`table` has `path`, `width`, `height` and a box in shares. A `.json` path gets COCO, and any other YOLO."""
    root = _shared_folder(table["path"].to_list())
    rows: list[tuple[Any, ...]] = [
        (Path(photo).relative_to(root), *rest)
        for photo, *rest in table.select("path", "width", "height", *BOX_COLUMNS).iter_rows()
    ]
    with atomic_write(path) as draft:
        if path.suffix.lower() == ".json":
            images, annotations = [], []
            for number, (name, width, height, x1, y1, x2, y2) in enumerate(rows, 1):
                images.append({"id": number, "file_name": name.as_posix(), "width": width, "height": height})
                if x1 is not None:
                    box = [
                        round(value, 1) for value in (x1 * width, y1 * height, (x2 - x1) * width, (y2 - y1) * height)
                    ]
                    annotations.append(
                        {
                            "id": number,
                            "image_id": number,
                            "category_id": 1,
                            "bbox": box,
                            "area": box[2] * box[3],
                            "iscrowd": 0,
                        }
                    )
            draft.write_text(
                json.dumps({"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "car"}]})
            )
            return
        for name, _, _, x1, y1, x2, y2 in rows:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            line = "" if x1 is None else f"0 {(x1 + x2) / 2:.5f} {(y1 + y2) / 2:.5f} {x2 - x1:.5f} {y2 - y1:.5f}\n"
            (draft / name).with_suffix(".txt").write_text(line)
        (draft / "classes.txt").write_text("car\n")


def _shared_folder(paths: list[str]) -> Path:
    return Path(os.path.commonpath([os.path.dirname(path) for path in paths]))


def _read_coco(path: Path) -> dict[str, list[list[float]]]:
    found = defaultdict(list)
    try:
        coco = json.loads(path.read_bytes())
        images = {image["id"]: image for image in coco["images"]}
        kinds = {kind["id"]: str(kind["name"]).lower() for kind in coco["categories"]}
        for annotation in coco["annotations"]:
            if len(kinds) == 1 or kinds[annotation["category_id"]] in VEHICLES:
                image = images[annotation["image_id"]]
                shares = np.array(annotation["bbox"], float) / np.array([image["width"], image["height"]] * 2, float)
                if not np.isfinite(shares).all():
                    raise ValueError(f"the box or size of {image['file_name']} is not all numbers")
                found[image["file_name"].replace("\\", "/")].append([*shares[:2], *shares[:2] + shares[2:]])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise SourceError(f"{path} is not a COCO file with images, categories and annotations: {cause}.") from error
    return found


def _read_yolo(folder: Path) -> dict[str, list[list[float]]]:
    rows = []
    for file in sorted(folder.rglob("[!.]*.txt")):
        lines = [] if file.name == "classes.txt" else file.read_text("utf-8-sig", errors="replace").splitlines()
        for line in filter(str.strip, lines):
            try:
                kind, x, y, width, height, *score = map(float, line.split())
                if len(score) > 1 or max(x, y, width, height) > 1.01:
                    raise ValueError(line)
            except ValueError as error:
                raise SourceError(
                    f"{file}: {line!r} is not 'class x y width height' in shares of the photo."
                ) from error
            rows.append(
                (
                    file.relative_to(folder).with_suffix("").as_posix(),
                    kind,
                    [x - width / 2, y - height / 2, x + width / 2, y + height / 2],
                )
            )
    vehicles, kinds = _COCO_VEHICLES, {kind for _, kind, _ in rows}
    if (folder / "classes.txt").is_file():
        names = (folder / "classes.txt").read_text("utf-8-sig", errors="replace").lower().splitlines()
        vehicles = {number for number, name in enumerate(names) if name.strip() in VEHICLES}
    found = defaultdict(list)
    for name, kind, box in rows:
        if len(kinds) == 1 or kind in vehicles:
            found[name].append(box)
    return found

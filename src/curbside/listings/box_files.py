"""Takes cars' boxes from an annotation tool's export, and writes them as a COCO file or a YOLO folder."""

import os
from pathlib import Path

import numpy as np
import polars as pl

from curbside.datasets.export_formats import write_coco, write_yolo_labels
from curbside.errors import SourceError
from curbside.listings.geometry import VEHICLES, main_box_index
from curbside.settings import Settings
from curbside.sources.photo_table import BOX_COLUMNS, IS_USED
from curbside.sources.readers.annotations.assemble import NoMatchError, assemble
from curbside.sources.readers.annotations.base import LABEL, Annotations, AnnotationSource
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
    export = AnnotationSource(path, _common_folder(paths.to_list()), Settings(), given_photos=paths)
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
    files = pl.Series("file", [Path(photo).relative_to(root).as_posix() for photo in table["path"]])
    boxes = table.select(files, "width", "height", *BOX_COLUMNS, label=pl.lit("car"))
    with atomic_write(path) as draft:
        if path.suffix.lower() == ".json":
            write_coco(draft, boxes, ["car"])
        else:
            write_yolo_labels(draft, boxes, ["car"])
            (draft / "classes.txt").write_text("car\n")


def _common_folder(paths: list[str]) -> Path:
    return Path(os.path.commonpath([os.path.dirname(path) for path in paths]))

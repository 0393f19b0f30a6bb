"""Takes cars' boxes from an annotation tool's export, and writes them as a COCO file or a YOLO folder."""

import os
from pathlib import Path

import numpy as np
import polars as pl

from curbside.datasets.export_formats import write_coco, write_yolo_labels
from curbside.errors import SourceError
from curbside.listings.geometry import VEHICLES, box_prominence
from curbside.out_of_core.batches import iter_with_progress
from curbside.out_of_core.keys import find_paths
from curbside.out_of_core.positions import take_rows
from curbside.out_of_core.queries import collect_column
from curbside.progress import Progress
from curbside.settings import Settings
from curbside.sources.photo_table import BOX_COLUMNS, IS_USED
from curbside.sources.readers.annotations.assemble import NoMatchError, assemble
from curbside.sources.readers.annotations.base import LABEL, Annotations, AnnotationSource
from curbside.sources.readers.annotations.reader import FORMATS, find_formats
from curbside.sources.readers.annotations.stanford_cars import STANFORD_CARS
from curbside.sources.scan import with_relative_boxes
from curbside.storage import atomic_write

_COCO_VEHICLES = {"2", "5", "7"}  # These are YOLO's numbers for the COCO classes car, bus and truck.


def read_boxes(path: Path, photos: pl.LazyFrame) -> pl.DataFrame:
    """Return the main car's box in each photo, from the file or folder of any annotation format.

    The result has a row of `BOX_COLUMNS` for each of the distinct photos, in shares of the photo, or nulls.
    """
    paths = collect_column(photos, "path")
    export = AnnotationSource(path, _common_folder(photos), Settings(), given_photos=paths)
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
    objects = objects.filter(IS_USED).select("path", "status", *BOX_COLUMNS)
    objects = objects.with_columns(photo=find_paths(objects.lazy(), photos)).drop("path").drop_nulls("photo")
    objects = objects.with_columns(take_rows(photos.select("width", "height"), objects["photo"]))
    vehicles = with_relative_boxes(objects).drop_nulls("x1").select("photo", *BOX_COLUMNS)
    if vehicles.is_empty():
        raise SourceError(no_boxes)
    by_prominence = np.argsort(-box_prominence(vehicles[BOX_COLUMNS].to_numpy()), kind="stable")
    main = vehicles[by_prominence].filter(pl.col("photo").is_first_distinct())
    boxes = np.full((len(paths), 4), np.nan)
    boxes[main["photo"].to_numpy()] = main[BOX_COLUMNS].to_numpy()
    return pl.DataFrame(boxes, BOX_COLUMNS, orient="row").fill_nan(None)


def _vehicle_classes(annotations: Annotations) -> list[str]:
    """Return the labels that mean a car. A lone class does, unless the export has another name for cars."""
    labels = annotations.rows.drop_nulls("x1")[LABEL].drop_nulls().unique().to_list()
    if len(labels) == 1 and not VEHICLES & {name.lower() for name in annotations.classes}:
        return labels
    vehicles = VEHICLES if annotations.classes else VEHICLES | _COCO_VEHICLES
    return [label for label in labels if label.lower() in vehicles]


def write_boxes(path: Path, table: pl.LazyFrame, progress: Progress) -> None:
    """Write boxes as a COCO file if `path` ends in `.json`, and otherwise as a YOLO folder.

    `table` has a row for each photo, with `path`, `width`, `height` and the box in shares of the photo or as nulls.
    """
    root = os.path.join(_common_folder(table), "")
    file = pl.col("path").str.strip_prefix(root).str.replace_all(os.sep, "/", literal=True)
    boxes = table.select("width", "height", *BOX_COLUMNS, file=file, label=pl.lit("car"))
    with atomic_write(path) as draft:
        if path.suffix.lower() == ".json":
            write_coco(draft, boxes, ["car"], progress)
        else:
            for batch in iter_with_progress(boxes, progress, "Writing boxes"):
                write_yolo_labels(draft, batch, ["car"])
            (draft / "classes.txt").write_text("car\n")


def _common_folder(photos: pl.LazyFrame) -> Path:
    """Return the deepest folder that holds every photo. Whatever the first and last path share, all others share."""
    extremes = photos.select(first=pl.col("path").min(), last=pl.col("path").max()).collect().row(0)
    return Path(os.path.commonpath([os.path.dirname(path) for path in extremes]))

"""The reader that recognises an annotation tool's export, and decides whether it labels a folder's photos."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list, pluralise
from curbside.names import match_field
from curbside.sources.folders import list_folder, parent_folder
from curbside.sources.photo_table import IS_USED, Source, concat_photo_tables, field_names
from curbside.sources.readers.annotations import yolo_config
from curbside.sources.readers.annotations.assemble import NoMatchError, assemble
from curbside.sources.readers.annotations.base import ANNOTATION_FOLDER, LABEL, PHOTO_FOLDER, Export, Format
from curbside.sources.readers.annotations.coco import COCO
from curbside.sources.readers.annotations.cvat import CVAT
from curbside.sources.readers.annotations.label_studio import LABEL_STUDIO
from curbside.sources.readers.annotations.matching import split_in_name
from curbside.sources.readers.annotations.stanford_cars import STANFORD_CARS
from curbside.sources.readers.annotations.voc import VOC
from curbside.sources.readers.annotations.yolo import YOLO
from curbside.sources.readers.base import ReadRequest, photo_folder
from curbside.sources.readers.folder import FolderReader

# If a folder holds several formats, the first that fits is read. YOLO is last because it may lack its classes' names.
FORMATS = (COCO, CVAT, LABEL_STUDIO, STANFORD_CARS, VOC, YOLO)
NOT_ANNOTATED = "no annotation describes it"  # This is a value of `reason`.
_MASK_FOLDER = r"[/\\]Segmentation(Class|Object)\w*([/\\]|$)"


def find_formats(export: Export) -> Iterator[tuple[Format, list[str]]]:
    """Yield each format that an export holds, with its files."""
    return ((format, files) for format in FORMATS if (files := format.find(export)))


class AnnotationReader:
    """Reads the folder or file that an annotation tool exports, with a row for each box."""

    def recognises(self, request: ReadRequest) -> bool:
        return isinstance(request.source, Path) and any(find_formats(_as_export(request)))

    def read(self, request: ReadRequest) -> Source:
        export = _as_export(request)
        if not request.is_folder:
            return _read(*next(find_formats(export)), export)
        has_class_folders = _has_class_folders(export)
        notes: list[str] = []
        errors = []
        for format, files in find_formats(export):
            try:
                source = _read(format, files, export)
            except SourceError as error:
                # A stray file mustn't stop a folder from being read, but a damaged export must.
                is_stray = has_class_folders and len(files) < len(export.photos) / 2
                if not isinstance(error, NoMatchError) and (
                    not is_stray or ANNOTATION_FOLDER.fullmatch(Path(files[0]).parent.name)
                ):
                    raise
                errors.append(error)
                objection: str | None = str(error)
            else:
                if not (objection := _objection_to(source, export, has_class_folders)):
                    return replace(source, notes=[*source.notes, *notes])
            notes.append(f"The {format.name} annotations in {_describe_files(files, export)} are ignored. {objection}")
        if errors and not (has_class_folders or (request.settings.label and len(export.photos))):
            raise errors[0]
        source = FolderReader().read(request)
        return replace(source, notes=[*source.notes, *notes])


def _as_export(request: ReadRequest) -> Export:
    source = request.source

    @cache
    def list_once(folder: Path) -> pl.DataFrame:
        return request.listing if folder == source else list_folder(folder)

    folder = source if request.is_folder else source.parent
    if not request.is_folder and yolo_config.is_config(str(source)):
        folder = yolo_config.dataset_folder(str(source))
    elif ANNOTATION_FOLDER.fullmatch(folder.name) and not (
        request.is_folder and request.listing.select(IS_USED.any()).item()
    ):
        folder = folder.parent
    return Export(source, photo_folder(request.settings, folder), request.settings, list_once)


def _read(format: Format, files: list[str], export: Export) -> Source:
    annotations = format.parse(files, export)
    annotated, notes = assemble(annotations, export)
    photos = annotated.filter(IS_USED)
    counts = pluralise(photos["path"].n_unique(), "photo")
    if box_count := photos["x1"].count():
        counts = f"{pluralise(box_count, 'box')} in {counts}"
    notes.insert(0, f"{format.name} annotations in {_describe_files(files, export)} describe {counts}.")
    if export.source.is_dir() or format is YOLO:
        others = export.listing.join(annotated, on="path", how="anti")
        others = others.filter(~pl.col("path").is_in(pl.Series(files).implode()))
        is_mask = IS_USED & pl.col("path").str.contains(_MASK_FOLDER)
        # By YOLO's convention, a photo with no file among photos that have one is an empty scene.
        folder = parent_folder(pl.col("path"))
        is_empty_scene = pl.lit(format is YOLO) & folder.is_in(photos.select(folder.unique()).to_series().implode())
        others = others.with_columns(
            status=pl.when(is_mask).then(pl.lit("skipped")).otherwise("status"),
            reason=pl.when(is_mask)
            .then(pl.lit("a segmentation mask"))
            .when(IS_USED & ~is_empty_scene)
            .then(pl.lit(NOT_ANNOTATED))
            .otherwise("reason"),
        )
        if not export.source.is_dir():
            others = others.filter(IS_USED, is_empty_scene)
        if unannotated := others.filter(IS_USED)["path"].to_list():
            notes.append(
                f"No annotation describes {pluralise(len(unannotated), 'photo')}: {abbreviate_list(unannotated, 3)}."
            )
        annotated = concat_photo_tables(annotated, _with_folder_splits(others, photos))
    return Source(str(export.source), annotated.sort("path", maintain_order=True), notes, annotations.table)


def _with_folder_splits(others: pl.DataFrame, annotated: pl.DataFrame) -> pl.DataFrame:
    """Give each photo that has no annotation the split of the annotated photos in its folder, if they agree."""
    folder = parent_folder(pl.col("path")).alias("folder")
    splits = annotated.select(folder, "given_split").unique().unique("folder", keep="none")
    split = folder.replace_strict(splits["folder"], splits["given_split"], default=None, return_dtype=pl.String)
    return others.with_columns(given_split=pl.when(IS_USED).then(split))


def _describe_files(files: list[str], export: Export) -> str:
    if len(files) > 3:
        return pluralise(len(files), "file")
    return ", ".join(
        os.path.relpath(file, export.source if export.source.is_dir() else export.source.parent) for file in files
    )


def _has_class_folders(export: Export) -> bool:
    """Return whether the photos are in several folders, apart from those that are named for splits or for photos."""
    folders = pl.select(parent_folder(pl.lit(export.photos)).unique()).to_series()
    names = set()
    for folder in folders.filter(~folders.str.contains(_MASK_FOLDER)):
        levels = Path(folder).relative_to(export.photo_folder).parts
        names.add(tuple(level for level in levels if not (PHOTO_FOLDER.fullmatch(level) or split_in_name(level))))
    return len(names - {()}) > 1


def _objection_to(source: Source, export: Export, has_class_folders: bool) -> str | None:
    """Return why the annotations that were found in a folder aren't what labels its photos, or None."""
    photos = source.files.filter(IS_USED)
    if label := export.settings.label:
        # The label may be a formula such as `model+year/5`, or may come from the photos' paths.
        names = [label, re.split("[+:/]", label)[0]]
        is_known = any(match_field(name, field_names(photos)) for name in names)
        return None if is_known else f"They have no field {label!r}."
    if not has_class_folders:
        return None
    advice = "so the folders are taken for the classes. To read them, give --label label."
    if LABEL in photos.columns and photos[LABEL].drop_nulls().n_unique() == 1:
        return f"They have only one class, {advice}"
    is_described = pl.any_horizontal(pl.col("x1").is_not_null(), pl.selectors.starts_with("field:").is_not_null())
    in_their_folders = photos.filter(is_described.any().over(parent_folder(pl.col("path"))))
    if 2 * photos.filter(is_described)["path"].n_unique() <= in_their_folders["path"].n_unique():
        return f"They describe few of the photos, {advice}"
    return None

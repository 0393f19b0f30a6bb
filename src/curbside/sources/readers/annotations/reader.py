"""The reader that recognises an annotation tool's export, and decides whether it labels a folder's photos."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list, pluralise
from curbside.images.decode import IMAGE_SUFFIXES
from curbside.names import match_field, match_names
from curbside.out_of_core.text_columns import dictionary_encode
from curbside.sources.folders import RoleReader, list_folder, parent_folder, with_uncertain_classes
from curbside.sources.label_fields import requested_field_names
from curbside.sources.photo_table import IS_USED, Source, concat_photo_tables, field_names
from curbside.sources.readers.annotations import yolo_config
from curbside.sources.readers.annotations.assemble import NoMatchError, assemble
from curbside.sources.readers.annotations.base import ANNOTATION_FOLDER, LABEL, PHOTO_FOLDER, AnnotationSource, Format
from curbside.sources.readers.annotations.coco import COCO
from curbside.sources.readers.annotations.cvat import CVAT
from curbside.sources.readers.annotations.label_studio import LABEL_STUDIO
from curbside.sources.readers.annotations.labelme import LABELME
from curbside.sources.readers.annotations.matching import split_in_name
from curbside.sources.readers.annotations.stanford_cars import STANFORD_CARS
from curbside.sources.readers.annotations.voc import VOC
from curbside.sources.readers.annotations.yolo import YOLO
from curbside.sources.readers.base import ReadRequest, photo_folder
from curbside.sources.readers.folder import FolderReader
from curbside.storage import absolute_path

# If a folder holds several formats, the first that fits is read. YOLO is last because it may lack its classes' names.
FORMATS = (COCO, CVAT, LABEL_STUDIO, STANFORD_CARS, LABELME, VOC, YOLO)
NOT_ANNOTATED = "no annotation describes it"  # This is a value of `reason`.
_MASK_FOLDER = r"[/\\]Segmentation(Class|Object)\w*([/\\]|$)"


def find_formats(export: AnnotationSource) -> Iterator[tuple[Format, list[str]]]:
    """Yield each format that an export holds, with its files."""
    return ((format, files) for format in FORMATS if (files := format.find(export)))


class AnnotationReader:
    """Reads the folder or file that an annotation tool exports, with a row for each box."""

    def recognises(self, request: ReadRequest) -> bool:
        if not isinstance(request.source, Path) or request.is_file_ending_in(IMAGE_SUFFIXES):
            return False
        return any(_find_candidates(request))

    def read(self, request: ReadRequest) -> Source:
        if not request.is_folder:
            return _read(*next(_find_candidates(request)))
        notes: list[str] = []
        ambiguity, passed_over = None, None
        for format, files, export in _find_candidates(request):
            try:
                source = _read(format, files, export)
            except SourceError as error:
                objection: str | None = str(error)
                is_unrelated = isinstance(error, NoMatchError)
                # A stray file mustn't stop a folder from being read, but a damaged export must.
                if not (_has_class_folders(export) and (is_unrelated or _are_stray(format, files, export))):
                    if not (is_unrelated and _has_photos(request)):
                        raise
                    ambiguity = ambiguity or objection
            else:
                if not (objection := _objection_to(source, files, export)):
                    if not request.settings.label and _has_class_folders(export):
                        note = "The annotations give the classes. To learn the folders instead, give --label folder."
                        return replace(source, notes=[*source.notes, note])
                    return source
                passed_over = passed_over or source
            notes.append(f"The {format.name} annotations in {_describe_files(files, export)} are ignored. {objection}")
        if passed_over and not _has_photos(request):
            return passed_over
        source = FolderReader().read(request)
        # If nothing has the field of --label, the error about it should list the annotations' fields.
        label = request.settings.label
        if (
            passed_over
            and label not in (None, "folder")
            and not (field_names(source.files) or request.settings.pattern)
        ):
            return passed_over
        listed = with_uncertain_classes(source.files, ambiguity) if ambiguity else source.files
        return replace(source, files=listed, notes=[*source.notes, *notes])


def _has_photos(request: ReadRequest) -> bool:
    return request.is_folder and bool(request.listing.select(IS_USED.any()).item())


def _find_candidates(request: ReadRequest) -> Iterator[tuple[Format, list[str], AnnotationSource]]:
    """Yield each format that the source holds, with its files and the place of its photos."""
    source, settings = request.source, request.settings
    folder = source if request.is_folder else source.parent
    roots = []
    if not request.is_folder and yolo_config.is_config(str(source)):
        roots = yolo_config.dataset_folders(str(source))
        folder = Path(os.path.commonpath(roots))
    elif not _has_photos(request):
        folder = next(
            (path.parent for path in (folder, folder.parent) if ANNOTATION_FOLDER.fullmatch(path.name)), folder
        )

    @cache
    def list_once(path: Path) -> pl.DataFrame:
        if roots and path == folder:  # The folder that they have in common may be the whole disk.
            return pl.concat(map(list_folder, roots)).unique("path", maintain_order=True)
        return request.listing if path == source else list_folder(path, request.progress)

    # A folder's own photos come first, because --photos may be meant for another source of the same command.
    photo_folders = [folder] if _has_photos(request) else []
    if not (photo_folders and settings.photos is None):
        given = absolute_path(settings.photos) if settings.photos else folder
        photo_folders.insert(0 if given.is_relative_to(folder) else 1, given)
    for path in dict.fromkeys(photo_folders):
        export = AnnotationSource(source, path, settings, list_once)
        yield from ((format, files, export) for format, files in find_formats(export))


def _are_stray(format: Format, files: list[str], export: AnnotationSource) -> bool:
    """Return whether files that can't be read are too few, or were recognised too loosely, to count as an export."""
    is_set_apart = ANNOTATION_FOLDER.fullmatch(Path(files[0]).parent.name)
    return format in (STANFORD_CARS, LABELME, VOC, YOLO) and len(files) < len(export.photos) / 2 and not is_set_apart


def _read(format: Format, files: list[str], export: AnnotationSource) -> Source:
    photo_folder(export.settings, export.photo_folder)  # This refuses a --photos that isn't a folder.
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
            is_listed = folder.is_in(list(annotations.split_folders)) | (annotations.split_lists is None)
            others = others.filter(IS_USED, is_empty_scene, is_listed)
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


def _describe_files(files: list[str], export: AnnotationSource) -> str:
    if len(files) > 3:
        return pluralise(len(files), "file")
    return ", ".join(
        os.path.relpath(file, export.source if export.source.is_dir() else export.source.parent) for file in files
    )


def _has_class_folders(export: AnnotationSource) -> bool:
    """Return whether the photos are in several folders, apart from those that are named for splits or for photos."""
    folders = dictionary_encode(export.photos.to_frame("path"), parent_folder(pl.col("path"))).values
    names = set()
    for folder in folders.filter(~folders.str.contains(_MASK_FOLDER)):
        levels = Path(folder).relative_to(export.photo_folder).parts
        names.add(tuple(level for level in levels if not (PHOTO_FOLDER.fullmatch(level) or split_in_name(level))))
    return len(names - {()}) > 1 and len(_list_class_folders(export)) > 1


def _list_class_folders(export: AnnotationSource) -> set[str]:
    return set(RoleReader().with_roles(export.listing)["class_folder"].drop_nulls().unique())


def _objection_to(source: Source, files: list[str], export: AnnotationSource) -> str | None:
    """Return why the annotations that were found in a folder aren't what labels its photos, or None."""
    photos = source.files.filter(IS_USED)
    if label := export.settings.label:
        # The label may be a formula such as `model+year/5`, or may come from the photos' paths.
        is_known = any(match_field(name, field_names(photos)) for name in requested_field_names(label))
        return None if is_known else f"They have no field {label!r}."
    if not _has_class_folders(export):
        return None
    advice = "so the folders are taken for the classes. To read them, give --label label."
    if LABEL in photos.columns and photos[LABEL].drop_nulls().n_unique() == 1:
        return f"They have only one class, {advice}"
    is_described = pl.any_horizontal(pl.col("x1").is_not_null(), pl.selectors.starts_with("field:").is_not_null())
    in_their_folders = photos.filter(is_described.any().over(parent_folder(pl.col("path"))))
    if 2 * photos.filter(is_described)["path"].n_unique() <= in_their_folders["path"].n_unique():
        return f"They describe few of the photos, {advice}"
    labels = set(photos[LABEL].drop_nulls().unique()) if LABEL in photos.columns else set()
    classes = _list_class_folders(export)
    if len(match_names(labels, classes)) == len(labels) == len(classes):
        return None
    # A tool keeps photos below a folder such as `images`, apart from the annotations. Folders there, such as `day` and
    # `night`, are seldom classes, unless the annotations have a mere number for each.
    folders = {Path(folder) for folder in photos.select(parent_folder(pl.col("path")).unique()).to_series()}
    is_tools_layout = folders.isdisjoint(map(Path, set(map(os.path.dirname, files)))) and all(
        any(map(PHOTO_FOLDER.fullmatch, Path(os.path.relpath(folder, export.photo_folder)).parts)) for folder in folders
    )
    numbers_the_folders = len(labels) == len(classes) and all(map(str.isdigit, labels))
    if is_tools_layout and not numbers_the_folders:
        return None
    return f"Their classes ({abbreviate_list(sorted(labels), 3)}) aren't the folders' names, {advice}"

"""YOLO: a text file for each photo, with a line for each object that gives its class number and shares of the photo."""

import os
import re
from collections import defaultdict
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import pluralise
from curbside.sources.folders import NOT_A_PHOTO, file_stem, parent_folder
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.sources.readers.annotations import base, documents, yolo_config
from curbside.sources.readers.annotations.base import Annotations, AnnotationSource, Format
from curbside.sources.readers.annotations.split_lists import read_split_lists

_OBJECT_LINE = re.compile(r"\s*\d+(\.0*(e\+0+)?)?([ \t,]+[-+]?[\d.][\d.eE+-]*){4}")
_SPLIT_LIST = r"(?i)[/\\](train|val|valid|validation|test)\.txt$"


def _find(export: AnnotationSource) -> list[str]:
    if not export.source.is_dir():
        return [str(export.source)] if yolo_config.is_config(str(export.source)) else []
    return _find_label_files(export, export.files)


def _find_label_files(export: AnnotationSource, files: pl.Series) -> list[str]:
    """Return the text files of the folders in which some are named after photos, if they look like labels."""
    files = files.filter(files.str.contains(r"(?i)\.txt$"))
    if files.is_empty():
        return []
    has_photo = export.is_named_after_photo(files)
    named = files.filter(has_photo).to_list()
    starts = [start for start in map(documents.peek, documents.sample_files(named)) if start.strip()]
    # Most photos of a set may be empty scenes, so the sample may hold no object.
    starts = starts or [start for file in named[:1000] if (start := documents.peek(file)).strip()]
    if not starts or sum(bool(_OBJECT_LINE.match(start.lstrip("\ufeff"))) for start in starts) < len(starts) / 2:
        return []
    folders = pl.select(parent_folder(pl.lit(files))).to_series()
    is_label = has_photo | ~files.str.contains(f"{yolo_config.NAMES_FILE}|{_SPLIT_LIST}")
    return files.filter(is_label & folders.is_in(folders.filter(has_photo).implode())).to_list()


def _parse(files: list[str], export: AnnotationSource) -> Annotations:
    if export.source.is_dir():
        other_files, names_files = export.files, yolo_config.find_names_files(export.source, export.files)
    else:
        names_files = files
        folder = Path(os.path.commonpath(yolo_config.dataset_folders(files[0])))
        other_files = export.list_folder(folder).filter(reason=NOT_A_PHOTO)["path"]
        if not (files := _find_label_files(export, other_files)):
            raise SourceError(
                f"No YOLO labels were found for the photos of {export.source}. Its `train` and `val` must lead to "
                "folders of photos, with a .txt file for each photo beside it or in `labels`."
            )
    class_lists = {file: yolo_config.read_class_names(file, export.settings.encoding) for file in names_files}
    names = {file: by_number for file, (by_number, _) in class_lists.items() if by_number}
    rows, notes = _parse_labels(files, any(map(yolo_config.has_keypoints, names)))
    rows, naming_notes = _with_class_names(rows, names)
    notes += [note for _, encoding_notes in class_lists.values() for note in encoding_notes]
    entries: dict[str, str | None] = {}
    for config in filter(yolo_config.is_config, names_files):
        entries |= yolo_config.read_split_entries(config)
    only_listed = bool(entries) and not export.source.is_dir()
    entries = entries or dict.fromkeys(other_files.filter(other_files.str.contains(_SPLIT_LIST)))
    folders = {path: split for path, split in entries.items() if split and os.path.isdir(path)}
    lists = read_split_lists(
        {path: split for path, split in entries.items() if path not in folders}, export.settings.encoding
    )
    classes = [name for by_number in names.values() for name in by_number.values()]
    return Annotations(base.annotation_rows(rows), [*naming_notes, *notes], lists, folders, only_listed, classes)


def _read_label_file(file: str) -> tuple[str, str, str | None]:
    try:
        return file, documents.read_text(file, documents.MAX_SIDECAR_BYTES), None
    except (ValueError, OSError) as error:
        return file, "", f"{base.DAMAGED}: {documents.describe_error(error)}"


def _parse_labels(files: list[str], has_keypoints: bool) -> tuple[pl.DataFrame, list[str]]:
    """Return a row with `number` and a box for each line, or one row for a file that is empty or damaged."""
    texts = base.table_of(list(map(_read_label_file, files)), ["file", "line", "reason"])
    texts = texts.with_columns(name=file_stem(pl.col("file")))
    lines = texts.with_columns(pl.col("line").str.replace_many(["\r", "\t", ","], ["\n", " ", " "]).str.split("\n"))
    lines = lines.explode("line").with_columns(pl.col("line").str.strip_chars()).filter(pl.col("line") != "")
    words = pl.col("line").str.replace_all("  +", " ").str.split(" ")
    lines = lines.with_columns(values=words.cast(pl.List(pl.Float64), strict=False))
    values, count = pl.col("values"), pl.col("values").list.len() - 1
    number, x, y, width, height, score = (values.list.get(index, null_on_oob=True) for index in range(6))
    is_polygon = pl.lit(False) if has_keypoints or _has_visibility_flags(lines["values"]) else count > 5
    edges = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    # The odd value at the end of a line is a confidence, unless it is a whole number, which is a track's id.
    score = pl.when(is_polygon & (count % 2 == 1)).then(values.list.last()).when(count == 5).then(score)
    lines = lines.with_columns(
        *(edge.alias(name) for edge, name in zip(edges, BOX_COLUMNS, strict=True)),
        pl.when((score > 0) & (score < 1)).then(pl.lit("model")).alias(base.LABEL_SOURCE),
        number=number.cast(pl.Int32, strict=False),
        is_polygon=is_polygon,
        is_valid=(count >= 4) & (number >= 0) & (number % 1 == 0) & (values.list.drop_nulls().list.len() > count),
        largest=pl.max_horizontal(x.abs(), y.abs(), width.abs(), height.abs()),
    )
    notes = []
    if polygon_count := int(lines["is_polygon"].sum()):
        notes.append(f"{pluralise(polygon_count, 'polygon')} or oriented boxes became the boxes around them.")
        points = values.list.slice(1, count // 2 * 2)
        xs, ys = points.list.gather_every(2), points.list.gather_every(2, 1)
        extremes = [xs.list.min(), ys.list.min(), xs.list.max(), ys.list.max(), points.list.max()]
        lines = lines.with_columns(
            pl.when("is_polygon").then(extreme).otherwise(name).alias(name)
            for extreme, name in zip(extremes, [*BOX_COLUMNS, "largest"], strict=True)
        )
    is_valid = pl.col("is_valid") & (pl.col("largest") <= base.MAX_SHARE) & values.list.sum().is_finite()
    bad_lines = lines.filter(~(is_valid & pl.col("number").is_not_null()).fill_null(False)).unique("file", keep="first")
    cause = f"{base.DAMAGED}: '{{}}' is not 'class x y width height', or a polygon, in shares of the photo"
    damaged = bad_lines.select("file", "name", reason=pl.format(cause, pl.col("line").str.head(60)))
    objects = lines.join(damaged, on="file", how="anti", maintain_order="left")
    objects = objects.select("file", "name", "number", base.LABEL_SOURCE, pl.col(BOX_COLUMNS).clip(0, 1))
    empty = texts.join(lines, on="file", how="anti").drop("line")
    return pl.concat([objects, damaged, empty], how="diagonal"), notes


def _has_visibility_flags(values: pl.Series) -> bool:
    """Return whether the lines hold a box and keypoints, judging by every third value after the box being 0, 1 or 2."""
    lengths = values.list.len()
    if values.is_empty() or not ((lengths > 5) & (lengths % 3 == 2)).all():
        return False
    return bool(values.list.gather_every(3, 7).explode().is_in([0.0, 1.0, 2.0]).all())


def _with_class_names(rows: pl.DataFrame, names: dict[str, dict[int, str]]) -> tuple[pl.DataFrame, list[str]]:
    """Replace `number` by the label. A folder of labels takes the names in and above it, or else those anywhere."""
    rows = rows.with_columns(folder=parent_folder(pl.col("file")))
    names_files_by_folder = defaultdict(list)
    for file in names:
        names_files_by_folder[Path(file).parent].append(file)
    groups: dict[tuple[str, ...], int] = {}
    group_by_folder = {}
    for folder in rows["folder"].unique(maintain_order=True):
        above = [file for path in (Path(folder), *Path(folder).parents) for file in names_files_by_folder.get(path, ())]
        group_by_folder[folder] = groups.setdefault(tuple(above), len(groups))
    parts = rows.with_columns(pl.col("folder").replace_strict(group_by_folder)).partition_by("folder")
    named, notes = [], []
    for names_files, part in zip(groups, parts, strict=True):
        numbers = set(part["number"].drop_nulls().unique())
        classes, note = yolo_config.name_classes(numbers, {file: names[file] for file in names_files} or names)
        labels = {number: classes.get(number, str(number)) for number in numbers}
        label = pl.col("number").replace_strict(labels, default=None, return_dtype=pl.String)
        named.append(part.with_columns(label.alias(base.LABEL)))
        notes += [note] if numbers else []
    return pl.concat(named).drop("folder", "number"), list(dict.fromkeys(notes))[:5]


YOLO = Format("YOLO", _find, _parse)

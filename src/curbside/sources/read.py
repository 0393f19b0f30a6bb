"""From anything that a user may give as a source to the list of its files. No photo is opened here."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import polars as pl
from PIL import Image

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list, pluralise
from curbside.images.decode import IMAGE_SUFFIXES, to_pixels
from curbside.names import match_field
from curbside.settings import Settings
from curbside.sources import arrays
from curbside.sources.archives import ARCHIVE_SUFFIXES, unpack
from curbside.sources.class_folders import with_manifests
from curbside.sources.columns import described, is_sign_benchmark
from curbside.sources.folders import NOT_A_PICTURE, folder_of, list_folder, with_layout, with_pattern
from curbside.sources.join import NO_ROW, join_table_to_photos, merge_repeats
from curbside.sources.photo_table import IS_USED, PACK_TABLE, URL, Source, concat_photo_tables
from curbside.sources.tables import TABLE_SUFFIXES, as_text, read_table
from curbside.storage import fingerprint

if TYPE_CHECKING:
    import pandas as pd

Pixels: TypeAlias = np.ndarray | Image.Image | bytes | Iterable[np.ndarray | Image.Image | bytes]
Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
SourceLike: TypeAlias = "Paths | pl.DataFrame | pd.DataFrame | Pixels | tuple[Pixels, Any]"
_SURELY_TABLES = set(TABLE_SUFFIXES) - {".txt", ".json"}
_DATABASE = r"\s*[A-Za-z][\w+]+://"


def merge_file_arguments(sources: Sequence[SourceLike]) -> list[SourceLike]:
    """Each run of picture files as one source, since a shell's `*.jpg` may give thousands."""

    def is_picture_file(source: SourceLike) -> bool:
        return (
            isinstance(source, str | os.PathLike)
            and os.fspath(source).lower().endswith(IMAGE_SUFFIXES)
            and os.path.isfile(source)
        )

    runs = [(pictures, list(run)) for pictures, run in groupby(map(_plain, sources), is_picture_file)]
    return [
        source
        for pictures, run in runs
        for source in ([[os.path.abspath(own) for own in run]] if pictures and run[1:] else run)
    ]


def read_source(source: SourceLike, settings: Settings, store: Path) -> Source:
    """List a source's files. Archives and arrays become files under `store` first."""
    source = _plain(source)
    if isinstance(source, str) and re.match(URL, source):
        location, files = source, concat_photo_tables(pl.DataFrame({"path": [source]}))
        notes: list[str] = []
    elif isinstance(source, str) and re.match(_DATABASE, source):
        from curbside.catalog.servers import query_table

        name, table = query_table(source, settings.query)
        location = f"Query {fingerprint(settings.query)} of {name}"
        files, notes = join_table_to_photos(as_text(table), "the query", photo_folder(settings, Path.cwd()), settings)
    elif isinstance(source, str | os.PathLike):
        location = os.path.abspath(os.path.expanduser(source))
        files, notes = _read_path(Path(location), settings, store)
    elif isinstance(source, tuple) or arrays.is_pixels(source):
        files, notes = _read_arrays(source, store), []
        location = files.select(folder_of(pl.col("path").first())).item()
    elif isinstance(source, list) and all(isinstance(path, str | os.PathLike) for path in source):
        base = photo_folder(settings, Path.cwd())
        paths = [
            path if re.match(URL, path) else os.path.abspath(os.path.join(base, os.path.expanduser(path)))
            for path in map(os.fspath, source)
        ]
        location = f"Files {fingerprint(paths)}"
        files, notes = concat_photo_tables(pl.Series("path", paths, pl.String).to_frame()), []
    else:
        table = as_table(source)
        files, notes = join_table_to_photos(table, "the DataFrame", photo_folder(settings, Path.cwd()), settings)
        location = f"DataFrame {fingerprint(files['path'].to_list())}"
    if files.filter(pl.col("status") != "skipped").is_empty():
        raise SourceError(f"{location} holds no photos. Their names must end in one of: {' '.join(IMAGE_SUFFIXES)}")
    if orphans := files.filter(pl.col("reason") == NO_ROW)["path"].to_list():
        notes.append(f"The table has no row for {pluralise(len(orphans), 'photo')}: {abbreviate_list(orphans, 3)}.")
    if settings.pattern:
        extracted = with_pattern(files.select("path", "status"), settings.pattern)
        files = files.with_columns(column for column in extracted if column.name not in files.columns)
    return Source(location, with_manifests(with_layout(files, ids_are_classes=settings.label == "folder")), notes)


def _plain(source: Any) -> Any:
    """Pictures in memory as arrays; and a column, an iterator or a pattern with `*` as a list."""
    if isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], str | os.PathLike):
        return _plain(source[0]), source[1]
    if isinstance(source, str) and "*" in source and not re.match(_DATABASE, source) and not os.path.exists(source):
        return sorted(filter(os.path.isfile, glob.glob(os.path.expanduser(source), recursive=True))) or source
    if isinstance(source, Image.Image | bytes):
        source = [source]
    if isinstance(source, list | tuple | set | Iterator) or type(source).__name__ == "Series":
        items = sorted(source) if isinstance(source, set) else source
        return [to_pixels(item) if isinstance(item, Image.Image | bytes) else item for item in items]
    return source


def _read_path(path: Path, settings: Settings, store: Path) -> tuple[pl.DataFrame, list[str]]:
    name = path.name.lower()
    if not path.exists():
        raise SourceError(f"{path} doesn't exist.")
    if path.is_dir():
        return _read_folder(path, settings)
    if name.endswith(ARCHIVE_SUFFIXES):
        return _read_folder(unpack(path, store / "archives"), settings)
    if name == PACK_TABLE:
        photos, _ = join_table_to_photos(read_table(path), str(path), path.parent, Settings(path_column="path"))
        return photos.with_columns(cropped=True), []
    if name.endswith(TABLE_SUFFIXES):
        return join_table_to_photos(read_table(path), str(path), photo_folder(settings, path.parent), settings)
    return concat_photo_tables(pl.DataFrame({"path": [str(path)]})), []


def photo_folder(settings: Settings, default: Path) -> Path:
    folder = Path(os.path.abspath(os.path.expanduser(settings.photos))) if settings.photos else default
    if not folder.is_dir():
        raise SourceError(f"--photos: {folder} is not a folder.")
    return folder


def _read_folder(folder: Path, settings: Settings) -> tuple[pl.DataFrame, list[str]]:
    if (folder / PACK_TABLE).is_file():
        return _read_path(folder / PACK_TABLE, settings, folder)
    files = list_folder(folder)
    parts, notes, used_tables = [], [], []
    for path, table in _tables_inside(files, settings.label):
        photos, table_notes = join_table_to_photos(table, str(path), path.parent, settings)
        # Kaggle's GTSRB keeps a table of the PPM files that it has replaced.
        if photos["path"].is_in(files.filter(IS_USED)["path"].implode()).any():
            parts.append(photos)
            notes += table_notes
            used_tables.append(str(path))
    if not parts:
        return files, []
    listed = concat_photo_tables(*parts)
    described_photos = merge_repeats(listed.filter(IS_USED, pl.col("reason").ne_missing(NO_ROW)), "path")
    others = files.filter(~pl.col("path").is_in([*described_photos["path"], *used_tables]))
    others = others.with_columns(reason=pl.when(IS_USED).then(pl.lit(NO_ROW)).otherwise("reason"))
    unmatched_rows = listed.filter(~IS_USED, pl.col("path").is_in(used_tables), pl.col("reason") != NOT_A_PICTURE)
    notes.insert(0, f"Fields come from {abbreviate_list([os.path.relpath(path, folder) for path in used_tables], 3)}.")
    return concat_photo_tables(described_photos, others, unmatched_rows).sort("path", maintain_order=True), notes


def _tables_inside(files: pl.DataFrame, label: str | None) -> list[tuple[Path, pl.DataFrame]]:
    """A benchmark's own tables, and the topmost ones that have the column which the user asked for.

    Any other table is left alone: it may as well hold old predictions as labels.
    """
    others = [Path(path) for path in files.filter(pl.col("reason") == NOT_A_PICTURE)["path"]]
    paths = [path for path in others if path.suffix.lower() in _SURELY_TABLES]
    top = min((len(path.parts) for path in paths), default=0)
    tables = []
    for path in paths:
        of_benchmark = path.name.lower().startswith("gt-") or path.name.lower() in ("train.csv", "test.csv")
        if of_benchmark or (label and len(path.parts) == top):
            try:
                table = read_table(path)
            except SourceError:
                if label and len(paths) == 1:
                    raise
                continue
            if is_sign_benchmark(table) or (
                label and any(match_field(name, table.columns) for name in (label, re.split("[+:/]", label)[0]))
            ):
                tables.append((path, table))
    return tables


def _read_arrays(source: Any, store: Path) -> pl.DataFrame:
    images, labels = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
    if not arrays.is_pixels(images) or not len(images):
        raise SourceError("Give arrays as `images` or `(images, labels)`, with at least one image.")
    pictures = arrays.to_image_list(images)
    fields = pl.DataFrame() if labels is None else described(_fields_of(labels))
    if labels is not None and len(fields) != len(pictures):
        raise SourceError(f"There are {pluralise(len(pictures), 'image')} and {pluralise(len(fields), 'label')}.")
    return concat_photo_tables(pl.DataFrame([pl.Series("path", arrays.store(pictures, store / "arrays")), *fields]))


def _fields_of(labels: Sequence[Any] | Any) -> pl.DataFrame:
    if hasattr(labels, "columns") or isinstance(labels, dict):
        return as_table(labels)
    values = np.asarray(labels, dtype=object)
    if values.size != len(values):
        raise SourceError(
            f"Labels of shape {values.shape} aren't one to an image. For one-hot rows, pass `labels.argmax(1)`."
        )
    return as_text(pl.DataFrame({"label": pl.Series(values.ravel().tolist(), strict=False)}))


def as_table(frame: Any) -> pl.DataFrame:
    if type(frame).__module__.startswith("pandas") and hasattr(frame, "columns"):
        frame = frame.reset_index() if any(frame.index.names) else frame
        # Object columns may hold Paths or mixed types, which Arrow refuses.
        cells = frame.astype(object).where(frame.notna(), None)
        frame = {
            str(name): [os.fspath(cell) if isinstance(cell, os.PathLike) else cell for cell in cells[name]]
            for name in cells
        }
    if not isinstance(frame, pl.DataFrame | dict):
        raise SourceError(
            f"A {type(frame).__name__} is not a source. Give paths, pictures, a DataFrame, or `(images, labels)`."
        )
    return as_text(pl.DataFrame(frame, strict=False))

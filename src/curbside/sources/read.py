"""`read_source` lists the files of anything that a user may give as a source. It opens no photo.

To support a new input format, write a class in `readers/` that follows the `Reader` protocol, and add it to `READERS`.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import polars as pl
from PIL import Image

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list, pluralise
from curbside.images.decode import IMAGE_SUFFIXES, to_pixels
from curbside.settings import Settings
from curbside.sources.archives import ARCHIVE_SUFFIXES, unpack
from curbside.sources.class_folders import apply_manifests
from curbside.sources.folders import with_folder_roles, with_pattern_fields
from curbside.sources.join import NO_ROW
from curbside.sources.photo_table import URL_PATTERN, Source
from curbside.sources.readers.annotations import ANNOTATION_READERS
from curbside.sources.readers.array import ArrayReader
from curbside.sources.readers.base import Reader, ReadRequest
from curbside.sources.readers.containers import CONTAINER_READERS
from curbside.sources.readers.files import PathListReader, PhotoFileReader, UrlReader
from curbside.sources.readers.folder import FolderReader
from curbside.sources.readers.table import DATABASE_URL, DatabaseReader, DataFrameReader, PackReader, TableFileReader
from curbside.storage import absolute_path

if TYPE_CHECKING:
    import pandas as pd

Pixels: TypeAlias = np.ndarray | Image.Image | bytes | Iterable[np.ndarray | Image.Image | bytes]
Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
SourceLike: TypeAlias = "Paths | pl.DataFrame | pd.DataFrame | Pixels | tuple[Pixels, Any]"


class ArchiveReader:
    """Unpacks a zip or tar archive into the workspace, and passes the folder to the other readers."""

    def recognises(self, request: ReadRequest) -> bool:
        return request.is_file_ending_in(ARCHIVE_SUFFIXES)

    def read(self, request: ReadRequest) -> Source:
        folder = unpack(request.source, request.workspace / "archives")
        return replace(_read_with_first_match(replace(request, source=folder)), location=str(request.source))


# The first reader that recognises a source reads it, so each specific format comes before the more general ones.
READERS: tuple[Reader, ...] = (
    UrlReader(),
    DatabaseReader(),
    PackReader(),
    *ANNOTATION_READERS,
    *CONTAINER_READERS,
    FolderReader(),  # This accepts every folder.
    ArchiveReader(),
    TableFileReader(),
    PhotoFileReader(),  # This accepts every file.
    ArrayReader(),
    PathListReader(),
    DataFrameReader(),  # This accepts everything else, and refuses what isn't a table.
)


def read_source(source: SourceLike, settings: Settings, workspace: Path) -> Source:
    """List a source's files, with the classes, split and fields that its folders and tables give them.

    Archives are unpacked, and arrays are written as files, under the folder `workspace`.
    """
    listed = _read_with_first_match(ReadRequest(_resolve_path(_normalise(source)), settings, workspace))
    files, notes = listed.files, list(listed.notes)
    if files.filter(pl.col("status") != "skipped").is_empty():
        raise SourceError(
            f"{listed.location} holds no photos. Their names must end in one of: {' '.join(IMAGE_SUFFIXES)}"
        )
    if unmatched := files.filter(reason=NO_ROW)["path"].to_list():
        notes.append(f"The table has no row for {pluralise(len(unmatched), 'photo')}: {abbreviate_list(unmatched, 3)}.")
    if settings.pattern:
        # A field of the user's table takes precedence over a pattern's field of the same name.
        extracted = with_pattern_fields(files.select("path", "status"), settings.pattern)
        files = files.with_columns(column for column in extracted if column.name not in files.columns)
    files = with_folder_roles(files, ids_are_classes=settings.label == "folder")
    return replace(listed, files=apply_manifests(files), notes=notes)


def merge_file_arguments(sources: Sequence[SourceLike]) -> list[SourceLike]:
    """Merge consecutive photo files into one source, because a shell may expand `*.jpg` to thousands of arguments."""
    merged: list[SourceLike] = []
    for are_photos, group in groupby(map(_normalise, sources), _is_photo_file):
        arguments = list(group)
        if are_photos and len(arguments) > 1:
            merged.append([os.path.abspath(path) for path in arguments])
        else:
            merged.extend(arguments)
    return merged


def _is_photo_file(source: SourceLike) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    return os.fspath(source).lower().endswith(IMAGE_SUFFIXES) and os.path.isfile(source)


def _read_with_first_match(request: ReadRequest) -> Source:
    return next(reader for reader in READERS if reader.recognises(request)).read(request)


def _normalise(source: Any) -> Any:
    """Turn images in memory into arrays, and turn a Series, a set, an iterator or a glob pattern into a list."""
    if isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], str | os.PathLike):
        images, labels = source
        return _normalise(images), labels
    if isinstance(source, str) and "*" in source and not re.match(DATABASE_URL, source) and not os.path.exists(source):
        return sorted(filter(os.path.isfile, glob.glob(os.path.expanduser(source), recursive=True))) or source
    if isinstance(source, Image.Image | bytes):
        source = [source]
    if isinstance(source, list | tuple | set | Iterator) or type(source).__name__ == "Series":
        items = sorted(source) if isinstance(source, set) else source
        return [to_pixels(item) if isinstance(item, Image.Image | bytes) else item for item in items]
    return source


def _resolve_path(source: Any) -> Any:
    """Turn the name of a local file or folder into an absolute `Path` that exists. Other sources are left alone."""
    is_url = isinstance(source, str) and (re.match(URL_PATTERN, source) or re.match(DATABASE_URL, source))
    if is_url or not isinstance(source, str | os.PathLike):
        return source
    path = absolute_path(source)
    if not path.exists():
        raise SourceError(f"{path} doesn't exist.")
    return path

"""`read_source` lists the files of anything that a user may give as a source. It opens no photo.

To support a new input format, write a class in `readers/` that follows the `Reader` protocol, and add it to `READERS`.
"""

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
from curbside.progress import SILENT, Progress
from curbside.settings import Settings
from curbside.sources.archives import ARCHIVE_SUFFIXES, unpack
from curbside.sources.class_folders import apply_manifests
from curbside.sources.cloud import Mirror, is_cloud_url, refuse_credentials
from curbside.sources.compact import with_literal_columns
from curbside.sources.folders import RoleReader, with_pattern_fields
from curbside.sources.join import NO_ROW
from curbside.sources.patterns import match_files
from curbside.sources.photo_table import URL_PATTERN, Source
from curbside.sources.readers.annotations.reader import AnnotationReader
from curbside.sources.readers.array import ArrayReader
from curbside.sources.readers.base import Reader, ReadRequest
from curbside.sources.readers.containers import CONTAINER_READERS, is_shard
from curbside.sources.readers.containers.img2dataset import without_shard_folders
from curbside.sources.readers.containers.shards import STORED_PATH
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
    *CONTAINER_READERS,
    AnnotationReader(),
    FolderReader(),  # This accepts every folder.
    ArchiveReader(),
    TableFileReader(),
    PhotoFileReader(),  # This accepts every file.
    ArrayReader(),
    PathListReader(),
    DataFrameReader(),  # This accepts everything else, and refuses what isn't a table.
)


def read_source(source: SourceLike, settings: Settings, workspace: Path, progress: Progress = SILENT) -> Source:
    """List a source's files, with the classes, split and fields that its folders and tables give them.

    Archives are unpacked, arrays are written as files, and cloud sources are mirrored under the folder `workspace`.
    """
    if not (is_cloud_url(source) or is_cloud_url(settings.photos)):
        return _read_local_source(source, settings, workspace, progress)
    mirror = Mirror(workspace / "downloads", settings.connections)
    if is_cloud_url(settings.photos):
        settings = replace(settings, photos=str(mirror.copy(str(settings.photos))))
    local = mirror.copy(str(source)) if is_cloud_url(source) else source
    listed = _read_local_source(local, settings, workspace, progress)
    listed = replace(listed, files=mirror.with_urls(listed.files), notes=[*listed.notes, *mirror.notes])
    if not is_cloud_url(source):
        return listed
    # A table's location is opened again for the types of a Parquet file's columns, which can't be done with a URL.
    is_text_table = os.path.isfile(listed.location) and not listed.location.lower().endswith(".parquet")
    return replace(listed, location=str(source).rstrip("/"), table=listed.table if is_text_table else None)


def _read_local_source(source: SourceLike, settings: Settings, workspace: Path, progress: Progress) -> Source:
    roles = RoleReader(ids_are_classes=settings.label == "folder")
    request = ReadRequest(_resolve_path(_normalise(source)), settings, workspace, roles, progress)
    listed = _read_with_first_match(request)
    files, notes = with_literal_columns(listed.files), list(listed.notes)
    listed = replace(listed, files=files)  # This frees the columns that became literals.
    refuse_credentials(files["path"])
    if (files["status"] == "skipped").all():
        raise SourceError(
            f"{listed.location} holds no photos. Their names must end in one of: {' '.join(IMAGE_SUFFIXES)}"
        )
    if len(unmatched := files["path"].filter(files["reason"] == NO_ROW)):
        examples = abbreviate_list(unmatched, 3)
        notes.append(f"The table has no row for {pluralise(len(unmatched), 'photo')}: {examples}.")
    if settings.pattern:
        # A field of the user's table takes precedence over a pattern's field of the same name.
        extracted = with_pattern_fields(files.select("path", "status"), settings.pattern)
        files = files.with_columns(extracted.drop(files.columns, strict=False))
    files = apply_manifests(roles.with_roles(without_shard_folders(files)))
    if STORED_PATH in files.columns:  # Until here, a photo in a shard has gone by its original name.
        files = files.with_columns(path=STORED_PATH).drop(STORED_PATH)
    return replace(listed, files=files, notes=notes)


def merge_file_arguments(sources: Sequence[SourceLike]) -> list[SourceLike]:
    """Merge consecutive photos, or shards, into one source, because a shell may expand `*.jpg` to many arguments."""
    merged: list[SourceLike] = []
    for kind, group in groupby(map(_normalise, sources), _mergeable_kind):
        arguments = list(group)
        if kind and len(arguments) > 1:
            merged.append([os.path.abspath(path) for path in arguments])
        else:
            merged.extend(arguments)
    return merged


def _mergeable_kind(source: SourceLike) -> str | None:
    """Return `photo` for a photo's file, the suffix for a shard, and None for anything else."""
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):
        return None
    if os.fspath(source).lower().endswith(IMAGE_SUFFIXES):
        return "photo"
    return Path(source).suffix if is_shard(Path(source)) else None


def _read_with_first_match(request: ReadRequest) -> Source:
    return next(reader for reader in READERS if reader.recognises(request)).read(request)


def _normalise(source: Any) -> Any:
    """Turn images in memory into arrays, and turn a Series, a set, an iterator or a pattern into a list."""
    if isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], str | os.PathLike):
        images, labels = source
        return _normalise(images), labels
    is_pattern = isinstance(source, str) and re.search(r"\*|\{.*\}", source) and not re.match(DATABASE_URL, source)
    if is_pattern and not os.path.exists(os.path.expanduser(source)):
        return match_files(source) or source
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

"""The readers for photos that are named directly, by a URL, a path or a list of those."""

import os
import re
from pathlib import Path

import polars as pl

from curbside.sources.photo_table import URL_PATTERN, Source, concat_photo_tables
from curbside.sources.readers.base import ReadRequest, photo_folder
from curbside.storage import fingerprint


class UrlReader:
    """Reads the URL of one photo. The photo is downloaded later, by `with_downloads`."""

    def recognises(self, request: ReadRequest) -> bool:
        return isinstance(request.source, str) and re.match(URL_PATTERN, request.source) is not None

    def read(self, request: ReadRequest) -> Source:
        return _source_from_paths(request.source, [request.source])


class PhotoFileReader:
    """Reads any single file as a photo. If it isn't one, the scan reports that."""

    def recognises(self, request: ReadRequest) -> bool:
        return isinstance(request.source, Path)

    def read(self, request: ReadRequest) -> Source:
        return _source_from_paths(str(request.source), [str(request.source)])


class PathListReader:
    """Reads a list of photo paths and URLs."""

    def recognises(self, request: ReadRequest) -> bool:
        return isinstance(request.source, list) and all(isinstance(path, str | os.PathLike) for path in request.source)

    def read(self, request: ReadRequest) -> Source:
        folder = photo_folder(request.settings, Path.cwd())
        paths = [
            path if re.match(URL_PATTERN, path) else os.path.abspath(os.path.join(folder, os.path.expanduser(path)))
            for path in map(os.fspath, request.source)
        ]
        return _source_from_paths(f"Files {fingerprint(paths)}", paths)


def _source_from_paths(location: str, paths: list[str]) -> Source:
    return Source(location, concat_photo_tables(pl.Series("path", paths, pl.String).to_frame()))

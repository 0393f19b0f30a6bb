"""The readers for photos that are named directly, by a URL, a path or a list of those."""

import os
import re
from pathlib import Path

import polars as pl

from curbside.images.decode import IMAGE_SUFFIXES
from curbside.images.signature import inspect_photo
from curbside.sources.diagnosis import explain_unknown_file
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
    """Reads a single photo, and marks a file that has neither the name nor the contents of one as failed."""

    def recognises(self, request: ReadRequest) -> bool:
        return isinstance(request.source, Path)

    def read(self, request: ReadRequest) -> Source:
        file = str(request.source)
        # A photo may have any name, as a download or an upload often has, so its contents decide.
        if request.is_file_ending_in(IMAGE_SUFFIXES) or inspect_photo(file)[0][-1] is None:
            return _source_from_paths(file, [file])
        # Nothing is raised, so that one stray file doesn't stop `predict photos/*`.
        row = {"path": file, "status": "failed", "reason": explain_unknown_file(request.source)}
        return Source(file, concat_photo_tables(pl.DataFrame(row)))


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

"""The interface that every reader follows, and the request that it is given."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from curbside.errors import SourceError
from curbside.progress import SILENT, Progress
from curbside.settings import Settings
from curbside.sources.folders import RoleReader, list_folder
from curbside.sources.photo_table import Source
from curbside.storage import absolute_path


@dataclass(frozen=True)
class ReadRequest:
    """A source that is to be read. The same request is shown to each reader in turn.

    `source` is an absolute `Path` for a file or folder, a `str` for a URL, and otherwise an object in memory.
    A reader that must write photos as files puts them under `workspace`. One that needs the roles of the folders
    asks `roles`, so that `read_source` needn't infer them again.
    """

    source: Any
    settings: Settings
    workspace: Path
    roles: RoleReader
    progress: Progress = SILENT

    @cached_property
    def is_folder(self) -> bool:
        """Whether the source is a folder."""
        return isinstance(self.source, Path) and self.source.is_dir()

    @cached_property
    def listing(self) -> pl.DataFrame:
        """Every file below a folder, as `list_folder` gives them. The folder is listed once, for all readers."""
        return list_folder(self.source, self.progress)

    def is_file_ending_in(self, suffixes: str | tuple[str, ...]) -> bool:
        """Return whether the source is a file whose name, in lower case, ends in one of the suffixes."""
        return isinstance(self.source, Path) and not self.is_folder and self.source.name.lower().endswith(suffixes)


class Reader(Protocol):
    """Reads one input format into a photo table."""

    def recognises(self, request: ReadRequest) -> bool:
        """Return whether the source has this format, judging by its type, its name or its folder's listing."""

    def read(self, request: ReadRequest) -> Source:
        """List the source's files with their boxes and fields. `concat_photo_tables` fills in the other columns."""


def photo_folder(settings: Settings, default: Path) -> Path:
    """Return the folder that relative photo paths start from: `--photos` if it is given, and otherwise `default`."""
    folder = absolute_path(settings.photos) if settings.photos else default
    if not folder.is_dir():
        raise SourceError(f"--photos: {folder} is not a folder.")
    return folder

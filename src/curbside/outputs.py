"""Writes output files that people may edit afterwards, without ever losing an edit."""

import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

import polars as pl

from curbside.errors import WorkspaceError
from curbside.progress import Progress
from curbside.storage import atomic_write, file_sha256, fingerprint

# These are the ways to treat an existing output that a person has edited.
Edits = Literal["refuse", "back up", "discard"]
PARQUET_SUFFIX, JSON_LINES_SUFFIXES = ".parquet", (".jsonl", ".ndjson")


class OutputLog:
    """Keeps a checksum of each output in the workspace, which tells later whether a person has changed it."""

    def __init__(self, workspace: Path, progress: Progress) -> None:
        self._workspace, self._progress = workspace, progress

    def open(
        self, path: Path, header: bytes, edits: Edits = "refuse", keep: bool = False
    ) -> AbstractContextManager[BinaryIO]:
        """Check now, before any work is done, that a file may be replaced. Entering the result opens it for writing.

        A file that this workspace didn't write may be replaced only if its first lines contain `header`, as the
        command's own output does. With `keep`, an earlier output is backed up even if it hasn't been edited.
        """
        if path.exists() and path.stat().st_size:
            if not self._record_file(path).is_file():
                if header not in _first_lines(path, len(header.splitlines())):
                    raise WorkspaceError(f"{path} exists and holds something else. Choose another file, or remove it.")
            elif edits == "refuse" and not self._is_unedited(path):
                raise WorkspaceError(
                    f"{path} has been edited since Curbside wrote it. Choose another file, or add --overwrite."
                )
        return self._open_draft(path, edits == "discard", keep)

    @contextmanager
    def _open_draft(self, path: Path, overwrite: bool, keep: bool) -> Iterator[BinaryIO]:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The content waits in a file that has no name, so that a long run leaves no draft behind if it is killed.
        try:
            stream = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        except OSError as error:
            error.filename = str(path)
            raise
        with stream:
            yield stream
            stream.seek(0)
            with self.writing(path, overwrite, keep) as draft, draft.open("wb") as copy:
                shutil.copyfileobj(stream, copy)

    @contextmanager
    def writing(self, target: Path, overwrite: bool = False, keep: bool = False) -> Iterator[Path]:
        """Yield a draft path as `atomic_write` does, but keep a backup of a target that may hold edits."""
        with atomic_write(target) as draft:
            yield draft
            checksum = _checksum(draft)
            is_empty = target.is_file() and not target.stat().st_size
            if target.exists() and not (overwrite or is_empty or (not keep and self._is_unedited(target, checksum))):
                backups = (target.with_stem(f"{target.stem}.old-{number}") for number in itertools.count(1))
                backup = next(path for path in backups if not path.exists())
                target.rename(backup)
                cause = "holds an earlier run's rows" if keep else "may have been edited"
                self._progress.note(f"{target} {cause}, so it is kept as {backup.name}.")
        # Prediction needs no workspace that can be written to. Without the record, the next run keeps a backup.
        with suppress(OSError), atomic_write(self._record_file(target)) as record:
            record.write_text(checksum)

    def _is_unedited(self, path: Path, new_checksum: str | None = None) -> bool:
        """Return whether an output has the checksum recorded for it, or that of the content about to replace it."""
        record = self._record_file(path)
        return _checksum(path) in (new_checksum, record.read_text() if record.is_file() else None)

    def _record_file(self, path: Path) -> Path:
        """Return the file in the workspace that holds an output's checksum."""
        # Paths inside the workspace are relative, so that it can be moved.
        name = os.path.abspath(path).removeprefix(str(self._workspace))
        return self._workspace / "checksums" / fingerprint(name)


def _first_lines(path: Path, count: int) -> bytes:
    """Return the first lines of a file. For a table in Parquet or JSON Lines, return the header of a CSV of it."""
    with path.open("rb") as stream:
        with suppress(pl.exceptions.PolarsError, ValueError, TypeError):
            if path.suffix.lower() == PARQUET_SUFFIX:
                return ",".join(pl.read_parquet_schema(stream)).encode()
            if path.suffix.lower() in JSON_LINES_SUFFIXES:
                return ",".join(json.loads(stream.readline(2**24))).encode()
        stream.seek(0)
        return b"".join(stream.readline(2**16) for _ in range(count))


def _checksum(path: Path) -> str:
    """Return a hash of a file's bytes, or of all the names and files in a folder."""
    if path.is_dir():
        return fingerprint([(entry.name, _checksum(entry)) for entry in sorted(path.iterdir())])
    return file_sha256(path)

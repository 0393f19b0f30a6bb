"""Unpacking zip and tar archives, which can neither write outside their folder nor grow without bound."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from curbside.errors import SourceError
from curbside.storage import atomic_write, fingerprint

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MAX_GROWTH = 100
ALWAYS_ALLOWED_BYTES = 2**28
_BLOCK = 4096  # the disk that even an empty member takes


def unpack(archive: Path, store: Path) -> Path:
    """The folder under `store` that holds the archive's files. An unchanged archive is unpacked once."""
    status = archive.stat()
    folder = store / fingerprint(str(archive), status.st_size, status.st_mtime_ns)
    contents = folder / (archive.name.partition(".")[0] or "archive")
    if not folder.is_dir():
        with atomic_write(folder) as draft:
            (draft / contents.name).mkdir(parents=True)
            try:
                extract(archive, draft / contents.name)
            except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, RuntimeError) as error:
                cause = str(error).splitlines()[0].rstrip(":")
                raise SourceError(f"{archive} is damaged, cut short or locked with a password ({cause}).") from error
    return contents


def extract(archive: Path, folder: Path) -> None:
    allowed = max(MAX_GROWTH * archive.stat().st_size, ALWAYS_ALLOWED_BYTES)
    for name, size, member in _members(archive):
        allowed -= size + _BLOCK
        if allowed < 0:
            raise SourceError(
                f"{archive} expands to over {MAX_GROWTH} times its size, which photos don't. "
                "If you trust it, unpack it yourself and give the folder."
            )
        inner = PureWindowsPath(name)  # reads both kinds of slash, and drive letters
        if inner.anchor or ".." in inner.parts:
            raise SourceError(f"{archive} holds {name!r}, which points outside it. Repack it with relative paths.")
        target = folder.joinpath(*inner.parts)
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            if member:
                shutil.copyfileobj(member, file)


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Name, size and bytes of each file. A symbolic link has no bytes, and so is reported as an empty file."""
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.filename.endswith(("/", "\\")):
                    with zipped.open(info) as member:
                        yield info.filename, info.file_size, member
        return
    with tarfile.open(archive) as tarred:
        for entry in tarred:
            if entry.islnk():  # how tar stores the second name of a hard-linked file
                yield entry.name, tarred.getmember(entry.linkname).size, tarred.extractfile(entry)
            elif not entry.isdir():
                yield entry.name, entry.size, tarred.extractfile(entry) if entry.isfile() else None

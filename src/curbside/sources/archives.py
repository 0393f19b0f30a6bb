"""Safe unpacking of zip and tar archives: an archive can neither write outside its folder nor grow without bound."""

import lzma
import posixpath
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
MAX_EXPANSION_RATIO = 100
ALWAYS_ALLOWED_BYTES = 2**28
_BYTES_PER_MEMBER = 4096  # Even an empty member takes this much disk.


def unpack(archive: Path, parent: Path) -> Path:
    """Unpack an archive into a folder under `parent`, and return that folder. An unchanged archive is unpacked once."""
    status = archive.stat()
    folder = parent / fingerprint(str(archive), status.st_size, status.st_mtime_ns)
    name = archive.name.partition(".")[0] or "archive"
    if not folder.is_dir():
        with atomic_write(folder) as draft:
            (draft / name).mkdir(parents=True)
            try:
                extract(archive, draft / name)
            except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, RuntimeError) as error:
                cause = str(error).splitlines()[0].rstrip(":")
                raise SourceError(f"{archive} is damaged, cut short or locked with a password ({cause}).") from error
    return folder / name


def max_unpacked_bytes(file: Path) -> int:
    """Return the most bytes that an archive or a shard may expand to."""
    return max(MAX_EXPANSION_RATIO * file.stat().st_size, ALWAYS_ALLOWED_BYTES)


def extract(archive: Path, folder: Path) -> None:
    """Write an archive's files into `folder`. Raise `SourceError` if one points outside it, or they are too large."""
    remaining_bytes = max_unpacked_bytes(archive)
    for name, size, stream in _members(archive):
        remaining_bytes -= size + _BYTES_PER_MEMBER
        if remaining_bytes < 0:
            raise SourceError(
                f"{archive} expands to over {MAX_EXPANSION_RATIO} times its size, which photos don't. "
                "If you trust it, unpack it yourself and give the folder."
            )
        member_path = PureWindowsPath(name)  # This class understands both kinds of slash, and drive letters.
        if member_path.anchor or ".." in member_path.parts:
            raise SourceError(f"{archive} holds {name!r}, which points outside it. Repack it with relative paths.")
        target = folder.joinpath(*member_path.parts)
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            if stream:
                shutil.copyfileobj(stream, file)


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Yield each file's name, size and stream. A symbolic link in a tar has no stream, and becomes an empty file."""
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zip_file:
            for info in zip_file.infolist():
                if not info.filename.endswith(("/", "\\")):
                    with zip_file.open(info) as stream:
                        yield info.filename, info.file_size, stream
        return
    with tarfile.open(archive) as tar_file:
        # `TarFile` would search all its members for the target of each hard link.
        targets: dict[str, tarfile.TarInfo] = {}
        for entry in tar_file:
            # A hard link is how tar stores the second name of a file.
            target = targets.get(posixpath.normpath(entry.linkname)) if entry.islnk() else entry
            if target is None:
                raise tarfile.TarError(f"it lacks {entry.linkname}")
            targets[posixpath.normpath(entry.name)] = target
            if not target.isdir():
                yield entry.name, target.size, tar_file.extractfile(target) if target.isfile() else None

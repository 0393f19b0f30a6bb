"""Computes SHA-256 checksums of a model's files, without reading gigabytes of weights on every run."""

import re
from contextlib import suppress
from pathlib import Path

from curbside.storage import atomic_write, file_sha256, fingerprint

_MIN_BYTES_TO_CACHE = 2**24
_SHA256 = re.compile("[0-9a-f]{64}")


def checksum(file: Path) -> str:
    """Return the SHA-256 of a file's content. A large file is read once, and its checksum is cached on disk."""
    file = file.resolve()
    status = file.stat()
    if status.st_size < _MIN_BYTES_TO_CACHE:
        return file_sha256(file)
    if file.parent.name == "blobs" and _SHA256.fullmatch(file.name):  # The hub's cache names blobs by checksum.
        return file.name
    from huggingface_hub import constants

    # Copying tools can preserve the modification time, but not the inode's change time.
    key = fingerprint(str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    cache_file = Path(constants.HF_ASSETS_CACHE, "curbside", "checksums", key)
    with suppress(OSError, ValueError):
        digest = cache_file.read_text(encoding="ascii")
        if _SHA256.fullmatch(digest):
            return digest
    digest = file_sha256(file)
    with suppress(OSError), atomic_write(cache_file) as draft:  # A read-only home folder only costs time.
        draft.write_text(digest, encoding="ascii")
    return digest

"""SHA-256 checksums of a model's files, without reading gigabytes of weights on every run."""

import re
from contextlib import suppress
from pathlib import Path

from curbside.storage import atomic_write, file_sha256, fingerprint

_BYTES_WORTH_REMEMBERING = 2**24
_SHA256 = re.compile("[0-9a-f]{64}")


def checksum(file: Path) -> str:
    """The result depends only on the content, so a copy of a model has the checksums of its original."""
    file = file.resolve()
    status = file.stat()
    if status.st_size < _BYTES_WORTH_REMEMBERING:
        return file_sha256(file)
    if file.parent.name == "blobs" and _SHA256.fullmatch(file.name):  # the hub's cache names large files so
        return file.name
    from huggingface_hub import constants

    # Copying tools can preserve the modification time, but not the inode's change time.
    key = fingerprint(str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    record = Path(constants.HF_ASSETS_CACHE, "curbside", "checksums", key)
    with suppress(OSError, ValueError):
        if _SHA256.fullmatch(remembered := record.read_text(encoding="ascii")):
            return remembered
    digest = file_sha256(file)
    with suppress(OSError), atomic_write(record) as draft:  # a read-only home folder costs only time
        draft.write_text(digest, encoding="ascii")
    return digest

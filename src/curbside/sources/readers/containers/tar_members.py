"""A walk over the files of a tar shard that reads only their headers.

`tarfile` takes ten times as long for each member, which for small photos is as long as decoding them.
"""

import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedIOBase
from pathlib import Path

from curbside.errors import SourceError
from curbside.sources.archives import MAX_EXPANSION_RATIO, max_unpacked_bytes

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
MAX_MEMBER_BYTES = 2**28
_BLOCK = 512
_REGULAR_FILE, _HARD_LINK, _PAX_HEADER, _GNU_LONG_NAME = b"0\0", *b"1xL"


def walk_tar(file: Path) -> Iterator[tuple[str, Callable[[], bytes]]]:
    """Yield each regular file's name, and a function that reads it and is valid until the next file is yielded."""
    try:
        with file.open("rb") if file.suffix.lower() == ".tar" else gzip.open(file) as stream:
            yield from _walk(stream, max_unpacked_bytes(file))
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise SourceError(f"{file} can't be read as a shard: {error}.") from error


def _walk(stream: BufferedIOBase, max_bytes: int) -> Iterator[tuple[str, Callable[[], bytes]]]:
    offset, long_name = 0, None
    while (header := _read_exactly(stream, _BLOCK)) != bytes(_BLOCK):
        if header[257:262] != b"ustar" or not (size_text := header[124:136].strip(b"\0 ")).isdigit():
            raise ValueError("a member's header is damaged")
        size, kind = int(size_text, 8), header[156]
        offset += _BLOCK + size + -size % _BLOCK
        if size > MAX_MEMBER_BYTES or offset > max_bytes:
            raise ValueError(f"a member is over 256 MiB, or it expands to over {MAX_EXPANSION_RATIO} times its size")
        if kind == _GNU_LONG_NAME:
            long_name = stream.read(size).rstrip(b"\0")
        elif kind == _PAX_HEADER:
            record = re.search(rb"(?m)^\d+ path=(.*)$", stream.read(size))
            long_name = record[1] if record else None
        elif kind == _HARD_LINK:
            raise ValueError("it holds hard links. Pack it again with `tar --hard-dereference`")
        else:
            if kind in _REGULAR_FILE:
                yield (long_name or _header_name(header)).decode(errors="replace"), partial(stream.read, size)
            long_name = None
        stream.seek(offset)


def _header_name(header: bytes) -> bytes:
    """Return a member's name. The POSIX format, unlike GNU's, keeps the start of a long name in a second field."""
    name = header[:100].partition(b"\0")[0]
    has_prefix = header[262] == 0 and header[345] != 0
    return header[345:500].partition(b"\0")[0] + b"/" + name if has_prefix else name


def _read_exactly(stream: BufferedIOBase, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError("it is cut short")
    return data

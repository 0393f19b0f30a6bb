"""Decoding of the text in a user's files."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from curbside.errors import SettingsError, SourceError

MAX_TEXT_BYTES = 2**31
BLOCK_SIZE = 2**21  # A file is read about this many characters at a time.
_SEARCHED_CHARACTERS = 100_000
# Excel saves these. Other code pages need `--encoding`: with cp1250 among them, `España` is read as `Espańa`.
_DETECTED_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp1251"]


def read_text(path: Path, encoding: str | None, max_bytes: int = MAX_TEXT_BYTES) -> tuple[str, list[str]]:
    """Return a file's text, with every line ending as a newline, and a note on its encoding unless that is UTF-8."""
    blocks, notes = read_text_blocks(path, encoding, max_bytes)
    return "".join(blocks), notes


def read_text_blocks(
    path: Path, encoding: str | None, max_bytes: int = MAX_TEXT_BYTES
) -> tuple[Iterator[str], list[str]]:
    """Do as `read_text` does, but give the text as one or more blocks of whole lines."""
    if path.stat().st_size > max_bytes:
        raise SourceError(f"{path} is over {max_bytes >> 20:,} MiB. Save a table as Parquet, or add it in parts.")
    with _reading(path):
        encoding = encoding or _detect_encoding(_read_encoding_sample(path))
    blocks = _iter_blocks(path, encoding)
    first, notes = next(blocks), []
    if encoding != "utf_8":
        word = re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", first[:_SEARCHED_CHARACTERS])
        example = f" If {word[0]!r} is misspelled, name the right encoding with --encoding." if word else ""
        notes.append(f"{path.name} is read as {encoding}.{example}")
    return chain([first], blocks), notes


def decode_text(data: bytes, encoding: str | None) -> tuple[str, str]:
    """Return the text in `data` and its encoding, which is detected unless it is given. Raise `UnicodeError`."""
    encoding = encoding or _detect_encoding(data)
    with _decoding(encoding):
        return data.decode(encoding).removeprefix("\ufeff"), encoding


def _iter_blocks(path: Path, encoding: str) -> Iterator[str]:
    with _reading(path), _decoding(encoding), path.open("rb") as data, _open_text(data, encoding) as stream:
        yield (stream.read(BLOCK_SIZE) + stream.readline()).removeprefix("\ufeff")
        while block := stream.read(BLOCK_SIZE):
            yield block + stream.readline()


def _open_text(data: io.BufferedReader, encoding: str) -> io.TextIOWrapper:
    """Decode a stream as `bytes.decode` would, which takes UTF-16 with no byte order mark to be little-endian."""
    is_unmarked = not data.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(data, "utf_16_le" if is_unmarked and codecs.lookup(encoding).name == "utf-16" else encoding)


def _read_encoding_sample(path: Path) -> bytes:
    """Return the bytes by which a file's encoding is detected: its start if all of it is UTF-8, and otherwise all."""
    try:
        with path.open(encoding="utf_8", newline="") as stream:
            start = stream.read(BLOCK_SIZE)
            while stream.read(BLOCK_SIZE):
                pass
    except UnicodeError:
        return path.read_bytes()
    # UTF-16 without a byte order mark may be valid UTF-8 too, and half of one of its characters would hide it.
    data = start.encode()
    return path.read_bytes() if b"\0" in data else data


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise SourceError(f"{path} can't be read: {error}.") from error


@contextmanager
def _decoding(encoding: str) -> Iterator[None]:
    try:
        yield
    except LookupError as error:
        raise SettingsError(f"{encoding!r} is not a known encoding. Give --encoding one such as cp1250.") from error
    except UnicodeError as error:
        raise UnicodeError(f"it is not {encoding} text ({error}). Name another with --encoding") from error


def _detect_encoding(data: bytes) -> str:
    from charset_normalizer import from_bytes

    matches = from_bytes(data, steps=50, threshold=10, cp_isolation=_DETECTED_ENCODINGS)
    if not matches:
        raise UnicodeError("its encoding is unknown. Name it with --encoding, or save the file as UTF-8")
    # `matches.best()` also weighs letter frequencies, which in a table are those of file names instead of a language.
    # It misread some short Cyrillic files and some valid UTF-8, so the library's measure of garbling decides alone.
    return min(matches, key=lambda m: (m.encoding != "utf_8", m.chaos, _DETECTED_ENCODINGS.index(m.encoding))).encoding

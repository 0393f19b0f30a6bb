"""Decoding of the text in a user's files."""

import re
from pathlib import Path

from curbside.errors import SettingsError, SourceError

MAX_TEXT_BYTES = 2**31
_SEARCHED_CHARACTERS = 100_000
# Excel saves these. Other code pages need `--encoding`: with cp1250 among them, `España` is read as `Espańa`.
_DETECTED_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp1251"]


def read_text(path: Path, encoding: str | None, max_bytes: int = MAX_TEXT_BYTES) -> tuple[str, list[str]]:
    """Return a file's text, with every line ending as a newline, and a note on its encoding unless that is UTF-8."""
    if path.stat().st_size > max_bytes:
        raise SourceError(f"{path} is over {max_bytes >> 20:,} MiB. Save a table as Parquet, or add it in parts.")
    try:
        text, encoding = decode_text(path.read_bytes(), encoding)
    except UnicodeError as error:
        raise SourceError(f"{path} can't be read: {error}.") from error
    notes = []
    if encoding != "utf_8":
        word = re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", text[:_SEARCHED_CHARACTERS])
        example = f" If {word[0]!r} is misspelled, name the right encoding with --encoding." if word else ""
        notes.append(f"{path.name} is read as {encoding}.{example}")
    return re.sub(r"\r\n?", "\n", text), notes


def decode_text(data: bytes, encoding: str | None) -> tuple[str, str]:
    """Return the text in `data` and its encoding, which is detected unless it is given. Raise `UnicodeError`."""
    encoding = encoding or _detect_encoding(data)
    try:
        return data.decode(encoding).removeprefix("\ufeff"), encoding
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

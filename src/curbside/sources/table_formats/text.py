"""Decoding of a text file."""

import re
from pathlib import Path

from curbside.errors import SettingsError, SourceError

MAX_TEXT_BYTES = 2**31
_SEARCHED_CHARACTERS = 100_000
# Excel saves these. Other code pages need `--encoding`: with cp1250 among them, `España` is read as `Espańa`.
_DETECTED_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp1251"]


def read_text(path: Path, encoding: str | None) -> tuple[str, list[str]]:
    """Return a file's text, with every line ending as a newline, and a note on its encoding unless that is UTF-8."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise SourceError(f"{path} is over 2 GiB. Save it as Parquet, or add it in parts.")
    text, encoding = (_decode_as(path, encoding), encoding) if encoding else _detect_and_decode(path)
    notes = []
    if encoding != "utf_8":
        word = re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", text[:_SEARCHED_CHARACTERS])
        example = f" If {word[0]!r} is misspelled, name the right encoding with --encoding." if word else ""
        notes.append(f"{path.name} is read as {encoding}.{example}")
    return re.sub(r"\r\n?", "\n", text), notes


def _detect_and_decode(path: Path) -> tuple[str, str]:
    from charset_normalizer import from_bytes

    matches = from_bytes(path.read_bytes(), steps=50, threshold=10, cp_isolation=_DETECTED_ENCODINGS)
    if not matches:
        raise SourceError(f"The encoding of {path} is unknown. Name it with --encoding, or save it as 'CSV UTF-8'.")
    # `matches.best()` also weighs letter frequencies, which in a table are those of file names instead of a language.
    # It misread some short Cyrillic files and some valid UTF-8, so the library's measure of garbling decides alone.
    best = min(matches, key=lambda m: (m.encoding != "utf_8", m.chaos, _DETECTED_ENCODINGS.index(m.encoding)))
    return str(best), best.encoding


def _decode_as(path: Path, encoding: str) -> str:
    try:
        return path.read_bytes().decode(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise SettingsError(f"--encoding {encoding!r} is not a known encoding, such as utf-8 or cp1250.") from error
    except UnicodeError as error:
        raise SourceError(f"{path} is not {encoding} text: {error}. Name another with --encoding.") from error

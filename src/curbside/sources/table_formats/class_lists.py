"""Text files that name a class on each line, such as `classes.txt`."""

import re
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.sources.table_formats.cells import IMAGE_SUFFIX_PATTERN
from curbside.sources.table_formats.text import read_text

CLASS_LIST_FILE = r"(?i)(^|[/\\])((_?classes|labels|class_?names|predefined_classes)\.txt|[^/\\]*\.(names|labels))$"
_MAX_BYTES = 2**24


def read_class_list(file: Path, encoding: str | None) -> tuple[dict[int, str], list[str]]:
    """Return the name of each class number, and notes. A `labels.txt` that lists photos names no class.

    Lines are counted from 0, blank ones too, unless they number themselves as in `1: car`.
    """
    text, notes = read_text(file, encoding, _MAX_BYTES)
    if re.search(rf"(?i){IMAGE_SUFFIX_PATTERN}\b", text):
        return {}, []
    names = {number: line.strip() for number, line in enumerate(text.split("\n")) if line.strip()}
    matches = (re.fullmatch(r"(\d{1,9})[\s:,]+([^\s:,].*)", name) for name in names.values())
    numbered = {int(match[1]): match[2] for match in matches if match}
    is_counted = any(list(numbered) == list(range(first, first + len(names))) for first in (0, 1))
    # The numbers belong to the names in `1 Series`, `2 Series`, and in `1 axle`, `2 axles`, `3 axles`.
    shares_a_word = len({name.split()[0] for name in numbered.values()}) == 1
    has_repeats = len(set(numbered.values())) < len(numbered)
    may_be_names = all(re.match(r"[1-9]\d* \w", name) for name in names.values()) and (shares_a_word or has_repeats)
    return numbered if is_counted and not may_be_names else names, notes


def find_class_list(folders: Iterable[Path], encoding: str | None) -> tuple[dict[int, str] | None, list[str]]:
    """Return the names in the first list of classes that the folders hold, or None, and notes."""
    for folder in folders:
        files = [file for file in folder.glob("[!.]*") if re.search(CLASS_LIST_FILE, file.name) and file.is_file()]
        for file in sorted(files, key=lambda file: ("class" not in file.name.lower(), file.name)):
            names, notes = read_class_list(file, encoding)
            if names:
                return names, [f"{file} names the classes: {min(names)} is {names[min(names)]}.", *notes]
    return None, []


def name_class_numbers(numbers: pl.Series, names: dict[int, str], file: Path) -> pl.Series:
    """Replace a column of class numbers, as text, by their names. Raise `SourceError` if one in `file` has none."""
    by_number = {str(number): name for number, name in names.items()}
    if unnamed := set(numbers.drop_nulls().unique()) - by_number.keys():
        raise SourceError(
            f"{file}: {numbers.name!r} holds the class {min(unnamed)}, but only {len(names)} classes have names, "
            f"numbered from {min(names)}."
        )
    return numbers.replace(by_number)

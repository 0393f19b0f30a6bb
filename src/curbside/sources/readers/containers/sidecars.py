"""Parsing of the small files that describe a photo in a shard: KEY.cls, KEY.json and KEY.txt."""

import json
from pathlib import Path
from typing import Any

import polars as pl

from curbside.errors import SourceError
from curbside.sources.readers.containers.shards import replace_class_indices
from curbside.sources.tables import as_text

SIDECAR_SUFFIXES = ("cls", "txt", "json")
MAX_SIDECAR_BYTES = 2**20
MAX_FIELDS = 1000
_MAX_NAMED_DEPTH = 4  # Objects that are nested deeper stay as JSON text.
_CLASS_NAME_FILES = ("classnames.txt", "classes.txt")


def parse_sidecar(suffix: str, data: bytes, name: str) -> dict[str, str | None]:
    """Return the fields in a sidecar file, as text. `name` identifies the file in errors."""
    if len(data) > MAX_SIDECAR_BYTES:
        raise SourceError(f"{name} is over 1 MiB, which is too large to describe one photo.")
    if suffix != "json":
        return {"cls" if suffix == "cls" else "caption": data.decode(errors="replace").strip()}
    try:
        # Numbers are kept as they were written.
        value = json.loads(data, parse_int=str, parse_float=str, parse_constant=lambda _: None)
        return _flatten(value if isinstance(value, dict) else {"json": value}, "", _MAX_NAMED_DEPTH)
    except (ValueError, RecursionError) as error:
        raise SourceError(f"{name} is not valid JSON, or is nested too deeply.") from error


def _flatten(record: dict[str, Any], prefix: str, depth: int) -> dict[str, str | None]:
    fields: dict[str, str | None] = {}
    for name, value in record.items():
        if value is None or isinstance(value, str):
            fields[prefix + name] = value
        elif isinstance(value, dict) and depth > 1:
            fields |= _flatten(value, f"{prefix}{name}.", depth - 1)
        elif isinstance(value, list) and all(isinstance(item, str) for item in value):
            fields[prefix + name] = "|".join(value)
        else:
            fields[prefix + name] = json.dumps(value)
    return fields


def records_to_table(records: list[dict[str, str | None]], shard: Path) -> pl.DataFrame:
    """Return a table of text with a row for each record."""
    names = dict.fromkeys(name for record in records for name in record) or {"key": None}
    if len(names) > MAX_FIELDS:
        raise SourceError(f"The JSON files in {shard} have over {MAX_FIELDS:,} different fields.")
    try:
        return as_text(pl.DataFrame([pl.Series(name, [row.get(name) for row in records], pl.String) for name in names]))
    except UnicodeError as error:
        raise SourceError(f"A JSON file in {shard} holds an escape that is not a Unicode character.") from error


def with_class_names(samples: pl.DataFrame, shard: Path) -> tuple[pl.DataFrame, list[str]]:
    """Name the indices in `cls` after the lines of a list of classes in the shard's folder or the one above it."""
    if "cls" not in samples.columns:
        return samples, []
    candidates = (folder / name for folder in shard.parents[:2] for name in _CLASS_NAME_FILES)
    file = next(filter(Path.is_file, candidates), None)
    if file is None or not samples["cls"].str.contains(r"^-?\d+$").all():
        return samples.with_columns(replace_class_indices(samples["cls"], None, shard)), []
    names = [line.strip() for line in file.read_text("utf-8-sig", "replace").rstrip().splitlines()]
    note = f"Class names come from {file}, whose first line is class 0."
    return samples.with_columns(replace_class_indices(samples["cls"], names, shard)), [note]

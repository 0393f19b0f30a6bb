"""Parsing of the small files that describe a photo in a shard: KEY.cls, KEY.json and KEY.txt."""

import json
from pathlib import Path
from typing import Any

import polars as pl

from curbside.errors import SourceError
from curbside.sources.readers.containers.shards import INDEX, replace_class_indices
from curbside.sources.table_formats.nested import flatten_records

SIDECAR_SUFFIXES = ("cls", "txt", "json")
MAX_SIDECAR_BYTES = 2**20
_CLASS_NAME_FILES = ("classnames.txt", "classes.txt")


def parse_sidecar(suffix: str, data: bytes, name: str) -> dict[str, Any]:
    """Return the fields in a sidecar file. `name` identifies the file in errors."""
    if len(data) > MAX_SIDECAR_BYTES:
        raise SourceError(f"{name} is over 1 MiB, which is too large to describe one photo.")
    if suffix != "json":
        return {"cls" if suffix == "cls" else "caption": data.decode(errors="replace").strip()}
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise SourceError(f"{name} is not valid JSON, or is nested too deeply.") from error
    return value if isinstance(value, dict) else {"json": value}


def with_sidecar_fields(photos: pl.DataFrame, records: list[dict[str, Any]], shard: Path) -> pl.DataFrame:
    """Give each photo the fields of its record, and its `INDEX`. A record that lists boxes gives a row for each."""
    if not records:
        return photos.with_row_index(INDEX)
    fields = flatten_records((record | {INDEX: index} for index, record in enumerate(records)), str(shard))
    photos = photos.with_row_index(INDEX)[fields[INDEX].cast(pl.Int64)]
    return fields.drop(photos.columns, strict=False).with_columns(photos)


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

"""Parsing of the small files that describe a photo in a shard: KEY.cls, KEY.json and KEY.txt."""

import json
from pathlib import Path
from typing import Any

import polars as pl

from curbside.errors import SourceError
from curbside.sources.readers.containers.shards import INDEX
from curbside.sources.table_formats.nested import flatten_records
from curbside.sources.table_formats.text import decode_text

SIDECAR_SUFFIXES = ("cls", "txt", "json")
MAX_SIDECAR_BYTES = 2**20


def parse_sidecar(suffix: str, data: bytes, name: str, encoding: str | None = None) -> dict[str, Any]:
    """Return the fields in a sidecar file. `name` identifies the file in errors."""
    if len(data) > MAX_SIDECAR_BYTES:
        raise SourceError(f"{name} is over 1 MiB, which is too large to describe one photo.")
    try:
        text, _ = decode_text(data, encoding or "utf_8")
        if suffix != "json":
            return {"cls" if suffix == "cls" else "caption": text.strip()}
        value = json.loads(text)
    except UnicodeError as error:
        raise SourceError(f"{name} can't be read: {error}.") from error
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

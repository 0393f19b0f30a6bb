"""Finding the records in a JSON or JSON Lines file."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from curbside.errors import SourceError
from curbside.sources.folder_names import parse_split_name
from curbside.sources.table_formats.cells import SAMPLED_ROWS, names_photo
from curbside.sources.table_formats.class_lists import name_class_numbers
from curbside.sources.table_formats.headers import apply_header
from curbside.sources.table_formats.nested import MAX_DEPTH, flatten_records, holds_photo

_MAX_KEY_DEPTH = 8  # The records are looked for under at most this many keys.
_WHITESPACE = re.compile(r"\s*")


class _Candidate(NamedTuple):
    """A part of a document that can be read as records."""

    keys: tuple[str, ...]
    records: list[Any]
    key_field: str | None = None  # This names the field that holds the keys of an object whose values are the records.


def read_json(text: str, path: Path) -> tuple[pl.DataFrame, list[str]]:
    """Return the records of a JSON text as a table, and a note on where they were found."""
    documents = _parse_documents(text, path)
    first_two = list(islice(documents, 2))
    is_lines = len(first_two) > 1 or (path.suffix.lower() != ".json" and isinstance(first_two[0], dict))
    if is_lines:
        return flatten_records(map(_as_record, chain(first_two, documents)), str(path)), []
    keys, records, key_field = max(_find_candidates(first_two[0], ()), key=_rank, default=_Candidate((), first_two))
    table = flatten_records(map(_as_record, records), str(path))
    notes = [f"The records of {path.name} are those under {'.'.join(keys)!r}."] if keys else []
    if key_field:
        notes.append(f"The keys of the records in {path.name} are read as the field {key_field!r}.")
    if isinstance(records[0], list):
        table, header_notes = apply_header(table, path)
        notes += header_notes
    classes = first_two[0].get("classes") if isinstance(first_two[0], dict) else None
    if "label" in table.columns and classes and isinstance(classes, list):
        # FiftyOne's labels are positions in that list.
        labels, names = set(table["label"].drop_nulls()), dict(enumerate(classes))
        is_list_of_text = all(isinstance(name, str) for name in classes)
        if is_list_of_text and all(map(str.isdigit, labels)) and not labels <= set(classes):
            table = table.with_columns(name_class_numbers(table["label"], names, path))
            notes.append(f"The list 'classes' of {path.name} names the classes: 0 is {classes[0]}.")
    return table, notes


def _parse_documents(text: str, path: Path) -> Iterator[Any]:
    """Yield each of the JSON values that follow one another in a text."""
    decoder, position = json.JSONDecoder(), 0
    while (position := _WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            document, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise SourceError(f"{path}, line {error.lineno}, is not valid JSON: {error.msg}.") from error
        except RecursionError as error:
            raise SourceError(f"{path} is nested more than {MAX_DEPTH} levels deep.") from error
        except ValueError as error:
            raise SourceError(f"{path} holds a number with too many digits.") from error
        yield document


def _as_record(item: Any) -> dict[str, Any]:
    if isinstance(item, list):
        return {f"column_{number}": cell for number, cell in enumerate(item, 1)}
    return item if isinstance(item, dict) else {} if item is None else {"path": item}


def _rank(candidate: _Candidate) -> tuple[bool, int]:
    """Prefer records of which most name an image file, and then the most records."""
    sample = candidate.records[:SAMPLED_ROWS]
    with_photos = sum(holds_photo(record, _MAX_KEY_DEPTH, needs_suffix=True) for record in sample)
    return with_photos > len(sample) / 4, len(candidate.records)


def _find_candidates(value: Any, keys: tuple[str, ...]) -> Iterator[_Candidate]:
    """Yield every list or object within a value that can be read as records."""
    if isinstance(value, list) and value and (not keys or isinstance(value[0], dict | list) or names_photo(value[0])):
        yield _Candidate(keys, value)
    if not isinstance(value, dict) or not value or len(keys) >= _MAX_KEY_DEPTH:
        return
    if candidate := _as_columns(value, keys) or _as_groups(value, keys) or _as_keyed_records(value, keys):
        yield candidate
    elif _is_one_listing(value):
        yield _Candidate(keys, [value])
    else:
        for key, inner in value.items():
            yield from _find_candidates(inner, (*keys, key))


def _is_one_listing(value: dict[str, Any]) -> bool:
    """Return whether an object has text fields beside a plain list of photos, and no list of records."""
    lists = [items for items in value.values() if isinstance(items, list) and items]
    has_text = any(isinstance(item, str) for item in value.values())
    has_records = any(isinstance(items[0], dict) for items in lists)
    return has_text and not has_records and any(names_photo(items[0]) for items in lists)


def _as_columns(value: dict[str, Any], keys: tuple[str, ...]) -> _Candidate | None:
    """Read an object that holds a table's columns, as pandas writes it by default or with `orient="split"`."""
    names, rows = value.get("columns"), value.get("data")
    if isinstance(names, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        return _Candidate(keys, [dict(zip(map(str, names), row, strict=False)) for row in rows]) if rows else None
    columns = list(value.values())
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        # The inner keys are row numbers or file names only if the outer keys are the fields.
        index = list(columns[0])
        if len(columns) > 1 and index and all(key.isdigit() or names_photo(key) for key in index):
            index_field = "path" if names_photo(index[0]) else "index"
            records = [{index_field: row} | {name: column[row] for name, column in value.items()} for row in index]
            return _Candidate(keys, records)
    if all(isinstance(column, list) and column and len(column) == len(columns[0]) for column in columns):
        photo_columns = sum(holds_photo(column, 2) for column in columns)
        is_flat = not any(isinstance(column[0], dict) for column in columns)
        if is_flat and 0 < photo_columns < len(columns):
            return _Candidate(keys, [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)])
    return None


def _as_groups(value: dict[str, Any], keys: tuple[str, ...]) -> _Candidate | None:
    """Read an object with a list of photos or of similar records for each split, class or other group."""
    groups = {key: items for key, items in value.items() if isinstance(items, list) and items}
    splits = {key: items for key, items in groups.items() if parse_split_name(key)}
    # `train` alone is a class of vehicle.
    are_splits = len(splits) > 1
    groups = splits if are_splits else groups
    firsts = [items[0] for items in groups.values()]
    if len(groups) < 2 or names_photo(next(iter(groups))):
        return None
    are_paths = all(map(names_photo, firsts)) and all(isinstance(items, list) for items in value.values())
    are_alike = all(isinstance(first, dict) for first in firsts) and all(
        2 * len(first.keys() & firsts[0].keys()) > max(len(first), len(firsts[0])) for first in firsts
    )
    if not (are_splits or are_paths or (are_alike and all(holds_photo(items, 4) for items in groups.values()))):
        return None
    # Keys with long numbers in them are listing ids instead of classes.
    are_classes = are_paths and not any(re.search(r"\d{4}", key) for key in groups)
    field = "split" if are_splits else "label" if are_classes else "key"
    records = [{field: key} | _as_listed_record(item) for key, items in groups.items() for item in items]
    return _Candidate(keys, records, field)


def _as_listed_record(item: Any) -> dict[str, Any]:
    is_labelled_photo = isinstance(item, list) and len(item) == 2 and names_photo(item[0])
    return {"path": item[0], "label": item[1]} if is_labelled_photo else _as_record(item)


def _as_keyed_records(value: dict[str, Any], keys: tuple[str, ...]) -> _Candidate | None:
    """Read an object that maps each file name or id to its record or its label."""
    sample = dict(islice(value.items(), SAMPLED_ROWS))
    items = list(sample.values())
    are_ids = len(sample) > 1 and all(re.search(r"\d", key) for key in sample)
    if all(map(names_photo, sample)):
        field = "path"
    elif all(isinstance(item, dict) for item in items):
        are_alike = len(items) > 1 and all(item.keys() & items[0].keys() for item in items)
        are_containers = all(isinstance(inner, dict | list) for inner in items[0].values())
        if not are_ids and (not are_alike or are_containers or any(map(parse_split_name, sample))):
            return None
        field = "key" if "id" in items[0] else "id"
    elif are_ids and not any(isinstance(item, dict | list) for item in items):
        field = "id"
    else:
        return None
    value_field = "path" if field != "path" and names_photo(items[0]) else "label"
    return _Candidate(keys, [{field: key} | _as_fields(item, value_field) for key, item in value.items()], field)


def _as_fields(item: Any, name: str) -> dict[str, Any]:
    if isinstance(item, list) and (not item or isinstance(item[0], dict)):
        return {"objects": item}
    return item if isinstance(item, dict) else {name: item}

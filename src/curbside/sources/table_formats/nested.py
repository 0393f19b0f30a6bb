"""Flattening of nested records, from JSON or Parquet, into rows of text with dotted field names such as `car.kind`."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import polars as pl

from curbside.errors import SourceError
from curbside.sources.table_formats.cells import SAMPLED_ROWS, as_text, names_photo

MAX_DEPTH = 32
MAX_FIELDS = 2000
_BATCH_ROWS = 20_000  # Rows are held as Python objects only this many at a time.
_PHOTO_LIST_NAME = re.compile(r"(?i)image|img|photo|pic|media|gallery|file|attachment|thumb|asset|url|shot|frame")
_BOX_KEYS = frozenset(["bbox", "bboxes", "box", "boxes", "bndbox", "xmin", "x_min", "x1"])
_CREATE_ML_KEYS = frozenset(["label", "coordinates"])
_CLASS_KEYS = ("category_name", "class_name", "label", "labels", "category", "categories", "class", "classes")
_CLASS_KEYS_OF_LAST_RESORT = ("name", "category_id", "class_id")
# These name columns that exist only while a table is flattened.
_ROW_NUMBER, _OBJECT_CLASS = "\0row", "\0class"

Row = dict[str, str | None]


class _TooDeepError(Exception):
    """A value is nested more than `MAX_DEPTH` levels deep."""


def flatten_columns(table: pl.DataFrame, origin: str) -> pl.DataFrame:
    """Convert a typed table to text, with a column for each field of its structs. Nested bytes are left out."""
    schema = table.schema
    has_box_lists = any(name in _BOX_KEYS and _count_list_levels(dtype) > 1 for name, dtype in schema.items())
    nested = [name for name, dtype in schema.items() if _holds_structs(dtype) or (has_box_lists and dtype.is_nested())]
    if not nested or table.is_empty():
        return as_text(table)
    # A label of the whole photo goes along, because it is renamed if the photo's objects have labels too.
    nested += ["label"] if "label" in table.columns and "label" not in nested else []
    flat = flatten_records(table.select(nested).with_row_index(_ROW_NUMBER).iter_rows(named=True), origin)
    plain = as_text(table.drop(*nested, *flat.columns, strict=False))
    columns = [column.gather(flat[_ROW_NUMBER].cast(pl.Int64)) for column in plain] + flat.get_columns()
    positions = {name: position for position, name in enumerate(table.columns)}
    columns.sort(key=lambda column: positions.get(column.name, positions.get(column.name.split(".")[0], table.width)))
    return pl.DataFrame(columns).drop(_ROW_NUMBER)


def expand_objects_column(table: pl.DataFrame, origin: str) -> pl.DataFrame:
    """Return a row for each box if a table of text has Hugging Face's `objects` column, in JSON or Python syntax."""
    if "objects" not in table.columns or not table["objects"].str.contains(r"""^[\[{].*['"]bbox['"]""").any():
        return table

    def parse(cell: str) -> Any:
        try:
            return json.loads(cell) if '"bbox"' in cell else ast.literal_eval(cell)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError) as error:
            raise SourceError(f"{origin}: the cell {cell[:60]!r} of the column 'objects' is not JSON.") from error

    records = (row | {"objects": parse(row["objects"] or "{}")} for row in table.iter_rows(named=True))
    return flatten_records(records, origin)


def _count_list_levels(dtype: Any) -> int:
    return 1 + _count_list_levels(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else 0


def _holds_structs(dtype: Any) -> bool:
    return _holds_structs(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else isinstance(dtype, pl.Struct)


def flatten_records(records: Iterable[dict[str, Any]], origin: str) -> pl.DataFrame:
    """Return a table of text with a row for each record, or for each of the boxes or inner records that it lists."""
    rows = (row for record in records for row in _expand(record, "", 0))
    names: dict[str, None] = {}
    batches = []
    try:
        while batch := list(islice(rows, _BATCH_ROWS)):
            names |= {name: None for row in batch for name in row}
            if len(names) > MAX_FIELDS:
                raise SourceError(f"{origin} has over {MAX_FIELDS:,} different fields, so its records aren't a table.")
            batches.append(
                pl.DataFrame([pl.Series(name, [row.get(name) for row in batch], pl.String) for name in names])
            )
    except (_TooDeepError, RecursionError) as error:
        raise SourceError(f"{origin} is nested more than {MAX_DEPTH} levels deep.") from error
    except UnicodeError as error:
        raise SourceError(f"{origin} holds text that isn't valid Unicode: {error}.") from error
    if not names:
        raise SourceError(f"{origin} has no rows.")
    table = as_text(pl.concat(batches, how="diagonal"))
    if _OBJECT_CLASS in names:
        has_classes = table[_OBJECT_CLASS].count() > 0
        renames = {"label": "image_label", _OBJECT_CLASS: "label"}
        table = table.rename(renames, strict=False) if has_classes else table.drop(_OBJECT_CLASS)
    # An object that is null in some records leaves an empty column beside those of its fields.
    parents = {name.rpartition(".")[0] for name in names}
    return table.drop(name for name in parents.intersection(table.columns) if not table[name].count())


def _expand(record: dict[str, Any], prefix: str, depth: int) -> Iterator[Row]:
    """Yield a record's rows. Its own fields are repeated for each box or inner record in the first list of those."""
    if not _BOX_KEYS.isdisjoint(record) and (objects := _as_objects(record)):
        # The parallel lists of boxes and classes are fields of the record itself.
        record = {key: value for key, value in record.items() if key not in objects[0]} | {"objects": objects}
    for key, value in record.items():
        if not isinstance(value, dict | list):
            continue
        if (objects := _as_objects(value)) is not None:
            shared = _flatten_without(record, key, prefix, depth)
            for item in objects:
                fields = _flatten(item, f"{prefix}{key}.", depth + 1, {})
                names = (f"{prefix}{key}.{name}" for name in _CLASS_KEYS + _CLASS_KEYS_OF_LAST_RESORT)
                yield shared | fields | {_OBJECT_CLASS: next(filter(None, map(fields.get, names)), None)}
            if not objects:
                yield shared
            return
        if _is_list_of_objects(value) and _lists_inner_records(key, value):
            shared = _flatten_without(record, key, prefix, depth)
            yield from (shared | row for item in value for row in _expand(item, f"{prefix}{key}.", depth + 1))
            return
    yield _flatten(record, prefix, depth, {})


def _flatten_without(record: dict[str, Any], key: str, prefix: str, depth: int) -> Row:
    return _flatten({name: value for name, value in record.items() if name != key}, prefix, depth, {})


def _as_objects(value: Any) -> list[dict[str, Any]] | None:
    """Return the objects in a list of boxes, or in Hugging Face's parallel lists of them. Otherwise return None."""
    if _is_list_of_objects(value):
        has_box = not _BOX_KEYS.isdisjoint(value[0]) or value[0].keys() >= _CREATE_ML_KEYS
        return value if has_box and not holds_photo(value[0], 1) else None
    if not isinstance(value, dict):
        return None
    boxes = next((value[key] for key in value if key in _BOX_KEYS), None)
    if not isinstance(boxes, list) or not all(isinstance(box, list) for box in boxes):
        return None
    lists = {key: items for key, items in value.items() if isinstance(items, list) and len(items) == len(boxes)}
    return [dict(zip(lists, items, strict=True)) for items in zip(*lists.values(), strict=True)]


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _lists_inner_records(key: str, items: Any) -> bool:
    """Return whether a list holds records with photos of their own, as a dealer's `cars` does, instead of photos."""
    return not _PHOTO_LIST_NAME.search(key) and holds_photo(items, 4, needs_suffix=True)


def holds_photo(value: Any, depth: int, needs_suffix: bool = False) -> bool:
    """Return whether a photo is named within `depth` levels of a value. A URL may be required to name an image file."""
    if isinstance(value, dict | list):
        items = islice(value.values() if isinstance(value, dict) else value, SAMPLED_ROWS)
        return depth > 0 and any(holds_photo(item, depth - 1, needs_suffix) for item in items)
    return names_photo(value.replace("://", "") if needs_suffix and isinstance(value, str) else value)


def _flatten(record: dict[str, Any], prefix: str, depth: int, row: Row) -> Row:
    """Add a record's fields to `row` and return it. A list's values, or those of one field in it, are joined by |."""
    if depth > MAX_DEPTH:
        raise _TooDeepError
    for key, value in record.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict):
            _flatten(value, name + ".", depth + 1, row)
        elif _is_list_of_objects(value):
            items = [_flatten(item, name + ".", depth + 1, {}) for item in value]
            for field in islice({field: None for item in items for field in item}, MAX_FIELDS + 1):
                row[field] = "|".join(item.get(field) or "" for item in items)
        elif isinstance(value, list):
            row[name] = "|".join(_as_cell(item) or "" for item in value)
        elif not isinstance(value, bytes):
            row[name] = _as_cell(value)
    return row


def _as_cell(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return None if value != value else str(value).removesuffix(".0")  # Only NaN differs from itself.
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    return None if isinstance(value, bytes) else str(value)

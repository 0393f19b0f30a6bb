"""Reading of lists whose cells are separated by spaces: `path label`, `id label`, and Keras YOLO's lines of boxes."""

import re
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.out_of_core.text_columns import concat_contiguous
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.sources.table_formats.cells import IMAGE_SUFFIX_PATTERN, as_text, names_photo
from curbside.sources.table_formats.class_lists import find_class_list, name_class_numbers
from curbside.sources.table_formats.headers import apply_header
from curbside.storage import REMOTE_SCHEMES

# Each of these patterns captures a line's first cell and the rest. A path may hold spaces, so its suffix ends it.
_PHOTO = rf'"?([^\t"]*?{IMAGE_SUFFIX_PATTERN}(?:\?[^\s,;]*)?|(?:{REMOTE_SCHEMES})://[^\s,;|"]+)"?'
_PHOTO_LINE = rf"(?i)^{_PHOTO}(?:\s+([^\s,;|][^\t]*))?$"
_ID_LINE = r"^([^\s,;|]*\d[^\s,;|]*) +([^\t,;|]+)$"
_KERAS_BOX = r"(?:-?[\d.]+,){4}\d+"


def read_spaced_list(
    blocks: Iterable[str], first_lines: list[str], path: Path, encoding: str | None
) -> tuple[pl.DataFrame, list[str]] | None:
    """Return the table in a space-separated list and notes on it, or None if `first_lines` show another layout.

    `blocks` hold all of the lines, and are left unread in that case.
    """
    if not first_lines:
        return None
    has_header = len(first_lines) > 1 and re.fullmatch(r"[^\d\t,;|.]+", first_lines[0]) is not None
    header = first_lines[0].removeprefix("#").split() if has_header else []
    sample = pl.Series(first_lines[has_header:]).str.strip_chars()
    pattern = next((pattern for pattern in (_PHOTO_LINE, _ID_LINE) if _fits(sample, pattern)), None)
    if pattern is None or len(header) == 1:
        return None
    batches: list[pl.DataFrame] = []
    for block in blocks:
        lines = pl.Series([block]).str.split("\n").explode().str.strip_chars()
        lines = lines.filter(lines != "")[has_header and not batches :]
        batches.append(lines.str.extract_groups(pattern).struct.unnest())
        if len(unlike := lines.filter(batches[-1].to_series().is_null())):
            raise SourceError(f"{path}: the line {unlike[0][:80]!r} is not like the lines above it.")
    first, rest = concat_contiguous(batches)
    if rest.str.contains(r"^-?\d[^,]*(,[^,]*){4}").any():
        return _read_keras_boxes(first, rest.str.replace_all(r",\s+", ","), path, encoding)
    cells = pl.DataFrame({"first": first, "rest": rest})
    if len(header) > 2:
        other_cells = rest.str.replace_all(" +", " ").str.splitn(" ", len(header) - 1).struct.unnest()
        cells = other_cells.insert_column(0, first)
    elif rest.drop_nulls().str.contains(r"^-?[\d.]+( +-?[\d.]+)+$").all():
        raise SourceError(f"{path} has several numbers on each line and no header. Add a first row that names them.")
    if header:
        cells = pl.concat([pl.DataFrame([header], schema=cells.schema, orient="row"), cells])
    return apply_header(cells, path)


def _fits(lines: pl.Series, pattern: str) -> bool:
    """Return whether every line has a pattern's first cell, and some lines go on with text that isn't a photo."""
    first, rest = lines.str.extract_groups(pattern).struct.unnest()
    if first.has_nulls() or not rest.count() or any(map(names_photo, rest)):
        return False
    if pattern == _ID_LINE:
        return bool(first.is_unique().all())
    # A separator after a suffix shows a delimited table that has spaces in a cell.
    return not lines.str.contains(rf"(?i){IMAGE_SUFFIX_PATTERN}[,;|]").any()


def _read_keras_boxes(
    paths: pl.Series, boxes: pl.Series, path: Path, encoding: str | None
) -> tuple[pl.DataFrame, list[str]]:
    """Return a row for each `x1,y1,x2,y2,class` of a line. The class is a line number in a file beside the list."""
    table = pl.DataFrame({"path": paths, "box": boxes.str.extract_all(r"\S+")}).explode("box")
    if (malformed := table.filter(~pl.col("box").str.contains(f"^{_KERAS_BOX}$"))).height:
        raise SourceError(f"{path}: {malformed['box'][0]!r}, on the line of {malformed['path'][0]}, is not a box.")
    table = table.with_columns(pl.col("box").str.splitn(",", 5).struct.rename_fields([*BOX_COLUMNS, "label"]))
    table = table.unnest("box")
    names, notes = find_class_list([path.parent], encoding)
    note = f"{path.name} lists boxes as x1,y1,x2,y2,class."
    if names is None:
        return table, [f"{note} With no _classes.txt, classes are numbers."]
    return as_text(table.with_columns(name_class_numbers(table["label"], names, path))), [note, *notes]

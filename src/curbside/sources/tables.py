"""Reading of tables, in the forms in which people save them, into columns of text that stay as they were typed."""

import csv
import fnmatch
import io
import json
import os
import re
import zipfile
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from curbside.errors import SourceError
from curbside.images.decode import IMAGE_SUFFIXES
from curbside.storage import unescape_formulas

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".parquet", ".json", ".jsonl", ".ndjson")
IMAGE_SUFFIX_PATTERN = r"\.(?:" + "|".join(suffix[1:] for suffix in IMAGE_SUFFIXES) + ")"
# This matches a cell that ends in an image suffix, or that holds any URL, because a photo's URL needs no suffix.
PHOTO_CELL_PATTERN = rf"""(?i){IMAGE_SUFFIX_PATTERN}(\?\S*)?['"\]|;,\s]*$|^\W*https?://"""
MAX_TEXT_BYTES = 2**31
MAX_SHEET_CELLS = 50_000_000
_SNIFFED_ROWS = 100  # The separator and the header are inferred from this many rows.


def read_table(path: Path) -> pl.DataFrame:
    """Read a table file into columns of text. The suffix gives the format, and an unknown one means delimited text."""
    try:
        match path.suffix.lower():
            case ".parquet":
                return as_text(pl.read_parquet(path, glob=False))
            case ".json" | ".jsonl" | ".ndjson":
                return as_text(_read_json(path))
            case ".xlsx" | ".xls" | ".ods":
                return _apply_header(_read_sheet_cells(path), path)
            case _:
                return _apply_header(_read_delimited_cells(path), path)
    except (pl.exceptions.PolarsError, csv.Error, RecursionError, zipfile.BadZipFile) as error:
        raise SourceError(f"{path} can't be read as a table: {str(error).splitlines()[0]}") from error


def read_table_with_notes(path: Path, encoding: str | None = None) -> tuple[pl.DataFrame, list[str]]:
    """Return the table, and notes on how the file was interpreted."""
    return read_table(path), []


def read_names(path: Path) -> dict[str, str]:
    """Map each class to its display name, from a table whose first two columns hold those."""
    table = read_table(path)
    if table.width < 2:
        raise SourceError(f"{path} needs two columns: each class, and the name to show for it.")
    # The header is treated as a row too, in case the file has none.
    return {table.columns[0]: table.columns[1]} | dict(table[:, :2].drop_nulls().iter_rows())


def as_table(frame: Any) -> pl.DataFrame:
    """Convert a Polars or pandas DataFrame, or a dictionary of columns, to a Polars table of text."""
    if type(frame).__module__.startswith("pandas") and hasattr(frame, "columns"):
        frame = frame.reset_index() if any(frame.index.names) else frame
        # The cells are copied as Python objects, because Arrow refuses columns of Paths or of mixed types.
        cells = frame.astype(object).where(frame.notna(), None)
        frame = {
            str(name): [os.fspath(cell) if isinstance(cell, os.PathLike) else cell for cell in cells[name]]
            for name in cells
        }
    if not isinstance(frame, pl.DataFrame | dict):
        raise SourceError(
            f"A {type(frame).__name__} is not a source. Give paths, images, a DataFrame, or `(images, labels)`."
        )
    return as_text(pl.DataFrame(frame, strict=False))


def as_text(table: pl.DataFrame) -> pl.DataFrame:
    """Convert every cell to trimmed text, or to null if it is empty, and undo Curbside's escaping of formulas."""
    columns = (_column_as_text(column).str.strip_chars().replace("", None) for column in table)
    return pl.DataFrame([unescape_formulas(column) for column in columns])


def _column_as_text(column: pl.Series) -> pl.Series:
    """Cast a column to text. Lists of text are joined with `|`, and other nested values become JSON."""
    if column.dtype.is_float():
        # One missing value turns a column of whole numbers into floats, but the year 2014 must not become "2014.0".
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.List(pl.String):
        return column.list.join("|")
    if column.dtype.is_nested():
        # Polars encodes only structs as JSON, so each value is wrapped in one and unwrapped afterwards.
        wrapped = column.to_frame("value").to_struct(column.name).struct.json_encode()
        return wrapped.str.strip_prefix('{"value":').str.strip_suffix("}").replace("null", None)
    if column.dtype in (pl.Object, pl.Binary, pl.Duration):
        return pl.Series(column.name, [None if cell is None else str(cell) for cell in column], pl.String)
    return column.cast(pl.String)


def _read_text(path: Path) -> str:
    """Return the text of a UTF-8 or UTF-16 file, with every line ending as a newline."""
    from charset_normalizer import from_bytes

    if path.stat().st_size > MAX_TEXT_BYTES:
        raise SourceError(f"{path} is over 2 GiB. Save it as Parquet, or add it in parts.")
    # Only Unicode encodings can be recognised reliably. A wrongly guessed code page would change names silently.
    match = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16"], threshold=10).best()
    if match is None:
        raise SourceError(f"{path} is not Unicode text. Save it as 'CSV UTF-8' or as xlsx.")
    return re.sub(r"\r\n?", "\n", str(match))


def _read_json(path: Path) -> pl.DataFrame:
    """Read a JSON list of objects, or a file with one object on each line."""
    text = _read_text(path)
    if not text.strip():
        raise SourceError(f"{path} is empty.")
    is_list = text.lstrip().startswith("[")
    try:
        return (pl.read_json if is_list else pl.read_ndjson)(text.encode(), infer_schema_length=None)
    except pl.exceptions.PolarsError:
        # Polars doesn't say where a syntax error is, so the standard parser is run to find its line.
        for lines_before, document in enumerate([text] if is_list else text.split("\n")):
            try:
                json.loads(document.strip(" ") or "{}")
            except json.JSONDecodeError as error:
                raise SourceError(
                    f"{path}, line {lines_before + error.lineno}: {error.msg}. "
                    "Give a list of objects, or one on each line."
                ) from error
        raise


def _read_delimited_cells(path: Path) -> pl.DataFrame:
    """Return every cell of a delimited text file, including its header and any titles."""
    text = re.sub(r"\Asep=.\n", "", _read_text(path))  # Excel may name the separator in the first line.
    if not text.strip():
        return pl.DataFrame()
    separator, width = _infer_separator(text)
    if ' "' in text:
        # This removes the space in a hand-typed `a, "b"`. A quoted cell is matched whole, so its text isn't changed.
        text = re.sub(rf'(?m)(?:^|(?<={re.escape(separator)})) *("[^"]*+(?:""[^"]*+)*+")', r"\1", text)
    schema = {str(index): pl.String for index in range(width)}
    return pl.read_csv(text.encode(), has_header=False, separator=separator, schema=schema, missing_columns="insert")


def _infer_separator(text: str) -> tuple[str, int]:
    """Return the separator that cuts the first rows into the most consistent number of cells, and the widest row."""
    row_widths = {}
    for separator in "\t,;|":
        rows = islice(csv.reader(io.StringIO(text[: 2**20]), delimiter=separator), _SNIFFED_ROWS)
        row_widths[separator] = Counter(len(row) for row in rows if row)

    def consistency(separator: str) -> tuple[bool, int, int]:
        usual_width, row_count = row_widths[separator].most_common(1)[0]
        return usual_width > 1, row_count, usual_width

    best = max(row_widths, key=consistency)
    return best, max(row_widths[best])


def _read_sheet_cells(path: Path) -> pl.DataFrame:
    """Return every cell of a workbook's first sheet that names photos, or else of its longest sheet."""
    import fastexcel

    if zipfile.is_zipfile(path):
        _check_workbook_size(path)
    try:
        book = fastexcel.read_excel(path)
        sheets = [book.load_sheet(name, header_row=None, dtypes="string").to_polars() for name in book.sheet_names]
    except fastexcel.FastExcelError as error:
        raise SourceError(f"{path} can't be read as a spreadsheet: {str(error).splitlines()[0]}") from error
    with_photos = [sheet for sheet in sheets if any(column.str.contains(PHOTO_CELL_PATTERN).any() for column in sheet)]
    return with_photos[0] if with_photos else max(sheets, key=len)


def _check_workbook_size(path: Path) -> None:
    """Refuse a huge workbook, because fastexcel allocates a sheet's whole rectangle and aborts if it doesn't fit."""
    with zipfile.ZipFile(path) as book:
        if sum(member.file_size for member in book.infolist()) > MAX_TEXT_BYTES:
            raise SourceError(f"{path} expands to over 2 GiB. Save it as Parquet, or add it in parts.")
        for name in fnmatch.filter(book.namelist(), "xl/worksheets/*.xml"):
            with book.open(name) as sheet:
                last_cell = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', sheet.read(2**12))
            if last_cell is None:
                continue
            letters, row_count = last_cell[1], int(last_cell[2])
            column_count = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))
            if column_count * row_count > MAX_SHEET_CELLS:
                raise SourceError(
                    f"{path} has a sheet that reaches {letters.decode()}{row_count}, over {MAX_SHEET_CELLS:,} cells. "
                    "Delete the rows and columns past the table, or save it as CSV."
                )


def _apply_header(cells: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Return the rows below the header, with the columns named after it. Empty rows and columns are dropped.

    A table of one or two columns needs no header: its columns are then named `path` and `label`.
    """
    cells = as_text(cells).filter(pl.any_horizontal(False, pl.all().is_not_null()))
    if cells.is_empty():
        raise SourceError(f"{path} is empty.")
    cells = cells.select(column.name for column in cells if column.null_count() < len(cells))
    header, first_data_row = _find_header(cells.head(_SNIFFED_ROWS).rows())
    body = cells.slice(first_data_row)
    if header is None:
        if cells.width > 2:
            raise SourceError(f"{path} has no header. Add a first row that names the columns.")
        return body.rename(dict(zip(body.columns, ["path", "label"], strict=False)))
    if header[-1] is None and body[:, -1].null_count() > len(body) / 2:
        long_row = next(row for row in body.iter_rows() if row[-1] is not None)
        raise SourceError(
            f"{path}: the row starting {long_row[0]!r} has more cells than the header. "
            "Put quotes around text that holds the separator."
        )
    names = [name or f"column_{number}" for number, name in enumerate(header, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SourceError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    # The header recurs in a file that was made by concatenating several tables.
    is_header = pl.all_horizontal(
        pl.col(column).eq_missing(name) for column, name in zip(body.columns, header, strict=True)
    )
    return body.filter(~is_header).rename(dict(zip(body.columns, names, strict=True)))


def _find_header(rows: list[tuple[Any, ...]]) -> tuple[tuple[Any, ...] | None, int]:
    """Return the header among a table's first rows, or None if it has none, and the index of the first row of data."""
    cell_counts = [sum(cell is not None for cell in row) for row in rows]
    names_photo = [any(re.search(PHOTO_CELL_PATTERN, cell or "") for cell in row) for row in rows]
    candidates = range(names_photo.index(True) if any(names_photo) else len(rows))
    # A header may lack one name, such as that of a saved pandas index.
    min_cells = max(min(2, len(rows[0])), max(cell_counts) - 1)
    wide_enough = [index for index in candidates if cell_counts[index] >= min_cells]
    if not wide_enough and all(cell_counts[index] == 1 for index in candidates):
        return None, len(candidates)  # Any rows above the first photo are titles.
    if wide_enough and not any(names_photo):
        header_index = wide_enough[0]
    else:
        header_index = max(candidates, key=lambda index: (cell_counts[index], index))
    return rows[header_index], header_index + 1

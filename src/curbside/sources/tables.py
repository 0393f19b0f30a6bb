"""Reading a table as people save it, into columns of text that stay as typed."""

import csv
import fnmatch
import io
import json
import re
import zipfile
from collections import Counter
from itertools import islice
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.images.decode import IMAGE_SUFFIXES
from curbside.storage import unescape_formulas

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".parquet", ".json", ".jsonl", ".ndjson")
PICTURE_SUFFIX = r"\.(?:" + "|".join(suffix[1:] for suffix in IMAGE_SUFFIXES) + ")"
NAMES_A_PICTURE = rf"""(?i){PICTURE_SUFFIX}(\?\S*)?['"\]|;,\s]*$|^\W*https?://"""  # a URL needn't show its type
MAX_TEXT_BYTES, MAX_SHEET_CELLS = 2**31, 50_000_000
_HEAD_ROWS = 100


def read_table(path: Path) -> pl.DataFrame:
    try:
        match path.suffix.lower():
            case ".parquet":
                return as_text(pl.read_parquet(path, glob=False))
            case ".json" | ".jsonl" | ".ndjson":
                return as_text(_records(path))
            case ".xlsx" | ".xls" | ".ods":
                return _under_header(_sheet(path), path)
            case _:
                return _under_header(_delimited(path), path)
    except (pl.exceptions.PolarsError, csv.Error, RecursionError, zipfile.BadZipFile) as error:
        raise SourceError(f"{path} can't be read as a table: {str(error).splitlines()[0]}") from error


def as_text(table: pl.DataFrame) -> pl.DataFrame:
    """Every cell as trimmed text or null, and as it was before any guard against formulas."""
    columns = (_text_column(column).str.strip_chars().replace("", None) for column in table)
    return pl.DataFrame([unescape_formulas(column) for column in columns])


def _text_column(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        # One missing value makes floats of a column of whole numbers; 2014 is still not "2014.0".
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.List(pl.String):
        return column.list.join("|")
    if column.dtype.is_nested():
        wrapped = column.to_frame("value").to_struct(column.name).struct.json_encode()
        return wrapped.str.strip_prefix('{"value":').str.strip_suffix("}").replace("null", None)
    if column.dtype in (pl.Object, pl.Binary, pl.Duration):
        return pl.Series(column.name, [None if cell is None else str(cell) for cell in column], pl.String)
    return column.cast(pl.String)


def _text(path: Path) -> str:
    from charset_normalizer import from_bytes

    if path.stat().st_size > MAX_TEXT_BYTES:
        raise SourceError(f"{path} is over 2 GiB. Save it as Parquet, or add it in parts.")
    # Only Unicode says what it is. A guessed code page would change names silently.
    match = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16"], threshold=10).best()
    if match is None:
        raise SourceError(f"{path} is not Unicode text. Save it as 'CSV UTF-8' or as xlsx.")
    return re.sub(r"\r\n?", "\n", str(match))


def _records(path: Path) -> pl.DataFrame:
    """A JSON list of objects, or an object on each line."""
    if not (text := _text(path)).strip():
        raise SourceError(f"{path} is empty.")
    listed = text.lstrip().startswith("[")
    try:
        return (pl.read_json if listed else pl.read_ndjson)(text.encode(), infer_schema_length=None)
    except pl.exceptions.PolarsError:
        for line, part in enumerate([text] if listed else text.split("\n")):  # Polars doesn't say where
            try:
                json.loads(part.strip(" ") or "{}")
            except json.JSONDecodeError as error:
                raise SourceError(
                    f"{path}, line {line + error.lineno}: {error.msg}. Give a list of objects, or one on each line."
                ) from error
        raise


def _delimited(path: Path) -> pl.DataFrame:
    text = re.sub(r"\Asep=.\n", "", _text(path))  # Excel's hint line
    heads = {
        separator: [
            len(row) for row in islice(csv.reader(io.StringIO(text[: 2**20]), delimiter=separator), _HEAD_ROWS) if row
        ]
        for separator in "\t,;|"
    }
    if not text.strip():
        return pl.DataFrame()

    def steadiness(separator: str) -> tuple[bool, int, int]:
        width, rows = Counter(heads[separator]).most_common(1)[0]
        return width > 1, rows, width

    separator = max(heads, key=steadiness)
    if ' "' in text:  # This is `a, "b"`, as typed by hand. Each quoted cell is matched whole, so its own text stays.
        text = re.sub(rf'(?m)(?:^|(?<={re.escape(separator)})) *("[^"]*+(?:""[^"]*+)*+")', r"\1", text)
    schema = {str(index): pl.String for index in range(max(heads[separator]))}
    return pl.read_csv(text.encode(), has_header=False, separator=separator, schema=schema, missing_columns="insert")


def _sheet(path: Path) -> pl.DataFrame:
    """The first sheet that names pictures, or else the largest."""
    import fastexcel

    if zipfile.is_zipfile(path):
        _check_extent(path)
    try:
        book = fastexcel.read_excel(path)
        sheets = [book.load_sheet(name, header_row=None, dtypes="string").to_polars() for name in book.sheet_names]
    except fastexcel.FastExcelError as error:
        raise SourceError(f"{path} can't be read as a spreadsheet: {str(error).splitlines()[0]}") from error
    naming = [sheet for sheet in sheets if any(cells.str.contains(NAMES_A_PICTURE).any() for cells in sheet)]
    return naming[0] if naming else max(sheets, key=len)


def _check_extent(path: Path) -> None:
    """The reader holds a sheet's whole rectangle, and ends the process if that doesn't fit."""
    with zipfile.ZipFile(path) as book:
        if sum(part.file_size for part in book.infolist()) > MAX_TEXT_BYTES:
            raise SourceError(f"{path} expands to over 2 GiB. Save it as Parquet, or add it in parts.")
        for name in fnmatch.filter(book.namelist(), "xl/worksheets/*.xml"):
            with book.open(name) as sheet:
                corner = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', sheet.read(2**12))
            columns = sum((letter - 64) * 26**place for place, letter in enumerate(corner[1][::-1])) if corner else 0
            if corner and columns * int(corner[2]) > MAX_SHEET_CELLS:
                raise SourceError(
                    f"{path} has a sheet that reaches {(corner[1] + corner[2]).decode()}, over "
                    f"{MAX_SHEET_CELLS:,} cells. "
                    "Delete the rows and columns past the table, or save it as CSV."
                )


def _under_header(cells: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Find the header below any titles, and name the columns after it."""
    cells = as_text(cells).filter(pl.any_horizontal(False, pl.all().is_not_null()))
    if cells.is_empty():
        raise SourceError(f"{path} is empty.")
    cells = cells.select(column.name for column in cells if column.null_count() < len(cells))
    head = cells.head(_HEAD_ROWS).rows()
    filled = [sum(cell is not None for cell in row) for row in head]
    pictured = [at for at, row in enumerate(head) if any(re.search(NAMES_A_PICTURE, cell or "") for cell in row)]
    above = range(pictured[0] if pictured else len(head))
    # A header may lack one name, as that of a saved index.
    wide_enough = [at for at in above if filled[at] >= max(min(2, cells.width), max(filled) - 1)]
    if not above or (not wide_enough and max(filled[at] for at in above) == 1):
        if cells.width > 2:
            raise SourceError(f"{path} has no header. Add a first row that names the columns.")
        return cells.slice(len(above)).rename(dict(zip(cells.columns, ["path", "label"], strict=False)))
    start = wide_enough[0] if wide_enough and not pictured else max(above, key=lambda at: (filled[at], at))
    header, body = head[start], cells.slice(start + 1)
    if header[-1] is None and body[:, -1].null_count() > len(body) / 2:
        row = next(row for row in body.iter_rows() if row[-1] is not None)
        raise SourceError(
            f"{path}: the row starting {row[0]!r} has more cells than the header. "
            "Put quotes around text that holds the separator."
        )
    names = [name or f"column_{at + 1}" for at, name in enumerate(header)]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise SourceError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    repeats_header = pl.all_horizontal(
        pl.col(old).eq_missing(name) for old, name in zip(body.columns, header, strict=True)
    )
    return body.filter(~repeats_header).rename(dict(zip(body.columns, names, strict=True)))


def read_names(path: Path) -> dict[str, str]:
    """Display names from a table whose first two columns are the class and its name."""
    table = read_table(path)
    if table.width < 2:
        raise SourceError(f"{path} needs two columns: each class, and the name to show for it.")
    # The header is kept as a row, in case the file has none.
    return {table.columns[0]: table.columns[1]} | dict(table[:, :2].drop_nulls().iter_rows())

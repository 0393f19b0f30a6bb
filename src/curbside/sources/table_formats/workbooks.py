"""Reading of the sheet that holds the data in an Excel or OpenDocument workbook."""

import fnmatch
import re
import zipfile
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list
from curbside.names import normalise_name
from curbside.sources.table_formats.cells import IMAGE_SUFFIX_PATTERN, PHOTO_CELL_PATTERN
from curbside.sources.table_formats.text import MAX_TEXT_BYTES

MAX_SHEET_CELLS = 50_000_000
_NOTES_SHEET_NAME = r"notes?|readme|about|info|instructions?|cover|legend|help|sources?|links|references"
_MIN_URLS = 5  # Fewer URLs than this, with no image suffix, are taken for links in a note.


def read_sheet_cells(path: Path) -> tuple[pl.DataFrame, list[str]]:
    """Return every cell of the sheet that holds a workbook's data, and a note that names it if there are others."""
    import fastexcel

    if zipfile.is_zipfile(path):
        _check_workbook_size(path)
    try:
        book = fastexcel.read_excel(path)
        sheets = {
            name: book.load_sheet(name, header_row=None, dtypes="string").to_polars() for name in book.sheet_names
        }
    except fastexcel.FastExcelError as error:
        raise SourceError(f"{path} can't be read as a spreadsheet: {str(error).splitlines()[0]}") from error
    sheets = {name: cells for name, cells in sheets.items() if not cells.is_empty()}
    if len(sheets) < 2:
        return next(iter(sheets.values()), pl.DataFrame()), []
    sheet_name = _choose_sheet(sheets)
    others = abbreviate_list([repr(name) for name in sheets if name != sheet_name])
    return sheets[sheet_name], [f"The sheet {sheet_name!r} of {path.name} is read, and not {others}."]


def _choose_sheet(sheets: dict[str, pl.DataFrame]) -> str:
    """Return the name of the first sheet that lists photos, or else of the one with the most filled cells."""
    names = [name for name in sheets if not re.fullmatch(_NOTES_SHEET_NAME, normalise_name(name))] or list(sheets)
    photo_counts = {name: max(map(_count_listed_photos, sheets[name])) for name in names}
    if most_photos := max(photo_counts.values()):
        # A sheet with far fewer photos than another holds examples.
        return next(name for name in names if photo_counts[name] >= most_photos / 4)
    return max(names, key=lambda name: sum(column.count() for column in sheets[name]))


def _count_listed_photos(column: pl.Series) -> int:
    """Return the number of photos that a column lists, or 0 if it only mentions some among other text."""
    is_photo = column.drop_nulls().str.contains(PHOTO_CELL_PATTERN)
    count = int(is_photo.sum())
    if not count or count <= len(is_photo[is_photo.arg_max() :]) / 2:
        return 0
    return count if count >= _MIN_URLS or column.str.contains(f"(?i){IMAGE_SUFFIX_PATTERN}").any() else 0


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

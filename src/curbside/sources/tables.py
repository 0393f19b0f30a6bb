"""Reading of tables, in the forms in which people save them, into columns of text that stay as they were typed."""

import csv
import os
import zipfile
from pathlib import Path
from typing import Any

import polars as pl

from curbside.errors import SourceError
from curbside.sources.columns import describe_columns
from curbside.sources.table_formats.delimited import read_delimited
from curbside.sources.table_formats.headers import apply_header
from curbside.sources.table_formats.json_records import read_json
from curbside.sources.table_formats.nested import flatten_columns
from curbside.sources.table_formats.text import read_text_blocks
from curbside.sources.table_formats.workbooks import read_sheet_cells

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".xlsx", ".xls", ".ods", ".parquet", ".json", ".jsonl", ".ndjson")


def read_table(path: Path, encoding: str | None = None) -> pl.DataFrame:
    """Read a table file into columns of text. The suffix gives the format, and an unknown one means delimited text."""
    return _parse(path, encoding)[0]


def read_table_with_notes(path: Path, encoding: str | None = None) -> tuple[pl.DataFrame, list[str]]:
    """Return the table, and notes on how the file was interpreted. `encoding` is for text that isn't Unicode."""
    table, notes = _parse(path, encoding)
    return table, [*notes, *describe_columns(table, path.name)]


def _parse(path: Path, encoding: str | None) -> tuple[pl.DataFrame, list[str]]:
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            return flatten_columns(pl.read_parquet(path, glob=False), str(path)), []
        if suffix in (".xlsx", ".xls", ".ods"):
            cells, file_notes = read_sheet_cells(path)
            table, layout_notes = apply_header(cells, path)
        else:
            blocks, file_notes = read_text_blocks(path, encoding)
            if suffix not in (".json", ".jsonl", ".ndjson"):
                table, layout_notes = read_delimited(blocks, path, encoding)
            elif (text := "".join(blocks)).strip():
                table, layout_notes = read_json(text, path)
            else:
                raise SourceError(f"{path} is empty.")
        return table, [*file_notes, *layout_notes]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, csv.Error, zipfile.BadZipFile) as error:
        raise SourceError(f"{path} can't be read as a table: {str(error).splitlines()[0]}") from error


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
    return flatten_columns(pl.DataFrame(frame, strict=False), "the DataFrame")

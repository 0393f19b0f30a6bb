"""The readers for tables whose rows describe photos: files, packs, database queries and DataFrames."""

import re
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.out_of_core.queries import collect_column
from curbside.out_of_core.text_columns import fingerprint_column
from curbside.settings import Settings
from curbside.sources.compact import USED_PATHS
from curbside.sources.join import has_existing_photo, join_table_to_photos
from curbside.sources.label_fields import without_placeholder_labels
from curbside.sources.photo_table import MODEL_OUTPUT_COLUMNS, PACK_TABLE, Source
from curbside.sources.readers.base import ReadRequest, photo_folder
from curbside.sources.table_formats.cells import as_text
from curbside.sources.tables import TABLE_SUFFIXES, as_table, read_table, read_table_with_notes
from curbside.storage import fingerprint

DATABASE_URL = r"\s*[A-Za-z][\w+]+://"  # This matches any URL scheme, but not a drive letter.


class TableFileReader:
    """Reads a CSV, spreadsheet, Parquet or JSON file."""

    def recognises(self, request: ReadRequest) -> bool:
        return request.is_file_ending_in(TABLE_SUFFIXES)

    def read(self, request: ReadRequest) -> Source:
        file, settings = request.source, request.settings
        table, table_notes = read_table_with_notes(file, settings.encoding)
        files, notes = _join(table, str(file), file.parent, request)
        return Source(str(file), files, [*table_notes, *notes], table)


class PackReader:
    """Reads a pack, given as its folder or its table. A pack holds photos that triage has already cropped."""

    def recognises(self, request: ReadRequest) -> bool:
        if request.is_folder:
            return bool((request.source / PACK_TABLE).is_file())
        return isinstance(request.source, Path) and request.source.name.lower() == PACK_TABLE

    def read(self, request: ReadRequest) -> Source:
        file = request.source / PACK_TABLE if request.is_folder else request.source
        files, _ = join_table_to_photos(read_table(file), str(file), file.parent, Settings(path_column="path"))
        return Source(str(request.source), files.with_columns(cropped=True))


class DatabaseReader:
    """Reads the rows that `--query` selects from the database at a URL."""

    def recognises(self, request: ReadRequest) -> bool:
        return isinstance(request.source, str) and re.match(DATABASE_URL, request.source) is not None

    def read(self, request: ReadRequest) -> Source:
        from curbside.catalog.servers import query_table

        settings = request.settings
        database, table = query_table(request.source, settings.query)
        table = as_text(table)
        files, notes = _join(table, "the query", Path.cwd(), request)
        return Source(f"Query {fingerprint(settings.query)} of {database}", files, notes, table)


class DataFrameReader:
    """Reads a Polars or pandas DataFrame, or a dictionary of columns. It raises `SourceError` for any other object."""

    def recognises(self, request: ReadRequest) -> bool:
        return True

    def read(self, request: ReadRequest) -> Source:
        table = as_table(request.source)
        files, notes = _join(table, "the DataFrame", Path.cwd(), request)
        # Adding a DataFrame of the same photos replaces the earlier one, which Curbside's own output must not do.
        is_output = any(set(markers) <= set(table.columns) for markers in MODEL_OUTPUT_COLUMNS)
        kind = "Output DataFrame" if is_output else "DataFrame"
        return Source(f"{kind} {fingerprint_column(files['path'])}", files, notes, table)


def _join(
    table: pl.DataFrame, origin: str, default_folder: Path, request: ReadRequest
) -> tuple[pl.DataFrame, list[str]]:
    """Join a table to its photos, and raise `SourceError` if none of the files that it lists exists."""
    settings = request.settings
    folder = photo_folder(settings, default_folder)
    files, notes = join_table_to_photos(table, origin, folder, settings, progress=request.progress)
    if not has_existing_photo(files) and len(paths := collect_column(files, USED_PATHS)):
        raise SourceError(
            f"The photos that {origin} lists were not found. The first would be {paths[0]}. Curbside looked in "
            f"{folder} and below it, in the folder above it and in the current folder. Say where the photos are with "
            "--photos."
        )
    files, placeholder_notes = without_placeholder_labels(files, settings.label)
    return files, [*notes, *placeholder_notes]

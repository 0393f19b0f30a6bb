"""The readers for tables whose rows describe photos: files, packs, database queries and DataFrames."""

import re
from pathlib import Path

from curbside.settings import Settings
from curbside.sources.join import join_table_to_photos
from curbside.sources.photo_table import PACK_TABLE, Source
from curbside.sources.readers.base import ReadRequest, photo_folder
from curbside.sources.tables import TABLE_SUFFIXES, as_table, as_text, read_table, read_table_with_notes
from curbside.storage import fingerprint

DATABASE_URL = r"\s*[A-Za-z][\w+]+://"  # This matches any URL scheme, but not a drive letter.


class TableFileReader:
    """Reads a CSV, spreadsheet, Parquet or JSON file."""

    def recognises(self, request: ReadRequest) -> bool:
        return request.is_file_ending_in(TABLE_SUFFIXES)

    def read(self, request: ReadRequest) -> Source:
        file, settings = request.source, request.settings
        table, table_notes = read_table_with_notes(file, settings.encoding)
        files, notes = join_table_to_photos(table, str(file), photo_folder(settings, file.parent), settings)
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
        files, notes = join_table_to_photos(as_text(table), "the query", photo_folder(settings, Path.cwd()), settings)
        return Source(f"Query {fingerprint(settings.query)} of {database}", files, notes, as_text(table))


class DataFrameReader:
    """Reads a Polars or pandas DataFrame, or a dictionary of columns. It raises `SourceError` for any other object."""

    def recognises(self, request: ReadRequest) -> bool:
        return True

    def read(self, request: ReadRequest) -> Source:
        table, settings = as_table(request.source), request.settings
        files, notes = join_table_to_photos(table, "the DataFrame", photo_folder(settings, Path.cwd()), settings)
        return Source(f"DataFrame {fingerprint(files['path'].to_list())}", files, notes, table)

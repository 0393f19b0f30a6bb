"""The reader for a folder of photos, which may also hold tables that describe them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list
from curbside.names import match_field
from curbside.sources.columns import has_gtsrb_columns
from curbside.sources.folders import NOT_A_PHOTO
from curbside.sources.join import NO_ROW, join_table_to_photos, merge_repeated_rows
from curbside.sources.photo_table import IS_USED, Source, concat_photo_tables
from curbside.sources.readers.base import ReadRequest
from curbside.sources.tables import TABLE_SUFFIXES, read_table

# A text or JSON file in a folder is often something other than a table.
_CERTAIN_TABLE_SUFFIXES = frozenset(TABLE_SUFFIXES) - {".txt", ".json"}


class FolderReader:
    """Reads every file below a folder, and gives the photos the fields of any label tables in it."""

    def recognises(self, request: ReadRequest) -> bool:
        return request.is_folder

    def read(self, request: ReadRequest) -> Source:
        folder, listing = request.source, request.listing
        joined, notes = {}, []
        for file, table in _find_label_tables(listing, request.settings.label):
            known_listing = listing if file.parent == folder else None
            photos, table_notes = join_table_to_photos(table, str(file), file.parent, request.settings, known_listing)
            # Kaggle's GTSRB keeps a table of the PPM files that it has replaced, and that table matches no photo.
            if photos["path"].is_in(listing.filter(IS_USED)["path"].implode()).any():
                joined[str(file)] = photos
                notes += table_notes
        if not joined:
            return Source(str(folder), listing)
        note = f"Fields come from {abbreviate_list([os.path.relpath(file, folder) for file in joined], 3)}."
        files = _merge_with_listing(concat_photo_tables(*joined.values()), listing, list(joined))
        return Source(str(folder), files, [note, *notes])


def _find_label_tables(listing: pl.DataFrame, label: str | None) -> Iterator[tuple[Path, pl.DataFrame]]:
    """Yield the path and contents of each table in GTSRB's format, and of each topmost table that has the `label`.

    Any other table is ignored, because it is as likely to hold old predictions as labels.
    """
    other_files = map(Path, listing.filter(reason=NOT_A_PHOTO)["path"])
    files = [file for file in other_files if file.suffix.lower() in _CERTAIN_TABLE_SUFFIXES]
    top_depth = min((len(file.parts) for file in files), default=0)
    # The label may be a formula such as `model+year/5`, in which case its first field is looked for too.
    label_fields = [label, re.split("[+:/]", label)[0]] if label else []
    for file in files:
        has_gtsrb_name = file.name.lower().startswith("gt-") or file.name.lower() in ("train.csv", "test.csv")
        if not (has_gtsrb_name or (label and len(file.parts) == top_depth)):
            continue
        try:
            table = read_table(file)
        except SourceError:
            if label and len(files) == 1:
                raise
            continue
        if has_gtsrb_columns(table) or any(match_field(name, table.columns) for name in label_fields):
            yield file, table


def _merge_with_listing(joined: pl.DataFrame, listing: pl.DataFrame, table_paths: list[str]) -> pl.DataFrame:
    """Return one photo table of the photos that have a row, the folder's other files, and the rows with no photo."""
    described = merge_repeated_rows(joined.filter(IS_USED, pl.col("reason").ne_missing(NO_ROW)), "path")
    other_files = listing.filter(~pl.col("path").is_in([*described["path"], *table_paths]))
    other_files = other_files.with_columns(reason=pl.when(IS_USED).then(pl.lit(NO_ROW)).otherwise("reason"))
    unmatched_rows = joined.filter(~IS_USED, pl.col("path").is_in(table_paths), pl.col("reason") != NOT_A_PHOTO)
    return concat_photo_tables(described, other_files, unmatched_rows).sort("path", maintain_order=True)

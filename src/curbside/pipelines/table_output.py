"""Writing a command's rows as CSV, Parquet or JSON Lines, one batch at a time."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import polars as pl

from curbside.errors import SettingsError
from curbside.out_of_core.batches import AnyTable, iter_batches
from curbside.out_of_core.parquet_writer import parquet_writer
from curbside.outputs import JSON_LINES_SUFFIXES, PARQUET_SUFFIX, Edits
from curbside.pipelines.store import PathLike, Store
from curbside.sources.table_formats.cells import as_text
from curbside.storage import absolute_path, escape_for_spreadsheets, relative_to

# An existing file is taken for an earlier output of the same command if its header holds these columns.
_HEADERS = {
    "predict": b"path,label,confidence,error",
    "triage": b"path,usable,reason,view,x1",
    "thumbnails": b"thumbnail_shows_car,best_thumbnail",
}
_UNSUPPORTED_SUFFIXES = (".json", ".tsv", ".xlsx", ".xls", ".ods")
_PATH_COLUMNS = ("path", "duplicate_of", "best_thumbnail")
_PROBABILITY_COLUMN = r"((usable|reason|view|parent)_)?confidence(_\d+)?|usable_probability|p_.+"


class TableOutput:
    """A file for a command's rows. Creating one checks, before any work is done, that the file may be replaced.

    With `keep_rows`, an earlier output that has rows is backed up, because they won't be written again.
    """

    def __init__(self, store: Store, file: PathLike, command: str, edits: Edits, keep_rows: bool = False) -> None:
        self._file = absolute_path(file)
        self._suffix = self._file.suffix.lower()
        if self._suffix in _UNSUPPORTED_SUFFIXES:
            raise SettingsError(f"{self._file.name} can't be written. Give a .csv, .parquet or .jsonl file.")
        self._opened = store.outputs.open(self._file, _HEADERS[command], edits, keep_rows and self._has_rows())

    def write(self, table: AnyTable, decimals: int = 6) -> None:
        """Write the whole file. In a CSV, probabilities have this number of `decimals`."""
        deque(self.write_through(iter_batches(table), decimals), maxlen=0)

    def write_through(self, batches: Iterable[pl.DataFrame], decimals: int = 6) -> Iterator[pl.DataFrame]:
        """Write each batch and yield it. The file appears once they have all been taken."""
        with self._opened as stream:
            if self._suffix == PARQUET_SUFFIX:
                yield from _write_parquet(batches, stream)
            elif self._suffix in JSON_LINES_SUFFIXES:
                for batch in batches:
                    stream.write(_with_relative_paths(_as_text(batch, pl.selectors.binary())).write_ndjson().encode())
                    yield batch
            else:
                yield from write_csv(batches, stream, decimals)

    def _has_rows(self) -> bool:
        with suppress(FileNotFoundError, pl.exceptions.PolarsError), self._file.open("rb") as stream:
            if self._suffix == PARQUET_SUFFIX:
                return not pl.read_parquet(stream, n_rows=1).is_empty()
            if self._suffix not in JSON_LINES_SUFFIXES:
                stream.readline()
            return bool(stream.read(1))
        return False


def write_csv(batches: Iterable[pl.DataFrame], stream: BinaryIO, decimals: int = 6) -> Iterator[pl.DataFrame]:
    """Write the batches as one CSV that is safe to open in a spreadsheet, and yield each once it is written."""
    for number, batch in enumerate(batches):
        # The user's numbers become text first, so that they aren't rounded as the probabilities are.
        others = [name for name in batch.columns if not re.fullmatch(_PROBABILITY_COLUMN, name)]
        table = _as_text(batch, ~(pl.selectors.string() | pl.selectors.integer()) & pl.selectors.by_name(others))
        table = escape_for_spreadsheets(_with_relative_groups(table))
        if number == 0:
            table.columns = escape_for_spreadsheets(pl.DataFrame({"name": table.columns}))["name"].to_list()
        stream.write(table.write_csv(include_header=number == 0, float_precision=decimals).encode())
        stream.flush()
        yield batch


def _as_text(table: pl.DataFrame, columns: pl.Expr) -> pl.DataFrame:
    selected = table.select(columns)
    return table.with_columns(as_text(selected)) if selected.width else table


def _with_relative_paths(table: pl.DataFrame) -> pl.DataFrame:
    """Make the paths inside the current folder relative to it, as they are in a CSV."""
    names = [name for name in _PATH_COLUMNS if table.schema.get(name) == pl.String]
    return _with_relative_groups(table).with_columns(relative_to(Path.cwd(), pl.col(names)))


def _with_relative_groups(table: pl.DataFrame) -> pl.DataFrame:
    """Write the folders of `predict --group folder` as the paths in them are written."""
    if not {"unsure", "photos"} <= set(table.columns) or table.schema.get("group") != pl.String:
        return table
    return table.with_columns(relative_to(Path.cwd(), pl.col("group").replace(str(Path.cwd()), ".")))


def _write_parquet(batches: Iterable[pl.DataFrame], stream: BinaryIO) -> Iterator[pl.DataFrame]:
    """Write one or more batches as one Parquet file, and yield each."""
    batches = iter(batches)
    first = next(batches)
    with parquet_writer(stream, first.schema) as append:
        for batch in chain([first], batches):
            append(_with_relative_paths(batch))
            yield batch

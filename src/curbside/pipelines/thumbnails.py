"""The `thumbnails` command."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from curbside.datasets.draft import DatasetDraft
from curbside.listings.thumbnails import (
    BEST_THUMBNAIL_COLUMN,
    SHOWS_CAR_COLUMN,
    list_candidates,
    number_listings,
    thumbnail_columns,
    thumbnail_sources,
)
from curbside.out_of_core.batches import iter_batches, spill
from curbside.pipelines.store import PathLike, Store
from curbside.pipelines.table_output import TableOutput
from curbside.pipelines.triage import draft_for_triage, judge_photos, read_triage_options, scan_for_triage
from curbside.settings import Settings
from curbside.sources.combine import merge_sources
from curbside.sources.photo_table import Source, require_photos
from curbside.sources.readers.base import photo_folder
from curbside.sources.tables import as_table, read_table_with_notes
from curbside.storage import absolute_path


def check_thumbnails(
    store: Store,
    listings: Any,
    reject: Sequence[str],
    reject_like: Sequence[PathLike],
    settings: Settings,
    output: PathLike | None,
    overwrite: bool,
) -> Any:
    """Triage a table's thumbnails and photos. Return the table as it was given, with the two result columns added."""
    target = TableOutput(store, output, "thumbnails", "discard" if overwrite else "refuse") if output else None
    options = read_triage_options(store, reject, reject_like)
    file = absolute_path(listings) if isinstance(listings, str | os.PathLike) else None
    table, notes = read_table_with_notes(file, settings.encoding) if file else (as_table(listings), [])
    for note in notes:
        store.progress.note(note)
    table = table.drop(SHOWS_CAR_COLUMN, BEST_THUMBNAIL_COLUMN, strict=False)
    numbers = number_listings(table)
    candidates, draft = _list_photos(store, table, file, numbers, settings)
    draft = scan_for_triage(store, draft, settings, options)
    require_photos(draft.files)
    columns = thumbnail_columns(numbers, candidates, judge_photos(store, draft, settings, options)[1])
    if file and file.suffix.lower() == ".parquet":  # It is read again, because `table` has every column as text.
        table = pl.read_parquet(file, glob=False)
    checked = (listings if isinstance(listings, pl.DataFrame) else table).with_columns(columns)
    if target:
        target.write(checked)
    if file or isinstance(listings, pl.DataFrame):
        return checked
    return listings.assign(**{column.name: column.to_list() for column in columns})


def _list_photos(
    store: Store, table: pl.DataFrame, file: Path | None, listings: pl.Series, settings: Settings
) -> tuple[pl.LazyFrame, DatasetDraft]:
    """Return the result of `list_candidates` and the draft of those photos, neither of which holds them in memory."""
    origin, folder = str(file or "the DataFrame"), photo_folder(settings, file.parent if file else Path.cwd())
    sources = [
        store.download(Source(origin, files), settings) for files in thumbnail_sources(table, origin, folder, settings)
    ]
    candidates = spill(iter_batches(list_candidates(listings, [source.files for source in sources])), store.root)
    return candidates, draft_for_triage(store, merge_sources(sources[::-1]), settings)

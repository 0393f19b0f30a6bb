"""The `add` and `remove` commands."""

import os
import re
from contextlib import suppress

import polars as pl

from curbside.errors import SourceError, WorkspaceError
from curbside.formatting import abbreviate_list
from curbside.inference.input_rows import one_row_per_photo
from curbside.out_of_core.batches import iter_batches, spill
from curbside.pipelines.store import PathLike, Store
from curbside.results import Added
from curbside.settings import Settings
from curbside.sources.duplicates import with_duplicate_ids
from curbside.sources.photo_table import IS_USED, field_names
from curbside.sources.read import SourceLike, read_source
from curbside.storage import absolute_path


def add(store: Store, source: SourceLike, settings: Settings) -> Added:
    """Record a source in the catalog, and scan its new and changed photos."""
    scanned = store.scan(store.record_source(store.read(source, settings)).files, quiet=True)
    rows = with_duplicate_ids(scanned, store.cache, store.progress)
    rows = rows.select("path", "status", "reason", "newly_scanned", "duplicate_id")
    # The result outlives this call, so it gets a file of its own, without the scan's thumbnails.
    files = spill(iter_batches(one_row_per_photo(rows)), store.root)
    read_count = files.select(pl.col("newly_scanned").sum()).collect().item()
    ids = files.filter(IS_USED).select("duplicate_id").collect().to_series()
    return Added(files.select("path", "status", "reason"), read_count, len(ids) - ids.n_unique(), field_names(scanned))


def remove(store: Store, source: PathLike) -> int:
    """Remove a source from the catalog, and return the number of photos that it had."""
    sizes = store.source_sizes()
    name = os.fspath(source)
    if name not in sizes and re.search(r"[*{]", name):  # A pattern is stored under a name made from its files.
        with suppress(SourceError):
            name = read_source(source, Settings(), store.unpack_folder).location
    for location, photos in sizes.items():
        if location == name or store.root / location == absolute_path(source):
            store.catalog.forget_source(location)
            return photos
    raise WorkspaceError(
        f"{os.fspath(source)} is not among the added sources: {abbreviate_list(list(sizes)) or 'none'}."
    )

"""The `add` and `remove` commands."""

import os
import re
from contextlib import suppress
from pathlib import Path

import polars as pl

from curbside.errors import SourceError, WorkspaceError
from curbside.formatting import abbreviate_list
from curbside.inference.input_rows import one_row_per_photo
from curbside.pipelines.store import PathLike, Store
from curbside.results import Added
from curbside.settings import Settings
from curbside.sources.photo_table import IS_USED, field_names
from curbside.sources.read import SourceLike, read_source
from curbside.storage import absolute_path, atomic_write, cache_key


def add(store: Store, source: SourceLike, settings: Settings) -> Added:
    """Record a source in the catalog, and scan its new and changed photos."""
    files = store.scan(store.record_source(store.read(source, settings)).files, quiet=True).collect()
    files = one_row_per_photo(files)
    duplicates = _count_duplicates(files, store.cache)
    return Added(
        files.select("path", "status", "reason"), int(files["newly_scanned"].sum()), duplicates, field_names(files)
    )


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


def _count_duplicates(scanned: pl.DataFrame, cache: Path) -> int:
    """Count the photos that duplicate another. The count is cached, so adding an unchanged source again is quick."""
    contents = scanned.filter(IS_USED)["content"]
    file = cache / "copies" / cache_key(contents.sort().str.join().item())
    if not file.is_file():
        from curbside.sources.duplicates import with_duplicate_ids

        with atomic_write(file) as draft:
            draft.write_text(str(len(contents) - with_duplicate_ids(scanned)["duplicate_id"].drop_nulls().n_unique()))
    return int(file.read_text() or 0)

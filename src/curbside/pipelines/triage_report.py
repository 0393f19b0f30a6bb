"""Writes the report of `triage`: the table, with a row for each row of the input, and the gallery."""

import shutil
from collections import deque
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock

from curbside.inference.input_rows import input_columns
from curbside.listings.thumbnail_cache import load_thumbnails
from curbside.listings.verdicts import verdicts_as_table
from curbside.out_of_core.batches import iter_with_progress
from curbside.out_of_core.keys import find_paths
from curbside.out_of_core.positions import attach_columns, gather_lazily
from curbside.pipelines.store import Store
from curbside.pipelines.table_output import TableOutput, write_csv
from curbside.report.gallery import INDEX_FILE_NAME, GallerySection, gallery_sections, summarise_photos, write_gallery
from curbside.results import Triaged
from curbside.storage import atomic_write

_CSV_NAME, _DECIMALS = "triage.csv", 4
_CATEGORY_COLUMNS = ("usable", "reason", "view", "error", "flags", "original_usable", "original_view")


def write_triage_report(
    store: Store,
    rows: pl.LazyFrame,
    files: pl.LazyFrame,
    verdicts: pl.LazyFrame,
    is_wanted: pl.Expr | None,
    copy: TableOutput | None,
) -> Triaged:
    """Write the verdict or error for each of the wanted `input_rows` to a new report, and to the user's `copy`.

    `files` is the scanned photo table, and `verdicts` comes from `decide_verdicts`.
    """
    failed = files.filter(status="failed").select("path", "url", error="reason")
    if is_wanted is not None:
        rows, verdicts, failed = (table.filter(is_wanted) for table in (rows, verdicts, failed))
    sections, summary = gallery_sections(verdicts), summarise_photos(verdicts, failed)
    table, counts = _join_to_rows(rows, pl.concat([verdicts_as_table(verdicts), failed], how="diagonal"))
    folder = _write_folder(store, table, sections, summary)
    if copy:
        batches = iter_with_progress(table, store.progress, "Writing your table")
        deque(copy.write_through(batches, _DECIMALS), maxlen=0)
    return Triaged(folder / _CSV_NAME, folder / INDEX_FILE_NAME, table, counts)


def _join_to_rows(rows: pl.LazyFrame, by_photo: pl.LazyFrame) -> tuple[pl.LazyFrame, pl.DataFrame]:
    """Return the output's rows, and the number of photos that have each verdict among them.

    A table may name its photos in any order, so their results are held in memory, at about 90 bytes a photo.
    """
    positions, schema = find_paths(rows, by_photo), by_photo.collect_schema()
    has_no_photo = pl.col("path").is_null()
    rows = attach_columns(rows, pl.DataFrame({"photo": positions, "is_first": positions.is_first_distinct()}))
    rows = rows.filter(has_no_photo | pl.col("photo").is_not_null())
    compact = by_photo.drop("path").with_columns(
        pl.col(_CATEGORY_COLUMNS).cast(pl.Categorical), pl.col(pl.Int64).cast(pl.Int32)
    )
    results = compact.collect()
    # Gathering from one chunk is quicker, and merging a column at a time needs no second copy of the table.
    columns = {
        name: gather_lazily(results.drop_in_place(name).rechunk(), "photo").cast(schema[name])
        for name in results.columns
    }
    columns["error"] = pl.when(has_no_photo).then("reason").otherwise(columns["error"])
    table = rows.select(
        "path",
        *(column.alias(name) for name, column in columns.items()),
        *input_columns(rows, "triage", schema.names()),
    )

    kinds = "failed: " + columns["error"], "not usable: " + columns["reason"], "usable: " + columns["view"]
    verdicts = rows.filter(pl.col("is_first") | has_no_photo).select(verdict=pl.coalesce(*kinds, pl.lit("usable")))
    return table, verdicts.group_by("verdict").len("photos").sort("verdict", descending=True).collect()


def _write_folder(store: Store, table: pl.LazyFrame, sections: list[GallerySection], summary: dict[str, Any]) -> Path:
    """Write the table and the gallery to a new folder of `reports`, which appears only once it is complete."""
    shown = [section.shown for section in sections]
    thumbnails = load_thumbnails(pl.concat(shown), store.cache, store.progress) if shown else {}
    # The draft always has the same name, so the gigabytes that a killed run leaves are removed by the next.
    draft = store.root / "reports" / ".triage.part"
    with FileLock(store.cache / "triage-report.lock"):
        shutil.rmtree(draft, ignore_errors=True)
        try:
            # The table can take minutes, during which the catalog's lock would hold up a person's labelling.
            with atomic_write(draft / _CSV_NAME) as file, file.open("wb") as stream:
                batches = iter_with_progress(table, store.progress, "Writing the table")
                deque(write_csv(batches, stream, _DECIMALS), maxlen=0)
            with store.catalog.writing:
                folder = draft.with_name(store.unused_name("triage"))
                write_gallery(sections, thumbnails, summary, draft, folder / _CSV_NAME, store.root)
                return draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

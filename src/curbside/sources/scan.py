"""The scan, which decodes each new or changed photo once to find its hash, size and signature, or why it fails."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from curbside.images.signature import Inspection, inspect_shard
from curbside.out_of_core.batches import AnyTable, Table, fits_in_one_batch, iter_batches, iter_with_progress, spill
from curbside.out_of_core.queries import count_rows
from curbside.parallel import choose_shard_size, chunked, map_in_processes
from curbside.progress import Progress
from curbside.sources.photo_table import (
    BOX_COLUMNS,
    IS_USED,
    LISTED_COLUMNS,
    SCANNED_COLUMNS,
    UNSTORED_SCAN_COLUMNS,
    check_columns,
    column_types,
    exclude,
)
from curbside.storage import CATALOG_BYTES_PER_PHOTO, require_disk_space

if TYPE_CHECKING:
    from curbside.catalog.catalog import Catalog

MOVED = "moved, and added again"  # This is a value of `reason`.
_STAT_SCHEMA = {"path": pl.String, "bytes": pl.Int64, "modified": pl.Int64}
_INSPECTION_SCHEMA = column_types(["content", "width", "height", "signature", "sharpness"]) | {"error": pl.String}
IS_BOX_IN_PIXELS = pl.max_horizontal(BOX_COLUMNS) > 1.5  # A box in fractions may reach a little outside its photo.
_MIN_BOX_PIXELS = 2
_SPILLED_BYTES_PER_ROW = 400

# An inspector takes shards of paths and the total number of paths, and gives a list of inspections for each shard.
Inspector = Callable[[Iterable[list[str]], int], Iterable[list[Inspection]]]


def scan_photos(
    files: AnyTable,
    catalog: "Catalog | None",
    progress: Progress,
    inspector: Inspector | None = None,
) -> pl.LazyFrame:
    """Add `SCANNED_COLUMNS` and `UNSTORED_SCAN_COLUMNS` to a photo table, and mark unreadable photos as failed.

    A file isn't decoded if the catalog knows it with the same size and modification time. Each shard is recorded as
    soon as it is decoded, so an interrupted scan resumes. A caller may pass an `inspector` that does more with each
    photo while it is decoded.
    """
    scratch = catalog.root if catalog else None
    if catalog and not fits_in_one_batch(row_count := count_rows(files)):
        require_disk_space(catalog.root, row_count * _SPILLED_BYTES_PER_ROW, "The table of photos")
    checked = iter_with_progress(files, progress, "Checking files")
    looked_up = spill((_with_known_inspections(batch, catalog) for batch in checked), scratch)
    unread = looked_up.select(*_STAT_SCHEMA, "newly_scanned")
    scanned = looked_up
    if unread_count := sum(len(_list_unread(batch)) for batch in iter_batches(unread)):
        if catalog:
            require_disk_space(catalog.root, unread_count * CATALOG_BYTES_PER_PHOTO, "The catalog")
        inspector = inspector or partial(map_in_processes, inspect_shard)
        shards = _inspect_in_shards(unread, unread_count, inspector, catalog, progress)
        scanned = spill((_with_new_inspections(batch, shards) for batch in iter_batches(looked_up)), scratch)
        next(shards, None)  # The inspector's workers shut down when it runs to its end.
    scanned = exclude(scanned, pl.col("error").is_not_null(), pl.col("error"), "failed")
    scanned = with_relative_boxes(scanned.drop("error", "bytes", "modified"))
    check_columns(scanned, LISTED_COLUMNS | SCANNED_COLUMNS | UNSTORED_SCAN_COLUMNS)
    return scanned


def _with_known_inspections(batch: pl.DataFrame, catalog: "Catalog | None") -> pl.DataFrame:
    """Add each used file's size, time and any inspection that the catalog has. `newly_scanned` marks the others."""
    paths = batch.filter(IS_USED)["path"].unique(maintain_order=True)
    stats = pl.DataFrame(map(_stat_file, paths), schema=_STAT_SCHEMA, orient="row")
    known = pl.DataFrame(schema=_STAT_SCHEMA | _INSPECTION_SCHEMA)
    if catalog:
        known = pl.concat([known, catalog.known_files(paths)], how="diagonal")
    inspections = stats.join(known, on=stats.columns, how="left").with_columns(
        newly_scanned=pl.col("content").is_null()
    )
    return batch.join(inspections, on="path", how="left", maintain_order="left")


def _stat_file(path: str) -> tuple[str, int, int]:
    """Return the path with its size and modification time, which are -1 if they can't be read."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return path, -1, -1  # The attempt to decode the file will report the cause.
    return path, status.st_size, status.st_mtime_ns


def _list_unread(batch: pl.DataFrame) -> pl.DataFrame:
    """Return a batch's files that must be decoded, each one once however many rows it has."""
    return batch.filter("newly_scanned").select(*_STAT_SCHEMA).unique("path", maintain_order=True)


def _inspect_in_shards(
    files: pl.LazyFrame, total: int, inspector: Inspector, catalog: "Catalog | None", progress: Progress
) -> Iterator[pl.DataFrame]:
    """Yield the unread files with their inspections, in shards that each lie within one batch of `files`."""
    size, done = choose_shard_size(range(total), 1000), 0
    started: deque[pl.DataFrame] = deque()

    def shard_paths() -> Iterator[list[str]]:
        for batch in iter_batches(files):
            for shard in chunked(_list_unread(batch), size):
                started.append(shard)
                yield shard["path"].to_list()

    for inspections in inspector(shard_paths(), total):
        shard = started.popleft().hstack(pl.DataFrame(inspections, schema=_INSPECTION_SCHEMA, orient="row"))
        if catalog:
            # A failure isn't recorded, because its cause, such as a missing permission, may be temporary.
            catalog.record_files(shard.filter(pl.col("error").is_null()).drop("error"))
        done += len(shard)
        progress.advance("Reading photos", done, total)
        yield shard


def _with_new_inspections(batch: pl.DataFrame, shards: Iterator[pl.DataFrame]) -> pl.DataFrame:
    """Fill in the inspections of a batch's unread files, which are the next ones in `shards`."""
    inspected, missing = [], len(_list_unread(batch))
    while missing:
        inspected.append(next(shards))
        missing -= len(inspected[-1])
    return batch.update(pl.concat(inspected), on="path") if inspected else batch


def with_relative_boxes(files: Table) -> Table:
    """Convert boxes to fractions of the photo. A box that has a coordinate above 1.5 is taken to be in pixels.

    A box that is under 2 pixels wide or high inside the photo becomes null, and sets `bad_box`.
    """
    edges = [
        (pl.col(name) / pl.when(IS_BOX_IN_PIXELS).then(pl.col(extent)).otherwise(1)).clip(0, 1).fill_nan(None)
        for name, extent in zip(BOX_COLUMNS, ["width", "height"] * 2, strict=True)
    ]
    x1, y1, x2, y2 = edges
    box_width, box_height = (x2 - x1) * pl.col("width"), (y2 - y1) * pl.col("height")
    is_valid = ((box_width >= _MIN_BOX_PIXELS) & (box_height >= _MIN_BOX_PIXELS)).fill_null(False)
    return files.with_columns(
        *(pl.when(is_valid).then(edge).alias(name) for edge, name in zip(edges, BOX_COLUMNS, strict=True)),
        bad_box=IS_USED & ~is_valid & pl.any_horizontal(pl.col(BOX_COLUMNS).is_not_null()),
    )


def find_missing_files(photos: pl.DataFrame) -> pl.DataFrame:
    """Return the rows whose `path` doesn't exist."""
    return photos.filter(pl.Series([not os.path.exists(path) for path in photos["path"]], dtype=pl.Boolean))


def find_moved_files(photos: pl.DataFrame, known: pl.DataFrame) -> dict[str, str]:
    """Map the path of each photo that no longer exists to an existing file in `known` that has the same content.

    Both tables have `path` and `content`.
    """
    missing = find_missing_files(photos)
    candidates = known.join(missing, on="content", how="semi", maintain_order="left").select("content", "path")
    existing = {content: path for content, path in candidates.iter_rows() if os.path.exists(path)}
    return {path: existing[content] for path, content in missing["path", "content"].iter_rows() if content in existing}

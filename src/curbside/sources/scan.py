"""Opening each new or changed photo once, to learn whether it decodes and what it shows."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from curbside.images.signature import Inspection, inspect_shard
from curbside.parallel import choose_shard_size, chunked, map_in_processes
from curbside.progress import Progress
from curbside.sources.photo_table import BOX_COLUMNS, IS_USED, exclude
from curbside.storage import CATALOG_BYTES_PER_PHOTO, require_disk_space

if TYPE_CHECKING:
    from curbside.catalog.catalog import Catalog

MOVED = "moved, and added again"
_INSPECTION = {
    "content": pl.String,
    "width": pl.Int64,
    "height": pl.Int64,
    "signature": pl.Binary,
    "sharpness": pl.Float64,
    "error": pl.String,
}


# From shards of paths, and how many paths there are in all, to what each shard's files hold.
Inspector = Callable[[Iterable[list[str]], int], Iterable[list[Inspection]]]


def scan_photos(
    files: pl.DataFrame, catalog: "Catalog | None", progress: Progress, inspector: Inspector | None = None
) -> pl.DataFrame:
    """Add `content`, `width`, `height`, `signature`, `sharpness` and `fresh` (read just now); mark failures."""
    paths = files.filter(IS_USED)["path"].unique(maintain_order=True)
    stamps = pl.DataFrame(
        map(_stamp, paths), schema={"path": pl.String, "bytes": pl.Int64, "modified": pl.Int64}, orient="row"
    )
    known = stamps.join(catalog.known_files(paths), on=stamps.columns) if catalog else stamps.clear()
    unread = stamps.join(known, on="path", how="anti", maintain_order="left")
    if catalog:
        require_disk_space(catalog.root, len(unread) * CATALOG_BYTES_PER_PHOTO, "The catalog")
    parts = [pl.DataFrame(schema=_INSPECTION), known.with_columns(fresh=False)]
    shards = list(chunked(unread, choose_shard_size(unread, 1000)))
    inspector = inspector or partial(map_in_processes, inspect_shard)
    results = inspector((shard["path"].to_list() for shard in shards), len(unread))
    done = 0
    for inspections, shard in zip(results, shards, strict=True):
        read = shard.hstack(pl.DataFrame(inspections, schema=_INSPECTION, orient="row"))
        if catalog:
            # A failure isn't remembered: its cause, such as a missing permission, may pass.
            catalog.record_files(read.filter(pl.col("error").is_null()).drop("error"))
        parts.append(read.with_columns(fresh=True))
        done += len(shard)
        progress.advance("Reading photos", done, len(unread))
    found = pl.concat(parts, how="diagonal").drop("bytes", "modified")
    files = files.join(found, on="path", how="left", maintain_order="left")
    return with_relative_boxes(exclude(files, pl.col("error").is_not_null(), pl.col("error"), "failed").drop("error"))


def find_moved_files(photos: pl.DataFrame, known: pl.DataFrame) -> dict[str, str]:
    """For each photo that is gone, a known file of its content that is there. Both have `path` and `content`."""
    gone = photos.filter(pl.Series([not os.path.exists(path) for path in photos["path"]], dtype=pl.Boolean))
    places = known.join(gone, on="content", how="semi", maintain_order="left").select("content", "path")
    there = {content: path for content, path in places.iter_rows() if os.path.exists(path)}
    return {path: there[content] for path, content in gone.select("path", "content").iter_rows() if content in there}


def _stamp(path: str) -> tuple[str, int, int]:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return path, -1, -1  # reading it will name the cause
    return path, status.st_size, status.st_mtime_ns


def with_relative_boxes(files: pl.DataFrame) -> pl.DataFrame:
    """Boxes as shares of the photo. One with no area inside the photo becomes null, and is marked `bad_box`."""
    in_pixels = pl.max_horizontal(BOX_COLUMNS) > 1.5
    x1, y1, x2, y2 = corners = [
        (pl.col(name) / pl.when(in_pixels).then(pl.col(side)).otherwise(1)).clip(0, 1).fill_nan(None)
        for name, side in zip(BOX_COLUMNS, ["width", "height"] * 2, strict=True)
    ]
    valid = (((x2 - x1) * pl.col("width") >= 2) & ((y2 - y1) * pl.col("height") >= 2)).fill_null(False)
    return files.with_columns(
        *(pl.when(valid).then(corner).alias(name) for corner, name in zip(corners, BOX_COLUMNS, strict=True)),
        bad_box=IS_USED & ~valid & pl.any_horizontal(pl.col(BOX_COLUMNS).is_not_null()),
    )

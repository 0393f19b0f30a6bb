"""A table on disk of all the readable photos of a workspace that is too large for one pool."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
from filelock import FileLock

from curbside.catalog.catalog import Catalog
from curbside.catalog.content_order import content_ranges
from curbside.labelling.content_keys import CONTENT_KEY, find_keys
from curbside.labelling.pool import Pool, latest_row_of_each_path, one_row_for_each_content
from curbside.out_of_core.batches import iter_batches
from curbside.out_of_core.parquet_writer import parquet_writer
from curbside.out_of_core.queries import collect_column
from curbside.progress import Progress
from curbside.sources.photo_table import IS_USED
from curbside.sources.scan import with_relative_boxes
from curbside.storage import atomic_write, cache_key

_CACHE_FORMAT = 2

PhotoFilter = Callable[[pl.DataFrame], np.ndarray]  # It returns the mask of the rows to keep.


class Inventory:
    """The used and scanned rows of every source, in the catalog's order. A file's content may have several rows.

    Besides the listed columns, `rows` has `position`, `source`, `content`, `key`, `width` and `height`. `photo_count`
    is the number of distinct contents.
    """

    def __init__(self, file: Path) -> None:
        self._scratch = file.parent
        # Polars keeps its own handle to an open file, so a long pass goes on if another process replaces the inventory.
        with file.open("rb") as stream:
            self.rows = pl.scan_parquet(stream).with_columns(from_test_source=False)
        keys = collect_column(self.rows, "key").sort()
        self._repeated_keys = keys.filter(keys == keys.shift()).unique()
        self.photo_count = keys.n_unique()

    def contains(self, keys: np.ndarray) -> np.ndarray:
        """Return whether each of these content keys is that of a photo in the workspace."""
        return find_keys(collect_column(self.rows, "key").sort().to_numpy(), keys) >= 0

    def iter_pools(
        self, group_key: pl.Expr, progress: Progress, stage: str, keep: PhotoFilter | None = None
    ) -> Iterator[Pool]:
        """Yield every photo that `keep` accepts exactly once, in pools of one batch. They have no duplicates or groups.

        The photos that have one row come first, in the catalog's order, which is also that of the cached features.
        """
        done = 0
        for photos in self._iter_photos():
            kept = photos.filter(keep(photos)) if keep and len(photos) else photos
            if len(kept):
                yield Pool(with_relative_boxes(kept).with_columns(group_key=group_key).sort("content").rechunk())
            progress.advance(stage, done := done + len(photos), self.photo_count)

    def rows_sharing_a_path(self, column: str) -> pl.DataFrame:
        """Return `path` and a column for the photos that have several rows in one source, as those with boxes do."""
        photo = pl.struct("source", "path").hash()
        repeated = self.rows.filter(pl.col("key").is_in(self._repeated_keys.implode()))
        photos = collect_column(repeated, photo)
        shared = repeated.filter(photo.is_in(photos.filter(photos.is_duplicated()).implode()))
        return shared.select("path", column).collect()

    def _iter_photos(self) -> Iterator[pl.DataFrame]:
        is_repeated = pl.col("key").is_in(self._repeated_keys.implode())
        yield from iter_batches(self.rows.filter(~is_repeated).with_columns(all_paths=pl.lit(None, pl.String)))
        for rows in content_ranges(self.rows.filter(is_repeated), self._scratch):
            if len(rows):
                yield from iter_batches(one_row_for_each_content(latest_row_of_each_path(rows.partition_by("source"))))


def load_inventory(catalog: Catalog, cache: Path, revision: int, progress: Progress) -> Inventory:
    """Return the inventory at the catalog's current revision. Writing it looks up every file, so it is cached."""
    file = cache / "inventory" / f"{cache_key(str(cache), revision, _CACHE_FORMAT)}.parquet"
    with FileLock(cache / "inventory.lock"):
        if not file.is_file():
            for outdated_file in file.parent.glob("*"):  # This includes the draft of a process that was killed.
                with suppress(OSError):  # Windows refuses to delete a file that is open.
                    outdated_file.unlink()
            _write_batches(_iter_scanned_rows(catalog, progress), file)
        return Inventory(file)


def _write_batches(batches: Iterator[pl.DataFrame], file: Path) -> None:
    first = next(batches)
    with atomic_write(file) as draft, draft.open("wb") as stream, parquet_writer(stream, first.schema) as append:
        for batch in chain([first], batches):
            append(batch)


def _iter_scanned_rows(catalog: Catalog, progress: Progress) -> Iterator[pl.DataFrame]:
    done, total = 0, catalog.partial_reads.row_count()
    for block in catalog.partial_reads.iter_rows():
        rows = block.filter(IS_USED).drop("url", "cropped")
        scans = catalog.partial_reads.scans(rows["path"], "content", "width", "height")
        yield rows.join(scans, on="path", maintain_order="left").with_columns(CONTENT_KEY)
        progress.advance("Listing all photos", done := done + len(block), total)

"""The pool of photos that can be labelled."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from curbside.catalog.catalog import Catalog
from curbside.datasets.draft import DatasetDraft, draft_without_required_labels
from curbside.datasets.groups import with_split_units
from curbside.errors import TaskError
from curbside.settings import Settings
from curbside.sources.duplicates import with_duplicate_ids
from curbside.sources.objects import merge_rows_of_each_photo
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX, IS_USED, Source, concat_photo_tables
from curbside.sources.scan import with_relative_boxes
from curbside.storage import atomic_write, cache_key, fingerprint

HOLD_OUT_EVERY = 6  # One group in this many is held out, and one question in this many is drawn from those groups.
_MIN_GROUPS = 20  # With fewer groups than this, each set of duplicates is treated as a group of its own.
_CACHE_FORMAT = 3
_SCHEMA = {
    "content": pl.String,
    "width": pl.Int64,
    "height": pl.Int64,
    "duplicate_id": pl.Int64,
    "split_unit": pl.Int64,
    "group_key": pl.String,
}
_PATH_COLUMNS = ["path", "all_paths", "class_folder", "given_split"]


@dataclass(frozen=True)
class Pool:
    """The readable photos of a workspace or of a part of it, with one row for each distinct file content.

    `photos` is sorted by `content`, the hash of the file, so its order is effectively random. Throughout this package
    a "row" is an index into this table, and a "mask" is a boolean array with one entry for each row.

    The column `group_key` names each photo's listing or track, and the expression `group_key` computes that for other
    photos. The lowest hash that a group has in the column `hold_out_by` decides whether it is held out.
    """

    photos: pl.DataFrame
    group_key: pl.Expr = field(default_factory=lambda: pl.lit(None, pl.String))
    hold_out_by: str = "content"

    def __len__(self) -> int:
        return len(self.photos)

    def find_rows(self, contents: pl.Series) -> np.ndarray:
        """Return the row of each content hash, or -1 for a hash that is not in the pool."""
        if not len(self):
            return np.full(len(contents), -1)
        rows = self.photos["content"].search_sorted(contents).clip(upper_bound=len(self) - 1)
        return np.where((self.photos["content"][rows] == contents).to_numpy(), rows.to_numpy().astype(np.int64), -1)

    def existing_rows(self, contents: Sequence[str]) -> np.ndarray:
        """Return the rows of these content hashes, leaving out any that is not in the pool."""
        rows = self.find_rows(pl.Series(contents, dtype=pl.String))
        return np.asarray(rows[rows >= 0])

    def require_rows(self, contents: Sequence[str]) -> np.ndarray:
        """Return the rows of these content hashes, and raise a `TaskError` if any is not in the pool."""
        rows = self.existing_rows(contents)
        if len(rows) < len(contents):
            raise TaskError("That photo is no longer in the workspace, or in the part of it that the app shows.")
        return rows

    @cached_property
    def duplicate_ids(self) -> np.ndarray:
        """An integer for each row, which duplicates and near-duplicates share."""
        return self.photos["duplicate_id"].to_numpy()

    @cached_property
    def groups(self) -> np.ndarray:
        """An integer for each row, which the photos that a split must keep together share."""
        return self.photos["split_unit"].to_numpy()

    @cached_property
    def held_out(self) -> np.ndarray:
        """The mask of the groups that live accuracy is measured on. A hash selects them, so it survives restarts."""
        group_hash = pl.col(self.hold_out_by).min().over("split_unit").str.tail(6).str.to_integer(base=16)
        return self.photos.select(group_hash % HOLD_OUT_EVERY == 0).to_series().to_numpy()

    def include_duplicates(self, mask: np.ndarray) -> np.ndarray:
        """Return a mask of the given photos together with all of their duplicates and near-duplicates."""
        is_included = np.zeros(self.duplicate_ids.max(initial=0) + 1, bool)
        is_included[self.duplicate_ids[mask]] = True
        return np.asarray(is_included[self.duplicate_ids])


def load_pool(catalog: Catalog, cache: Path) -> Pool:
    """Return the pool of every photo that has been added and scanned.

    The table is cached for each revision of the catalog, since finding duplicates among a million photos is slow.
    """
    cache_file = cache / "pool" / f"{cache_key(str(cache), catalog.revision(), _CACHE_FORMAT)}.parquet"
    if cache_file.is_file():
        return Pool(pl.read_parquet(cache_file, glob=False).rechunk())
    pool = build_pool(catalog, (photos for _, photos, _ in catalog.sources()))
    if len(pool):
        for outdated_file in cache_file.parent.glob("*.parquet"):
            outdated_file.unlink(missing_ok=True)
        with atomic_write(cache_file) as temporary_file:
            pool.photos.write_parquet(temporary_file)
    return pool


def build_pool(catalog: Catalog, tables: Iterable[pl.DataFrame]) -> Pool:
    """Return the pool of the scanned photos in these listed rows, which come as one table for each source."""
    files = latest_row_of_each_path(tables)
    scans = catalog.partial_reads.scans(files["path"], "content", "width", "height", "signature")
    files = files.join(scans, on="path", maintain_order="left")
    if files.is_empty():
        return Pool(concat_photo_tables(pl.DataFrame(schema=_SCHEMA | {"all_paths": pl.String})))
    draft = draft_pool(with_relative_boxes(files))
    photos = with_split_units(with_duplicate_ids(draft.files.collect()), draft.grouping)
    if photos["split_unit"].n_unique() < _MIN_GROUPS:
        photos = photos.with_columns(split_unit="duplicate_id")
    group_key = draft.grouping.keys[0] if draft.grouping.keys else pl.lit(None, pl.String)
    photos = one_row_for_each_content(photos.drop("signature").with_columns(group_key=group_key))
    photos = photos.select(*_SCHEMA, *_PATH_COLUMNS, *BOX_COLUMNS, pl.selectors.starts_with(FIELD_PREFIX))
    return Pool(photos.sort("content").rechunk(), group_key)


def draft_pool(files: pl.DataFrame) -> DatasetDraft:
    """Return a draft of these photos, whose grouping is the one that a run would infer."""
    return draft_without_required_labels(Source("", files), Settings())


def latest_row_of_each_path(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return one used row for each path, from the last of these sources' tables that has it."""
    # A task labels whole photos, so the classes of a photo's boxes count as its label only if they agree.
    files = concat_photo_tables(*map(merge_rows_of_each_photo, tables))
    return files.filter(IS_USED).unique("path", keep="last", maintain_order=True)


def one_row_for_each_content(photos: pl.DataFrame) -> pl.DataFrame:
    """List a file that occurs several times once, with `all_paths`, which lets it be found by any of its names."""
    repeated = photos.filter(pl.col("content").is_duplicated()).group_by("content")
    all_paths = repeated.agg(all_paths=pl.col("path").str.join("\n"))
    photos = photos.join(all_paths, on="content", how="left", maintain_order="left")
    # The path that was added last is kept, since the photo may have moved there.
    return photos.unique("content", keep="last")


def with_stable_hold_out(pool: Pool) -> Pool:
    """Hold groups out by a hash of their names, which is the same whichever of their photos the pool has."""
    is_split_by_group = pl.col("split_unit").ne(pl.col("duplicate_id")).any()
    names = pool.photos["group_key"].drop_nulls().unique().to_list()
    name_hash = pl.col("group_key").replace_strict(names, list(map(fingerprint, names)), return_dtype=pl.String)
    group_hash = pl.when(is_split_by_group).then(name_hash).fill_null(pl.col("content"))
    return replace(pool, photos=pool.photos.with_columns(group_hash=group_hash), hold_out_by="group_hash")

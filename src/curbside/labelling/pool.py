"""The photos that can be labelled: one for each content, in the order of their hashes, which is a random one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from curbside.catalog.catalog import Catalog
from curbside.datasets.build import draft_without_required_labels
from curbside.datasets.groups import with_split_units
from curbside.errors import TaskError
from curbside.settings import Settings
from curbside.sources.duplicates import with_duplicate_ids
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX, IS_USED, Source, concat_photo_tables
from curbside.sources.scan import with_relative_boxes
from curbside.storage import atomic_write, cache_key

KEPT_APART = 6  # one in this many groups, and one in this many questions
_FEWEST_GROUPS = 20  # to keep whole ones apart; with fewer, each picture stands alone
_CACHE_FORMAT = 2
_COLUMNS = {"content": pl.String, "width": pl.Int64, "height": pl.Int64, "picture": pl.Int64, "unit": pl.Int64}


@dataclass(frozen=True)
class Pool:
    photos: pl.DataFrame

    def __len__(self) -> int:
        return len(self.photos)

    def rows_of(self, contents: pl.Series) -> np.ndarray:
        """The row of each content, or -1."""
        if not len(self):
            return np.full(len(contents), -1)
        rows = self.photos["content"].search_sorted(contents).clip(upper_bound=len(self) - 1)
        return np.where((self.photos["content"][rows] == contents).to_numpy(), rows.to_numpy().astype(np.int64), -1)

    def known_rows(self, contents: Sequence[str]) -> np.ndarray:
        """The rows of those contents that are in the pool."""
        rows = self.rows_of(pl.Series(contents, dtype=pl.String))
        return np.asarray(rows[rows >= 0])

    def required_rows(self, contents: Sequence[str]) -> np.ndarray:
        rows = self.rows_of(pl.Series(contents, dtype=pl.String))
        if (rows < 0).any():
            raise TaskError("That photo is no longer in the workspace.")
        return rows

    @cached_property
    def pictures(self) -> np.ndarray:
        return self.photos["picture"].to_numpy()

    @cached_property
    def groups(self) -> np.ndarray:
        return self.photos["unit"].to_numpy()

    @cached_property
    def kept_apart(self) -> np.ndarray:
        """By a hash of the group, so that the choice is the same at every start."""
        chance = pl.col("content").min().over("unit").str.tail(6).str.to_integer(base=16)
        return self.photos.select(chance % KEPT_APART == 0).to_series().to_numpy()

    def with_copies_of(self, marked: np.ndarray) -> np.ndarray:
        pictures = np.zeros(self.pictures.max(initial=0) + 1, bool)
        pictures[self.pictures[marked]] = True
        return np.asarray(pictures[self.pictures])


def load_pool(catalog: Catalog, cache: Path) -> Pool:
    """What has been added and read. Finding copies and groups among a million photos is worth keeping."""
    file = cache / "pool" / f"{cache_key(str(cache), catalog.revision(), _CACHE_FORMAT)}.parquet"
    if file.is_file():
        return Pool(pl.read_parquet(file, glob=False).rechunk())
    files = concat_photo_tables(*(photos for _, photos, _ in catalog.sources())).filter(IS_USED)
    files = files.unique("path", keep="last", maintain_order=True)
    files = files.join(catalog.known_files(files["path"]), on="path", maintain_order="left")
    if files.is_empty():
        return Pool(concat_photo_tables(pl.DataFrame(schema=_COLUMNS | {"all_paths": pl.String})))
    draft = draft_without_required_labels(Source("", with_relative_boxes(files)), Settings())
    photos = with_split_units(with_duplicate_ids(draft.files), draft.grouping)
    if photos["unit"].n_unique() < _FEWEST_GROUPS:
        photos = photos.with_columns(unit="picture")
    # A file that occurs several times is listed once, and `all_paths` lets it be found by any of its names.
    repeated = photos.filter(pl.col("content").is_duplicated()).group_by("content")
    all_paths = repeated.agg(all_paths=pl.col("path").str.join("\n"))
    photos = photos.join(all_paths, on="content", how="left", maintain_order="left")
    # The place that was added last, since the photo may have moved there.
    kept = [
        *_COLUMNS,
        "path",
        "all_paths",
        "class_folder",
        "given_split",
        *BOX_COLUMNS,
        pl.selectors.starts_with(FIELD_PREFIX),
    ]
    photos = photos.select(kept).unique("content", keep="last").sort("content").rechunk()
    for earlier in file.parent.glob("*.parquet"):
        earlier.unlink(missing_ok=True)
    with atomic_write(file) as written:
        photos.write_parquet(written)
    return Pool(photos)

"""The record of the photos that a repeated job has answered, which lets `--only-new` leave them out."""

import os
import uuid

import numpy as np
import polars as pl

from curbside.errors import NOTHING_READ, SourceError
from curbside.formatting import pluralise
from curbside.out_of_core.batches import AnyTable, iter_batches, iter_with_progress
from curbside.out_of_core.queries import collect_column
from curbside.out_of_core.sorted_search import find_in_sorted
from curbside.pipelines.store import Store
from curbside.storage import atomic_write, fingerprint, relative_to, resolve_against


class SeenPhotos:
    """The photos of one run that are new to a job, which `job` identifies, for example by its model.

    A photo is known by its path, size and modification time, so the old ones are never opened. Each run adds files of
    its own to the record, so runs that overlap can't lose each other's entries.
    """

    def __init__(self, store: Store, rows: AnyTable, *job: object) -> None:
        self._root, self._folder = store.root, store.root / "seen" / fingerprint(job)
        self._paths = rows.select("path").drop_nulls()
        # A photo's number is its position in `_hashes`, and indexes the other arrays.
        self._hashes = np.unique(collect_column(self._paths, pl.col("path").hash()).to_numpy())
        self._versions = np.empty((len(self._hashes), 2), np.int64)
        self._is_new, self._is_answered = np.ones(len(self._hashes), bool), np.zeros(len(self._hashes), bool)
        # The files are examined before they are read, so one that changes during the run is new to the next.
        for batch in iter_with_progress(self._paths, store.progress, "Looking for new photos"):
            versions = np.fromiter(map(_file_version, batch["path"]), (np.int64, 2), len(batch))
            self._versions[self._find(batch["path"])[0]] = versions
        if len(self._hashes) and (records := sorted(self._folder.glob("[!.]*.parquet"))):
            for seen in iter_batches(pl.scan_parquet(records, glob=False, hive_partitioning=False)):
                numbers, is_found = self._find(seen.select(resolve_against(self._root, pl.col("stored_path")))[:, 0])
                is_unchanged = (self._version_texts(numbers) == seen["version"]).fill_null(False).to_numpy()
                self._is_new[numbers[is_found & is_unchanged]] = False
        new_count = np.count_nonzero(self._is_new)
        store.progress.note(f"New since the last run: {new_count:,} of {pluralise(len(self._hashes), 'photo')}.")

    @property
    def is_new(self) -> pl.Expr:
        """An expression for whether each row's `path` is that of a new photo."""

        def look_up(paths: pl.Series) -> pl.Series:
            numbers, is_found = self._find(paths)
            is_found[is_found] = self._is_new[numbers[is_found]]
            return pl.Series(is_found)

        return pl.col("path").map_batches(look_up, pl.Boolean, is_elementwise=True)

    def mark_answered(self, paths: pl.Series) -> None:
        """Note that these photos have been answered, so that `record` remembers them."""
        numbers, is_found = self._find(paths)
        self._is_answered[numbers[is_found]] = True

    def record(self, answered: AnyTable | None = None) -> None:
        """Remember the photos that were marked, and the paths of `answered`. Call this once the output is in place.

        Raises `SourceError` if no photo of the sources has ever been read, as when their disk isn't mounted.
        """
        for batch in () if answered is None else iter_batches(answered.select("path")):
            self.mark_answered(batch["path"])
        if self._is_new.all() and not self._is_answered.any():
            raise SourceError(NOTHING_READ)
        for batch in iter_batches(self._paths):
            photos = batch.unique()
            numbers, _ = self._find(photos["path"])
            photos = photos.select(
                version=self._version_texts(numbers), stored_path=relative_to(self._root, pl.first())
            )
            if len(photos := photos.filter(self._is_new[numbers] & self._is_answered[numbers])):
                with atomic_write(self._folder / f"{uuid.uuid4().hex}.parquet") as draft:
                    photos.write_parquet(draft)

    def _find(self, paths: pl.Series) -> tuple[np.ndarray, np.ndarray]:
        """Return each path's number, which means nothing if it isn't a photo of this run, and whether it is one."""
        return find_in_sorted(self._hashes, paths.hash().to_numpy())

    def _version_texts(self, numbers: np.ndarray) -> pl.Series:
        """Return the photos' versions as the record has them. A null matches nothing, so that photo is tried."""
        versions = pl.DataFrame(self._versions[numbers], ["size", "modified"], orient="row")
        return versions.select(pl.when(pl.col("size") >= 0).then(pl.format("{} {}", "size", "modified")))[:, 0]


def _file_version(path: str) -> tuple[int, int]:
    """Return a file's size and modification time, or a negative size if it can't be examined."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return -1, 0
    return status.st_size, max(-(2**63), min(status.st_mtime_ns, 2**63 - 1))  # A wrong clock can give any year.

"""The record of the photos that a repeated job has answered, which lets `--only-new` leave them out."""

import os
import uuid

import polars as pl

from curbside.errors import NOTHING_READ, SourceError
from curbside.formatting import pluralise
from curbside.pipelines.store import Store
from curbside.storage import atomic_write, fingerprint, relative_to


class SeenPhotos:
    """The photos of one run that are new to a job, which `job` identifies, for example by its model.

    A photo is known by its path, size and modification time, so the old ones are never opened. Each run adds a file of
    its own to the record, so runs that overlap can't lose each other's entries.
    """

    def __init__(self, store: Store, paths: pl.Series, *job: object) -> None:
        self._folder = store.root / "seen" / fingerprint(job)
        paths = paths.drop_nulls().unique()
        # The files are examined before they are read, so one that changes during the run is new to the next.
        photos = pl.DataFrame({"path": paths, "version": pl.Series(map(_file_version, paths), dtype=pl.String)})
        photos = photos.with_columns(stored_path=relative_to(store.root, pl.col("path")))
        if records := sorted(self._folder.glob("[!.]*.parquet")):
            seen = pl.scan_parquet(records, glob=False, hive_partitioning=False)
            photos = photos.lazy().join(seen, on=["stored_path", "version"], how="anti").collect()
        self._new, self._has_old = photos, len(photos) < len(paths)
        store.progress.note(f"New since the last run: {len(photos):,} of {pluralise(len(paths), 'photo')}.")

    @property
    def is_new(self) -> pl.Expr:
        """An expression for whether each row's `path` is that of a new photo."""
        return pl.col("path").is_in(self._new["path"].implode()).fill_null(False)

    def record(self, answered: pl.Series) -> None:
        """Remember the paths that were answered. Call this once the output is in place.

        Raises `SourceError` if no photo of the sources has ever been read, as when their disk isn't mounted.
        """
        photos = self._new.filter(pl.col("path").is_in(answered.implode())).drop("path")
        if len(photos):
            with atomic_write(self._folder / f"{uuid.uuid4().hex}.parquet") as draft:
                photos.write_parquet(draft)
        elif not self._has_old:
            raise SourceError(NOTHING_READ)


def _file_version(path: str) -> str | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None  # A null matches nothing, so the photo is tried and its error is reported.
    return f"{status.st_size} {status.st_mtime_ns}"

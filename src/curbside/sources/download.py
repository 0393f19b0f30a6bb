"""Replaces the URLs of a photo table by files in the workspace, and fetches each URL once."""

import hashlib
import os
from collections.abc import Container
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from curbside.images.decode import IMAGE_SUFFIXES
from curbside.out_of_core.batches import iter_batches, iter_with_progress
from curbside.out_of_core.keys import first_equal_rows
from curbside.out_of_core.positions import indices_at
from curbside.parallel import cluster_address, map_on_workers
from curbside.progress import SILENT, Progress
from curbside.settings import Settings
from curbside.sources.cloud import CLOUD_URL, fetch_cloud_photos
from curbside.sources.http_downloader import MAX_BYTES, download_all, split_by_host
from curbside.sources.photo_table import IS_URL, IS_USED, exclude
from curbside.sources.readers.containers.unpacking import PACKED, with_unpacked_photos

# A file's folder is named by the first digits of its name. Three make 4,096 folders, with 3,900 files in each at 16
# million photos. Release 0.1.0 used two.
_FOLDER_DIGITS, _OLD_FOLDER_DIGITS = 3, 2
_RESULT_TYPES = {"file": pl.String, "error": pl.String}
_LOCATED_TYPES = {"file": pl.String, "is_missing": pl.Boolean, "host": pl.Int64}


def with_downloads(files: pl.DataFrame, folder: Path, settings: Settings, progress: Progress) -> pl.DataFrame:
    """Download the URLs of a photo table into `folder`, apart from those that are there already.

    Each URL moves to the column `url`, and `path` becomes its file. If the download fails, the row is marked as failed.
    The photos that are still inside their shards are written now too.
    """
    if files["path"].str.starts_with(PACKED).any():  # Unpacking makes a copy of every path.
        files = with_unpacked_photos(files, folder.parent, progress)
    files = files.with_columns(url=pl.when(IS_URL).then("path").otherwise("url"))
    is_cloud = pl.col("path").str.contains(CLOUD_URL)
    for is_of_kind, fetch in [(is_cloud, _fetch_from_cloud), (~is_cloud, _fetch_from_web)]:
        if not len(rows := files.select((IS_USED & IS_URL & is_of_kind).arg_true()).to_series().to_numpy()):
            continue
        first = first_equal_rows(files["path"].gather(rows).to_frame())
        is_first = first == np.arange(len(first))
        results = fetch(files["path"].gather(rows[is_first]), folder, settings, progress)
        result_of_row = indices_at(rows, np.cumsum(is_first, dtype=np.uint32)[first] - 1, len(files))
        file = pl.lit(results["file"].gather(result_of_row))
        if results["error"].count():
            error = pl.lit(results["error"].gather(result_of_row))
            files = exclude(files, error.is_not_null(), error, "failed")
        files = files.with_columns(path=pl.when(IS_USED & file.is_not_null()).then(file).otherwise("path"))
    return files


def _fetch_from_cloud(urls: pl.Series, folder: Path, settings: Settings, progress: Progress) -> pl.DataFrame:
    """Return the `file` or the `error` for each URL of an object in cloud storage."""
    results: list[pl.DataFrame] = []
    for batch in iter_batches(urls.to_frame()):
        names, batch_progress = batch.to_series().to_list(), _BatchProgress(progress, sum(map(len, results)), len(urls))
        files, errors = fetch_cloud_photos(names, folder, MAX_BYTES, settings.connections, batch_progress)
        results.append(pl.DataFrame([(files.get(url), errors.get(url)) for url in names], _RESULT_TYPES, orient="row"))
    return pl.concat(results)


@dataclass
class _BatchProgress(Progress):
    """Reports the progress of one batch as that of the whole stage."""

    whole: Progress
    done_before: int
    total: int

    def advance(self, stage: str, done: int, total: int) -> None:
        self.whole.advance(stage, self.done_before + done, self.total)


def _fetch_from_web(urls: pl.Series, folder: Path, settings: Settings, progress: Progress) -> pl.DataFrame:
    """Return the `file` for each HTTP URL, and the `error` if that wasn't there and can't be downloaded."""
    locate = partial(_locate, folder=str(folder), subfolders=set(os.listdir(folder) if folder.is_dir() else ()))
    located = pl.concat(
        pl.DataFrame(list(map(locate, batch.to_series())), _LOCATED_TYPES, orient="row")
        for batch in iter_with_progress(urls.to_frame(), progress, "Looking for earlier downloads")
    )
    missing = located["is_missing"].arg_true().to_numpy()
    missing = missing[np.argsort(located["host"].gather(missing).to_numpy(), kind="stable")]
    targets = located.drop("is_missing").with_columns(url=urls)[missing]
    if targets.is_empty():
        return located.select("file", error=pl.lit(None, pl.String))
    if cluster_address():
        # Each host's URLs go to one worker, so that its connection limit holds however many machines there are.
        download = partial(download_all, settings=settings, progress=SILENT)
        errors = pl.concat(map_on_workers(download, split_by_host(targets)))
    else:
        errors = download_all(targets, settings, progress)
    failed = errors.is_not_null().arg_true().to_numpy()
    failed = failed[np.argsort(missing[failed])]
    return pl.DataFrame([located["file"], errors.gather(indices_at(missing[failed], failed, len(urls)))])


def _locate(url: str, folder: str, subfolders: Container[str]) -> tuple[str, bool, int]:
    """Return the path of a URL's file, whether that is missing, and a hash of its host.

    The file's name is a hash, so that nothing in a URL can choose where it is written.
    """
    suffix = os.path.splitext(url.partition("?")[0])[1].lower()
    name = hashlib.sha256(url.encode()).hexdigest()[:24] + (suffix if suffix in IMAGE_SUFFIXES else ".jpg")
    for subfolder in (name[:_OLD_FOLDER_DIGITS], name[:_FOLDER_DIGITS]):
        file = f"{folder}{os.sep}{subfolder}{os.sep}{name}"
        if subfolder in subfolders and os.access(file, os.F_OK):
            return file, False, 0
    return file, True, hash(url.split("/", 3)[2].lower())

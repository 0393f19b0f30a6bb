"""The official archives and the submission format of the German Traffic Sign Recognition Benchmark (GTSRB)."""

import hashlib
import shutil
import urllib.request
from collections.abc import Iterable
from http.client import HTTPException
from pathlib import Path, PureWindowsPath

import polars as pl

from curbside.errors import SourceError, WorkspaceError
from curbside.progress import Progress
from curbside.sources.archives import extract
from curbside.storage import atomic_write, is_occupied

GTSRB_URL = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/"
# MD5 is the only checksum that is published for these archives.
ARCHIVE_CHECKSUMS = {
    "GTSRB_Final_Training_Images.zip": "f33fd80ac59bff73c82d25ab499e03a3",
    "GTSRB_Final_Test_Images.zip": "c7e4e6327067d32654124b0fe9e82185",
    "GTSRB_Final_Test_GT.zip": "fe31e9c9270bbcd7b84b7f21a9d9d9e5",
}
_MAX_ARCHIVE_BYTES = 2**29


def fetch_gtsrb(target: Path, base_url: str, downloads: Path, progress: Progress) -> Path:
    """Download GTSRB's archives into `downloads`, unpack them into `target`, and return `target`.

    It then holds `Final_Training` and `Final_Test`, and the test labels lie beside the test photos.
    """
    if (target / "Final_Test/Images/GT-final_test.csv").is_file():
        return target
    if is_occupied(target):
        raise WorkspaceError(f"{target} exists and holds something else. Give a new folder.")
    for name, md5 in ARCHIVE_CHECKSUMS.items():
        if not (downloads / name).is_file():
            _download_and_verify(f"{base_url.rstrip('/')}/{name}", downloads / name, md5, progress)
    with atomic_write(target) as draft:
        for name in ARCHIVE_CHECKSUMS:
            extract(downloads / name, draft)
        for entry in (draft / "GTSRB").iterdir():
            entry.rename(draft / entry.name)
        (draft / "GTSRB").rmdir()
        shutil.move(draft / "GT-final_test.csv", draft / "Final_Test/Images")
    return target


def submission_lines(shards: Iterable[pl.DataFrame]) -> Iterable[str]:
    """Yield a line such as `00000.ppm; 4` for each prediction, from tables with `path`, `label` and `error`."""
    for shard in shards:
        for path, label, error in shard.select("path", "label", "error").iter_rows():
            if error or not label.isdigit():
                problem = error or f"its class is {label!r}"
                raise SourceError(f"A submission needs a class number for every file. {path}: {problem}.")
            yield f"{PureWindowsPath(path).stem}.ppm; {int(label)}\n"


def _download_and_verify(url: str, file: Path, md5: str, progress: Progress) -> None:
    """Download `url` to `file`, which appears only if it has the checksum `md5`."""
    if not url.startswith(("http://", "https://")):
        raise SourceError(f"{url} is not an http or https URL.")
    digest = hashlib.md5(usedforsecurity=False)
    with atomic_write(file) as draft, draft.open("wb") as stream:
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                size = response.length or 1
                while stream.tell() < _MAX_ARCHIVE_BYTES and (chunk := response.read(2**20)):
                    stream.write(chunk)
                    digest.update(chunk)
                    progress.advance(f"Downloading {file.name}, MB", stream.tell() // 2**20, size // 2**20)
        except (OSError, HTTPException) as error:
            raise SourceError(
                f"Can't download {url} ({error}). Run again, or name another server with --mirror."
            ) from error
        if digest.hexdigest() != md5:
            raise SourceError(
                f"{url} is not the official archive: its checksum differs. It may have been cut short; run again."
            )

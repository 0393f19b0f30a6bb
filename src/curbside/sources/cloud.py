"""Sources and photos at `s3://`, `gs://` and `az://` URLs, which are copied to `downloads/SCHEME/BUCKET/KEY`.

A prefix is read as the local folder that mirrors it, so every reader works on it. To list it, only its tables,
annotations and shards are fetched. An empty file stands in for each photo, which the download step fetches later.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import polars as pl

from curbside.errors import PhotoError, SourceError
from curbside.images.decode import IMAGE_SUFFIXES
from curbside.progress import Progress
from curbside.sources.archives import ARCHIVE_SUFFIXES
from curbside.sources.cloud_client import Bucket, is_current
from curbside.sources.patterns import expand_braces
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED
from curbside.sources.readers.containers.parquet import find_photo_columns
from curbside.sources.readers.containers.webdataset import NUMBERED_SHARD
from curbside.sources.table_formats.class_lists import CLASS_LIST_FILE
from curbside.sources.tables import TABLE_SUFFIXES
from curbside.storage import CLOUD_SCHEMES

if TYPE_CHECKING:
    from obstore import ObjectMeta

Item = TypeVar("Item")
Result = TypeVar("Result")

CLOUD_URL = f"(?i)^({CLOUD_SCHEMES})://"
_URL_WITH_CREDENTIALS = CLOUD_URL + r"([^/]*[:@]|.*[?&][\w-]*(sig|signature|token|secret|credential|key|keyid)=)"
_ANNOTATION_SUFFIXES = (*TABLE_SUFFIXES, ".xml", ".yaml", ".yml", ".mat", ".names", ".labels", ".data", "readme.md")
_UNSAFE_NAME = r"\.{0,2}|.*[\\\x00-\x1f].*" + (r'|.*[<>:"|?*].*|.*[. ]' if os.name == "nt" else "")
_UNSAFE_KEY = "its key can't be a file's path"


class _Address(NamedTuple):
    """The parts of a cloud URL. The key is literal: `%`, `?` and `#` mean nothing special in it."""

    scheme: str
    bucket: str
    key: str

    @classmethod
    def parse(cls, url: str) -> "_Address":
        scheme, _, rest = url.partition("://")
        bucket, _, key = rest.partition("/")
        return cls(scheme.lower(), bucket, key.rstrip("/"))

    def local_path(self, downloads: Path) -> Path:
        """Return where the object is kept. Raise `PhotoError` if its key could lead anywhere else."""
        names = self.key.split("/") if self.key else []
        if not re.fullmatch(r"[\w$][\w.-]*", self.bucket, re.ASCII):
            raise PhotoError("not a valid bucket name")
        if any(re.fullmatch(_UNSAFE_NAME, name, re.DOTALL) or len(name.encode()) > 255 for name in names):
            raise PhotoError(_UNSAFE_KEY)
        return downloads.joinpath(self.scheme, self.bucket, *names)


def is_cloud_url(source: object) -> bool:
    """Return whether a source is the URL of an object or a prefix."""
    return isinstance(source, str) and re.match(CLOUD_URL, source) is not None


def refuse_credentials(urls: pl.Series) -> None:
    """Raise `SourceError` if a cloud URL holds credentials, which would be stored and printed along with it."""
    if urls.str.contains(_URL_WITH_CREDENTIALS).any():
        raise SourceError(
            "A cloud URL holds an account or credentials. Write it as s3://BUCKET/KEY, gs://BUCKET/KEY or "
            "az://CONTAINER/KEY, and put the credentials in environment variables."
        )


class Mirror:
    """Copies what is needed to list a cloud source, and remembers which photos are still to be fetched."""

    def __init__(self, downloads: Path, connections: int) -> None:
        self.notes: list[str] = []
        self._downloads, self._connections = downloads, connections
        self._current_photos: list[str] = []

    def copy(self, url: str) -> Path | list[str]:
        """Return the local file or folder for a URL, or the files that its glob or brace pattern matches."""
        refuse_credentials(pl.Series([url]))
        address = _Address.parse(url)
        try:
            address._replace(key="").local_path(self._downloads)
            bucket = Bucket(address.scheme, address.bucket)
            try:
                return self._copy(bucket, address)
            except PhotoError as error:
                raise PhotoError(f"{error}. {bucket.advice[:-1]}") from None
        except PhotoError as error:
            raise SourceError(f"{url} can't be read: {error}.") from None

    def _copy(self, bucket: Bucket, address: _Address) -> Path | list[str]:
        if pattern := re.match(r"((?:[^*{]*/)?).*(\*|\{.*\})", address.key):
            globs = expand_braces(address.key)
            listed = bucket.list(pattern[1])
            objects = [meta for meta in listed if any(fnmatchcase(meta["path"], glob) for glob in globs)]
            if files := self._place(bucket, address, objects, lambda key: True):
                return sorted(files)
            raise PhotoError("no object matches")
        path = address.local_path(self._downloads)
        if not address.key.lower().endswith((*_ANNOTATION_SUFFIXES, *ARCHIVE_SUFFIXES, *IMAGE_SUFFIXES)):
            if not self._copy_prefix(bucket, address, _is_read_in_a_folder):
                raise PhotoError("there is no object below it")
            return path
        if not self._place(bucket, address, [bucket.head(address.key)], lambda key: True):
            raise PhotoError(_UNSAFE_KEY)
        holds_photos = path.name.lower().endswith((*ARCHIVE_SUFFIXES, *IMAGE_SUFFIXES))
        if not holds_photos and not (path.suffix.lower() == ".parquet" and find_photo_columns(path)):
            # A table names the photos around it, and may number its classes. YOLO's `data.yaml` needs its label files.
            wanted = r"(?i)\.txt$" if path.suffix.lower() in (".yaml", ".yml") else CLASS_LIST_FILE
            with suppress(PhotoError):  # A user who may not list the bucket can still fetch the photos that are named.
                parent = address._replace(key=address.key.rpartition("/")[0])
                self._copy_prefix(bucket, parent, lambda key: re.search(wanted, key) is not None)
        return path

    def _copy_prefix(self, bucket: Bucket, address: _Address, is_wanted: Callable[[str], bool]) -> bool:
        """Mirror a prefix, and delete the copies of objects that are gone. Return whether it has any objects."""
        objects = list(bucket.list(address.key))
        folder, root = address.local_path(self._downloads), address._replace(key="").local_path(self._downloads)
        listed = {os.path.join(root, *meta["path"].split("/")) for meta in objects}
        for parent, _, names in os.walk(folder):
            for name in names:
                # A `.part` file is a download that another command is writing.
                if (path := os.path.join(parent, name)) not in listed and not name.endswith(".part"):
                    Path(path).unlink(missing_ok=True)
        self._place(bucket, address, objects, is_wanted)
        if objects:
            folder.mkdir(parents=True, exist_ok=True)
        return bool(objects)

    def _place(
        self, bucket: Bucket, address: _Address, objects: list["ObjectMeta"], is_wanted: Callable[[str], bool]
    ) -> list[str]:
        """Fetch the wanted objects that aren't photos, make a file for each photo, and return the paths of both."""
        paths, outdated, left_out = [], [], []
        make_folder = cache(partial(os.makedirs, exist_ok=True))
        for meta in objects:
            is_photo = meta["path"].lower().endswith(IMAGE_SUFFIXES)
            if not is_photo and not is_wanted(meta["path"]):
                continue
            try:
                file = address._replace(key=meta["path"]).local_path(self._downloads)
                make_folder(os.path.dirname(file))
                if is_current(file, meta):
                    self._current_photos.append(str(file))
                elif is_photo:
                    file.open("ab").close()
                else:
                    outdated.append((meta["path"], file))
            except (PhotoError, FileExistsError, NotADirectoryError, IsADirectoryError):
                left_out.append(meta["path"])
            else:
                paths.append(str(file))
        if left_out:
            self.notes.append(
                f"Keys that can't be a file's path are left out: {left_out[0]!r} ({len(left_out):,} in all)."
            )
        list(_map_concurrently(lambda item: bucket.fetch(*item), outdated, self._connections))
        return paths

    def with_urls(self, files: pl.DataFrame) -> pl.DataFrame:
        """Give each mirrored photo its `url`, which is also its `path` until its current version has been fetched."""
        root = os.path.join(self._downloads, "")
        relative = pl.col("path").str.strip_prefix(root).str.replace_all(os.sep, "/", literal=True)
        is_mirrored = IS_USED & pl.col("path").str.starts_with(root) & relative.str.contains(f"^({CLOUD_SCHEMES})/")
        url = pl.when(is_mirrored).then(relative.str.replace("/", "://"))
        is_pending = is_mirrored & ~pl.col("path").is_in(pl.Series(self._current_photos, dtype=pl.String).implode())
        if FIELD_PREFIX + "url" not in files.columns and files.select(is_mirrored.any()).item():
            files = files.with_columns(url.alias(FIELD_PREFIX + "url"))
        return files.with_columns(url=pl.coalesce(url, "url"), path=pl.when(is_pending).then(url).otherwise("path"))


def _is_read_in_a_folder(key: str) -> bool:
    """Return whether a reader of folders may need an object. Videos and ordinary archives are left in the bucket."""
    return key.lower().endswith(_ANNOTATION_SUFFIXES) or re.search(NUMBERED_SHARD, key.rpartition("/")[2]) is not None


def fetch_cloud_photos(
    urls: list[str], downloads: Path, max_bytes: int, connections: int, progress: Progress
) -> tuple[dict[str, str], dict[str, str]]:
    """Fetch the photos that are new or have changed. Return each URL's file, and the cause of each failure by URL."""
    open_bucket = cache(Bucket)
    paths: dict[str, str] = {}
    errors: dict[str, str] = {}

    def fetch(url: str) -> None:
        address = _Address.parse(url)
        try:
            file = address.local_path(downloads)
            bucket = open_bucket(address.scheme, address.bucket)
            if not (file.is_file() and file.stat().st_size and is_current(file, bucket.head(address.key))):
                bucket.fetch(address.key, file, max_bytes)
            paths[url] = str(file)
        except PhotoError as error:
            errors[url] = str(error)
        except (FileExistsError, NotADirectoryError, IsADirectoryError):
            errors[url] = _UNSAFE_KEY

    for done, _ in enumerate(_map_concurrently(fetch, urls, connections), 1):
        progress.advance("Downloading", done, len(urls))
    return paths, errors


def _map_concurrently(function: Callable[[Item], Result], items: Iterable[Item], count: int) -> Iterator[Result]:
    """Yield the results in any order. After an error, the items that haven't been started are dropped."""
    with ThreadPool(count) as pool:
        yield from pool.imap_unordered(function, items)

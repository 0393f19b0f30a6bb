"""The photo downloader. It runs many requests at once, limits the load on each host, and fetches each URL once."""

import asyncio
import hashlib
import os
import threading
import time
from collections import ChainMap, defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import urljoin

import aiohttp
import polars as pl
from yarl import URL

from curbside.errors import PhotoError
from curbside.images.decode import IMAGE_SUFFIXES, check_image_header
from curbside.parallel import cluster_address, map_on_workers
from curbside.progress import SILENT, Progress
from curbside.settings import Settings
from curbside.sources.addresses import PublicResolver, check_url, parse_url
from curbside.sources.cloud import CLOUD_URL, fetch_cloud_photos
from curbside.sources.photo_table import IS_URL, IS_USED, exclude
from curbside.sources.readers.containers.unpacking import with_unpacked_photos
from curbside.storage import atomic_write

Item = TypeVar("Item")

MAX_BYTES = 50 * 2**20
MAX_REDIRECTS = 5
MAX_ATTEMPTS = 3
FIRST_RETRY_SECONDS = 0.5
MAX_PAUSE_SECONDS = 120
TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=10, sock_read=20)
_MAX_CONCURRENT_HOSTS = 16
_MAX_CONSECUTIVE_FAILURES = 30  # After this many failed connections, a host is taken to be down.
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_RETRYABLE_STATUSES = (408, 425, 429, 500, 502, 503, 504)


def with_downloads(files: pl.DataFrame, folder: Path, settings: Settings, progress: Progress) -> pl.DataFrame:
    """Download the URLs of a photo table into `folder`, apart from those that are there already.

    Each URL moves to the column `url`, and `path` becomes its file. If the download fails, the row is marked as failed.
    The photos that are still inside their shards are written now too.
    """
    files = with_unpacked_photos(files, folder.parent, progress)
    files = files.with_columns(url=pl.when(IS_URL).then("path").otherwise("url"))
    urls = files.filter(IS_USED, IS_URL)["url"].unique(maintain_order=True)
    is_cloud = urls.str.contains(CLOUD_URL)
    cloud_paths, cloud_errors = fetch_cloud_photos(
        urls.filter(is_cloud).to_list(), folder, MAX_BYTES, settings.connections, progress
    )
    targets = {url: _target_path(url, folder) for url in urls.filter(~is_cloud)}
    missing = {url: file for url, file in targets.items() if not os.path.exists(file)}
    if cluster_address():
        # Each host's URLs go to one worker, so that its connection limit holds however many machines there are.
        shards = [{url: missing[url] for url in host_urls} for host_urls in _group_by_host(missing)]
        errors = dict(ChainMap(*map_on_workers(partial(_download_all, settings=settings, progress=SILENT), shards)))
    else:
        errors = _download_all(missing, settings, progress)
    error = pl.col("url").replace_strict(errors | cloud_errors, default=None, return_dtype=pl.String)
    files = exclude(files, error.is_not_null(), error, "failed")
    downloaded = pl.col("path").replace(targets | cloud_paths)
    return files.with_columns(path=pl.when(IS_USED).then(downloaded).otherwise("path"))


def _download_all(targets: dict[str, str], settings: Settings, progress: Progress) -> dict[str, str]:
    """Download each URL to the path that it maps to, and return the cause of each failure by URL."""
    downloader = _Downloader(targets, settings, progress)
    # The event loop gets a new thread, because a notebook's thread already runs one.
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(asyncio.run, downloader.run()).result()
        finally:
            downloader.stopped.set()
    return downloader.errors


def _group_by_host(urls: Iterable[str]) -> deque[deque[str]]:
    by_host: dict[str, deque[str]] = defaultdict(deque)
    for url in urls:
        by_host[url.split("/")[2].lower()].append(url)
    return deque(by_host.values())


def _target_path(url: str, folder: Path) -> str:
    """Return the path for a URL's file. Its name is a hash, so that nothing in a URL can choose where it is written."""
    digest = hashlib.sha256(url.encode()).hexdigest()[:24]
    suffix = os.path.splitext(url.partition("?")[0])[1].lower()
    return os.path.join(folder, digest[:2], digest + (suffix if suffix in IMAGE_SUFFIXES else ".jpg"))


@dataclass
class _HostState:
    """The state that all requests to one host share."""

    connections: asyncio.Semaphore
    paused_until: float = 0.0  # This is a value of `time.monotonic`.
    consecutive_failures: int = 0


class _RetryableError(PhotoError):
    """A request failed in a way that another attempt may not."""


class _Downloader:
    """Downloads a set of URLs in one event loop. Setting `stopped` from another thread cancels it."""

    def __init__(self, targets: dict[str, str], settings: Settings, progress: Progress) -> None:
        self.errors: dict[str, str] = {}
        self.stopped = threading.Event()
        self._targets, self._settings, self._progress = targets, settings, progress
        self._finished_count = 0
        self._hosts: dict[str | None, _HostState] = defaultdict(
            lambda: _HostState(asyncio.Semaphore(settings.connections))
        )

    async def run(self) -> None:
        """Download every target, and record the failures in `errors`."""
        connector = aiohttp.TCPConnector(limit=0, resolver=None if self._settings.allow_private else PublicResolver())
        # The session uses no proxy, which would resolve names unchecked, and no .netrc or cookies, which could leak.
        session = aiohttp.ClientSession(
            connector=connector,
            timeout=TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "curbside", "Accept": "image/*"},
        )
        download_host = partial(_process_queue, self._settings.connections, partial(self._download, session))
        async with session:
            queues = _group_by_host(self._targets)
            task = asyncio.ensure_future(_process_queue(_MAX_CONCURRENT_HOSTS, download_host, queues))
            while not task.done() and not self.stopped.is_set():
                await asyncio.wait([task], timeout=0.2)
                self._progress.advance("Downloading", self._finished_count, len(self._targets))
            if not task.cancel():
                task.result()  # The task has finished, and this raises any error that ended it.

    async def _download(self, session: aiohttp.ClientSession, url: str) -> None:
        """Download one URL to its file, retrying with exponential backoff, or record why it failed."""
        for attempt in range(MAX_ATTEMPTS):
            try:
                data = await self._follow_redirects(session, url)
                check_image_header(data)
            except PhotoError as error:
                if isinstance(error, _RetryableError) and attempt + 1 < MAX_ATTEMPTS:
                    await asyncio.sleep(FIRST_RETRY_SECONDS * 2**attempt)
                    continue
                self.errors[url] = str(error)
            else:
                with atomic_write(Path(self._targets[url])) as draft:
                    draft.write_bytes(data)
            break
        self._finished_count += 1

    async def _follow_redirects(self, session: aiohttp.ClientSession, address: str) -> bytes:
        """Return the body that a URL leads to. Each URL on the way is checked before it is requested."""
        try:
            url = parse_url(address)
            for _ in range(MAX_REDIRECTS + 1):
                check_url(url, self._settings.allow_private)
                result = await self._request(session, url)
                if isinstance(result, bytes):
                    return result
                url = parse_url(urljoin(str(url), result))  # `URL.join` would unescape the path's folders.
        except ValueError as error:
            raise PhotoError("not a valid URL") from error
        raise PhotoError(f"over {MAX_REDIRECTS} redirects")

    async def _request(self, session: aiohttp.ClientSession, url: URL) -> bytes | str:
        """Send one request when its host allows it. Return the body as bytes, or a redirect's location as text."""
        host = self._hosts[url.raw_host]
        async with host.connections:
            while (pause := host.paused_until - time.monotonic()) > 0:
                if pause > MAX_PAUSE_SECONDS:
                    raise PhotoError("the server asks for a long pause: run again later")
                await asyncio.sleep(pause)
            if host.consecutive_failures >= _MAX_CONSECUTIVE_FAILURES:
                raise PhotoError("the server has stopped answering: run again later")
            try:
                async with session.get(url, allow_redirects=False) as response:
                    host.consecutive_failures = 0
                    return await _read_response(response, host)
            except aiohttp.InvalidURL:
                raise
            except (aiohttp.ClientError, TimeoutError) as error:
                if not isinstance(error, aiohttp.ClientPayloadError):  # A host that sends a broken body is still up.
                    host.consecutive_failures += 1
                cause = "timed out" if isinstance(error, TimeoutError) else f"connection failed: {type(error).__name__}"
                raise _RetryableError(cause) from error


async def _read_response(response: aiohttp.ClientResponse, host: _HostState) -> bytes | str:
    """Return the body as bytes, or a redirect's location as text. Raise `PhotoError` for any other response."""
    if response.status in _REDIRECT_STATUSES and "Location" in response.headers:
        return response.headers["Location"]
    if response.status in _RETRYABLE_STATUSES:
        # The pause applies to the whole host, so its other downloads wait too.
        pause = _parse_retry_after(response.headers.get("Retry-After", "0"))
        host.paused_until = max(host.paused_until, time.monotonic() + pause)
        raise _RetryableError(f"HTTP {response.status}")
    if response.status != 200:
        raise PhotoError(f"HTTP {response.status}")
    data = bytearray()
    # The bytes are counted as they arrive, because Content-Length may be false and a gzipped body may expand.
    async for chunk in response.content.iter_any():
        data += chunk
        if max(len(data), response.content_length or 0) > MAX_BYTES:
            raise PhotoError(f"oversized: over {MAX_BYTES // 2**20} MiB")
    return bytes(data)


def _parse_retry_after(header: str) -> float:
    """Return the seconds to wait, from a `Retry-After` header that holds seconds or a date. It is 0 if malformed."""
    try:
        return float(header) if header.isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return 0


async def _process_queue(concurrency: int, process: Callable[[Item], Awaitable[None]], queue: deque[Item]) -> None:
    """Await `process` on each item until the queue is empty, with at most `concurrency` items in progress."""

    async def worker() -> None:
        while queue:
            await process(queue.popleft())

    await asyncio.gather(*(worker() for _ in range(min(concurrency, len(queue)))))

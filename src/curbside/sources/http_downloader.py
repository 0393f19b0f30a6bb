"""The HTTP client for photos. It runs many requests at once, and limits the load on each host."""

import asyncio
import os
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial
from itertools import pairwise
from typing import TypeVar
from urllib.parse import urljoin

import aiohttp
import numpy as np
import polars as pl
import simplejpeg
from yarl import URL

from curbside.errors import PhotoError
from curbside.images.decode import check_image_header
from curbside.progress import Progress
from curbside.settings import Settings
from curbside.sources.addresses import PublicResolver, check_url, parse_url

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


def download_all(targets: pl.DataFrame, settings: Settings, progress: Progress) -> pl.Series:
    """Download each `url` to its `file`, and return the cause of each failure. The rows are sorted by `host`."""
    downloader = _Downloader(targets, settings, progress)
    # The event loop gets a new thread, because a notebook's thread already runs one.
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(asyncio.run, downloader.run()).result()
        finally:
            downloader.stopped.set()
    return downloader.errors()


def split_by_host(targets: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield the rows of each host from a table that is sorted by `host`."""
    hosts = targets["host"].to_numpy()
    starts = np.flatnonzero(hosts[1:] != hosts[:-1]) + 1
    return (targets[int(start) : int(end)] for start, end in pairwise(np.r_[0, starts, len(hosts)]))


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

    def __init__(self, targets: pl.DataFrame, settings: Settings, progress: Progress) -> None:
        self.stopped = threading.Event()
        self._targets, self._settings, self._progress = targets.with_row_index(), settings, progress
        self._finished_count = 0
        # Millions of URLs may fail for a few causes, so each URL has only its cause's number.
        self._cause_numbers, self._causes = np.zeros(len(targets), np.uint32), dict[str | None, int]({None: 0})
        self._draft_suffix = f".{uuid.uuid4().hex}.part"
        self._hosts: dict[str | None, _HostState] = defaultdict(
            lambda: _HostState(asyncio.Semaphore(settings.connections))
        )

    def errors(self) -> pl.Series:
        """Return why each URL failed, or null if it didn't."""
        return pl.Series("error", list(self._causes), pl.String).gather(self._cause_numbers)

    async def run(self) -> None:
        """Download every target, and record the failures."""
        connector = aiohttp.TCPConnector(limit=0, resolver=None if self._settings.allow_private else PublicResolver())
        # The session uses no proxy, which would resolve names unchecked, and no .netrc or cookies, which could leak.
        session = aiohttp.ClientSession(
            connector=connector,
            timeout=TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "curbside", "Accept": "image/*"},
        )
        async with session:
            hosts = split_by_host(self._targets)
            task = asyncio.ensure_future(
                _process_all(_MAX_CONCURRENT_HOSTS, partial(self._download_host, session), hosts)
            )
            while not task.done() and not self.stopped.is_set():
                await asyncio.wait([task], timeout=0.2)
                self._progress.advance("Downloading", self._finished_count, len(self._targets))
            if not task.cancel():
                task.result()  # The task has finished, and this raises any error that ended it.

    async def _download_host(self, session: aiohttp.ClientSession, targets: pl.DataFrame) -> None:
        rows = targets["index", "url", "file"].iter_rows()  # This makes Python objects of a few hundred rows at a time.
        await _process_all(min(self._settings.connections, len(targets)), partial(self._download, session), rows)

    async def _download(self, session: aiohttp.ClientSession, target: tuple[int, str, str]) -> None:
        """Download one URL to its file, retrying with exponential backoff, or record why it failed."""
        index, url, file = target
        for attempt in range(MAX_ATTEMPTS):
            try:
                data = await self._follow_redirects(session, url)
                _check_is_photo(data)
            except PhotoError as error:
                if isinstance(error, _RetryableError) and attempt + 1 < MAX_ATTEMPTS:
                    await asyncio.sleep(FIRST_RETRY_SECONDS * 2**attempt)
                    continue
                self._cause_numbers[index] = self._causes.setdefault(str(error), len(self._causes))
            else:
                _save(data, file, file + self._draft_suffix)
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


def _check_is_photo(data: bytes) -> None:
    """Raise `PhotoError` unless the data starts as a photo does. The scan decodes it later."""
    try:
        simplejpeg.decode_jpeg_header(data)  # This takes a small part of the time that Pillow needs for a JPEG.
    except (ValueError, KeyError):
        check_image_header(data)


def _save(data: bytes, file: str, draft: str) -> None:
    """Write a file that appears whole or not at all. This makes fewer system calls than `atomic_write`."""
    try:
        try:
            stream = open(draft, "wb")  # noqa: SIM115
        except FileNotFoundError:
            os.makedirs(os.path.dirname(draft), exist_ok=True)
            stream = open(draft, "wb")  # noqa: SIM115
        with stream:
            stream.write(data)
        os.replace(draft, file)
    except OSError as error:
        with suppress(OSError):
            os.remove(draft)
        error.filename = file
        raise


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


async def _process_all(concurrency: int, process: Callable[[Item], Awaitable[None]], items: Iterator[Item]) -> None:
    """Await `process` on each item, with at most `concurrency` items in progress."""

    async def worker() -> None:
        for item in items:
            await process(item)

    await asyncio.gather(*(worker() for _ in range(concurrency)))

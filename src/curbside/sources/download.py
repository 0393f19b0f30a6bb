"""Downloading photos: many at once, politely, within limits, and each only once."""

import asyncio
import hashlib
import os
import threading
import time
from collections import ChainMap, defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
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
from curbside.sources.addresses import PublicResolver, check_url, request_url
from curbside.sources.photo_table import IS_URL, IS_USED, exclude
from curbside.storage import atomic_write

Item = TypeVar("Item")

MAX_BYTES = 50 * 2**20
MAX_REDIRECTS = 5
ATTEMPTS = 3
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 120
TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=10, sock_read=20)
_HOSTS_AT_ONCE = 16
_FAILURES_OF_A_DEAD_HOST = 30
_WORTH_RETRYING = {408, 425, 429, 500, 502, 503, 504}


def with_downloads(files: pl.DataFrame, folder: Path, settings: Settings, progress: Progress) -> pl.DataFrame:
    """Replace each URL in `path` by its downloaded file, or mark it failed. The URL stays in `url`."""
    files = files.with_columns(url=pl.when(IS_URL).then("path"))
    urls = files.filter(IS_USED)["url"].drop_nulls().unique(maintain_order=True).to_list()
    targets = {url: _file_for(url, folder) for url in urls}
    missing = {url: file for url, file in targets.items() if not os.path.exists(file)}
    if cluster_address():
        # A host's URLs stay together, so that its limit holds however many machines there are.
        shards = [{url: missing[url] for url in urls} for urls in _by_host(missing)]
        errors = dict(ChainMap(*map_on_workers(partial(_downloaded, settings=settings, progress=SILENT), shards)))
    else:
        errors = _downloaded(missing, settings, progress)
    error = pl.col("url").replace_strict(errors, default=None, return_dtype=pl.String)
    files = exclude(files, error.is_not_null(), error, "failed")
    return files.with_columns(path=pl.when(IS_USED).then(pl.col("path").replace(targets)).otherwise("path"))


def _downloaded(targets: dict[str, str], settings: Settings, progress: Progress) -> dict[str, str]:
    """Returns why each URL failed, if it did."""
    downloader = _Downloader(targets, settings, progress)
    # In a thread of its own, because a notebook's thread already runs an event loop.
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(asyncio.run, downloader.run()).result()
        finally:
            downloader.stopped.set()
    return downloader.errors


def _by_host(urls: Iterable[str]) -> deque[deque[str]]:
    by_host: dict[str, deque[str]] = defaultdict(deque)
    for url in urls:
        by_host[url.split("/")[2].lower()].append(url)
    return deque(by_host.values())


def _file_for(url: str, folder: Path) -> str:
    """Named by hash alone, so that nothing in a URL can choose where it is written."""
    digest = hashlib.sha256(url.encode()).hexdigest()[:24]
    suffix = os.path.splitext(url.partition("?")[0])[1].lower()
    return os.path.join(folder, digest[:2], digest + (suffix if suffix in IMAGE_SUFFIXES else ".jpg"))


class _Host:
    def __init__(self, connections: int) -> None:
        self.slots = asyncio.Semaphore(connections)
        self.quiet_until = 0.0
        self.failures_in_a_row = 0


class _TryAgainError(PhotoError):
    pass


class _Downloader:
    def __init__(self, targets: dict[str, str], settings: Settings, progress: Progress) -> None:
        self.errors: dict[str, str] = {}
        self.stopped = threading.Event()
        self._targets, self._settings, self._progress, self._done = targets, settings, progress, 0
        self._hosts: dict[str | None, _Host] = defaultdict(lambda: _Host(settings.connections))

    async def run(self) -> None:
        connector = aiohttp.TCPConnector(limit=0, resolver=None if self._settings.allow_private else PublicResolver())
        # No proxy, .netrc or cookies: a proxy would resolve names unchecked, and the others would leak.
        session = aiohttp.ClientSession(
            connector=connector,
            timeout=TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "curbside", "Accept": "image/*"},
        )
        queues = _by_host(self._targets)

        async def serve_url(url: str) -> None:
            await self._download(session, url)

        async def serve_host(urls: deque[str]) -> None:
            await _drain(urls, self._settings.connections, serve_url)

        async with session:
            work = asyncio.ensure_future(_drain(queues, _HOSTS_AT_ONCE, serve_host))
            while not work.done() and not self.stopped.is_set():
                await asyncio.wait([work], timeout=0.2)
                self._progress.advance("Downloading", self._done, len(self._targets))
            if not work.cancel():
                work.result()

    async def _download(self, session: aiohttp.ClientSession, url: str) -> None:
        for attempt in range(ATTEMPTS):
            try:
                data = await self._follow(session, url)
                check_image_header(data)
            except PhotoError as error:
                if isinstance(error, _TryAgainError) and attempt + 1 < ATTEMPTS:
                    await asyncio.sleep(FIRST_PAUSE * 2**attempt)
                    continue
                self.errors[url] = str(error)
            else:
                with atomic_write(Path(self._targets[url])) as draft:
                    draft.write_bytes(data)
            break
        self._done += 1

    async def _follow(self, session: aiohttp.ClientSession, address: str) -> bytes:
        try:
            url = request_url(address)
            for _ in range(MAX_REDIRECTS + 1):
                check_url(url, self._settings.allow_private)
                answer = await self._request(session, url)
                if isinstance(answer, bytes):
                    return answer
                url = request_url(urljoin(str(url), answer))  # `URL.join` would unescape the path's folders
        except ValueError as error:
            raise PhotoError("not a valid URL") from error
        raise PhotoError(f"over {MAX_REDIRECTS} redirects")

    async def _request(self, session: aiohttp.ClientSession, url: URL) -> bytes | str:
        """The body, or where it has moved to."""
        host = self._hosts[url.raw_host]
        async with host.slots:
            while (pause := host.quiet_until - time.monotonic()) > 0:
                if pause > LONGEST_PAUSE:
                    raise PhotoError("the server asks for a long pause: run again later")
                await asyncio.sleep(pause)
            if host.failures_in_a_row >= _FAILURES_OF_A_DEAD_HOST:
                raise PhotoError("the server has stopped answering: run again later")
            try:
                async with session.get(url, allow_redirects=False) as response:
                    host.failures_in_a_row = 0
                    return await _answer(response, host)
            except aiohttp.InvalidURL:
                raise
            except (aiohttp.ClientError, TimeoutError) as error:
                host.failures_in_a_row += not isinstance(error, aiohttp.ClientPayloadError)
                raise _TryAgainError(
                    "timed out" if isinstance(error, TimeoutError) else f"connection failed: {type(error).__name__}"
                ) from error


async def _answer(response: aiohttp.ClientResponse, host: _Host) -> bytes | str:
    if response.status in (301, 302, 303, 307, 308) and "Location" in response.headers:
        return response.headers["Location"]
    if response.status in _WORTH_RETRYING:
        # The pause is the whole host's: its other downloads wait too.
        host.quiet_until = max(host.quiet_until, time.monotonic() + _seconds(response.headers.get("Retry-After", "0")))
        raise _TryAgainError(f"HTTP {response.status}")
    if response.status != 200:
        raise PhotoError(f"HTTP {response.status}")
    data = bytearray()
    async for chunk in response.content.iter_any():  # counted as it comes: a header may lie, and gzip may swell
        data += chunk
        if max(len(data), response.content_length or 0) > MAX_BYTES:
            raise PhotoError(f"oversized: over {MAX_BYTES // 2**20} MiB")
    return bytes(data)


def _seconds(retry_after: str) -> float:
    try:
        return (
            float(retry_after)
            if retry_after.isdigit()
            else parsedate_to_datetime(retry_after).timestamp() - time.time()
        )
    except ValueError:
        return 0


async def _drain(queue: deque[Item], workers: int, serve: Callable[[Item], Awaitable[None]]) -> None:
    async def work() -> None:
        while queue:
            await serve(queue.popleft())

    await asyncio.gather(*(work() for _ in range(min(workers, len(queue)))))

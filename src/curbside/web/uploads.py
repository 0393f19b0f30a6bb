"""Receiving uploads in bounded memory, in such a way that slow clients can't keep fast ones out."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import Request

QUEUE_FULL = "The queue is full. Try again in a second."
_MAX_TOTAL_BYTES = 2**29
_MAX_UNFINISHED = 512  # Each upload holds a socket, and a process may usually open 1,024 files.


@dataclass(eq=False)
class _Upload:
    """An upload that is still arriving. Expiring its `timeout` interrupts the task that is reading it."""

    timeout: asyncio.Timeout
    start_time: float = field(default_factory=time.monotonic)
    body: bytearray = field(default_factory=bytearray)
    evicted: bool = False


class UploadQueue:
    """The request bodies that a server holds in memory. Only the event loop's thread may use it.

    An upload takes one of the `capacity` places once it is complete, and `waiting` counts those that are taken. Until
    then it is charged only for the bytes that have arrived, and is evicted if others need the room.
    """

    def __init__(self, capacity: int, max_upload_bytes: int) -> None:
        self.waiting = 0
        self._capacity, self._free_bytes = capacity, max(_MAX_TOTAL_BYTES, max_upload_bytes)
        self._unfinished: list[_Upload] = []  # The oldest is first.

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[bytearray]:
        """Yield the request's body, and keep its place and its bytes until the block ends. Raises a 429 if full."""
        self._check_capacity()
        body = await self._receive(request)
        size = len(body)
        try:
            self._check_capacity()
            self.waiting += 1
            try:
                yield body
            finally:
                self.waiting -= 1
        finally:
            self._free_bytes += size

    def _check_capacity(self) -> None:
        if self.waiting >= self._capacity:
            raise HTTPException(429, QUEUE_FULL, {"retry-after": "1"})

    async def _receive(self, request: Request) -> bytearray:
        """Read a whole body, and charge its bytes to the budget. Raises a 429 if it is evicted meanwhile."""
        upload = _Upload(asyncio.timeout(None))
        try:
            async with upload.timeout:
                self._unfinished.append(upload)
                self._evict_until_within_limits()
                async for chunk in request.stream():
                    if not upload.evicted:
                        upload.body += chunk
                        self._free_bytes -= len(chunk)
                        self._evict_until_within_limits()
                    if upload.evicted:
                        raise TimeoutError
        except BaseException as error:
            self._discard(upload)
            if isinstance(error, TimeoutError):
                raise HTTPException(429, QUEUE_FULL, {"retry-after": "1", "connection": "close"}) from None
            raise
        self._unfinished.remove(upload)
        return upload.body

    def _evict_until_within_limits(self) -> None:
        while self._free_bytes < 0 or len(self._unfinished) > _MAX_UNFINISHED:
            victim, now = self._unfinished[0], time.monotonic()
            if self._free_bytes < 0:
                # The upload that has held the most memory for longest goes first, which spares small and fast ones.
                victim = max(self._unfinished, key=lambda upload: len(upload.body) * (now - upload.start_time))
            self._discard(victim)
            victim.timeout.reschedule(0)

    def _discard(self, upload: _Upload) -> None:
        if not upload.evicted:
            self._unfinished.remove(upload)
            self._free_bytes += len(upload.body)
            upload.body, upload.evicted = bytearray(), True

"""Receiving uploads in bounded memory, so that slow clients can't keep fast ones out."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import Request

QUEUE_FULL = "The queue is full. Try again in a second."
_MAX_BYTES = 2**29
_MAX_ARRIVING = 512  # Each holds a socket, and a process may usually open 1,024 files.


@dataclass(eq=False)
class _Upload:
    cutoff: asyncio.Timeout
    started: float = field(default_factory=time.monotonic)
    body: bytearray = field(default_factory=bytearray)
    evicted: bool = False


class UploadQueue:
    """The request bodies that a server holds. Only the event loop's thread may use it.

    An upload takes a place in the queue once it is complete. Until then it is charged only for the bytes that have
    arrived, and is evicted if others need the room.
    """

    def __init__(self, places: int, largest_upload: int) -> None:
        self.waiting = 0  # complete uploads that have no answer yet
        self._places, self._free_bytes = places, max(_MAX_BYTES, largest_upload)
        self._arriving: list[_Upload] = []  # oldest first

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[bytearray]:
        """Give the request's body, and hold its place and its bytes until the block ends. Raises a 429 if full."""
        self._require_place()
        body = await self._receive(request)
        size = len(body)
        try:
            self._require_place()
            self.waiting += 1
            try:
                yield body
            finally:
                self.waiting -= 1
        finally:
            self._free_bytes += size

    def _require_place(self) -> None:
        if self.waiting >= self._places:
            raise HTTPException(429, QUEUE_FULL, {"retry-after": "1"})

    async def _receive(self, request: Request) -> bytearray:
        upload = _Upload(asyncio.timeout(None))
        try:
            async with upload.cutoff:
                self._arriving.append(upload)
                self._make_room()
                async for chunk in request.stream():
                    if not upload.evicted:
                        upload.body += chunk
                        self._free_bytes -= len(chunk)
                        self._make_room()
                    if upload.evicted:
                        raise TimeoutError
        except BaseException as error:
            self._discard(upload)
            if isinstance(error, TimeoutError):
                raise HTTPException(429, QUEUE_FULL, {"retry-after": "1", "connection": "close"}) from None
            raise
        self._arriving.remove(upload)
        return upload.body

    def _make_room(self) -> None:
        while self._free_bytes < 0 or len(self._arriving) > _MAX_ARRIVING:
            victim, now = self._arriving[0], time.monotonic()
            if self._free_bytes < 0:
                # The upload that has held the most memory for longest goes first, which spares small and fast ones.
                victim = max(self._arriving, key=lambda upload: len(upload.body) * (now - upload.started))
            self._discard(victim)
            victim.cutoff.reschedule(0)

    def _discard(self, upload: _Upload) -> None:
        if not upload.evicted:
            self._arriving.remove(upload)
            self._free_bytes += len(upload.body)
            upload.body, upload.evicted = bytearray(), True

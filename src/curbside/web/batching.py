"""Answering requests that arrive together in one pass."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from curbside.parallel import cores

Row = dict[str, Any]


class Batcher:
    """No request waits for company: a batch is whatever arrived while the workers were busy."""

    def __init__(self, answer: Callable[[list[bytes]], list[Row]], largest: int, workers: int | None = None) -> None:
        self._answer, self._largest, self._idle = answer, largest, workers or cores()
        self._pool = ThreadPoolExecutor(self._idle)
        self._waiting: list[tuple[bytes, asyncio.Future[Row]]] = []
        self._running: set[asyncio.Task[None]] = set()

    async def __call__(self, photo: bytes) -> Row:
        future: asyncio.Future[Row] = asyncio.get_running_loop().create_future()
        self._waiting.append((photo, future))
        if self._idle:
            self._idle -= 1
            self._running.add(task := asyncio.create_task(self._work()))
            task.add_done_callback(self._running.discard)
        return await future

    def close(self) -> None:
        self._pool.shutdown()

    async def _work(self) -> None:
        while batch := self._waiting[: self._largest]:
            del self._waiting[: self._largest]
            try:
                rows = await asyncio.get_running_loop().run_in_executor(
                    self._pool, self._answer, [photo for photo, _ in batch]
                )
            except Exception as error:
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
            else:
                for (_, future), row in zip(batch, rows, strict=True):
                    if not future.done():
                        future.set_result(row)
        self._idle += 1

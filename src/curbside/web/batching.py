"""Dynamic batching of prediction requests."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Result = dict[str, Any]
BatchFunction = Callable[[list[bytes]], list[Result]]


class Batcher:
    """Runs `process` on batches of uploaded photos in a pool of threads. Only the event loop's thread may call it.

    A request never waits for a batch to fill: a batch is whatever arrived while all of the workers were busy.
    """

    def __init__(self, process: BatchFunction, max_batch_size: int, workers: int) -> None:
        self._process, self._max_batch_size, self._idle_workers = process, max_batch_size, workers
        self._executor = ThreadPoolExecutor(workers)
        self._pending: list[tuple[bytes, asyncio.Future[Result]]] = []
        self._tasks: set[asyncio.Task[None]] = set()  # The event loop keeps only weak references to its tasks.

    async def submit(self, photo: bytes) -> Result:
        """Queue the bytes of one photo, and return its result once its batch has been processed."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._pending.append((photo, future))
        if self._idle_workers:
            self._idle_workers -= 1
            task = asyncio.create_task(self._process_pending())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return await future

    def close(self) -> None:
        """Wait for the batches in progress, and stop the threads."""
        self._executor.shutdown()

    async def _process_pending(self) -> None:
        """Process batches on one worker until none is pending. A future is already done if it has been cancelled."""
        while batch := self._pending[: self._max_batch_size]:
            del self._pending[: self._max_batch_size]
            photos, futures = zip(*batch, strict=True)
            try:
                results = await asyncio.get_running_loop().run_in_executor(self._executor, self._process, list(photos))
            except Exception as error:
                for future in futures:
                    if not future.done():
                        future.set_exception(error)
            else:
                for future, result in zip(futures, results, strict=True):
                    if not future.done():
                        future.set_result(result)
        self._idle_workers += 1

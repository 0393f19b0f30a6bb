"""Writes a Parquet file a batch at a time, without PyArrow, which the server install leaves out for its size."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import Full, Queue
from typing import IO, Any

import polars as pl

# Polars queues several row groups at each step of a query, so small ones keep its read-ahead small.
ROWS_PER_GROUP = 10_000


@contextmanager
def parquet_writer(file: IO[bytes], schema: pl.Schema, **options: Any) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that appends a batch to the file. `options` are those of `LazyFrame.sink_parquet`.

    Polars can't append to a file, but it can stream a source into one. It does that in another thread, so that the
    caller's work, with its locks and its handling of Ctrl-C, stays in the caller's thread.
    """
    from polars.io.plugins import register_io_source

    pending: Queue[pl.DataFrame | None] = Queue(maxsize=1)

    def take_batches() -> Iterator[pl.DataFrame]:
        while (batch := pending.get()) is not None:
            yield batch

    def append(batch: pl.DataFrame | None) -> None:
        while not writing.done():
            with suppress(Full):
                pending.put(batch, timeout=0.1)
                return
        writing.result()  # This raises the error that stopped the writer, such as a full disk.

    source = register_io_source(lambda *_: take_batches(), schema=schema)
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: source.sink_parquet(file, row_group_size=ROWS_PER_GROUP, **options))
        try:
            yield append
        finally:
            append(None)
        writing.result()

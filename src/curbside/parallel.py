"""Runs a pure function over shards of photos, on every core or on a cluster, in order and in bounded memory."""

import os
import pickle
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import chain, islice
from typing import Any, TypeVar

from curbside.cpus import usable_cpus

Shard = TypeVar("Shard")
Result = TypeVar("Result")

# Decoding a small photo is mostly Python, which threads can't run in parallel. But with fewer photos than this,
# starting processes costs more than it saves.
_MIN_PHOTOS_FOR_PROCESSES = 6000
_IDLE_PROCESS_SECONDS = 60
_POOL_LOCK = threading.Lock()


def process_rank() -> int:
    """Return this process's rank among those that `torchrun` started, or 0 without `torchrun`."""
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def world_size() -> int:
    """Return how many processes `torchrun` started, or 1 without `torchrun`."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def cluster_address() -> str | None:
    """Return the address of the Ray cluster that `CURBSIDE_CLUSTER` names, or None."""
    return os.environ.get("CURBSIDE_CLUSTER") or None


def chunked(items: Any, size: int) -> Iterator[Any]:
    """Yield consecutive slices of at most `size` items from a sequence, array or table."""
    return (items[start : start + size] for start in range(0, len(items), size))


def choose_shard_size(items: Sized, largest: int) -> int:
    """Return a shard size of at most `largest` that gives every core several shards."""
    return max(1, min(largest, len(items) // (4 * usable_cpus())))


def map_in_threads(function: Callable[[Shard], Result], shards: Iterable[Shard]) -> Iterator[Result]:
    """Yield `function(shard)` for each shard, in order, from a thread pool that runs only a few shards ahead."""
    shards = iter(shards)
    first = list(islice(shards, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    # The spare thread works while another waits for the interpreter's lock.
    pool = ThreadPoolExecutor(usable_cpus() + 1)
    running: deque[Future[Result]] = deque()
    try:
        for shard in chain(first, shards):
            running.append(pool.submit(function, shard))
            if len(running) > 2 * usable_cpus():
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_on_workers(function: Callable[[Shard], Result], shards: Iterable[Shard]) -> Iterator[Result]:
    """Yield `function(shard)` for each shard, in order, on the cluster if there is one and otherwise in threads."""
    if address := cluster_address():
        from curbside.cluster import map_on_cluster

        return map_on_cluster(address, function, shards)
    return map_in_threads(function, shards)


def map_in_processes(function: Callable[[Shard], Result], shards: Iterable[Shard], photos: int) -> Iterator[Result]:
    """Do as `map_on_workers` does, but in local processes if `photos`, the total count, is large enough to gain.

    This suits functions that mostly decode. The function and the shards must be picklable.
    """
    if photos < _MIN_PHOTOS_FOR_PROCESSES or cluster_address():
        yield from map_on_workers(function, shards)
        return
    from joblib import Parallel, delayed

    run = Parallel(
        usable_cpus(), return_as="generator", batch_size=1, initializer=_exit_with_parent, initargs=(os.getpid(),)
    )
    yield from run(delayed(function)(shard) for shard in shards)


def call_in_process(function: Callable[..., Result], *arguments: Any) -> Result:
    """Return `function(*arguments)` from a pool with a process for each core. Many threads may call this at once.

    The result comes back in a temporary file, because the pool's one pipe would carry frames for only a few cores.
    """
    with tempfile.TemporaryDirectory(prefix="curbside-") as folder:
        file = os.path.join(folder, "result")
        try:
            with _POOL_LOCK:
                future = _process_pool(os.getcwd()).submit(_write_result, file, function, arguments)
            future.result()
        except BrokenExecutor:
            _process_pool.cache_clear()  # A process was killed. The next call starts a new pool.
            raise
        with open(file, "rb") as stream:
            result: Result = pickle.load(stream)
    return result


@lru_cache(1)
def _process_pool(working_folder: str) -> Any:
    """Return a pool whose processes start in this folder. Unlike the standard library's, they don't run `__main__`."""
    from joblib.externals.loky import ProcessPoolExecutor

    return ProcessPoolExecutor(
        usable_cpus(),
        timeout=_IDLE_PROCESS_SECONDS,
        initializer=_exit_with_parent,
        initargs=(os.getpid(),),
        env=dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"], "1"),
    )


def _write_result(file: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    with open(file, "wb") as stream:
        pickle.dump(function(*arguments), stream, pickle.HIGHEST_PROTOCOL)


def _exit_with_parent(parent: int) -> None:
    """End a worker soon after its parent is killed, so that none is left holding the terminal."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()

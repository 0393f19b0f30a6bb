"""Running a pure function over shards of photos, on every core or on a cluster: in order, with memory flat."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

from curbside.cpus import usable_cpus

Shard = TypeVar("Shard")
Result = TypeVar("Result")

# Decoding a small photo is mostly Python, which threads can't share out; below this many,
# starting processes costs more than it saves.
_PHOTOS_WORTH_PROCESSES = 6000


def cores() -> int:
    return usable_cpus()


def process_rank() -> int:
    """This process's place among those that `torchrun` started."""
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def cluster_address() -> str | None:
    return os.environ.get("CURBSIDE_CLUSTER") or None


def chunked(items: Any, size: int) -> Iterator[Any]:
    """Consecutive slices of a sequence, array or table."""
    return (items[start : start + size] for start in range(0, len(items), size))


def choose_shard_size(items: Sequence[Any] | Any, largest: int) -> int:
    """Small enough that every core gets several shards."""
    return max(1, min(largest, len(items) // (4 * cores())))


def map_in_threads(work: Callable[[Shard], Result], shards: Iterable[Shard]) -> Iterator[Result]:
    shards = iter(shards)
    if len(first := list(islice(shards, 2))) < 2:
        yield from map(work, first)
        return
    pool = ThreadPoolExecutor(cores() + 1)  # the spare one works while another waits for the interpreter's lock
    running: deque[Future[Result]] = deque()
    try:
        for shard in chain(first, shards):
            running.append(pool.submit(work, shard))
            if len(running) > 2 * cores():
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_on_workers(work: Callable[[Shard], Result], shards: Iterable[Shard]) -> Iterator[Result]:
    """For a stage: on the cluster if there is one, and otherwise in threads."""
    if address := cluster_address():
        from curbside.cluster import map_on_cluster

        return map_on_cluster(address, work, shards)
    return map_in_threads(work, shards)


def map_in_processes(work: Callable[[Shard], Result], shards: Iterable[Shard], photos: int) -> Iterator[Result]:
    """For work that mostly decodes. `work` and the shards must be picklable."""
    if photos < _PHOTOS_WORTH_PROCESSES or cluster_address():
        yield from map_on_workers(work, shards)
        return
    from joblib import Parallel, delayed

    run = Parallel(cores(), return_as="generator", batch_size=1, initializer=_follow, initargs=(os.getpid(),))
    yield from run(delayed(work)(shard) for shard in shards)


def _follow(parent: int) -> None:
    """End a worker soon after its parent is killed, so that none is left holding the terminal."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()

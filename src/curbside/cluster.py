"""Runs a function over shards on a Ray cluster, and keeps a worker on each of its GPUs."""

import logging
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import islice
from typing import Any

from curbside.errors import SettingsError

_MAX_SHARDS_IN_FLIGHT = 4096  # This bounds the driver's memory.
_BLOCKS_PER_CORE = 8
_GPU_WORKER_PREFIX, _GPU_WORKER_RESTARTS = "curbside-gpu-", 3
_started_gpu_workers: list[Any] = []  # Ray ends an actor once its creator holds no handle to it.


def map_on_cluster(address: str, function: Callable[[Any], Any], shards: Iterable[Any]) -> Iterator[Any]:
    """Yield `function(shard)` for each shard, in order, computed on the Ray cluster at `address`.

    Ray runs a lost worker's shards again, so the function must be pure.
    """
    ray, shards = _connect(address), iter(shards)

    def run(row: dict[str, bytes]) -> dict[str, bytes]:
        return {"result": pickle.dumps(function(pickle.loads(row["shard"])))}

    while window := [{"shard": pickle.dumps(shard)} for shard in islice(shards, _MAX_SHARDS_IN_FLIGHT)]:
        blocks = min(len(window), _BLOCKS_PER_CORE * max(1, int(ray.cluster_resources().get("CPU", 1))))
        for row in ray.data.from_items(window, override_num_blocks=blocks).map(run, num_cpus=1).iter_rows():
            yield pickle.loads(row["result"])


class _GpuWorker:
    """A Ray actor: a process that sees one GPU, and so keeps its networks loaded between calls."""

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


def start_gpu_workers(address: str) -> list[Any]:
    """Start a worker on each GPU that no other job holds, and return them all. They end with this program."""
    ray = _connect(address)
    if workers := gpu_workers():
        return workers
    # A worker reserves no CPU, so that every core of its machine still decodes.
    restarts = {"max_restarts": _GPU_WORKER_RESTARTS, "max_task_retries": _GPU_WORKER_RESTARTS}
    actor = ray.remote(num_gpus=1, num_cpus=0, **restarts)(_GpuWorker)
    count = int(ray.available_resources().get("GPU", 0))
    workers = [actor.options(name=f"{_GPU_WORKER_PREFIX}{index}").remote() for index in range(count)]
    _started_gpu_workers.extend(workers)
    return workers


def gpu_workers() -> list[Any]:
    """Return this job's GPU workers, in the program that started them or in any of its tasks."""
    import ray

    return [ray.get_actor(name) for name in sorted(ray.util.list_named_actors()) if name.startswith(_GPU_WORKER_PREFIX)]


def call_gpu_worker(worker: Any, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Start `function(*arguments)` on a GPU worker. If the worker dies, Ray starts another and calls it again."""
    future: Future[Any] = worker.call.remote(function, *arguments).future()
    return future


def stop_gpu_worker(worker: Any) -> None:
    """End a worker, and free its GPU."""
    import ray

    ray.kill(worker)


def _connect(address: str) -> Any:
    """Connect to the cluster unless Ray is connected already, with usage reports off, and return the `ray` module."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray.data
    except ImportError as error:
        raise SettingsError('CURBSIDE_CLUSTER needs an extra: pip install ".[ray]"') from error
    if not ray.is_initialized():
        if address == "local":
            raise SettingsError("CURBSIDE_CLUSTER must be the address of a running Ray cluster, or auto.")
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except ConnectionError as error:
            raise SettingsError(
                f"No Ray cluster answers at {address}. Start one, or unset CURBSIDE_CLUSTER."
            ) from error
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order, context.enable_progress_bars = True, False
    return ray

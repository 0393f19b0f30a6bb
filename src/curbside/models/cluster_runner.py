"""Runs networks on a Ray cluster's GPUs.

Shards of photos go to every worker, with a GPU or without. A worker decodes them and sends the frames to a GPU. So a
mixed cluster uses all its CPUs, and yet every output has the GPUs' arithmetic, as its cache key says.
"""

import random
from functools import cache
from typing import Any

import numpy as np

from curbside.cluster import call_gpu_worker, gpu_workers, start_gpu_workers, stop_gpu_worker
from curbside.models.device_choice import CLUSTER_PREFIX, CPU, choose_device
from curbside.models.runtime import Network


@cache
def choose_cluster_device(address: str, name: str) -> str:
    """Start a worker on each of the cluster's free GPUs, and return the device that stands for those that work."""
    name = name.partition(":")[0]  # An index counts this machine's GPUs. Each worker sees only its own.
    workers = start_gpu_workers(address)
    choices = [call_gpu_worker(worker, choose_device, name) for worker in workers]
    working = [choice.result() != CPU for choice in choices]
    for worker, works in zip(workers, working, strict=True):
        if not works:
            stop_gpu_worker(worker)
    return CLUSTER_PREFIX + name if any(working) else CPU


class ClusterRunner:
    """One network on all the GPUs of the cluster. It works in the program that started the job and in any worker."""

    def __init__(self, network: Network, workers: list[Any], arithmetic: str, batch_size: int) -> None:
        self._network, self._workers, self.arithmetic, self.batch_size = network, workers, arithmetic, batch_size

    @classmethod
    def load(cls, network: Network) -> "ClusterRunner | None":
        """Load the network on every GPU. Return None unless all of them can run it."""
        workers = gpu_workers()
        loading = [call_gpu_worker(worker, _load, network) for worker in workers]
        loaded = [outcome for future in loading if (outcome := future.result())]
        if not workers or len(loaded) < len(workers):
            return None
        kinds, batch_sizes = zip(*loaded, strict=True)
        return cls(network, workers, "+".join(sorted(set(kinds))), max(batch_sizes))

    def run(self, frames: np.ndarray) -> np.ndarray:
        """Return the outputs for uint8 frames. Choosing a GPU at random spreads the load with no coordination."""
        worker = random.SystemRandom().choice(self._workers)
        return np.asarray(call_gpu_worker(worker, _run, self._network, frames).result())


def _local_runner(network: Network) -> Any:
    return network.on(choose_device(network.device.removeprefix(CLUSTER_PREFIX))).runner


def _load(network: Network) -> tuple[str, int] | None:
    runner = _local_runner(network)
    return runner and (runner.arithmetic, runner.batch_size)


def _run(network: Network, frames: np.ndarray) -> np.ndarray:
    return np.asarray(_local_runner(network).run(frames))

"""Runs a function over shards on a Ray cluster."""

import logging
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from curbside.errors import SettingsError

_MAX_SHARDS_IN_FLIGHT = 4096  # This bounds the driver's memory.
_BLOCKS_PER_CORE = 8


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

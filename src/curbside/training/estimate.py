"""Estimates how long a run will take on this machine's CPU, and how much disk it needs.

Loading torch to time a real step would take longer than the rest of a dry run. So the costs below were measured on a
reference machine, and are scaled by the speed of a matrix product here.
"""

import timeit
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from curbside.cpus import usable_cpus
from curbside.settings import Settings
from curbside.storage import CATALOG_BYTES_PER_PHOTO
from curbside.training.recipe import choose_method, fine_tuning_recipe, resolve_member_settings, scratch_recipe

_REFERENCE_GFLOPS = 2 * 125  # The reference machine has two cores, each this fast in float32, and native bfloat16.
_STARTUP_SECONDS = 6
_SCRATCH_SECONDS = 2.2e-4  # This trains the compact network on one sample, at 32 pixels and a width of 32.
_WIDTH_EXPONENT = 1.4  # Doubling the width multiplies the time by 2.6, since wider layers run more efficiently.
_BACKBONE_SECONDS = 0.025  # This embeds one photo with the default backbone.
_FINE_TUNING_FACTOR = 6  # A step of fine-tuning runs forward and backward, and not in int8.
_BACKBONE_BYTES, _BYTES_PER_EMBEDDING = 113e6, 4 * 768
_ASSUMED_SIDE = 1000  # It stands in for the size of photos that are still to be downloaded.
_ASSUMED_FOLDS = 3  # It stands in for the number of folds when they come from a field.


@dataclass(frozen=True)
class Estimate:
    """The training method that a run would use, and its rough cost."""

    method: str
    seconds: float
    disk_bytes: float


def estimate_cost(
    split_sizes: Mapping[str, int], sample: pl.DataFrame, read_seconds: float, settings: Settings
) -> Estimate:
    """Estimate a run in an empty workspace. `sample` has measured rows, and `read_seconds` is a photo's decoding."""
    total, num_train = sum(split_sizes.values()), split_sizes["train"]
    num_fitted = total - split_sizes.get("test", 0)
    sizes = sample.drop_nulls("width")
    if sizes.is_empty():
        sizes = pl.select(width=_ASSUMED_SIDE, height=_ASSUMED_SIDE)
    method = choose_method(sizes, num_fitted, settings)
    num_trainings = 1
    if settings.folds:
        num_trainings += settings.folds if isinstance(settings.folds, int) else _ASSUMED_FOLDS

    members = resolve_member_settings(settings, method)
    if method == "backbone":
        epochs = fine_tuning_recipe(224, False, settings).epochs if settings.unfreeze else 0
        passes = total + _FINE_TUNING_FACTOR * epochs * num_train * num_trainings * len(members)
        compute_seconds, cache_bytes = passes * _BACKBONE_SECONDS, _BACKBONE_BYTES + total * _BYTES_PER_EMBEDDING
    else:
        compute_seconds = 0
        for member in members:
            recipe = scratch_recipe(num_train, member)
            relative_cost = (recipe.side / 32) ** 2 * ((member.width or 32) / 32) ** _WIDTH_EXPONENT
            compute_seconds += num_trainings * recipe.epochs * num_train * relative_cost * _SCRATCH_SECONDS
        cache_bytes = num_fitted * 3 * recipe.frame**2

    # Each photo is decoded once to scan it, and again for the network.
    decode_seconds = 2 * total * read_seconds / usable_cpus()
    seconds = _STARTUP_SECONDS + decode_seconds + compute_seconds * _REFERENCE_GFLOPS / _measure_gflops()
    return Estimate(method, seconds, total * CATALOG_BYTES_PER_PHOTO + cache_bytes)


def _measure_gflops() -> float:
    """Return the float32 speed of all usable cores, from the fastest of a few products on one core."""
    matrix = np.ones((512, 512), np.float32)
    with threadpool_limits(1):
        seconds = min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=8))
    return usable_cpus() * 2 * len(matrix) ** 3 / seconds / 1e9

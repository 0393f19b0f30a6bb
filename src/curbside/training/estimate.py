"""Roughly how long a run will take here and how much disk it needs, from a second's worth of trial work."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch

from curbside.images.decode import FULL_BOX
from curbside.inference.feature_cache import MappedRows
from curbside.parallel import cores
from curbside.settings import Settings
from curbside.storage import CATALOG_BYTES_PER_PHOTO
from curbside.training.loop import Trainer
from curbside.training.networks import scratch_network, scratch_preprocessor
from curbside.training.objectives import ClassificationObjective
from curbside.training.recipe import Recipe, choose_method, members_of, recipe_for, sampled_sizes

_UNSEEN_SIDE = 1000  # of photos that are still to be downloaded
# Of the default backbone, a ViT-B/16 at 224 pixels.
_BACKBONE_BYTES, _BACKBONE_FEATURES, _BACKBONE_TOKENS, _BACKBONE_WEIGHTS = 113e6, 768, 196, 86e6


@dataclass(frozen=True)
class Estimate:
    method: str
    seconds: float
    disk_bytes: float


def estimate_cost(photos: pl.DataFrame, classes: list[str], settings: Settings) -> Estimate:
    """For an empty workspace. `photos` have a `path` and are `external` if they come from a separate test set."""
    sizes, reading = sampled_sizes(photos["path"], 200)
    seconds = 2 * len(photos) * reading / cores()
    own = len(photos.filter(external=False))
    learned = own if own < len(photos) else round(own * (1 - settings.shares[1] / sum(settings.shares)))
    method = choose_method(sizes.fill_null(_UNSEEN_SIDE), learned, settings)
    if method == "backbone":
        rows, layer = (torch.ones(size, _BACKBONE_FEATURES, dtype=torch.int8) for size in (_BACKBONE_TOKENS, 2**12))
        each = _time(lambda: torch._int_mm(rows, layer.T)) * _BACKBONE_WEIGHTS / layer.numel()
        disk = _BACKBONE_BYTES + len(photos) * (CATALOG_BYTES_PER_PHOTO + 4 * _BACKBONE_FEATURES)
        return Estimate(method, seconds + 8 + len(photos) * each, disk)
    rounds = 1 + (settings.folds if isinstance(settings.folds, int) else 3 if settings.folds else 0)
    for member in members_of(settings, method):
        recipe = recipe_for(round(learned * (1 - settings.shares[2] / sum(settings.shares))) or 1, member)
        seconds += 10 + rounds * recipe.epochs * learned / recipe.batch * _step_seconds(recipe, classes, member)
    return Estimate(method, seconds, len(photos) * CATALOG_BYTES_PER_PHOTO + learned * 3 * recipe.frame**2)


def _step_seconds(recipe: Recipe, classes: list[str], settings: Settings) -> float:
    size = recipe.batch
    noise = np.random.default_rng(0).integers(256, size=(size, recipe.frame, recipe.frame, 3), dtype=np.uint8)
    frames, boxes = (
        MappedRows([noise], np.zeros(size, int), np.arange(size)),
        np.tile(np.array(FULL_BOX, np.float32), (size, 1)),
    )
    goal = ClassificationObjective(np.zeros(size, np.int64), size, settings.mirror_map(classes), 0, recipe.smoothing)
    network = scratch_network(len(classes), recipe, settings)
    preprocessor = scratch_preprocessor(recipe, settings, noise)
    trial = Trainer(network, preprocessor, frames, boxes, goal, recipe, settings)
    return _time(lambda: trial.step(torch.arange(size), 1).sum().item())


def _time(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        started = time.monotonic()
        work()
        times.append(time.monotonic() - started)
    return float(np.median(times))

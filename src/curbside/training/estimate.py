"""Estimates how long a run will take on this machine and how much disk it needs, from about a second of trial work."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch

from curbside.cpus import usable_cpus
from curbside.inference.shard_store import MappedRows
from curbside.settings import Settings
from curbside.storage import CATALOG_BYTES_PER_PHOTO
from curbside.training.loop import Trainer
from curbside.training.loop_inputs import build_scratch_network, build_scratch_preprocessor, full_boxes
from curbside.training.objectives import ClassificationObjective
from curbside.training.recipe import Recipe, choose_method, resolve_member_settings, sample_photo_sizes, scratch_recipe

_ASSUMED_SIDE = 1000  # It stands in for the size of photos that are still to be downloaded.
_ASSUMED_FOLDS = 3  # It stands in for the number of folds when they come from a field.
_BACKBONE_STARTUP_SECONDS, _SCRATCH_STARTUP_SECONDS = 8, 10
# These describe the default backbone, a ViT-B/16 at 224 pixels.
_BACKBONE_BYTES, _BACKBONE_FEATURES, _BACKBONE_TOKENS, _BACKBONE_WEIGHTS = 113e6, 768, 196, 86e6


@dataclass(frozen=True)
class Estimate:
    """The training method that a run would use, and its rough cost."""

    method: str
    seconds: float
    disk_bytes: float


def estimate_cost(photos: pl.DataFrame, classes: list[str], settings: Settings) -> Estimate:
    """Estimate a run in an empty workspace. `photos` has `path`, and `external`, which marks a separate test set."""
    sizes, read_seconds = sample_photo_sizes(photos["path"], 200)
    seconds = (
        2 * len(photos) * read_seconds / usable_cpus()
    )  # Each photo is read to scan it, and again for the network.
    catalog_bytes = len(photos) * CATALOG_BYTES_PER_PHOTO
    num_fitted = len(photos.filter(external=False))
    if num_fitted == len(photos):
        num_fitted = round(num_fitted * (1 - settings.shares[1] / sum(settings.shares)))
    method = choose_method(sizes.fill_null(_ASSUMED_SIDE), num_fitted, settings)
    if method == "backbone":
        seconds += _BACKBONE_STARTUP_SECONDS + len(photos) * _backbone_pass_seconds()
        return Estimate(method, seconds, catalog_bytes + _BACKBONE_BYTES + len(photos) * 4 * _BACKBONE_FEATURES)
    num_trainings = 1
    if settings.folds:
        num_trainings += settings.folds if isinstance(settings.folds, int) else _ASSUMED_FOLDS
    num_train = round(num_fitted * (1 - settings.shares[2] / sum(settings.shares))) or 1
    for member_settings in resolve_member_settings(settings, method):
        recipe = scratch_recipe(num_train, member_settings)
        num_steps = num_trainings * recipe.epochs * num_fitted / recipe.batch
        seconds += _SCRATCH_STARTUP_SECONDS + num_steps * _step_seconds(recipe, classes, member_settings)
    return Estimate(method, seconds, catalog_bytes + num_fitted * 3 * recipe.frame**2)


def _backbone_pass_seconds() -> float:
    """Time one int8 layer, and scale that up to a pass of the default backbone over one photo."""
    tokens = torch.ones(_BACKBONE_TOKENS, _BACKBONE_FEATURES, dtype=torch.int8)
    layer = torch.ones(2**12, _BACKBONE_FEATURES, dtype=torch.int8)
    return _median_seconds(lambda: torch._int_mm(tokens, layer.T)) * _BACKBONE_WEIGHTS / layer.numel()


def _step_seconds(recipe: Recipe, classes: list[str], settings: Settings) -> float:
    """Time one step of training from scratch, on a batch of noise."""
    size = recipe.batch
    noise = np.random.default_rng(0).integers(256, size=(size, recipe.frame, recipe.frame, 3), dtype=np.uint8)
    frames = MappedRows([noise], np.zeros(size, int), np.arange(size))
    targets, mirror_map = np.zeros(size, np.int64), settings.mirror_map(classes)
    objective = ClassificationObjective(targets, size, mirror_map, 0, recipe.label_smoothing)
    network = build_scratch_network(len(classes), recipe, settings)
    preprocessor = build_scratch_preprocessor(recipe, settings, noise)
    trainer = Trainer(network, preprocessor, frames, full_boxes(size), objective, recipe, settings)
    return _median_seconds(lambda: trainer.step(torch.arange(size), 1).sum().item())


def _median_seconds(function: Callable[[], object]) -> float:
    return float(np.median(timeit.repeat(function, number=1, repeat=5)))

"""Builds the inputs of the training loop: an untrained network, its preprocessor and the subjects' boxes."""

from functools import partial

import numpy as np
import polars as pl
import torch
from torch import nn

from curbside.images.decode import FULL_BOX
from curbside.images.preprocess import PreprocessedNetwork, Preprocessor
from curbside.inference.feature_cache import crop_boxes
from curbside.models.architectures import NetworkConfig, build_network
from curbside.models.device import seeded
from curbside.settings import Settings
from curbside.sources.objects import has_objects, sample_regions
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.training.recipe import Recipe, uses_compact_network

_DEFAULT_DROPOUT = 0.3
_MAX_FOVEATED_SIDE = 64  # Sampling the centre more finely suits small images of signs, and not scenes.


def build_scratch_network(num_outputs: int, recipe: Recipe, settings: Settings) -> nn.Module:
    """Build the untrained network that the settings ask for, initialised from their seed."""
    source = "compact" if settings.network is None else settings.network
    default_dropout = 0 if source == "linear" else _DEFAULT_DROPOUT
    dropout = default_dropout if settings.dropout is None else settings.dropout
    config = NetworkConfig(num_outputs, recipe.side, settings.width or 0, settings.depth or 0, dropout)
    with seeded(settings.seed, torch.device("cpu")):
        return build_network(source, config)


def build_scratch_preprocessor(recipe: Recipe, settings: Settings, sample: np.ndarray) -> Preprocessor:
    """Build the preprocessor of a network that is trained from scratch.

    `sample` holds uint8 training frames, from which the `centred` input range takes each channel's mean and spread.
    """
    make_preprocessor = partial(Preprocessor, recipe.side, grayscale=settings.grayscale, equalise=settings.equalise)
    foveated = uses_compact_network(settings) and recipe.side <= _MAX_FOVEATED_SIDE
    if settings.input_range != "centred":
        return make_preprocessor(settings.input_range, foveated=foveated)
    pixels = PreprocessedNetwork(nn.Identity(), make_preprocessor("0..255"), recipe.frame)(torch.from_numpy(sample))
    mean, std = pixels.mean((0, 2, 3)), pixels.std((0, 2, 3)) + 1
    return make_preprocessor((mean.tolist(), std.tolist()), foveated=foveated)


def subject_boxes(photos: pl.DataFrame) -> np.ndarray:
    """Return the [photo, 4] box of the subject in each frame. It is the whole frame for a crop, or with no box.

    An object's frame has a margin, so its box lies a little inside. Zooming in on that prepares for tight cut-outs.
    """
    edges = photos.select(pl.col(name).fill_null(edge) for name, edge in zip(BOX_COLUMNS, FULL_BOX, strict=True))
    boxes = edges.to_numpy().astype(np.float32)
    regions = sample_regions(photos)
    if has_objects(photos):
        corners = np.array(regions, np.float32)
        boxes[:] = (boxes - np.tile(corners[:, :2], 2)) / np.tile(corners[:, 2:] - corners[:, :2], 2)
    boxes[[crop != region for crop, region in zip(crop_boxes(photos), regions, strict=True)]] = FULL_BOX
    return boxes


def full_boxes(count: int) -> np.ndarray:
    """Return [count, 4] boxes that each cover the whole frame."""
    return np.tile(np.array(FULL_BOX, np.float32), (count, 1))

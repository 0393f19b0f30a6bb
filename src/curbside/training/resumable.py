"""Runs the training loop with a checkpoint in the cache, so that repeating a command resumes or reuses its training."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from curbside.images.preprocess import PreprocessedNetwork
from curbside.models.device import seeded
from curbside.models.runtime import Network
from curbside.models.torch_export import export_onnx
from curbside.settings import Settings
from curbside.storage import cache_key, fingerprint
from curbside.training.job import TrainingJob
from curbside.training.loop import Trainer
from curbside.training.tensorboard_logger import TensorBoardLogger

_MAX_PREDICTION_BATCH = 32
_MAX_PIXELS_PER_PREDICTION_BATCH = 32 * 48**2


def train_and_export(trainer: Trainer, job: TrainingJob, data_key: Sequence[object]) -> tuple[Network, np.ndarray]:
    """Train a network and export it as ONNX. Return it with its outputs for the validation photos.

    `data_key` must identify all the images and targets, because it is part of the checkpoint's name.
    """
    settings, side, folder = job.settings, trainer.recipe.frame, job.cache / "training"
    module = PreprocessedNetwork(trainer.network, trainer.preprocessor, side)
    run_key = cache_key(
        *data_key,
        _fingerprint_module(module, settings),
        _trace_operations(trainer) if settings.has_custom_network else None,
        trainer.recipe,
        (settings.seed, settings.balance, settings.patience),
        (settings.augmentation_ranges(), settings.mirror_probability(), settings.robust),
        [parameter.requires_grad for parameter in module.parameters()],
        (trainer.device.type, trainer.precision, trainer.distributed.world_size, torch.__version__),
    )
    logger = None
    if settings.tensorboard and trainer.distributed.rank == 0:
        logger = TensorBoardLogger(job.cache.parent / "tensorboard" / run_key, trainer.network)
    trainer.fit(folder / f"{run_key}.safetensors", job.progress, logger)
    validation_outputs = trainer.validation_outputs()
    network_id = fingerprint(run_key, _fingerprint_module(module, settings))
    file = folder / f"{network_id}.onnx"
    batch_size = max(1, min(_MAX_PREDICTION_BATCH, _MAX_PIXELS_PER_PREDICTION_BATCH // side**2))
    batch_size = export_onnx(module.cpu(), side, batch_size, file)
    return Network(file, network_id, side, batch_size, device=job.feature_cache.device), validation_outputs


def _fingerprint_module(module: PreprocessedNetwork, settings: Settings) -> str:
    """Return a hash of a network's preprocessing, layers and current weights."""
    weights = (value.cpu().numpy().tobytes() for value in module.state_dict().values())
    return fingerprint(settings.grayscale, settings.equalise, settings.input_range, repr(module), *weights)


def _trace_operations(trainer: Trainer) -> str:
    """Return the traced code of a user's network. Editing its `forward` changes neither its weights nor its `repr`."""
    from torch.fx.experimental.proxy_tensor import make_fx  # This import takes most of a second.

    network, side = copy.deepcopy(trainer.network).cpu().train(), trainer.recipe.side
    with seeded(0, torch.device("cpu")):
        return str(make_fx(network, _error_on_data_dependent_ops=False)(torch.ones(2, 3, side, side)).code)

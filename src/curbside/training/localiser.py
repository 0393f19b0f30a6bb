"""Trains the small network that finds the subject's box for `--crop box`."""

from dataclasses import replace

import numpy as np
from torch import nn

from curbside.formatting import pluralise
from curbside.images.preprocess import Preprocessor
from curbside.models.model import Locator
from curbside.settings import Settings
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.training.job import TrainingJob
from curbside.training.loop import Trainer
from curbside.training.loop_inputs import build_scratch_network, full_boxes
from curbside.training.loop_samples import LoopSamples
from curbside.training.objectives import BoxObjective
from curbside.training.recipe import scratch_recipe
from curbside.training.resumable import train_and_export


def train_localiser(job: TrainingJob) -> Locator:
    """Train a network to regress the boxes of the training photos. Only the job's seed and device settings apply."""
    photos = job.dataset.photos("train", "validation").select("path", "content", "split", *BOX_COLUMNS).drop_nulls("x1")
    samples = LoopSamples.sort(photos, ["content", *BOX_COLUMNS])
    num_train = samples.num_train
    settings = Settings(
        seed=job.settings.seed,
        device=job.settings.device,
        effort="quick",
        image_size=48,
        width=16,
        dropout=0,
        rotation="off",
        shear="off",
        zoom=0.2,
        shift=0.1,
    )
    recipe = replace(scratch_recipe(num_train, settings), learning_rate=0.03)
    boxes = samples.compute(lambda batch: batch.select(BOX_COLUMNS).to_numpy().astype(np.float32))
    frames = job.feature_cache.frames(photos, recipe.frame).subset(samples.order)
    job.progress.note(f"Learning where the subject is, from {pluralise(num_train, 'box')}.")
    network = build_scratch_network(len(BOX_COLUMNS), recipe, settings)
    nn.init.constant_(list(network.parameters())[-1], 0.5)  # This bias starts every edge at the image's centre.
    objective = BoxObjective(boxes, num_train)
    preprocessor = Preprocessor(recipe.side)
    trainer = Trainer(network, preprocessor, frames.preloaded(), full_boxes(len(boxes)), objective, recipe, settings)
    data_key = [frames.hashes.tobytes(), boxes.tobytes()]
    exported, _ = train_and_export(trainer, replace(job, settings=settings), data_key)
    return Locator(exported, triages=False)

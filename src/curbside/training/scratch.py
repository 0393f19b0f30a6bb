"""The method for many small images: the compact network, trained from scratch."""

from pathlib import Path

import numpy as np
import polars as pl
import torch

from curbside.datasets.dataset import Dataset
from curbside.features.cache import crops_of, frames_of
from curbside.images.decode import WHOLE
from curbside.ingest.source import BOX
from curbside.models.compact import FRAME_SIDE, FromFrames
from curbside.models.graph import write_graph
from curbside.models.runtime import Network
from curbside.progress import Progress, count
from curbside.settings import Settings
from curbside.storage import fingerprint
from curbside.training.loop import Examples, Trainer
from curbside.training.recipe import recipe_for
from curbside.training.result import Trained, calibrate

_PREDICTION_BATCH = 32


def train_compact(dataset: Dataset, settings: Settings, cache: Path, progress: Progress) -> Trained:
    photos = dataset.photos("train", "validation").sort("split", "content", "label", *BOX)
    boxes = (
        photos.select(pl.col(name).fill_null(edge) for name, edge in zip(BOX, WHOLE, strict=True))
        .to_numpy()
        .astype(np.float32)
    )
    crops = crops_of(photos)
    boxes[[crop != WHOLE for crop in crops]] = WHOLE  # a crop is the box already
    columns = frames_of(photos, FRAME_SIDE, cache, progress, crops), boxes, dataset.targets(photos).copy()
    size = int((photos["split"] == "train").sum())
    train, validation = (
        Examples(*(column[:size] for column in columns)),
        Examples(*(column[size:] for column in columns)),
    )
    recipe = recipe_for(size, settings)
    trainer = Trainer(train, dataset.classes, recipe, settings)
    parameters = sum(parameter.numel() for parameter in trainer.network.parameters())
    precision = str(trainer.precision).removeprefix("torch.")
    description = (
        f"A compact network of {parameters:,} parameters, trained from scratch for {count(recipe.epochs, 'epoch')} on "
        f"{trainer.device} in {precision}."
    )
    progress.note(description.replace("trained", "training"))
    run = fingerprint(
        photos.select("content", "split").write_csv(),
        boxes.tobytes(),
        crops,
        columns[2].tobytes(),
        recipe,
        settings.seed,
        settings.balance,
        settings.mirrored_classes(dataset.classes),
        precision,
        torch.__version__,
    )
    trainer.fit(validation, cache / "training" / f"{run}.safetensors", progress)
    temperature, _ = calibrate(trainer.logits(validation.frames), validation.targets)
    network = trainer.network.cpu()
    weights = {name: value.numpy() for name, value in network.state_dict().items()}
    name = fingerprint(*(value.tobytes() for value in weights.values()))
    graph = cache / "training" / f"{name}.onnx"
    write_graph(FromFrames(network, recipe.side), FRAME_SIDE, _PREDICTION_BATCH, graph)
    return Trained(
        description,
        Network(graph, name, FRAME_SIDE, _PREDICTION_BATCH),
        temperature,
        trainer.curve,
        "epoch",
        weights=weights,
    )

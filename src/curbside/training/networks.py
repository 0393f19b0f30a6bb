"""The methods that go through the training loop: from scratch, fine-tuning a backbone, and learning a localiser."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from curbside.errors import DatasetError
from curbside.formatting import pluralise
from curbside.images.decode import FULL_BOX
from curbside.images.preprocess import PreprocessedNetwork, Preprocessor
from curbside.inference.feature_cache import MappedRows, crop_boxes
from curbside.models.architectures import ARCHITECTURES, Shape, build, layer_summary
from curbside.models.backbone import Backbone
from curbside.models.device import seeded
from curbside.models.model import LinearHead, Locator, Member
from curbside.models.runtime import Network
from curbside.models.torch_export import export_onnx
from curbside.models.training_record import TrainingResult
from curbside.settings import Settings
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.storage import cache_key, fingerprint
from curbside.training.job import TrainingJob, fit_temperature
from curbside.training.loop import Trainer
from curbside.training.objectives import BoxObjective, ClassificationObjective, Objective
from curbside.training.probe import train_probe
from curbside.training.recipe import Recipe, fine_tuning_recipe, recipe_for
from curbside.training.tensorboard_logger import TensorBoardLogger

_PIXELS_IN_A_PREDICTION_BATCH = 32 * 48**2
_FEWEST_BOXES = 50


def train_from_scratch(work: TrainingJob, pilot: Member | None = None) -> TrainingResult:
    """With a `pilot`, it learns from the validation photos too, and takes the pilot's temperature."""
    photos, size = _photos(work, pilot)
    recipe = recipe_for(size, work.settings)
    network = scratch_network(len(work.dataset.classes), recipe, work.settings)
    frames = work.feature_cache.frames(photos, recipe.frame, crop_boxes(photos))
    sample = np.linspace(0, size - 1, min(1000, 4 * recipe.batch)).astype(int)
    preprocessor = scratch_preprocessor(recipe, work.settings, frames[sample])
    name = work.settings.stored()["network"] or "compact"
    return _classifier(
        work, pilot, f"The {name} network", "trained from scratch", network, preprocessor, recipe, frames
    )


def fine_tune(work: TrainingJob, pilot: Member | None = None) -> TrainingResult:
    """The head is fitted first, so that its early errors don't undo what the backbone knows."""
    settings, backbone = work.settings, Backbone.of(work.settings, work.cache, work.progress)
    probe = train_probe(
        replace(work, settings=replace(settings, regions=False, effort="quick", robust=False))
    ).member_before_refit
    assert probe and probe.head
    features = backbone.features()
    if isinstance(settings.unfreeze, int):
        blocks, parameters = features.blocks(), list(features.parameters())
        first = next(blocks[-min(settings.unfreeze, len(blocks))].parameters())
        for parameter in parameters[: [own is first for own in parameters].index(True)]:
            parameter.requires_grad = False
    convolutional = sum(isinstance(layer, nn.Conv2d) for layer in features.modules()) > 5
    recipe, (photos, _) = fine_tuning_recipe(backbone.side, convolutional, settings), _photos(work, pilot)
    frames = work.feature_cache.frames(photos, recipe.frame, crop_boxes(photos))
    network = _Tuned(features, probe.head, probe.temperature, settings.dropout or 0)
    how = (
        "fine-tuned whole"
        if settings.unfreeze == "all"
        else f"fine-tuned in its last {pluralise(int(settings.unfreeze or 0), 'block')}"
    )
    trained = _classifier(
        work,
        pilot,
        settings.stored()["backbone"] or backbone.name,
        how,
        network,
        backbone.preprocessor(),
        recipe,
        frames,
    )
    return replace(trained, member=replace(trained.member, weights={}))  # its graph holds them, and they are large


def train_localiser(work: TrainingJob) -> Locator:
    photos = work.dataset.photos("train", "validation").drop_nulls("x1").sort("split", "content", *BOX_COLUMNS)
    if (size := int((photos["split"] == "train").sum())) < _FEWEST_BOXES:
        raise DatasetError(
            f"--crop box learns from boxes in the table, and needs {_FEWEST_BOXES}. Training has {size}."
        )
    settings = Settings(
        seed=work.settings.seed,
        device=work.settings.device,
        effort="quick",
        image_size=48,
        width=16,
        dropout=0,
        rotation="off",
        shear="off",
        zoom=0.2,
        shift=0.1,
    )
    recipe = replace(recipe_for(size, settings), rate=0.03)
    boxes = photos.select(BOX_COLUMNS).to_numpy().astype(np.float32)
    frames = work.feature_cache.frames(photos, recipe.frame)
    work.progress.note(f"Learning where the subject is, from {pluralise(size, 'box')}.")
    network, whole = scratch_network(4, recipe, settings), np.tile(np.array(FULL_BOX, np.float32), (len(boxes), 1))
    nn.init.constant_(list(network.parameters())[-1], 0.5)
    trainer = Trainer(network, Preprocessor(recipe.side), frames, whole, BoxObjective(boxes, size), recipe, settings)
    return Locator(
        _fitted(trainer, replace(work, settings=settings), photos["content"].to_list(), boxes.tobytes())[0],
        triages=False,
    )


def scratch_network(outputs: int, recipe: Recipe, settings: Settings) -> nn.Module:
    network = "compact" if settings.network is None else settings.network
    _, width, depth = ARCHITECTURES[network if isinstance(network, str) and network in ARCHITECTURES else "compact"]
    dropout = (0.3 if network != "linear" else 0) if settings.dropout is None else settings.dropout
    with seeded(settings.seed, torch.device("cpu")):
        return build(network, Shape(outputs, recipe.side, settings.width or width, settings.depth or depth, dropout))


def scratch_preprocessor(recipe: Recipe, settings: Settings, sample: np.ndarray) -> Preprocessor:
    """`sample` holds training frames, for their mean."""
    options: dict[str, Any] = {"grayscale": settings.grayscale, "equalise": settings.equalise}
    foveated = settings.network in (None, "compact") and recipe.side <= 64  # for signs, not for scenes
    if settings.input_range != "centred":
        return Preprocessor(recipe.side, settings.input_range, foveated=foveated, **options)
    pixels = PreprocessedNetwork(nn.Identity(), Preprocessor(recipe.side, "0..255", **options), recipe.frame)(
        torch.from_numpy(sample)
    )
    return Preprocessor(
        recipe.side,
        (pixels.mean((0, 2, 3)).tolist(), (pixels.std((0, 2, 3)) + 1).tolist()),
        foveated=foveated,
        **options,
    )


def boxes_of(photos: pl.DataFrame) -> np.ndarray:
    """Where the subject is in each frame. A crop is the box already."""
    edges = photos.select(pl.col(name).fill_null(edge) for name, edge in zip(BOX_COLUMNS, FULL_BOX, strict=True))
    boxes = edges.to_numpy().astype(np.float32)
    boxes[[crop != FULL_BOX for crop in crop_boxes(photos)]] = FULL_BOX
    return boxes


def _photos(work: TrainingJob, pilot: Member | None) -> tuple[pl.DataFrame, int]:
    """The photos, and how many of them, from the first, are learned."""
    photos = work.dataset.samples().sort("split", "content", "label", *BOX_COLUMNS, maintain_order=True)
    return photos, len(photos) if pilot else int((photos["split"] == "train").sum())


def _classifier(
    work: TrainingJob,
    pilot: Member | None,
    name: str,
    how: str,
    network: nn.Module,
    preprocessor: Preprocessor,
    recipe: Recipe,
    frames: MappedRows,
) -> TrainingResult:
    (photos, size), settings, dataset = _photos(work, pilot), work.settings, work.dataset
    targets, boxes, mirrored = dataset.targets(photos), boxes_of(photos), settings.mirror_map(dataset.classes)
    soft = work.teacher.probabilities_for(photos[:size], mirrored) if work.teacher else None
    goal: Objective = ClassificationObjective(targets, size, mirrored, settings.balance, recipe.smoothing, soft)
    layers, parameters = layer_summary(network, recipe.side), sum(own.numel() for own in network.parameters())
    trainer = Trainer(network, preprocessor, frames, boxes, goal, recipe, settings)
    description = (
        f"{name} ({parameters:,} parameters, {recipe.side} pixels), {how} for {pluralise(recipe.epochs, 'epoch')} on "
        f"{trainer.device} in "
        f"{str(trainer.precision).removeprefix('torch.')}{', validation photos included' if pilot else ''}."
    )
    work.progress.note(description)
    lessons = photos["content"].to_list(), crop_boxes(photos), boxes.tobytes(), targets.tobytes(), size, mirrored
    graph, held_out = _fitted(trainer, work, *lessons, b"" if soft is None else soft.tobytes())
    temperature = pilot.temperature if pilot else fit_temperature(held_out, targets[size:])[0]
    member = Member(
        graph, temperature, weights={key: value.cpu().numpy() for key, value in network.state_dict().items()}
    )
    return TrainingResult(description, member, None if pilot else member, trainer.curve, "epoch", layers)


def _fitted(trainer: Trainer, work: TrainingJob, *lessons: object) -> tuple[Network, np.ndarray]:
    """The trained graph and its outputs on validation. `lessons`, all that it learns from, key its checkpoint."""
    settings, recipe = work.settings, trainer.recipe
    whole = PreprocessedNetwork(trainer.network, trainer.preprocessor, recipe.frame)

    def identity() -> str:
        own = settings.grayscale, settings.equalise, settings.input_range, repr(trainer.network)
        return fingerprint(*own, *(value.cpu().numpy().tobytes() for value in whole.state_dict().values()))

    augmentation = settings.augmentation_ranges(), settings.mirror_probability(), settings.robust
    choices = settings.seed, settings.balance, *augmentation, settings.patience
    learning = [parameter.requires_grad for parameter in whole.parameters()]
    arithmetic = trainer.device.type, trainer.precision, trainer.team.size, torch.__version__
    code = _operations(trainer) if settings.has_custom_network else None
    run = cache_key(*lessons, identity(), code, recipe, choices, learning, arithmetic)
    board = (
        TensorBoardLogger(work.cache.parent / "tensorboard" / run, trainer.network)
        if settings.tensorboard and not trainer.team.rank
        else None
    )
    trainer.fit(work.cache / "training" / f"{run}.safetensors", work.progress, board)
    held_out, id = trainer.validation_outputs(), fingerprint(run, identity())
    file, batch = work.cache / "training" / f"{id}.onnx", _PIXELS_IN_A_PREDICTION_BATCH // recipe.frame**2
    batch = export_onnx(whole.cpu(), recipe.frame, max(1, min(32, batch)), file)
    return Network(file, id, recipe.frame, batch), held_out


def _operations(trainer: Trainer) -> str:
    """What a user's network computes. Editing its `forward` changes neither its weights nor its `repr`."""
    from torch.fx.experimental.proxy_tensor import make_fx  # This import takes most of a second.

    network, side = copy.deepcopy(trainer.network).cpu().train(), trainer.recipe.side
    with seeded(0, torch.device("cpu")):
        return str(make_fx(network, _error_on_data_dependent_ops=False)(torch.ones(2, 3, side, side)).code)


class _Tuned(nn.Module):
    def __init__(self, features: nn.Module, head: LinearHead, temperature: float, dropout: float) -> None:
        super().__init__()
        self.features, self.dropout = features, nn.Dropout(dropout)
        # Unit-length features need large weights, which small steps would barely move.
        self.scale = float(np.abs(head.weight).mean() / temperature * 100)
        self.readout = nn.Linear(*head.weight.shape)
        for name, values in vars(head).items():
            getattr(self.readout, name).data = torch.tensor(values.T.copy() / np.float32(temperature * self.scale))

    def train(self, mode: bool = True) -> "_Tuned":
        super().train(mode)
        self.features.eval()  # small batches would spoil its batch norms
        return self

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.dropout(self.features(pixels))
        with torch.autocast(pixels.device.type, enabled=False):
            logits: Tensor = self.scale * self.readout(features.float())
        return logits

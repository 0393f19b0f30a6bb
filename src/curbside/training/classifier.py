"""Trains a classification network in the training loop, either from scratch or by fine-tuning a backbone.

Both methods take an optional `calibrated` member, which was trained without the validation photos. Given one, the new
network trains on the validation photos too, and takes that member's temperature.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from curbside.formatting import pluralise
from curbside.images.preprocess import Preprocessor
from curbside.inference.feature_cache import crop_boxes
from curbside.inference.shard_store import StoredRows
from curbside.models.architectures import layer_summary
from curbside.models.backbone import Backbone
from curbside.models.model import LinearHead, Member
from curbside.models.training_record import TrainingResult
from curbside.out_of_core.batches import iter_batches
from curbside.out_of_core.disk_rows import Rows, RowSubset, spill_rows
from curbside.parallel import chunked
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.storage import fingerprint
from curbside.training.calibration import fit_temperature
from curbside.training.job import SoftTargets, TrainingJob
from curbside.training.loop import Trainer
from curbside.training.loop_inputs import build_scratch_network, build_scratch_preprocessor, subject_boxes
from curbside.training.loop_samples import LoopSamples
from curbside.training.objectives import ClassificationObjective
from curbside.training.probe import train_probe
from curbside.training.recipe import Recipe, fine_tuning_recipe, scratch_recipe
from curbside.training.resumable import train_and_export

_SOFT_TARGETS_PER_BATCH = 2**16


def train_from_scratch(job: TrainingJob, calibrated: Member | None = None) -> TrainingResult:
    """Train the network that the settings name, from random weights."""
    samples = _order_samples(job, calibrated)
    recipe = scratch_recipe(samples.num_train, job.settings)
    network = build_scratch_network(len(job.dataset.classes), recipe, job.settings)
    frames = job.feature_cache.frames(samples.table, recipe.frame, crop_boxes).subset(samples.order)
    sample_rows = np.linspace(0, samples.num_train - 1, min(1000, 4 * recipe.batch)).astype(int)
    preprocessor = build_scratch_preprocessor(recipe, job.settings, frames[sample_rows])
    name = f"The {job.settings.stored()['network'] or 'compact'} network"
    method = "trained from scratch"
    return _train_classifier(job, calibrated, network, preprocessor, recipe, samples, frames, name, method)


def fine_tune(job: TrainingJob, calibrated: Member | None = None) -> TrainingResult:
    """Train the backbone's last `unfreeze` blocks, or all of it, together with a linear head.

    The head is fitted first, on the frozen backbone, so that its early errors don't undo the pretraining.
    """
    settings, backbone = job.settings, Backbone.from_settings(job.settings, job.cache, job.progress)
    probe_settings = replace(settings, regions=False, effort="quick", robust=False)
    probe = train_probe(replace(job, settings=probe_settings)).member_before_refit
    assert probe and probe.head
    encoder, method = backbone.spec.torch_encoder(), "fine-tuned whole"
    if isinstance(settings.unfreeze, int):
        first_trained = next(encoder.blocks()[-settings.unfreeze :][0].parameters())
        for parameter in encoder.parameters():
            if parameter is first_trained:
                break
            parameter.requires_grad = False
        method = f"fine-tuned in its last {pluralise(settings.unfreeze, 'block')}"
    is_convolutional = sum(isinstance(layer, nn.Conv2d) for layer in encoder.modules()) > 5
    recipe = fine_tuning_recipe(backbone.spec.side, is_convolutional, settings)
    samples, preprocessor = _order_samples(job, calibrated), backbone.spec.preprocessor()
    frames = job.feature_cache.frames(samples.table, recipe.frame, crop_boxes).subset(samples.order)
    network = _EncoderWithHead(encoder, probe.head, probe.temperature, settings.dropout or 0)
    name = settings.stored()["backbone"] or backbone.name
    result = _train_classifier(job, calibrated, network, preprocessor, recipe, samples, frames, name, method)
    # The weights are large, and the ONNX graph already holds them.
    return replace(result, member=replace(result.member, weights={}))


def _order_samples(job: TrainingJob, calibrated: Member | None) -> LoopSamples:
    return LoopSamples.sort(job.samples(), ["content", "label", *BOX_COLUMNS], holds_out=not calibrated)


def _soft_targets(job: TrainingJob, teacher: SoftTargets, samples: LoopSamples) -> Rows:
    """Return the teacher's probabilities for the samples that are trained on, in their order. Many stay on disk."""
    mirror_map = job.mirror_map
    batches = (teacher.probabilities_for(batch, mirror_map) for batch in iter_batches(samples.table))
    return RowSubset(spill_rows(batches, job.scratch), samples.order[: samples.num_train])


def _train_classifier(
    job: TrainingJob,
    calibrated: Member | None,
    network: nn.Module,
    preprocessor: Preprocessor,
    recipe: Recipe,
    samples: LoopSamples,
    frames: StoredRows,
    name: str,
    method: str,
) -> TrainingResult:
    """Train and calibrate a network on the samples' frames. `name` and `method` go in its description."""
    num_train, mirror_map = samples.num_train, job.mirror_map
    targets, boxes = samples.compute(job.dataset.targets), samples.compute(subject_boxes)
    soft_targets = _soft_targets(job, job.teacher, samples) if job.teacher else None
    objective = ClassificationObjective(
        targets, num_train, mirror_map, job.settings.balance, recipe.label_smoothing, soft_targets
    )
    layers = layer_summary(network, recipe.side)
    num_parameters = sum(parameter.numel() for parameter in network.parameters())
    trainer = Trainer(network, preprocessor, frames.preloaded(), boxes, objective, recipe, job.settings)
    description = (
        f"{name} ({num_parameters:,} parameters, {recipe.side} pixels), {method} for "
        f"{pluralise(recipe.epochs, 'epoch')} on {trainer.device} in {str(trainer.precision).removeprefix('torch.')}"
        f"{', validation photos included' if calibrated else ''}."
    )
    job.progress.note(description)
    image_key = frames.hashes.tobytes(), boxes.tobytes()
    batches = chunked(np.arange(num_train), _SOFT_TARGETS_PER_BATCH)
    soft_key = [] if soft_targets is None else [fingerprint(soft_targets[rows].tobytes()) for rows in batches]
    label_key = targets.tobytes(), num_train, mirror_map, soft_key
    exported, validation_logits = train_and_export(trainer, job, [*image_key, *label_key])
    temperature = calibrated.temperature if calibrated else fit_temperature(validation_logits, targets[num_train:])[0]
    weights = {key: value.cpu().numpy() for key, value in network.state_dict().items()}
    member = Member(exported, temperature, weights=weights)
    return TrainingResult(description, member, None if calibrated else member, trainer.curve, "epoch", layers)


class _EncoderWithHead(nn.Module):
    """An image encoder and a fitted linear head as one trainable network, which starts with the head's logits."""

    def __init__(self, encoder: nn.Module, head: LinearHead, temperature: float, dropout: float) -> None:
        super().__init__()
        self.features, self.dropout = encoder, nn.Dropout(dropout)
        # Unit-length embeddings need large weights, which small steps would barely move. So the scale is factored out.
        self.scale = float(np.abs(head.weight).mean() / temperature * 100)
        self.readout = nn.Linear(*head.weight.shape)
        divisor = np.float32(temperature * self.scale)
        self.readout.weight.data = torch.tensor(head.weight.T.copy() / divisor)
        self.readout.bias.data = torch.tensor(head.bias / divisor)

    def train(self, mode: bool = True) -> "_EncoderWithHead":
        super().train(mode)
        self.features.eval()  # Small batches would spoil the encoder's batch norm statistics.
        return self

    def forward(self, pixels: Tensor) -> Tensor:
        embeddings = self.dropout(self.features(pixels))
        with torch.autocast(pixels.device.type, enabled=False):
            logits: Tensor = self.scale * self.readout(embeddings.float())
        return logits

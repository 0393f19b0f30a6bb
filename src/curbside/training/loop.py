"""The one training loop. It saves checkpoints as it goes, and a resumed run ends exactly as an unbroken one would."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from curbside.errors import DeviceError, ModelError
from curbside.images.augment import Augmenter
from curbside.images.preprocess import PreprocessedNetwork, Preprocessor
from curbside.models.device import autocast, fastest_precision, is_out_of_memory, seeded, torch_device
from curbside.models.device_choice import choose_device
from curbside.models.training_record import CurvePoint
from curbside.out_of_core.disk_rows import Rows
from curbside.parallel import chunked
from curbside.progress import Progress
from curbside.settings import Settings
from curbside.storage import atomic_write
from curbside.training.distributed import DistributedContext
from curbside.training.muon import Muon
from curbside.training.objectives import BatchLoss, Objective
from curbside.training.recipe import Recipe

Result = TypeVar("Result")

_MAX_ROUNDS = 30
_WARM_UP_STEPS = 20
_MIN_PHOTOS_PER_PASS = 2  # Batch normalisation needs two.
_STEPS_PER_DRAW = 20  # The batches of this many steps are sampled at once.
# With Muon, AdamW trains the last layer and the one-dimensional parameters at these multiples of its learning rate.
_READOUT_RATE_FACTOR, _NORM_RATE_FACTOR = 0.01, 0.1


class Trainer:
    """Trains a network on augmented frames, sampling the photos that it still gets wrong more often.

    `frames` and the subjects' `boxes` have a row for each of the objective's training photos, and then for each of its
    validation photos. Training runs in rounds of one or more epochs, each ending with validation and a checkpoint.
    A batch that doesn't fit in the device's memory is divided into passes, whose gradients add up to one step.
    """

    def __init__(
        self,
        network: nn.Module,
        preprocessor: Preprocessor,
        frames: Rows,
        boxes: np.ndarray,
        objective: Objective,
        recipe: Recipe,
        settings: Settings,
    ) -> None:
        self.recipe, self.seed, self.patience = recipe, settings.seed, settings.patience
        self.device = torch_device(choose_device(settings.device))
        self.frames, self.objective, self.num_train = frames, objective, len(objective.weights)
        # Copies to the device block on purpose: on Apple GPUs a non-blocking one can read memory that is already freed.
        self.boxes, self.mirrorable = torch.from_numpy(boxes).to(self.device), objective.mirrorable.to(self.device)
        objective.move_to(self.device)
        self.precision = fastest_precision(self.device)
        # A user's own network may `view` its activations, which only the contiguous layout allows.
        self.layout = torch.channels_last if recipe.use_muon else torch.contiguous_format
        self.network: nn.Module = network.to(self.device, memory_format=self.layout)  # type: ignore[call-overload]
        self.distributed = DistributedContext(self.device)
        self.distributed.broadcast([*self.network.parameters(), *self.network.buffers()])
        self.passes_per_step = 1  # It doubles whenever the device runs out of memory.
        self.preprocessor = preprocessor.to(self.device)
        self.augment = Augmenter(self.preprocessor, settings)
        self.recent_error = torch.ones(self.num_train, device=self.device)  # A moving average for each photo.
        self.optimisers = self._build_optimisers()
        self.peak_rates = [(group, group["lr"]) for optimiser in self.optimisers for group in optimiser.param_groups]
        self.total_steps = recipe.epochs * math.ceil(self.num_train / recipe.batch)
        self.curve: list[CurvePoint] = []
        self.best_weights: dict[str, Tensor] = {}  # They are kept only for early stopping.

    def fit(self, checkpoint: Path, progress: Progress, on_round: Callable[[CurvePoint], None] | None = None) -> None:
        """Train the network in place, resuming from `checkpoint` if it exists, and call `on_round` after each round."""
        epochs = self.recipe.epochs
        if self._load_checkpoint(checkpoint):
            progress.note(f"Resuming after epoch {self.curve[-1].step}.")
        num_rounds = epochs if self.patience else min(epochs, _MAX_ROUNDS)
        rounds = list(pairwise(np.linspace(0, epochs, num_rounds + 1).round().astype(int).tolist()))
        for start_epoch, end_epoch in rounds[len(self.curve) :]:
            if self.best_weights and self.patience and start_epoch - self._best_epoch() >= self.patience:
                progress.note(f"Stopping early: epoch {self._best_epoch()} did best on validation, and is kept.")
                break
            started, passes_before = time.monotonic(), self.passes_per_step
            point = self._run_round(start_epoch, end_epoch, progress)
            if self.passes_per_step > passes_before:
                progress.note(f"{self.device} ran out of memory, so each step now takes {self.passes_per_step} passes.")
            if self.distributed.rank == 0:
                self._save_checkpoint(checkpoint)
            if on_round:
                on_round(point)
            epoch_seconds = (time.monotonic() - started) / (end_epoch - start_epoch)
            validation = "" if point.validation_accuracy is None else f", validation {point.validation_accuracy:.2%}"
            progress.note(
                f"Epoch {end_epoch}/{epochs}: training {point.train_accuracy:.2%}{validation}; "
                f"{epoch_seconds:.1f} s an epoch"
            )
        if self.best_weights:
            self.network.load_state_dict(self.best_weights)

    @torch.inference_mode()
    def validation_outputs(self) -> np.ndarray:
        """Return the network's [photo, output] outputs for the validation photos, without augmentation."""
        module = PreprocessedNetwork(self.network, self.preprocessor, self.recipe.frame).eval()

        def run_in_passes() -> list[Tensor]:
            rows = np.arange(self.num_train, len(self.frames))
            batches = chunked(rows, math.ceil(self.recipe.batch / self.passes_per_step))
            with autocast(self.device, self.precision):
                return [module(torch.from_numpy(self.frames[batch]).to(self.device)) for batch in batches]

        outputs = self._fitting_memory(run_in_passes, self.recipe.batch)
        return torch.cat(outputs).float().cpu().numpy() if outputs else np.empty((0, 0))

    def step(self, rows: Tensor, rate_factor: float) -> Tensor:
        """Take one step on these photos at a multiple of the peak learning rates. Return their accuracy and loss."""

        def accumulate_gradients() -> list[BatchLoss]:
            self.network.zero_grad()
            parts = rows.tensor_split(min(self.passes_per_step, len(rows) // _MIN_PHOTOS_PER_PASS))
            return [self._backward(part, len(part) / len(rows)) for part in parts]

        _, *figures = zip(*self._fitting_memory(accumulate_gradients, len(rows)), strict=True)
        photo_losses, errors, is_correct = map(torch.cat, figures)
        self.distributed.average_gradients(self.network)
        for group, peak_rate in self.peak_rates:
            group["lr"] = peak_rate * rate_factor
        for optimiser in self.optimisers:
            optimiser.step()
            optimiser.zero_grad()
        rows, errors = map(self.distributed.all_gather, (rows.to(self.device), errors.nan_to_num(1)))
        # A photo may be drawn twice. `amax` resolves that deterministically, which plain assignment wouldn't.
        self.recent_error.scatter_reduce_(0, rows, (self.recent_error[rows] + errors) / 2, "amax", include_self=False)
        return torch.stack([is_correct.float().mean(), photo_losses.mean()])

    def _backward(self, rows: Tensor, share: float) -> BatchLoss:
        """Add the gradients for some of a step's photos, which are this share of them all."""
        frames, rows = torch.from_numpy(self.frames[rows.numpy()]).to(self.device), rows.to(self.device)
        inputs, warps = self.augment(frames, self.boxes[rows], self.mirrorable[rows])
        with autocast(self.device, self.precision):
            outputs = self.network(inputs.to(self.precision, memory_format=self.layout, copy=True)).float()
        batch = self.objective.compute_loss(outputs, rows, warps)
        (share * batch.loss).backward()
        return batch

    def _fitting_memory(self, work: Callable[[], Result], batch_size: int) -> Result:
        """Return `work()`, trying it again with twice the passes for as long as it runs out of memory."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if batch_size < 2 * _MIN_PHOTOS_PER_PASS * self.passes_per_step:
                    raise DeviceError(
                        f"{self.device} has too little memory to train this network on even a few photos at once. "
                        "Close other programs that use it, lower --image-size, or add --device cpu."
                    ) from error
                self.passes_per_step *= 2

    def _build_optimisers(self) -> list[torch.optim.Optimizer]:
        rate = self.recipe.learning_rate
        parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        if not self.recipe.use_muon:
            return [torch.optim.AdamW(parameters, rate, fused=True)]
        filters = [parameter for parameter in parameters if parameter.ndim == 4]
        groups = [
            {"params": [parameter for parameter in parameters if parameter.ndim == ndim], "lr": factor * rate}
            for ndim, factor in ((2, _READOUT_RATE_FACTOR), (1, _NORM_RATE_FACTOR))
        ]
        return [Muon(filters, rate, self.precision), torch.optim.AdamW(groups, fused=True)]

    def _run_round(self, start_epoch: int, end_epoch: int, progress: Progress) -> CurvePoint:
        """Train between two epochs and validate. Return the point that this adds to the learning curve."""
        epochs = self.recipe.epochs
        steps = range(start_epoch * self.total_steps // epochs, end_epoch * self.total_steps // epochs)
        # Each round has its own seed, so that a checkpoint needn't hold the state of the random generators.
        seed = int(np.random.SeedSequence([self.seed, end_epoch, self.distributed.rank]).generate_state(1)[0])
        with seeded(seed, self.device):
            accuracy, loss = self._train_steps(steps, progress)
        self.distributed.broadcast(self.network.buffers())
        if not math.isfinite(loss):
            raise ModelError(
                f"Training diverged in epoch {end_epoch}. Lower --learning-rate from {self.recipe.learning_rate:g}."
            )
        point = CurvePoint(end_epoch, accuracy, loss, *self.objective.validate(self.validation_outputs()))
        self.curve.append(point)
        if self.patience and point.validation_loss is not None and self._best_epoch() == end_epoch:
            self.best_weights = {name: value.clone() for name, value in self.network.state_dict().items()}
        return point

    def _train_steps(self, steps: range, progress: Progress) -> list[float]:
        """Take the steps, with a linear warm-up and decay of the learning rate. Return the mean accuracy and loss."""
        self.network.train()
        totals = torch.zeros(2, device=self.device)
        batch_size = max(2, self.recipe.batch // self.distributed.world_size)
        for first_step in steps[::_STEPS_PER_DRAW]:
            weights = self.objective.weights * (self.recent_error.cpu() + self.recipe.easy_weight)
            cumulative = weights.double().cumsum(0)
            uniform = torch.rand(_STEPS_PER_DRAW, batch_size, dtype=torch.double)
            batches = torch.searchsorted(cumulative, uniform * cumulative[-1])
            for step, rows in zip(range(first_step, steps.stop), batches, strict=False):
                totals += self.step(rows, min(1, (step + 1) / _WARM_UP_STEPS) * (1 - step / self.total_steps))
            progress.advance("Training steps", min(first_step + _STEPS_PER_DRAW, steps.stop), self.total_steps)
        return self.distributed.all_gather(totals[None] / len(steps)).mean(0).tolist()

    def _best_epoch(self) -> int:
        return max(self.curve, key=lambda point: (point.validation_accuracy, -(point.validation_loss or 0))).step

    def _save_checkpoint(self, checkpoint: Path) -> None:
        tensors = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        tensors |= {f"best/{name}": value for name, value in self.best_weights.items()}
        for optimiser_index, optimiser in enumerate(self.optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{optimiser_index}/{index}/{name}": value for name, value in state.items()}
        tensors["recent_error"] = self.recent_error
        metadata = {"curve": json.dumps([asdict(point) for point in self.curve]), "passes": str(self.passes_per_step)}
        with atomic_write(checkpoint) as draft:
            save_file({name: value.contiguous().clone() for name, value in tensors.items()}, draft, metadata)

    def _load_checkpoint(self, checkpoint: Path) -> bool:
        """Restore the state of training, and return whether there was a readable checkpoint."""
        try:
            with safe_open(checkpoint, "pt") as saved:
                curve, passes = json.loads(saved.metadata()["curve"]), int(saved.metadata().get("passes", 1))
                tensors = {name: saved.get_tensor(name).to(self.device, copy=True) for name in saved.offset_keys()}
        except (FileNotFoundError, SafetensorError):
            return False

        def with_prefix(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        self.network.load_state_dict(with_prefix("network/"))
        for optimiser_index, optimiser in enumerate(self.optimisers):
            parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
            for index, parameter in enumerate(parameters):
                optimiser.state[parameter] = with_prefix(f"{optimiser_index}/{index}/")
        self.best_weights, self.recent_error = with_prefix("best/"), tensors["recent_error"]
        self.curve, self.passes_per_step = [CurvePoint(**point) for point in curve], passes
        return True

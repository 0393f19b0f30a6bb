"""The one training loop. It saves itself as it goes, and a resumed run ends exactly as an unbroken one would."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from curbside.errors import ModelError
from curbside.formatting import format_duration
from curbside.images.augment import Augmenter
from curbside.images.preprocess import PreprocessedNetwork, Preprocessor
from curbside.inference.feature_cache import MappedRows
from curbside.models.device import choose_device, fastest_precision, seeded
from curbside.models.training_record import CurvePoint
from curbside.parallel import chunked
from curbside.progress import Progress
from curbside.settings import Settings
from curbside.storage import atomic_write
from curbside.training.distributed import DistributedContext
from curbside.training.muon import Muon
from curbside.training.objectives import Objective
from curbside.training.recipe import Recipe

_MOST_ROUNDS = 30  # of validation and saving; a small set's many epochs share them
_WARM_UP_STEPS = 20
_STEPS_PER_DRAW = 20
_READOUT_RATE, _NORM_RATE = 0.01, 0.1  # AdamW's, as shares of Muon's


class Trainer:
    """`frames` and `boxes` are those of the goal's training photos, and then of its validation photos."""

    def __init__(
        self,
        network: nn.Module,
        preprocessor: Preprocessor,
        frames: MappedRows,
        boxes: np.ndarray,
        goal: Objective,
        recipe: Recipe,
        settings: Settings,
    ) -> None:
        self.recipe, self.seed, self.patience = recipe, settings.seed, settings.patience
        self.device = choose_device(settings.device)
        self.frames, self.goal = frames, goal
        # Copies to the device block on purpose: on Apple GPUs a non-blocking one can read memory that is already freed.
        self.boxes, self.mirrorable = torch.from_numpy(boxes).to(self.device), goal.mirrorable.to(self.device)
        goal.move_to(self.device)
        self.precision = fastest_precision(self.device)
        # A user's own network may `view` its activations, which only the usual layout allows.
        self.layout = torch.channels_last if recipe.muon else torch.contiguous_format
        self.network: nn.Module = network.to(self.device, memory_format=self.layout)  # type: ignore[call-overload]
        self.team = DistributedContext(self.device)
        self.shared = self.team.merge_sources(self.network)
        self.preprocessor = preprocessor.to(self.device)
        self.augment = Augmenter(self.preprocessor, settings)
        self.recent_error = torch.ones(len(goal.weights), device=self.device)
        self.optimisers = self._optimisers([p for p in network.parameters() if p.requires_grad])
        self.rates = [(group, group["lr"]) for optimiser in self.optimisers for group in optimiser.param_groups]
        self.steps = recipe.epochs * math.ceil(len(goal.weights) / recipe.batch)
        self.curve: list[CurvePoint] = []
        self.best: dict[str, Tensor] = {}  # with `patience`: the weights that did best on validation

    def fit(self, checkpoint: Path, progress: Progress, each_round: Callable[[CurvePoint], None] | None = None) -> None:
        epochs = self.recipe.epochs
        if self._restore(checkpoint):
            progress.note(f"Resuming after epoch {self.curve[-1].step}.")
        rounds = epochs if self.patience else min(epochs, _MOST_ROUNDS)
        ends = np.linspace(0, epochs, rounds + 1).round().astype(int).tolist()
        for first, last in list(pairwise(ends))[len(self.curve) :]:
            if self.best and self.patience and first - self._best_epoch() >= self.patience:
                progress.note(f"Stopping early: epoch {self._best_epoch()} did best on validation, and is kept.")
                break
            started = time.monotonic()
            seed = int(np.random.SeedSequence([self.seed, last, self.team.rank]).generate_state(1)[0])
            with seeded(seed, self.device):
                accuracy, loss = self._train(range(first * self.steps // epochs, last * self.steps // epochs), progress)
            self.team.follow(self.network.buffers())
            if not math.isfinite(loss):
                raise ModelError(f"Training diverged in epoch {last}. Lower --learning-rate from {self.recipe.rate:g}.")
            self.curve.append(point := CurvePoint(last, accuracy, loss, *self.goal.validate(self.validation_outputs())))
            if self.patience and point.validation_loss is not None and self._best_epoch() == last:
                self.best = {name: value.clone() for name, value in self.network.state_dict().items()}
            if not self.team.rank:
                self._save(checkpoint)
            if each_round:
                each_round(point)
            each = (time.monotonic() - started) / (last - first)
            held = "" if point.validation_accuracy is None else f", validation {point.validation_accuracy:.2%}"
            progress.note(
                f"Epoch {last}/{epochs}: "
                f"training {accuracy:.2%}{held}; {each:.1f} s an epoch, {format_duration(each * (epochs - last))} left"
            )
        if self.best:
            self.network.load_state_dict(self.best)

    @torch.inference_mode()
    def validation_outputs(self) -> np.ndarray:
        whole = PreprocessedNetwork(self.network, self.preprocessor, self.recipe.frame).eval()
        batches = chunked(np.arange(len(self.goal.weights), len(self.frames)), self.recipe.batch)
        with self._autocast():
            parts = [whole(torch.from_numpy(self.frames[rows]).to(self.device)) for rows in batches]
        return torch.cat(parts).float().cpu().numpy() if parts else np.empty((0, 0))

    def step(self, chosen: Tensor, pace: float) -> Tensor:
        """Learn from the chosen photos at `pace` times the full rates. Returns the accuracy and loss on them."""
        frames, chosen = torch.from_numpy(self.frames[chosen.numpy()]).to(self.device), chosen.to(self.device)
        inputs, warps = self.augment(frames, self.boxes[chosen], self.mirrorable[chosen])
        with self._autocast():
            outputs = self.shared(inputs.to(self.precision, memory_format=self.layout, copy=True)).float()
        loss, losses, error, right = self.goal.judge(outputs, chosen, warps)
        loss.backward()
        for group, rate in self.rates:
            group["lr"] = rate * pace
        for optimiser in self.optimisers:
            optimiser.step()
            optimiser.zero_grad()
        # A photo may be drawn twice; `amax` settles that the same way every time, as assignment wouldn't.
        chosen, error = map(self.team.gathered, (chosen, error.nan_to_num(1)))
        self.recent_error.scatter_reduce_(
            0, chosen, (self.recent_error[chosen] + error) / 2, "amax", include_self=False
        )
        return torch.stack([right.float().mean(), losses.mean()])

    def _optimisers(self, parameters: list[nn.Parameter]) -> list[torch.optim.Optimizer]:
        rate = self.recipe.rate
        if not self.recipe.muon:
            return [torch.optim.AdamW(parameters, rate, fused=True)]
        filters, readout, norms = ([p for p in parameters if p.ndim == ndim] for ndim in (4, 2, 1))
        groups = [{"params": readout, "lr": _READOUT_RATE * rate}, {"params": norms, "lr": _NORM_RATE * rate}]
        return [Muon(filters, rate, self.precision), torch.optim.AdamW(groups, fused=True)]

    def _train(self, steps: range, progress: Progress) -> list[float]:
        self.network.train()
        totals = torch.zeros(2, device=self.device)
        for start in steps[::_STEPS_PER_DRAW]:
            ladder = (self.goal.weights * (self.recent_error.cpu() + self.recipe.easy_weight)).double().cumsum(0)
            chances = torch.rand(_STEPS_PER_DRAW, max(2, self.recipe.batch // self.team.size), dtype=torch.double)
            draws = torch.searchsorted(ladder, chances * ladder[-1])
            for step, chosen in zip(range(start, steps.stop), draws, strict=False):
                totals += self.step(chosen, min(1, (step + 1) / _WARM_UP_STEPS) * (1 - step / self.steps))
            progress.advance("Training", min(start + _STEPS_PER_DRAW, steps.stop), self.steps)
        return self.team.gathered(totals[None] / len(steps)).mean(0).tolist()

    def _best_epoch(self) -> int:
        return max(self.curve, key=lambda point: (point.validation_accuracy, -(point.validation_loss or 0))).step

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16)

    def _save(self, checkpoint: Path) -> None:
        tensors = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        tensors |= {f"best/{name}": value for name, value in self.best.items()}
        for which, optimiser in enumerate(self.optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{which}/{index}/{name}": value for name, value in state.items()}
        tensors["recent_error"] = self.recent_error
        curve = json.dumps([asdict(point) for point in self.curve])
        with atomic_write(checkpoint) as draft:
            save_file({name: value.contiguous().clone() for name, value in tensors.items()}, draft, {"curve": curve})

    def _restore(self, checkpoint: Path) -> bool:
        try:
            with safe_open(checkpoint, "pt") as saved:
                curve = json.loads(saved.metadata()["curve"])
                tensors = {name: saved.get_tensor(name).to(self.device, copy=True) for name in saved.offset_keys()}
        except (FileNotFoundError, SafetensorError):
            return False

        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        self.network.load_state_dict(under("network/"))
        for which, optimiser in enumerate(self.optimisers):
            parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
            for index, parameter in enumerate(parameters):
                optimiser.state[parameter] = under(f"{which}/{index}/")
        self.best, self.recent_error = under("best/"), tensors["recent_error"]
        self.curve = [CurvePoint(**point) for point in curve]
        return True

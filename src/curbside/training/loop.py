"""The training loop. It saves itself as it goes, and a resumed run ends exactly as an unbroken one would."""

import json
import math
import time
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from curbside.images.augment import Augmenter
from curbside.models.compact import CompactNet, FromFrames
from curbside.progress import Progress, duration
from curbside.settings import Settings
from curbside.storage import staged
from curbside.training.device import choose_device, fastest_precision, seeded
from curbside.training.muon import Muon
from curbside.training.recipe import Recipe
from curbside.training.result import Point, class_weights, measure

_MOST_ROUNDS = 30  # of validation and saving; a small set's many epochs share them
_WARM_UP_STEPS = 20
_STEPS_PER_DRAW = 20


@dataclass(frozen=True)
class Examples:
    frames: np.ndarray
    boxes: np.ndarray
    targets: np.ndarray


class Trainer:
    def __init__(self, train: Examples, classes: list[str], recipe: Recipe, settings: Settings) -> None:
        self.recipe, self.seed = recipe, settings.seed
        self.device = choose_device(settings.device)
        self.precision = fastest_precision(self.device)
        self.frames, self.boxes, self.targets = map(torch.from_numpy, (train.frames, train.boxes, train.targets))
        self.balance = torch.from_numpy(class_weights(train.targets, settings.balance))
        self.recent_error = torch.ones(len(train.targets), device=self.device)
        self.augment = Augmenter(recipe.side, torch.tensor(settings.mirrored_classes(classes), device=self.device))
        with seeded(self.seed, torch.device("cpu")):
            self.network: nn.Module = CompactNet(len(classes), recipe.side, recipe.widths, recipe.depths)
        self.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        filters, readout, norms = ([p for p in self.network.parameters() if p.ndim == ndim] for ndim in (4, 2, 1))
        groups = [{"params": readout, "lr": recipe.readout_rate}, {"params": norms, "lr": recipe.norm_rate}]
        self.optimisers = [Muon(filters, recipe.filter_rate, self.precision), torch.optim.AdamW(groups, fused=True)]
        self.rates = [(group, group["lr"]) for optimiser in self.optimisers for group in optimiser.param_groups]
        self.steps = recipe.epochs * math.ceil(len(train.targets) / recipe.batch)
        self.curve: list[Point] = []

    def fit(self, validation: Examples, checkpoint: Path, progress: Progress) -> None:
        epochs = self.recipe.epochs
        if self._restore(checkpoint):
            progress.note(f"Resuming after epoch {self.curve[-1].step}.")
        ends = np.linspace(0, epochs, min(epochs, _MOST_ROUNDS) + 1).round().astype(int).tolist()
        for first, last in list(pairwise(ends))[len(self.curve) :]:
            started = time.monotonic()
            with seeded(int(np.random.SeedSequence([self.seed, last]).generate_state(1)[0]), self.device):
                accuracy, loss = self._train(range(first * self.steps // epochs, last * self.steps // epochs), progress)
            point = Point(last, accuracy, loss, *measure(self.logits(validation.frames), validation.targets))
            self.curve.append(point)
            self._save(checkpoint)
            each = (time.monotonic() - started) / (last - first)
            held = "" if point.validation_accuracy is None else f", validation {point.validation_accuracy:.2%}"
            progress.note(
                f"Epoch {last}/{epochs}: "
                f"training {accuracy:.2%}{held}; {each:.1f} s an epoch, {duration(each * (epochs - last))} left"
            )

    @torch.inference_mode()
    def logits(self, frames: np.ndarray) -> np.ndarray:
        whole = FromFrames(self.network, self.recipe.side).to(self.device).eval()
        with self._autocast():
            parts = [whole(some.to(self.device)) for some in torch.from_numpy(frames).split(256) if len(some)]
        return torch.cat(parts).float().cpu().numpy() if parts else np.empty((0, 0))

    def step(self, chosen: Tensor, pace: float) -> Tensor:
        """Learn from the chosen photos at `pace` times the full rates. Returns the accuracy and loss on them."""
        inputs, targets = self.augment(
            *(column[chosen].to(self.device) for column in (self.frames, self.boxes, self.targets))
        )
        with self._autocast():
            logits = self.network(inputs.to(self.precision, memory_format=torch.channels_last)).float()
        nn.functional.cross_entropy(logits, targets, label_smoothing=self.recipe.smoothing).backward()
        for group, rate in self.rates:
            group["lr"] = rate * pace
        for optimiser in self.optimisers:
            optimiser.step()
            optimiser.zero_grad()
        losses = nn.functional.cross_entropy(logits.detach(), targets, reduction="none")
        # Smoothing keeps even a learned photo's probability down, so the error is measured against that ceiling.
        error = (1 - (-losses).exp() / (1 - self.recipe.smoothing)).clamp(min=0)
        # A photo may be drawn twice; `amax` settles that the same way every time, as assignment wouldn't.
        chosen = chosen.to(self.device)
        self.recent_error.scatter_reduce_(
            0, chosen, (self.recent_error[chosen] + error) / 2, "amax", include_self=False
        )
        return torch.stack([(logits.argmax(1) == targets).float().mean(), losses.mean()])

    def _train(self, steps: range, progress: Progress) -> list[float]:
        self.network.train()
        totals = torch.zeros(2, device=self.device)
        for start in steps[::_STEPS_PER_DRAW]:
            ladder = (self.balance * (self.recent_error.cpu() + self.recipe.easy_weight)).double().cumsum(0)
            draws = torch.searchsorted(
                ladder, torch.rand(_STEPS_PER_DRAW, self.recipe.batch, dtype=torch.double) * ladder[-1]
            )
            for step, chosen in zip(range(start, steps.stop), draws, strict=False):
                totals += self.step(chosen, min(1, (step + 1) / _WARM_UP_STEPS) * (1 - step / self.steps))
            progress.advance("Training", min(start + _STEPS_PER_DRAW, steps.stop), self.steps)
        return (totals / len(steps)).tolist()

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16)

    def _save(self, checkpoint: Path) -> None:
        tensors = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        for which, optimiser in enumerate(self.optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{which}/{index}/{name}": value for name, value in state.items()}
        tensors["recent_error"] = self.recent_error
        curve = json.dumps([asdict(point) for point in self.curve])
        with staged(checkpoint) as draft:
            save_file({name: value.contiguous() for name, value in tensors.items()}, draft, {"curve": curve})

    def _restore(self, checkpoint: Path) -> bool:
        try:
            with safe_open(checkpoint, "pt") as saved:
                curve = json.loads(saved.metadata()["curve"])
                tensors = {name: saved.get_tensor(name).clone() for name in saved.keys()}  # noqa: SIM118
        except (FileNotFoundError, SafetensorError):
            return False

        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        self.network.load_state_dict(under("network/"))
        for which, optimiser in enumerate(self.optimisers):
            parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
            for index, parameter in enumerate(parameters):
                optimiser.state[parameter] = {
                    name: value.to(self.device) for name, value in under(f"{which}/{index}/").items()
                }
        self.recent_error, self.curve = (tensors["recent_error"].to(self.device), [Point(**point) for point in curve])
        return True

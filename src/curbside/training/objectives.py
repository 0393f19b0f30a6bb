"""What the training loop can teach a network: a photo's class, or where its subject is."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from curbside.training.job import accuracy_and_loss, class_weights

_TEACHERS_SHARE = 0.7
_NEAR_ENOUGH = 0.05  # of the photo, on every edge of a box


class Objective(Protocol):
    """For training photos and, after them, validation photos."""

    weights: Tensor  # how often to draw each training photo
    mirrorable: Tensor

    def move_to(self, device: torch.device) -> None:
        """Put the tensors that `judge` reads on the training device."""

    def judge(self, outputs: Tensor, chosen: Tensor, warps: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The loss to minimise; and for each photo its plain loss, its error from 0 to 1, and whether it was right."""

    def validate(self, outputs: np.ndarray) -> tuple[float, float] | tuple[None, None]:
        """Accuracy and loss."""


class ClassificationObjective:
    def __init__(
        self,
        targets: np.ndarray,
        size: int,
        mirrored: list[int],
        balance: float,
        smoothing: float,
        soft: np.ndarray | None = None,
    ) -> None:
        """`size` photos are for training. `soft` holds a teacher's probabilities for them."""
        self._targets, self._held, self._smoothing = torch.tensor(targets[:size]), targets[size:], smoothing
        self._mirrored, self._soft = torch.tensor(mirrored), None if soft is None else torch.tensor(soft)
        self.weights = torch.from_numpy(class_weights(targets[:size], balance))
        self.mirrorable = self._mirrored[self._targets] >= 0

    def move_to(self, device: torch.device) -> None:
        self._targets, self._mirrored = self._targets.to(device), self._mirrored.to(device)
        self._soft = None if self._soft is None else self._soft.to(device)

    def judge(self, outputs: Tensor, chosen: Tensor, warps: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        own, partners = self._targets[chosen], self._mirrored
        flipped = warps[:, 0, 0] * warps[:, 1, 1] < warps[:, 0, 1] * warps[:, 1, 0]
        wanted = targets = torch.where(flipped, partners[own], own)
        if self._soft is not None:
            soft = self._soft[chosen]
            turned = soft[:, torch.where(partners >= 0, partners, torch.arange(len(partners), device=outputs.device))]
            hard = functional.one_hot(targets, len(partners)).float()
            wanted = torch.lerp(hard, torch.where(flipped[:, None], turned, soft), _TEACHERS_SHARE)
        losses = functional.cross_entropy(outputs.detach(), targets, reduction="none")
        # Smoothing keeps even a learned photo's probability down, so the error is measured against that ceiling.
        error = (1 - (-losses).exp() / (1 - self._smoothing)).clamp(min=0)
        loss = functional.cross_entropy(outputs, wanted, label_smoothing=self._smoothing)
        return loss, losses, error, outputs.argmax(1) == targets

    def validate(self, outputs: np.ndarray) -> tuple[float, float] | tuple[None, None]:
        return accuracy_and_loss(outputs, self._held)


class BoxObjective:
    """Outputs are a box in shares of the picture. Warps must not turn or shear it."""

    def __init__(self, boxes: np.ndarray, size: int) -> None:
        self._corners, self._held = torch.tensor(2 * boxes[:size] - 1).view(-1, 2, 2), boxes[size:]
        self.weights, self.mirrorable = torch.ones(size), torch.ones(size, dtype=torch.bool)

    def move_to(self, device: torch.device) -> None:
        self._corners = self._corners.to(device)

    def judge(self, outputs: Tensor, chosen: Tensor, warps: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        corners = (self._corners[chosen] - warps[:, None, :, 2]) / warps.diagonal(0, 1, 2)[:, None]
        gaps = (outputs - (torch.cat([corners.amin(1), corners.amax(1)], 1) + 1).clamp(0, 2) / 2).abs()
        worst = gaps.detach().amax(1)
        return gaps.mean(), gaps.detach().mean(1), (4 * worst).clamp(max=1), worst < _NEAR_ENOUGH

    def validate(self, outputs: np.ndarray) -> tuple[float, float] | tuple[None, None]:
        if not len(self._held):
            return None, None
        gaps = np.abs(outputs - self._held)
        return float((gaps.max(1) < _NEAR_ENOUGH).mean()), float(gaps.mean())

"""The objectives that the training loop can optimise: classification, and regression of the subject's box."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from curbside.out_of_core.disk_rows import Rows
from curbside.training.calibration import accuracy_and_loss, sample_weights

_SOFT_TARGET_WEIGHT = 0.7  # In distillation, the true label has the rest of the weight.
_BOX_TOLERANCE = 0.05  # A box is correct if every edge is off by less than this fraction of the image.


class BatchLoss(NamedTuple):
    """The loss to minimise for a batch, and three figures for each of its photos."""

    loss: Tensor
    photo_losses: Tensor  # They are for the learning curve, so they have no label smoothing or soft targets.
    errors: Tensor  # They run from 0 to 1, and a photo with a larger error is sampled more often.
    is_correct: Tensor


class Objective(Protocol):
    """The targets of the training and validation photos, and the loss that compares a network's outputs with them."""

    weights: Tensor  # The sampling weight of each training photo.
    mirrorable: Tensor  # Whether each training photo may be mirrored.

    def move_to(self, device: torch.device) -> None:
        """Move the training targets to the device."""

    def compute_loss(self, outputs: Tensor, rows: Tensor, warps: Tensor) -> BatchLoss:
        """Compute the loss for the training photos at `rows`, which were augmented by [photo, 2, 3] affine `warps`."""

    def validate(self, outputs: np.ndarray) -> tuple[float, float] | tuple[None, None]:
        """Return the accuracy and loss of the outputs for the validation photos, or two Nones if there are none."""


class ClassificationObjective:
    """Cross-entropy with label smoothing. A photo that augmentation mirrors takes its class's entry in `mirror_map`.

    The first `num_train` targets are for training, and the rest for validation. `soft_targets` holds a teacher's
    [photo, class] probabilities for the training photos.
    """

    def __init__(
        self,
        targets: np.ndarray,
        num_train: int,
        mirror_map: list[int],
        balance: float,
        label_smoothing: float,
        soft_targets: Rows | None = None,
    ) -> None:
        self._targets, self._validation_targets = torch.tensor(targets[:num_train]), targets[num_train:]
        self._mirror_map, self._label_smoothing = torch.tensor(mirror_map), label_smoothing
        self._soft_targets = soft_targets
        self.weights = torch.from_numpy(sample_weights(targets[:num_train], balance))
        self.mirrorable = self._mirror_map[self._targets] >= 0

    def move_to(self, device: torch.device) -> None:
        self._targets, self._mirror_map = self._targets.to(device), self._mirror_map.to(device)

    def compute_loss(self, outputs: Tensor, rows: Tensor, warps: Tensor) -> BatchLoss:
        labels, mirror_map = self._targets[rows], self._mirror_map
        is_mirrored = warps[:, 0, 0] * warps[:, 1, 1] < warps[:, 0, 1] * warps[:, 1, 0]  # The determinant is negative.
        loss_targets = targets = torch.where(is_mirrored, mirror_map[labels], labels)
        if self._soft_targets is not None:
            soft = torch.from_numpy(self._soft_targets[rows.cpu().numpy()]).to(outputs.device)
            classes = torch.arange(len(mirror_map), device=outputs.device)
            soft = torch.where(is_mirrored[:, None], soft[:, torch.where(mirror_map >= 0, mirror_map, classes)], soft)
            loss_targets = torch.lerp(functional.one_hot(targets, len(classes)).float(), soft, _SOFT_TARGET_WEIGHT)
        photo_losses = functional.cross_entropy(outputs.detach(), targets, reduction="none")
        # Smoothing caps the probability of even a well-learned photo, so the error is measured against that cap.
        errors = (1 - (-photo_losses).exp() / (1 - self._label_smoothing)).clamp(min=0)
        loss = functional.cross_entropy(outputs, loss_targets, label_smoothing=self._label_smoothing)
        return BatchLoss(loss, photo_losses, errors, outputs.argmax(1) == targets)

    def validate(self, outputs: np.ndarray) -> tuple[float, float] | tuple[None, None]:
        return accuracy_and_loss(outputs, self._validation_targets)


class BoxObjective:
    """L1 loss on a box's four edges, as fractions of the image. Augmentation must not rotate or shear the image.

    The first `num_train` boxes are for training, and the rest for validation.
    """

    def __init__(self, boxes: np.ndarray, num_train: int) -> None:
        self._corners = torch.tensor(2 * boxes[:num_train] - 1).view(-1, 2, 2)  # Warps use coordinates from -1 to 1.
        self._validation_boxes = boxes[num_train:]
        self.weights, self.mirrorable = torch.ones(num_train), torch.ones(num_train, dtype=torch.bool)

    def move_to(self, device: torch.device) -> None:
        self._corners = self._corners.to(device)

    def compute_loss(self, outputs: Tensor, rows: Tensor, warps: Tensor) -> BatchLoss:
        corners = (self._corners[rows] - warps[:, None, :, 2]) / warps.diagonal(0, 1, 2)[:, None]
        warped_boxes = (torch.cat([corners.amin(1), corners.amax(1)], 1) + 1).clamp(0, 2) / 2
        distances = (outputs - warped_boxes).abs()
        worst = distances.detach().amax(1)
        return BatchLoss(distances.mean(), distances.detach().mean(1), (4 * worst).clamp(max=1), worst < _BOX_TOLERANCE)

    def validate(self, outputs: np.ndarray) -> tuple[float, float] | tuple[None, None]:
        if not len(self._validation_boxes):
            return None, None
        distances = np.abs(outputs - self._validation_boxes)
        return float((distances.max(1) < _BOX_TOLERANCE).mean()), float(distances.mean())

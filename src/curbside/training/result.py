"""What either method of training gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize_scalar

from curbside.metrics import log_loss
from curbside.models.model import Head
from curbside.models.runtime import Network


@dataclass(frozen=True)
class Point:
    """One point of the learning curves."""

    step: int
    train_accuracy: float
    train_loss: float
    validation_accuracy: float | None
    validation_loss: float | None


@dataclass(frozen=True)
class Trained:
    description: str
    network: Network
    temperature: float
    curve: list[Point]
    step_name: str
    head: Head | None = None
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)


def measure(logits: np.ndarray, targets: np.ndarray) -> tuple[float, float] | tuple[None, None]:
    """Accuracy and loss."""
    return (float((logits.argmax(1) == targets).mean()), log_loss(logits, targets)) if len(targets) else (None, None)


def calibrate(logits: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """The temperature under which held-out photos are likeliest, and their loss under it."""
    if not len(targets):
        return 1.0, 0.0
    # Half a mistake is added, as if the runner-up were right that often: a faultless sample isn't certainty.
    doubt, runners_up = 0.5 / (len(targets) + 1), np.argsort(logits, axis=1)[:, -2]

    def loss(log_temperature: float) -> float:
        scaled = logits.astype(float) / np.exp(log_temperature)
        return (1 - doubt) * log_loss(scaled, targets) + doubt * log_loss(scaled, runners_up)

    best = minimize_scalar(loss, bounds=(-3, 3), method="bounded", options={"xatol": 1e-3})
    return float(np.exp(best.x)), float(best.fun)


def class_weights(targets: np.ndarray, balance: float) -> np.ndarray:
    """A weight for each photo, 1 on average: all equal at `balance` 0, and equal in sum for each class at 1."""
    weights = np.bincount(targets)[targets] ** -float(balance)
    return np.asarray(weights / weights.mean(), np.float32)

"""Temperature scaling, and the class weights and metrics that every training method shares."""

import numpy as np
from scipy.optimize import minimize_scalar

from curbside.metrics import log_loss


def fit_temperature(logits: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Return the temperature that minimises the log loss of held-out [photo, class] logits, and that loss."""
    if not len(targets):
        return 1.0, 0.0
    # A sample with no mistakes doesn't justify certainty, so half a mistake is added, in favour of the runner-up.
    smoothing, runners_up = 0.5 / (len(targets) + 1), np.argsort(logits, axis=1)[:, -2]

    def loss(log_temperature: float) -> float:
        scaled = logits.astype(float) / np.exp(log_temperature)
        return (1 - smoothing) * log_loss(scaled, targets) + smoothing * log_loss(scaled, runners_up)

    best = minimize_scalar(loss, bounds=(-3, 3), method="bounded", options={"xatol": 1e-3})
    return float(np.exp(best.x)), float(best.fun)


def accuracy_and_loss(logits: np.ndarray, targets: np.ndarray) -> tuple[float, float] | tuple[None, None]:
    """Return the accuracy and log loss of [photo, class] logits, or two Nones if there are no photos."""
    return (float((logits.argmax(1) == targets).mean()), log_loss(logits, targets)) if len(targets) else (None, None)


def sample_weights(targets: np.ndarray, balance: float) -> np.ndarray:
    """Return a weight for each sample, with mean 1. At `balance` 0 all samples weigh the same, and at 1 all classes."""
    weights = np.bincount(targets)[targets] ** -float(balance)
    return np.asarray(weights / weights.mean(), np.float32)

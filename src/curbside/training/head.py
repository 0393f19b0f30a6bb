"""Fitting a linear head to cached features, starting from what the class names alone suggest."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from curbside.metrics import softmax
from curbside.models.model import Head
from curbside.training.result import class_weights

_BIAS_INPUT = 0.5


@dataclass(frozen=True)
class HeadRecipe:
    start: np.ndarray  # [features, classes]: the weights that the penalty pulls toward
    penalty: float
    balance: float


def fit_head(
    features: np.ndarray,
    targets: np.ndarray,
    recipe: HeadRecipe,
    each_step: Callable[[Head], None] | None = None,
    offsets: np.ndarray | float = 0,
) -> Head:
    """Penalised logistic regression by L-BFGS. `offsets` are logits that the head's will be added to."""
    # Centred and scaled, so that a penalty means the same on every backbone.
    mean = features.mean(0)
    spread = np.sqrt(np.square(features - mean).sum(1).mean()) + 1e-6
    inputs = np.hstack([(features - mean) / spread, np.full((len(features), 1), _BIAS_INPUT, np.float32)])
    opening, weights, rows = (
        features @ recipe.start + offsets,
        class_weights(targets, recipe.balance),
        np.arange(len(targets)),
    )
    shape = (inputs.shape[1], recipe.start.shape[1])

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        errors = softmax(opening + inputs @ flat.reshape(shape).astype(np.float32))
        loss = -(weights * np.log(errors[rows, targets] + 1e-30)).sum(dtype=float)
        errors[rows, targets] -= 1
        gradient = (inputs.T @ (weights[:, None] * errors)).ravel()
        return loss + recipe.penalty / 2 * np.square(flat).sum(), gradient + recipe.penalty * flat

    def head_of(flat: np.ndarray) -> Head:
        change = flat.reshape(shape)
        weight, bias = (recipe.start + change[:-1] / spread, _BIAS_INPUT * change[-1] - mean @ change[:-1] / spread)
        return Head(weight.astype(np.float32), bias.astype(np.float32))

    callback = (lambda flat: each_step(head_of(flat))) if each_step else None
    if callback:
        callback(np.zeros(shape))
    options = {"maxiter": 200, "ftol": 1e-4, "maxcor": 6}
    return head_of(
        minimize(
            loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", callback=callback, options=options
        ).x
    )

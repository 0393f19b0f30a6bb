"""Fitting a linear head to cached features, starting from what the class names alone suggest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.optimize import minimize

from curbside.inference.feature_cache import MappedRows
from curbside.metrics import softmax
from curbside.models.model import LinearHead
from curbside.training.job import class_weights

_BIAS_INPUT = 0.5
_ROWS_AT_ONCE = 2**15  # more than these are read again at every step


@dataclass(frozen=True)
class HeadRecipe:
    start: np.ndarray  # [features, classes]: the weights that the penalty pulls toward
    penalty: float
    balance: float


def fit_head(
    features: np.ndarray | MappedRows,
    targets: np.ndarray,
    recipe: HeadRecipe,
    each_step: Callable[[LinearHead], None] | None = None,
    offsets: np.ndarray | None = None,
) -> LinearHead:
    """Penalised logistic regression by L-BFGS. `offsets` are logits that the head's will be added to."""
    # Centred and scaled, so that a penalty means the same on every backbone.
    sample = features[:: -(-len(targets) // _ROWS_AT_ONCE)]
    mean = sample.mean(0)
    spread = np.sqrt(np.square(sample - mean).sum(1).mean()) + 1e-6
    weights, shape = class_weights(targets, recipe.balance), (len(mean) + 1, recipe.start.shape[1])

    @lru_cache(1)
    def part(start: int) -> tuple[np.ndarray, np.ndarray]:
        some = features[start : start + _ROWS_AT_ONCE]
        inputs = np.hstack([(some - mean) / spread, np.full((len(some), 1), _BIAS_INPUT, np.float32)])
        return inputs, some @ recipe.start + (0 if offsets is None else offsets[start : start + _ROWS_AT_ONCE])

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = recipe.penalty / 2 * np.square(flat).sum(), recipe.penalty * flat
        for start in range(0, len(targets), _ROWS_AT_ONCE):
            (inputs, opening), own = part(start), slice(start, start + _ROWS_AT_ONCE)
            errors = softmax(opening + inputs @ flat.reshape(shape).astype(np.float32))
            right = np.arange(len(inputs)), targets[own]
            loss -= (weights[own] * np.log(errors[right] + 1e-30)).sum(dtype=float)
            errors[right] -= 1
            gradient += (inputs.T @ (weights[own, None] * errors)).ravel()
        return loss, gradient

    def head_of(flat: np.ndarray) -> LinearHead:
        change = flat.reshape(shape)
        weight, bias = (recipe.start + change[:-1] / spread, _BIAS_INPUT * change[-1] - mean @ change[:-1] / spread)
        return LinearHead(weight.astype(np.float32), bias.astype(np.float32))

    callback = (lambda flat: each_step(head_of(flat))) if each_step else None
    if callback:
        callback(np.zeros(shape))
    options = {"maxiter": 200, "ftol": 1e-4, "maxcor": 6}
    start = np.zeros(shape).ravel()
    return head_of(
        minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", callback=callback, options=options).x
    )

"""Fits a linear head to embeddings by penalised logistic regression."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.optimize import minimize

from curbside.metrics import softmax
from curbside.models.model import LinearHead
from curbside.out_of_core import Rows
from curbside.training.calibration import sample_weights

_BIAS_INPUT = 0.5  # The bias is fitted as the weight of an extra feature that always has this value.
_CHUNK_ROWS = 2**15  # A set with more rows is read again, chunk by chunk, at every step.


@dataclass(frozen=True)
class HeadRecipe:
    """The hyperparameters of a linear head."""

    start: np.ndarray  # The [feature, class] weights that fitting starts from, and that the penalty pulls toward.
    penalty: float  # The strength of the L2 penalty.
    balance: float  # See `sample_weights`.


def fit_head(
    features: Rows,
    targets: np.ndarray,
    recipe: HeadRecipe,
    on_step: Callable[[LinearHead], None] | None = None,
    offsets: np.ndarray | None = None,
) -> LinearHead:
    """Fit a head to [sample, feature] embeddings and their class indices with L-BFGS.

    `on_step` is called with the initial head and after each iteration. `offsets` are fixed [sample, class] logits
    that the head's own logits are added to, so that the head learns a correction to them.
    """
    # The features are centred and scaled, so that a penalty means the same on every backbone.
    subsample = features[:: math.ceil(len(targets) / _CHUNK_ROWS)]
    mean = subsample.mean(0)
    scale = np.sqrt(np.square(subsample - mean).sum(1).mean()) + 1e-6
    weights, shape = sample_weights(targets, recipe.balance), (len(mean) + 1, recipe.start.shape[1])

    @lru_cache(1)
    def load_chunk(first_row: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a chunk's standardised inputs, and its logits before any fitting."""
        rows = slice(first_row, first_row + _CHUNK_ROWS)
        chunk = features[rows]
        inputs = np.hstack([(chunk - mean) / scale, np.full((len(chunk), 1), _BIAS_INPUT, np.float32)])
        return inputs, chunk @ recipe.start + (0 if offsets is None else offsets[rows])

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = recipe.penalty / 2 * np.square(parameters).sum(), recipe.penalty * parameters
        for first_row in range(0, len(targets), _CHUNK_ROWS):
            rows = slice(first_row, first_row + _CHUNK_ROWS)
            inputs, initial_logits = load_chunk(first_row)
            probabilities = softmax(initial_logits + inputs @ parameters.reshape(shape).astype(np.float32))
            true_classes = np.arange(len(inputs)), targets[rows]
            loss -= (weights[rows] * np.log(probabilities[true_classes] + 1e-30)).sum(dtype=float)
            probabilities[true_classes] -= 1  # This makes them the loss's gradient with respect to the logits.
            gradient += (inputs.T @ (weights[rows, None] * probabilities)).ravel()
        return loss, gradient

    def to_head(parameters: np.ndarray) -> LinearHead:
        """Fold the standardisation into the parameters, so that the head takes raw embeddings."""
        change = parameters.reshape(shape)
        weight = recipe.start + change[:-1] / scale
        bias = _BIAS_INPUT * change[-1] - mean @ change[:-1] / scale
        return LinearHead(weight.astype(np.float32), bias.astype(np.float32))

    initial = np.zeros(shape).ravel()
    callback = (lambda parameters: on_step(to_head(parameters))) if on_step else None
    if callback:
        callback(initial)
    options = {"maxiter": 200, "ftol": 1e-4, "maxcor": 6}
    result = minimize(loss_and_gradient, initial, jac=True, method="L-BFGS-B", callback=callback, options=options)
    return to_head(result.x)

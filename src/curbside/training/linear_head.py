"""Fits a linear head to embeddings by penalised logistic regression."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from curbside.metrics import softmax
from curbside.models.model import LinearHead
from curbside.training.calibration import sample_weights

_BIAS_INPUT = 0.5  # The bias is fitted as the weight of an extra feature that always has this value.
_CHUNK_ROWS = 2**15  # This bounds the temporary [sample, class] arrays.


@dataclass(frozen=True)
class HeadRecipe:
    """The hyperparameters of a linear head."""

    start: np.ndarray  # The [feature, class] weights that fitting starts from, and that the penalty pulls toward.
    penalty: float  # The strength of the L2 penalty.
    balance: float  # See `sample_weights`.


@dataclass(frozen=True)
class Standardisation:
    """Centres and scales embeddings, so that a penalty means the same on every backbone."""

    mean: np.ndarray
    scale: float

    @classmethod
    def fit(cls, features: np.ndarray) -> "Standardisation":
        """Return the standardisation that gives these [sample, feature] embeddings a mean square length of 1."""
        subsample = features[:: math.ceil(len(features) / _CHUNK_ROWS)]
        mean = subsample.mean(0)
        return cls(mean, np.sqrt(np.square(subsample - mean).sum(1).mean()) + 1e-6)

    def inputs(self, features: np.ndarray) -> np.ndarray:
        """Return the standardised embeddings, each followed by the bias's input."""
        return np.hstack([(features - self.mean) / self.scale, np.full((len(features), 1), _BIAS_INPUT, np.float32)])

    def to_head(self, change: np.ndarray, start: np.ndarray) -> LinearHead:
        """Return the head on raw embeddings that adds the [input, class] weights `change` to the weights `start`."""
        weight = start + change[:-1] / self.scale
        bias = _BIAS_INPUT * change[-1] - self.mean @ change[:-1] / self.scale
        return LinearHead(weight.astype(np.float32), bias.astype(np.float32))

    def to_weights(self, head: LinearHead) -> np.ndarray:
        """Return the [input, class] weights that give the same logits on `inputs` as the head does on embeddings."""
        bias_weights = (head.bias + self.mean @ head.weight) / _BIAS_INPUT
        return np.vstack([head.weight * self.scale, bias_weights]).astype(np.float32)


def fit_head(
    features: np.ndarray,
    targets: np.ndarray,
    recipe: HeadRecipe,
    on_step: Callable[[LinearHead], None] | None = None,
    offsets: np.ndarray | None = None,
) -> LinearHead:
    """Fit a head to [sample, feature] embeddings and their class indices with L-BFGS.

    `on_step` is called with the initial head and after each iteration. `offsets` are fixed [sample, class] logits
    that the head's own logits are added to, so that the head learns a correction to them.
    """
    standardisation, weights = Standardisation.fit(features), sample_weights(targets, recipe.balance)
    shape = features.shape[1] + 1, recipe.start.shape[1]
    # Each chunk has its rows, its standardised inputs, and its logits before any fitting.
    chunks = [
        (
            rows,
            standardisation.inputs(features[rows]),
            features[rows] @ recipe.start + (0 if offsets is None else offsets[rows]),
        )
        for rows in (slice(first, first + _CHUNK_ROWS) for first in range(0, len(targets), _CHUNK_ROWS))
    ]

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = recipe.penalty / 2 * np.square(parameters).sum(), recipe.penalty * parameters
        for rows, inputs, initial_logits in chunks:
            probabilities = softmax(initial_logits + inputs @ parameters.reshape(shape).astype(np.float32))
            true_classes = np.arange(len(inputs)), targets[rows]
            loss -= (weights[rows] * np.log(probabilities[true_classes] + 1e-30)).sum(dtype=float)
            probabilities[true_classes] -= 1  # This makes them the loss's gradient with respect to the logits.
            gradient += (inputs.T @ (weights[rows, None] * probabilities)).ravel()
        return loss, gradient

    def to_head(parameters: np.ndarray) -> LinearHead:
        return standardisation.to_head(parameters.reshape(shape), recipe.start)

    initial = np.zeros(shape).ravel()
    callback = (lambda parameters: on_step(to_head(parameters))) if on_step else None
    if callback:
        callback(initial)
    options = {"maxiter": 200, "ftol": 1e-4, "maxcor": 6}
    result = minimize(loss_and_gradient, initial, jac=True, method="L-BFGS-B", callback=callback, options=options)
    return to_head(result.x)

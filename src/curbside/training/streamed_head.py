"""Fits a linear head to more embeddings than fit in memory, in as little as one pass over them.

The objective is that of `fit_head`, whose L-BFGS would read every embedding a hundred times. Here Adam minimises it
on mini-batches. Embeddings vary far more in some directions than in others, so Adam works in whitened coordinates.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from curbside.metrics import softmax
from curbside.models.model import LinearHead
from curbside.out_of_core.disk_rows import Rows
from curbside.training.calibration import sample_weights
from curbside.training.linear_head import HeadRecipe, Standardisation

OnProgress = Callable[[LinearHead, int, int], None]

_BATCH_SIZE = 2048
_MIN_STEPS = 1000  # A set that is too small to give this many steps is read several times.
_LEARNING_RATE = 0.03  # It falls linearly to zero. Rates from 0.015 to 0.06 gave heads as accurate as those of L-BFGS.
_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.99
# Neighbouring samples are read from disk together. They are often of one class, so many blocks are read and shuffled.
_BLOCK_ROWS, _BUFFER_ROWS = 16, 2**15


def fit_streamed_head(
    features: Rows,
    targets: np.ndarray,
    recipe: HeadRecipe,
    subsample: np.ndarray,
    seed: int,
    on_progress: OnProgress,
    initial: LinearHead | None = None,
) -> LinearHead:
    """Fit a head to [sample, feature] embeddings and their class indices, from `initial` or else the recipe's start.

    `subsample` holds some of the embeddings, whose covariance stands for that of all. `on_progress` is called now and
    then with the head so far, the number of samples that have been read, and the number that will be.
    """
    standardisation, num_classes = Standardisation.fit(subsample), recipe.start.shape[1]
    weights, penalty = sample_weights(targets, recipe.balance), recipe.penalty / len(targets)
    whitening = _whitening_matrix(standardisation.inputs(subsample), penalty * num_classes)
    start = standardisation.to_weights(LinearHead(recipe.start, np.zeros(num_classes)))
    change = standardisation.to_weights(initial) - start if initial else np.zeros_like(start)
    adam, random = _Adam(change), np.random.default_rng(seed)
    epochs = math.ceil(_MIN_STEPS / math.ceil(len(targets) / _BATCH_SIZE))
    done, total = 0, epochs * len(targets)
    for buffered in _shuffled_buffers(len(targets), epochs, random):
        buffer = features[buffered]
        for batch in np.array_split(random.permutation(len(buffered)), math.ceil(len(buffered) / _BATCH_SIZE)):
            inputs, rows = standardisation.inputs(buffer[batch]), buffered[batch]
            errors = softmax(inputs @ (start + change))
            errors[np.arange(len(rows)), targets[rows]] -= 1
            errors *= weights[rows, None] / len(rows)
            gradient = whitening.T @ (inputs.T @ errors + penalty * change)
            change -= _LEARNING_RATE * (1 - done / total) * (whitening @ adam.direction(gradient))
            done += len(rows)
        on_progress(standardisation.to_head(change, recipe.start), done, total)
    return standardisation.to_head(change, recipe.start)


def _whitening_matrix(inputs: np.ndarray, damping: float) -> np.ndarray:
    """Return the [input, direction] matrix that gives the inputs unit variance in each principal direction.

    `damping` is added to each variance, since it is the penalty that limits a weight where the inputs hardly vary.
    """
    variances, directions = np.linalg.eigh((inputs.T @ inputs).astype(float) / len(inputs))
    return np.asarray(directions / np.sqrt(variances.clip(min=0) + max(damping, 1e-6)), np.float32)


def _shuffled_buffers(length: int, epochs: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield every index below `length` once in each epoch, as sorted arrays of randomly chosen blocks."""
    for _ in range(epochs):
        blocks = random.permutation(np.arange(0, length, _BLOCK_ROWS))
        for starts in np.array_split(blocks, math.ceil(length / _BUFFER_ROWS)):
            indices = (np.sort(starts)[:, None] + np.arange(_BLOCK_ROWS)).ravel()
            yield indices[indices < length]


class _Adam:
    """Adam's moving averages. They are kept here because a head on cached embeddings shouldn't need to load torch."""

    def __init__(self, parameters: np.ndarray) -> None:
        self._mean, self._mean_square, self._steps = np.zeros_like(parameters), np.zeros_like(parameters), 0

    def direction(self, gradient: np.ndarray) -> np.ndarray:
        """Update the averages, and return the step to subtract at a learning rate of 1."""
        self._steps += 1
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._mean_square += (1 - _SQUARES_MOMENTUM) * (np.square(gradient) - self._mean_square)
        mean = self._mean / (1 - _MOMENTUM**self._steps)
        return np.asarray(mean / (np.sqrt(self._mean_square / (1 - _SQUARES_MOMENTUM**self._steps)) + 1e-12))

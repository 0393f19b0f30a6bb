"""An embedding of 16×16 sketches that changes little when a photo is cropped, rotated, mirrored or recoloured.

It comes from a three-layer perceptron, which scripts/train_sketch_embedding.py trains on photos and altered copies.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from curbside.images.neighbours import SearchOptions, quantise
from curbside.images.signature import sketch_luma
from curbside.parallel import chunked

WEIGHTS_FILE = Path(__file__).with_suffix(".safetensors")
# Embeddings are searched as int8, at this length. About one coordinate in 10,000 is over 0.53, and few are clipped.
_QUANTISED_LENGTH = 200


def embed_signatures(signatures: np.ndarray) -> np.ndarray:
    """Return a unit-length embedding for each of the stacked signatures, as [photo, dimension]."""
    batches = (standardise_sketches(sketch_luma(batch)) for batch in chunked(signatures, 2048))
    empty = np.empty((0, len(_load_weights()["2.bias"])), np.float32)
    embeddings = np.concatenate([empty, *(forward(batch, batch[..., ::-1], _load_weights()) for batch in batches)])
    return np.asarray(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True))


def quantise_embeddings(embeddings: np.ndarray) -> np.ndarray:
    """Return embeddings as `nearest_neighbours` takes them, in a quarter of the memory."""
    return quantise(embeddings, _QUANTISED_LENGTH, np.int8)


def embedding_search(count: int, max_cosine_distance: float) -> SearchOptions:
    """Return the options for a search among quantised embeddings."""
    return SearchOptions(
        count, _QUANTISED_LENGTH * (2 * max_cosine_distance) ** 0.5, probes=(5, 3), copies=(3, 2), leaf_size=650
    )


def cosine_distances(squared_distances: np.ndarray) -> np.ndarray:
    """Convert squared distances between quantised embeddings to cosine distances."""
    return squared_distances.astype(np.float32) / (2 * _QUANTISED_LENGTH**2)


def standardise_sketches(sketches: np.ndarray) -> np.ndarray:
    """Standardise each sketch by the mean and contrast of its centre, since rotation may have filled its corners."""
    centre = sketches[:, 3:-3, 3:-3]
    scaled = (sketches - centre.mean((1, 2), keepdims=True)) / (centre.std((1, 2), keepdims=True) + 1)
    return np.asarray(np.clip(scaled, -3, 3))


def forward(sketches: Any, mirrored: Any, weights: Mapping[str, Any]) -> Any:
    """Run the perceptron on sketches and their mirror images, given as NumPy arrays or, in training, as tensors.

    Adding the hidden layers of both makes the embedding invariant to mirroring.
    """

    def layer(inputs: Any, index: int) -> Any:
        return inputs @ weights[f"{index}.weight"].T + weights[f"{index}.bias"]

    def hidden(view: Any) -> Any:
        return layer(layer(view.reshape(len(view), -1), 0).clip(min=0), 1).clip(min=0)

    return layer(hidden(sketches) + hidden(mirrored), 2)


@cache
def _load_weights() -> dict[str, np.ndarray]:
    from safetensors.numpy import load_file  # `add` imports this module but embeds nothing.

    return {name: weight.astype(np.float32) for name, weight in load_file(WEIGHTS_FILE).items()}

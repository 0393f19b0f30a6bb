"""An embedding of 16×16 sketches that changes little when a photo is cropped, rotated, mirrored or recoloured.

It comes from a three-layer perceptron, which scripts/train_sketch_embedding.py trains on photos and altered copies.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from curbside.images.signature import sketch_luma
from curbside.parallel import chunked

WEIGHTS_FILE = Path(__file__).with_suffix(".safetensors")


def embed_signatures(signatures: np.ndarray) -> np.ndarray:
    """Return a unit-length embedding for each of the stacked signatures, as [photo, dimension]."""
    batches = (standardise_sketches(sketch_luma(batch)) for batch in chunked(signatures, 2048))
    empty = np.empty((0, len(_load_weights()["2.bias"])), np.float32)
    embeddings = np.concatenate([empty, *(forward(batch, batch[..., ::-1], _load_weights()) for batch in batches)])
    return np.asarray(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True))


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

"""A vector for each 16×16 sketch that changes little when the photo is cropped, rotated, mirrored or recoloured.

It comes from a three-layer perceptron, which scripts/train_sketch_embedding.py trains on pairs of a photo and its copy.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from curbside.images.signature import brightness
from curbside.parallel import chunked

WEIGHTS_FILE = Path(__file__).with_suffix(".safetensors")


def embed(signatures: np.ndarray) -> np.ndarray:
    """A unit vector for each signature."""
    batches = (standardised(brightness(batch)) for batch in chunked(signatures, 2048))
    nothing = np.empty((0, len(_weights()["2.bias"])), np.float32)
    vectors = np.concatenate([nothing, *(forward(batch, batch[..., ::-1], _weights()) for batch in batches)])
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def standardised(sketches: np.ndarray) -> np.ndarray:
    """The sketches with the brightness and contrast of their middles removed. Rotation may have filled the corners."""
    middle = sketches[:, 3:-3, 3:-3]
    scaled = (sketches - middle.mean((1, 2), keepdims=True)) / (middle.std((1, 2), keepdims=True) + 1)
    return np.asarray(np.clip(scaled, -3, 3))


def forward(sketches: Any, mirrored: Any, weights: Mapping[str, Any]) -> Any:
    """The network, for NumPy arrays and, in training, for tensors. Adding both views makes it ignore mirroring."""

    def layer(inputs: Any, index: int) -> Any:
        return inputs @ weights[f"{index}.weight"].T + weights[f"{index}.bias"]

    def hidden(view: Any) -> Any:
        return layer(layer(view.reshape(len(view), -1), 0).clip(min=0), 1).clip(min=0)

    return layer(hidden(sketches) + hidden(mirrored), 2)


@cache
def _weights() -> dict[str, np.ndarray]:
    from safetensors.numpy import load_file  # `add` imports this module but embeds nothing

    return {name: weight.astype(np.float32) for name, weight in load_file(WEIGHTS_FILE).items()}

"""Measurements of a SigLIP checkpoint that make it faster and its int8 form more accurate.

`scripts/profile_siglip.py` takes them, and they ship in `profiles/`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file

from curbside.models.checkpoint import WEIGHTS_FILE
from curbside.storage import fingerprint


@dataclass(frozen=True)
class ReducedInput:
    """A faster form of a ViT, which takes a smaller image and keeps the position embeddings that it was trained with.

    A few positions on the border are attention sinks: most attention goes to them, whatever they show. Interpolating
    the position embeddings to a smaller grid smears those, and without them the network recognises little. So the image
    is padded to the full size, where it fills the inner positions, and of the border's tokens only the sinks are kept.
    """

    side: int
    margin: int  # The padding on each edge, in pixels.
    kept_positions: tuple[int, ...]  # The positions of the tokens that are kept.


@dataclass(frozen=True)
class Profile:
    """The measurements of one checkpoint.

    `channel_statistics` maps each layer norm's name to the [2, channel] mean and spread of its output. A few channels
    are far wider than the rest, and would use up the range of a byte if they weren't rescaled.
    """

    reduced: ReducedInput | None
    channel_statistics: Mapping[str, np.ndarray]


def profile_file(folder: Path) -> Path:
    """Return the path of the profile for the checkpoint in `folder`, whether or not it exists.

    The file is named after the weights, so that a local copy has the same profile and a fine-tuned model has none.
    """
    with safe_open(folder / WEIGHTS_FILE, "numpy") as weights:
        name = fingerprint(weights.get_tensor("vision_model.post_layernorm.weight").tobytes())
    return Path(__file__).with_name("profiles") / f"{name}.safetensors"


def load_profile(folder: Path) -> Profile:
    """Return the profile of the checkpoint in `folder`, which is empty if that checkpoint wasn't measured."""
    file = profile_file(folder)
    if not file.is_file():
        return Profile(None, {})
    tensors = load_file(file)
    side, margin, *kept_positions = tensors.pop("lean").tolist()
    statistics = {layer: values.astype(np.float32) for layer, values in tensors.items()}
    return Profile(ReducedInput(side, margin, tuple(kept_positions)), statistics)

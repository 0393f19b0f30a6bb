"""What `scripts/profile_siglip.py` has measured of a SigLIP checkpoint, to run it faster and round it more finely."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file

from curbside.storage import fingerprint


@dataclass(frozen=True)
class Lean:
    """A smaller picture, whose patches still have places that the network learned.

    A few places on the border hold its working memory: most attention goes to them, whatever they show. Stretching the
    places to a smaller grid smears those, and without them it recognises little. So the picture takes the inner places,
    and of the border only those few stay.
    """

    side: int
    margin: int  # pixels, on each side
    places: tuple[int, ...]


@dataclass(frozen=True)
class Profile:
    lean: Lean | None
    # For a layer norm, each channel's usual value and spread. A few are far wider than the rest, and would take up the
    # range of a byte.
    channels: Mapping[str, np.ndarray]


def profile_file(folder: Path) -> Path:
    """Named by the weights, so that a local copy has the same profile, and a fine-tuned one has none."""
    with safe_open(folder / "model.safetensors", "numpy") as weights:
        name = fingerprint(weights.get_tensor("vision_model.post_layernorm.weight").tobytes())
    return Path(__file__).with_name("profiles") / f"{name}.safetensors"


def profile_of(folder: Path) -> Profile:
    if not (file := profile_file(folder)).is_file():
        return Profile(None, {})
    stored = load_file(file)
    side, margin, *places = stored.pop("lean").tolist()
    return Profile(Lean(side, margin, tuple(places)), {name: own.astype(np.float32) for name, own in stored.items()})

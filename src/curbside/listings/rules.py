"""A user's own reasons to reject a photo, in words or by example, judged on a large backbone's features."""

import numpy as np

from curbside.errors import ModelError
from curbside.metrics import softmax
from curbside.models.backbone import Backbone

# A rule in words has to describe a photo better than all of these do.
_ORDINARY = [
    "a car",
    "a parked car",
    "a car for sale",
    "the front of a car",
    "the side of a car",
    "the back of a car",
    "an SUV",
    "a van",
    "a sedan",
]
_TEXT_SHARPNESS = 100
# Chosen on the triage model's training listings, teaching it interiors, details and open doors from ten photos each.
_CONTRAST_SHARE, _SHRINKAGE, _ROUNDS = 0.75, 5, 3


def matches_words(features: np.ndarray, rule: str, backbone: Backbone) -> np.ndarray:
    """How likely each photo is to show what the rule says."""
    texts = backbone.describe([f"a photo of {text}." for text in (rule, *_ORDINARY)])
    if texts is None:
        raise ModelError(f"{backbone.name} can't read words. For --reject, use a backbone such as SigLIP.")
    similarity = features @ texts.T
    return softmax(_TEXT_SHARPNESS * np.stack([similarity[:, 0], similarity[:, 1:].max(1)], 1))[:, 0]


def matches_examples(features: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """How likely each photo is to be of the examples' kind.

    The pile's least alike are the contrast. Each round sorts the pile anew, and its clearest finds join the examples.
    """
    likeness = features @ examples.mean(0)
    ordinary, found = likeness <= np.quantile(likeness, _CONTRAST_SHARE), np.zeros(len(features), bool)
    for _ in range(_ROUNDS):
        position = _positions(features, ordinary, np.vstack([examples, features[found]]), len(examples))
        # The more ordinary photos scatter toward the examples, the further off the boundary has to be.
        scatter = np.median(np.abs(position[ordinary] - np.median(position[ordinary])))
        boundary = np.clip(0.25 + 2.5 * scatter, 0.3, 0.7)
        ordinary, found = position <= max(0.9 * boundary, position.min()), position > max(1.4 * boundary, 0.7)
    return softmax(np.stack([12 * (position - boundary), np.zeros(len(position))], 1))[:, 0]


def _positions(features: np.ndarray, ordinary: np.ndarray, examples: np.ndarray, given: int) -> np.ndarray:
    """Where each photo lies, from 0 for an ordinary one to 1 for one like the first `given` examples."""
    origin = features[ordinary].mean(0)
    others, examples = features[ordinary] - origin, examples - origin
    # Ways in which ordinary photos vary anyway, such as colour and make, count for less.
    spread = others.T @ others / len(others)
    spread[np.diag_indices_from(spread)] += _SHRINKAGE * spread.diagonal().mean() + 1e-6
    whitening = np.linalg.inv(spread)
    direction = whitening @ examples.mean(0)
    scores = (features - origin) @ direction
    # Ordinary photos and examples alike are scored as if they had been left out of the fit.
    scores[ordinary] /= 1 - ((others @ whitening) * others).sum(1) / len(others)
    own = examples[:given]
    typical = own @ direction
    if len(examples) > 1:
        typical = (len(examples) * typical - ((own @ whitening) * own).sum(1)) / (len(examples) - 1)
    return np.asarray(scores / max(np.median(typical), 1e-6))

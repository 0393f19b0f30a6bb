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
_CONTRAST_SHARE, _SHRINKAGE, _BOUNDARY = 0.75, 5, 0.4


def matches_words(features: np.ndarray, rule: str, backbone: Backbone) -> np.ndarray:
    """How likely each photo is to show what the rule says."""
    texts = backbone.describe([f"a photo of {text}." for text in (rule, *_ORDINARY)])
    if texts is None:
        raise ModelError(f"{backbone.name} can't read words. For --reject, use a backbone such as SigLIP.")
    similarity = features @ texts.T
    return softmax(_TEXT_SHARPNESS * np.stack([similarity[:, 0], similarity[:, 1:].max(1)], 1))[:, 0]


def matches_examples(features: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """How likely each photo is to be of the examples' kind. The pile's least alike are the contrast."""
    centre = examples.mean(0)
    likeness = features @ centre
    others = features[likeness <= np.quantile(likeness, _CONTRAST_SHARE)]
    origin = others.mean(0)
    # Ways in which ordinary photos vary anyway, such as colour and make, count for less.
    spread = (others - origin).T @ (others - origin) / len(others)
    spread[np.diag_indices_from(spread)] += _SHRINKAGE * spread.diagonal().mean() + 1e-6
    whitening = np.linalg.inv(spread)
    # What a new photo of the kind should score: the median pair, since two shots of one car share much more.
    pairs = (examples - origin) @ whitening @ (examples - origin).T
    typical = np.median(pairs[np.triu_indices(len(examples), k=min(1, len(examples) - 1))])
    position = (features - origin) @ (whitening @ (centre - origin)) / max(typical, 1e-6)
    return softmax(np.stack([12 * (position - _BOUNDARY), np.zeros(len(position))], 1))[:, 0]

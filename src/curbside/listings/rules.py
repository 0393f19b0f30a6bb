"""A user's own rules for rejecting photos, given in words or by example, and judged on a backbone's embeddings."""

import numpy as np

from curbside.errors import ModelError
from curbside.metrics import softmax
from curbside.models.backbone import Backbone

# A rule in words has to describe a photo better than all of these do.
_ORDINARY_PROMPTS = [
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
_TEXT_LOGIT_SCALE = 100
# These were chosen on the triage model's training listings, by teaching rules for interiors, details and open doors
# from ten photos each.
_CONTRAST_SHARE, _SHRINKAGE, _ROUNDS = 0.75, 5, 3


def matches_words(embeddings: np.ndarray, rule: str, backbone: Backbone) -> np.ndarray:
    """Return the probability that each photo shows what the rule describes, from [photo, dimension] embeddings."""
    text_embeddings = backbone.embed_texts([f"a photo of {text}." for text in (rule, *_ORDINARY_PROMPTS)])
    if text_embeddings is None:
        raise ModelError(f"{backbone.name} has no text encoder. For --reject, use a backbone such as SigLIP.")
    similarity = embeddings @ text_embeddings.T
    return softmax(_TEXT_LOGIT_SCALE * np.stack([similarity[:, 0], similarity[:, 1:].max(1)], 1))[:, 0]


def matches_examples(embeddings: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Return the probability that each photo is of the same kind as the examples. Both are [photo, dimension].

    There are no negative examples, so the photos least like the examples stand in as the ordinary ones. Each round fits
    a linear discriminant, chooses the ordinary photos again, and adds the clearest matches to the examples.
    """
    similarity = embeddings @ examples.mean(0)
    ordinary, matched = similarity <= np.quantile(similarity, _CONTRAST_SHARE), np.zeros(len(embeddings), bool)
    for _ in range(_ROUNDS):
        scores = _discriminant_scores(embeddings, ordinary, np.vstack([examples, embeddings[matched]]), len(examples))
        # The more ordinary photos scatter toward the examples, the further off the boundary has to be.
        scatter = np.median(np.abs(scores[ordinary] - np.median(scores[ordinary])))
        boundary = np.clip(0.25 + 2.5 * scatter, 0.3, 0.7)
        ordinary, matched = scores <= max(0.9 * boundary, scores.min()), scores > max(1.4 * boundary, 0.7)
    return softmax(np.stack([12 * (scores - boundary), np.zeros(len(scores))], 1))[:, 0]


def _discriminant_scores(
    embeddings: np.ndarray, ordinary: np.ndarray, examples: np.ndarray, user_example_count: int
) -> np.ndarray:
    """Score each photo by a linear discriminant, scaled so that ordinary photos get about 0 and examples about 1.

    `ordinary` masks the negatives. The scale is set by the first `user_example_count` examples, which the user gave.
    """
    origin = embeddings[ordinary].mean(0)
    negatives, examples = embeddings[ordinary] - origin, examples - origin
    # Ways in which ordinary photos vary anyway, such as colour and make, count for less.
    covariance = negatives.T @ negatives / len(negatives)
    covariance[np.diag_indices_from(covariance)] += _SHRINKAGE * covariance.diagonal().mean() + 1e-6
    precision = np.linalg.inv(covariance)
    direction = precision @ examples.mean(0)
    scores = (embeddings - origin) @ direction
    # Ordinary photos and examples alike are scored as if they had been left out of the fit.
    scores[ordinary] /= 1 - ((negatives @ precision) * negatives).sum(1) / len(negatives)
    user_examples = examples[:user_example_count]
    example_scores = user_examples @ direction
    if len(examples) > 1:
        self_scores = ((user_examples @ precision) * user_examples).sum(1)
        example_scores = (len(examples) * example_scores - self_scores) / (len(examples) - 1)
    return np.asarray(scores / max(np.median(example_scores), 1e-6))

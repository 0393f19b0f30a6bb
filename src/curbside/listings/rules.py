"""A user's own rules for rejecting photos, given in words or by example, and judged on a backbone's embeddings."""

from collections.abc import Callable

import numpy as np

from curbside.errors import ModelError
from curbside.metrics import softmax
from curbside.models.backbone import Backbone
from curbside.out_of_core.disk_rows import Rows
from curbside.out_of_core.positions import sample_mask
from curbside.progress import SILENT, Progress

# A matcher takes [photo, dimension] embeddings, and gives the probability that each photo matches a rule.
Matcher = Callable[[np.ndarray], np.ndarray]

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
_MAX_EMBEDDINGS = 20_000  # This many are in memory at once, which is 60 MB with the default backbone.
# These were chosen on the triage model's training listings, by teaching rules for interiors, details and open doors
# from ten photos each.
_CONTRAST_SHARE, _SHRINKAGE, _ROUNDS = 0.75, 5, 3


def matches_words(embeddings: Rows, rule: str, backbone: Backbone, progress: Progress = SILENT) -> np.ndarray:
    """Return the probability that each photo shows what the rule describes, from [photo, dimension] embeddings."""
    text_embeddings = backbone.embed_texts([f"a photo of {text}." for text in (rule, *_ORDINARY_PROMPTS)])
    if text_embeddings is None:
        raise ModelError(f"{backbone.name} has no text encoder. For --reject, use a backbone such as SigLIP.")

    def match(batch: np.ndarray) -> np.ndarray:
        similarity = batch @ text_embeddings.T
        return softmax(_TEXT_LOGIT_SCALE * np.stack([similarity[:, 0], similarity[:, 1:].max(1)], 1))[:, 0]

    return _match_all(embeddings, match, progress)


def matches_examples(embeddings: Rows, examples: np.ndarray, progress: Progress = SILENT) -> np.ndarray:
    """Return the probability that each photo is of the examples' kind, by a fit to a sample of the photos."""
    sample = np.flatnonzero(sample_mask(len(embeddings), _MAX_EMBEDDINGS))
    in_sample, matcher = _fit_to_examples(embeddings[sample], examples)
    probabilities = _match_all(embeddings, matcher, progress)
    probabilities[sample] = in_sample
    return probabilities


def _match_all(embeddings: Rows, matcher: Matcher, progress: Progress) -> np.ndarray:
    """Return the matcher's probability for every photo, reading a few embeddings at a time."""
    probabilities = np.empty(len(embeddings))
    for start in range(0, len(embeddings), _MAX_EMBEDDINGS):
        end = min(start + _MAX_EMBEDDINGS, len(embeddings))
        probabilities[start:end] = matcher(embeddings[start:end])
        progress.advance("Applying a rule", end, len(embeddings))
    return probabilities


def _fit_to_examples(embeddings: np.ndarray, examples: np.ndarray) -> tuple[np.ndarray, Matcher]:
    """Return the probability that each photo is of the same kind as the examples, and a matcher for other photos.

    Both arrays are [photo, dimension]. There are no negative examples, so the photos least like the examples stand in
    as the ordinary ones. Each round fits a linear discriminant, chooses the ordinary photos again, and adds the
    clearest matches to the examples.
    """
    similarity = embeddings @ examples.mean(0)
    ordinary, matched = similarity <= np.quantile(similarity, _CONTRAST_SHARE), np.zeros(len(embeddings), bool)
    for _ in range(_ROUNDS):
        positives = np.vstack([examples, embeddings[matched]])
        scores, score_others = _fit_discriminant(embeddings, ordinary, positives, len(examples))
        # The more ordinary photos scatter toward the examples, the further off the boundary has to be.
        scatter = np.median(np.abs(scores[ordinary] - np.median(scores[ordinary])))
        boundary = np.clip(0.25 + 2.5 * scatter, 0.3, 0.7)
        ordinary, matched = scores <= max(0.9 * boundary, scores.min()), scores > max(1.4 * boundary, 0.7)

    def as_probability(scores: np.ndarray) -> np.ndarray:
        return softmax(np.stack([12 * (scores - boundary), np.zeros(len(scores))], 1))[:, 0]

    return as_probability(scores), lambda others: as_probability(score_others(others))


def _fit_discriminant(
    embeddings: np.ndarray, ordinary: np.ndarray, examples: np.ndarray, user_example_count: int
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Return each photo's score by a linear discriminant, and a function that scores photos outside the fit.

    Ordinary photos, which `ordinary` masks, get about 0 and examples about 1. The scale is set by the first
    `user_example_count` examples, which the user gave.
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
    scale = max(np.median(example_scores), 1e-6)
    return scores / scale, lambda others: (others - origin) @ direction / scale

"""The linear head that the labelling app refits as a person labels photos."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from curbside.metrics import softmax
from curbside.models.model import LinearHead
from curbside.training.head_selection import (
    Fold,
    HeadCandidate,
    cross_validate_head,
    interleaved_folds,
    select_head,
    zero_weights,
)

_NUM_FOLDS = 4
_MIN_LABELS_TO_CROSS_VALIDATE = 24
_MAX_LABELS_FOR_SELECTION = 1500
_PENALTIES = (0.2, 0.02)
_CLASS_BALANCE = 0.5


@dataclass(frozen=True)
class ProbeInputs:
    """What is known about some photos without their labels. Indexing it selects photos."""

    blocks: list[np.ndarray]  # Each backbone's [photo, feature] embeddings.
    prior: np.ndarray  # [photo, class] logits from triage or from the class names, or zeros.

    def __getitem__(self, rows: np.ndarray) -> "ProbeInputs":
        return ProbeInputs([block[rows] for block in self.blocks], self.prior[rows])


@dataclass(frozen=True)
class ProbeSettings:
    """Which inputs a probe uses, and its penalty.

    DINOv2 is better at poses and SigLIP at brands, and class names may mean nothing, so the labels decide what is used.
    """

    blocks: tuple[int, ...]  # Indices into `ProbeInputs.blocks`.
    prior_weight: float = 1
    penalty: float = _PENALTIES[0]

    def features(self, inputs: ProbeInputs) -> np.ndarray:
        """Return the embeddings of the backbones in use, side by side."""
        return np.hstack([inputs.blocks[block] for block in self.blocks])


@dataclass(frozen=True)
class LinearProbe:
    """A fitted head, whose logits are a correction to the prior."""

    settings: ProbeSettings
    head: LinearHead

    def logits(self, inputs: ProbeInputs) -> np.ndarray:
        """Return uncalibrated [photo, class] logits, which include the weighted prior."""
        # Calling the head would compute in float64, which is slower over a whole collection.
        correction = self.settings.features(inputs) @ self.head.weight + self.head.bias
        return np.asarray(correction + np.float32(self.settings.prior_weight) * inputs.prior)


def fit_probe(inputs: ProbeInputs, targets: np.ndarray, settings: ProbeSettings) -> LinearProbe:
    """Fit a probe to labelled photos, whose class indices are `targets`."""
    return LinearProbe(settings, _head_candidate(inputs, settings).fit(targets, settings.penalty))


def select_probe_settings(inputs: ProbeInputs, targets: np.ndarray, groups: np.ndarray) -> ProbeSettings:
    """Choose the backbones, the prior's weight and the penalty by grouped cross-validation, given enough labels."""
    all_blocks = tuple(range(len(inputs.blocks)))
    if len(targets) < _MIN_LABELS_TO_CROSS_VALIDATE:
        return ProbeSettings(all_blocks)
    block_choices = dict.fromkeys([all_blocks, *((block,) for block in all_blocks)])
    prior_weights = (1, 0) if inputs.prior.any() else (1,)
    options = [ProbeSettings(blocks, weight) for blocks, weight in product(block_choices, prior_weights)]
    rows = np.arange(min(len(targets), _MAX_LABELS_FOR_SELECTION))
    sample, folds = inputs[rows], _grouped_folds(groups[rows])
    best, result = select_head(
        options, lambda option: _head_candidate(sample, option), _PENALTIES, targets[rows], folds
    )
    return replace(best, penalty=result.penalty)


def out_of_fold_probabilities(
    inputs: ProbeInputs, targets: np.ndarray, groups: np.ndarray, settings: ProbeSettings
) -> tuple[np.ndarray | None, float]:
    """Return each labelled photo's calibrated probabilities from a head that never saw its group, and the temperature.

    With too few labels, the probabilities are None and the temperature is 1.
    """
    if len(targets) < _MIN_LABELS_TO_CROSS_VALIDATE:
        return None, 1.0
    result = cross_validate_head(_head_candidate(inputs, settings), settings.penalty, targets, _grouped_folds(groups))
    return softmax(result.logits[np.argsort(result.rows)] / result.temperature), result.temperature


def _head_candidate(inputs: ProbeInputs, settings: ProbeSettings) -> HeadCandidate:
    features, offsets = settings.features(inputs), np.float32(settings.prior_weight) * inputs.prior
    return HeadCandidate(features, zero_weights(features, inputs.prior.shape[1]), _CLASS_BALANCE, offsets)


def _grouped_folds(groups: np.ndarray) -> list[Fold]:
    """Return folds that keep each group together. With fewer groups than folds, the groups are ignored."""
    names, group_numbers = np.unique(groups, return_inverse=True)
    return interleaved_folds(group_numbers if len(names) >= _NUM_FOLDS else np.arange(len(groups)), _NUM_FOLDS)

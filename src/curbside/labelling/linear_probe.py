"""The head that learns while a person labels."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from curbside.metrics import softmax
from curbside.models.model import LinearHead
from curbside.training.job import fit_temperature
from curbside.training.linear_head import HeadRecipe, fit_head

_FOLDS = 4
_FEWEST_TO_CHOOSE_BY = 24
_MOST_TO_CHOOSE_BY = 1500
_PENALTIES = (0.2, 0.02)


@dataclass(frozen=True)
class ProbeInputs:
    """What is known of some photos before any label."""

    blocks: list[np.ndarray]  # each backbone's features
    prior: np.ndarray  # logits from triage or from the class names, or zeros

    def __getitem__(self, rows: np.ndarray) -> "ProbeInputs":
        return ProbeInputs([block[rows] for block in self.blocks], self.prior[rows])


@dataclass(frozen=True)
class ProbeSettings:
    """DINOv2 knows poses and SigLIP knows brands, and class names may mean nothing: the labels tell which helps."""

    blocks: tuple[int, ...]
    prior_weight: float = 1  # in the prior
    penalty: float = _PENALTIES[0]

    def features(self, inputs: ProbeInputs) -> np.ndarray:
        return np.hstack([inputs.blocks[block] for block in self.blocks])


@dataclass(frozen=True)
class LinearProbe:
    settings: ProbeSettings
    head: LinearHead

    def logits(self, inputs: ProbeInputs) -> np.ndarray:
        learned = self.settings.features(inputs) @ self.head.weight + self.head.bias
        return np.asarray(learned + np.float32(self.settings.prior_weight) * inputs.prior)


def fit_probe(inputs: ProbeInputs, targets: np.ndarray, settings: ProbeSettings) -> LinearProbe:
    features = settings.features(inputs)
    recipe = HeadRecipe(np.zeros((features.shape[1], inputs.prior.shape[1]), np.float32), settings.penalty, 0.5)
    return LinearProbe(
        settings, fit_head(features, targets, recipe, offsets=np.float32(settings.prior_weight) * inputs.prior)
    )


def select_probe_settings(inputs: ProbeInputs, targets: np.ndarray, groups: np.ndarray) -> ProbeSettings:
    every = tuple(range(len(inputs.blocks)))
    if len(targets) < _FEWEST_TO_CHOOSE_BY:
        return ProbeSettings(every)
    rows = np.arange(min(len(targets), _MOST_TO_CHOOSE_BY))
    sample = inputs[rows], targets[rows], groups[rows]

    def loss(settings: ProbeSettings) -> float:
        return fit_temperature(held_out_logits(*sample, settings), sample[1])[1]

    blends = dict.fromkeys([every, *((block,) for block in every)])
    prior_weights = (1, 0) if inputs.prior.any() else (1,)
    return min((ProbeSettings(*options) for options in product(blends, prior_weights, _PENALTIES)), key=loss)


def out_of_fold_probabilities(
    inputs: ProbeInputs, targets: np.ndarray, groups: np.ndarray, settings: ProbeSettings
) -> tuple[np.ndarray | None, float]:
    """Each labelled photo's probabilities from a head that never saw its group, and their temperature."""
    if len(targets) < _FEWEST_TO_CHOOSE_BY:
        return None, 1.0
    logits = held_out_logits(inputs, targets, groups, settings)
    temperature = fit_temperature(logits, targets)[0]
    return softmax(logits / temperature), temperature


def held_out_logits(
    inputs: ProbeInputs, targets: np.ndarray, groups: np.ndarray, settings: ProbeSettings
) -> np.ndarray:
    numbers = np.unique(groups, return_inverse=True)[1]
    folds = (numbers if numbers.max() >= _FOLDS - 1 else np.arange(len(targets))) % _FOLDS
    logits = np.empty_like(inputs.prior)
    for held in (folds == fold for fold in range(_FOLDS)):
        logits[held] = fit_probe(inputs[~held], targets[~held], settings).logits(inputs[held])
    return logits

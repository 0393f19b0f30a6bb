"""The head that learns while a person labels."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from curbside.metrics import softmax
from curbside.models.model import Head
from curbside.training.head import HeadRecipe, fit_head
from curbside.training.result import calibrate

_FOLDS = 4
_FEWEST_TO_CHOOSE_BY = 24
_MOST_TO_CHOOSE_BY = 1500
_PENALTIES = (0.2, 0.02)


@dataclass(frozen=True)
class Inputs:
    """What is known of some photos before any label."""

    blocks: list[np.ndarray]  # each backbone's features
    prior: np.ndarray  # logits from triage or from the class names, or zeros

    def __getitem__(self, rows: np.ndarray) -> "Inputs":
        return Inputs([block[rows] for block in self.blocks], self.prior[rows])


@dataclass(frozen=True)
class Choice:
    """DINOv2 knows poses and SigLIP knows brands, and class names may mean nothing: the labels tell which helps."""

    blocks: tuple[int, ...]
    trust: float = 1  # in the prior
    penalty: float = _PENALTIES[0]

    def features(self, inputs: Inputs) -> np.ndarray:
        return np.hstack([inputs.blocks[at] for at in self.blocks])


@dataclass(frozen=True)
class Learner:
    choice: Choice
    head: Head

    def logits(self, inputs: Inputs) -> np.ndarray:
        learned = self.choice.features(inputs) @ self.head.weight + self.head.bias
        return np.asarray(learned + np.float32(self.choice.trust) * inputs.prior)


def learn(inputs: Inputs, targets: np.ndarray, choice: Choice) -> Learner:
    features = choice.features(inputs)
    recipe = HeadRecipe(np.zeros((features.shape[1], inputs.prior.shape[1]), np.float32), choice.penalty, 0.5)
    return Learner(choice, fit_head(features, targets, recipe, offsets=np.float32(choice.trust) * inputs.prior))


def choose(inputs: Inputs, targets: np.ndarray, groups: np.ndarray) -> Choice:
    every = tuple(range(len(inputs.blocks)))
    if len(targets) < _FEWEST_TO_CHOOSE_BY:
        return Choice(every)
    rows = np.arange(min(len(targets), _MOST_TO_CHOOSE_BY))
    sample = inputs[rows], targets[rows], groups[rows]

    def loss(choice: Choice) -> float:
        return calibrate(held_out_logits(*sample, choice), sample[1])[1]

    blends = dict.fromkeys([every, *((at,) for at in every)])
    trusts = (1, 0) if inputs.prior.any() else (1,)
    return min((Choice(*options) for options in product(blends, trusts, _PENALTIES)), key=loss)


def second_opinions(
    inputs: Inputs, targets: np.ndarray, groups: np.ndarray, choice: Choice
) -> tuple[np.ndarray | None, float]:
    """Each labelled photo's probabilities from a head that never saw its group, and their temperature."""
    if len(targets) < _FEWEST_TO_CHOOSE_BY:
        return None, 1.0
    logits = held_out_logits(inputs, targets, groups, choice)
    temperature = calibrate(logits, targets)[0]
    return softmax(logits / temperature), temperature


def held_out_logits(inputs: Inputs, targets: np.ndarray, groups: np.ndarray, choice: Choice) -> np.ndarray:
    numbers = np.unique(groups, return_inverse=True)[1]
    folds = (numbers if numbers.max() >= _FOLDS - 1 else np.arange(len(targets))) % _FOLDS
    logits = np.empty_like(inputs.prior)
    for held in (folds == fold for fold in range(_FOLDS)):
        logits[held] = learn(inputs[~held], targets[~held], choice).logits(inputs[held])
    return logits

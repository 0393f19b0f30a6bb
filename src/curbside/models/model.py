"""A trained model: locate, preprocess, one or more networks, calibrate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from curbside.images.decode import FULL_BOX, Box
from curbside.metrics import softmax
from curbside.models.runtime import Network

HIERARCHY_SEPARATOR = ": "  # between the two parts of a class such as `Volkswagen: Golf`


@dataclass(frozen=True)
class LinearHead:
    """A linear classifier on a backbone's unit-length features."""

    weight: np.ndarray  # [features, classes]
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features.astype(np.float64) @ self.weight + self.bias, np.float32)


@dataclass(frozen=True)
class Locator:
    """The network that finds the subject. A model keeps its own copy, so that it always crops as it learned."""

    network: Network
    refits: Mapping[str, LinearHead] = field(default_factory=dict)  # of triage, by task, from the user's corrections
    triages: bool = True  # if not, it was learned from the training boxes, and gives a box alone
    crops: bool = True


@dataclass(frozen=True)
class MakeCheck:
    """Tells a car of a make outside the classes, by comparing its features with the text embeddings of makes' names."""

    known: np.ndarray  # [make, features], for the makes that the classes name
    others: np.ndarray
    margins: np.ndarray  # for each predicted class, the largest lead that is not flagged

    def lead(self, outputs: np.ndarray) -> np.ndarray:
        """How much closer each photo is to the best other make than to the best known one, in cosine similarity."""
        return np.asarray(_best_similarity(outputs, self.others) - _best_similarity(outputs, self.known))

    def flags(self, outputs: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return np.asarray(self.lead(outputs) > self.margins[probabilities.argmax(1)])


def _best_similarity(outputs: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The highest cosine similarity of the whole picture's features, which come first, to any of the unit vectors."""
    return np.asarray((outputs[:, : vectors.shape[1]].astype(np.float64) @ vectors.T).max(1), np.float32)


@dataclass(frozen=True)
class Member:
    """One network's opinion. Test-time augmentation is several members that share a network."""

    network: Network
    temperature: float
    head: LinearHead | None = None
    centres: np.ndarray | None = field(default=None, repr=False)  # with a head: each class's mean features
    weights: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)  # under torch's names
    box: Box = FULL_BOX  # the part of the crop that it is shown
    order: Sequence[int] | None = None  # if that is mirrored: the class that each class turns into
    view: str | None = None  # the only view that it answers for
    make_check: MakeCheck | None = field(default=None, repr=False)
    subtracts_mean_logit: bool = False  # true in models saved by 0.1.0, whose threshold was set on that score

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        own = softmax((self.head(outputs) if self.head else outputs) / np.float32(self.temperature))
        return own if self.order is None else own[:, self.order]

    def ood_score(self, outputs: np.ndarray) -> np.ndarray:
        """A score that is low for photos unlike those that it learned from.

        With a head, it is the similarity to the nearest class mean. Otherwise it is the top logit, which on sign
        models flagged more cars and road scenes than its lead over the mean logit did.
        """
        if self.centres is not None:
            return _best_similarity(outputs, self.centres)
        return np.asarray(outputs.max(1) - (outputs.mean(1) if self.subtracts_mean_logit else 0))


@dataclass(frozen=True)
class ModelOutput:
    probabilities: np.ndarray  # [photo, class]
    ood_score: np.ndarray
    car_seen: np.ndarray | bool = False  # whether triage sees the outside of a car
    unknown_make: np.ndarray | bool = False


@dataclass(frozen=True)
class Model:
    classes: list[str]
    display_names: list[str]
    label: str  # the field that it learned, or "folder"
    members: Sequence[Member]
    combine: str = "mean"
    locator: Locator | None = None
    ood_threshold: float | None = None  # below this, a photo is unlike the training set
    about: Mapping[str, Any] = field(default_factory=dict)  # method, settings and versions, for people to read
    learned: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)  # marks of the photos that it learned
    held_out: ModelOutput | None = field(
        default=None, repr=False
    )  # for its validation photos, before any refit to them
    validation_targets: np.ndarray | None = field(default=None, repr=False)
    ood_threshold_for_cars: float | None = None  # takes the place of `least_familiar` where triage sees a car

    @property
    def triages(self) -> bool:
        return bool(self.locator and self.locator.triages)

    @property
    def is_small(self) -> bool:
        """Whether it answers for thousands of photos a second, as a backbone doesn't."""
        return max(member.network.side for member in self.members) <= 64

    @property
    def networks(self) -> list[Network]:
        return list(dict.fromkeys(part.network for part in (*self.members, self.locator) if part))

    @property
    def shard_size(self) -> int:
        return min(member.network.shard_size for member in self.members)

    @property
    def parents(self) -> list[str] | None:
        """Each class's first part, if the label is one field within another."""
        within = ":" in self.label and all(HIERARCHY_SEPARATOR in name for name in self.classes)
        return [name.partition(HIERARCHY_SEPARATOR)[0] for name in self.classes] if within else None

    @property
    def make_check_member(self) -> Member | None:
        """The member that checks the make. One is enough, since the check hardly depends on what a member learned."""
        return next((member for member in self.members if member.make_check), None)

    @property
    def ood_thresholds(self) -> tuple[float, float]:
        """The lowest familiarity that passes where triage sees a car, and elsewhere."""
        least = -np.inf if self.ood_threshold is None else self.ood_threshold
        return least if self.ood_threshold_for_cars is None else self.ood_threshold_for_cars, least

    def forward(
        self, run: Callable[[Network, Box], np.ndarray], views: Sequence[str | None] | None = None
    ) -> ModelOutput:
        """`run` gives a network's outputs for a part of each photo's crop. `views` are triage's."""
        run = cache(run)
        outputs = [run(member.network, tuple(member.box)) for member in self.members]
        answers = [
            ModelOutput(member.probabilities(own), member.ood_score(own))
            for member, own in zip(self.members, outputs, strict=True)
        ]
        own_views = np.array([member.view or "" for member in self.members])
        seen = np.array([view or "" for view in views]) if views else np.full(len(outputs[0]), "")
        asked = own_views[:, None] == np.where(np.isin(seen, own_views), seen, "") if any(own_views) else None
        answer = replace(combine_outputs(answers, self.combine, asked), car_seen=seen != "")
        if (checker := self.make_check_member) and checker.make_check:
            features = run(checker.network, tuple(checker.box))
            answer = replace(answer, unknown_make=checker.make_check.flags(features, answer.probabilities))
        return answer

    def is_below_ood_threshold(self, answer: ModelOutput) -> np.ndarray:
        """Which photos are less familiar than the model's threshold."""
        return np.asarray(answer.ood_score < np.where(answer.car_seen, *self.ood_thresholds))

    def is_out_of_distribution(self, answer: ModelOutput) -> np.ndarray:
        """Which photos are unsure at any confidence: those out of distribution, and cars of an unknown make."""
        return np.asarray(self.is_below_ood_threshold(answer) | answer.unknown_make)


def combine_outputs(answers: Sequence[ModelOutput], how: str, asked: np.ndarray | None = None) -> ModelOutput:
    """By `mean` or `vote`. `asked` is [answer, photo]: who has a say."""
    if len(answers) == 1:
        return answers[0]
    probabilities = np.stack([answer.probabilities for answer in answers])
    say = np.ones(probabilities.shape[:2], np.float32) if asked is None else asked.astype(np.float32)
    voters = say.sum(0)[:, None]
    mean = (say[..., None] * probabilities).sum(0) / voters
    if how == "vote":
        # The mean counts as one more vote, which settles a tie and can do no more.
        votes = say[..., None] * (probabilities == probabilities.max(2, keepdims=True))
        mean = (votes.sum(0) + mean) / (voters + 1)
    return ModelOutput(mean, (say * np.stack([answer.ood_score for answer in answers])).sum(0) / voters[:, 0])

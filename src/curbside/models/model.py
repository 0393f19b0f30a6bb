"""A trained model: locate, preprocess, one or more networks, calibrate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from curbside.images.decode import WHOLE, Box
from curbside.metrics import softmax
from curbside.models.runtime import Network

WITHIN = ": "  # between the two parts of a class such as `Volkswagen: Golf`


@dataclass(frozen=True)
class Head:
    """A linear classifier on a backbone's unit-length features."""

    weight: np.ndarray  # [features, classes]
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features.astype(np.float64) @ self.weight + self.bias, np.float32)


@dataclass(frozen=True)
class Locator:
    """The network that finds the subject. A model keeps its own copy, so that it always crops as it learned."""

    network: Network
    refits: Mapping[str, Head] = field(default_factory=dict)  # of triage, by task, from the user's corrections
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
    head: Head | None = None
    centres: np.ndarray | None = field(default=None, repr=False)  # with a head: each class's mean features
    weights: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)  # under torch's names
    box: Box = WHOLE  # the part of the crop that it is shown
    order: Sequence[int] | None = None  # if that is mirrored: the class that each class turns into
    view: str | None = None  # the only view that it answers for
    make_check: MakeCheck | None = field(default=None, repr=False)
    subtracts_mean_logit: bool = False  # true in models saved by 0.1.0, whose threshold was set on that score

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        own = softmax((self.head(outputs) if self.head else outputs) / np.float32(self.temperature))
        return own if self.order is None else own[:, self.order]

    def familiarity(self, outputs: np.ndarray) -> np.ndarray:
        """A score that is low for photos unlike those that it learned from.

        With a head, it is the similarity to the nearest class mean. Otherwise it is the top logit, which on sign
        models flagged more cars and road scenes than its lead over the mean logit did.
        """
        if self.centres is not None:
            return _best_similarity(outputs, self.centres)
        return np.asarray(outputs.max(1) - (outputs.mean(1) if self.subtracts_mean_logit else 0))


@dataclass(frozen=True)
class Answer:
    probabilities: np.ndarray  # [photo, class]
    familiarity: np.ndarray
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
    least_familiar: float | None = None  # below this, a photo is unlike the training set
    about: Mapping[str, Any] = field(default_factory=dict)  # method, settings and versions, for people to read
    learned: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)  # marks of the photos that it learned
    held_out: Answer | None = field(default=None, repr=False)  # for its validation photos, before any refit to them
    held_out_targets: np.ndarray | None = field(default=None, repr=False)
    least_familiar_car: float | None = None  # takes the place of `least_familiar` where triage sees a car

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
        within = ":" in self.label and all(WITHIN in name for name in self.classes)
        return [name.partition(WITHIN)[0] for name in self.classes] if within else None

    @property
    def make_checker(self) -> Member | None:
        """The member that checks the make. One is enough, since the check hardly depends on what a member learned."""
        return next((member for member in self.members if member.make_check), None)

    @property
    def familiarity_thresholds(self) -> tuple[float, float]:
        """The lowest familiarity that passes where triage sees a car, and elsewhere."""
        least = -np.inf if self.least_familiar is None else self.least_familiar
        return least if self.least_familiar_car is None else self.least_familiar_car, least

    def answer(self, run: Callable[[Network, Box], np.ndarray], views: Sequence[str | None] | None = None) -> Answer:
        """`run` gives a network's outputs for a part of each photo's crop. `views` are triage's."""
        run = cache(run)
        outputs = [run(member.network, tuple(member.box)) for member in self.members]
        answers = [
            Answer(member.probabilities(own), member.familiarity(own))
            for member, own in zip(self.members, outputs, strict=True)
        ]
        own_views = np.array([member.view or "" for member in self.members])
        seen = np.array([view or "" for view in views]) if views else np.full(len(outputs[0]), "")
        asked = own_views[:, None] == np.where(np.isin(seen, own_views), seen, "") if any(own_views) else None
        answer = replace(combined(answers, self.combine, asked), car_seen=seen != "")
        if (checker := self.make_checker) and checker.make_check:
            features = run(checker.network, tuple(checker.box))
            answer = replace(answer, unknown_make=checker.make_check.flags(features, answer.probabilities))
        return answer

    def out_of_distribution(self, answer: Answer) -> np.ndarray:
        """Which photos are less familiar than the model's threshold."""
        return np.asarray(answer.familiarity < np.where(answer.car_seen, *self.familiarity_thresholds))

    def unlike_training(self, answer: Answer) -> np.ndarray:
        """Which photos are unsure at any confidence: those out of distribution, and cars of an unknown make."""
        return np.asarray(self.out_of_distribution(answer) | answer.unknown_make)


def combined(answers: Sequence[Answer], how: str, asked: np.ndarray | None = None) -> Answer:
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
    return Answer(mean, (say * np.stack([answer.familiarity for answer in answers])).sum(0) / voters[:, 0])

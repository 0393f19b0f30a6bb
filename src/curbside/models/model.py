"""A trained model: an optional locator, one or more calibrated members, and the out-of-distribution thresholds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from curbside.images.decode import FULL_BOX, Box
from curbside.metrics import softmax, top_two_gap
from curbside.models.device_choice import CPU
from curbside.models.runtime import Network

HIERARCHY_SEPARATOR = ": "  # It joins the two levels of a class such as `Volkswagen: Golf`.
# Between a CPU and a GPU's code, the log ratio of the two likeliest classes moved by up to 0.7 on a SigLIP model, whose
# CPU form is int8, and by up to 0.3 on a sign model.
_CLOSE_CALL_LOG_RATIO = 1


@dataclass(frozen=True)
class LinearHead:
    """A linear classifier. Calling it maps [photo, feature] embeddings to [photo, class] logits."""

    weight: np.ndarray  # [feature, class]
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features.astype(np.float64) @ self.weight + self.bias, np.float32)


@dataclass(frozen=True)
class Locator:
    """The network that finds the subject. A model keeps its own copy, so that it always crops as it did in training."""

    network: Network
    # For each triage task that the user corrected, the head that was refitted to those corrections.
    refits: Mapping[str, LinearHead] = field(default_factory=dict)
    triages: bool = True  # If false, the network was trained on the table's boxes and outputs only a box.
    crops: bool = True  # If false, the members see the whole photo.


@dataclass(frozen=True)
class MakeCheck:
    """Flags a car of a make outside the classes, by comparing its embedding with the text embeddings of makes."""

    known: np.ndarray  # [make, feature], for the makes that the classes name.
    others: np.ndarray  # [make, feature], for all other makes.
    margins: np.ndarray  # For each predicted class, the largest `lead` that is not flagged.

    def lead(self, outputs: np.ndarray) -> np.ndarray:
        """Return each photo's cosine similarity to the closest other make, minus that to the closest known make."""
        return np.asarray(_max_similarity(outputs, self.others) - _max_similarity(outputs, self.known))

    def flags(self, outputs: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return whether each photo seems to show an unknown make, given its embedding and class probabilities."""
        return np.asarray(self.lead(outputs) > self.margins[probabilities.argmax(1)])


@dataclass(frozen=True)
class Member:
    """One calibrated classifier in a model. Test-time augmentation is several members that share a network."""

    network: Network
    temperature: float
    head: LinearHead | None = None  # Without a head, the network's outputs are the logits.
    centres: np.ndarray | None = field(default=None, repr=False)  # With a head, each class's mean embedding.
    weights: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)  # The network's torch `state_dict`.
    box: Box = FULL_BOX  # The part of the crop that the network is shown.
    order: Sequence[int] | None = None  # If `box` is mirrored, the index of each class's mirrored class.
    view: str | None = None  # If set, the member classifies only the photos that triage gives this view.
    make_check: MakeCheck | None = field(default=None, repr=False)
    subtracts_mean_logit: bool = False  # It is true in models saved by 0.1.0, whose threshold was set on that score.

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return calibrated [photo, class] probabilities from the network's outputs."""
        logits = self.head(outputs) if self.head else outputs
        probabilities = softmax(logits / np.float32(self.temperature))
        return probabilities if self.order is None else probabilities[:, self.order]

    def ood_score(self, outputs: np.ndarray) -> np.ndarray:
        """Return a score for each photo that is low if the photo is unlike the training set.

        With a head, it is the similarity to the nearest class mean. Otherwise it is the top logit, which on sign
        models flagged more cars and road scenes than the top logit minus the mean logit did.
        """
        if self.centres is not None:
            return _max_similarity(outputs, self.centres)
        return np.asarray(outputs.max(1) - (outputs.mean(1) if self.subtracts_mean_logit else 0))


@dataclass(frozen=True)
class ModelOutput:
    """What a model or a member computes for some photos. Each array has a row for each photo."""

    probabilities: np.ndarray  # [photo, class]
    ood_score: np.ndarray
    car_seen: np.ndarray | bool = False  # Whether triage sees the outside of a car.
    unknown_make: np.ndarray | bool = False


@dataclass(frozen=True)
class Model:
    """A trained classifier. `inference.Predictor` runs it on photos, and `saved_model` stores it."""

    classes: list[str]
    display_names: list[str]
    label: str  # The field that the model predicts, or "folder".
    members: Sequence[Member]
    combine: str = "mean"  # How `combine_outputs` combines the members.
    locator: Locator | None = None
    ood_threshold: float | None = None  # A photo with a lower `ood_score` is out of distribution.
    about: Mapping[str, Any] = field(default_factory=dict)  # The method, settings and versions, for people to read.
    # The perceptual hashes of the photos that influenced the model, by which a leak into a test set is found.
    learned: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    # The output for the validation photos, from before any refit to them, and those photos' class indices.
    held_out: ModelOutput | None = field(default=None, repr=False)
    validation_targets: np.ndarray | None = field(default=None, repr=False)
    ood_threshold_for_cars: float | None = None  # It replaces `ood_threshold` where triage sees a car.

    @property
    def triages(self) -> bool:
        """Whether the model runs triage, and so also reports each photo's usability and view."""
        return bool(self.locator and self.locator.triages)

    @property
    def learned_from_boxes(self) -> bool:
        """Whether the model's samples were boxes, so that it classifies a row's box instead of the whole photo."""
        return bool(self.about.get("learned_from_boxes"))

    @property
    def is_small(self) -> bool:
        """Whether every member's input is so small that the model classifies thousands of photos a second."""
        return max(member.network.side for member in self.members) <= 64

    @property
    def networks(self) -> list[Network]:
        """The distinct networks of the members and the locator."""
        return list(dict.fromkeys(owner.network for owner in (*self.members, self.locator) if owner))

    @property
    def shard_size(self) -> int:
        """The number of photos in one unit of work, which the slowest member sets."""
        return min(member.network.shard_size for member in self.members)

    @property
    def parents(self) -> list[str] | None:
        """Each class's upper level, such as the make in `Volkswagen: Golf`, or None if the label has one level."""
        is_hierarchical = ":" in self.label and all(HIERARCHY_SEPARATOR in name for name in self.classes)
        return [name.partition(HIERARCHY_SEPARATOR)[0] for name in self.classes] if is_hierarchical else None

    @property
    def make_check_member(self) -> Member | None:
        """The member that checks the make. One is enough, since the check hardly depends on what a member learned."""
        return next((member for member in self.members if member.make_check), None)

    @property
    def ood_thresholds(self) -> tuple[float, float]:
        """The lowest `ood_score` that passes where triage sees a car, and the lowest that passes elsewhere."""
        general = -np.inf if self.ood_threshold is None else self.ood_threshold
        for_cars = general if self.ood_threshold_for_cars is None else self.ood_threshold_for_cars
        return for_cars, general

    @property
    def uses_gpu(self) -> bool:
        """Whether any of the networks has been put on another device than the CPU."""
        return any(network.device != CPU for network in self.networks)

    def on(self, device: str) -> "Model":
        """Return the model with every network on a chosen device."""
        return self.with_networks(lambda network: network.on(device))

    def with_networks(self, change: Callable[[Network], Network]) -> "Model":
        """Return the model with each network changed. Equal networks become one object, which is compiled once."""
        change = cache(change)
        members = [replace(member, network=change(member.network)) for member in self.members]
        locator = self.locator and replace(self.locator, network=change(self.locator.network))
        return replace(self, members=members, locator=locator)

    def close_calls(self, probabilities: np.ndarray) -> np.ndarray:
        """Return whether another device's rounding could change each photo's most probable class."""
        if self.combine == "vote" and len(self.members) > 1:  # One member's close call moves a whole vote.
            return np.asarray(top_two_gap(probabilities) < 2 / (len(self.members) + 1))
        return np.asarray(top_two_gap(np.log(probabilities + 1e-30)) < _CLOSE_CALL_LOG_RATIO)

    def forward(
        self, run: Callable[[Network, Box], np.ndarray], views: Sequence[str | None] | None = None
    ) -> ModelOutput:
        """Run every member and combine their outputs.

        `run(network, box)` returns the network's outputs for that box within each photo's crop. `views` holds the view
        that triage gave each photo. A photo goes to the members for its view, or else to those that have no view.
        """
        run = cache(run)
        member_outputs = []
        for member in self.members:
            outputs = run(member.network, tuple(member.box))
            member_outputs.append(ModelOutput(member.probabilities(outputs), member.ood_score(outputs)))
        member_views = np.array([member.view or "" for member in self.members])
        photo_views = np.array([view or "" for view in views]) if views else np.full(len(outputs), "")
        mask = None
        if any(member_views):
            mask = member_views[:, None] == np.where(np.isin(photo_views, member_views), photo_views, "")
        output = replace(combine_outputs(member_outputs, self.combine, mask), car_seen=photo_views != "")
        checker = self.make_check_member
        if checker and checker.make_check:
            embeddings = run(checker.network, tuple(checker.box))
            output = replace(output, unknown_make=checker.make_check.flags(embeddings, output.probabilities))
        return output

    def is_below_ood_threshold(self, output: ModelOutput) -> np.ndarray:
        """Return whether each photo's `ood_score` is below the threshold that applies to it."""
        return np.asarray(output.ood_score < np.where(output.car_seen, *self.ood_thresholds))

    def is_out_of_distribution(self, output: ModelOutput) -> np.ndarray:
        """Return whether each photo is unlike the training set or shows a car of an unknown make."""
        return np.asarray(self.is_below_ood_threshold(output) | output.unknown_make)


def combine_outputs(outputs: Sequence[ModelOutput], method: str, mask: np.ndarray | None = None) -> ModelOutput:
    """Combine several members' outputs by `mean` or `vote`. `mask` is [member, photo], and says which ones count."""
    if len(outputs) == 1:
        return outputs[0]
    probabilities = np.stack([output.probabilities for output in outputs])
    weights = np.ones(probabilities.shape[:2], np.float32) if mask is None else mask.astype(np.float32)
    num_voters = weights.sum(0)[:, None]
    combined = (weights[..., None] * probabilities).sum(0) / num_voters
    if method == "vote":
        # The mean counts as one more vote, which breaks a tie and can't overturn a majority.
        votes = weights[..., None] * (probabilities == probabilities.max(2, keepdims=True))
        combined = (votes.sum(0) + combined) / (num_voters + 1)
    ood_scores = np.stack([output.ood_score for output in outputs])
    return ModelOutput(combined, (weights * ood_scores).sum(0) / num_voters[:, 0])


def _max_similarity(outputs: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return each photo's highest cosine similarity to any of the unit vectors.

    Only the whole image's embedding is compared. It comes first in a row of `outputs`, before those of any cells.
    """
    return np.asarray((outputs[:, : vectors.shape[1]].astype(np.float64) @ vectors.T).max(1), np.float32)

"""Builds models of several members, by test-time augmentation or from saved models, and sets their OOD thresholds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from curbside.errors import ModelError
from curbside.images.decode import FULL_BOX, MIRRORED_BOX
from curbside.models.model import Member, Model, ModelOutput, combine_outputs

_TTA_CROPS = ((0.05, 0.05, 0.95, 0.95), (0.07, 0.07, 0.99, 0.99), (0.01, 0.01, 0.93, 0.93))
_OOD_QUANTILE = 0.015  # The strict threshold flags this share of the validation photos.
_MIN_PHOTOS_FOR_THRESHOLD = 30
# These are distances from a class mean, in units of the training set's spread. Cars from other sources were mostly
# within 1.5, and signs and road scenes beyond it. Where triage sees a car, the limit can be wider.
_MAX_DISTANCE, _MAX_CAR_DISTANCE = 1.5, 1.75


def with_test_time_augmentation(members: Sequence[Member], mirror_map: Sequence[int]) -> list[Member]:
    """Return each member with a copy that sees the mirror image or, if some class can't be mirrored, three crops.

    Copies from an earlier test-time augmentation are dropped first.
    """
    augmented = []
    for member in members:
        if tuple(member.box) == FULL_BOX:
            copy = replace(member, weights={})
            if min(mirror_map) >= 0:
                augmented += [member, replace(copy, box=MIRRORED_BOX, order=list(mirror_map))]
            else:
                augmented += [member, *(replace(copy, box=box) for box in _TTA_CROPS)]
    return augmented


def with_ood_thresholds(model: Model, held_out: ModelOutput | None) -> Model:
    """Return the model with its output for the validation photos, and out-of-distribution thresholds set from that."""
    model = replace(model, held_out=held_out, ood_threshold=None, ood_threshold_for_cars=None)
    if held_out is None or len(held_out.ood_score) < _MIN_PHOTOS_FOR_THRESHOLD:
        return model
    strict = float(np.quantile(held_out.ood_score, _OOD_QUANTILE, method="lower"))
    class_spreads = [_class_spread(member.centres) for member in model.members if member.centres is not None]
    if len(class_spreads) < len(model.members):
        return replace(model, ood_threshold=strict)
    # A backbone's embeddings also describe the camera and the backdrop, so nearly every photo from another source falls
    # under the strict threshold. That one is kept only for photos in which triage finds no car.
    spread = 1 - float(np.median(held_out.ood_score)) + float(np.mean(class_spreads))
    if model.triages:
        return replace(model, ood_threshold=strict, ood_threshold_for_cars=min(strict, 1 - _MAX_CAR_DISTANCE * spread))
    return replace(model, ood_threshold=min(strict, 1 - _MAX_DISTANCE * spread))


def ensemble_models(models: Sequence[Model], combine: str) -> Model:
    """Join models of one dataset into a model with all their members, which are combined by `mean` or `vote`."""
    croppings = {(model.locator.network.id, model.locator.crops) if model.locator else None for model in models}
    if len(croppings) > 1:
        raise ModelError("An ensemble's models must crop alike. The models of one `compare --sweep` do.")
    members = [member for model in models for member in model.members]
    if len(models) > 1 and any(member.view for member in members):
        raise ModelError("A model with a network for each view can't join an ensemble. Train it with --members.")
    # A model's validation output counts once for each of its members.
    outputs = [model.held_out for model in models for _ in model.members if model.held_out]
    ensemble = replace(models[0], members=members, combine=combine)
    return with_ood_thresholds(ensemble, combine_outputs(outputs, combine) if outputs else None)


def _class_spread(centres: np.ndarray) -> float:
    """Return the median cosine distance from a class's mean embedding to the mean of all classes."""
    overall_mean = centres.mean(0)
    return float(np.median(1 - centres @ overall_mean / np.linalg.norm(overall_mean)))

"""Models of several members: test-time augmentation, joining saved models, and what validation says of the whole."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from curbside.errors import ModelError
from curbside.images.decode import FULL_BOX, MIRRORED_BOX
from curbside.models.model import Member, Model, ModelOutput, combine_outputs

_CLOSER = ((0.05, 0.05, 0.95, 0.95), (0.07, 0.07, 0.99, 0.99), (0.01, 0.01, 0.93, 0.93))
_UNFAMILIAR_SHARE = 0.015  # of validation photos
_FEWEST_TO_JUDGE_BY = 30
# In units of the training set's spread. Cars from other sources were mostly within 1.5 of a class mean, and signs and
# road scenes beyond it. Where triage sees a car, the limit can be wider.
_FARTHEST, _FARTHEST_CAR = 1.5, 1.75


def with_test_time_augmentation(members: Sequence[Member], mirrored: Sequence[int]) -> list[Member]:
    """Each member also on the mirror image, if the map covers every class, or else on three closer framings."""
    more = []
    for member in members:
        if tuple(member.box) == FULL_BOX:
            plain = replace(member, weights={})
            if min(mirrored) >= 0:
                more += [member, replace(plain, box=MIRRORED_BOX, order=list(mirrored))]
            else:
                more += [member, *(replace(plain, box=box) for box in _CLOSER)]
    return more


def with_ood_thresholds(model: Model, held_out: ModelOutput | None) -> Model:
    """The model with its answer for the validation photos, and the familiarity thresholds that follow from it."""
    model = replace(model, held_out=held_out, ood_threshold=None, ood_threshold_for_cars=None)
    if held_out is None or len(held_out.ood_score) < _FEWEST_TO_JUDGE_BY:
        return model
    strict = float(np.quantile(held_out.ood_score, _UNFAMILIAR_SHARE, method="lower"))
    centres = [member.centres for member in model.members if member.centres is not None]
    if len(centres) < len(model.members):
        return replace(model, ood_threshold=strict)
    # A backbone's features also describe the camera and the backdrop, so nearly every photo from another source falls
    # under the strict threshold. That one is kept only for photos in which triage finds no car.
    spread = 1 - float(np.median(held_out.ood_score)) + float(np.mean([_class_spread(means) for means in centres]))
    if model.triages:
        return replace(model, ood_threshold=strict, ood_threshold_for_cars=min(strict, 1 - _FARTHEST_CAR * spread))
    return replace(model, ood_threshold=min(strict, 1 - _FARTHEST * spread))


def _class_spread(centres: np.ndarray) -> float:
    """The median cosine distance from a class's mean features to the mean of all classes."""
    middle = centres.mean(0)
    return float(np.median(1 - centres @ middle / np.linalg.norm(middle)))


def ensemble_models(models: Sequence[Model], combine: str) -> Model:
    """Saved models of one dataset as one."""
    first = models[0]

    def cropping(model: Model) -> object:
        return model.locator and (model.locator.network.id, model.locator.crops)

    if any(cropping(model) != cropping(first) for model in models):
        raise ModelError("An ensemble's models must crop alike. `compare --sweep` makes such.")
    if len(models) > 1 and any(member.view for model in models for member in model.members):
        raise ModelError("A model with a network for each view can't join an ensemble. Train it with --members.")
    members = [member for model in models for member in model.members]
    held = [model.held_out for model in models for _ in model.members if model.held_out]
    return with_ood_thresholds(
        replace(first, members=members, combine=combine), combine_outputs(held, combine) if held else None
    )

"""Models of several members: test-time augmentation, joining saved models, and what validation says of the whole."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from curbside.errors import ModelError
from curbside.images.decode import MIRRORED, WHOLE
from curbside.models.model import Answer, Member, Model, combined

_CLOSER = ((0.05, 0.05, 0.95, 0.95), (0.07, 0.07, 0.99, 0.99), (0.01, 0.01, 0.93, 0.93))
_UNFAMILIAR_SHARE = 0.015  # of validation photos
_FEWEST_TO_JUDGE_BY = 30
# In units of the training set's spread. Cars from other sources were mostly within 1.5 of a class mean, and signs and
# road scenes beyond it. Where triage sees a car, the limit can be wider.
_FARTHEST, _FARTHEST_CAR = 1.5, 1.75


def augmented(members: Sequence[Member], mirrored: Sequence[int]) -> list[Member]:
    """Each member also on the mirror image, if the map covers every class, or else on three closer framings."""
    more = []
    for member in members:
        if tuple(member.box) == WHOLE:
            plain = replace(member, weights={})
            if min(mirrored) >= 0:
                more += [member, replace(plain, box=MIRRORED, order=list(mirrored))]
            else:
                more += [member, *(replace(plain, box=box) for box in _CLOSER)]
    return more


def validated(model: Model, held_out: Answer | None) -> Model:
    """The model with its answer for the validation photos, and the familiarity thresholds that follow from it."""
    model = replace(model, held_out=held_out, least_familiar=None, least_familiar_car=None)
    if held_out is None or len(held_out.familiarity) < _FEWEST_TO_JUDGE_BY:
        return model
    strict = float(np.quantile(held_out.familiarity, _UNFAMILIAR_SHARE, method="lower"))
    centres = [member.centres for member in model.members if member.centres is not None]
    if len(centres) < len(model.members):
        return replace(model, least_familiar=strict)
    # A backbone's features also describe the camera and the backdrop, so nearly every photo from another source falls
    # under the strict threshold. That one is kept only for photos in which triage finds no car.
    spread = 1 - float(np.median(held_out.familiarity)) + float(np.mean([_class_spread(means) for means in centres]))
    if model.triages:
        return replace(model, least_familiar=strict, least_familiar_car=min(strict, 1 - _FARTHEST_CAR * spread))
    return replace(model, least_familiar=min(strict, 1 - _FARTHEST * spread))


def _class_spread(centres: np.ndarray) -> float:
    """The median cosine distance from a class's mean features to the mean of all classes."""
    middle = centres.mean(0)
    return float(np.median(1 - centres @ middle / np.linalg.norm(middle)))


def joined(models: Sequence[Model], combine: str) -> Model:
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
    return validated(replace(first, members=members, combine=combine), combined(held, combine) if held else None)

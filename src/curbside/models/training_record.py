"""What training reports about a network: its learning curve, its layers and a description."""

from collections.abc import Sequence
from dataclasses import dataclass

from curbside.models.model import Member


@dataclass(frozen=True)
class CurvePoint:
    """One point of the learning curves."""

    step: int
    train_accuracy: float
    train_loss: float
    validation_accuracy: float | None
    validation_loss: float | None


@dataclass(frozen=True)
class TrainingResult:
    description: str
    member: Member
    member_before_refit: Member | None  # the same before it learned the validation photos, if there was such a time
    curve: list[CurvePoint]
    step_name: str
    layers: Sequence[tuple[str, str, str, int]] = ()

"""What training reports about a network: its learning curve, its layers and a description."""

from collections.abc import Sequence
from dataclasses import dataclass

from curbside.models.model import Member


@dataclass(frozen=True)
class CurvePoint:
    """One point of the learning curves. The validation figures are None if there are no validation photos."""

    step: int
    train_accuracy: float
    train_loss: float
    validation_accuracy: float | None
    validation_loss: float | None


@dataclass(frozen=True)
class TrainingResult:
    """One trained member, with the record of its training."""

    description: str
    member: Member
    # The member as fitted to the training split alone. It is None if every fit included the validation photos.
    member_before_refit: Member | None
    curve: list[CurvePoint]
    step_name: str  # What `CurvePoint.step` counts, such as "epoch".
    layers: Sequence[tuple[str, str, str, int]] = ()  # The rows of `architectures.layer_summary`.

"""What the workspace's methods give back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from curbside.metrics import Score, Scores

if TYPE_CHECKING:
    from curbside.evaluation.findings import Finding
    from curbside.training.estimate import Estimate


@dataclass(frozen=True)
class Result:
    """A scored model."""

    model: Path
    report: Path
    scores: Scores
    cross_validated: bool
    findings: Sequence["Finding"]


@dataclass(frozen=True)
class Triaged:
    table: pl.DataFrame  # a row for every picture
    csv: Path  # the same rows
    gallery: Path


@dataclass(frozen=True)
class Added:
    files: pl.DataFrame  # path, status and reason of every file offered
    read: int  # files opened now; the rest were unchanged
    copies: int
    fields: Sequence[str]


@dataclass(frozen=True)
class Plan:
    """What a run would do, known without opening more than a few photos."""

    files: pl.DataFrame  # path, status, reason and label
    class_sizes: Mapping[str, int]
    groups: int | None  # None where they will be found by looks
    estimate: "Estimate"


@dataclass(frozen=True)
class Status:
    sources: Mapping[str, int]  # photos in each
    models: Mapping[str, str]  # how each was trained


@dataclass(frozen=True)
class Applied:
    photos: int  # that got a model label
    accuracy: Score | None  # at that confidence, on the photos kept apart, if there are enough


@dataclass(frozen=True)
class Previewed:
    report: Path
    cells: pl.DataFrame | None  # of the balancing plan: `before`, and then `kept`, `mirrored` and `warped`


@dataclass(frozen=True)
class Comparison:
    table: pl.DataFrame  # a row for each model, the best on validation first
    summary: str
    cases: Mapping[str, Scores]  # the crop study's four
    report: Path


@dataclass(frozen=True)
class Corrupted:
    clean: Score
    corruptions: Mapping[str, Sequence[float]]  # accuracy at each severity
    summary: str
    findings: Sequence["Finding"]
    report: Path


@dataclass(frozen=True)
class Bias:
    table: pl.DataFrame  # as the report shows it
    summary: str
    plain: Path
    robust: Path
    report: Path


@dataclass(frozen=True)
class Explained:
    """An entry for each photo."""

    paths: Sequence[str]
    labels: Sequence[str]
    heat_maps: Sequence[np.ndarray]  # from 0 to 1, over the part of the photo that the model is shown
    nearest: Sequence[Sequence[str]]  # training photos
    report: Path


@dataclass(frozen=True)
class Exported:
    file: Path
    checked: int
    checked_on: str
    agreement: float  # the share of those on which it gives `predict`'s label
    model_accuracy: float | None  # both only where they are the model's test photos
    accuracy: float | None

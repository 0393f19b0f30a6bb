"""What the workspace's methods give back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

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

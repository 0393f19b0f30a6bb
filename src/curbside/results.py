"""What the workspace's methods give back."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from curbside.metrics import Score, Scores
from curbside.summary import ScoreSummary

if TYPE_CHECKING:
    from curbside.evaluation.findings import Finding
    from curbside.training.estimate import Estimate


class _Reported:
    report: Path

    def _repr_html_(self) -> str:
        """A notebook shows the report itself."""
        based = '<head><base href="about:srcdoc">'  # or the page's own links would lead to the notebook's address
        page = html.escape(self.report.read_text(encoding="utf-8").replace("<head>", based, 1))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 42em; border: 1px solid #ccc"></iframe>'


@dataclass(frozen=True)
class Result(_Reported):
    """A scored model. It stands for that model wherever one is asked for."""

    model: Path
    report: Path
    scores: Scores  # on all the test photos
    cross_validated: bool
    findings: Sequence["Finding"]
    summary: ScoreSummary = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.model)

    def __str__(self) -> str:
        return "".join(f"{finding}\n" for finding in self.findings) + f"\n{self.summary}"


@dataclass(frozen=True)
class Triaged:
    table: pl.DataFrame = field(repr=False)  # a row for every picture
    csv: Path  # the same rows
    gallery: Path

    def counts(self) -> pl.DataFrame:
        """The `photos` of each `verdict`."""
        kinds = "failed: " + pl.col("error"), "not usable: " + pl.col("reason"), "usable: " + pl.col("view")
        verdict = pl.coalesce(*kinds, pl.lit("usable"))
        return self.table.group_by(verdict=verdict).len("photos").sort("verdict", descending=True)

    def _repr_html_(self) -> str:
        rows = "".join(f"<tr><td>{photos:,}<td>{html.escape(verdict)}" for verdict, photos in self.counts().rows())
        return f"<table>{rows}</table><p>The gallery is {html.escape(str(self.gallery))}</p>"


@dataclass(frozen=True)
class Added:
    files: pl.DataFrame = field(repr=False)  # path, status and reason of every file offered
    read: int  # files opened now; the rest were unchanged
    copies: int
    fields: Sequence[str]


@dataclass(frozen=True)
class Plan:
    """What a run would do, known without opening more than a few photos."""

    files: pl.DataFrame = field(repr=False)  # path, status, reason and label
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
class Previewed(_Reported):
    report: Path
    cells: pl.DataFrame | None  # of the balancing plan: `before`, and then `kept`, `mirrored` and `warped`


@dataclass(frozen=True)
class Comparison(_Reported):
    table: pl.DataFrame  # a row for each model, the best on validation first
    summary: str
    cases: Mapping[str, Scores]  # the crop study's four
    report: Path


@dataclass(frozen=True)
class Corrupted(_Reported):
    clean: Score
    corruptions: Mapping[str, Sequence[float]]  # accuracy at each severity
    summary: str
    findings: Sequence["Finding"]
    report: Path


@dataclass(frozen=True)
class Bias(_Reported):
    table: pl.DataFrame  # as the report shows it
    summary: str
    plain: Path
    robust: Path
    report: Path


@dataclass(frozen=True)
class Explained(_Reported):
    """An entry for each photo."""

    paths: Sequence[str]
    labels: Sequence[str]
    heat_maps: Sequence[np.ndarray] = field(repr=False)  # from 0 to 1, over what the model is shown of the photo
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

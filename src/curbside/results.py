"""The values that the methods of `Workspace` return."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from curbside.metrics import Score, Scores
from curbside.summary import ScoreSummary

if TYPE_CHECKING:
    from curbside.evaluation.findings import Finding
    from curbside.models.device_check import Check
    from curbside.training.estimate import Estimate


class _HasReport:
    report: Path

    def _repr_html_(self) -> str:
        """Return the report as a frame, which a notebook shows in the cell."""
        # Without this base, the page's internal links would lead to the notebook's address.
        head = '<head><base href="about:srcdoc">'
        page = html.escape(self.report.read_text(encoding="utf-8").replace("<head>", head, 1))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 42em; border: 1px solid #ccc"></iframe>'


@dataclass(frozen=True)
class Result(_HasReport):
    """A saved model and its scores. It can be passed to any method that takes a model."""

    model: Path
    report: Path
    scores: Scores  # These are measured on all the test photos, usable or not.
    cross_validated: bool
    findings: Sequence["Finding"]
    summary: ScoreSummary = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.model)

    def __str__(self) -> str:
        return "".join(f"{finding}\n" for finding in self.findings) + f"\n{self.summary}"


@dataclass(frozen=True)
class Triaged:
    """The result of `triage`: its rows, as a table and as a CSV file, and the gallery page."""

    csv: Path
    gallery: Path
    _rows: pl.LazyFrame = field(repr=False)
    _counts: pl.DataFrame = field(repr=False)

    @cached_property
    def table(self) -> pl.DataFrame:
        """The rows of the CSV, with their types. They are read into memory on first use."""
        return self._rows.collect()

    def counts(self) -> pl.DataFrame:
        """Return the number of `photos` that have each `verdict`."""
        return self._counts.clone()

    def _repr_html_(self) -> str:
        rows = "".join(f"<tr><td>{photos:,}<td>{html.escape(verdict)}" for verdict, photos in self.counts().rows())
        return f"<table>{rows}</table><p>The gallery is {html.escape(str(self.gallery))}</p>"


class _HasFiles:
    lazy_files: pl.LazyFrame

    @cached_property
    def files(self) -> pl.DataFrame:
        """The rows of `lazy_files`, which are read into memory on first use."""
        return self.lazy_files.collect()


@dataclass(frozen=True)
class Added(_HasFiles):
    """The result of `add`."""

    lazy_files: pl.LazyFrame = field(repr=False)  # The `path`, `status` and `reason` of every file in the source.
    read: int  # The number of files that were new or changed.
    copies: int  # The number of photos that duplicate another.
    fields: Sequence[str]


@dataclass(frozen=True)
class Plan(_HasFiles):
    """What a run would do, as `--dry-run` shows it."""

    lazy_files: pl.LazyFrame = field(repr=False)  # The `path`, `status`, `reason` and `label` of every file.
    class_sizes: Mapping[str, int]
    groups: int | None  # None if the groups can only be found by comparing the photos' pixels.
    estimate: "Estimate | None"  # None if the source can be added but not trained on.
    split_sizes: Mapping[str, int]  # Duplicates and frames of one video, found later, may change these.


@dataclass(frozen=True)
class Status:
    """The result of `status`."""

    sources: Mapping[str, int]  # The number of photos in each source.
    models: Mapping[str, str]  # A description of how each model was trained.


@dataclass(frozen=True)
class DeviceReport:
    """One device, and how each kind of network did on it."""

    name: str  # The value of `--device` that chooses it.
    hardware: str
    runtime: str
    checks: Sequence["Check"]

    @property
    def works(self) -> bool:
        """Whether every kind of network gave the known answers."""
        return not any(check.problem for check in self.checks)


@dataclass(frozen=True)
class Diagnosis:
    """The result of `doctor`."""

    devices: Sequence[DeviceReport]
    advice: str | None  # Why no GPU is used, and what to do about it. It is None if torch finds one.
    versions: Mapping[str, str | None]  # A package that isn't installed has None.
    cached_models: Mapping[str, int]  # The bytes of each pretrained model that is on disk.
    workspace: Path
    free_bytes: int  # The free space on the workspace's disk.

    @property
    def works(self) -> bool:
        """Whether every device passed."""
        return all(device.works for device in self.devices)


@dataclass(frozen=True)
class Applied:
    """The result of `apply`."""

    photos: int  # The number that got a model label.
    accuracy: Score | None  # The accuracy at that confidence on held-out photos, if there are enough.


@dataclass(frozen=True)
class Previewed(_HasReport):
    """The result of `preview`."""

    report: Path
    cells: pl.DataFrame | None  # The balancing plan: the counts `before`, `kept`, `mirrored` and `warped`.


@dataclass(frozen=True)
class Comparison(_HasReport):
    """The result of `compare`."""

    table: pl.DataFrame  # A row for each model, with the best on validation first.
    summary: str
    cases: Mapping[str, Scores]  # In the crop study, each model on cropped and on uncropped photos.
    report: Path


@dataclass(frozen=True)
class Corrupted(_HasReport):
    """The result of `robustness`."""

    clean: Score
    corruptions: Mapping[str, Sequence[float]]  # The accuracy at each severity of each corruption.
    summary: str
    findings: Sequence["Finding"]
    report: Path


@dataclass(frozen=True)
class Bias(_HasReport):
    """The result of `bias`, with the folders of its two models."""

    table: pl.DataFrame
    summary: str
    plain: Path
    robust: Path
    report: Path


@dataclass(frozen=True)
class Explained(_HasReport):
    """The result of `explain`. Each sequence has an entry for each photo."""

    paths: Sequence[str]
    labels: Sequence[str]
    heat_maps: Sequence[np.ndarray] = field(repr=False)  # From 0 to 1, over the crop that the model sees.
    nearest: Sequence[Sequence[str]]  # The paths of the most similar training photos.
    report: Path


@dataclass(frozen=True)
class Exported:
    """The result of `export`."""

    file: Path
    checked: int  # The number of photos that it was checked on.
    checked_on: str  # What those are, such as "test photos".
    agreement: float  # The share of them on which it gives `predict`'s label.
    model_accuracy: float | None  # Both accuracies are None unless those are the model's test photos.
    accuracy: float | None

"""Everything that a report tells, gathered in one place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.evaluation.confidence import threshold_of
from curbside.evaluation.cross_validation import cross_validate
from curbside.evaluation.findings import (
    Finding,
    data_findings,
    model_label_findings,
    parent_findings,
    score_findings,
    triage_findings,
)
from curbside.evaluation.left_out import left_out_of_score
from curbside.evaluation.predictions import is_unsure, pool_by_group
from curbside.evaluation.scoring import Evaluation, evaluate_test, evaluation_of
from curbside.evaluation.slices import Slice, shortcut_findings, slice_findings, slices_of
from curbside.features.cache import answer_of
from curbside.images.decode import WHOLE
from curbside.metrics import Score, share_of
from curbside.models.model import Locator, Model
from curbside.progress import Progress
from curbside.settings import Settings
from curbside.summary import ScoreSummary
from curbside.training.result import Trained, Work
from curbside.training.train import train_model

_PRECISIONS = (0.9, 0.95, 0.99, 0.999)
_SHARE_OF_ONE_CLASS = 0.9  # Below this, the label belongs to the photo, as a view does, and not to the listing.


@dataclass(frozen=True)
class Threshold:
    """For a wanted precision, and what it gives on the test set."""

    precision: float
    threshold: float | None
    answered: float
    right: float


@dataclass(frozen=True)
class Outcome:
    model: Model
    dataset: Dataset
    settings: Settings
    test: Evaluation  # the test set, or the pooled folds where there is none
    folds: Evaluation | None = None
    trained: Trained | None = None  # None when a saved model is scored
    by_members: Sequence[Score] = ()

    @property
    def cross_validated(self) -> bool:
        return self.test is self.folds

    @cached_property
    def usable(self) -> Evaluation | None:
        """The score on those of the photos that triage finds usable."""
        if not self.model.triages or not (kept := self.test.photos["usable"]).any():
            return None
        return evaluation_of(self.test.photos.filter(kept), self.test.probabilities[kept.to_numpy()], self.dataset)

    @property
    def headline(self) -> Evaluation:
        return self.usable or self.test

    @cached_property
    def by_group(self) -> Evaluation | None:
        """The score with one answer for each listing, where the photos are of cars and come in listings."""
        photos = self.test.photos
        if not self.model.triages or not photos["group"].is_duplicated().any():
            return None
        of_one_class = photos.select(pl.col("label").n_unique().over("group") == 1).to_series()
        if of_one_class.to_numpy().mean() < _SHARE_OF_ONE_CLASS:
            return None
        # A listing whose photos have several labels is scored against that of its first usable photo.
        photos = photos.with_columns(pl.col("group").cast(pl.String), error=pl.lit(None, pl.String))
        return evaluation_of(*pool_by_group(photos, self.test.probabilities), self.dataset)

    @cached_property
    def summary(self) -> ScoreSummary:
        usable, by_group = (part.scores if part else None for part in (self.usable, self.by_group))
        left_out = left_out_of_score(self.dataset, self.cross_validated)
        return ScoreSummary(self.test.scores, usable, by_group, left_out, self.cross_validated)

    @cached_property
    def slices(self) -> list[Slice]:
        return slices_of(self.test)

    @cached_property
    def thresholds(self) -> list[Threshold]:
        if not self.model.held_out or self.cross_validated:
            return []
        right = self.test.probabilities.argmax(1) == self.test.targets
        found = []
        for precision in _PRECISIONS:
            threshold = threshold_of(self.model, precision)
            kept = ~is_unsure(self.test.photos, self.test.probabilities, math.inf if threshold is None else threshold)
            found.append(
                Threshold(precision, threshold, float(kept.mean()), float(right[kept].sum() / max(kept.sum(), 1)))
            )
        return found

    @cached_property
    def findings(self) -> list[Finding]:
        curve = self.trained.curve if self.trained else []
        found = [
            *data_findings(self.dataset, self.settings),
            *model_label_findings(self.dataset, self.test),
            *triage_findings(self.dataset),
            *shortcut_findings(self.dataset, self.model.display_names),
            *slice_findings(slices_of(self.usable) if self.usable else self.slices, self.headline.scores),
            *parent_findings(self.model, self.headline),
            *score_findings(self.dataset, self.headline, self.model.display_names, curve),
        ]
        return sorted(found, key=lambda finding: not finding.serious)


def train_and_score(work: Work, locator: Locator | None) -> Outcome:
    folds = cross_validate(work, locator is not None) if work.settings.folds else None
    model, trained = train_model(work := work.planned(), locator)
    folds_alone = folds if work.dataset.photos("test").is_empty() else None
    test = folds_alone or evaluate_test(model, work.dataset, work.cache, work.progress)
    by_members = member_curve(model, test, work.cache, work.progress)
    return Outcome(model, work.dataset, work.settings, test, folds, trained, by_members)


def member_curve(model: Model, test: Evaluation, cache: Path, progress: Progress) -> list[Score]:
    """Test accuracy with the first network, the first two, and so on."""
    starts = [at for at, member in enumerate(model.members) if tuple(member.box) == WHOLE]
    if len(starts) < 2 or any(member.view for member in model.members) or test.photos["fold"].is_not_null().any():
        return []
    smaller = (replace(model, members=model.members[:end]) for end in [*starts[1:], len(model.members)])
    guesses = (answer_of(own, test.photos, cache, progress).probabilities.argmax(1) for own in smaller)
    return [share_of(own == test.targets, test.photos["unit"].to_numpy()) for own in guesses]

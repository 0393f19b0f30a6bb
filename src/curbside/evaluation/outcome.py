"""Everything that a report tells, gathered in one place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.evaluation.exclusions import count_unscored_photos
from curbside.evaluation.findings import (
    Finding,
    data_findings,
    model_label_findings,
    parent_findings,
    score_findings,
    triage_findings,
)
from curbside.evaluation.scoring import Evaluation, score_predictions
from curbside.evaluation.slices import Slice, background_findings, score_slices, shortcut_findings, slice_findings
from curbside.images.decode import FULL_BOX
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.prediction_table import is_unsure, pool_by_group
from curbside.inference.predictor import Predictor
from curbside.inference.thresholds import threshold_for_precision
from curbside.metrics import BackgroundScore, Score, proportion_score
from curbside.models.model import Model
from curbside.models.training_record import TrainingResult
from curbside.settings import Settings
from curbside.summary import ScoreSummary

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
class RunEvaluation:
    model: Model
    dataset: Dataset
    settings: Settings
    test: Evaluation  # the test set, or the pooled folds where there is none
    background: BackgroundScore | None  # None where the photos have too few boxes to test
    folds: Evaluation | None = None
    trained: TrainingResult | None = None  # None when a saved model is scored
    by_members: Sequence[Score] = ()

    @property
    def cross_validated(self) -> bool:
        return self.test is self.folds

    @cached_property
    def usable(self) -> Evaluation | None:
        """The score on those of the photos that triage finds usable."""
        if not self.model.triages or not (kept := self.test.photos["usable"]).any():
            return None
        return score_predictions(self.test.photos.filter(kept), self.test.probabilities[kept.to_numpy()], self.dataset)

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
        return score_predictions(*pool_by_group(photos, self.test.probabilities), self.dataset)

    @cached_property
    def summary(self) -> ScoreSummary:
        usable, by_group = (part.scores if part else None for part in (self.usable, self.by_group))
        left_out = count_unscored_photos(self.dataset, self.cross_validated)
        return ScoreSummary(self.test.scores, usable, by_group, left_out, self.cross_validated)

    @cached_property
    def slices(self) -> list[Slice]:
        return score_slices(self.test)

    @cached_property
    def thresholds(self) -> list[Threshold]:
        if not self.model.held_out or self.cross_validated:
            return []
        right = self.test.probabilities.argmax(1) == self.test.targets
        found = []
        for precision in _PRECISIONS:
            threshold = threshold_for_precision(self.model, precision)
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
            *background_findings(self.background),
            *slice_findings(score_slices(self.usable) if self.usable else self.slices, self.headline.scores),
            *parent_findings(self.model, self.headline),
            *score_findings(self.dataset, self.headline, self.model.display_names, curve),
        ]
        return sorted(found, key=lambda finding: not finding.serious)


def ensemble_size_curve(model: Model, test: Evaluation, feature_cache: FeatureCache) -> list[Score]:
    """Test accuracy with the first network, the first two, and so on."""
    starts = [at for at, member in enumerate(model.members) if tuple(member.box) == FULL_BOX]
    if len(starts) < 2 or any(member.view for member in model.members) or test.photos["fold"].is_not_null().any():
        return []
    smaller = (replace(model, members=model.members[:end]) for end in [*starts[1:], len(model.members)])
    guesses = (Predictor(own, feature_cache).classify(test.photos).probabilities.argmax(1) for own in smaller)
    return [proportion_score(own == test.targets, test.photos["unit"].to_numpy()) for own in guesses]

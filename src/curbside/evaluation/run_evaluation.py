"""Gathers every score and finding of one run or one `evaluate`, for the report and the command's result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.evaluation.confidence import ThresholdScore, score_threshold
from curbside.evaluation.exclusions import count_unscored_photos
from curbside.evaluation.findings import (
    Finding,
    class_findings,
    data_findings,
    learning_curve_findings,
    model_label_findings,
    parent_findings,
    score_findings,
    triage_findings,
)
from curbside.evaluation.scoring import Evaluation, predict_test_split, score_predictions
from curbside.evaluation.shortcuts import background_findings, shortcut_findings
from curbside.evaluation.slices import Slice, score_slices, slice_findings
from curbside.images.decode import FULL_BOX
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.group_pooling import pool_by_group
from curbside.metrics import BackgroundScore, Score, proportion_score
from curbside.models.model import Model
from curbside.models.training_record import TrainingResult
from curbside.out_of_core.disk_rows import RowSubset
from curbside.settings import Settings
from curbside.sources.objects import has_objects, sample_noun
from curbside.summary import ScoreSummary

_TARGET_PRECISIONS = (0.9, 0.95, 0.99, 0.999)
# If fewer photos than this are in listings with a single label, the label describes each photo, as a view does, and a
# score for each listing would mean nothing.
_MIN_SINGLE_LABEL_SHARE = 0.9
_GROUPS_POOLED_AT_ONCE = 2500


@dataclass(frozen=True)
class RunEvaluation:
    """A model, its dataset and its test predictions. The properties derive the other scores and the findings.

    - `test` is the evaluation on the test split, or on the pooled folds if the dataset has no test split.
    - `background` scores a classifier that sees only the background. It is None if too few photos have boxes.
    - `folds` is the evaluation on the pooled folds, if the run was cross-validated.
    - `trained` is the record of training. It is None when a saved model is scored.
    - `by_members` is the result of `ensemble_size_curve`.
    """

    model: Model
    dataset: Dataset
    settings: Settings
    test: Evaluation
    background: BackgroundScore | None
    folds: Evaluation | None = None
    trained: TrainingResult | None = None
    ensemble_curve: Sequence[Score] = ()

    @property
    def cross_validated(self) -> bool:
        """Whether the main score comes from the folds, and not from a test split."""
        return self.test is self.folds

    @property
    def noun(self) -> str:
        """What the report calls one scored sample: "object" or "photo"."""
        return sample_noun(self.test.photos)

    @cached_property
    def usable(self) -> Evaluation | None:
        """The evaluation on the test photos that triage finds usable, or None if there is no such selection."""
        if not self.model.triages or not self.test.photos["usable"].any():
            return None
        probabilities = RowSubset(self.test.probabilities, self.test.photos["usable"].arg_true().to_numpy())
        return score_predictions(self.test.photos.filter("usable"), probabilities, self.dataset)

    @property
    def headline(self) -> Evaluation:
        """The evaluation that the report leads with: on the usable photos with triage, and otherwise on all."""
        return self.usable or self.test

    @cached_property
    def by_group(self) -> Evaluation | None:
        """The evaluation with one prediction for each listing, or None unless the photos are of cars in listings."""
        photos = self.test.photos
        if not self.model.triages or has_objects(photos) or not photos["group"].is_duplicated().any():
            return None
        has_single_label = pl.col("label").n_unique().over("group") == 1
        if photos.select(has_single_label.mean()).item() < _MIN_SINGLE_LABEL_SHARE:
            return None
        # A listing whose photos have several labels is scored against the label of its first usable photo.
        photos = photos.with_columns(error=pl.lit(None, pl.String))
        batch_numbers = (pl.col("group").rank("dense") // _GROUPS_POOLED_AT_ONCE).alias("batch")
        batches = photos.select(batch_numbers).with_row_index().group_by("batch", maintain_order=True).agg("index")
        pooled = [
            pool_by_group(photos[rows].cast({"group": pl.String}), self.test.probabilities[rows.to_numpy()])
            for rows in batches["index"]
        ]
        listings, probabilities = zip(*pooled, strict=True)
        return score_predictions(pl.concat(listings), np.concatenate(probabilities), self.dataset)

    @cached_property
    def summary(self) -> ScoreSummary:
        """The scores that a command prints, with the photos that they leave out."""
        usable, by_group = (subset.scores if subset else None for subset in (self.usable, self.by_group))
        left_out = count_unscored_photos(self.dataset, self.cross_validated)
        return ScoreSummary(self.test.scores, usable, by_group, left_out, self.cross_validated, self.noun)

    @cached_property
    def slices(self) -> list[Slice]:
        """The accuracy on each slice of all the test photos."""
        return score_slices(self.test)

    @cached_property
    def thresholds(self) -> list[ThresholdScore]:
        """The confidence threshold for each target precision. It takes both validation photos and a test split."""
        if not self.model.held_out or self.cross_validated:
            return []
        return [score_threshold(self.model, self.test, precision) for precision in _TARGET_PRECISIONS]

    @cached_property
    def findings(self) -> list[Finding]:
        """Every finding on the dataset and the model, with the serious ones first."""
        class_names, scores = self.model.display_names, self.headline.scores
        findings = [
            *data_findings(self.dataset, self.settings),
            *model_label_findings(self.dataset, self.test.scores.measure),
            *triage_findings(self.dataset),
            *shortcut_findings(self.dataset, class_names),
            *background_findings(self.background),
            *slice_findings(score_slices(self.usable) if self.usable else self.slices, scores),
            *parent_findings(self.model, self.headline),
            *score_findings(self.dataset, self.headline),
            *class_findings(scores, class_names, self.noun),
        ]
        if self.trained and self.trained.curve:
            findings += learning_curve_findings(self.trained.curve[-1], self.noun)
        return sorted(findings, key=lambda finding: not finding.serious)


def ensemble_size_curve(model: Model, dataset: Dataset, test: Evaluation, feature_cache: FeatureCache) -> list[Score]:
    """Return the test accuracy of an ensemble's first network, of its first two, and so on.

    The list is empty for a single network, for a model with a network for each view, and for cross-validated photos.
    """
    # Each network's first member sees the whole crop. Its later members are test-time augmentations.
    starts = [index for index, member in enumerate(model.members) if tuple(member.box) == FULL_BOX]
    if len(starts) < 2 or any(member.view for member in model.members) or test.photos["fold"].is_not_null().any():
        return []
    curve = []
    for end in [*starts[1:], len(model.members)]:
        batches = predict_test_split(replace(model, members=model.members[:end]), dataset, feature_cache)
        predictions = np.concatenate([probabilities.argmax(1) for _, probabilities in batches])
        curve.append(proportion_score(predictions == test.targets, test.groups))
    return curve

"""The second step of training: fitting to the training split, and scoring on the test split or across folds.

Every command that splits photos, or splits them again, goes through `fit_to_training_split`. Any new step that learns
from labels before the model does belongs there, so that it never sees a test label and runs again for each fold.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.datasets.model_labels import IS_TRAINING_ONLY, RELATED_TO_HELD_OUT, TEACHER_UNSURE, assign_to_training
from curbside.datasets.split import fold_split
from curbside.datasets.split_table import apply_split_table, collect_split_table
from curbside.evaluation.run_evaluation import RunEvaluation, ensemble_size_curve
from curbside.evaluation.scoring import Evaluation, evaluate_test, predict_test_split, score_batches
from curbside.listings.training_filter import REMOVED_BY_TRIAGE, filter_and_crop, triage_labels
from curbside.models.model import Locator
from curbside.out_of_core.queries import distinct_values, has_rows
from curbside.settings import Settings
from curbside.sources.photo_table import IS_USED
from curbside.training.background_probe import score_background
from curbside.training.job import TrainingJob
from curbside.training.pseudo_labels import with_pseudo_labels
from curbside.training.train import train_model


@dataclass(frozen=True)
class PreparedJob:
    """A training job whose dataset is split, cropped and pseudo-labelled. Several models can be trained from one."""

    job: TrainingJob
    locator: Locator | None  # The triage network, if it cropped the photos.
    name: str  # The default name of a model that is trained from it.

    def with_job(self, **changes: Any) -> "PreparedJob":
        """Return a copy with these fields of the job replaced."""
        return replace(self, job=replace(self.job, **changes))


def fit_to_training_split(job: TrainingJob, triage: bool, name: str) -> PreparedJob:
    """Refit triage and crop the photos if `triage` is on, and then pseudo-label the training photos that need it."""
    locator = None
    if triage:
        dataset, locator = filter_and_crop(job.dataset, job.feature_cache)
        job = replace(job, dataset=dataset)
    return PreparedJob(with_pseudo_labels(job, locator, triage_labels), locator, name)


def resplit(
    dataset: Dataset, settings: Settings, split: Callable[[pl.DataFrame], pl.DataFrame], *columns: str
) -> Dataset:
    """Split a dataset again, first restoring the photos that were excluded because of its old split.

    `split` takes the split table of the photos that may be scored, with any further `columns` of text, and returns
    it with their new `split`.
    """
    reason = pl.col("reason")
    excluded_by_split = reason.str.starts_with(REMOVED_BY_TRIAGE) | reason.is_in([RELATED_TO_HELD_OUT, TEACHER_UNSURE])
    files = dataset.files.filter(IS_USED | excluded_by_split.fill_null(False)).with_columns(
        status=pl.lit("used"), reason=pl.lit(None, pl.String), split=pl.col("split").fill_null("train")
    )
    photos = collect_split_table(files, settings, columns=columns)
    scorable = split(photos.filter(~IS_TRAINING_ONLY))
    training_only = assign_to_training(photos.filter(IS_TRAINING_ONLY), scorable)
    return replace(dataset, files=apply_split_table(files, scorable, training_only))


def train_and_score(prepared: PreparedJob) -> RunEvaluation:
    """Cross-validate if the settings ask for folds, then train the final model and score it on the test split."""
    folds = _cross_validate(prepared) if prepared.job.settings.folds else None
    model, training, plan = train_model(prepared.job, prepared.locator)
    job = replace(prepared.job, dataset=replace(prepared.job.dataset, plan=plan))
    has_test_split = has_rows(job.dataset.photos("test"))
    test = folds if folds and not has_test_split else evaluate_test(model, job.dataset, job.feature_cache)
    by_members = ensemble_size_curve(model, job.dataset, test, job.feature_cache)
    return RunEvaluation(
        model, job.dataset, job.settings, test, score_background(job.dataset), folds, training, by_members
    )


def _cross_validate(prepared: PreparedJob) -> Evaluation:
    """Predict each fold with a model that was trained without it, and score all the predictions together."""
    return score_batches(_predict_folds(prepared), prepared.job.dataset, prepared.job.cache)


def _predict_folds(prepared: PreparedJob) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    """Yield batches of each fold's photos, with their probabilities over all of the dataset's classes."""
    job, classes = prepared.job, prepared.job.dataset.classes
    folds = distinct_values(job.dataset.files, "fold")
    for number, fold in enumerate(folds, 1):
        job.progress.note(f"Fold {fold} ({number} of {len(folds)})")
        dataset = resplit(job.dataset, job.settings, partial(fold_split, fold=fold, settings=job.settings))
        fitted = fit_to_training_split(replace(job, dataset=dataset), prepared.locator is not None, prepared.name)
        learned = set(distinct_values(fitted.job.dataset.photos("train", "validation"), "label"))
        dataset = replace(fitted.job.dataset, classes=[name for name in classes if name in learned])
        model = train_model(replace(job, dataset=dataset), fitted.locator).model
        for photos, probabilities in predict_test_split(model, dataset, job.feature_cache):
            # A class that only this fold has gets no probability, and so counts as wrong, as it would in use.
            over_all_classes = np.zeros((len(photos), len(classes)), np.float32)
            over_all_classes[:, np.isin(classes, dataset.classes)] = probabilities
            yield photos, over_all_classes

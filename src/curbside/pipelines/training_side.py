"""The steps that are fitted to labels between the split and the training of a model.

Every command that splits photos, or splits them again, goes through `fit_to_training_side`. A new step that learns
from single photos' labels belongs there, where it is given the training side and runs again for each fold.
"""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.datasets.model_labels import IS_TRAINING_ONLY, NEAR_HELD_OUT, TEACHER_UNSURE, assign_to_training
from curbside.listings.training_filter import REMOVED_BY_TRIAGE, filter_and_crop, triage_labels
from curbside.models.model import Locator
from curbside.sources.photo_table import concat_photo_tables
from curbside.training.job import TrainingJob
from curbside.training.pseudo_labels import with_pseudo_labels


def fit_to_training_side(work: TrainingJob, triage: bool) -> tuple[TrainingJob, Locator | None]:
    """Refit triage and crop, if the model triages, and then pseudo-label the photos that wait for a teacher."""
    locator = None
    if triage:
        dataset, locator = filter_and_crop(work.dataset, work.feature_cache)
        work = replace(work, dataset=dataset)
    return with_pseudo_labels(work, locator, triage_labels), locator


def resplit(dataset: Dataset, split: Callable[[pl.DataFrame], pl.DataFrame]) -> Dataset:
    """Give the photos another split, undoing all that was fitted to the old one. `split` gets the scorable photos."""
    reason = pl.col("reason")
    undone = (reason.str.starts_with(REMOVED_BY_TRIAGE) | reason.is_in([NEAR_HELD_OUT, TEACHER_UNSURE])).fill_null(
        False
    )
    photos = dataset.files.filter((pl.col("status") == "used") | undone).with_columns(
        status=pl.lit("used"), reason=pl.lit(None, pl.String), split=pl.col("split").fill_null("train")
    )
    scorable = split(photos.filter(~IS_TRAINING_ONLY))
    return replace(
        dataset, files=concat_photo_tables(scorable, assign_to_training(photos.filter(IS_TRAINING_ONLY), scorable))
    )

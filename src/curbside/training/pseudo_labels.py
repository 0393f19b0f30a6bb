"""Turns a teacher model's predictions into training targets: pseudo-labels, or soft targets for distillation."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.datasets.model_labels import TEACHER_TRIAGE, TEACHER_UNSURE
from curbside.formatting import pluralise
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.predictor import PREDICTOR_COLUMNS, Predictions, Predictor
from curbside.inference.thresholds import is_unsure
from curbside.models.model import Locator, Model
from curbside.out_of_core.batches import iter_with_progress, spill
from curbside.out_of_core.disk_rows import spill_rows
from curbside.out_of_core.keys import hash_rows
from curbside.out_of_core.positions import attach_columns
from curbside.out_of_core.queries import count_rows
from curbside.sources.objects import sample_key, sample_noun
from curbside.sources.photo_table import IS_USED, concat_photo_tables, exclude
from curbside.training.job import SoftTargets, TrainingJob
from curbside.training.train import train_model

# Such a function takes a labelled dataset and unlabelled photos, and returns the labels that triage gives the photos.
TriageLabeller = Callable[[Dataset, pl.LazyFrame, FeatureCache], pl.Series]

_IS_UNLABELLED = IS_USED & pl.col("label").is_null()


def with_pseudo_labels(
    job: TrainingJob, locator: Locator | None, triage_labels: TriageLabeller, teacher: Model | None = None
) -> TrainingJob:
    """Return the job with its unlabelled training photos labelled, or excluded if their teacher is unsure of them.

    A photo's `teacher` column says whether triage or a model labels it. If no `teacher` model is given, one is trained
    here, on the training split alone.
    """
    dataset = job.dataset
    unlabelled = dataset.files.filter(_IS_UNLABELLED)
    if not (num_unlabelled := count_rows(unlabelled)):
        return job
    labelled = replace(dataset, files=dataset.files.filter(~_IS_UNLABELLED))
    tables, num_labelled = [], 0
    for teacher_kind in unlabelled.select("teacher").unique(maintain_order=True).collect().to_series():
        photos = unlabelled.filter(pl.col("teacher").eq_missing(teacher_kind))
        if teacher_kind == TEACHER_TRIAGE:
            labels = triage_labels(labelled, photos, job.feature_cache)
        else:
            teacher = teacher or _train_teacher(replace(job, dataset=labelled), locator)
            labels = _confident_labels(teacher, photos, job)
        num_labelled += labels.count()
        photos = exclude(attach_columns(photos, labels.to_frame("label")), pl.col("label").is_null(), TEACHER_UNSURE)
        tables.append(photos.with_columns(split=pl.when(IS_USED).then("split")))
    job.progress.note(
        f"Pseudo-labelled {num_labelled:,} of {pluralise(num_unlabelled, sample_noun(unlabelled))}, "
        "from the training split alone."
    )
    # The table is stored again, because each later query would otherwise read the old one once for each part.
    batches = iter_with_progress(concat_photo_tables(labelled.files, *tables), job.progress, "Storing the labels")
    return replace(job, dataset=replace(dataset, files=spill(batches, job.scratch)))


def with_soft_targets(job: TrainingJob, model: Model) -> TrainingJob:
    """Return the job with a teacher model's probabilities for its training and validation photos."""
    photos = job.dataset.photos("train", "validation")
    key = sample_key(photos)
    hashes, rows = np.unique(hash_rows(photos, key), return_index=True)
    batches = (batch.probabilities for batch in _iter_predictions(model, photos, job))
    return replace(job, teacher=SoftTargets(key, hashes, rows, spill_rows(batches, job.scratch)))


def _iter_predictions(model: Model, photos: pl.LazyFrame, job: TrainingJob) -> Iterator[Predictions]:
    inputs = photos.select(pl.selectors.by_name(PREDICTOR_COLUMNS, require_all=False))
    return Predictor(model, job.feature_cache).iter_predictions(inputs)


def _train_teacher(job: TrainingJob, locator: Locator | None) -> Model:
    job.progress.note("Training a teacher on the trusted labels of the training split.")
    return train_model(replace(job, settings=replace(job.settings, refit=False, tensorboard=False)), locator).model


def _confident_labels(teacher: Model, photos: pl.LazyFrame, job: TrainingJob) -> pl.Series:
    """Return the teacher's label for each photo, or null where it is unsure or the photo is unusable."""
    classes, labels = pl.Series(teacher.classes), []
    for predictions in _iter_predictions(teacher, photos, job):
        is_confident = ~pl.Series(is_unsure(predictions.photos, predictions.probabilities, job.settings.pseudo_above))
        if teacher.triages:
            is_confident &= predictions.photos["usable"]
        labels.append(classes.gather(predictions.probabilities.argmax(1)).set(~is_confident, None))
    return pl.concat(labels)

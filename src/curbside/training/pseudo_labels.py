"""Turns a teacher model's predictions into training targets: pseudo-labels, or soft targets for distillation."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.datasets.model_labels import TEACHER_TRIAGE, TEACHER_UNSURE
from curbside.formatting import pluralise
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.predictor import Predictor
from curbside.inference.thresholds import is_unsure
from curbside.models.model import Locator, Model
from curbside.sources.objects import sample_key, sample_noun
from curbside.sources.photo_table import IS_USED, concat_photo_tables, exclude
from curbside.training.job import SoftTargets, TrainingJob
from curbside.training.train import train_model

# Such a function takes a labelled dataset and unlabelled photos, and returns the labels that triage gives the photos.
TriageLabeller = Callable[[Dataset, pl.DataFrame, FeatureCache], pl.Series]

_IS_UNLABELLED = IS_USED & pl.col("label").is_null()


def with_pseudo_labels(
    job: TrainingJob, locator: Locator | None, triage_labels: TriageLabeller, teacher: Model | None = None
) -> TrainingJob:
    """Return the job with its unlabelled training photos labelled, or excluded if their teacher is unsure of them.

    A photo's `teacher` column says whether triage or a model labels it. If no `teacher` model is given, one is trained
    here, on the training split alone.
    """
    dataset = job.dataset
    unlabelled = dataset.files.collect().filter(_IS_UNLABELLED)
    if unlabelled.is_empty():
        return job
    labelled = replace(dataset, files=dataset.files.collect().filter(~_IS_UNLABELLED).lazy())
    tables = []
    for (teacher_kind,), photos in unlabelled.partition_by("teacher", as_dict=True).items():
        if teacher_kind == TEACHER_TRIAGE:
            labels = triage_labels(labelled, photos, job.feature_cache)
        else:
            teacher = teacher or _train_teacher(replace(job, dataset=labelled), locator)
            labels = _confident_labels(teacher, photos, job)
        photos = exclude(photos.with_columns(label=labels), pl.col("label").is_null(), TEACHER_UNSURE)
        tables.append(photos.with_columns(split=pl.when(IS_USED).then("split")))
    num_labelled = sum(len(photos.filter(IS_USED)) for photos in tables)
    job.progress.note(
        f"Pseudo-labelled {num_labelled:,} of {pluralise(len(unlabelled), sample_noun(unlabelled))}, "
        "from the training split alone."
    )
    return replace(job, dataset=replace(dataset, files=concat_photo_tables(labelled.files, pl.concat(tables).lazy())))


def with_soft_targets(job: TrainingJob, model: Model) -> TrainingJob:
    """Return the job with a teacher model's probabilities for its training and validation photos."""
    photos = job.dataset.photos("train", "validation").collect()
    key = sample_key(photos)
    photos = photos.unique(key).sort(key)
    probabilities = Predictor(model, job.feature_cache).predict(photos).probabilities
    return replace(job, teacher=SoftTargets(photos.select(key), probabilities))


def _train_teacher(job: TrainingJob, locator: Locator | None) -> Model:
    job.progress.note("Training a teacher on the trusted labels of the training split.")
    return train_model(replace(job, settings=replace(job.settings, refit=False, tensorboard=False)), locator).model


def _confident_labels(teacher: Model, photos: pl.DataFrame, job: TrainingJob) -> pl.Series:
    """Return the teacher's label for each photo, or null where it is unsure or the photo is unusable."""
    predictions = Predictor(teacher, job.feature_cache).predict(photos)
    is_confident = ~pl.Series(is_unsure(predictions.photos, predictions.probabilities, job.settings.pseudo_above))
    if teacher.triages:
        is_confident &= predictions.photos["usable"]
    return pl.Series(teacher.classes).gather(predictions.probabilities.argmax(1)).set(~is_confident, None)

"""One model's answers as another's training targets: pseudo-labels, and a teacher's probabilities."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.datasets.model_labels import TEACHER_TRIAGE, TEACHER_UNSURE
from curbside.formatting import pluralise
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.prediction_table import is_unsure
from curbside.inference.predictor import Predictor
from curbside.models.model import Locator, Model
from curbside.sources.photo_table import (
    IS_USED,
    concat_photo_tables,
    exclude,
)
from curbside.training.job import SoftTargets, TrainingJob
from curbside.training.train import train_model

# From a labelled dataset and unlabelled photos to the labels that triage gives those photos.
TriageLabeller = Callable[[Dataset, pl.DataFrame, FeatureCache], pl.Series]
_AWAITS_LABEL = IS_USED & pl.col("label").is_null()


def with_pseudo_labels(
    work: TrainingJob, locator: Locator | None, triage_labels: TriageLabeller, teacher: Model | None = None
) -> TrainingJob:
    """Label the training photos that have no label, and leave out those that their teacher is unsure of.

    Without a `teacher`, one is fitted here, to the training side alone.
    """
    dataset = work.dataset
    if (waiting := dataset.files.filter(_AWAITS_LABEL)).is_empty():
        return work
    labelled = replace(dataset, files=dataset.files.filter(~_AWAITS_LABEL))
    parts = []
    for (kind,), photos in waiting.partition_by("teacher", as_dict=True).items():
        if kind == TEACHER_TRIAGE:
            labels = triage_labels(labelled, photos, work.feature_cache)
        else:
            teacher = teacher or _train_teacher(replace(work, dataset=labelled), locator)
            labels = _confident_labels(teacher, photos, work)
        photos = exclude(photos.with_columns(label=labels), pl.col("label").is_null(), TEACHER_UNSURE)
        parts.append(photos.with_columns(split=pl.when(IS_USED).then("split")))
    taught = sum(len(photos.filter(IS_USED)) for photos in parts)
    work.progress.note(
        f"Pseudo-labelled {taught:,} of {pluralise(len(waiting), 'photo')}, from the training side alone."
    )
    return replace(work, dataset=replace(dataset, files=concat_photo_tables(labelled.files, *parts)))


def _train_teacher(work: TrainingJob, locator: Locator | None) -> Model:
    work.progress.note("Training a teacher on the trusted labels of the training side.")
    settings = replace(work.settings, refit=False, tensorboard=False)
    return train_model(replace(work, settings=settings).with_balancing_plan(), locator)[0]


def _confident_labels(teacher: Model, photos: pl.DataFrame, work: TrainingJob) -> pl.Series:
    """The teacher's label for each photo, or null where it is unsure or the photo is unusable."""
    answer = Predictor(teacher, work.feature_cache).predict(photos)
    photos = answer.photos
    sure = ~pl.Series(is_unsure(photos, answer.probabilities, work.settings.pseudo_above))
    if teacher.triages:
        sure &= photos["usable"]
    return pl.Series(teacher.classes).gather(answer.probabilities.argmax(1)).set(~sure, None)


def with_soft_targets(work: TrainingJob, model: Model) -> TrainingJob:
    photos = work.dataset.photos("train", "validation").unique("content").sort("content")
    answer = Predictor(model, work.feature_cache).predict(photos)
    return replace(work, teacher=SoftTargets(photos["content"], answer.probabilities))

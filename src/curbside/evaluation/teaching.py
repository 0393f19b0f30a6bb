"""One model's answers as another's training targets: pseudo-labels, and a teacher's probabilities."""

from dataclasses import replace

import polars as pl

from curbside.datasets import groups
from curbside.datasets.dataset import Dataset
from curbside.datasets.model_labels import TEACHER_RUN, TEACHER_TRIAGE, TEACHER_UNSURE, on_training_side
from curbside.evaluation.predictions import is_unsure
from curbside.evaluation.scoring import answered
from curbside.ingest.copies import with_copies
from curbside.ingest.source import FIELD, USED, complete, field_names, left_out, source_column
from curbside.models.model import Locator, Model
from curbside.names import match_field
from curbside.progress import count
from curbside.settings import Settings
from curbside.training.result import Teacher, Work
from curbside.training.train import train_model
from curbside.triage.gate import triage_labels

_AWAITS_LABEL = USED & pl.col("label").is_null()


def with_unlabelled(dataset: Dataset, scanned: pl.DataFrame, settings: Settings) -> Dataset:
    """Add photos to the training side for a teacher to label. Any labels that they have are ignored."""
    known = dataset.files.filter(pl.col("signature").is_not_null()).with_columns(
        new=False, known_unit="unit", known_original="original"
    )
    same_fields = {
        FIELD + name: FIELD + match for name in field_names(scanned) if (match := match_field(name, field_names(known)))
    }
    new = scanned.rename(same_fields).with_columns(new=True, external=False, label=pl.lit(""), given_split=None)
    both = with_copies(complete(known.with_columns(status=pl.lit("used")), new.filter(USED)).drop("picture"))
    both = groups.with_units(both, groups.choose_grouping(known.filter(USED), settings.group))
    both = left_out(both, (~pl.col("new")).any().over("picture"), "not pseudo-labelled: in the dataset already")
    # A new photo takes the numbers of the dataset's photos that it joins, so that any later split keeps them together.
    offset = len(dataset.files)
    for key in ("original", "unit"):
        linked = pl.col(f"known_{key}").drop_nulls()
        both = left_out(both, linked.n_unique().over(key) > 1, "not pseudo-labelled: it links two groups")
        both = both.with_columns(pl.coalesce(linked.first().over(key), pl.col(key) + offset).alias(key))
    new = both.with_columns(pl.col("picture", "group") + offset)
    added = complete(new.filter("new"), scanned.filter(~USED)).with_columns(teacher=pl.lit(TEACHER_RUN))
    added = on_training_side(added, dataset.files).select(
        pl.selectors.by_name(dataset.files.columns, require_all=False)
    )
    added = added.with_columns(pl.lit("model").alias(source_column(dataset.files)))
    return replace(dataset, files=complete(dataset.files, added))


def with_pseudo_labels(work: Work, locator: Locator | None, teacher: Model | None = None) -> Work:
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
            labels = triage_labels(labelled, photos, work.cache, work.progress)
        else:
            teacher = teacher or _train_teacher(replace(work, dataset=labelled), locator)
            labels = _confident_labels(teacher, photos, work)
        photos = left_out(photos.with_columns(label=labels), pl.col("label").is_null(), TEACHER_UNSURE)
        parts.append(photos.with_columns(split=pl.when(USED).then("split")))
    taught = sum(len(photos.filter(USED)) for photos in parts)
    work.progress.note(f"Pseudo-labelled {taught:,} of {count(len(waiting), 'photo')}, from the training side alone.")
    return replace(work, dataset=replace(dataset, files=complete(labelled.files, *parts)))


def _train_teacher(work: Work, locator: Locator | None) -> Model:
    work.progress.note("Training a teacher on the trusted labels of the training side.")
    settings = replace(work.settings, refit=False, tensorboard=False)
    return train_model(replace(work, settings=settings).planned(), locator)[0]


def _confident_labels(teacher: Model, photos: pl.DataFrame, work: Work) -> pl.Series:
    """The teacher's label for each photo, or null where it is unsure or the photo is unusable."""
    photos, answer = answered(teacher, photos, work.cache, work.progress)
    sure = ~pl.Series(is_unsure(photos, answer.probabilities, work.settings.pseudo_above))
    if teacher.triages:
        sure &= photos["usable"]
    return pl.Series(teacher.classes).gather(answer.probabilities.argmax(1)).set(~sure, None)


def with_teacher(work: Work, model: Model) -> Work:
    photos = work.dataset.photos("train", "validation").unique("content").sort("content")
    answer = answered(model, photos, work.cache, work.progress)[1]
    return replace(work, teacher=Teacher(photos["content"], answer.probabilities))

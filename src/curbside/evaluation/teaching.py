"""One model's answers as another's lessons: pseudo-labels, and a teacher's probabilities."""

from dataclasses import replace

import polars as pl

from curbside.datasets import groups
from curbside.datasets.labels import SOURCE_FIELD
from curbside.errors import SettingsError
from curbside.evaluation.scoring import answered
from curbside.ingest.copies import with_copies
from curbside.ingest.source import FIELD, USED, complete, field_names, left_out
from curbside.models.model import Model
from curbside.names import match_field
from curbside.progress import count
from curbside.training.result import Teacher, Work

NEAR_HELD_OUT = "not pseudo-labelled: a held-out photo, its copy or in its group"


def with_pseudo_labels(work: Work, model: Model, scanned: pl.DataFrame, above: float) -> Work:
    """Add to training those of the scanned photos that the model is sure of. Any labels that they have are ignored."""
    dataset = work.dataset
    if work.settings.folds:
        raise SettingsError("--pseudo can't go with --folds: its labels would come from a model that saw every fold.")
    own = dataset.files.filter(pl.col("signature").is_not_null()).with_columns(new=False)
    alike = {
        FIELD + name: FIELD + match for name in field_names(scanned) if (match := match_field(name, field_names(own)))
    }
    new = scanned.rename(alike).with_columns(new=True, external=False, label=pl.lit(""), given_split=None)
    both = with_copies(complete(own.with_columns(status=pl.lit("used")), new.filter(USED)).drop("picture"))
    both = groups.with_units(both, groups.choose_grouping(own.filter(USED), work.settings.group))
    near = pl.col("split").is_in(["validation", "test"]).any().over("unit")
    both = left_out(both, near, NEAR_HELD_OUT)
    both = left_out(both, (~pl.col("new")).any().over("picture"), "not pseudo-labelled: in the dataset already")
    new = both.filter("new").with_columns(pl.col("picture", "unit", "group") + len(dataset.files))
    rest, photos = new.filter(~USED), new.filter(USED)
    if len(photos):
        photos, answer = answered(model, photos, work.cache, work.progress)
        guesses = pl.Series(model.classes)[answer.probabilities.argmax(1)]
        sure = pl.lit(pl.Series(answer.probabilities.max(1) >= above)) & ~pl.col("unfamiliar")
        photos = left_out(
            photos, ~(sure & (pl.col("usable") if model.triages else True)), "not pseudo-labelled: unsure"
        )
        photos = photos.with_columns(label=pl.when(USED).then(guesses), split=pl.when(USED).then(pl.lit("train")))
    note = (
        f"Training also has {count(len(photos.filter(USED)), 'model-labelled photo')}, of {len(new):,} offered. "
        "None is scored."
    )
    work.progress.note(note)
    added = complete(photos, rest.with_columns(label=None), scanned.filter(~USED))
    added = added.select(name for name in dataset.files.columns if name in added.columns)
    source = FIELD + (match_field(SOURCE_FIELD, field_names(own)) or SOURCE_FIELD)
    added = added.with_columns(pl.lit("model").alias(source))
    return replace(work, dataset=replace(dataset, files=complete(dataset.files, added), notes=[*dataset.notes, note]))


def with_teacher(work: Work, model: Model) -> Work:
    photos = work.dataset.photos("train", "validation").unique("content").sort("content")
    answer = answered(model, photos, work.cache, work.progress)[1]
    return replace(work, teacher=Teacher(photos["content"], answer.probabilities))

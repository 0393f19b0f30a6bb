"""Labels that a model gave. They are never scored as the truth, and never carry a test label into training.

A stored model label may come from a head that had seen any photo's label. So a run splits the trusted labels first,
keeps the model-labelled photos on the training side, and has a teacher that is fitted to that side label them again.
"""

import re

import polars as pl

from curbside.names import normalise_name
from curbside.sources.photo_table import (
    FIELD_PREFIX,
    IS_USED,
    LABEL_SOURCE_FIELD,
    exclude,
    field_names,
    label_source_column_name,
    set_label_source,
)

# The column `teacher` marks the photos that are only ever trained on, and says where each gets its label from.
TEACHER_GIVEN = "given"  # The stored label is kept, because the user vouches that its model saw no test label.
TEACHER_TRIAGE = "triage"  # Triage's network, refitted to the training side.
TEACHER_RUN = "run"  # A first model of the same run, trained on the trusted labels of the training side.
IS_TRAINING_ONLY = pl.col("teacher").is_not_null()

NOT_SCORED = "labelled by a model, or corrected from its answer"
NEAR_HELD_OUT = "not pseudo-labelled: a held-out photo, its copy or in its group"
TEACHER_UNSURE = "not pseudo-labelled: unsure"

# A person changed this label in triage's CSV. Such photos are those that triage got wrong, and so no fair sample.
CORRECTED = "correction"

# Curbside's own tables: the columns that identify each, and the columns of it that hold a model's answers.
_MODEL_OUTPUTS = {
    ("usable_confidence",): ("usable", "view", "reason", "original_usable", "original_view"),
    ("unsure", "confidence", "name"): ("label", "name", "parent", "usable", "reason"),
    ("thumbnail_shows_car",): ("thumbnail_shows_car",),
    ("triage_view",): ("triage_view",),
}


def is_model_labelled(files: pl.DataFrame, field: str | None = None) -> pl.Expr:
    """Whether `label_source` says `model` or, where it is empty, the labels in `field` are Curbside's own output."""
    in_output = pl.lit(False)
    label_fields = set(
        map(normalise_name, re.split(r"[+:/]", field or ""))
    )  # The label may be a formula of several fields.
    for markers, answers in _MODEL_OUTPUTS.items():
        if set(markers) <= set(field_names(files)) and label_fields & set(map(normalise_name, answers)):
            in_output |= pl.col(FIELD_PREFIX + markers[0]).is_not_null()
    if (column := label_source_column_name(files)) not in files.columns:
        return in_output
    return (pl.col(column).str.to_lowercase() == "model").fill_null(in_output)


def with_label_source(files: pl.DataFrame, field: str) -> pl.DataFrame:
    """Write `model` into `label_source` wherever the labels in `field` are a model's."""
    return set_label_source(files, is_model_labelled(files, field), "model")


def is_unscorable(files: pl.DataFrame) -> pl.Expr:
    """Whether a label can't measure accuracy: it is a model's, or a correction to one."""
    if (column := label_source_column_name(files)) not in files.columns:
        return pl.lit(False)
    return pl.col(column).str.to_lowercase().is_in(["model", CORRECTED]).fill_null(False)


def label_source_column(files: pl.DataFrame) -> list[pl.Expr]:
    """The column for a table that Curbside writes, if it has labels that must not be read back as trusted."""
    has_any = files.select(is_unscorable(files).any()).item()
    return [pl.col(label_source_column_name(files)).alias(LABEL_SOURCE_FIELD)] if has_any else []


def assign_to_training(photos: pl.DataFrame, split: pl.DataFrame) -> pl.DataFrame:
    """Place training-only photos beside photos that are `split` already, leaving out those in a held-out group."""
    held_out = split.filter(IS_USED, pl.col("split") != "train")
    related = pl.any_horizontal(pl.col(key).is_in(held_out[key].implode()) for key in ("unit", "original"))
    photos = exclude(photos, related, NEAR_HELD_OUT)
    return photos.with_columns(
        label=pl.when(teacher=TEACHER_GIVEN).then("label"),
        split=pl.when(IS_USED).then(pl.lit("train")),
        fold=pl.lit(None, pl.String),
    )

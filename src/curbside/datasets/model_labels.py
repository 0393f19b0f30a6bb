"""Labels that a model gave. They are never scored as the truth, and never carry a test label into training.

A stored model label may come from a head that had seen any photo's label. So a run splits the trusted labels first,
keeps the model-labelled photos on the training side, and has a teacher that is fitted to that side label them again.
"""

import polars as pl

from curbside.ingest.source import FIELD, SOURCE_FIELD, USED, field_names, left_out
from curbside.names import bare, match_field

# The column `teacher` marks the photos that are only ever trained on, and says where each gets its label from.
TEACHER_GIVEN = "given"  # The stored label is kept, because the user vouches that its model saw no test label.
TEACHER_TRIAGE = "triage"  # Triage's network, refitted to the training side.
TEACHER_RUN = "run"  # A first model of the same run, trained on the trusted labels of the training side.
IS_TRAINING_ONLY = pl.col("teacher").is_not_null()

NOT_SCORED = "model-labelled, and so not scored"
NEAR_HELD_OUT = "not pseudo-labelled: a held-out photo, its copy or in its group"
TEACHER_UNSURE = "not pseudo-labelled: unsure"

# Curbside's own tables: a column that identifies each, and the columns of it that hold a model's answers.
_MODEL_OUTPUTS = {
    "usable_confidence": ("usable", "view", "reason"),
    "unsure": ("label", "name", "parent", "usable", "reason"),
    "thumbnail_shows_car": ("thumbnail_shows_car",),
    "triage_view": ("triage_view",),
}


def source_column(files: pl.DataFrame) -> str:
    """The column that says who gave each label, whether or not the table has it yet."""
    return FIELD + (match_field(SOURCE_FIELD, field_names(files)) or SOURCE_FIELD)


def is_model_labelled(files: pl.DataFrame, field: str | None = None) -> pl.Expr:
    """Whether `label_source` says `model` or, where it is empty, the labels in `field` are Curbside's own output."""
    in_output = pl.lit(False)
    for marker, answers in _MODEL_OUTPUTS.items():
        if FIELD + marker in files.columns and bare(field or "") in map(bare, answers):
            in_output |= pl.col(FIELD + marker).is_not_null()
    if (column := source_column(files)) not in files.columns:
        return in_output
    return (pl.col(column).str.to_lowercase() == "model").fill_null(in_output)


def with_label_source(files: pl.DataFrame, field: str) -> pl.DataFrame:
    """Write `model` into `label_source` wherever the labels in `field` are a model's."""
    by_model, column = is_model_labelled(files, field), source_column(files)
    if not files.select(by_model.any()).item():
        return files
    stated = pl.col(column) if column in files.columns else None
    return files.with_columns(pl.when(by_model).then(pl.lit("model")).otherwise(stated).alias(column))


def on_training_side(photos: pl.DataFrame, split: pl.DataFrame) -> pl.DataFrame:
    """Place training-only photos beside photos that are `split` already, leaving out those in a held-out group."""
    held_out = split.filter(USED, pl.col("split") != "train")
    related = pl.any_horizontal(pl.col(key).is_in(held_out[key].implode()) for key in ("unit", "original"))
    photos = left_out(photos, related, NEAR_HELD_OUT)
    return photos.with_columns(
        label=pl.when(teacher=TEACHER_GIVEN).then("label"),
        split=pl.when(USED).then(pl.lit("train")),
        fold=pl.lit(None, pl.String),
    )

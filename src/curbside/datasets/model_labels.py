"""The rules for labels that a model gave. They are never scored as the truth, and never leak a test label.

A stored model label may come from a model that had seen any photo's label. So a run splits the trusted labels first
and puts the model-labelled photos in the training split. A teacher, which is a model fitted to that split alone, then
labels them again.
"""

import polars as pl

from curbside.names import normalise_name
from curbside.out_of_core.batches import AnyTable, Table
from curbside.out_of_core.queries import collect_column, has_rows
from curbside.sources.label_fields import formula_fields
from curbside.sources.photo_table import (
    FIELD_PREFIX,
    IS_USED,
    LABEL_SOURCE_FIELD,
    MODEL_OUTPUT_COLUMNS,
    exclude,
    field_names,
    label_source_column_name,
)

# These are the values of `teacher`, which marks a training-only photo and says where it gets its label from.
TEACHER_GIVEN = "given"  # The stored label is kept, because the user vouches that its model saw no test label.
TEACHER_TRIAGE = "triage"  # The label comes from triage's network, refitted to the training split.
TEACHER_RUN = "run"  # The label comes from a first model of the same run, trained on the trusted training labels.
IS_TRAINING_ONLY = pl.col("teacher").is_not_null()

# These are values of `reason`.
NOT_SCORED = "labelled by a model, or corrected from its answer"
RELATED_TO_HELD_OUT = "not pseudo-labelled: a held-out photo, its copy or in its group"
TEACHER_UNSURE = "not pseudo-labelled: unsure"

# This label source means that a person changed the label in triage's CSV. Such photos are the ones that triage got
# wrong, so they are not a fair sample to score on.
CORRECTED = "correction"


def is_model_labelled(files: AnyTable, field: str | None = None) -> pl.Expr:
    """Return an expression for whether a model gave each row's label.

    The field `label_source` decides. Where it is empty, the label is a model's if `field` is a column of model outputs
    in a table that Curbside wrote.
    """
    # The label may be a formula of several fields.
    label_fields = set(map(normalise_name, formula_fields(field or "")))
    is_output = pl.lit(False)
    for markers, outputs in MODEL_OUTPUT_COLUMNS.items():
        if set(markers) <= set(field_names(files)) and label_fields & set(map(normalise_name, outputs)):
            is_output |= pl.col(FIELD_PREFIX + markers[0]).is_not_null()
    if (column := label_source_column_name(files)) not in files.collect_schema():
        return is_output
    return (pl.col(column).str.to_lowercase() == "model").fill_null(is_output)


def is_unscorable(files: AnyTable) -> pl.Expr:
    """Return an expression for whether each label is unfit to measure accuracy: a model's, or a correction to one."""
    if (column := label_source_column_name(files)) not in files.collect_schema():
        return pl.lit(False)
    return pl.col(column).str.to_lowercase().is_in(["model", CORRECTED]).fill_null(False)


def label_source_columns_to_write(files: AnyTable) -> list[pl.Expr]:
    """Return the `label_source` column for a table that is to be written, or an empty list if all labels are trusted.

    The column keeps untrusted labels from being read back as trusted.
    """
    is_needed = has_rows(files.filter(is_unscorable(files)))
    return [pl.col(label_source_column_name(files)).alias(LABEL_SOURCE_FIELD)] if is_needed else []


def assign_to_training(photos: Table, already_split: Table) -> Table:
    """Put training-only photos in the training split, and clear the labels that a teacher is to give.

    A photo is excluded if it shares a unit or an original with a held-out photo of `already_split`.
    """
    held_out = already_split.lazy().filter(IS_USED, pl.col("split") != "train")
    is_related = pl.any_horizontal(
        pl.col(key).is_in(collect_column(held_out, key).implode()) for key in ("split_unit", "original_id")
    )
    return exclude(photos, is_related, RELATED_TO_HELD_OUT).with_columns(
        label=pl.when(teacher=TEACHER_GIVEN).then("label"),
        split=pl.when(IS_USED).then(pl.lit("train")),
        fold=pl.lit(None, pl.String),
    )

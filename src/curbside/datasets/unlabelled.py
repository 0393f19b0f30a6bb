"""Adding unlabelled photos to a dataset, for pseudo-labelling."""

from dataclasses import replace

import polars as pl

from curbside.datasets import groups
from curbside.datasets.dataset import Dataset
from curbside.datasets.model_labels import TEACHER_RUN, assign_to_training
from curbside.names import match_field
from curbside.settings import Settings
from curbside.sources.duplicates import with_duplicate_ids
from curbside.sources.photo_table import (
    FIELD_PREFIX,
    IS_USED,
    concat_photo_tables,
    exclude,
    field_names,
    label_source_column_name,
)


def with_unlabelled(dataset: Dataset, scanned: pl.DataFrame, settings: Settings) -> Dataset:
    """Add photos to the training side for a teacher to label. Any labels that they have are ignored."""
    known = dataset.files.filter(pl.col("signature").is_not_null()).with_columns(
        new=False, known_unit="unit", known_original="original"
    )
    same_fields = {
        FIELD_PREFIX + name: FIELD_PREFIX + match
        for name in field_names(scanned)
        if (match := match_field(name, field_names(known)))
    }
    new = scanned.rename(same_fields).with_columns(new=True, external=False, label=pl.lit(""), given_split=None)
    both = with_duplicate_ids(
        concat_photo_tables(known.with_columns(status=pl.lit("used")), new.filter(IS_USED)).drop("picture")
    )
    both = groups.with_split_units(both, groups.choose_grouping(known.filter(IS_USED), settings.group))
    both = exclude(both, (~pl.col("new")).any().over("picture"), "not pseudo-labelled: in the dataset already")
    # A new photo takes the numbers of the dataset's photos that it joins, so that any later split keeps them together.
    offset = len(dataset.files)
    for key in ("original", "unit"):
        linked = pl.col(f"known_{key}").drop_nulls()
        both = exclude(both, linked.n_unique().over(key) > 1, "not pseudo-labelled: it links two groups")
        both = both.with_columns(pl.coalesce(linked.first().over(key), pl.col(key) + offset).alias(key))
    new = both.with_columns(pl.col("picture", "group") + offset)
    added = concat_photo_tables(new.filter("new"), scanned.filter(~IS_USED)).with_columns(teacher=pl.lit(TEACHER_RUN))
    added = assign_to_training(added, dataset.files).select(
        pl.selectors.by_name(dataset.files.columns, require_all=False)
    )
    added = added.with_columns(pl.lit("model").alias(label_source_column_name(dataset.files)))
    return replace(dataset, files=concat_photo_tables(dataset.files, added))

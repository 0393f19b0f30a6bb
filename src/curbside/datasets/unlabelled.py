"""Addition of unlabelled photos to a dataset, for pseudo-labelling."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.datasets.grouping import choose_grouping
from curbside.datasets.groups import with_split_units
from curbside.datasets.model_labels import TEACHER_RUN, assign_to_training
from curbside.datasets.objects import NO_OBJECT
from curbside.out_of_core.positions import attach_columns
from curbside.out_of_core.queries import count_rows, has_rows
from curbside.settings import Settings
from curbside.sources.duplicates import with_duplicate_ids
from curbside.sources.objects import exclude_unusable_boxes, has_box, merge_rows_of_each_photo
from curbside.sources.photo_table import (
    IS_USED,
    align_field_names,
    concat_photo_tables,
    exclude,
    label_source_column_name,
)


def with_unlabelled(dataset: Dataset, scanned: pl.LazyFrame, settings: Settings, cache: Path | None = None) -> Dataset:
    """Add scanned photos to the training split, for a teacher to label. Any labels that they have are ignored.

    A photo is excluded if the dataset has it already, if it links two of the dataset's groups, or if it is related to
    a held-out photo. If the dataset learns from boxes, each new box is a sample.
    """
    if not dataset.learns_from_boxes:
        scanned = merge_rows_of_each_photo(scanned)
    elif has_rows(scanned.filter(has_box(scanned))):  # A source with no boxes at all is taken to hold cut-outs.
        scanned = exclude_unusable_boxes(scanned.with_columns(is_object=has_box(scanned)))
        scanned = exclude(scanned, ~pl.col("is_object"), NO_OBJECT)
    existing = dataset.files.filter(pl.col("signature").is_not_null())
    grouping = choose_grouping(existing.filter(IS_USED), settings.group)
    # Even the dataset's excluded photos are compared, so they count as used here.
    existing = existing.with_columns(
        status=pl.lit("used"), is_new=False, old_split_unit="split_unit", old_original_id="original_id"
    )
    new = align_field_names(scanned, existing).filter(IS_USED)
    new = new.with_columns(is_new=True, from_test_source=False, label=pl.lit(""), given_split=None)
    combined = with_split_units(with_duplicate_ids(concat_photo_tables(existing, new), cache), grouping, cache)
    new = attach_columns(new, _link_to_dataset(combined, offset=count_rows(dataset.files)))
    new = exclude(new, pl.col("problem").is_not_null(), pl.col("problem"))
    new = concat_photo_tables(new, scanned.filter(~IS_USED)).with_columns(teacher=pl.lit(TEACHER_RUN))
    columns = pl.selectors.by_name(dataset.files.collect_schema(), require_all=False)
    new = assign_to_training(new, dataset.files).select(columns)
    new = new.with_columns(pl.lit("model").alias(label_source_column_name(dataset.files)))
    return replace(dataset, files=concat_photo_tables(dataset.files, new))


def _link_to_dataset(combined: pl.LazyFrame, offset: int) -> pl.DataFrame:
    """Return the ids of the new photos in `combined`, and the `problem` for which any of them must be excluded.

    A new photo takes the ids of the dataset's photos that it is linked to, so that any later split keeps them together.
    Its other ids are offset, so that they don't collide with the dataset's.
    """
    keys = ("original_id", "split_unit")
    old_ids = {key: pl.col(f"old_{key}") for key in keys}
    links_two_groups = pl.any_horizontal(ids.min().over(key) != ids.max().over(key) for key, ids in old_ids.items())
    problem = (
        pl.when((~pl.col("is_new")).any().over("duplicate_id"))
        .then(pl.lit("not pseudo-labelled: in the dataset already"))
        .when(links_two_groups)
        .then(pl.lit("not pseudo-labelled: it links two groups"))
    )
    linked = combined.select(
        "is_new",
        pl.col("duplicate_id", "group") + offset,
        *(pl.coalesce(ids.min().over(key), pl.col(key) + offset).alias(key) for key, ids in old_ids.items()),
        problem=problem,
    )
    return linked.filter("is_new").drop("is_new").collect()

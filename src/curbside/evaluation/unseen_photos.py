"""Selects the photos of a source that a saved model can fairly be scored on."""

import polars as pl

from curbside.datasets import groups, labels
from curbside.datasets.dataset import Dataset
from curbside.datasets.grouping import choose_grouping
from curbside.datasets.model_labels import NOT_SCORED, is_unscorable
from curbside.datasets.objects import choose_test_samples
from curbside.errors import DatasetError
from curbside.formatting import abbreviate_list, pluralise
from curbside.images.near_duplicates import matches_known_hashes
from curbside.inference.feature_cache import FeatureCache
from curbside.models.model import Model
from curbside.out_of_core.positions import attach_columns, index_among_selected
from curbside.out_of_core.queries import collect_column, distinct_values, has_rows
from curbside.settings import Settings
from curbside.sources.duplicates import hash_photos, with_duplicate_ids
from curbside.sources.objects import exclude_unusable_boxes, has_objects
from curbside.sources.photo_table import IS_USED, exclude

LEARNED = "the model learned from this photo or a copy of it"
_GROUPED_WITH_LEARNED = "in one group with a photo that the model learned from"
_OUTSIDE_TEST_SPLIT = "a cut-out outside the source's test split, which the model may have learned from"
_UNKNOWN_CLASS = "the model doesn't know its class"


def build_test_dataset(
    model: Model, scanned: pl.LazyFrame, notes: list[str], settings: Settings, cache: FeatureCache
) -> Dataset:
    """Build a dataset with only a test split, from the scanned photos that the model can fairly be scored on.

    It excludes classes that the model doesn't know, and photos that it learned from, with their duplicates and groups.
    It also excludes model-labelled photos, unless no others are left.
    """
    files = labels.with_known_labels(labels.apply_where(scanned, settings), model.label, settings.label, model.classes)
    crop = model.about.get("settings", {}).get("crop", "auto")
    files, sample_notes = choose_test_samples(files, settings.label or model.label, crop, model.learned_from_boxes)
    files, notes = exclude_unusable_boxes(files), [*notes, *sample_notes]
    if model.learned_from_boxes and not has_objects(files) and has_rows(files.filter(given_split="test")):
        # A cut-out can't be recognised as part of a scene that the model learned from, so the source's split decides.
        files = exclude(files, pl.col("given_split").ne_missing("test"), _OUTSIDE_TEST_SPLIT)
    if unknown := distinct_values(files.filter(IS_USED, ~pl.col("label").is_in(model.classes)), "label"):
        note = f"The model doesn't know {pluralise(len(unknown), 'class')}, whose photos are excluded"
        notes = [*notes, f"{note}: {abbreviate_list(unknown)}."]
        files = exclude(files, pl.col("label").is_in(unknown), _UNKNOWN_CLASS)
    files = with_duplicate_ids(files, cache.folder, cache.progress).with_columns(from_test_source=False)
    grouping = choose_grouping(files.filter(IS_USED), settings.group)
    files = groups.with_split_units(files, grouping, cache.folder, cache.progress)
    learned = matches_known_hashes(hash_photos(files.filter(IS_USED)), model.learned)
    is_learned = pl.Series(learned).gather(index_among_selected(collect_column(files, IS_USED))).to_frame("is_learned")
    files = exclude(attach_columns(files, is_learned), pl.col("is_learned"), LEARNED).drop("is_learned")
    learned_units = collect_column(files.filter(reason=LEARNED), "split_unit").unique()
    files = exclude(files, pl.col("split_unit").is_in(learned_units.implode()), _GROUPED_WITH_LEARNED)
    if has_rows(files.filter(IS_USED, ~is_unscorable(files))):
        files = exclude(files, is_unscorable(files), NOT_SCORED)
    if not has_rows(files.filter(IS_USED)):
        raise DatasetError(
            f"Nothing is left to score: the model learned from these photos ({learned.sum():,} of {len(learned):,}) or "
            "from others of their groups. Give photos that it hasn't seen."
        )
    null = pl.lit(None, pl.String)
    files = files.with_columns(split=pl.when(IS_USED).then(pl.lit("test")), fold=null, teacher=null)
    return Dataset(files, model.classes, model.label, grouping.description, notes)

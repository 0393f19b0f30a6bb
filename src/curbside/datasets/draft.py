"""The choice of the labels and the grouping from paths and fields, before any photo is decoded."""

from dataclasses import dataclass

import polars as pl

from curbside.datasets import labels
from curbside.datasets.grouping import Grouping, choose_grouping
from curbside.datasets.objects import choose_samples, choose_test_samples
from curbside.errors import DatasetError
from curbside.formatting import abbreviate_list, pluralise
from curbside.names import natural_sort_key
from curbside.out_of_core.positions import attach_columns
from curbside.out_of_core.queries import collect_column, count_values, distinct_values
from curbside.settings import Settings
from curbside.sources.objects import has_objects
from curbside.sources.photo_table import (
    IS_USED,
    LABELLED_COLUMNS,
    LISTED_COLUMNS,
    Source,
    align_field_names,
    check_columns,
    concat_photo_tables,
    exclude,
    field_column,
    field_names,
    require_photos,
)

REPLACED_BY_TEST = "replaced by --test"  # This is a value of `reason`.
_MAX_CONFLICTING_SHARE = 0.2  # A test source may give another label to this share of the training photos that it names.


@dataclass(frozen=True)
class DatasetDraft:
    """Labelled photos that haven't been split yet, and the rule for grouping them.

    `files` is a photo table with `LISTED_COLUMNS` and `LABELLED_COLUMNS`. `label` says where the labels came from.
    """

    files: pl.LazyFrame
    label: str
    grouping: Grouping
    notes: list[str]

    def __post_init__(self) -> None:
        check_columns(self.files, LISTED_COLUMNS | LABELLED_COLUMNS)

    @property
    def learns_from_boxes(self) -> bool:
        """Whether the samples of the training source are its boxes."""
        return has_objects(self.files.filter(IS_USED, from_test_source=False))

    def class_sizes(self) -> dict[str, int]:
        """Return the number of samples in each class of the training source, in natural order."""
        sizes = count_values(self.files.filter(IS_USED, from_test_source=False), "label")
        return {name: sizes[name] for name in sorted(sizes, key=natural_sort_key)}

    def describe_choices(self) -> list[str]:
        """Return the sentences that tell the user where the labels and the groups come from."""
        sizes, noun = self.class_sizes(), "object" if self.learns_from_boxes else "photo"
        return [
            f"Labels come from {labels.describe_label_field(self.label)}: {pluralise(sum(sizes.values()), noun)} "
            f"in {pluralise(len(sizes), 'class')} ({abbreviate_list(list(sizes), 5)}).",
            f"Groups come from {self.grouping.description}.",
        ]


def draft_dataset(source: Source, test: Source | None, settings: Settings) -> DatasetDraft:
    """Filter and label a source's photos, choose their grouping, and add those of a separate `test` source, if any."""
    field = labels.label_field(source.files, settings.label)
    for name in settings.stratify:
        field_column(source.files, name, "--stratify")  # This reports a mistyped field before any photo is read.
    require_photos(source.files)
    files, label_notes = labels.with_labels(labels.apply_where(source.files.lazy(), settings), field)
    files, sample_notes = choose_samples(files, field, settings.crop)
    files = labels.exclude_rare_classes(files, settings.min_class_size).with_columns(from_test_source=False)
    photos = files.filter(IS_USED)
    classes = labels.require_classes(files, field)
    grouping = choose_grouping(photos, settings.group)
    notes = [*source.notes, *label_notes, *sample_notes]
    given_splits = list_given_splits(photos)
    if given_splits == ["train"]:
        notes += [] if test else ["No held-out photo has a label, so the labelled photos are split afresh."]
    elif given_splits:
        notes.append(f"Your own split ({', '.join(given_splits)}) is kept.")
    if test:
        test_files = labels.apply_where(test.files.lazy(), settings, skip_missing_fields=True)
        test_files = labels.with_known_labels(test_files, field, None, classes)
        test_files, sample_notes = choose_test_samples(test_files, field, settings.crop, has_objects(photos))
        files = _append_test_files(files, test_files, test.location)
        notes += [*test.notes, *sample_notes]
    return DatasetDraft(files, field, grouping, notes)


def list_given_splits(photos: pl.LazyFrame) -> list[str]:
    """Return the sorted names of the splits that the user has put any of the photos in."""
    return distinct_values(photos, "given_split")


def _append_test_files(files: pl.LazyFrame, test_files: pl.LazyFrame, test_location: str) -> pl.LazyFrame:
    """Append the labelled files of `--test` as the test split, in place of any that the training source has."""
    if "test" in list_given_splits(test_files):  # The test source has splits itself, and only its test split counts.
        test_files = test_files.filter(pl.col("given_split").fill_null("test") == "test")
    test_files = align_field_names(test_files, files).with_columns(from_test_source=True, given_split=pl.lit("test"))
    files = exclude(files, pl.col("given_split") == "test", REPLACED_BY_TEST)
    _check_shared_files(files.filter(IS_USED), test_files.filter(IS_USED), test_location)
    return concat_photo_tables(files, test_files)


def _check_shared_files(training: pl.LazyFrame, test: pl.LazyFrame, test_location: str) -> None:
    """Refuse a test table whose rows were matched to training photos that merely have the same names."""
    photo = pl.col("path").hash()
    training = training.filter(photo.is_in(collect_column(test, photo).implode()))
    training_labels = training.group_by("path").agg(training_labels="label")
    shared = test.select("path", "label").join(training_labels, on="path").collect()
    conflicting = shared.filter(~pl.col("label").is_in(pl.col("training_labels")))
    if len(conflicting) > _MAX_CONFLICTING_SHARE * len(shared):
        path, test_label, given_labels = conflicting.sort("path").row(0)
        raise DatasetError(
            f"{test_location} gives other labels to {pluralise(len(conflicting), 'training photo')}: "
            f"{path} is {given_labels[0]!r} in training and {test_label!r} there. "
            "If the test photos are in another folder, give it with --test-photos."
        )


def draft_without_required_labels(source: Source, settings: Settings) -> DatasetDraft:
    """Draft a dataset in which a photo without a label is kept, with the label "".

    Triage and labelling use this. Any labels that the photos do have guide the grouping and the split.
    """
    field = labels.label_field(source.files, settings.label)
    files = labels.apply_where(source.files.lazy(), settings)
    require_photos(files)
    if settings.label is None and field == labels.FROM_FOLDERS and field_names(files):
        # The user will choose one of the table's fields as the label, and the folders may well be listings.
        files = files.with_columns(label=pl.lit(""), from_test_source=False)
    else:
        labelled, _ = labels.with_labels(files, field)
        files = attach_columns(files, labelled.select(pl.col("label").fill_null(""), from_test_source=False))
    return DatasetDraft(files, field, choose_grouping(files.filter(IS_USED), settings.group), list(source.notes))

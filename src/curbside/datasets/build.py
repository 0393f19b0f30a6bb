"""The steps from a listed source to a dataset.

1. `draft_dataset` chooses the labels and the grouping from paths and fields, before any photo is decoded.
2. The caller scans the photos, and `find_related_photos` compares them to find the units.
3. `split_dataset` assigns the units to splits.
"""

from dataclasses import replace
from pathlib import Path

import polars as pl

from curbside.datasets import groups, labels
from curbside.datasets.dataset import Dataset
from curbside.datasets.draft import DatasetDraft, list_given_splits
from curbside.datasets.model_labels import (
    NOT_SCORED,
    TEACHER_GIVEN,
    TEACHER_RUN,
    TEACHER_TRIAGE,
    assign_to_training,
)
from curbside.datasets.split import MIN_GROUPS_PER_CLASS, NEEDS_SPLIT, split_photos, with_folds
from curbside.datasets.split_table import apply_split_table, collect_split_table
from curbside.errors import DatasetError
from curbside.formatting import abbreviate_list, pluralise
from curbside.out_of_core.positions import attach_columns
from curbside.out_of_core.queries import collect_column, distinct_values, has_rows
from curbside.progress import SILENT, Progress
from curbside.settings import Settings
from curbside.sources.duplicates import with_duplicate_ids
from curbside.sources.objects import exclude_unusable_boxes
from curbside.sources.photo_table import (
    IS_USED,
    SCANNED_COLUMNS,
    UNSTORED_SCAN_COLUMNS,
    column_types,
    exclude,
    require_photos,
)
from curbside.storage import fingerprint

# These are values of `reason`.
UNLEARNED_CLASS = "its class has no training photos"
ALSO_IN_TRAINING = "the same photo as in the training set"
_MIN_SHARE_INSIDE_TEST = 0.95  # A test source with this much of the training set is taken to hold all of it.


def split_scheme_id(draft: DatasetDraft, settings: Settings) -> str:
    """Return a hash of the choices that define a split, which don't include the seed.

    Runs that have the same id keep every photo in the split that it was first assigned to.
    """
    given_splits = list_given_splits(draft.files.filter(IS_USED))
    shares = [share / sum(settings.shares) for share in settings.shares]
    return fingerprint(draft.label, settings.group, list(settings.stratify), shares, given_splits, bool(settings.folds))


def find_related_photos(draft: DatasetDraft, cache: Path | None, progress: Progress) -> DatasetDraft:
    """Compare the photos of a scanned draft, and return it with their duplicates and units, less any placeholders."""
    files = with_duplicate_ids(exclude_unusable_boxes(draft.files), cache, progress)
    return _with_units(_without_training_set_in_test(draft, files), cache, progress)


def _with_units(draft: DatasetDraft, cache: Path | None, progress: Progress) -> DatasetDraft:
    """Return the draft with its placeholders excluded, and with the columns of `groups.with_split_units`."""
    is_placeholder = groups.find_placeholders(draft.files, draft.grouping).to_frame("is_placeholder")
    files = exclude(attach_columns(draft.files, is_placeholder), pl.col("is_placeholder"), groups.PLACEHOLDER)
    files = files.drop("is_placeholder")
    require_photos(files)
    return replace(draft, files=groups.with_split_units(files, draft.grouping, cache, progress))


def _without_training_set_in_test(draft: DatasetDraft, files: pl.LazyFrame) -> DatasetDraft:
    """Return the draft with `files`. If the test source contains the training set, that leaves the test split."""
    external, path = pl.col("from_test_source"), pl.col("path").hash()
    test_ids = collect_column(files.filter(IS_USED, external), "duplicate_id").unique()
    if test_ids.is_empty():
        return replace(draft, files=files)
    training_ids = collect_column(files.filter(IS_USED, ~external), "duplicate_id").unique()
    if training_ids.is_in(test_ids.implode()).sum() < _MIN_SHARE_INSIDE_TEST * len(training_ids):
        return replace(draft, files=files)
    files = files.filter(~(external & path.is_in(collect_column(files.filter(~external), path).implode())))
    files = exclude(files, external & pl.col("duplicate_id").is_in(training_ids.implode()), ALSO_IN_TRAINING)
    if has_rows(files.filter(IS_USED, external)):
        note = "The test source holds the training set too. Only its other photos are scored."
    else:
        files = files.with_columns(given_split=pl.when(~external).then("given_split"), from_test_source=False)
        note = "The test set is the same as the training set, so the photos are split once instead."
    return replace(draft, files=files, notes=[*draft.notes, note])


def split_dataset(
    draft: DatasetDraft, placements: pl.LazyFrame, settings: Settings, triage_task: bool = False
) -> Dataset:
    """Split a draft that has been through `find_related_photos`, and return the dataset.

    `placements` has the `content` and `split` of photos that earlier runs assigned, and those stay where they are.
    `triage_task` says that triage's network can predict these classes, and so can relabel model-labelled photos.
    """
    candidates = collect_split_table(draft.files, settings, placements)
    excluded, candidates = candidates.filter(~IS_USED), candidates.filter(IS_USED)
    photos = _split_trusted_photos(candidates, settings)
    if photos is None:
        photos, training_only = split_photos(candidates, settings), candidates.clear()
    else:
        training_only = _select_training_only(candidates, settings, triage_task)
    classes = _training_classes(draft, photos, training_only)
    test_labels = distinct_values(photos.filter(IS_USED, given_split="test"), "label")
    if not settings.folds and test_labels and set(test_labels).isdisjoint(classes):
        raise DatasetError(
            f"No photo can be scored: the labels of your test split ({abbreviate_list(test_labels, 5)}) "
            f"aren't among the training classes ({abbreviate_list(classes, 5)}). Give both the same class names. "
            "If the test labels are only stand-ins, remove them, and a test split is taken from the training photos."
        )
    photos = exclude(photos, ~pl.col("label").is_in(classes), UNLEARNED_CLASS)
    photos = with_folds(photos.with_columns(split=pl.when(IS_USED).then("split")), settings)
    if not settings.folds and not has_rows(photos.lazy().filter(IS_USED, split="test")):
        raise DatasetError(
            f"No photo can be scored. Each class needs {MIN_GROUPS_PER_CLASS} groups, and {len(classes):,} classes "
            f"share {pluralise(photos['split_unit'].n_unique(), 'group')}, "
            f"which come from {draft.grouping.description}. "
            "Add photos, cross-validate with --folds, or choose other groups with --group FIELD or --group none."
        )
    files = apply_split_table(draft.files, photos, assign_to_training(training_only, photos), excluded)
    return Dataset(files.drop("newly_scanned"), classes, draft.label, draft.grouping.description, list(draft.notes))


def preview_split(draft: DatasetDraft, settings: Settings) -> Dataset:
    """Split a draft that hasn't been scanned, as if no photo were a duplicate of another."""
    unknown = {name: pl.lit(None, column.dtype) for name, column in (SCANNED_COLUMNS | UNSTORED_SCAN_COLUMNS).items()}
    photo_ids = collect_column(draft.files, pl.col("path").hash()).rank("dense").to_frame("duplicate_id")
    files = attach_columns(draft.files.with_columns(**unknown), photo_ids)
    files = files.with_columns(content=pl.col("duplicate_id").cast(pl.String).str.zfill(16))
    draft = _with_units(_without_training_set_in_test(draft, files), None, SILENT)
    return split_dataset(draft, pl.LazyFrame(schema=column_types(["content", "split"])), settings)


def _split_trusted_photos(photos: pl.DataFrame, settings: Settings) -> pl.DataFrame | None:
    """Split only the photos with trusted labels, or return None if all the photos are to be split together.

    They are split together when every label is trusted, and when the trusted ones would leave nothing to score.
    """
    if not photos["is_unscorable"].any():
        return None
    trusted = photos.filter(~pl.col("is_unscorable"))
    all_held_out = trusted.filter(NEEDS_SPLIT).is_empty()
    if photos["given_split"].eq("test").any():
        if not trusted["given_split"].eq("test").any():
            return None
        return trusted.with_columns(split="given_split") if all_held_out else split_photos(trusted, settings)
    if trusted["label"].n_unique() < 2 or all_held_out:
        return None
    trusted = split_photos(trusted, settings)
    return trusted if settings.folds or trusted["split"].eq("test").any() else None


def _select_training_only(photos: pl.DataFrame, settings: Settings, triage_task: bool) -> pl.DataFrame:
    """Return the photos with unscorable labels, each with its `teacher`. Any that the user held out is excluded."""
    teacher = TEACHER_TRIAGE if triage_task else TEACHER_RUN
    if settings.keep_model_labels:
        teacher = TEACHER_GIVEN
    teachers = pl.when("is_model_labelled").then(pl.lit(teacher)).otherwise(pl.lit(TEACHER_GIVEN))
    return exclude(photos.filter("is_unscorable").with_columns(teacher=teachers), ~NEEDS_SPLIT, NOT_SCORED)


def _training_classes(draft: DatasetDraft, photos: pl.DataFrame, training_only: pl.DataFrame) -> list[str]:
    """Return the classes of the training split, given the split `photos` and the training-only ones."""
    parts = [photos.filter(IS_USED, split="train"), training_only.filter(IS_USED)]
    if TEACHER_RUN in distinct_values(parts[1], "teacher"):
        parts.pop()  # This run's teacher learns from the trusted labels alone, so it can give no other class.
        if parts[0]["label"].n_unique() < 2:
            raise DatasetError(
                "The training photos have only model labels, and their model may have learned from the test photos. "
                "If you know that it didn't, add --keep-model-labels. "
                "Otherwise give trusted labels to some training photos."
            )
    return labels.require_classes(apply_split_table(draft.files, *parts), draft.label)


def split_without_required_labels(
    draft: DatasetDraft, placements: pl.LazyFrame, settings: Settings, cache: Path | None = None
) -> pl.LazyFrame:
    """Return the used photos of a scanned `draft_without_required_labels`, with their `split_unit` and `split`."""
    files = groups.with_split_units(draft.files, draft.grouping, cache)
    photos = split_photos(collect_split_table(files, settings, placements).filter(IS_USED), settings)
    return apply_split_table(files, photos.filter(IS_USED))

"""The steps from a listed source to a dataset.

1. `draft_dataset` chooses the labels and the grouping from paths and fields, before any photo is decoded.
2. The caller scans the photos, and `find_draft_duplicates` compares them.
3. `split_dataset` finds the units and assigns them to splits.
"""

from dataclasses import replace

import polars as pl

from curbside.datasets import groups, labels
from curbside.datasets.dataset import Dataset
from curbside.datasets.draft import DatasetDraft, list_given_splits
from curbside.datasets.grouping import Grouping
from curbside.datasets.model_labels import (
    NOT_SCORED,
    TEACHER_GIVEN,
    TEACHER_RUN,
    TEACHER_TRIAGE,
    assign_to_training,
    is_model_labelled,
    is_unscorable,
)
from curbside.datasets.split import MIN_GROUPS_PER_CLASS, NEEDS_SPLIT, split_photos, with_folds
from curbside.errors import DatasetError
from curbside.formatting import abbreviate_list, pluralise
from curbside.settings import Settings
from curbside.sources.duplicates import with_duplicate_ids
from curbside.sources.objects import exclude_unusable_boxes
from curbside.sources.photo_table import (
    IS_USED,
    SCANNED_COLUMNS,
    UNSTORED_SCAN_COLUMNS,
    column_types,
    concat_photo_tables,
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
    given_splits = list_given_splits(draft.files.collect().filter(IS_USED))
    shares = [share / sum(settings.shares) for share in settings.shares]
    return fingerprint(draft.label, settings.group, list(settings.stratify), shares, given_splits, bool(settings.folds))


def find_draft_duplicates(draft: DatasetDraft, scanned: pl.DataFrame) -> DatasetDraft:
    """Return the draft with `scanned`, which is its table after the scan, and with the duplicate id `duplicate_id`."""
    return _without_training_set_in_test(draft, with_duplicate_ids(exclude_unusable_boxes(scanned)))


def _without_training_set_in_test(draft: DatasetDraft, files: pl.DataFrame) -> DatasetDraft:
    """Return the draft with `files`. If the test source contains the training set, that leaves the test split."""
    external = pl.col("from_test_source")
    training_ids = files.filter(IS_USED, ~external)["duplicate_id"].unique()
    test_ids = files.filter(IS_USED, external)["duplicate_id"].unique()
    if test_ids.is_empty() or training_ids.is_in(test_ids.implode()).sum() < _MIN_SHARE_INSIDE_TEST * len(training_ids):
        return replace(draft, files=files.lazy())
    files = files.filter(~(external & pl.col("path").is_in(files.filter(~external)["path"].implode())))
    files = exclude(files, external & pl.col("duplicate_id").is_in(training_ids.implode()), ALSO_IN_TRAINING)
    if files.filter(IS_USED, external).is_empty():
        files = files.with_columns(given_split=pl.when(~external).then("given_split"), from_test_source=False)
        note = "The test set is the same as the training set, so the photos are split once instead."
    else:
        note = "The test source holds the training set too. Only its other photos are scored."
    return replace(draft, files=files.lazy(), notes=[*draft.notes, note])


def split_dataset(
    draft: DatasetDraft, placements: pl.DataFrame, settings: Settings, triage_task: bool = False
) -> Dataset:
    """Split a draft that has been through `find_draft_duplicates`, and return the dataset.

    `placements` has the `content` and `split` of photos that earlier runs assigned, and those stay where they are.
    `triage_task` says that triage's network can predict these classes, and so can relabel model-labelled photos.
    """
    files = exclude(
        draft.files.collect(),
        pl.lit(groups.find_placeholders(draft.files.collect(), draft.grouping)),
        groups.PLACEHOLDER,
    )
    require_photos(files)
    candidates = _prepare_for_split(files, draft.grouping, placements)
    photos = _split_trusted_photos(candidates, settings)
    if photos is None:
        photos, training_only = split_photos(candidates, settings), candidates.clear()
    else:
        training_only = _select_training_only(candidates, settings, triage_task)
    classes = _training_classes(photos, training_only, draft.label)
    test_labels = photos.filter(IS_USED, given_split="test")["label"].unique().sort()
    if not settings.folds and len(test_labels) and not test_labels.is_in(classes).any():
        raise DatasetError(
            f"No photo can be scored: the labels of your test split ({abbreviate_list(test_labels.to_list(), 5)}) "
            f"aren't among the training classes ({abbreviate_list(classes, 5)}). Give both the same class names. "
            "If the test labels are only stand-ins, remove them, and a test split is taken from the training photos."
        )
    photos = exclude(photos, ~pl.col("label").is_in(classes), UNLEARNED_CLASS)
    photos = with_folds(photos.with_columns(split=pl.when(IS_USED).then("split")), settings)
    if not settings.folds and photos.filter(IS_USED, split="test").is_empty():
        raise DatasetError(
            f"No photo can be scored. Each class needs {MIN_GROUPS_PER_CLASS} groups, and {len(classes):,} classes "
            f"share {pluralise(photos['split_unit'].n_unique(), 'group')}, "
            f"which come from {draft.grouping.description}. "
            "Add photos, cross-validate with --folds, or choose other groups with --group FIELD or --group none."
        )
    files = concat_photo_tables(photos, assign_to_training(training_only, photos), files.filter(~IS_USED))
    return Dataset(
        files.drop("newly_scanned", "placed").lazy(),
        classes,
        draft.label,
        draft.grouping.description,
        list(draft.notes),
    )


def preview_split(draft: DatasetDraft, settings: Settings) -> Dataset:
    """Split a draft that hasn't been scanned, as if no photo were a duplicate of another."""
    unknown = {name: pl.lit(None, column.dtype) for name, column in (SCANNED_COLUMNS | UNSTORED_SCAN_COLUMNS).items()}
    files = (
        draft.files.collect()
        .with_columns(**unknown)
        .with_columns(content="path", duplicate_id=pl.col("path").rank("dense"))
    )
    placements = pl.DataFrame(schema=column_types(["content", "split"]))
    return split_dataset(_without_training_set_in_test(draft, files), placements, settings)


def _prepare_for_split(files: pl.DataFrame, grouping: Grouping, placements: pl.DataFrame) -> pl.DataFrame:
    """Return the used rows with their units, with `placed` (their split in earlier runs), and with no `teacher`."""
    placed = placements.rename({"split": "placed"})
    photos = files.filter(IS_USED).join(placed, on="content", how="left", maintain_order="left")
    return groups.with_split_units(photos, grouping).with_columns(teacher=pl.lit(None, pl.String))


def _split_trusted_photos(photos: pl.DataFrame, settings: Settings) -> pl.DataFrame | None:
    """Split only the photos with trusted labels, or return None if all the photos are to be split together.

    They are split together when every label is trusted, and when the trusted ones would leave nothing to score.
    """
    trusted = photos.filter(~is_unscorable(photos))
    if len(trusted) == len(photos):
        return None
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
    teachers = pl.when(is_model_labelled(photos)).then(pl.lit(teacher)).otherwise(pl.lit(TEACHER_GIVEN))
    return exclude(photos.filter(is_unscorable(photos)).with_columns(teacher=teachers), ~NEEDS_SPLIT, NOT_SCORED)


def _training_classes(photos: pl.DataFrame, training_only: pl.DataFrame, field: str) -> list[str]:
    """Return the classes of the training split, given the split `photos` and the training-only ones."""
    trusted, training_only = photos.filter(IS_USED, split="train"), training_only.filter(IS_USED)
    if TEACHER_RUN not in training_only["teacher"]:
        return labels.require_classes(concat_photo_tables(trusted, training_only), field)
    # This run's teacher learns from the trusted labels alone, so it can give no other class.
    if trusted["label"].n_unique() < 2:
        raise DatasetError(
            "The training photos have only model labels, and their model may have learned from the test photos. "
            "If you know that it didn't, add --keep-model-labels. "
            "Otherwise give trusted labels to some training photos."
        )
    return labels.require_classes(trusted, field)


def split_without_required_labels(draft: DatasetDraft, placements: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Return the used photos of a scanned `draft_without_required_labels`, with their `split_unit` and `split`."""
    return split_photos(_prepare_for_split(draft.files.collect(), draft.grouping, placements), settings).filter(IS_USED)

"""The steps from a listed source to a dataset.

1. `draft_dataset` chooses the labels and the grouping from paths and fields, before any photo is decoded.
2. The caller scans the photos, and `find_draft_duplicates` compares them.
3. `split_dataset` finds the units and assigns them to splits.
"""

from dataclasses import dataclass, replace

import polars as pl

from curbside.datasets import groups, labels
from curbside.datasets.dataset import Dataset
from curbside.datasets.model_labels import (
    NOT_SCORED,
    TEACHER_GIVEN,
    TEACHER_RUN,
    TEACHER_TRIAGE,
    assign_to_training,
    is_model_labelled,
    is_unscorable,
)
from curbside.datasets.objects import choose_samples, choose_test_samples
from curbside.datasets.split import MIN_GROUPS_PER_CLASS, NEEDS_SPLIT, split_photos, with_folds
from curbside.errors import DatasetError
from curbside.formatting import abbreviate_list, pluralise
from curbside.names import natural_sort_key
from curbside.settings import Settings
from curbside.sources.duplicates import with_duplicate_ids
from curbside.sources.objects import exclude_unusable_boxes, has_objects
from curbside.sources.photo_table import (
    IS_USED,
    LABELLED_COLUMNS,
    LISTED_COLUMNS,
    SCANNED_COLUMNS,
    UNSTORED_SCAN_COLUMNS,
    Source,
    align_field_names,
    check_columns,
    column_types,
    concat_photo_tables,
    exclude,
    field_column,
    field_names,
    require_photos,
)
from curbside.storage import fingerprint

# These are values of `reason`.
UNLEARNED_CLASS = "its class has no training photos"
ALSO_IN_TRAINING = "the same photo as in the training set"
REPLACED_BY_TEST = "replaced by --test"
_MIN_SHARE_INSIDE_TEST = 0.95  # A test source with this much of the training set is taken to hold all of it.
_MAX_CONFLICTING_SHARE = 0.2  # A test source may give another label to this share of the training photos that it names.


@dataclass(frozen=True)
class DatasetDraft:
    """Labelled photos that haven't been split yet, and the rule for grouping them.

    `files` is a photo table with `LISTED_COLUMNS` and `LABELLED_COLUMNS`. `label` says where the labels came from.
    """

    files: pl.DataFrame
    label: str
    grouping: groups.Grouping
    notes: list[str]

    def __post_init__(self) -> None:
        check_columns(self.files, LISTED_COLUMNS | LABELLED_COLUMNS)

    @property
    def learns_from_boxes(self) -> bool:
        """Whether the samples of the training source are its boxes."""
        return has_objects(self.files.filter(IS_USED, from_test_source=False))

    def class_sizes(self) -> dict[str, int]:
        """Return the number of samples in each class of the training source, in natural order."""
        sizes = dict(self.files.filter(IS_USED, from_test_source=False)["label"].value_counts().iter_rows())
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
    files, label_notes = labels.with_labels(labels.apply_where(source.files, settings), field)
    files, sample_notes = choose_samples(files, field, settings.crop)
    files = labels.exclude_rare_classes(files, settings.min_class_size).with_columns(from_test_source=False)
    photos = files.filter(IS_USED)
    classes = labels.require_classes(files, field)
    grouping = groups.choose_grouping(photos, settings.group)
    notes = [*source.notes, *label_notes, *sample_notes]
    given_splits = _given_splits(photos)
    if given_splits == ["train"]:
        notes += [] if test else ["No held-out photo has a label, so the labelled photos are split afresh."]
    elif given_splits:
        notes.append(f"Your own split ({', '.join(given_splits)}) is kept.")
    if test:
        test_files = labels.apply_where(test.files, settings, skip_missing_fields=True)
        test_files = labels.with_known_labels(test_files, field, None, classes)
        test_files, sample_notes = choose_test_samples(test_files, field, settings.crop, has_objects(photos))
        files = _append_test_files(files, test_files, test.location)
        notes += [*test.notes, *sample_notes]
    return DatasetDraft(files, field, grouping, notes)


def _given_splits(photos: pl.DataFrame) -> list[str]:
    """Return the sorted names of the splits that the user has put any of the photos in."""
    return sorted(photos["given_split"].drop_nulls().unique())


def _append_test_files(files: pl.DataFrame, test_files: pl.DataFrame, test_location: str) -> pl.DataFrame:
    """Append the labelled files of `--test` as the test split, in place of any that the training source has."""
    if test_files["given_split"].eq("test").any():  # The test source has splits itself, and only its test split counts.
        test_files = test_files.filter(pl.col("given_split").fill_null("test") == "test")
    test_files = align_field_names(test_files, files).with_columns(from_test_source=True, given_split=pl.lit("test"))
    files = exclude(files, pl.col("given_split") == "test", REPLACED_BY_TEST)
    _check_shared_files(files.filter(IS_USED), test_files.filter(IS_USED), test_location)
    return concat_photo_tables(files, test_files)


def _check_shared_files(training: pl.DataFrame, test: pl.DataFrame, test_location: str) -> None:
    """Refuse a test table whose rows were matched to training photos that merely have the same names."""
    shared = test.select("path", "label").join(training.group_by("path").agg(training_labels="label"), on="path")
    conflicting = shared.filter(~pl.col("label").is_in(pl.col("training_labels")))
    if len(conflicting) > _MAX_CONFLICTING_SHARE * len(shared):
        path, test_label, training_labels = conflicting.sort("path").row(0)
        raise DatasetError(
            f"{test_location} gives other labels to {pluralise(len(conflicting), 'training photo')}: "
            f"{path} is {training_labels[0]!r} in training and {test_label!r} there. "
            "If the test photos are in another folder, give it with --test-photos."
        )


def split_scheme_id(draft: DatasetDraft, settings: Settings) -> str:
    """Return a hash of the choices that define a split, which don't include the seed.

    Runs that have the same id keep every photo in the split that it was first assigned to.
    """
    given_splits = _given_splits(draft.files.filter(IS_USED))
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
        return replace(draft, files=files)
    files = files.filter(~(external & pl.col("path").is_in(files.filter(~external)["path"].implode())))
    files = exclude(files, external & pl.col("duplicate_id").is_in(training_ids.implode()), ALSO_IN_TRAINING)
    if files.filter(IS_USED, external).is_empty():
        files = files.with_columns(given_split=pl.when(~external).then("given_split"), from_test_source=False)
        note = "The test set is the same as the training set, so the photos are split once instead."
    else:
        note = "The test source holds the training set too. Only its other photos are scored."
    return replace(draft, files=files, notes=[*draft.notes, note])


def split_dataset(
    draft: DatasetDraft, placements: pl.DataFrame, settings: Settings, triage_task: bool = False
) -> Dataset:
    """Split a draft that has been through `find_draft_duplicates`, and return the dataset.

    `placements` has the `content` and `split` of photos that earlier runs assigned, and those stay where they are.
    `triage_task` says that triage's network can predict these classes, and so can relabel model-labelled photos.
    """
    files = exclude(draft.files, pl.lit(groups.find_placeholders(draft.files, draft.grouping)), groups.PLACEHOLDER)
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
        files.drop("newly_scanned", "placed"), classes, draft.label, draft.grouping.description, list(draft.notes)
    )


def preview_split(draft: DatasetDraft, settings: Settings) -> Dataset:
    """Split a draft that hasn't been scanned, as if no photo were a duplicate of another."""
    unknown = {name: pl.lit(None, column.dtype) for name, column in (SCANNED_COLUMNS | UNSTORED_SCAN_COLUMNS).items()}
    files = draft.files.with_columns(**unknown).with_columns(content="path", duplicate_id=pl.col("path").rank("dense"))
    placements = pl.DataFrame(schema=column_types(["content", "split"]))
    return split_dataset(_without_training_set_in_test(draft, files), placements, settings)


def _prepare_for_split(files: pl.DataFrame, grouping: groups.Grouping, placements: pl.DataFrame) -> pl.DataFrame:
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


def draft_without_required_labels(source: Source, settings: Settings) -> DatasetDraft:
    """Draft a dataset in which a photo without a label is kept, with the label "".

    Triage and labelling use this. Any labels that the photos do have guide the grouping and the split.
    """
    field = labels.label_field(source.files, settings.label)
    files = labels.apply_where(source.files, settings)
    require_photos(files)
    if settings.label is None and field == labels.FROM_FOLDERS and field_names(files):
        # The user will choose one of the table's fields as the label, and the folders may well be listings.
        files = files.with_columns(label=pl.lit(""), from_test_source=False)
    else:
        labelled, _ = labels.with_labels(files, field)
        files = files.with_columns(label=labelled["label"].fill_null(""), from_test_source=False)
    return DatasetDraft(files, field, groups.choose_grouping(files.filter(IS_USED), settings.group), list(source.notes))


def split_without_required_labels(draft: DatasetDraft, placements: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Return the used photos of a scanned `draft_without_required_labels`, with their `split_unit` and `split`."""
    return split_photos(_prepare_for_split(draft.files, draft.grouping, placements), settings).filter(IS_USED)

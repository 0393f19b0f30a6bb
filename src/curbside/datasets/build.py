"""From listed files to a dataset, in two steps: what their names tell, and what their pictures tell."""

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
from curbside.datasets.split import MIN_GROUPS_PER_CLASS, NEEDS_SPLIT, split_photos, with_folds
from curbside.errors import DatasetError
from curbside.formatting import abbreviate_list, pluralise
from curbside.names import match_field, natural_sort_key
from curbside.settings import Settings
from curbside.sources.duplicates import with_duplicate_ids
from curbside.sources.photo_table import (
    FIELD_PREFIX,
    IS_USED,
    Source,
    concat_photo_tables,
    exclude,
    field_column,
    field_names,
    require_photos,
)
from curbside.storage import fingerprint

UNLEARNED_CLASS = "its class has no training photos"
ALSO_IN_TRAINING = "the same photo as in the training set"
REPLACED_BY_TEST = "replaced by --test"
_SHARE_INSIDE_TEST = 0.95  # A test source with this much of the training set is taken to hold all of it.
_MOST_DISAGREEMENT = 0.2


@dataclass(frozen=True)
class DatasetDraft:
    """Labelled photos and the way to group them, known before any is opened."""

    files: pl.DataFrame
    label: str
    grouping: groups.Grouping
    notes: list[str]

    def class_sizes(self) -> dict[str, int]:
        sizes = dict(self.files.filter(IS_USED, external=False)["label"].value_counts().iter_rows())
        return {name: sizes[name] for name in sorted(sizes, key=natural_sort_key)}

    def named_groups(self) -> int | None:
        if not self.grouping.keys:
            return None
        return int(
            self.files.filter(IS_USED, external=False).select(self.grouping.keys[0].drop_nulls().n_unique()).item()
        )

    def choices(self) -> list[str]:
        sizes = self.class_sizes()
        return [
            f"Labels come from {labels.describe(self.label)}: "
            f"{pluralise(sum(sizes.values()), 'photo')} in {pluralise(len(sizes), 'class')} ({abbreviate_list(list(sizes), 5)}).",
            f"Groups come from {self.grouping.description}.",
        ]


def draft_dataset(source: Source, test: Source | None, settings: Settings) -> DatasetDraft:
    label = labels.label_field(source.files, settings.label)
    for name in settings.stratify:
        field_column(source.files, name, "--stratify")
    require_photos(source.files)
    files, notes = labels.with_labels(labels.apply_where(source.files, settings), label)
    files = labels.without_rare_classes(files, settings.min_class_size).with_columns(external=False)
    classes = labels.classes_of(files.filter(IS_USED), label)
    grouping = groups.choose_grouping(files.filter(IS_USED), settings.group)
    notes = [*source.notes, *notes]
    if sides := files.filter(IS_USED)["given_split"].drop_nulls().unique().sort().to_list():
        notes.append(f"Your own split ({', '.join(sides)}) is kept.")
    if test:
        held = labels.with_known_labels(labels.apply_where(test.files, settings, lenient=True), label, None, classes)
        spelled_alike = {
            FIELD_PREFIX + name: FIELD_PREFIX + own
            for name in field_names(held)
            if (own := match_field(name, field_names(files)))
        }
        if held["given_split"].eq("test").any():  # The source has a split of its own, and only its test side counts.
            held = held.filter(pl.col("given_split").fill_null("test") == "test")
        held = held.rename(spelled_alike).with_columns(external=True, given_split=pl.lit("test"))
        files = exclude(files, pl.col("given_split") == "test", REPLACED_BY_TEST)
        _check_shared_files(files.filter(IS_USED), held.filter(IS_USED), test.location)
        files = concat_photo_tables(files, held)
        notes += test.notes
    return DatasetDraft(files, label, grouping, notes)


def _check_shared_files(training: pl.DataFrame, test: pl.DataFrame, origin: str) -> None:
    """Refuse a test table whose rows were matched to training photos that merely have the same names."""
    shared = test.select("path", "label").join(training.select("path", training_label="label"), on="path")
    if len(differing := shared.filter(pl.col("label") != pl.col("training_label"))) > _MOST_DISAGREEMENT * len(shared):
        path, test_label, training_label = differing.sort("path").row(0)
        raise DatasetError(
            f"{origin} gives other labels to {pluralise(len(differing), 'training photo')}: {path} is {training_label!r} "
            f"in training and {test_label!r} there. "
            "If the test photos are in another folder, give it with --test-photos."
        )


def split_scheme_id(draft: DatasetDraft, settings: Settings) -> str:
    """Names a way of splitting. Runs that share one keep every photo where it was first placed, whatever the seed."""
    sides = sorted(draft.files.filter(IS_USED)["given_split"].drop_nulls().unique())
    shares = [share / sum(settings.shares) for share in settings.shares]
    return fingerprint(draft.label, settings.group, list(settings.stratify), shares, sides, bool(settings.folds))


def find_draft_duplicates(draft: DatasetDraft, scanned: pl.DataFrame) -> DatasetDraft:
    """Find the copies among scanned files, and notice a test source that holds the training set."""
    files = with_duplicate_ids(scanned)
    training, test = (files.filter(IS_USED, external=side)["picture"].unique() for side in (False, True))
    if test.is_empty() or training.is_in(test.implode()).sum() < _SHARE_INSIDE_TEST * len(training):
        return replace(draft, files=files)
    external, training_paths = pl.col("external"), files.filter(external=False)["path"]
    files = files.filter(~(external & pl.col("path").is_in(training_paths.implode())))
    files = exclude(files, external & pl.col("picture").is_in(training.implode()), ALSO_IN_TRAINING)
    if files.filter(IS_USED, external).is_empty():
        files = files.with_columns(given_split=pl.when(~external).then("given_split"), external=False)
        note = "The test set is the same as the training set, so the photos are split once instead."
    else:
        note = "The test source holds the training set too. Only its other photos are scored."
    return replace(draft, files=files, notes=[*draft.notes, note])


def split_dataset(
    draft: DatasetDraft, placements: pl.DataFrame, settings: Settings, triage_task: bool = False
) -> Dataset:
    """Split the photos. `triage_task` says that the classes are ones that triage's network can give."""
    files = exclude(draft.files, pl.lit(groups.find_placeholders(draft.files, draft.grouping)), groups.PLACEHOLDER)
    require_photos(files)
    photos = _with_units_and_placements(files.filter(IS_USED), draft.grouping, placements)
    if (trusted := _split_trusted(photos, settings)) is None:
        photos, model_labelled = split_photos(photos, settings), photos.clear()
    else:
        teacher = TEACHER_GIVEN if settings.keep_model_labels else TEACHER_TRIAGE if triage_task else TEACHER_RUN
        teachers = pl.when(is_model_labelled(photos)).then(pl.lit(teacher)).otherwise(pl.lit(TEACHER_GIVEN))
        photos, model_labelled = trusted, photos.filter(is_unscorable(photos)).with_columns(teacher=teachers)
        model_labelled = exclude(model_labelled, ~NEEDS_SPLIT, NOT_SCORED)
    classes = _classes(photos, model_labelled, draft.label)
    photos = exclude(photos, ~pl.col("label").is_in(classes), UNLEARNED_CLASS)
    photos = with_folds(photos.with_columns(split=pl.when(IS_USED).then("split")), settings)
    if not settings.folds and photos.filter(IS_USED, split="test").is_empty():
        raise DatasetError(
            f"No photo can be scored. Each class needs {MIN_GROUPS_PER_CLASS} groups, and {len(classes):,} classes share "
            f"{pluralise(photos['unit'].n_unique(), 'group')}, which come from {draft.grouping.description}. "
            "Add photos, cross-validate with --folds, or choose other groups with --group FIELD or --group none."
        )
    files = concat_photo_tables(photos, assign_to_training(model_labelled, photos), files.filter(~IS_USED)).drop(
        "fresh", "placed"
    )
    return Dataset(files, classes, draft.label, draft.grouping.description, list(draft.notes))


def _split_trusted(photos: pl.DataFrame, settings: Settings) -> pl.DataFrame | None:
    """Split the trusted photos alone, or return None if all the photos are to be split together.

    That is so when every label is trusted, and when the trusted ones would leave nothing to score.
    """
    trusted = photos.filter(~is_unscorable(photos))
    if len(trusted) == len(photos):
        return None
    if photos["given_split"].eq("test").any():
        if not trusted["given_split"].eq("test").any():
            return None
        nothing_to_deal = trusted.filter(NEEDS_SPLIT).is_empty()
        return trusted.with_columns(split="given_split") if nothing_to_deal else split_photos(trusted, settings)
    if trusted["label"].n_unique() < 2 or trusted.filter(NEEDS_SPLIT).is_empty():
        return None
    split = split_photos(trusted, settings)
    return split if settings.folds or split["split"].eq("test").any() else None


def _classes(split: pl.DataFrame, model_labelled: pl.DataFrame, label: str) -> list[str]:
    """Those of the training side. A teacher of the run's own can give no class that it didn't learn."""
    trusted, model_labelled = split.filter(IS_USED, split="train"), model_labelled.filter(IS_USED)
    if TEACHER_RUN not in model_labelled["teacher"]:
        return labels.classes_of(concat_photo_tables(trusted, model_labelled), label)
    if trusted["label"].n_unique() < 2:
        raise DatasetError(
            "The training photos have only model labels, and their model may have learned from the test photos. "
            "If you know that it didn't, add --keep-model-labels. "
            "Otherwise give trusted labels to some training photos."
        )
    return labels.classes_of(trusted, label)


def draft_without_required_labels(source: Source, settings: Settings) -> DatasetDraft:
    """For photos that needn't have labels: any that they do have guide the groups and the split."""
    field = labels.label_field(source.files, settings.label)
    files = labels.apply_where(source.files, settings)
    require_photos(files)
    # With a table, the label will be one of its fields, and the folders may well be listings.
    undecided = settings.label is None and field == labels.FROM_FOLDERS and field_names(files)
    label = pl.lit("") if undecided else labels.with_labels(files, field)[0]["label"].fill_null("")
    files = files.with_columns(label=label, external=False)
    return DatasetDraft(files, field, groups.choose_grouping(files.filter(IS_USED), settings.group), list(source.notes))


def split_without_required_labels(draft: DatasetDraft, placements: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """The used photos of a `draft_without_required_labels` with their `unit` and `split`."""
    photos = _with_units_and_placements(draft.files.filter(IS_USED), draft.grouping, placements)
    return split_photos(photos, settings).filter(IS_USED)


def _with_units_and_placements(
    photos: pl.DataFrame, grouping: groups.Grouping, placements: pl.DataFrame
) -> pl.DataFrame:
    photos = photos.join(placements.rename({"split": "placed"}), on="content", how="left", maintain_order="left")
    return groups.with_split_units(photos, grouping).with_columns(teacher=pl.lit(None, pl.String))

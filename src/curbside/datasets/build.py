"""From listed files to a dataset, in two steps: what their names tell, and what their pictures tell."""

from dataclasses import dataclass, replace

import polars as pl

from curbside.datasets import groups, labels
from curbside.datasets.dataset import Dataset
from curbside.datasets.split import FEWEST_GROUPS, split_photos, with_folds
from curbside.errors import DatasetError
from curbside.ingest.copies import with_copies
from curbside.ingest.source import FIELD, USED, Source, complete, field_column, field_names, left_out, require_photos
from curbside.names import match_field, natural_order
from curbside.progress import count, some
from curbside.settings import Settings
from curbside.storage import fingerprint

UNLEARNED_CLASS = "its class has no training photos"


@dataclass(frozen=True)
class Draft:
    """Labelled photos and the way to group them, known before any is opened."""

    files: pl.DataFrame
    label: str
    grouping: groups.Grouping
    notes: list[str]

    def class_sizes(self) -> dict[str, int]:
        sizes = dict(self.files.filter(USED, external=False)["label"].value_counts().iter_rows())
        return {name: sizes[name] for name in sorted(sizes, key=natural_order)}

    def named_groups(self) -> int | None:
        if not self.grouping.keys:
            return None
        return int(self.files.filter(USED, external=False).select(self.grouping.keys[0].drop_nulls().n_unique()).item())

    def choices(self) -> list[str]:
        sizes = self.class_sizes()
        return [
            f"Labels come from {labels.describe(self.label)}: "
            f"{count(sum(sizes.values()), 'photo')} in {count(len(sizes), 'class')} ({some(list(sizes), 5)}).",
            f"Groups come from {self.grouping.description}.",
        ]


def draft_dataset(source: Source, test: Source | None, settings: Settings) -> Draft:
    label = labels.label_field(source.files, settings.label)
    for name in settings.stratify:
        field_column(source.files, name, "--stratify")
    require_photos(source.files)
    files, notes = labels.with_labels(labels.filtered(source.files, settings), label)
    files = labels.without_rare_classes(files, settings.min_class_size).with_columns(external=False)
    classes = labels.classes_of(files.filter(USED), label)
    grouping = groups.choose_grouping(files.filter(USED), settings.group)
    notes = [*source.notes, *notes]
    if sides := files.filter(USED)["given_split"].drop_nulls().unique().sort().to_list():
        notes.append(f"Your own split ({', '.join(sides)}) is kept.")
    if test:
        held = labels.with_known_labels(labels.filtered(test.files, settings, lenient=True), label, None, classes)
        spelled_alike = {
            FIELD + name: FIELD + own for name in field_names(held) if (own := match_field(name, field_names(files)))
        }
        held = held.rename(spelled_alike).with_columns(external=True, given_split=pl.lit("test"))
        files = complete(left_out(files, pl.col("given_split") == "test", "replaced by --test"), held)
        notes += test.notes
    return Draft(files, label, grouping, notes)


def scheme_of(draft: Draft, settings: Settings) -> str:
    """Names a way of splitting. Runs that share one keep every photo where it was first placed, whatever the seed."""
    sides = sorted(draft.files.filter(USED)["given_split"].drop_nulls().unique())
    shares = [share / sum(settings.shares) for share in settings.shares]
    return fingerprint(draft.label, settings.group, list(settings.stratify), shares, sides, bool(settings.folds))


def with_pictures_compared(draft: Draft, scanned: pl.DataFrame) -> Draft:
    """Find the copies among scanned files, and notice a test set that is the training set again."""
    files = with_copies(scanned)
    own, held = (set(files.filter(USED, external=side)["picture"]) for side in (False, True))
    if not held or len(own & held) < 0.95 * len(own):
        return replace(draft, files=files)
    files = files.filter(~(pl.col("external") & pl.col("path").is_in(files.filter(external=False)["path"].implode())))
    files = left_out(
        files, pl.col("external") & pl.col("picture").is_in(list(own)), "the same photo as in the training set"
    )
    files = files.with_columns(given_split=pl.when(~pl.col("external")).then("given_split"), external=False)
    note = "The test set is the same as the training set, so the photos are split once instead."
    return replace(draft, files=files, notes=[*draft.notes, note])


def freeze(draft: Draft, placements: pl.DataFrame, settings: Settings) -> Dataset:
    files = left_out(draft.files, pl.lit(groups.recurring(draft.files, draft.grouping)), groups.PLACEHOLDER)
    require_photos(files)
    photos = _split(files.filter(USED), draft.grouping, placements, settings)
    photos, notes = labels.without_scored_model_labels(photos, bool(settings.folds))
    classes = labels.classes_of(photos.filter(USED, split="train"), draft.label)
    photos = left_out(photos, ~pl.col("label").is_in(classes), UNLEARNED_CLASS)
    photos = with_folds(photos.with_columns(split=pl.when(USED).then("split")), settings)
    if not settings.folds and photos.filter(USED, split="test").is_empty():
        raise DatasetError(
            f"No photo can be scored. Each class needs {FEWEST_GROUPS} groups, and {len(classes):,} classes share "
            f"{count(photos['unit'].n_unique(), 'group')}, which come from {draft.grouping.description}. "
            "Add photos, cross-validate with --folds, or choose other groups with --group FIELD or --group none."
        )
    files = complete(photos, files.filter(~USED)).drop("fresh")
    return Dataset(files, classes, draft.label, draft.grouping.description, [*draft.notes, *notes])


def loose_draft(source: Source, settings: Settings) -> Draft:
    """For photos that needn't have labels: any that they do have guide the groups and the split."""
    field = labels.label_field(source.files, settings.label)
    files = labels.filtered(source.files, settings)
    require_photos(files)
    # With a table, the label will be one of its fields, and the folders may well be listings.
    undecided = settings.label is None and field == labels.FROM_FOLDERS and field_names(files)
    label = pl.lit("") if undecided else labels.with_labels(files, field)[0]["label"].fill_null("")
    files = files.with_columns(label=label, external=False)
    return Draft(files, field, groups.choose_grouping(files.filter(USED), settings.group), list(source.notes))


def split_loosely(draft: Draft, placements: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """The used photos of a `loose_draft` with their `unit` and `split`."""
    return _split(draft.files.filter(USED), draft.grouping, placements, settings).filter(USED)


def _split(
    photos: pl.DataFrame, grouping: groups.Grouping, placements: pl.DataFrame, settings: Settings
) -> pl.DataFrame:
    photos = photos.join(placements.rename({"split": "placed"}), on="content", how="left", maintain_order="left")
    return split_photos(groups.with_units(photos, grouping), settings).drop("placed")

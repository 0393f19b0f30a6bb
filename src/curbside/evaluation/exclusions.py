"""Counts the photos that were excluded from scoring or from training, so that a score can state them."""

from collections.abc import Mapping

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.datasets.draft import REPLACED_BY_TEST
from curbside.datasets.labels import NO_VALUE
from curbside.datasets.model_labels import IS_TRAINING_ONLY, NOT_SCORED
from curbside.datasets.objects import NO_OBJECT
from curbside.datasets.split import DUPLICATE_OF_HELD_OUT, GROUPED_WITH_HELD_OUT
from curbside.listings.training_filter import REMOVED_BY_TRIAGE
from curbside.out_of_core.queries import count_values, has_rows
from curbside.sources.folders import NO_PHOTO_REASONS
from curbside.sources.join import ROW_WITHOUT_PHOTO
from curbside.sources.photo_table import IS_USED
from curbside.sources.scan import MOVED

# A file that is excluded for one of these reasons could never have been a test photo: it isn't a photo, it shows no
# object, it belongs to the training split, or it is counted under another path.
_NEVER_SCORABLE = (
    *NO_PHOTO_REASONS,
    ROW_WITHOUT_PHOTO,
    MOVED,
    NO_OBJECT,
    REPLACED_BY_TEST,
    REMOVED_BY_TRIAGE,
    DUPLICATE_OF_HELD_OUT,
    GROUPED_WITH_HELD_OUT,
)


def count_unscored_photos(dataset: Dataset, cross_validated: bool = False) -> Mapping[str, int]:
    """Count the photos that could have been scored but weren't, by reason, with the commonest reason first.

    If the user chose the test set, only its photos count. Otherwise every photo that was excluded before the split
    counts, because any of them could have been assigned to the test split.
    """
    files = dataset.files
    if has_rows(dataset.photos("train")):
        if not cross_validated and has_rows(dataset.photos("test").filter(given_split="test")):
            files = files.filter(given_split="test")
        else:  # A photo with no label was never a candidate for any split.
            files = files.filter(~pl.col("reason").str.starts_with(NO_VALUE).fill_null(False))
    reason = pl.col("reason").str.split(": ").list.first()  # Any detail follows a colon.
    is_unscored = ~reason.is_in(_NEVER_SCORABLE) & (~IS_TRAINING_ONLY | (reason == NOT_SCORED))
    reasons = [files.filter(~IS_USED, is_unscored).select(reason)]
    if cross_validated:
        without_fold = dataset.photos().filter(~IS_TRAINING_ONLY, pl.col("fold").is_null())
        reasons.append(without_fold.with_columns(reason=pl.lit("no value for --folds")).select("reason"))
    return count_values(pl.concat(reasons), "reason")


def count_removed_by_triage(dataset: Dataset) -> dict[str, int]:
    """Count the photos that triage kept out of training, by class, with the largest count first."""
    return count_values(dataset.files.filter(pl.col("reason").str.starts_with(REMOVED_BY_TRIAGE)), "label")

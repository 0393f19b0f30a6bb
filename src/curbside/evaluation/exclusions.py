"""The photos that a score leaves out, which are stated beside it."""

from collections.abc import Mapping

import polars as pl

from curbside.datasets.build import REPLACED_BY_TEST
from curbside.datasets.dataset import Dataset
from curbside.datasets.labels import NO_VALUE
from curbside.datasets.model_labels import IS_TRAINING_ONLY, NOT_SCORED
from curbside.datasets.split import COPIES_HELD_OUT, GROUPED_WITH_HELD_OUT
from curbside.listings.training_filter import REMOVED_BY_TRIAGE
from curbside.sources.folders import NO_PHOTO_REASONS
from curbside.sources.join import ROW_WITHOUT_PHOTO
from curbside.sources.photo_table import IS_USED
from curbside.sources.scan import MOVED

# These reasons apply to what is no photo, or to a photo that is on the training side or is counted under another path.
_NEVER_SCORABLE = (
    *NO_PHOTO_REASONS,
    ROW_WITHOUT_PHOTO,
    MOVED,
    REPLACED_BY_TEST,
    REMOVED_BY_TRIAGE,
    COPIES_HELD_OUT,
    GROUPED_WITH_HELD_OUT,
)


def count_unscored_photos(dataset: Dataset, cross_validated: bool = False) -> Mapping[str, int]:
    """How many photos might have been scored and weren't, for each reason, the commonest first.

    Where the user chose the test set, these are its photos. Otherwise they include all that were left out before
    the split, since any of those could have been dealt to the test side.
    """
    files, test = dataset.files, dataset.photos("test")
    if not cross_validated and len(dataset.photos("train")) and test["given_split"].eq("test").any():
        files = files.filter(given_split="test")
    elif len(dataset.photos("train")):  # A photo with no label was never offered for the split.
        files = files.filter(~pl.col("reason").str.starts_with(NO_VALUE).fill_null(False))
    kind = pl.col("reason").str.split(": ").list.first()
    unscored = ~IS_USED & ~kind.is_in(_NEVER_SCORABLE) & (~IS_TRAINING_ONLY | (kind == NOT_SCORED))
    reasons = files.filter(unscored).select(kind)
    if cross_validated:
        in_no_fold = dataset.photos().filter(~IS_TRAINING_ONLY, pl.col("fold").is_null())
        reasons = pl.concat(
            [reasons, pl.DataFrame({"reason": ["no value for --folds"] * len(in_no_fold)}, reasons.schema)]
        )
    return dict(reasons["reason"].value_counts().sort("count", "reason", descending=[True, False]).iter_rows())

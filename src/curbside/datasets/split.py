"""Assignment of photos to the training, validation and test splits and to folds, and the check for leaks.

The functions here take the rows of a split table, which `split_table` describes.
"""

from collections.abc import Collection

import numpy as np
import polars as pl

from curbside.datasets.allocation import UNASSIGNED, allocate
from curbside.errors import DatasetError
from curbside.formatting import pluralise
from curbside.out_of_core.queries import count_distinct, distinct_values, has_rows
from curbside.settings import SPLITS, Settings
from curbside.sources.photo_table import IS_USED, exclude, field_column

MIN_GROUPS_PER_CLASS = 3  # A class needs a group in each of the three splits.
# These are values of `reason`.
DUPLICATE_OF_HELD_OUT = "a copy of a held-out photo"
GROUPED_WITH_HELD_OUT = "in one group with a held-out photo"
# This is true for the rows whose split Curbside chooses, which are all but those that the user has held out.
NEEDS_SPLIT = pl.col("given_split").fill_null("train") == "train"
# This is true for a unit that the user's folders or column put in two splits. Such a leak is reported, not repaired.
_IS_DIVIDED_BY_USER = (
    pl.col("given_split").filter(IS_USED & ~pl.col("from_test_source")).drop_nulls().n_unique().over("split_unit") > 1
)
_PRIORITY = {"train": 0, "validation": 1, "test": 2}  # Of related photos in two splits, the lower are excluded.


def split_photos(photos: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Add `split` to labelled photos, and exclude those that would leak a held-out photo into a lower split.

    The photos need `duplicate_id`, `original_id`, `split_unit` and `placed`, which is their split in earlier runs, or
    null. The user's `given_split` is kept, then `placed` is kept, and the remaining units are assigned by
    `settings.shares`.
    """
    photos = _exclude_leaks(photos.with_columns(split=pl.coalesce("given_split", "placed")))
    _require_training_photos(photos)
    provided = set(distinct_values(photos.lazy().filter(IS_USED), "given_split"))
    if settings.folds:
        provided.add("test")  # The folds take the place of a test split.
    shares = _shares_without(provided, settings)
    if any(shares[1:]):
        # A held-out split that the user didn't provide is taken from what they call the training split.
        photos = photos.with_columns(split=pl.when(given_split="train").then("placed").otherwise("split"))
    assigned = assign_splits(photos.filter(IS_USED, NEEDS_SPLIT), shares, settings)
    photos = photos.with_columns(split=pl.when(IS_USED).then(pl.coalesce("split", assigned)))
    photos = _exclude_leaks(photos)
    check_split(photos.filter(IS_USED))
    return photos.with_columns(split=pl.when(IS_USED).then("split"))


def _require_training_photos(photos: pl.DataFrame) -> None:
    """Raise an error that says why, if every photo is held out or has been excluded as a leak."""
    if has_rows(photos.lazy().filter(IS_USED, NEEDS_SPLIT)):
        return
    if photos.filter(NEEDS_SPLIT).is_empty():
        splits = " or ".join(sorted(photos["given_split"].unique()))
        raise DatasetError(
            f"No photo is labelled for training: every labelled photo is in your {splits} split. "
            "Add training photos with labels, or choose labels that they have with --label."
        )
    advice = "Leave out --test" if photos["from_test_source"].any() else "Remove your own split"
    raise DatasetError(
        "Nothing is left to train on: every photo is a duplicate of a held-out photo, or in one group with one. "
        f"{advice} to split the photos afresh."
    )


def assign_splits(photos: pl.DataFrame, shares: list[float], settings: Settings) -> pl.Expr:
    """Assign the photos' units to splits, and return an expression for the split of any row's unit, or null.

    `shares` follows the order of `SPLITS`. A unit keeps any `split` that its photos have already. One that holds a
    class with too few groups goes to training.
    """
    photos = photos.with_columns(is_rare=pl.col("split_unit").n_unique().over("label") < MIN_GROUPS_PER_CLASS)
    existing = (
        pl.col("split").replace_strict(SPLITS, range(3), default=None, return_dtype=pl.Int8).max().over("split_unit")
    )
    default = pl.when(pl.col("is_rare").any().over("split_unit")).then(SPLITS.index("train")).otherwise(UNASSIGNED)
    indexed = _with_indices(photos, settings).with_columns(split_index=pl.coalesce(existing, default))
    units = indexed.unique("unit_index").sort("unit_index")
    unit_indices, strata, classes = (indexed[name].to_numpy() for name in ("unit_index", "stratum", "class_index"))
    assignments = allocate(unit_indices, strata, units["split_index"].to_numpy(), shares, settings.seed, classes)
    return _value_of_unit(units["split_unit"], pl.Series(SPLITS, dtype=pl.Categorical).gather(assignments))


def with_folds(photos: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Add `fold` to the used photos outside the test split: a number from 1, or the value of the `--folds` field."""
    if settings.folds is None:
        return photos.with_columns(fold=pl.lit(None, pl.String))
    needs_fold = IS_USED & (pl.col("split") != "test")
    if isinstance(settings.folds, str):
        photos = photos.with_columns(fold=pl.when(needs_fold).then(field_column(photos, settings.folds, "--folds")))
        fold_count = photos["fold"].drop_nulls().n_unique()
        if not 2 <= fold_count <= 100:
            raise DatasetError(
                f"--folds {settings.folds} has {pluralise(fold_count, 'value')}; it needs from 2 to 100."
            )
        return photos
    indexed = _with_indices(photos.filter(needs_fold), settings)
    units = indexed.unique("unit_index").sort("unit_index")
    if len(units) < settings.folds:
        raise DatasetError(f"--folds {settings.folds} needs that many groups, and there are {len(units)}.")
    unit_indices, strata = indexed["unit_index"].to_numpy(), indexed["stratum"].to_numpy()
    folds = allocate(unit_indices, strata, np.full(len(units), UNASSIGNED), [1] * settings.folds, settings.seed)
    fold = _value_of_unit(units["split_unit"], pl.Series(folds + 1).cast(pl.String).cast(pl.Categorical))
    return photos.with_columns(fold=pl.when(needs_fold).then(fold))


def fold_split(photos: pl.DataFrame, fold: str, settings: Settings) -> pl.DataFrame:
    """Return the photos for one round of cross-validation, with `fold` as the test split.

    The photos that are unrelated to that fold are divided into training and validation, and the others are dropped.
    """
    photos = photos.filter(pl.col("split") != "test").with_columns(split=pl.when(fold=fold).then(pl.lit("test")))
    test = photos.filter(split="test")
    unrelated = photos.join(test, on="split_unit", how="anti", maintain_order="left")
    unrelated = unrelated.join(test, on="original_id", how="anti", maintain_order="left")
    if unrelated["label"].n_unique() < 2:
        raise DatasetError(
            f"Without fold {fold} and the groups that reach into it, under two classes are left to learn. "
            "Use other --folds."
        )
    assigned = assign_splits(unrelated, _shares_without({"test"}, settings), settings)
    return pl.concat([unrelated.with_columns(split=assigned), test], how="vertical_relaxed")


def _value_of_unit(units: pl.Series, values: pl.Series) -> pl.Expr:
    """Return an expression for the value that goes with each row's `split_unit`, or null if it isn't among `units`."""
    return pl.col("split_unit").replace_strict(units, values, default=None, return_dtype=values.dtype)


def _shares_without(provided: Collection[str], settings: Settings) -> list[float]:
    """Return the share of each split, after moving to training the shares of held-out splits that are `provided`."""
    held_out = [0 if name in provided else share for name, share in zip(SPLITS[1:], settings.shares[1:], strict=True)]
    return [sum(settings.shares) - sum(held_out), *held_out]


def _with_indices(photos: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Add `unit_index`, `stratum` and `class_index`, each numbered from 0 as `allocate` needs.

    They depend only on contents and labels, so that renaming or reordering files changes no split.
    """
    fields = dict.fromkeys(field_column(photos, name, "--stratify") for name in settings.stratify)
    stratum_columns = ["label", *fields]
    # Only the distinct strata are given a name, which spares a string for each photo.
    stratum_name = pl.concat_str(pl.col(stratum_columns).cast(pl.String), separator="\x1f", ignore_nulls=True)
    strata = photos.select(stratum_columns).unique()
    strata = strata.with_columns(stratum=stratum_name.rank("dense") - 1, class_index=pl.col("label").rank("dense") - 1)
    indices = photos.select(stratum_columns).join(strata, stratum_columns, nulls_equal=True, maintain_order="left")
    unit_index = pl.col("content").min().over("split_unit").rank("dense") - 1
    return photos.with_columns(indices["stratum"], indices["class_index"], unit_index=unit_index)


def _exclude_leaks(photos: pl.DataFrame) -> pl.DataFrame:
    """Exclude each photo that shares an original or a unit with a photo in a split of higher priority."""
    priority = pl.when(IS_USED).then(pl.col("split").replace_strict(_PRIORITY, default=None, return_dtype=pl.Int8))

    def is_outranked(key: str) -> pl.Expr:
        is_lower = (priority < priority.max().over(key)).fill_null(False)
        # A photo that has no split yet will follow its unit, but it may not join a split that the user has held out.
        given_priority = pl.when(pl.col("given_split").is_not_null()).then(priority).max().over(key)
        return is_lower | (priority.is_null() & (given_priority > 0).fill_null(False))

    # Both conditions are computed first, because an exclusion changes what they depend on.
    photos = photos.with_columns(
        by_original=is_outranked("original_id"), by_unit=is_outranked("split_unit") & ~_IS_DIVIDED_BY_USER
    )
    photos = exclude(photos, pl.col("by_original"), DUPLICATE_OF_HELD_OUT)
    return exclude(photos, pl.col("by_unit"), GROUPED_WITH_HELD_OUT).drop("by_original", "by_unit")


def check_split(photos: pl.DataFrame) -> None:
    """Raise `DatasetError` if duplicates, altered versions or a unit are in more than one split.

    The check is independent of the code that assigns the splits, so that it can catch a fault there.
    """
    for key, checked in (
        ("duplicate_id", photos),
        ("original_id", photos),
        ("split_unit", photos.filter(~_IS_DIVIDED_BY_USER)),
    ):
        if count_distinct(checked, key, "split") > count_distinct(checked, key):
            raise DatasetError(
                "The split leaks: a photo has a duplicate or a photo of its group in another split. "
                "This is a fault in Curbside; please report it."
            )

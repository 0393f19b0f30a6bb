"""The split: which side each photo is on, and the check that nothing is on two."""

import polars as pl

from curbside.datasets.allocation import UNASSIGNED, allocate
from curbside.errors import DatasetError
from curbside.formatting import pluralise
from curbside.settings import SPLITS, Settings
from curbside.sources.photo_table import IS_USED, exclude, field_column

MIN_GROUPS_PER_CLASS = 3  # one to learn from, one to choose with, one to score
COPIES_HELD_OUT = "a copy of a held-out photo"
GROUPED_WITH_HELD_OUT = "in one group with a held-out photo"
NEEDS_SPLIT = pl.col("given_split").fill_null("train") == "train"  # photos whose side isn't the user's choice
_RANK = {"train": 0, "validation": 1, "test": 2}  # where sides meet, the lower gives way


def split_photos(photos: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Fill `split` for photos that have `unit`, `picture`, `given_split`, `placed` and `external`."""
    photos = _without_crossings(photos.with_columns(split=pl.coalesce("given_split", "placed")))
    provided = set(photos.filter(IS_USED)["given_split"].drop_nulls()) | ({"test"} if settings.folds else set())
    shares = _shares_without(provided, settings)
    # What the user calls training still has to give up the sides that they didn't provide.
    movable = pl.col("given_split").eq_missing("train") & pl.lit(any(shares[1:]))
    photos = photos.with_columns(split=pl.when(movable).then(pl.col("placed")).otherwise("split"))
    dealt = assign_splits(photos.filter(IS_USED, NEEDS_SPLIT), shares, settings)
    photos = photos.join(dealt, on="unit", how="left", maintain_order="left")
    photos = photos.with_columns(split=pl.when(IS_USED).then(pl.coalesce("split", "dealt"))).drop("dealt")
    photos = _without_crossings(photos)
    check_split(photos.filter(IS_USED))
    return photos.with_columns(split=pl.when(IS_USED).then("split"))


def assign_splits(photos: pl.DataFrame, shares: list[float], settings: Settings) -> pl.DataFrame:
    """`unit` and `dealt`, its side. A unit with a photo that has a `split` already keeps that."""
    if photos.is_empty():
        raise DatasetError(
            "Nothing is left to train on: every photo is a copy of a test photo, or in one group with one. "
            "Leave out --test to split the photos afresh."
        )
    photos = photos.with_columns(rare=pl.col("unit").n_unique().over("label") < MIN_GROUPS_PER_CLASS)
    scarce = pl.col("rare").any().over("unit")
    side = pl.col("split").replace_strict(SPLITS, range(3), default=None, return_dtype=pl.Int64).max().over("unit")
    numbered = _numbered(photos, settings).with_columns(
        side=pl.coalesce(side, pl.when(scarce).then(0).otherwise(UNASSIGNED))
    )
    units = numbered.unique("number").sort("number")
    numbers, strata, classes = (numbered[name].to_numpy() for name in ("number", "stratum", "class"))
    sides = allocate(numbers, strata, units["side"].to_numpy(), shares, settings.seed, classes)
    return units.select("unit", dealt=pl.Series([SPLITS[side] for side in sides]))


def with_folds(photos: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Add `fold` to the photos outside the test set: a number, or the value of a field."""
    inside = IS_USED & (pl.col("split") != "test")
    if isinstance(settings.folds, str):
        photos = photos.with_columns(fold=pl.when(inside).then(field_column(photos, settings.folds, "--folds")))
        if not 2 <= (found := photos["fold"].drop_nulls().n_unique()) <= 100:
            raise DatasetError(f"--folds {settings.folds} has {pluralise(found, 'value')}; it needs from 2 to 100.")
        return photos
    if settings.folds is None:
        return photos.with_columns(fold=pl.lit(None, pl.String))
    numbered = _numbered(photos.filter(inside), settings)
    units = numbered.unique("number").sort("number").with_columns(side=UNASSIGNED)
    if len(units) < settings.folds:
        raise DatasetError(f"--folds {settings.folds} needs that many groups, and there are {len(units)}.")
    folds = allocate(
        numbered["number"].to_numpy(),
        numbered["stratum"].to_numpy(),
        units["side"].to_numpy(),
        [1] * settings.folds,
        settings.seed,
    )
    photos = photos.join(
        units.select("unit", fold=pl.Series(folds + 1).cast(pl.String)), on="unit", how="left", maintain_order="left"
    )
    return photos.with_columns(fold=pl.when(inside).then("fold"))


def fold_split(photos: pl.DataFrame, fold: str, settings: Settings) -> pl.DataFrame:
    """The photos of one round of cross-validation: the fold as test, and those unrelated to it split afresh."""
    photos = photos.filter(pl.col("split") != "test").with_columns(
        split=pl.when(pl.col("fold") == fold).then(pl.lit("test"))
    )
    held = photos.filter(pl.col("split") == "test")
    rest = photos.join(held, on="unit", how="anti", maintain_order="left")
    rest = rest.join(held, on="original", how="anti", maintain_order="left")
    if rest["label"].n_unique() < 2:
        raise DatasetError(
            f"Without fold {fold} and the groups that reach into it, under two classes are left to learn. "
            "Use other --folds."
        )
    dealt = assign_splits(rest, _shares_without({"test"}, settings), settings)
    rest = rest.join(dealt, on="unit", maintain_order="left").with_columns(split="dealt").drop("dealt")
    return pl.concat([rest, held])


def _shares_without(provided: set[str], settings: Settings) -> list[float]:
    """The share of a side that comes from elsewhere goes to training."""
    held = [0 if side in provided else share for side, share in zip(SPLITS[1:], settings.shares[1:], strict=True)]
    return [sum(settings.shares) - sum(held), *held]


def _numbered(photos: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Numbers that follow from contents and labels, so that renaming or reordering files changes no split."""
    cell = ["label", *(field_column(photos, name, "--stratify") for name in settings.stratify)]
    return photos.with_columns(
        number=pl.col("content").min().over("unit").rank("dense") - 1,
        stratum=pl.concat_str(cell, separator="\x1f", ignore_nulls=True).rank("dense") - 1,
        **{"class": pl.col("label").rank("dense") - 1},
    )


def _kept_by_user() -> pl.Expr:
    """Units that the user's own folders or column put on two sides: those are reported, not taken apart."""
    return pl.col("given_split").filter(IS_USED & ~pl.col("external")).drop_nulls().n_unique().over("unit") > 1


def _without_crossings(photos: pl.DataFrame) -> pl.DataFrame:
    rank = pl.when(IS_USED).then(pl.col("split").replace_strict(_RANK, default=None, return_dtype=pl.Int64))

    def outranked(key: str) -> pl.Expr:
        # A photo that is still to be dealt follows its unit, except into a side that the user has fixed.
        fixed = pl.when(pl.col("given_split").is_not_null()).then(rank).max().over(key)
        return (rank < rank.max().over(key)).fill_null(False) | (rank.is_null() & (fixed > 0).fill_null(False))

    photos = photos.with_columns(copied=outranked("original"), grouped=outranked("unit") & ~_kept_by_user())
    photos = exclude(photos, pl.col("copied"), COPIES_HELD_OUT)
    return exclude(photos, pl.col("grouped"), GROUPED_WITH_HELD_OUT).drop("copied", "grouped")


def check_split(photos: pl.DataFrame) -> None:
    """Refuse a split that leaks. This shares no logic with the making of one, so it can catch a fault there."""
    for key, checked in (("picture", photos), ("original", photos), ("unit", photos.filter(~_kept_by_user()))):
        if (crossing := checked.filter(pl.col("split").n_unique().over(key) > 1)).height:
            raise DatasetError(
                f"The split leaks: {crossing['path'][0]} has a copy or group on another side. "
                "This is a fault in Curbside; please report it."
            )

"""A plan that brings every cell of some fields to one size: by leaving out, then by mirroring, then by warping."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.errors import SettingsError
from curbside.images.warp import DRAWS_PER_WARP, affine_matrices
from curbside.names import match_field, normalise_name
from curbside.settings import Settings
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX, LABEL_SOURCE_FIELD, field_column, field_names

MAX_SAMPLES = 20_000_000
_SURE_OF_VIEW = 0.9
_OTHER_SIDE = {"left": "right", "right": "left", "Left": "Right", "Right": "Left", "LEFT": "RIGHT", "RIGHT": "LEFT"}


@dataclass(frozen=True)
class BalancingPlan:
    samples: pl.DataFrame  # `content` of the source, `label`, `cell`, `mirrored`, and `seed` where it is warped
    cells: pl.DataFrame  # `cell`, and how many it had `before`, and now has `kept`, `mirrored` and `warped`
    augmentation_ranges: dict[str, tuple[float, float]]

    def applied(self, photos: pl.DataFrame, samples: pl.DataFrame | None = None) -> pl.DataFrame:
        """A row of `photos` for each sample, with the `mirrored` and `warp` that make it."""
        samples = self.samples if samples is None else samples
        seeds = samples["seed"].drop_nulls().unique().sort()
        drawn = affine_matrices(
            np.array([np.random.default_rng(seed).random(DRAWS_PER_WARP) for seed in seeds]).reshape(
                -1, DRAWS_PER_WARP
            ),
            self.augmentation_ranges,
        )
        table = seeds.to_frame().with_columns(
            warp=pl.Series(drawn.reshape(-1, 6).round(5), dtype=pl.Array(pl.Float64, 6))
        )
        samples = samples.join(table, on="seed", how="left", maintain_order="left")
        samples = samples.join(
            photos.unique("content", keep="first").drop("label"), on="content", maintain_order="left"
        )
        return samples.with_columns(pl.when(~pl.col("mirrored") & pl.col("seed").is_null()).then(pl.col(BOX_COLUMNS)))


def balancing_plan(train: pl.DataFrame, label: str, classes: Sequence[str], settings: Settings) -> BalancingPlan | None:
    """It follows from the photos' contents alone, so that every model on a dataset sees the same samples."""
    if settings.per_cell is None:
        return None
    target, (cell, sure) = settings.per_cell, _cells(train, label, settings)
    mirrored = {name: classes[at] for name, at in zip(classes, settings.mirror_map(classes), strict=True) if at >= 0}
    own = train.select("content", "label", *cell, sure=sure).sort("content").with_columns(mirrored=False)
    names = [name for name in own.columns if name not in ("content", "sure", "mirrored")]
    if settings.balance_by and not any(match_field(name, [label, "label"]) for name in settings.balance_by):
        names.remove("label")
    images = own.filter("sure", pl.col("label").is_in(list(mirrored))).with_columns(
        pl.col("label").replace(mirrored), pl.col("^view$").str.replace_many(_OTHER_SIDE), mirrored=True
    )
    # Hashes are as good as a shuffle, and within a cell the photos come before the mirror images.
    pool = pl.concat([own, images]).with_columns(cell=pl.concat_str(pl.col(names).fill_null("(none)"), separator=" · "))
    pool = pool.select(
        "content", "label", "cell", "mirrored", place=pl.int_range(pl.len()).over("cell"), size=pl.len().over("cell")
    )
    if (total := pool["cell"].n_unique() * target) > MAX_SAMPLES:
        raise SettingsError(f"--per-cell {target} asks for {total:,} samples, and the limit is {MAX_SAMPLES:,}.")
    kept = pool.filter(pl.col("place") < target)
    seed = pl.lit(None, pl.UInt32)
    extra = kept.clear().with_columns(seed=seed)
    if any(any(span) for span in settings.augmentation_ranges().values()):
        again = pl.int_ranges(pl.col("place") + pl.col("size"), target, pl.col("size"))
        extra = (
            kept.filter(pl.col("place") + pl.col("size") < target)
            .with_columns(place=again)
            .explode("place")
            .with_row_index("seed")
        )
    samples = pl.concat([kept.with_columns(seed=seed), extra], how="diagonal").drop("place", "size")
    plain = pl.col("seed").is_null()
    after = samples.group_by("cell").agg(
        kept=(plain & ~pl.col("mirrored")).sum(), mirrored=(plain & pl.col("mirrored")).sum(), warped=(~plain).sum()
    )
    before = pool.group_by("cell").agg(before=(~pl.col("mirrored")).sum())
    return BalancingPlan(samples, before.join(after, on="cell").sort("cell"), settings.augmentation_ranges())


def _cells(train: pl.DataFrame, label: str, settings: Settings) -> tuple[list[pl.Expr], pl.Expr]:
    """The fields that make a cell besides the label, and whether a photo's view is sure enough to mirror."""
    cell, sure = [], pl.lit(True)
    for name in settings.balance_by:
        if match_field(name, [label, "label"]):
            continue
        if normalise_name(name) != "view":
            cell.append(pl.col(field_column(train, name, "--balance-by")))
        elif own := match_field(name, field_names(train)):
            cell.append(pl.col(FIELD_PREFIX + own).alias("view"))
            sure = pl.col(FIELD_PREFIX + own).is_not_null()
        elif "view" in train.columns:
            cell.append(pl.col("view"))
            sure = (pl.col("view_confidence") >= _SURE_OF_VIEW).fill_null(False)
        else:
            raise SettingsError("--balance-by view needs a field `view`, or --triage to find it.")
    if label == "view" and {"view_confidence", FIELD_PREFIX + LABEL_SOURCE_FIELD} <= set(train.columns):
        sure = pl.col(FIELD_PREFIX + LABEL_SOURCE_FIELD).ne_missing("model") | (
            pl.col("view_confidence") >= _SURE_OF_VIEW
        )
    return list({column.meta.output_name(): column for column in cell}.values()), sure

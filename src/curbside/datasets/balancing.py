"""Balancing of the training split, which brings every cell to the same number of samples.

A cell is one combination of the `--balance-by` fields, such as one brand seen from one direction. A cell that is too
large is subsampled. One that is too small is filled with mirror images, and then with randomly warped repeats.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.errors import SettingsError
from curbside.images.warp import DRAWS_PER_WARP, affine_matrices
from curbside.names import match_field, normalise_name
from curbside.settings import Settings
from curbside.sources.objects import is_object, sample_key
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX, LABEL_SOURCE_FIELD, field_column, field_names

MAX_SAMPLES = 20_000_000
_MIN_VIEW_CONFIDENCE = 0.9  # Below this, triage's view is too uncertain to tell the view of the mirror image.
_MIRRORED_WORDS = {"left": "right", "right": "left", "Left": "Right", "Right": "Left", "LEFT": "RIGHT", "RIGHT": "LEFT"}


@dataclass(frozen=True)
class BalancingPlan:
    """The samples that a balanced training split consists of.

    `samples` has a row for each sample: its `sample_key`, its `label` and `cell`, whether it is `mirrored`,
    and a `seed` if it is warped. `cells` has a row for each `cell`: the number of photos that it had `before`, and the
    numbers of samples that are `kept`, `mirrored` and `warped`. `augmentation_ranges` limits the warps.
    """

    samples: pl.DataFrame
    cells: pl.DataFrame
    augmentation_ranges: dict[str, tuple[float, float]]

    @property
    def key(self) -> list[str]:
        """The columns of `samples` that say which photo or object each is made from."""
        return [name for name in ("content", *BOX_COLUMNS) if name in self.samples.columns]

    def sample_rows(self, photos: pl.DataFrame, samples: pl.DataFrame | None = None) -> pl.DataFrame:
        """Return the row of `photos` for each of `samples` (by default all of the plan's), with `BALANCING_COLUMNS`."""
        samples = self.samples if samples is None else samples
        seeds = samples["seed"].drop_nulls().unique().sort()
        draws = np.array([np.random.default_rng(seed).random(DRAWS_PER_WARP) for seed in seeds])
        matrices = affine_matrices(draws.reshape(-1, DRAWS_PER_WARP), self.augmentation_ranges)
        warps = seeds.to_frame().with_columns(
            warp=pl.Series(matrices.reshape(-1, 6).round(5), dtype=pl.Array(pl.Float64, 6))
        )
        samples = samples.join(warps, on="seed", how="left", maintain_order="left")
        photos = photos.unique(self.key, keep="first").drop("label")
        samples = samples.join(photos, on=self.key, maintain_order="left", nulls_equal=True)
        # A photo's box doesn't fit its mirrored or warped versions. An object keeps its box, which is what gets warped.
        keeps_box = is_object(photos) | (~pl.col("mirrored") & pl.col("seed").is_null())
        return samples.with_columns(pl.when(keeps_box).then(pl.col(BOX_COLUMNS)))


def plan_balancing(train: pl.DataFrame, label: str, classes: Sequence[str], settings: Settings) -> BalancingPlan | None:
    """Plan `settings.per_cell` samples in each cell of the training photos, or return None if that isn't set.

    `label` names the label's field. The plan doesn't depend on the seed or on the order of the photos, so that every
    model on a dataset sees the same samples.
    """
    if (per_cell := settings.per_cell) is None:
        return None
    candidates = _list_candidates(train, label, classes, settings)
    if (total := candidates["cell"].n_unique() * per_cell) > MAX_SAMPLES:
        raise SettingsError(f"--per-cell {per_cell} asks for {total:,} samples, and the limit is {MAX_SAMPLES:,}.")
    position, cell_size = pl.col("position"), pl.col("cell_size")
    kept = candidates.filter(position < per_cell)
    samples = kept.with_columns(seed=pl.lit(None, pl.UInt32))
    ranges = settings.augmentation_ranges()
    if any(any(limits) for limits in ranges.values()):
        # The candidates of a small cell are repeated in turn until it is full, and each repeat gets a different seed.
        repeats = kept.filter(position + cell_size < per_cell)
        repeats = repeats.with_columns(position=pl.int_ranges(position + cell_size, per_cell, cell_size))
        samples = pl.concat([samples, repeats.explode("position").with_row_index("seed")], how="diagonal")
    samples = samples.drop("position", "cell_size")
    mirrored, warped = pl.col("mirrored"), pl.col("seed").is_not_null()
    before = candidates.group_by("cell").agg(before=(~mirrored).sum())
    after = samples.group_by("cell").agg(
        kept=(~warped & ~mirrored).sum(), mirrored=(~warped & mirrored).sum(), warped=warped.sum()
    )
    return BalancingPlan(samples, before.join(after, on="cell").sort("cell"), ranges)


def _list_candidates(train: pl.DataFrame, label: str, classes: Sequence[str], settings: Settings) -> pl.DataFrame:
    """Return a row for each photo and for each mirror image whose label is known.

    The columns are the key, `label`, `cell`, `mirrored`, the row's `position` in its cell, and the `cell_size`.
    """
    fields = [name for name in settings.balance_by if not match_field(name, [label, "label"])]
    columns, is_view_known = _cell_columns(train, label, fields)
    includes_label = not settings.balance_by or len(fields) < len(settings.balance_by)
    cell_names = ["label", *columns] if includes_label else list(columns)
    mirror_map = zip(classes, settings.mirror_map(classes), strict=True)
    mirrored_labels = {name: classes[index] for name, index in mirror_map if index >= 0}
    # Sorting by hash is as good as a shuffle.
    key = sample_key(train)
    photos = train.select(*key, "label", **columns, is_view_known=is_view_known).sort(key)
    mirror_images = photos.filter("is_view_known", pl.col("label").is_in(list(mirrored_labels))).with_columns(
        pl.col("label").replace(mirrored_labels),
        pl.col("^view$").str.replace_many(_MIRRORED_WORDS),  # As a pattern, the name may match no column.
        mirrored=True,
    )
    # The photos come before the mirror images, so a cell that has enough photos uses no mirror image.
    candidates = pl.concat([photos.with_columns(mirrored=False), mirror_images])
    candidates = candidates.with_columns(cell=pl.concat_str(pl.col(cell_names).fill_null("(none)"), separator=" · "))
    position, cell_size = pl.int_range(pl.len()).over("cell"), pl.len().over("cell")
    return candidates.select(*key, "label", "cell", "mirrored", position=position, cell_size=cell_size)


def _cell_columns(train: pl.DataFrame, label: str, fields: list[str]) -> tuple[dict[str, pl.Expr], pl.Expr]:
    """Return an expression for each of the fields by name, and one for whether a photo's view allows mirroring it."""
    columns, is_view_known = {}, pl.lit(True)
    is_confident = pl.col("view_confidence") >= _MIN_VIEW_CONFIDENCE
    for name in fields:
        if normalise_name(name) != "view":
            column = field_column(train, name, "--balance-by")
            columns[column] = pl.col(column)
        elif view_field := match_field(name, field_names(train)):
            columns["view"] = pl.col(FIELD_PREFIX + view_field)
            is_view_known = columns["view"].is_not_null()
        elif "view" in train.columns:
            columns["view"] = pl.col("view")
            is_view_known = is_confident.fill_null(False)
        else:
            raise SettingsError("--balance-by view needs a field `view`, or --triage to find it.")
    if label == "view" and {"view_confidence", FIELD_PREFIX + LABEL_SOURCE_FIELD} <= set(train.columns):
        is_view_known = pl.col(FIELD_PREFIX + LABEL_SOURCE_FIELD).ne_missing("model") | is_confident
    return columns, is_view_known

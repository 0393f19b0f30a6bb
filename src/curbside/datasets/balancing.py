"""Balancing of the training split, which brings every cell to the same number of samples.

A cell is one combination of the `--balance-by` fields, such as one brand seen from one direction. A cell that is too
large is subsampled. One that is too small is filled with mirror images, and then with randomly warped repeats.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.errors import SettingsError
from curbside.images.warp import DRAWS_PER_WARP, affine_matrices
from curbside.names import match_field, normalise_name
from curbside.out_of_core.batches import AnyTable, iter_batches
from curbside.out_of_core.keys import hash_rows, sorted_rows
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

    def iter_sample_rows(self, train: AnyTable) -> Iterator[pl.DataFrame]:
        """Yield `sample_rows` for all the plan's samples, in batches. Those of each batch of photos come together."""
        hashes = hash_rows(self.samples, self.key)
        by_hash = np.argsort(hashes).astype(np.uint32)
        hashes, is_done = hashes[by_hash], np.zeros(len(hashes), bool)
        for photos in iter_batches(train):
            wanted = np.unique(hash_rows(photos, self.key))
            ranges = {side: np.searchsorted(hashes, wanted, side) for side in ("left", "right")}
            positions = pl.DataFrame(ranges).filter(pl.col("left") < pl.col("right")).select(pl.int_ranges(*ranges))
            indices = np.sort(by_hash[positions.to_series().explode().to_numpy()])
            indices = indices[~is_done[indices]]  # A photo may have rows in several batches.
            is_done[indices] = True
            for batch in iter_batches(pl.DataFrame({"index": indices})):
                yield self.sample_rows(photos, self.samples[batch["index"]])

    def sample_rows(self, photos: pl.DataFrame, samples: pl.DataFrame) -> pl.DataFrame:
        """Return the row of `photos` for each of some of the plan's `samples`, with `BALANCING_COLUMNS`."""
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


def plan_balancing(train: AnyTable, label: str, classes: Sequence[str], settings: Settings) -> BalancingPlan | None:
    """Plan `settings.per_cell` samples in each cell of the training photos, or return None if that isn't set.

    `label` names the label's field. The plan doesn't depend on the seed or on the order of the photos, so that every
    model on a dataset sees the same samples.
    """
    if (per_cell := settings.per_cell) is None:
        return None
    # Sorting by hash is as good as a shuffle. The copy keeps the text of the other splits from staying in memory.
    keys = train.lazy().select(sample_key(train.lazy())).with_columns(pl.col("content") + "").collect()
    candidates = _list_candidates(train.lazy(), sorted_rows(keys, *keys.columns), label, classes, settings)
    if (total := candidates["cell"].n_unique() * per_cell) > MAX_SAMPLES:
        raise SettingsError(f"--per-cell {per_cell} asks for {total:,} samples, and the limit is {MAX_SAMPLES:,}.")
    position, cell_size = pl.col("position"), pl.col("cell_size")
    kept = candidates.filter(position < per_cell)
    samples = kept.with_columns(seed=pl.lit(None, pl.UInt32))
    ranges = settings.augmentation_ranges()
    if any(any(limits) for limits in ranges.values()):
        # The candidates of a small cell are repeated in turn until it is full, and each repeat gets a different seed.
        repeats = kept.filter(position + cell_size < per_cell)
        repeats = repeats.with_columns(
            position=pl.int_ranges(position + cell_size, per_cell, cell_size, dtype=pl.Int32)
        )
        samples = pl.concat([samples, repeats.explode("position").with_row_index("seed")], how="diagonal")
    samples = samples.drop("position", "cell_size")
    mirrored, warped = pl.col("mirrored"), pl.col("seed").is_not_null()
    before = candidates.group_by("cell").agg(before=(~mirrored).sum())
    after = samples.group_by("cell").agg(
        kept=(~warped & ~mirrored).sum(), mirrored=(~warped & mirrored).sum(), warped=warped.sum()
    )
    cells = before.join(after, on="cell").cast({"cell": pl.String}).sort("cell")
    samples = keys[samples["row"]].hstack(samples.drop("row").with_columns(map(_as_text, samples["label", "cell"])))
    return BalancingPlan(samples, cells, ranges)


def _as_text(categories: pl.Series) -> pl.Series:
    """Convert categories to strings that share their text, which a cast would copy for every row."""
    distinct = categories.unique()
    positions = np.zeros(distinct.to_physical().to_numpy().max(initial=0) + 1, np.uint32)
    positions[distinct.to_physical()] = np.arange(len(distinct))
    return distinct.cast(pl.String).gather(positions[categories.to_physical()])


def _list_candidates(
    train: pl.LazyFrame, order: np.ndarray, label: str, classes: Sequence[str], settings: Settings
) -> pl.DataFrame:
    """Return a row for each photo and for each mirror image whose label is known, taking the photos in this order.

    The columns are the photo's `row` in `train`, `label` and `cell` as categories, `mirrored`, the candidate's
    `position` in its cell, and the `cell_size`.
    """
    fields = [name for name in settings.balance_by if not match_field(name, [label, "label"])]
    columns, is_view_known = _cell_columns(train, label, fields)
    includes_label = not settings.balance_by or len(fields) < len(settings.balance_by)
    cell_names = ["label", *columns] if includes_label else list(columns)
    mirror_map = zip(classes, settings.mirror_map(classes), strict=True)
    mirrored_labels = {name: classes[index] for name, index in mirror_map if index >= 0}
    photos = train.select("label", **columns, is_view_known=is_view_known)
    mirror_images = photos.with_columns(
        pl.col("label").replace(mirrored_labels),
        pl.col("^view$").str.replace_many(_MIRRORED_WORDS),  # As a pattern, the name may match no column.
        is_known=pl.col("is_view_known") & pl.col("label").is_in(list(mirrored_labels)),
    )
    cell = pl.concat_str(pl.col(cell_names).fill_null("(none)"), separator=" · ").alias("cell")

    def in_order(table: pl.LazyFrame, mirrored: bool) -> pl.DataFrame:
        names = table.select(pl.col("label").cast(pl.Categorical), cell.cast(pl.Categorical), "is_known").collect()
        return names.with_row_index("row")[order].filter("is_known").drop("is_known").with_columns(mirrored=mirrored)

    # The photos come before the mirror images, so a cell that has enough photos uses no mirror image.
    candidates = pl.concat([in_order(photos.with_columns(is_known=True), False), in_order(mirror_images, True)])
    position = pl.int_range(pl.len(), dtype=pl.Int32).over("cell")
    return candidates.with_columns(position=position, cell_size=pl.len().cast(pl.Int32).over("cell"))


def _cell_columns(train: pl.LazyFrame, label: str, fields: list[str]) -> tuple[dict[str, pl.Expr], pl.Expr]:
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
        elif "view" in train.collect_schema():
            columns["view"] = pl.col("view")
            is_view_known = is_confident.fill_null(False)
        else:
            raise SettingsError("--balance-by view needs a field `view`, or --triage to find it.")
    if label == "view" and {"view_confidence", FIELD_PREFIX + LABEL_SOURCE_FIELD} <= set(train.collect_schema()):
        is_view_known = pl.col(FIELD_PREFIX + LABEL_SOURCE_FIELD).ne_missing("model") | is_confident
    return columns, is_view_known

"""The steps of linear probing that differ when the embeddings don't fit in memory.

The recipe is selected on a subset of the photos, and the head is then fitted by streaming through all of them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.models.model import LinearHead
from curbside.out_of_core.positions import select_rows
from curbside.parallel import chunked
from curbside.training.head_samples import StoredSamples
from curbside.training.job import TrainingJob
from curbside.training.linear_head import HeadRecipe
from curbside.training.regions import Region
from curbside.training.streamed_head import OnProgress, fit_streamed_head

_SUBSET_TRAINING_PHOTOS, _SUBSET_VALIDATION_PHOTOS = 16_000, 6_000
_MIN_SUBSET_GROUPS = 100
_MIN_SUBSET_PHOTOS_PER_CLASS = 20
_CURVE_POINTS = 20


def choose_subset(photos: pl.LazyFrame) -> pl.DataFrame:
    """Return a subset of the training and validation photos that is small enough to select a head's recipe on.

    Every class has training photos in it, because the classes' mean embeddings come from it too.
    """
    is_train = pl.col("split") == "train"
    table = photos.select("split_unit", is_train=is_train, label=pl.col("label").cast(pl.Categorical)).collect()
    units, training = table["split_unit"].to_numpy(), table["is_train"].to_numpy()
    is_chosen = np.zeros(len(table), bool)
    is_chosen[training] = _thin_by_group(units[training], _SUBSET_TRAINING_PHOTOS)
    is_chosen[~training] = _thin_by_group(units[~training], _SUBSET_VALIDATION_PHOTOS)
    by_class = (
        table.select(pl.row_index(), "is_train", "label", is_chosen=is_chosen).filter("is_train").group_by("label")
    )
    for rows, num_chosen in by_class.agg("index", pl.col("is_chosen").sum()).select("index", "is_chosen").to_numpy():
        if num_chosen < _MIN_SUBSET_PHOTOS_PER_CLASS:
            is_chosen[rows[:: math.ceil(len(rows) / _MIN_SUBSET_PHOTOS_PER_CLASS)]] = True
    return select_rows(photos, is_chosen).collect()


def _thin_by_group(groups: np.ndarray, size: int) -> np.ndarray:
    """Return a mask for about `size` rows: those of every nth group or, if the groups are too large, every nth row.

    Whole groups are preferred, since the best penalty depends on how many similar photos each group has.
    """
    stride = max(1, math.ceil(len(groups) / size))
    chosen_groups = np.unique(groups)[::stride]
    mask = np.isin(groups, chosen_groups)
    if len(chosen_groups) < _MIN_SUBSET_GROUPS or not size / 2 <= mask.sum() <= 2 * size:
        mask = np.arange(len(groups)) % stride == 0
    return mask


def stream_heads(
    job: TrainingJob,
    samples: StoredSamples,
    region: Region,
    recipe: HeadRecipe,
    subsample: np.ndarray,
    record: Callable[[LinearHead], None],
) -> tuple[LinearHead, LinearHead]:
    """Fit a head to the training samples and, unless `refit` is off, continue on all the samples. Return both heads.

    `subsample` has the region's features for some samples. `record` is given the first head at intervals as it learns.
    """
    recorded = 0

    def report_first(head: LinearHead, done: int, total: int) -> None:
        nonlocal recorded
        job.progress.advance("Fitting the head", done, total)
        if (due := done * _CURVE_POINTS // total) > recorded:
            recorded = due
            record(head)

    def report_second(_: LinearHead, done: int, total: int) -> None:
        job.progress.advance("Refitting with the validation photos", done, total)

    def fit(indices: np.ndarray, report: OnProgress, initial: LinearHead | None) -> LinearHead:
        features, targets = _RegionFeatures(samples, region, indices), samples.targets[indices]
        return fit_streamed_head(features, targets, recipe, subsample, job.settings.seed, report, initial)

    record(LinearHead(recipe.start, np.zeros(recipe.start.shape[1], np.float32)))
    first = fit(np.flatnonzero(~samples.is_validation), report_first, None)
    if job.settings.refit is False or not samples.is_validation.any():
        return first, first
    return first, fit(np.arange(len(samples.targets)), report_second, first)


@dataclass(frozen=True)
class _RegionFeatures:
    """A region's features for the samples at `indices`. A selection must be in ascending order."""

    samples: StoredSamples
    region: Region
    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, selection: np.ndarray | slice) -> np.ndarray:
        if self.region.mix.size == 1:
            return self.samples.outputs(self.indices[selection])
        # With a grid, the backbone's outputs are many times the size of the features, so few are read at once.
        batches = chunked(self.indices[selection], 1024)
        return np.concatenate([self.region.features(self.samples.outputs(batch)) for batch in batches])

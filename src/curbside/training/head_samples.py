"""The samples that a linear head is fitted to, and their cross-validation folds.

A sample is one embedding with its class. Every photo gives a plain sample, and may give more from its box, its mirror
image and a corrupted copy. Arrays of samples start with the plain ones, in the order of the photos.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.datasets.allocation import UNASSIGNED, allocate
from curbside.datasets.dataset import Dataset
from curbside.datasets.labels import is_fit_for_validation
from curbside.images.decode import MIRRORED_BOX, Box
from curbside.images.framing import sub_box
from curbside.inference.feature_cache import CROP_COLUMNS, crop_boxes
from curbside.models.runtime import Network
from curbside.out_of_core.batches import AnyTable
from curbside.out_of_core.disk_rows import Rows, spill_rows
from curbside.parallel import chunked, map_in_threads
from curbside.settings import Settings
from curbside.sources.objects import has_objects
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.training.head_selection import Fold
from curbside.training.job import TrainingJob

_NUM_FOLDS = 4
_MIN_PHOTOS_FOR_SINGLE_FOLD = 1000  # With fewer validation photos, the training photos are cross-validated too.
_BOX_MARGIN = 0.05


@dataclass(frozen=True)
class HeadSamples:
    """Embedded samples. Each array has a row for each sample."""

    outputs: np.ndarray  # The backbone's outputs.
    targets: np.ndarray
    is_validation: np.ndarray
    is_plain: np.ndarray
    is_scorable: np.ndarray  # Whether the sample is plain and its label is fit to score a head on.
    folds: list[Fold]  # The list is empty if no photo can be held out.
    region_folds: list[Fold]  # These are the folds for choosing a region.


def embed_samples(job: TrainingJob, photos: pl.DataFrame, network: Network) -> HeadSamples:
    """Run a backbone on every sample of the photos, through the feature cache, and assign the samples to folds."""
    samples = list_samples(photos.lazy(), job.dataset, job.settings).collect()
    photo_rows, targets = samples["photo_row"].to_numpy(), samples["target"].to_numpy().astype(np.int64)
    outputs = job.feature_cache.outputs(samples, network, sample_boxes)
    photo_targets = targets[: len(photos)]
    if job.settings.robust:
        outputs = np.concatenate([outputs, *_embed_corrupted(job, photos, network)])
        photo_rows, targets = np.append(photo_rows, np.arange(len(photos))), np.append(targets, photo_targets)
    is_validation, is_plain = (photos["split"] == "validation").to_numpy(), np.arange(len(targets)) < len(photos)
    is_scorable = is_plain & is_fit_for_validation(photos).to_numpy()[photo_rows]
    masks = [mask[photo_rows] for mask in _held_out_masks(photos, photo_targets, is_validation, job.settings.seed)]
    folds = region_folds = [Fold(~mask, mask & is_scorable) for mask in masks if (mask & is_scorable).any()]
    # Two or three groups, such as dashcam drives, are too few to choose among so many regions. So each group is cut
    # into consecutive segments by file name, and the segments are held out instead.
    segment = ((pl.col("path").rank("ordinal") - 1) * _NUM_FOLDS // pl.len()).over("split_unit", "label")
    segments = photos.select(segment).to_series().to_numpy()[photo_rows]
    if 1 < len(folds) < _NUM_FOLDS and segments.max() == _NUM_FOLDS - 1:
        region_folds = [Fold(segments != fold, (segments == fold) & is_plain) for fold in range(_NUM_FOLDS)]
    return HeadSamples(outputs, targets, is_validation[photo_rows], is_plain, is_scorable, folds, region_folds)


@dataclass(frozen=True)
class StoredSamples:
    """Embedded samples that stay on disk: the uncorrupted ones in the feature cache, followed by any corrupted ones."""

    uncorrupted: Rows
    corrupted: Rows
    targets: np.ndarray
    is_validation: np.ndarray

    def outputs(self, indices: np.ndarray) -> np.ndarray:
        """Return the backbone's outputs for the samples at these indices, which must be in ascending order."""
        first, second = np.split(indices, [np.searchsorted(indices, len(self.uncorrupted))])
        outputs = self.uncorrupted[first]
        return np.concatenate([outputs, self.corrupted[second - len(self.uncorrupted)]]) if len(second) else outputs


def embed_to_disk(job: TrainingJob, photos: pl.LazyFrame, network: Network) -> StoredSamples:
    """Run a backbone on every sample of any number of photos, without keeping the outputs in memory."""
    samples = list_samples(photos, job.dataset, job.settings)
    columns = [name for name in samples.collect_schema() if name in (*CROP_COLUMNS, "uses_box", "flipped")]
    uncorrupted = job.feature_cache.lazy_outputs(samples.select(columns), network, sample_boxes)
    labels = samples.select("target", is_validation=pl.col("split") == "validation").collect()
    corrupted: Rows = np.empty(0)
    if job.settings.robust:
        corrupted = spill_rows(_embed_corrupted(job, photos, network), job.scratch)
        labels = pl.concat([labels, labels.head(len(corrupted))])
    return StoredSamples(uncorrupted, corrupted, labels["target"].to_numpy(), labels["is_validation"].to_numpy())


def list_samples(photos: pl.LazyFrame, dataset: Dataset, settings: Settings) -> pl.LazyFrame:
    """Return a row for each uncorrupted sample that the effort allows, which is a copy of its photo's row.

    The added columns are that row's index `photo_row`, the class index `target`, and two flags for `sample_boxes`.
    """
    classes = range(len(dataset.classes))
    target = pl.col("label").replace_strict(dataset.classes, classes, return_dtype=pl.Int32)
    samples = photos.with_row_index("photo_row").with_columns(target=target, uses_box=False, flipped=False)
    if settings.effort == "quick":
        return samples
    if "crop" not in photos.collect_schema() and not has_objects(photos):
        samples = pl.concat([samples, samples.drop_nulls("x1").with_columns(uses_box=True)])
    # Each sample costs a backbone pass. A mirror image helps most if it has another class, so others need `best`.
    mirrored = {
        index: partner
        for index, partner in enumerate(settings.mirror_map(dataset.classes))
        if partner >= 0 and (settings.effort == "best" or partner != index)
    }
    if dataset.plan is not None or not mirrored:
        return samples
    mirror_images = samples.filter(pl.col("target").is_in(list(mirrored)))
    return pl.concat([samples, mirror_images.with_columns(pl.col("target").replace(mirrored), flipped=True)])


def sample_boxes(samples: pl.DataFrame) -> list[Box]:
    """Return the part of its photo that the backbone sees of each row from `list_samples`."""
    boxes = crop_boxes(samples)
    for row, x1, y1, x2, y2 in samples.with_row_index().filter("uses_box").select("index", *BOX_COLUMNS).iter_rows():
        dx, dy = _BOX_MARGIN * (x2 - x1), _BOX_MARGIN * (y2 - y1)
        boxes[row] = max(x1 - dx, 0), max(y1 - dy, 0), min(x2 + dx, 1), min(y2 + dy, 1)
    for row in samples["flipped"].arg_true():
        boxes[row] = sub_box(boxes[row], MIRRORED_BOX)
    return boxes


def _embed_corrupted(job: TrainingJob, photos: AnyTable, network: Network) -> Iterator[np.ndarray]:
    """Yield batches of the network's outputs for one randomly corrupted copy of each photo."""
    import torch

    from curbside.images.corruptions import corrupt_randomly
    from curbside.models.device import seeded

    frames = job.feature_cache.frames(photos, network.side, crop_boxes)

    def corrupted_batches() -> Iterator[np.ndarray]:
        for rows in chunked(np.arange(len(frames)), 8):
            job.progress.advance("Corrupting", int(rows[-1]) + 1, len(frames))
            pixels = corrupt_randomly(torch.from_numpy(frames[rows]).permute(0, 3, 1, 2))
            yield pixels.permute(0, 2, 3, 1).byte().numpy()

    with seeded(job.settings.seed, torch.device("cpu")):
        yield from map_in_threads(network.run, corrupted_batches())


def _held_out_masks(
    photos: pl.DataFrame, targets: np.ndarray, is_validation: np.ndarray, seed: int
) -> list[np.ndarray]:
    """Return a mask over the photos for each fold: the validation split if it is large, or else grouped folds."""
    if is_validation.sum() >= _MIN_PHOTOS_FOR_SINGLE_FOLD:
        return [is_validation]
    groups = photos.select(pl.col("content").min().over("split_unit").rank("dense") - 1).to_series().to_numpy()
    folds = allocate(groups, targets, np.full(groups.max() + 1, UNASSIGNED), [1] * _NUM_FOLDS, seed)[groups]
    # A photo whose class the other folds lack could only be misclassified, and would distort the temperature.
    return [(folds == fold) & np.isin(targets, targets[folds != fold]) for fold in range(_NUM_FOLDS)]

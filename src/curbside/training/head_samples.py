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
from curbside.inference.feature_cache import crop_boxes
from curbside.models.runtime import Network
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
    folds: list[Fold]  # The list is empty if no photo can be held out.
    region_folds: list[Fold]  # These are the folds for choosing a region.


def embed_samples(job: TrainingJob, photos: pl.DataFrame, network: Network) -> HeadSamples:
    """Run a backbone on every sample of the photos, through the feature cache, and assign the samples to folds."""
    photo_rows, boxes, targets = list_samples(photos, job.dataset, job.settings)
    outputs = job.feature_cache.outputs(photos[photo_rows], network, boxes)
    photo_targets = targets[: len(photos)]
    if job.settings.robust:
        outputs = np.concatenate([outputs, _embed_corrupted(job, photos, network)])
        photo_rows, targets = [*photo_rows, *range(len(photos))], np.concatenate([targets, photo_targets])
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
    return HeadSamples(outputs, targets, is_validation[photo_rows], is_plain, folds, region_folds)


def list_samples(photos: pl.DataFrame, dataset: Dataset, settings: Settings) -> tuple[list[int], list[Box], np.ndarray]:
    """Return the row in `photos`, the box and the class index of each uncorrupted sample that the effort allows."""
    targets, mirror_map = dataset.targets(photos).tolist(), settings.mirror_map(dataset.classes)
    samples: list[tuple[int, Box, int]] = list(zip(range(len(photos)), crop_boxes(photos), targets, strict=True))
    if settings.effort != "quick" and "crop" not in photos.columns and not has_objects(photos):
        for row, (x1, y1, x2, y2) in enumerate(photos.select(BOX_COLUMNS).iter_rows()):
            if x1 is not None:
                dx, dy = _BOX_MARGIN * (x2 - x1), _BOX_MARGIN * (y2 - y1)
                box = max(x1 - dx, 0), max(y1 - dy, 0), min(x2 + dx, 1), min(y2 + dy, 1)
                samples.append((row, box, targets[row]))
    if settings.effort != "quick" and dataset.plan is None:
        # Each sample costs a backbone pass. A mirror image helps most if it has another class, so others need `best`.
        samples += [
            (row, sub_box(box, MIRRORED_BOX), mirror_map[target])
            for row, box, target in samples
            if mirror_map[target] >= 0 and (settings.effort == "best" or mirror_map[target] != target)
        ]
    rows, boxes = [row for row, _, _ in samples], [box for _, box, _ in samples]
    return rows, boxes, np.array([target for _, _, target in samples])


def _embed_corrupted(job: TrainingJob, photos: pl.DataFrame, network: Network) -> np.ndarray:
    """Return the network's outputs for one randomly corrupted copy of each photo."""
    import torch

    from curbside.images.corruptions import corrupt_randomly
    from curbside.models.device import seeded

    frames = job.feature_cache.frames(photos, network.side, crop_boxes(photos))

    def corrupted_batches() -> Iterator[np.ndarray]:
        for rows in chunked(np.arange(len(photos)), 8):
            job.progress.advance("Corrupting", int(rows[-1]) + 1, len(photos))
            pixels = corrupt_randomly(torch.from_numpy(frames[rows]).permute(0, 3, 1, 2))
            yield pixels.permute(0, 2, 3, 1).byte().numpy()

    with seeded(job.settings.seed, torch.device("cpu")):
        return np.concatenate(list(map_in_threads(network.run, corrupted_batches())))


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

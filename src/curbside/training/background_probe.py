"""Testing whether the background of the photos alone predicts their labels."""

import numpy as np

from curbside.datasets.dataset import Dataset
from curbside.images.signature import SIGNATURE_SIDE, brightness, colour, stack_signatures
from curbside.metrics import BackgroundScore, proportion_score
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.training.linear_head import HeadRecipe, fit_head

_MIN_BOXES = 40


def score_background(dataset: Dataset) -> BackgroundScore | None:
    """Whether a head that sees only the sketch outside the boxes beats guessing, on groups that it didn't learn."""
    photos = dataset.signature_sample()
    targets = dataset.targets(photos)
    boxes = photos.select(BOX_COLUMNS).to_numpy()
    if "box" in photos.columns:
        boxes = np.where(np.isnan(boxes), photos["box"].list.to_array(4).to_numpy(), boxes)
    if (boxed := ~np.isnan(boxes).any(1)).sum() < _MIN_BOXES:
        return None
    photos, targets, boxes = photos.filter(boxed), targets[boxed], boxes[boxed]
    signatures = stack_signatures(photos["signature"].to_list())
    # The same cells for every photo: which ones a box covers would tell the subject's shape.
    left, top = np.quantile(boxes[:, :2], 0.1, axis=0)
    right, bottom = np.quantile(boxes[:, 2:], 0.9, axis=0)
    parts = []
    for planes in (brightness(signatures)[:, None], 3 * colour(signatures)):
        edges = np.arange(planes.shape[-1]) / planes.shape[-1], (np.arange(planes.shape[-1]) + 1) / planes.shape[-1]
        rows, columns = ((edges[1] > low) & (edges[0] < high) for low, high in ((top, bottom), (left, right)))
        parts.append(planes[:, :, ~(rows[:, None] & columns)].reshape(len(planes), -1))
    features, groups = np.hstack(parts), photos["unit"].rank("dense").to_numpy()
    if features.shape[1] < SIGNATURE_SIDE or groups.max() < 8:
        return None
    recipe = HeadRecipe(np.zeros((features.shape[1], targets.max() + 1), np.float32), 1, 0)
    guesses = np.empty_like(targets)
    for held in (groups % 4 == fold for fold in range(4)):
        guesses[held] = fit_head(features[~held], targets[~held], recipe)(features[held]).argmax(1)
    return BackgroundScore(proportion_score(guesses == targets, groups), np.bincount(targets).max() / len(targets))

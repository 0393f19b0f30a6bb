"""Tests whether the background of the photos alone predicts their labels, which would be a shortcut for a model."""

import numpy as np

from curbside.datasets.dataset import Dataset
from curbside.images.signature import SIGNATURE_SIDE, sketch_chroma, sketch_luma, stack_signatures
from curbside.metrics import BackgroundScore, proportion_score
from curbside.sources.objects import has_objects
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.training.head_selection import HeadCandidate, interleaved_folds, zero_weights

_MIN_BOXES = 40
_MIN_GROUPS = 8
_NUM_FOLDS = 4


def score_background(dataset: Dataset) -> BackgroundScore | None:
    """Cross-validate a linear head that sees only the part of each photo's signature outside the subject's box.

    The result holds its accuracy and that of always guessing the commonest class. It is None if there are too few
    boxes or groups, or if the boxes leave too little background. It is also None for objects, which are cut out.
    """
    if has_objects(dataset.files):
        return None
    photos = dataset.signature_sample()
    targets = dataset.targets(photos)
    boxes = photos.select(BOX_COLUMNS).to_numpy()
    if "box" in photos.columns:
        boxes = np.where(np.isnan(boxes), photos["box"].list.to_array(4).to_numpy(), boxes)
    has_box = ~np.isnan(boxes).any(1)
    if has_box.sum() < _MIN_BOXES:
        return None
    photos, targets = photos.filter(has_box), targets[has_box]
    features = _background_features(stack_signatures(photos["signature"].to_list()), boxes[has_box])
    groups = photos["split_unit"].rank("dense").to_numpy()
    if features.shape[1] < SIGNATURE_SIDE or groups.max() < _MIN_GROUPS:
        return None
    candidate = HeadCandidate(features, zero_weights(features, targets.max() + 1), balance=0)
    predictions = np.empty_like(targets)
    for train, held_out in interleaved_folds(groups, _NUM_FOLDS):
        predictions[held_out] = candidate.fit(targets, penalty=1, rows=train)(features[held_out]).argmax(1)
    return BackgroundScore(proportion_score(predictions == targets, groups), np.bincount(targets).max() / len(targets))


def _background_features(signatures: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the [photo, feature] brightness and colour of the signature cells that lie outside nearly every box.

    The same cells are used for every photo, because the cells that one box covers would reveal its subject's shape.
    """
    left, top = np.quantile(boxes[:, :2], 0.1, axis=0)
    right, bottom = np.quantile(boxes[:, 2:], 0.9, axis=0)
    features = []
    for planes in (sketch_luma(signatures)[:, None], 3 * sketch_chroma(signatures)):
        edges = np.arange(planes.shape[-1] + 1) / planes.shape[-1]
        covered_rows = (edges[1:] > top) & (edges[:-1] < bottom)
        covered_columns = (edges[1:] > left) & (edges[:-1] < right)
        features.append(planes[:, :, ~(covered_rows[:, None] & covered_columns)].reshape(len(planes), -1))
    return np.hstack(features)

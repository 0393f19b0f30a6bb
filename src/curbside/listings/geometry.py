"""Boxes as rows of left, top, right and bottom, in shares of the photo."""

import numpy as np

VEHICLES = {"car", "truck", "bus", "van", "suv", "pickup", "vehicle"}


def main_box(boxes: np.ndarray, scores: np.ndarray | float = 1) -> int:
    """The car that the photo is about: large, and near the middle."""
    off_centre = np.abs(boxes[:, :2] + boxes[:, 2:] - 1).max(1)
    return int((area(boxes) * (1 - off_centre / 2) * scores).argmax())


def area(boxes: np.ndarray) -> np.ndarray:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(-1))


def overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union."""
    shared = area(np.hstack([np.maximum(first, second)[:, :2], np.minimum(first, second)[:, 2:]]))
    return np.asarray(shared / (area(first) + area(second) - shared + 1e-9))

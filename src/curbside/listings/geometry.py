"""Geometry of boxes, given as rows of left, top, right and bottom in shares of the photo."""

import numpy as np

VEHICLES = {"car", "truck", "bus", "van", "suv", "pickup", "vehicle"}


def main_box_index(boxes: np.ndarray, scores: np.ndarray | float = 1) -> int:
    """Return the index of the box that the photo is about: one that is large, central and has a high score."""
    return int((box_prominence(boxes) * scores).argmax())


def box_prominence(boxes: np.ndarray) -> np.ndarray:
    """Return each box's area, reduced by up to a half for its distance from the centre."""
    off_centre = np.abs(boxes[:, :2] + boxes[:, 2:] - 1).max(1)
    return np.asarray(box_area(boxes) * (1 - off_centre / 2))


def box_area(boxes: np.ndarray) -> np.ndarray:
    """Return the area of each box, which is 0 for one that is inside out."""
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(-1))


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union of each box in `first` with the box in the same row of `second`."""
    intersection = box_area(np.hstack([np.maximum(first, second)[:, :2], np.minimum(first, second)[:, 2:]]))
    return np.asarray(intersection / (box_area(first) + box_area(second) - intersection + 1e-9))

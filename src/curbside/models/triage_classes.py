"""The triage network's file, its usability classes and views in the order of its outputs, and their labelling tasks."""

from pathlib import Path

import numpy as np

from curbside.metrics import top_two_gap
from curbside.names import normalise_name

NETWORK_FILE = Path(__file__).with_name("triage.onnx")
INPUT_SIDE = 192

USABLE = "usable"
USABILITY_CLASSES = (
    USABLE,
    "interior",
    "close-up or cut off",
    "open doors or missing panels",
    "paperwork",
    "logo or placeholder",
    "car under a tarp",
    "no car",
)
PLACEHOLDER = USABILITY_CLASSES[5]
# Views are named for the car's own sides: a car whose nose points to the image's left shows its left side.
VIEWS = ("front", "rear", "left", "right", "front-left", "front-right", "rear-left", "rear-right")
MIRRORED_VIEWS = (0, 1, 3, 2, 5, 4, 7, 6)  # The index of the view that each view becomes in a mirror image.

# For each triage task, this maps the accepted spellings of a label, after `normalise_name`, to the stored label.
LABEL_SPELLINGS = {
    "usable": dict.fromkeys(["yes", "y", "true", "1", "usable"], "yes")
    | dict.fromkeys(["no", "n", "false", "0", "unusable"], "no"),
    "view": {normalise_name(view): view for view in VIEWS},
}
TASKS = tuple(LABEL_SPELLINGS)
# A person can also correct the reason why a photo is unusable, and the car's box.
REASON_TASK, BOX_TASK = "unusable:reason", "car:box"
CORRECTED_TASKS = (*TASKS, REASON_TASK, BOX_TASK)


_CLOSE_CALL_LOGITS = 0.25  # On a CPU, bfloat16 moves no logit further than this for about 99% of photos.


def triage_close_calls(outputs: np.ndarray) -> np.ndarray:
    """Return whether another device's rounding could change each photo's verdict, its reason or its view."""
    usability, views, seen, _ = np.split(outputs, np.cumsum([len(USABILITY_CLASSES), len(VIEWS), 1]), axis=1)
    usable_log_odds = usability[:, 0] - np.logaddexp.reduce(usability[:, 1:], axis=1)
    is_usable, is_seen = usable_log_odds >= 0, seen[:, 0] > 0
    margins = [
        np.abs(usable_log_odds),
        np.where(is_usable, np.inf, np.minimum(top_two_gap(usability[:, 1:]), np.abs(seen[:, 0]))),
        np.where(is_usable | is_seen, top_two_gap(views), np.inf),
    ]
    return np.asarray(np.min(margins, axis=0) < _CLOSE_CALL_LOGITS)

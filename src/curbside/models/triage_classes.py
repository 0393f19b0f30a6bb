"""The verdicts and views of triage, in the order of the network's outputs."""

from curbside.names import normalise_name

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
# By the car's own sides: with its nose toward the picture's left, a car shows its left side.
VIEWS = ("front", "rear", "left", "right", "front-left", "front-right", "rear-left", "rear-right")
MIRRORED_VIEWS = (0, 1, 3, 2, 5, 4, 7, 6)

SPELLINGS = {
    "usable": dict.fromkeys(["yes", "y", "true", "1", "usable"], "yes")
    | dict.fromkeys(["no", "n", "false", "0", "unusable"], "no"),
    "view": {normalise_name(view): view for view in VIEWS},
}
TASKS = tuple(SPELLINGS)
# Labels that a person may give beside those of the two tasks.
REASON_TASK, BOX_TASK = "unusable:reason", "car:box"
CORRECTED_TASKS = (*TASKS, REASON_TASK, BOX_TASK)

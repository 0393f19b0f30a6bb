"""The usability classes and views of triage, in the order of its network's outputs, and the tasks that label them."""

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

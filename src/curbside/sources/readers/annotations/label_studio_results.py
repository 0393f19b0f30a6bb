"""What one annotator said about one photo in Label Studio, and how several annotators' answers become one."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from curbside.sources.readers.annotations.base import Box
from curbside.sources.readers.annotations.shapes import enclosing_box, rotated_box

Vote = TypeVar("Vote", bound=Hashable)
_SIZE_KEYS = ("original_width", "original_height")
_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_VALUE_KEYS = ("choices", "taxonomy", *_LABEL_KEYS, "text", "rating", "number")


@dataclass
class Answer:
    """One annotation: a value for each control of the whole photo, and a box with such values for each region."""

    fields: dict[str, Any] = field(default_factory=dict)
    regions: list[tuple[Box, dict[str, Any]]] = field(default_factory=list)
    class_controls: set[str] = field(default_factory=set)  # These controls may give the whole photo's class.


def parse_results(results: list[dict[str, Any]]) -> Answer:
    """Parse an annotation of the full JSON export. The results that describe one region share its id."""
    answer = Answer()
    regions: dict[Any, tuple[Box, dict[str, Any]]] = {}
    for number, result in enumerate(results):
        if "value" in result:  # A relation between regions has no value.
            value, control = result["value"] | {name: result.get(name) for name in _SIZE_KEYS}, result["from_name"]
            if (box := _parse_box(value)) is not None:
                _, fields = regions.setdefault(result.get("id", number), (box, {}))
                fields |= _region_fields(control, value)
            elif not {"x", "rle"} & set(value):  # Keypoints and brush strokes have no box.
                _add_photo_value(answer, control, value)
    answer.regions = list(regions.values())
    return answer


def parse_record(record: dict[str, Any]) -> Answer:
    """Parse a record of the JSON-MIN or CSV export, which has a column for each control. A CSV cell may hold JSON."""
    answer = Answer()
    regions: dict[Box, dict[str, Any]] = defaultdict(dict)
    for control, cell in record.items():
        if isinstance(cell, str) and cell.startswith(('[{"', '{"')):
            cell = json.loads(cell)
        if not isinstance(cell, dict | list):
            answer.fields[control] = cell
            continue
        for value in cell if isinstance(cell, list) else [cell]:
            if isinstance(value, dict) and (box := _parse_box(value)) is not None:
                regions[box] |= _region_fields(control, value)
            elif isinstance(value, dict) and not {"x", "rle"} & set(value):
                _add_photo_value(answer, control, value)
    answer.regions = list(regions.items())
    return answer


def _add_photo_value(answer: Answer, control: str, value: dict[str, Any]) -> None:
    answer.fields[control] = _as_text(value)
    if {"choices", "taxonomy"} & set(value):
        answer.class_controls.add(control)


def _region_fields(control: str, value: dict[str, Any]) -> dict[str, Any]:
    text = _as_text(value)
    if text is None:
        return {}
    return {control: text, "label": text} if set(_LABEL_KEYS) & set(value) else {control: text}


def _as_text(value: dict[str, Any]) -> str | None:
    """Return a control's value. Several choices are joined with `|`, and the levels of a taxonomy with `/`."""
    items: Any = next((value[key] for key in _VALUE_KEYS if key in value), [])
    items = items if isinstance(items, list) else [items]
    return "|".join(sorted("/".join(item) if isinstance(item, list) else str(item) for item in items)) or None


def _parse_box(value: dict[str, Any]) -> Box | None:
    """Return the box around a region in shares of the photo. Label Studio gives percentages, and rotates in pixels."""
    width, height = (float(value.get(name) or 100) for name in _SIZE_KEYS)
    if "points" in value:
        x1, y1, x2, y2 = enclosing_box([float(number) / 100 for point in value["points"] for number in point])
    elif "x" in value and {"height", "radiusY"} & set(value):
        x, y = value["x"] * width, value["y"] * height
        if "height" in value:
            box = x, y, x + value["width"] * width, y + value["height"] * height
        else:
            x_radius, y_radius = value["radiusX"] * width, value["radiusY"] * height
            box = x - x_radius, y - y_radius, x + x_radius, y + y_radius
        x1, y1, x2, y2 = rotated_box(box, value.get("rotation") or 0, (x, y))
        x1, y1, x2, y2 = x1 / width / 100, y1 / height / 100, x2 / width / 100, y2 / height / 100
    else:
        return None
    return max(x1, 0.0), max(y1, 0.0), min(x2, 1.0), min(y2, 1.0)


def merge_answers(answers: Sequence[Answer]) -> tuple[Answer, bool]:
    """Return what most annotators say, and whether some value is left empty because it has no majority.

    Annotators agree on regions if they found the same number of each class. The boxes are then the last one's.
    """
    if len(answers) == 1:
        return answers[0], False
    merged, is_disputed = Answer(), False
    for control in dict.fromkeys(control for answer in answers for control in answer.fields):
        votes = [vote for answer in answers if (vote := answer.fields.get(control)) is not None]
        merged.fields[control] = _majority(votes)
        is_disputed |= bool(votes) and merged.fields[control] is None
    classes = [tuple(sorted(fields.get("label", "") for _, fields in answer.regions)) for answer in answers]
    if (agreed := _majority(classes)) is not None:
        merged.regions = dict(zip(classes, answers, strict=True))[agreed].regions
    return merged, is_disputed or (agreed is None and bool(answers))


def _majority(votes: Sequence[Vote]) -> Vote | None:
    return next((vote for vote, count in Counter(votes).items() if 2 * count > len(votes)), None)

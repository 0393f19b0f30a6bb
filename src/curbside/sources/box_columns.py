"""Recognition of the columns of a user's table that hold a box."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from curbside.names import normalise_name
from curbside.sources.photo_table import BOX_COLUMNS

# These are the meanings that a box's four numbers may have.
_CORNERS, _CORNER_AND_SIZE, _CENTRE_AND_SIZE = "x1, y1, x2, y2", "x, y, width, height", "centre x, y, width, height"
_SIZE_NAMES = ("w h", "width height")
_COLUMN_NAMES = {
    _CORNERS: [
        "x1 y1 x2 y2",
        "xmin ymin xmax ymax",
        "roix1 roiy1 roix2 roiy2",
        "left top right bottom",
        "x0 y0 x1 y1",
        "xtl ytl xbr ybr",
    ],
    _CORNER_AND_SIZE: [f"{corner} {size}" for corner in ("x y", "left top") for size in _SIZE_NAMES],
    _CENTRE_AND_SIZE: [
        f"{centre} {size}" for centre in ("xcenter ycenter", "centerx centery", "cx cy") for size in _SIZE_NAMES
    ],
}
_BOX_WORD = r"(?:b|bnd|bounding)?box(?:es)?"
_NUMBER = r"-?\d+(?:\.\d*)?(?:e-?\d+)?"
_FOUR_NUMBERS = rf"^[\[(\s]*({_NUMBER})" + rf"[\s,;|]+({_NUMBER})" * 3 + r"[\])\s]*$"
_MIN_NARROW_BOXES = 10


class ColumnReading(NamedTuple):
    """Expressions for columns of the photo table, the names of the user's columns that they read, and any guess."""

    expressions: Sequence[pl.Expr] = ()
    names: Sequence[str] = ()
    note: str | None = None


def find_box(table: pl.DataFrame) -> ColumnReading:
    """Return how `x1`, `y1`, `x2` and `y2` are read from four columns or from one. It is empty without a box."""
    return _find_four_columns(table) or _find_one_column(table) or ColumnReading()


def _find_four_columns(table: pl.DataFrame) -> ColumnReading | None:
    # The four must be fields of one nested object. `bbox_width` wins over `width`, which is then the photo's.
    names_by_parent: dict[str, dict[str, str]] = defaultdict(dict)
    for name in sorted(table.columns, key=lambda name: "box" in name.lower()):
        parent, _, field = re.sub(rf"(?i)^(roi|{_BOX_WORD})\.", r"\1", name).rpartition(".")
        names_by_parent[parent][re.sub(f"^{_BOX_WORD}", "", normalise_name(field))] = name
    for meaning, conventions in _COLUMN_NAMES.items():
        for short_names in map(str.split, conventions):
            for parent, by_short_name in names_by_parent.items():
                if all(name in by_short_name for name in short_names):
                    names = [by_short_name[name] for name in short_names]
                    numbers = [pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False) for name in names]
                    is_create_ml = parent.endswith(".coordinates") and short_names[0] == "x"
                    return ColumnReading(_to_corners(numbers, _CENTRE_AND_SIZE if is_create_ml else meaning), names)
    return None


def _find_one_column(table: pl.DataFrame) -> ColumnReading | None:
    for column in table:
        name = re.fullmatch(f"({_BOX_WORD})(xyxy|xywh)?", normalise_name(column.name.rpartition(".")[2]))
        if name is None or column.str.contains(_FOUR_NUMBERS).sum() <= column.count() / 2:
            continue
        groups = pl.col(column.name).str.extract_groups(_FOUR_NUMBERS)
        numbers = [groups.struct[index].cast(pl.Float64, strict=False) for index in range(4)]
        if name[2]:
            return ColumnReading(
                _to_corners(numbers, _CORNERS if name[2] == "xyxy" else _CORNER_AND_SIZE), [column.name]
            )
        # COCO and Hugging Face put a size in `bbox`. Curbside and torchvision put corners in `box` and `boxes`.
        meaning = _infer_meaning(table, numbers) or (_CORNER_AND_SIZE if name[1].startswith("bbox") else _CORNERS)
        other_name, other = ("bbox_xywh", _CORNER_AND_SIZE) if meaning == _CORNERS else ("bbox_xyxy", _CORNERS)
        note = f"{column.name!r} is read as {meaning}. If it holds {other}, rename it to {other_name}."
        return ColumnReading(_to_corners(numbers, meaning), [column.name], note)
    return None


def _infer_meaning(table: pl.DataFrame, numbers: list[pl.Expr]) -> str | None:
    """Return whether the last two of a box's numbers are a corner or a size, or None if the data fit both."""
    x, y, third, fourth = numbers
    if table.select(((third <= x) | (fourth <= y)).mean()).item() > 0.02:
        return _CORNER_AND_SIZE
    names = {re.sub("^(image|img)", "", normalise_name(name)): name for name in table.columns}
    if "width" in names and "height" in names:
        width, height = (pl.col(names[name]).cast(pl.Float64, strict=False) for name in ("width", "height"))
        overflows = (x + third > 1.02 * width) | (y + fourth > 1.02 * height)
        if (table.select(overflows.mean()).item() or 0) > 0.1:
            return _CORNERS
    # If the third number were a width, it wouldn't come close to `x` this often and yet never fall below it.
    narrow_count = table.select(x.filter(x > 0.7 * third).n_unique()).item()
    return _CORNERS if narrow_count >= _MIN_NARROW_BOXES else None


def _to_corners(numbers: list[pl.Expr], meaning: str) -> list[pl.Expr]:
    x, y, width, height = numbers
    if meaning == _CENTRE_AND_SIZE:
        x, y = x - width / 2, y - height / 2
    corners = numbers if meaning == _CORNERS else [x, y, x + width, y + height]
    return [corner.alias(name) for corner, name in zip(corners, BOX_COLUMNS, strict=True)]

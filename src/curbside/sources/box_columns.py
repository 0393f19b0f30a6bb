"""Recognition of the columns of a user's table that hold a box."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from curbside.errors import SourceError
from curbside.names import normalise_name
from curbside.sources.photo_table import BOX_COLUMNS

# A reader that has measured some of a table's photos gives their sizes in these columns.
MEASURED_SIZE = ("curbside:width", "curbside:height")
_CONVENTIONS = {"xyxy": "x1, y1, x2, y2", "xywh": "x, y, width, height", "cxcywh": "centre x, y, width, height"}
_SIZE_NAMES = ("w h", "width height")
_COLUMN_NAMES = {
    "xyxy": [
        "x1 y1 x2 y2",
        "xmin ymin xmax ymax",
        "roix1 roiy1 roix2 roiy2",
        "left top right bottom",
        "x0 y0 x1 y1",
        "xtl ytl xbr ybr",
    ],
    "xywh": [f"{corner} {size}" for corner in ("x y", "left top") for size in _SIZE_NAMES],
    "cxcywh": [
        f"{centre} {size}" for centre in ("xcenter ycenter", "centerx centery", "cx cy") for size in _SIZE_NAMES
    ],
}
_BOX_WORD = r"(?:b|bnd|bounding)?box(?:es)?"
_NUMBER = r"-?\d+(?:\.\d*)?(?:e-?\d+)?"
_FOUR_NUMBERS = rf"^[\[(\s]*({_NUMBER})" + rf"[\s,;|]+({_NUMBER})" * 3 + r"[\])\s]*$"
_MIN_NARROW_BOXES = 10
_MIN_FITTING_SHARE, _TIED_SHARE, _EDGE_TOLERANCE = 0.8, 0.02, 0.02


class ColumnReading(NamedTuple):
    """Expressions for columns of the photo table, the names of the user's columns that they read, and any guess."""

    expressions: Sequence[pl.Expr] = ()
    names: Sequence[str] = ()
    note: str | None = None


def find_box(table: pl.DataFrame) -> ColumnReading:
    """Return how `x1`, `y1`, `x2` and `y2` are read from four columns or from one. It is empty without a box."""
    # In an output of `triage`, `x1` to `y2` are its box around the car. A box that the user gave comes before that.
    tables = [table.drop(BOX_COLUMNS, strict=False), table] if "usable_confidence" in table.columns else [table]
    reading = next(filter(None, (_find_four_columns(part) or _find_one_column(part) for part in tables)), None)
    return reading._replace(names=[*reading.names, *MEASURED_SIZE]) if reading else ColumnReading()


def parse_coordinates(cells: pl.DataFrame) -> list[pl.Expr]:
    """Return each column of text as numbers. A comma is a decimal mark, unless all are placed as in `1,024`."""
    with_commas = pl.concat([column.filter(column.str.contains(",", literal=True)) for column in cells])
    replacement = "" if with_commas.str.contains(r"^[1-9],\d{3}(\.\d+)?$").all() else "."
    return [pl.col(name).str.replace(",", replacement).cast(pl.Float64, strict=False) for name in cells.columns]


def _find_four_columns(table: pl.DataFrame) -> ColumnReading | None:
    # The four must be fields of one nested object. `bbox_width` wins over `width`, which is then the photo's.
    names_by_parent: dict[str, dict[str, str]] = defaultdict(dict)
    for name in sorted(table.columns, key=lambda name: "box" in name.lower()):
        parent, _, field = re.sub(rf"(?i)^(roi|{_BOX_WORD})\.", r"\1", name).rpartition(".")
        field = re.sub(r"(?i)^input_(?=[xy][12]$)", "", field)  # An output gives this prefix to the user's box.
        names_by_parent[parent][re.sub(f"^{_BOX_WORD}", "", normalise_name(field))] = name
    for convention, spellings in _COLUMN_NAMES.items():
        for short_names in map(str.split, spellings):
            for parent, by_short_name in names_by_parent.items():
                if all(name in by_short_name for name in short_names):
                    names = [by_short_name[name] for name in short_names]
                    numbers = parse_coordinates(table.select(names))
                    if short_names[0] != "x":
                        return ColumnReading(_to_corners(numbers, convention), names)
                    if parent.endswith(".coordinates"):  # This is Create ML's format.
                        return ColumnReading(_to_corners(numbers, "cxcywh"), names)
                    return _read_position_and_size(table, names, numbers)
    return None


def _read_position_and_size(table: pl.DataFrame, names: list[str], numbers: list[pl.Expr]) -> ColumnReading:
    """Read the columns `x`, `y`, `width` and `height`, whose position is a corner in COCO and a centre in YOLO."""
    boxes = _with_photo_sizes(table, names, numbers)
    convention, _ = _infer_convention(boxes, ["xywh", "cxcywh"])
    place, other_names = ("top left corner", "cx and cy") if convention == "xywh" else ("centre", "left and top")
    note = f"{names[0]!r} and {names[1]!r} are read as a box's {place}. If that is wrong, rename them to {other_names}."
    is_usual = convention == "xywh" and not (boxes["width"] == 1).any()
    return ColumnReading(_to_corners(numbers, convention), names, None if is_usual else note)


def _find_one_column(table: pl.DataFrame) -> ColumnReading | None:
    for column in table:
        parent, _, field = column.name.rpartition(".")
        name = re.fullmatch(f"({_BOX_WORD})({'|'.join(_CONVENTIONS)})?", normalise_name(field))
        if name is None or column.str.contains(_FOUR_NUMBERS).sum() <= column.count() / 2:
            continue
        groups = pl.col(column.name).str.extract_groups(_FOUR_NUMBERS)
        numbers = [groups.struct[index].cast(pl.Float64, strict=False) for index in range(4)]
        if name[2]:
            return ColumnReading(_to_corners(numbers, name[2]), [column.name])
        # COCO and Hugging Face put a size in `bbox`. Curbside and torchvision put corners in `box` and `boxes`.
        candidates = ["xywh", "xyxy", "cxcywh"] if name[1].startswith("bbox") else list(_CONVENTIONS)
        convention, share = _infer_convention(_with_photo_sizes(table, [column.name], numbers), candidates)
        advice = "rename it to " + " or ".join(f"bbox_{other}" for other in candidates if other != convention)
        note = f"{column.name!r} is read as {convention} ({_CONVENTIONS[convention]}). If that is wrong, {advice}."
        if share < _MIN_FITTING_SHARE:
            misfit = f"The boxes in {column.name!r} fit their photos as none of {', '.join(candidates)}."
            if parent:
                raise SourceError(misfit)
            note += f" {misfit}"  # A flat table's `width` and `height` may be something else's, such as the car's.
        return ColumnReading(_to_corners(numbers, convention), [column.name], note)
    return None


def _with_photo_sizes(table: pl.DataFrame, names: list[str], numbers: list[pl.Expr]) -> pl.DataFrame:
    """Return each box's numbers as `a` to `d`, with its `area` and its photo's `width` and `height`, or nulls."""
    columns = {re.sub("^(image|img)", "", normalise_name(name)): name for name in table.columns if name not in names}
    size = MEASURED_SIZE if MEASURED_SIZE[0] in table.columns else (columns.get("width"), columns.get("height"))
    area = columns.get(normalise_name(names[0].rpartition(".")[0] + "area"))
    evidence = [(pl.col(name) if name else pl.lit(None)).cast(pl.Float64, strict=False) for name in (*size, area)]
    boxes = table.select(**dict(zip([*"abcd", "width", "height", "area"], [*numbers, *evidence], strict=True)))
    boxes = boxes.filter(pl.max_horizontal(*"abcd") > 0)  # Four zeros stand for no box.
    if (boxes.select(pl.max_horizontal(*"abcd").max()).item() or 0) <= 1 + _EDGE_TOLERANCE:
        return boxes.with_columns(width=1, height=1)
    return boxes


def _infer_convention(boxes: pl.DataFrame, candidates: list[str]) -> tuple[str, float]:
    """Return the convention under which the most boxes lie inside their photos, and the share that do.

    A tie is decided by the boxes' areas, then by narrow boxes, and then by the order of `candidates`.
    """
    sized = boxes.drop_nulls(["width", "height"])
    scores = {name: _score(sized if len(sized) else boxes, name) for name in candidates}
    best_share = max(share for share, _ in scores.values())
    fitting = [name for name in candidates if scores[name][0] >= best_share - _TIED_SHARE]
    # If the third number were a width, it wouldn't come close to the first this often and yet never fall below it.
    are_corners = boxes.filter(pl.col("a") > 0.7 * pl.col("c"))["a"].n_unique() >= _MIN_NARROW_BOXES
    return max(fitting, key=lambda name: (scores[name][1], are_corners and name == "xyxy")), best_share


def _score(boxes: pl.DataFrame, convention: str) -> tuple[float, ...]:
    """Return the share of boxes that lie inside their photos, and the share that have their given area."""
    x1, y1, x2, y2 = _to_corners([pl.col(name) for name in "abcd"], convention)
    margin = (_EDGE_TOLERANCE * pl.max_horizontal("width", "height")).fill_null(float("inf"))
    inside = (x2 <= pl.col("width") + margin) & (y2 <= pl.col("height") + margin)
    fits = (x2 > x1) & (y2 > y1) & (pl.min_horizontal(x1, y1) >= -margin) & inside.fill_null(True)
    has_area = ((x2 - x1) * (y2 - y1) / pl.col("area") - 1).abs() < 0.05
    return boxes.select(fits=fits.fill_null(False).mean().fill_null(1), area=has_area.mean().fill_null(0)).row(0)


def _to_corners(numbers: list[pl.Expr], convention: str) -> list[pl.Expr]:
    x, y, width, height = numbers
    if convention == "cxcywh":
        x, y = x - width / 2, y - height / 2
    corners = numbers if convention == "xyxy" else [x, y, x + width, y + height]
    return [corner.alias(name) for corner, name in zip(corners, BOX_COLUMNS, strict=True)]

"""The boxes in a Hugging Face dataset's `objects` column, whose coordinates follow no declared convention."""

from pathlib import Path
from typing import Any

import polars as pl

from curbside.errors import SourceError
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX
from curbside.sources.readers.containers.class_names import find_class_names
from curbside.sources.readers.containers.shards import replace_class_indices

OBJECTS = "curbside:objects"  # This column of the samples holds a list of boxes for each photo.
_BOX_FIELDS = ("bbox", "bboxes", "box", "boxes")
_CLASS_FIELDS = (
    *("category_name", "class_name", "category", "categories", "label", "labels", "class", "classes", "name"),
    *("category_id", "class_id"),
)
_A, _B, _C, _D = (pl.col("box").list.get(index, null_on_oob=True) for index in range(4))
# COCO's convention, which Hugging Face's guides use, comes first and so wins if the boxes fit several equally well.
_CONVENTIONS = {
    "[x, y, width, height]": (_A, _B, _A + _C, _B + _D),
    "[x1, y1, x2, y2]": (_A, _B, _C, _D),
    "[centre x, centre y, width, height]": (_A - _C / 2, _B - _D / 2, _A + _C / 2, _B + _D / 2),
}
_MIN_FITTING_SHARE, _TIED_SHARE, _EDGE_TOLERANCE = 0.8, 0.02, 0.02


def _item_fields(dtype: pl.DataType) -> list[str]:
    """Return the field names of a struct of lists or a list of structs."""
    item = dtype.inner if isinstance(dtype, pl.List) else dtype
    return [field.name for field in item.fields] if isinstance(item, pl.Struct) else []


def extract_objects(table: pl.DataFrame, features: Any, file: Path) -> pl.DataFrame:
    """Replace a table's column of boxes, if it has one, by `OBJECTS`: lists of `box`, `label` and `area`."""
    column = next((name for name, dtype in table.schema.items() if set(_item_fields(dtype)) & set(_BOX_FIELDS)), None)
    if column is None:
        return table
    fields = _item_fields(table.schema[column])
    box, label = (next((name for name in names if name in fields), None) for names in (_BOX_FIELDS, _CLASS_FIELDS))
    wanted = {new: old for new, old in {"box": box, "label": label, "area": "area"}.items() if old in fields}
    items = table.select(column).with_row_index("row")
    if isinstance(table.schema[column], pl.List):
        items = items.explode(column)
    items = items.select("row", **{new: pl.col(column).struct[old] for new, old in wanted.items() if old})
    box_type = items.schema["box"]
    if isinstance(box_type, pl.List) and box_type.inner.is_nested():
        items = items.filter(pl.col("box").list.len() > 0).explode(list(wanted))
    if "label" in items.columns:
        names = find_class_names(features, column, str(label)) if items["label"].dtype.is_integer() else None
        items = items.with_columns(replace_class_indices(items["label"], names, file))
    objects = pl.struct(
        pl.col("box").cast(pl.List(pl.Float64)),
        label=pl.col("label") if "label" in wanted else pl.lit(None, pl.String),
        area=(pl.col("area") if "area" in wanted else pl.lit(None)).cast(pl.Float64),
    )
    per_row = items.drop_nulls("box").group_by("row").agg(objects.alias(OBJECTS))
    rows = table.with_row_index("curbside:row").select(row="curbside:row")
    return table.drop(column).with_columns(rows.join(per_row, "row", "left", maintain_order="left")[OBJECTS])


def to_boxes(objects: pl.Series, sizes: pl.DataFrame, location: str) -> tuple[pl.DataFrame, str]:
    """Return `row`, the corners and the label of each box, and a note that says how its numbers were read.

    `sizes` has each photo's `width` and `height`, or nulls. The convention is the one under which the most boxes lie
    inside their photos, and have the `area` that is given for them.
    """
    items = sizes.with_columns(objects).with_row_index("row", 1).explode(OBJECTS).unnest(OBJECTS).drop_nulls("box")
    if (items.select(pl.col("box").list.max().max()).item() or 0) <= 1 + _EDGE_TOLERANCE:
        items = items.with_columns(width=1, height=1)
    sized = items.drop_nulls(["width", "height"])
    judged = items if sized.is_empty() else sized
    scores = {name: _score(judged, *edges) for name, edges in _CONVENTIONS.items()}
    best_share = max(share for share, _ in scores.values())
    if best_share < _MIN_FITTING_SHARE:
        raise SourceError(f"The boxes in {location} fit their photos as none of {', '.join(_CONVENTIONS)}.")
    fitting = [name for name, (share, _) in scores.items() if share >= best_share - _TIED_SHARE]
    chosen = max(fitting, key=lambda name: scores[name][1])
    edges = dict(zip(BOX_COLUMNS, _CONVENTIONS[chosen], strict=True))
    boxes = items.select("row", pl.col("label").alias(FIELD_PREFIX + "label"), **edges)
    rivals = [name for name in fitting if name != chosen and scores[name][1] == scores[chosen][1]]
    return boxes, f"Boxes are read as {chosen}." + (f" They would also fit as {' or '.join(rivals)}." if rivals else "")


def _score(items: pl.DataFrame, x1: pl.Expr, y1: pl.Expr, x2: pl.Expr, y2: pl.Expr) -> tuple[float, float]:
    """Return the share of boxes that lie inside their photos, and the share that have their given area."""
    margin = (_EDGE_TOLERANCE * pl.max_horizontal("width", "height")).fill_null(2)
    inside = (x2 <= pl.col("width") + margin) & (y2 <= pl.col("height") + margin)
    fits = (x2 > x1) & (y2 > y1) & (pl.min_horizontal(x1, y1) >= -margin) & inside.fill_null(True)
    has_area = ((x2 - x1) * (y2 - y1) / pl.col("area") - 1).abs() < 0.05
    shares = items.select(fits=fits.fill_null(False).mean().fill_null(1), area=has_area.mean().fill_null(0))
    return shares["fits"][0], shares["area"][0]

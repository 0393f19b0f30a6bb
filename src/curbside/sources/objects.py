"""Helpers for photo tables in which a sample may be an object, which is one box of a photo, instead of a whole photo.

The column `is_object` marks such rows. `datasets.objects` decides when to add it, and other tables don't have it.
"""

import numpy as np
import polars as pl

from curbside.images.decode import FULL_BOX, Box
from curbside.images.framing import add_box_margin
from curbside.out_of_core.batches import AnyTable, Table
from curbside.out_of_core.queries import count_distinct, count_rows, has_rows
from curbside.sources.photo_table import BOX_COLUMNS, IS_USED, agreed_value, exclude

UNUSABLE_BOX = "its box is incomplete, empty or outside the photo"  # This is a value of `reason`.


def is_object(photos: AnyTable) -> pl.Expr:
    """Return an expression for whether each row's sample is its box."""
    return pl.col("is_object").fill_null(False) if "is_object" in photos.collect_schema() else pl.lit(False)


def has_objects(photos: AnyTable) -> bool:
    """Return whether the sample of any row is its box."""
    return "is_object" in photos.collect_schema() and has_rows(photos.lazy().filter(is_object(photos)))


def has_box(photos: AnyTable) -> pl.Expr:
    """Return an expression for whether the user gave each row a box, even one that the scan has discarded."""
    has_edge = pl.any_horizontal(pl.col(BOX_COLUMNS).is_not_null())
    return has_edge | pl.col("bad_box").fill_null(False) if "bad_box" in photos.collect_schema() else has_edge


def sample_noun(photos: AnyTable) -> str:
    """Return what a message calls one of these rows: "object" or "photo"."""
    return "object" if has_objects(photos) else "photo"


def sample_key(photos: AnyTable) -> list[str]:
    """Return the columns that identify a sample. A box may be null, so a join on them needs `nulls_equal`."""
    return ["content", *BOX_COLUMNS] if has_objects(photos) else ["content"]


def sample_regions(photos: pl.DataFrame) -> list[Box]:
    """Return the part of its photo that each scanned row stands for: an object's box with a margin, or all of it."""
    if not has_objects(photos):
        return [FULL_BOX] * len(photos)
    boxes = photos.select(pl.when(is_object(photos)).then(pl.col(BOX_COLUMNS))).to_numpy()
    return [FULL_BOX if np.isnan(box[0]) else tuple(box) for box in add_box_margin(boxes, min_side=0).tolist()]


def sample_sizes(photos: pl.DataFrame) -> pl.DataFrame:
    """Return the `width` and `height`, in pixels, of each scanned row's sample: an object's box, or the photo."""
    if not has_objects(photos):
        return photos.select("width", "height")
    return photos.select(
        pl.col(extent) * pl.when(is_object(photos)).then(pl.col(far) - pl.col(near)).fill_null(1)
        for extent, near, far in (("width", "x1", "x2"), ("height", "y1", "y2"))
    )


def object_box_columns(files: AnyTable) -> list[pl.Expr]:
    """Return each object's box in pixels, as columns for a table that is to be written, or none if it has no object."""
    if not has_objects(files):
        return []
    return [
        pl.when(is_object(files)).then(pl.col(edge) * pl.col(extent)).round(2)
        for edge, extent in zip(BOX_COLUMNS, ["width", "height"] * 2, strict=True)
    ]


def exclude_unusable_boxes(scanned: Table) -> Table:
    """Exclude the objects whose box the scan has discarded, since the whole photo can't stand in for one."""
    return exclude(scanned, is_object(scanned) & pl.col("bad_box"), UNUSABLE_BOX)


def has_repeated_paths(files: AnyTable) -> bool:
    """Return whether any path has several rows. This takes little memory, and spares most tables a costlier step."""
    return count_distinct(files, "path") < count_rows(files)


def merge_rows_of_each_photo(table: Table) -> Table:
    """Merge the used rows of each photo into its first. A value on which they disagree becomes null."""
    if not has_repeated_paths(table.filter(IS_USED)):
        return table
    is_repeated = IS_USED & pl.struct("path", "status").is_duplicated()
    files = table.lazy().with_row_index("_row").collect()
    values = pl.exclude("path", "rows", "_row")
    agreed = agreed_value(values)
    merged = files.filter(is_repeated).group_by("path").agg(agreed, pl.col("rows", "_row").first())
    # Two different boxes may agree on some edges, and those edges alone are not a box.
    merged = merged.with_columns(
        pl.when(pl.all_horizontal(pl.col(BOX_COLUMNS).is_not_null())).then(pl.col(BOX_COLUMNS))
    )
    files = pl.concat([files.filter(~is_repeated), merged], how="diagonal").sort("_row").drop("_row")
    return files if isinstance(table, pl.DataFrame) else files.lazy()

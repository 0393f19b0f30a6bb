"""The choice of what a sample is in a source with boxes: each box, which is then called an object, or each photo."""

from contextlib import suppress
from math import prod
from statistics import median

import polars as pl

from curbside.datasets.labels import FROM_FOLDERS, NO_VALUE, label_field
from curbside.errors import PhotoError
from curbside.formatting import pluralise
from curbside.images.decode import check_image_header, read_file
from curbside.out_of_core.positions import select_rows, take_rows
from curbside.out_of_core.queries import collect_column, count_distinct, count_rows, has_rows
from curbside.sources.objects import has_box, merge_rows_of_each_photo
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX, IS_USED, SEVERAL_OBJECTS, exclude, field_names
from curbside.sources.scan import IS_BOX_IN_PIXELS

NO_OBJECT = "the photo has no labelled object"  # This is a value of `reason`.
# A stray repeated row in a large table of single subjects must not change what the model is given.
_MIN_SHARE_WITH_SEVERAL_BOXES = 0.01
# A box with under a fifth of the photo's side is too small for a classifier of whole photos, or a localiser, to see.
_MIN_SUBJECT_AREA = 0.2**2
_MEASURED_BOXES = 31


def choose_samples(files: pl.LazyFrame, field: str, crop: str) -> tuple[pl.LazyFrame, list[str]]:
    """Make each box of a labelled photo table a sample, or else leave one row for each photo. Return it with notes.

    `field` is where the labels came from, and `crop` is the setting.
    """
    if cause := _why_boxes_are_samples(files, field, crop):
        files = _as_objects(files)
        note = f"{cause}, so each box is one sample, grouped by photo: {_count_objects(files)}."
        return files, [f"{note} To classify whole photos instead, add --crop off."]
    merged = _as_whole_photos(files)
    note = "Each photo is one sample, even if it has several boxes."
    return merged, [note] if count_rows(merged) < count_rows(files) else []


def choose_test_samples(
    files: pl.LazyFrame, field: str, crop: str, learned_from_boxes: bool
) -> tuple[pl.LazyFrame, list[str]]:
    """Do as `choose_samples` does for photos that are to be scored. `crop` is the setting of the model's training.

    A model of whole photos is scored on boxes only if labels differ within a photo, and so can't be the photo's own.
    """
    if learned_from_boxes and not has_rows(files.filter(has_box(files))):
        return files, ["The test photos have no boxes, so each is scored whole, as a cut-out of one object."]
    labels_differ = _differs_within_a_photo(files.filter(has_box(files)), "label")
    if learned_from_boxes or (labels_differ and _why_boxes_are_samples(files, field, crop)):
        files = _as_objects(files)
        return files, [f"Each box of the test photos is scored as one sample: {_count_objects(files)}."]
    return _as_whole_photos(files), []


def _count_objects(files: pl.LazyFrame) -> str:
    """Return a phrase that counts the used objects, their photos, and the photos that are used whole."""
    used = files.filter(IS_USED)
    objects = used.filter("is_object")
    counts = f"{pluralise(count_rows(objects), 'object')} in {pluralise(count_distinct(objects, 'path'), 'photo')}"
    whole_count = count_rows(used.filter(~pl.col("is_object")))
    return f"{counts}, and {pluralise(whole_count, 'whole photo')} with a label but no box" if whole_count else counts


def _as_objects(files: pl.LazyFrame) -> pl.LazyFrame:
    """Mark each row that has a box as an object, and say why the rows with neither a box nor a label are excluded."""
    files = files.with_columns(is_object=has_box(files))
    is_empty = ~pl.col("is_object") & pl.col("reason").str.starts_with(NO_VALUE)
    files = files.with_columns(reason=pl.when(is_empty).then(pl.lit(NO_OBJECT)).otherwise("reason"))
    photo = pl.col("path").hash()
    is_beside_objects = ~pl.col("is_object") & photo.is_in(collect_column(files.filter("is_object"), photo).implode())
    return exclude(files, is_beside_objects, "it has no box, and the photo's other rows do")


def _as_whole_photos(files: pl.LazyFrame) -> pl.LazyFrame:
    """Leave one used row for each photo, and exclude the photos whose boxes have different labels."""
    return exclude(merge_rows_of_each_photo(files), pl.col("label").is_null(), SEVERAL_OBJECTS)


def _why_boxes_are_samples(files: pl.LazyFrame, field: str, crop: str) -> str | None:
    """Return the start of a sentence that says why each box must be a sample, or None if each photo is to be one."""
    # Excluded rows count too, so that a `--where` which leaves one box in each photo changes nothing.
    boxed = files.filter(has_box(files))
    if crop == "off" or not has_rows(boxed):
        return None
    crowded = select_rows(boxed, collect_column(boxed, pl.col("path").hash()).is_duplicated())
    if crop == "auto" and has_rows(crowded) and _labels_describe_photos(crowded, field):
        return None
    if count_distinct(crowded, "path") >= _MIN_SHARE_WITH_SEVERAL_BOXES * count_distinct(boxed, "path"):
        return "Some photos have several boxes"
    if crop == "auto" and (area := _median_box_area(boxed)) < _MIN_SUBJECT_AREA:
        return f"A typical box covers only {area:.1%} of its photo"
    return None


def _labels_describe_photos(crowded: pl.LazyFrame, field: str) -> bool:
    """Return whether the label is a photo's own, such as the weather, given the rows of photos with several boxes.

    Such a label never differs within a photo, and it comes from folders or the boxes' classes are in another field.
    """
    if _differs_within_a_photo(crowded, "label"):
        return False
    if field == FROM_FOLDERS:
        return True
    if (class_field := label_field(crowded, None)) != FROM_FOLDERS:
        return class_field != field
    # A field that has another value in nearly every row is an id or a measurement, and not a class.
    columns = [FIELD_PREFIX + name for name in field_names(crowded)]
    max_values = count_rows(crowded) / 2
    return any(
        _differs_within_a_photo(crowded, name) and count_distinct(crowded, name) <= max_values for name in columns
    )


def _differs_within_a_photo(rows: pl.LazyFrame, column: str) -> bool:
    rows = rows.drop_nulls(column)
    return count_distinct(rows, "path") < count_distinct(rows, "path", column)


def _median_box_area(boxed: pl.LazyFrame) -> float:
    """Return the median share of its photo that a box covers, from the headers of a few photos, or 1 if none opens."""
    area = (pl.col("x2") - pl.col("x1")) * (pl.col("y2") - pl.col("y1"))
    boxes = boxed.drop_nulls(BOX_COLUMNS).select("path", area=area, in_pixels=IS_BOX_IN_PIXELS)
    # The hash breaks ties, so that the choice of boxes doesn't depend on the order of the rows.
    by_area = collect_column(boxes, pl.arg_sort_by("area", pl.col("path").hash()))
    measured, shares = take_rows(boxes, by_area.gather_every(len(by_area) // _MEASURED_BOXES + 1)), []
    for path, box_area, in_pixels in measured.iter_rows():
        with suppress(PhotoError):
            shares.append(box_area / prod(check_image_header(read_file(path))) if in_pixels else box_area)
    return float(median(shares or [1]))

"""Recognition of the field that holds the labels, and of the placeholders that fill it in an unlabelled test set."""

import re

import polars as pl

from curbside.names import match_field, normalise_name
from curbside.out_of_core.batches import AnyTable
from curbside.out_of_core.queries import collect_column, count_distinct, count_rows, has_rows
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, field_names

LABEL_NAMES = ("label", "class", "classid", "classname", "annotationtag")
# Exports also use these names for the label, but a table of listings may use them for one attribute among many.
_POSSIBLE_LABEL_NAME = (
    r"labels|classes|choices?|target|tags?|gt|groundtruth|(true|class|image)label|(label|category)(name|id)?"
    r"|class(idx|index)"
)
# These fields describe the file or the work of labelling it, so they can't be the label.
_BOOKKEEPING_NAME = (
    r".*id|annotator|(created|updated)at|leadtime|(image)?(width|height)|split|(sub)?set|is(test|train|valid)|k?fold"
    r"|labelsource|listing"
)
_PLACEHOLDER = r"(?i)\s*(-1|-9+|0|unknown|unlabell?ed|none|test|tbd|\?|-)(\.0+)?\s*"
_MIN_PLACEHOLDER_ROWS = 5  # Fewer test photos than this may all be of the class 0 by chance.


def default_label_field(files: AnyTable) -> str | None:
    """Return the field that is named `label` or `class`, or else one like `category` if nothing else could be meant."""
    names = {name: normalise_name(name) for name in field_names(files)}
    if certain := [name for name, key in names.items() if key in LABEL_NAMES]:
        return certain[0]
    possible = [name for name, key in names.items() if re.fullmatch(_POSSIBLE_LABEL_NAME, key)]
    possible = [name for name in possible if not names[name].endswith("id")] or possible
    if len(possible) != 1:
        return None
    photos = files.lazy().filter(IS_USED)
    others = [FIELD_PREFIX + name for name, key in names.items() if not re.fullmatch(_BOOKKEEPING_NAME, key)]
    others = [column for column in others if column != FIELD_PREFIX + possible[0]]
    value_counts = (count_distinct(photos.drop_nulls(column), column) for column in others)
    is_ambiguous = any(1 < count <= count_rows(photos) / 2 for count in value_counts)
    has_class_folders = count_distinct(photos.drop_nulls("class_folder"), "class_folder") > 1
    holds_lists = has_rows(photos.filter(pl.col(FIELD_PREFIX + possible[0]).str.contains(r"^[\[{]|\|")))
    return None if is_ambiguous or has_class_folders or holds_lists else possible[0]


def find_label_column(files: pl.DataFrame, requested: str | None) -> str | None:
    """Return the column of the field that `--label` names, or else of the default label field, or None."""
    names = field_names(files)
    matches = (match_field(name, names) for name in requested_field_names(requested))
    name = next(filter(None, matches), None) or default_label_field(files)
    return FIELD_PREFIX + name if name else None


def requested_field_names(label: str | None) -> list[str]:
    """Return the fields that `--label` may mean: its whole value, and the first field of a formula like `a+b/5`."""
    return [label, formula_fields(label)[0]] if label else []


def formula_fields(label: str) -> list[str]:
    """Return the fields that a formula such as `make:model+year/5` names."""
    return [term.partition("/")[0].strip() for term in re.split("[+:]", label)]


def describe_placeholder(test_labels: pl.Series) -> str | None:
    """Return a sentence that says so if a test set's labels are all one placeholder, such as 0 or -1, or else None."""
    values = test_labels.drop_nulls().unique()
    if len(values) != 1 or test_labels.count() < _MIN_PLACEHOLDER_ROWS or not re.fullmatch(_PLACEHOLDER, values[0]):
        return None
    return (
        f"All {test_labels.count():,} test photos have {values[0]!r} in {test_labels.name.removeprefix(FIELD_PREFIX)!r}"
        ", which is taken to be a placeholder, so they are unlabelled."
    )


def without_placeholder_labels(files: pl.DataFrame, requested: str | None) -> tuple[pl.DataFrame, list[str]]:
    """Remove the labels of the test split if they are all one placeholder. Return the table and a note on that."""
    is_test = IS_USED & pl.col("given_split").eq_missing("test")
    column = find_label_column(files, requested) if files.select(is_test.any()).item() else None
    if column is None or (note := describe_placeholder(collect_column(files, pl.col(column).filter(is_test)))) is None:
        return files, []
    return files.with_columns(pl.when(~is_test).then(column).alias(column)), [note]

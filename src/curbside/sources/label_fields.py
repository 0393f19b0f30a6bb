"""The choice of the field that holds the labels when `--label` isn't given."""

import re

import polars as pl

from curbside.names import normalise_name
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, field_names

LABEL_NAMES = ("label", "class", "classid", "classname")
# Exports also use these names for the label, but a table of listings may use them for one attribute among many.
_POSSIBLE_LABEL_NAME = (
    r"labels|classes|choices?|target|tags?|gt|groundtruth|(true|class|image)label|(label|category)(name|id)?"
    r"|class(idx|index)"
)
# These fields describe the file or the work of labelling it, so they are no rivals for the label.
_BOOKKEEPING_NAME = (
    r".*id|annotator|(created|updated)at|leadtime|(image)?(width|height)|split|(sub)?set|is(test|train|valid)|k?fold"
    r"|labelsource|listing"
)


def default_label_field(files: pl.DataFrame) -> str | None:
    """Return the field that is named `label` or `class`, or else one like `category` if nothing else could be meant."""
    names = {name: normalise_name(name) for name in field_names(files)}
    if certain := [name for name, key in names.items() if key in LABEL_NAMES]:
        return certain[0]
    possible = [name for name, key in names.items() if re.fullmatch(_POSSIBLE_LABEL_NAME, key)]
    possible = [name for name in possible if not names[name].endswith("id")] or possible
    if len(possible) != 1:
        return None
    photos = files.filter(IS_USED)
    rivals = [FIELD_PREFIX + name for name, key in names.items() if not re.fullmatch(_BOOKKEEPING_NAME, key)]
    rivals = [column for column in rivals if column != FIELD_PREFIX + possible[0]]
    has_rival = any(1 < photos[column].drop_nulls().n_unique() <= len(photos) / 2 for column in rivals)
    has_class_folders = photos["class_folder"].drop_nulls().n_unique() > 1
    holds_lists = photos[FIELD_PREFIX + possible[0]].str.contains(r"^[\[{]|\|").any()
    return None if has_rival or has_class_folders or holds_lists else possible[0]

"""Choosing the label of each photo, and the photos that take part."""

import operator
import re

import polars as pl

from curbside.datasets.derived import derived, is_formula
from curbside.datasets.model_labels import is_model_labelled, with_label_source
from curbside.errors import DatasetError, SettingsError
from curbside.formatting import abbreviate_list, pluralise
from curbside.names import match_field, match_names, natural_sort_key, normalise_case, normalise_name
from curbside.settings import Settings
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, exclude, field_column, field_names

FROM_FOLDERS = "folder"
FILTERED_OUT, NO_VALUE = "filtered out by", "no value for"
_LABEL_NAMES = ("label", "class", "classid", "classname")
_FEWEST_TO_SCORE = 20
_ORDERINGS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


def label_field(files: pl.DataFrame, chosen: str | None) -> str:
    """The field that holds the labels, or `FROM_FOLDERS`."""
    fields = field_names(files)
    if chosen is None:
        return next((name for name in fields if normalise_name(name) in _LABEL_NAMES), FROM_FOLDERS)
    if chosen == FROM_FOLDERS or (is_formula(chosen) and chosen not in fields):
        return chosen
    return field_column(files, chosen, "--label").removeprefix(FIELD_PREFIX)


def with_labels(files: pl.DataFrame, field: str) -> tuple[pl.DataFrame, list[str]]:
    """Add `label`. Spellings that differ only in case or spacing become the commonest of them."""
    from_folders = field == FROM_FOLDERS and FIELD_PREFIX + field not in files.columns
    column = "class_folder" if from_folders else FIELD_PREFIX + field
    files = files.with_columns(
        label=pl.col(column).str.strip_chars() if column in files.columns else derived(files, field)
    )
    missing = "not in a class folder" if from_folders else f"{NO_VALUE} {field}"
    files = exclude(files, pl.col("label").is_null(), pl.col("reason").fill_null(missing))
    spellings = files.filter(IS_USED)["label"].value_counts().sort("count", "label", descending=[True, False])["label"]
    commonest: dict[str, str] = {}
    renamed = {name: kept for name in spellings if (kept := commonest.setdefault(normalise_case(name), name)) != name}
    merged = [f"{name!r} as {kept!r}" for name, kept in renamed.items()]
    notes = [f"Labels that differ only in case or spacing are one class: {abbreviate_list(merged)}."] if merged else []
    return with_label_source(files, field).with_columns(pl.col("label").replace(renamed)), notes


def with_known_labels(files: pl.DataFrame, field: str, chosen: str | None, classes: list[str]) -> pl.DataFrame:
    """Label photos that are to be scored, which may lack the training set's field and spell its classes otherwise."""
    if chosen is None and field == FROM_FOLDERS:
        field = label_field(files, None)
    elif is_formula(chosen or field) and field_names(files):
        field = chosen or field
    elif (own := match_field(chosen or field, field_names(files))) or chosen:
        field = own or label_field(files, chosen)
    else:
        field = label_field(files, None)
    files, _ = with_labels(files, field)
    matches = match_names(files.filter(IS_USED)["label"].unique(), classes)
    if not matches:
        found = abbreviate_list(files["label"].drop_nulls().unique().sort().to_list()) or "none"
        raise DatasetError(
            f"No photo to score has a known class. Their labels, from {describe(field)}: {found}. "
            f"The classes: {abbreviate_list(classes)}. Give class folders, or a table with the label's column."
        )
    return files.with_columns(pl.col("label").replace(matches))


def describe(field: str) -> str:
    return "folder names" if field == FROM_FOLDERS else f"the field {field!r}"


def parse_condition(condition: str) -> tuple[str, ...]:
    """Its field, sign and value."""
    if not (parts := re.fullmatch(r"\s*(.+?)\s*(!=|>=|<=|==?|>|<)\s*(.*?)\s*", condition)):
        raise SettingsError(f"--where {condition!r} is not like 'light=day', 'view!=rear,front' or 'year>=2015'.")
    return parts.groups()


def apply_where(files: pl.DataFrame, settings: Settings, lenient: bool = False) -> pl.DataFrame:
    """Leave out photos that fail a condition. With `lenient`, one on a field that they lack is passed over."""
    for condition in settings.where:
        name, sign, value = parse_condition(condition)
        if lenient and match_field(name, field_names(files)) is None:
            continue
        values = files[field_column(files, name, "--where")]
        if sign in _ORDERINGS:
            if not re.fullmatch(r"-?\d+(\.\d+)?", value):
                raise SettingsError(f"--where {condition!r}: {sign} needs a number.")
            numbers = pl.col(values.name).cast(pl.Float64, strict=False)
            passes = _ORDERINGS[sign](numbers, float(value)).fill_null(False)
        else:
            wanted = {normalise_case(part) for part in [value, *value.split(",")]}
            equal = [cell for cell in values.fill_null("").unique() if normalise_case(cell) in wanted]
            passes = pl.col(values.name).fill_null("").is_in(equal) != (sign == "!=")
        files = exclude(files, ~passes, f"{FILTERED_OUT} {condition}")
        if files.filter(IS_USED).is_empty():
            raise DatasetError(
                f"No photo passes --where {condition!r}. Its values: "
                f"{abbreviate_list(values.drop_nulls().unique().sort().to_list())}."
            )
    return files


def is_fit_for_validation(photos: pl.DataFrame) -> pl.Series:
    """A model's own labels would make any head look sure and right, so they count only if the others are too few."""
    others = photos.with_columns(other=~is_model_labelled(photos))["other"]
    return others | (others.sum() < _FEWEST_TO_SCORE)


def without_rare_classes(files: pl.DataFrame, smallest: int) -> pl.DataFrame:
    return exclude(files, IS_USED.sum().over("label") < smallest, f"its class has under {pluralise(smallest, 'photo')}")


def classes_of(photos: pl.DataFrame, field: str) -> list[str]:
    classes = sorted(photos["label"].unique(), key=natural_sort_key)
    if len(classes) >= 2:
        return classes
    problem = f"Training needs two classes or more, and {describe(field)} gave {pluralise(len(classes), 'class')}."
    if field != FROM_FOLDERS:
        raise DatasetError(problem)
    if fields := field_names(photos):
        raise DatasetError(f"{problem} Choose the field to learn with --label: {abbreviate_list(fields, 30)}.")
    if ids := photos["subfolder"].drop_nulls().unique().sort().to_list():
        raise DatasetError(
            f"The folders ({abbreviate_list(ids, 3)}) look like listing ids, not classes. Give a table with a row for each "
            "listing and --label FIELD, or --label folder if they really are the classes."
        )
    raise DatasetError(f"{problem} Put the photos in a folder for each class, or give a table and --label FIELD.")

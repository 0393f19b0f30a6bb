"""The choice of each photo's label, and the filters that decide which photos take part."""

import operator
import re

import polars as pl

from curbside.datasets.label_formulas import is_formula, parse_formula
from curbside.datasets.model_labels import is_model_labelled
from curbside.datasets.numbers import parse_number, parse_numbers
from curbside.datasets.split import NEEDS_SPLIT
from curbside.errors import DatasetError, SettingsError
from curbside.formatting import abbreviate_list, pluralise
from curbside.names import match_field, match_names, natural_sort_key, normalise_value
from curbside.out_of_core.batches import AnyTable, Table
from curbside.out_of_core.queries import collect_column, count_values, distinct_values, has_rows
from curbside.settings import Settings
from curbside.sources.diagnosis import explain_missing_classes
from curbside.sources.folders import IS_NO_PHOTO, UNCERTAIN_CLASS
from curbside.sources.label_fields import default_label_field
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, exclude, field_column, field_names, set_label_source

FROM_FOLDERS = "folder"  # This stands in for a field's name when the labels are the class folders.
# These start values of `reason`.
FILTERED_OUT = "filtered out by"
NO_VALUE = "no value for"
_RARE_CLASS = "its class has under"
_NOT_A_NUMBER = ": not a number"  # This ends the reason of a row that a comparison in `--where` couldn't judge.
_MIN_VALIDATION_PHOTOS = 20
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


def label_field(files: AnyTable, requested: str | None) -> str:
    """Return where the labels come from: a field's name, a formula or `FROM_FOLDERS`. `requested` is `--label`."""
    fields = field_names(files)
    if requested is None:
        return default_label_field(files) or FROM_FOLDERS
    if requested == FROM_FOLDERS or (is_formula(requested) and requested not in fields):
        return requested
    return field_column(files, requested, "--label").removeprefix(FIELD_PREFIX)


def with_labels(files: Table, field: str) -> tuple[Table, list[str]]:
    """Add `label` from a result of `label_field`, and exclude the rows that have none. Return the table and notes.

    Labels that differ only in case, spacing or the writing of a number are merged under one spelling.
    """
    columns = files.collect_schema()
    from_folders = field == FROM_FOLDERS and FIELD_PREFIX + field not in columns
    column = "class_folder" if from_folders else FIELD_PREFIX + field
    label = pl.col(column).str.strip_chars() if column in columns else parse_formula(files, field)
    reason = "not in a class folder" if from_folders else f"{NO_VALUE} {field}"
    files = exclude(files.with_columns(label=label), pl.col("label").is_null(), pl.col("reason").fill_null(reason))
    respellings = _find_respellings(list(count_values(files.filter(IS_USED), "label")))
    respellings |= _match_held_out_labels(files.filter(IS_USED), respellings)
    merged = [f"{name!r} as {commonest!r}" for name, commonest in respellings.items()]
    notes = (
        [f"Labels that differ only in how they are written are one class: {abbreviate_list(merged)}."] if merged else []
    )
    unjudged = count_values(files.filter(pl.col("reason").str.ends_with(_NOT_A_NUMBER)), "reason")
    for reason, count in sorted(unjudged.items()):
        condition = reason.removeprefix(FILTERED_OUT).removesuffix(_NOT_A_NUMBER)
        notes.append(f"--where{condition} excludes {pluralise(count, 'photo')} whose cell is empty or not a number.")
    files = set_label_source(files, is_model_labelled(files, field), "model")
    return files.with_columns(pl.col("label").replace(respellings)) if respellings else files, notes


def _find_respellings(spellings: list[str]) -> dict[str, str]:
    """Map each label that is another way to write a commoner one to the commonest such label, which comes first."""
    keys = {name: normalise_value(name) for name in spellings}
    # The commonest spelling is written last, so it is the one that remains.
    commonest = {keys[name]: name for name in reversed(spellings)}
    if len(commonest) < len(spellings) and all(key.removeprefix("-").isdecimal() for key in commonest):
        commonest = {key: key for key in commonest}  # The labels are class numbers, some of them saved as floats.
    return {name: commonest[key] for name, key in keys.items() if commonest[key] != name}


def _match_held_out_labels(photos: Table, respellings: dict[str, str]) -> dict[str, str]:
    """Map each label that only the user's held-out splits have to the training label that it means: `7` to `007`."""
    if not (held_out := distinct_values(photos.filter(~NEEDS_SPLIT), "label")):
        return {}
    training = {respellings.get(name, name) for name in distinct_values(photos.filter(NEEDS_SPLIT), "label")}
    return match_names([name for name in held_out if respellings.get(name, name) not in training], training)


def with_known_labels(files: Table, training_field: str, requested: str | None, classes: list[str]) -> Table:
    """Add `label` to photos that are to be scored, in the spelling of the training set's `classes` where one matches.

    The labels come from the `requested` field, or else from the `training_field` if the photos have it, or else from
    their default field or their folders.
    """
    field = requested or training_field
    if requested is None and training_field == FROM_FOLDERS:
        field = label_field(files, None)
    elif not (is_formula(field) and field_names(files)):
        field = match_field(field, field_names(files)) or label_field(files, requested or None)
    files, _ = with_labels(files, field)
    matches = match_names(distinct_values(files.filter(IS_USED), "label"), classes)
    if not matches:
        raise DatasetError(
            f"No photo to score has a known class. Their labels, from {describe_label_field(field)}: "
            f"{abbreviate_list(distinct_values(files, 'label')) or 'none'}. "
            f"The classes: {abbreviate_list(classes)}. Give class folders, or a table with the label's column."
        )
    return files.with_columns(pl.col("label").replace(matches))


def describe_label_field(field: str) -> str:
    """Return a phrase for messages that says where the labels come from."""
    return "folder names" if field == FROM_FOLDERS else f"the field {field!r}"


def parse_condition(condition: str) -> tuple[str, ...]:
    """Split a `--where` condition such as `year>=2015` into its field, operator and value."""
    if not (match := re.fullmatch(r"\s*(.+?)\s*(!=|>=|<=|==?|>|<)\s*(.*?)\s*", condition)):
        raise SettingsError(f"--where {condition!r} is not like 'light=day', 'view!=rear,front' or 'year>=2015'.")
    return match.groups()


def apply_where(files: Table, settings: Settings, skip_missing_fields: bool = False) -> Table:
    """Exclude the rows that fail a `--where` condition.

    A condition on a field that the table lacks is an error, unless `skip_missing_fields` is set.
    """
    for condition in settings.where:
        name, symbol, value = parse_condition(condition)
        if skip_missing_fields and match_field(name, field_names(files)) is None:
            continue
        column = field_column(files, name, "--where")
        if symbol in _COMPARISONS:
            if (threshold := parse_number(value)) is None:
                raise SettingsError(f"--where {condition!r}: {symbol} needs a plain number, such as 1.5 or 12500.")
            cells = collect_column(files.filter(IS_USED), pl.col(column).unique())
            number = parse_numbers(cells, threshold, f"--where {condition!r}")
            files = exclude(files, number.is_null(), f"{FILTERED_OUT} {condition}{_NOT_A_NUMBER}")
            passes = _COMPARISONS[symbol](number, threshold)
        else:
            is_equal = _equals_any(files, column, value)
            passes = ~is_equal if symbol == "!=" else is_equal
        files = exclude(files, ~passes, f"{FILTERED_OUT} {condition}")
        if not has_rows(files.filter(IS_USED)):
            listed = abbreviate_list(distinct_values(files, column))
            raise DatasetError(f"No photo passes --where {condition!r}. Its values: {listed}.")
    return files


def _equals_any(files: AnyTable, column: str, value: str) -> pl.Expr:
    """Return an expression for whether each cell is one of the alternatives in `value`, however either is written."""
    # A comma may separate alternatives, or may belong to the value itself.
    cell, alternatives = pl.col(column).fill_null(""), set(map(normalise_value, [value, *value.split(",")]))
    return cell.is_in([text for text in distinct_values(files, cell) if normalise_value(text) in alternatives])


def is_fit_for_validation(photos: pl.DataFrame) -> pl.Series:
    """Return whether each photo may be used to validate a head.

    A model's labels would make any head look confident and right, so they are used only if there are too few others.
    """
    is_trusted = photos.with_columns(is_trusted=~is_model_labelled(photos))["is_trusted"]
    return is_trusted | (is_trusted.sum() < _MIN_VALIDATION_PHOTOS)


def exclude_rare_classes(files: Table, min_size: int) -> Table:
    """Exclude the rows of each class that has fewer than `min_size` used rows."""
    rare = [label for label, size in count_values(files.filter(IS_USED), "label").items() if size < min_size]
    return (
        exclude(files, pl.col("label").is_in(rare), f"{_RARE_CLASS} {pluralise(min_size, 'photo')}") if rare else files
    )


def require_classes(files: AnyTable, field: str) -> list[str]:
    """Return the used rows' classes in natural order, or raise an error that says why there aren't two certain ones.

    The cause is often in the excluded rows, so `files` should include them.
    """
    if field == FROM_FOLDERS:
        uncertain = files.filter(pl.col("reason").str.starts_with(UNCERTAIN_CLASS))
        if len(ambiguities := collect_column(uncertain.head(1), "reason")):
            raise DatasetError(ambiguities[0].removeprefix(UNCERTAIN_CLASS))
    classes = sorted(distinct_values(files.filter(IS_USED), "label"), key=natural_sort_key)
    if len(classes) < 2:
        cause = _explain_too_few_classes(files.lazy().drop("signature", strict=False).collect(), field, classes)
        raise DatasetError(f"Training needs two classes or more. {cause}")
    return classes


def _explain_too_few_classes(files: pl.DataFrame, field: str, classes: list[str]) -> str:
    origin = describe_label_field(field)
    excluded = files.filter(~IS_USED, pl.col("label").is_not_null(), ~IS_NO_PHOTO)
    if len(lost := excluded.filter(~pl.col("label").is_in(classes))) and (classes or lost["label"].n_unique() > 1):
        reason = lost["reason"].mode().min()
        options = {FILTERED_OUT: " Loosen --where.", _RARE_CLASS: " Lower --min-class-size."}
        return (
            f"Labels come from {origin}, but every photo of {abbreviate_list(distinct_values(lost, 'label'), 5)} is "
            f"excluded, such as {lost.filter(reason=reason)['path'][0]} ({reason!s})."
        ) + "".join(advice for start, advice in options.items() if str(reason).startswith(start))
    if field == FROM_FOLDERS:
        return explain_missing_classes(files)
    cause = f"Every labelled photo has {classes[0]!r} in {origin}." if classes else f"No photo has a value in {origin}."
    if other_fields := [name for name in field_names(files) if name != field]:
        cause += f" The other fields for --label are: {abbreviate_list(other_fields, 30)}."
    return cause

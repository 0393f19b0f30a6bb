"""Combining several sources into one, and mapping their fields and values onto each other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list
from curbside.names import match_field, match_names, normalise_case, normalise_name
from curbside.out_of_core.positions import mark_rows
from curbside.out_of_core.queries import collect_column
from curbside.out_of_core.search import find_repeats
from curbside.out_of_core.text_columns import select_in_batches
from curbside.settings import Settings
from curbside.sources.compact import compact_photo_tables
from curbside.sources.folder_names import find_split_word, may_be_misread
from curbside.sources.photo_table import (
    BOX_COLUMNS,
    FIELD_PREFIX,
    IS_USED,
    MODEL_OUTPUT_COLUMNS,
    Source,
    align_field_names,
    concat_photo_tables,
    field_names,
    label_source_column_name,
)

_FOLDER = "folder"  # In `--rename-field`, this stands for the class folders.


def merge_sources(sources: Sequence[Source]) -> Source:
    """Stack sources, matching their fields whatever the spelling.

    A photo that is in several keeps the rows of the last one that has fields. But a table that Curbside wrote never
    replaces the labels or boxes that another source gives the photo.
    """
    tables: list[pl.DataFrame] = []
    for source in sources:
        tables.append(align_field_names(source.files, concat_photo_tables(*(table.clear() for table in tables))))
    files = compact_photo_tables(*tables)
    if len(repeats := find_repeats(files["path"])):
        files = files.filter(~mark_rows(len(files), _find_replaced_rows(files, repeats, tables)))
    notes = [note for source in sources for note in source.notes]
    return Source(" and ".join(source.location for source in sources), files, notes)


def _find_replaced_rows(files: pl.DataFrame, repeats: pl.DataFrame, tables: list[pl.DataFrame]) -> pl.Series:
    """Return the indices of the rows that give way to another.

    `files` is the stacked `tables`, and `repeats` is the result of `find_repeats` for its paths.
    """
    is_repeated = mark_rows(len(files), repeats["row"])

    def of_repeats(expression: pl.Expr) -> pl.Series:
        return files.with_columns(_value=expression).select(pl.col("_value").filter(is_repeated)).to_series()

    priorities = pl.Series([index + len(tables) * bool(field_names(table)) for index, table in enumerate(tables)])
    ends = pl.Series([len(table) for table in tables], dtype=pl.UInt32).cum_sum()
    priority = (
        priorities.cast(pl.Int32).gather(ends.search_sorted(repeats["row"], side="right")).to_numpy(writable=True)
    )
    photo = repeats["first"].to_numpy()
    for is_output, has_value in _list_model_outputs(files) if len(tables) > 1 else []:
        # A model's unchecked output gives way to any other row that gives the photo labels or a box.
        is_trusted = mark_rows(len(files), repeats["first"].filter(of_repeats(has_value & ~is_output)))
        priority[(of_repeats(is_output) & is_trusted.gather(photo)).to_numpy()] = -1
    highest = np.full(len(files), -1, np.int32)
    np.maximum.at(highest, photo, priority)
    # Skipped rows all stay, because each table row that has no photo is listed under the table's own path.
    is_skipped = of_repeats(pl.col("status") == "skipped").to_numpy()
    is_kept = (priority == highest[photo]) | is_skipped
    # Of the rows that remain for one photo, the last is kept for each box.
    is_tied = is_kept & (np.bincount(photo[is_kept], minlength=len(files)) > 1)[photo]
    tied = repeats.filter(is_tied)
    boxes = files.select(pl.col(BOX_COLUMNS).filter(mark_rows(len(files), tied["row"]))).with_columns(tied["first"])
    is_kept[is_tied] = boxes.select(pl.struct(pl.all()).is_last_distinct()).to_series().to_numpy()
    return repeats["row"].filter(~(is_kept | is_skipped))


def _list_model_outputs(files: pl.DataFrame) -> Iterator[tuple[pl.Expr, pl.Expr]]:
    """For each kind of output in the table, yield whether a row is one, and whether it has values that one holds."""
    label_source = label_source_column_name(files)
    for markers, outputs in MODEL_OUTPUT_COLUMNS.items():
        if set(markers) <= set(field_names(files)):
            is_output = pl.col(FIELD_PREFIX + markers[0]).is_not_null()
            if label_source in files.columns:
                is_output &= pl.col(label_source).str.to_lowercase().ne_missing("person")
            columns = ["x1", *(FIELD_PREFIX + name for name in outputs), *(["class_folder"] * ("label" in outputs))]
            yield is_output, pl.any_horizontal(pl.selectors.by_name(columns, require_all=False).is_not_null())


def apply_renames(source: Source, settings: Settings) -> Source:
    """Apply `--rename-field` and `--rename-value`, and add a note for each field or value that they changed."""
    files, changes = source.files, []
    for old, new in settings.rename_field.items():
        fields = field_names(files)
        match, target = match_field(old, fields), FIELD_PREFIX + (match_field(new, fields) or new.strip())
        if match is None and (normalise_case(old) != _FOLDER or target in files.columns):
            continue
        column = FIELD_PREFIX + match if match else "class_folder"
        # A source that has both fields keeps the values that it has under the new name.
        files = files.with_columns(pl.coalesce(pl.selectors.by_name(target, require_all=False), column).alias(target))
        files = files.drop(column) if match and column != target else files
        changes.append(f"{old} as {new}")
    replacements = {normalise_case(old): new.strip() for old, new in settings.rename_value.items()}
    for column in ["class_folder", *(FIELD_PREFIX + name for name in field_names(files))] if replacements else []:
        values = files[column].unique().drop_nulls().sort()
        renamed = {value: replacements[key] for value in values if (key := normalise_case(value)) in replacements}
        if renamed:
            files = files.with_columns(select_in_batches(files.select(column), pl.col(column).replace(renamed)))
        changes += [f"{old!r} as {new!r}" for old, new in renamed.items()]
    notes = [f"{Path(source.location).name} is read with {abbreviate_list(list(dict.fromkeys(changes)))}."]
    return replace(source, files=files, notes=[*source.notes, *(notes if changes else [])])


def check_renamed_fields(sources: Sequence[Source], settings: Settings) -> None:
    """Raise `SourceError` if `--rename-field` names a field that none of the sources has."""
    fields = sorted({name for source in sources for name in field_names(source.files)})
    for old in settings.rename_field:
        if normalise_name(old) not in map(normalise_name, [*fields, _FOLDER]):
            raise SourceError(
                f"--rename-field: no source has the field {old!r}. They have: {abbreviate_list(fields, 30) or 'none'}."
            )


def with_roles_from_names(sources: Sequence[Source]) -> list[Source]:
    """Read the sources' own names as splits, as for `train.csv test.csv`, or else as classes, as for `Audi/ BMW/`."""
    names = [Path(source.location).stem for source in sources]
    words = [find_split_word(name) for name in names]
    splits = {word.split for word in words if word}
    if "train" in splits and len(splits) > 1 and len({word.rest.lower() for word in words if word}) == 1:
        return [
            _fill(source, "given_split", word.split, f"is the {word.split} split") if word else source
            for source, word in zip(sources, words, strict=True)
        ]
    if all(_is_flat_folder(source) for source in sources):
        return [_fill(source, "class_folder", Path(source.location).name, "is a class folder") for source in sources]
    return list(sources)


def describe_partial_splits(sources: Sequence[Source]) -> list[str]:
    """Return a note if only some sources have a test split, because the others' photos are then never scored."""
    has_test = [source.files.select(pl.col("given_split").eq("test").any()).item() for source in sources]
    names = [Path(source.location).name for source, tested in zip(sources, has_test, strict=True) if not tested]
    if not any(has_test) or not names:
        return []
    return [f"The test split is the one that was given, so no photo of {abbreviate_list(names)} is in it."]


def _is_flat_folder(source: Source) -> bool:
    has_structure = field_names(source.files) or source.files["class_folder"].is_not_null().any()
    return not has_structure and Path(source.location).is_dir() and not may_be_misread(Path(source.location).name)


def _fill(source: Source, column: str, value: str, meaning: str) -> Source:
    files = source.files.with_columns(pl.col(column).fill_null(value))
    return replace(source, files=files, notes=[*source.notes, f"{Path(source.location).name} {meaning}, by its name."])


def with_shared_label_field(sources: Sequence[Source], field: str) -> list[Source]:
    """Make sure that every source has the label field, if any of them has.

    A source without it uses its class folders, provided that they mostly name classes of the other sources. Otherwise
    its photos would silently go unlabelled, so `SourceError` is raised.
    """
    matches = [match_field(field, field_names(source.files)) for source in sources]
    columns = [source.files[FIELD_PREFIX + match] for source, match in zip(sources, matches, strict=True) if match]
    if not columns:
        return list(sources)
    classes = pl.concat([column.unique() for column in columns]).drop_nulls().unique()
    return [
        source if match else _label_by_folders(source, field, classes)
        for source, match in zip(sources, matches, strict=True)
    ]


def _label_by_folders(source: Source, field: str, classes: pl.Series) -> Source:
    folders = collect_column(source.files, pl.col("class_folder").filter(IS_USED)).unique().drop_nulls()
    if len(match_names(folders, classes)) <= min(len(folders), len(classes)) / 2:
        choices = [*field_names(source.files), *([_FOLDER] if len(folders) else [])]
        advice = f"Add --rename-field OLD={field}, where OLD is one of: {abbreviate_list(choices, 30)}."
        raise SourceError(
            f"{source.location} has no field {field!r}, which the other sources have. "
            + (advice if choices else "If its photos are unlabelled, give it as --pseudo.")
        )
    files = source.files.with_columns(pl.col("class_folder").alias(FIELD_PREFIX + field))
    return replace(
        source, files=files, notes=[*source.notes, f"The class folders of {source.location} give its {field}."]
    )

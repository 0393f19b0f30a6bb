"""The choice among the tables in a folder, and between those tables and the folder's class folders."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from curbside.formatting import abbreviate_list
from curbside.names import match_names, normalise_name, normalise_value
from curbside.out_of_core.batches import iter_batches
from curbside.out_of_core.keys import first_equal_rows
from curbside.out_of_core.search import find_positions, gather_rows, look_up_paths
from curbside.sources.folder_tables import FolderTable
from curbside.sources.folders import UNCERTAIN_CLASS
from curbside.sources.id_match import ID_NAME
from curbside.sources.label_fields import LABEL_NAMES
from curbside.sources.name_collisions import normalise_ids
from curbside.sources.photo_table import FIELD_PREFIX, field_names

_MIN_AGREEMENT = 0.9  # Two sets of labels are the same classes if this share of the photos agree.
# A column of one of these names says which listing or collection a photo is from, and not what it shows.
_ORIGIN_NAME = rf"{ID_NAME}|slug|dir|directory|(web)?site|source|dealer|camera|shard|batch"


class TableChoice(NamedTuple):
    """The tables that give fields, and how their labels relate to the class folders."""

    tables: list[FolderTable]
    notes: Sequence[str] = ()
    conflict: str | None = None  # This names both readings if a table contradicts the class folders.
    # If the class folders and the tables each label some of the photos, this has the `path` and `label` of them all.
    combined_labels: pl.DataFrame | None = None


def drop_repeated_tables(tables: list[FolderTable]) -> tuple[list[FolderTable], str | None]:
    """Keep the likeliest table for each photo. If two are equally likely and disagree, keep none and name them."""

    def rank(table: FolderTable) -> tuple[bool | int, ...]:
        has_label = table.label is not None
        return (
            table.has_requested_label,
            has_label,
            table.is_standard,
            table.is_named_for_labels,
            -len(table.file.parts),
        )

    if len(tables) < 2:
        return tables, None
    # Of equally likely tables, `train.csv` and `test.csv` come before `all.csv`, because they give the split too.
    tables = sorted(tables, key=lambda table: (rank(table), table.split is not None, -len(table.photos)), reverse=True)
    photo_ids = first_equal_rows(pl.concat(table.photos.select("path") for table in tables))
    ids_by_table = np.split(photo_ids, np.cumsum([len(table.photos) for table in tables])[:-1])
    kept: list[FolderTable] = []
    owners = np.full(len(photo_ids), -1, np.int32)  # This holds each photo's table, as an index into `kept`.
    for table, ids in zip(tables, map(np.unique, ids_by_table), strict=True):
        earlier_tables = owners[ids][owners[ids] >= 0]
        if len(earlier_tables) <= len(ids) / 2:
            owners[ids] = len(kept)
            kept.append(table)
            continue
        earlier = kept[earlier_tables[0]]
        table.problem = f"{earlier.name} describes the same photos."
        if table.label and rank(table) == rank(earlier):
            first = table.photos.select("path", first=table.label)
            second = earlier.photos.select("path", second=earlier.label)
            if _share_in_agreement(_pair_by_photo(first, second)) < _MIN_AGREEMENT:
                table.problem = earlier.problem = "another table gives the same photos other labels."
                return (
                    [],
                    f"{earlier.name} and {table.name} label the same photos differently. Give one as the source.",
                )
    return sorted(kept, key=lambda table: table.name), None


def choose_tables(tables: list[FolderTable], photos: pl.DataFrame, requested_label: str | None) -> TableChoice:
    """Return the tables that give fields to `photos`, and set the `problem` of each other table.

    A table is used if it has the requested label, if it has a standard format, or if nothing else gives labels.
    Otherwise it is as likely to be out of date as the class folders are, so the two are compared.
    """
    has_class_folders = photos["class_folder"].drop_nulls().n_unique() > 1
    has_class_folders &= not photos["reason"].str.starts_with(UNCERTAIN_CLASS).any()
    if any(table.has_requested_label for table in tables):
        for table in tables:
            if not (table.has_requested_label or table.is_standard or table.split):
                table.problem = f"it has no column {requested_label!r}."
        tables = [table for table in tables if not table.problem]
        requested = [table for table in tables if table.has_requested_label]
        extension = _extend_class_folders(requested, photos) if has_class_folders else None
        if extension and len(extension.tables) == len(requested):
            return extension._replace(tables=tables)
        return TableChoice(tables)
    if not has_class_folders:
        return TableChoice(tables)
    current = [table for table in tables if not table.may_be_output]
    if extension := _extend_class_folders(current, photos):
        # That proves the folders to be classes, so a table that lists their names only describes them.
        current = [table for table in current if _find_folder_field(table, photos) is None]
    choice = _compare_with_class_folders(current, photos)
    if extension and not (choice.tables or choice.conflict):
        choice = extension
    used_names = {table.name for table in choice.tables}
    for table in tables:
        if table.name not in used_names and not table.is_standard:
            columns = abbreviate_list(table.table.columns)
            table.problem = (
                f"the folders give the classes. To learn one of its columns ({columns}), name it with --label."
            )
    return choice._replace(tables=[table for table in tables if not table.problem])


def _extend_class_folders(tables: list[FolderTable], photos: pl.DataFrame) -> TableChoice | None:
    """Choose the tables that give the folders' classes to photos in no class folder, such as a flat `test/`, if any."""
    in_folders = photos.select("path", label="class_folder").drop_nulls()
    if len(in_folders) == len(photos):
        return None
    classes = in_folders["label"].unique()
    classified_paths = in_folders["path"].rechunk().sort()
    chosen, labels = [], [in_folders]
    for table in tables:
        is_outside = table.is_named_for_labels and not find_positions(table.photos["path"], classified_paths).count()
        if is_outside and (column := _find_class_column(table, classes)) is not None:
            chosen.append(table)
            labels.append(table.photos.select("path", label=column))
    if not chosen:
        return None
    note = f"The class folders give the labels, and {abbreviate_list([table.name for table in chosen], 3)} the rest."
    return TableChoice(chosen, [note], combined_labels=pl.concat(labels))


def _find_class_column(table: FolderTable, classes: pl.Series) -> pl.Series | None:
    """Return the one field that mostly holds names of `classes`, in their spelling, or None."""
    fitting = []
    for name in [table.label] if table.label else [FIELD_PREFIX + name for name in field_names(table.photos)]:
        values = table.photos[name].drop_nulls()
        # Numbers match numbered classes by chance, unless their column is named like a label.
        if table.label or not values.str.contains(r"^\d+$").all():
            matches = match_names(values.unique(), classes)
            if values.is_in(list(matches)).sum() > len(values) / 2:
                fitting.append(table.photos[name].replace(matches))
    return fitting[0] if len(fitting) == 1 else None


def _compare_with_class_folders(tables: list[FolderTable], photos: pl.DataFrame) -> TableChoice:
    """Choose the tables if their labels are better than the class folders. Otherwise choose none."""
    labelled = [table for table in tables if table.label]
    if sum(len(table.photos) for table in labelled) <= len(photos) / 2:
        return TableChoice([])
    labels = pl.concat(table.photos.select("path", first=table.label) for table in labelled).drop_nulls()
    pairs = _pair_by_photo(labels, photos.select("path", second="class_folder"))
    standard = [table for table in labelled if table.is_standard and _has_default_label(table)]
    if standard and pairs["second"].count():
        return TableChoice(standard)  # That column is the default label, so the folders aren't.
    main = max(labelled, key=lambda table: len(table.photos))
    if _share_in_agreement(pairs) >= _MIN_AGREEMENT:
        # The tables are better if they also label photos that are in no class folder.
        labels_more = pairs["second"].has_nulls() and len(pairs) >= _MIN_AGREEMENT * len(photos)
        return TableChoice(tables if labels_more and main.is_named_for_labels and _has_default_label(main) else [])
    if pairs["second"].n_unique() == 1 < pairs["first"].n_unique():
        return TableChoice(tables)  # The tables divide one folder into classes, so that folder isn't one.
    folders = abbreviate_list(sorted(photos["class_folder"].drop_nulls().unique()), 3)
    name, folder_field = str(main.label).removeprefix(FIELD_PREFIX), _find_folder_field(main, photos)
    is_origin = folder_field is not None and re.fullmatch(_ORIGIN_NAME, normalise_name(folder_field))
    if _has_default_label(main) and (is_origin or _are_shards(pairs.drop_nulls())):
        role = f"the column {folder_field!r} of {main.name}" if is_origin else "shards"
        note = f"The folders ({folders}) are read as {role}, not as classes. If they are classes, add --label folder."
        return TableChoice(tables, [note])
    if folder_field and len(main.table) <= len(photos) / 2 and not (is_origin or _has_default_label(main)):
        return TableChoice([])  # The table describes the classes, as one that gives each sign's category does.
    conflict = (
        f"The folders ({folders}) and the column {name!r} of {main.name} give different labels. "
        f"Choose with --label folder or --label {shlex.quote(name)}."
    )
    return TableChoice([], conflict=conflict)


def _pair_by_photo(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    """Return the columns, other than `path`, of the first row that each table has for each photo that both have."""
    positions = find_positions(first["path"], second["path"])
    is_paired = positions.is_not_null() & positions.is_first_distinct()
    counterparts = gather_rows(second.drop("path"), positions.filter(is_paired))
    return first.drop("path").filter(is_paired).with_columns(counterparts)


def _has_default_label(table: FolderTable) -> bool:
    """Return whether a table's label column has a name that makes it the label even beside class folders."""
    return normalise_name(str(table.label).removeprefix(FIELD_PREFIX)) in LABEL_NAMES


def _find_folder_field(table: FolderTable, photos: pl.DataFrame) -> str | None:
    """Return the table's column, other than its label, that holds the names of its photos' class folders, or None."""
    rows = table.photos.with_columns(look_up_paths(table.photos["path"], photos.select("path", folder="class_folder")))
    row_count = rows["folder"].count()

    def count_matches(column: str) -> int:
        return sum(
            int((normalise_ids(batch[column]) == normalise_ids(batch["folder"])).sum()) for batch in iter_batches(rows)
        )

    for name in table.table.columns:
        column = FIELD_PREFIX + name
        is_field = row_count and column in rows.columns and column != table.label
        if is_field and count_matches(column) >= _MIN_AGREEMENT * row_count:
            return name
    return None


def _are_shards(pairs: pl.DataFrame) -> bool:
    """Return whether the folders in `second` are named like 0, 1, 2 or 0a, 1f, c3, and mix the labels in `first`."""
    names = pairs["second"].unique()
    numbers = names.cast(pl.Int64, strict=False).drop_nulls().sort().to_list()
    if len(numbers) == len(names):
        has_shard_names = numbers in (list(range(len(names))), list(range(1, len(names) + 1)))
    else:
        # Models such as a3 and a4 are hexadecimal too, but none of them starts with a digit.
        has_shard_names = names.str.contains(r"^[0-9a-f]{1,2}$").all() and names.str.contains(r"^\d").any()
    is_mixed = _purity(pairs, "second") < _MIN_AGREEMENT
    return bool(has_shard_names) and is_mixed and not match_names(pairs["first"].unique(), names)


def _share_in_agreement(pairs: pl.DataFrame) -> float:
    """Return the share of photos on which the labels `first` and `second` agree, allowing other names for classes."""
    counts = pairs.drop_nulls().group_by("first", "second").len()
    if counts.is_empty():
        return 1
    total = len(pairs.drop_nulls())
    matches = match_names(counts["first"].unique(), counts["second"].unique(), (normalise_value,))
    if len(matches) == counts["first"].n_unique():  # Both use the same names, so a renumbering is a disagreement.
        return float(counts.filter(pl.col("first").replace(matches) == pl.col("second"))["len"].sum()) / total
    return min(_purity(pairs.drop_nulls(), side) for side in ("first", "second"))


def _purity(pairs: pl.DataFrame, side: str) -> float:
    """Return the share of photos that have the commonest other label among those with the same label in `side`."""
    counts = pairs.group_by("first", "second").len()
    return float(counts.group_by(side).agg(pl.max("len"))["len"].sum()) / len(pairs)

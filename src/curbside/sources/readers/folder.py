"""The reader for a folder of photos, which decides whether the labels come from its folders or from tables in it."""

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list
from curbside.names import match_names, normalise_name, normalise_value
from curbside.settings import Settings
from curbside.sources.class_folders import IS_MANIFEST, apply_manifests
from curbside.sources.diagnosis import explain_no_photos
from curbside.sources.folder_tables import FolderTable, find_tables, read_folder_table
from curbside.sources.folders import (
    NOT_A_PHOTO,
    UNCERTAIN_CLASS,
    UNUSED_TABLE,
    read_folder_roles,
    with_uncertain_classes,
)
from curbside.sources.join import NO_ROW, merge_repeated_rows
from curbside.sources.label_fields import LABEL_NAMES
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, Source, align_field_names, concat_photo_tables
from curbside.sources.readers.base import ReadRequest

_MIN_AGREEMENT = 0.9  # Two sets of labels are the same classes if this share of the photos agree.
_MAX_NOTES = 8
_UNCERTAIN_SUFFIXES = (".txt", ".json")  # Such a file is often something other than a table.


class FolderReader:
    """Reads every file below a folder, and gives the photos the fields of any label tables in it."""

    def recognises(self, request: ReadRequest) -> bool:
        return request.is_folder

    def read(self, request: ReadRequest) -> Source:
        folder, listing, settings = request.source, request.listing, request.settings
        if (listing["status"] == "skipped").all():
            raise SourceError(explain_no_photos(folder, listing))
        with_roles, notes = read_folder_roles(listing, ids_are_classes=settings.label == "folder")
        if len(listing.filter(IS_MANIFEST)):  # Curbside wrote these folders, so nothing needs to be guessed.
            with_roles, notes = apply_manifests(with_roles), []
        tables = [read_folder_table(file, folder, with_roles, settings) for file in find_tables(folder, listing)]
        usable, doubt = _drop_repeated_tables([table for table in tables if not table.problem])
        _check_requested_label(tables, doubt, settings.label)
        files, split_notes = _with_table_splits(listing, usable)
        used, folder_doubt = _choose_tables(usable, with_roles.filter(IS_USED), settings)
        if used:
            files = _merge_with_listing(used, files)
            table_notes = list(dict.fromkeys(note for table in used for note in table.notes))[:_MAX_NOTES]
            notes += [f"Fields come from {abbreviate_list([table.name for table in used], 3)}.", *table_notes]
        if (doubt := folder_doubt or doubt) and settings.label != "folder":
            files = with_uncertain_classes(files, doubt)
        files, unused_notes = _report_unused(files, tables)
        return Source(
            str(folder), files, [*notes, *split_notes, *unused_notes], used[0].table if len(used) == 1 else None
        )


def _check_requested_label(tables: list[FolderTable], doubt: str | None, label: str | None) -> None:
    """Raise `SourceError` if the table that has the column of `--label`, or that presumably has it, can't be used."""
    wanted = [table for table in tables if table.has_requested_label]
    if wanted and doubt:
        raise SourceError(doubt)
    certain = [table for table in tables if table.file.suffix.lower() not in _UNCERTAIN_SUFFIXES]
    if not wanted and label not in (None, "folder") and len(certain) == 1 and certain[0].table.is_empty():
        wanted = certain
    if wanted and all(table.problem for table in wanted):
        raise SourceError(wanted[0].describe_problem())


def _drop_repeated_tables(tables: list[FolderTable]) -> tuple[list[FolderTable], str | None]:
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

    kept: list[FolderTable] = []
    owners: dict[str, FolderTable] = {}
    # Of equally likely tables, `train.csv` and `test.csv` come before `all.csv`, because they give the split too.
    for table in sorted(
        tables, key=lambda table: (rank(table), table.split is not None, -len(table.photos)), reverse=True
    ):
        paths = table.photos["path"].unique().to_list()
        rivals = [owners[path] for path in paths if path in owners]
        if len(rivals) <= len(paths) / 2:
            kept.append(table)
            owners |= dict.fromkeys(paths, table)
            continue
        rival = rivals[0]
        table.problem = f"{rival.name} describes the same photos."
        if table.label and rank(table) == rank(rival):
            pairs = table.photos.select("path", first=table.label).join(
                rival.photos.select("path", second=rival.label), on="path"
            )
            if _share_in_agreement(pairs.unique("path")) < _MIN_AGREEMENT:
                table.problem = rival.problem = "another table gives the same photos other labels."
                return (
                    [],
                    f"{rival.name} and {table.name} label the same photos differently. Give one as the source.",
                )
    return sorted(kept, key=lambda table: table.name), None


def _choose_tables(
    tables: list[FolderTable], photos: pl.DataFrame, settings: Settings
) -> tuple[list[FolderTable], str | None]:
    """Return the tables that give fields, and a doubt if class folders and a table of labels contradict each other.

    A table is used if it has the requested label, if it has a standard format, or if nothing else gives labels.
    Otherwise it is as likely to be out of date as the folders are, so it is used only if it extends their labels.
    """
    if any(table.has_requested_label for table in tables):
        for table in tables:
            if not (table.has_requested_label or table.is_standard or table.split):
                table.problem = f"it has no column {settings.label!r}."
        return [table for table in tables if not table.problem], None
    has_doubt = photos["reason"].str.starts_with(UNCERTAIN_CLASS).any()
    if has_doubt or photos["class_folder"].drop_nulls().n_unique() < 2:
        return tables, None
    labelled = [table for table in tables if table.label and table.is_named_for_labels]
    if any(
        table.is_standard and normalise_name(str(table.label).removeprefix(FIELD_PREFIX)) in LABEL_NAMES
        for table in labelled
    ):
        labelled = []  # That column is the default label, so the folders aren't.
    doubt = None
    if sum(len(table.photos) for table in labelled) > len(photos) / 2:
        labels = pl.concat(table.photos.select("path", first=table.label) for table in labelled).drop_nulls()
        pairs = labels.join(photos.select("path", second="class_folder"), on="path").unique("path")
        agree = _share_in_agreement(pairs) >= _MIN_AGREEMENT
        if agree and pairs["second"].has_nulls() and len(pairs) >= _MIN_AGREEMENT * len(photos):
            return tables, None  # The tables also label photos that are in no class folder, such as a flat `test/`.
        if pairs["second"].n_unique() == 1 < pairs["first"].n_unique():
            return tables, None  # The tables divide one folder into classes, so that folder isn't one.
        if not agree:
            classes = abbreviate_list(sorted(photos["class_folder"].drop_nulls().unique()), 3)
            name = str(labelled[0].label).removeprefix(FIELD_PREFIX)
            doubt = (
                f"The folders ({classes}) and the column {name!r} of {labelled[0].name} give different labels. "
                f"Choose with --label folder or --label {name}."
            )
    for table in tables:
        if not table.is_standard:
            columns = abbreviate_list(table.table.columns)
            table.problem = (
                f"the folders give the classes. To learn one of its columns ({columns}), name it with --label."
            )
    return [table for table in tables if table.is_standard], doubt


def _share_in_agreement(pairs: pl.DataFrame) -> float:
    """Return the share of photos on which the labels `first` and `second` agree, allowing other names for classes."""
    counts = pairs.drop_nulls().group_by("first", "second").len()
    if counts.is_empty():
        return 1
    total = len(pairs.drop_nulls())
    matches = match_names(counts["first"].unique(), counts["second"].unique(), (normalise_value,))
    if len(matches) == counts["first"].n_unique():  # Both use the same names, so a renumbering is a disagreement.
        return float(counts.filter(pl.col("first").replace(matches) == pl.col("second"))["len"].sum()) / total
    return min(float(counts.group_by(side).agg(pl.max("len"))["len"].sum()) for side in ("first", "second")) / total


def _with_table_splits(listing: pl.DataFrame, tables: list[FolderTable]) -> tuple[pl.DataFrame, list[str]]:
    """Put each photo in the split that its table is named after, if there are tables for two splits or more."""
    named = [table for table in tables if table.split]
    if len({table.split for table in named}) < 2:
        return listing, []
    splits = pl.concat(table.photos.select("path", given_split=pl.lit(table.split)) for table in named)
    # A photo that two lists name stays out of training.
    splits = splits.sort(pl.col("given_split") == "train", "given_split").unique("path", keep="first")
    note = f"The split comes from {abbreviate_list([table.name for table in named])}."
    return listing.drop("given_split").join(splits, on="path", how="left", maintain_order="left"), [note]


def _merge_with_listing(tables: list[FolderTable], listing: pl.DataFrame) -> pl.DataFrame:
    """Return one photo table of the photos that have a row, the folder's other files, and the rows with no photo."""
    first, table_paths = tables[0].joined, [str(table.file) for table in tables]
    joined = concat_photo_tables(*(align_field_names(table.joined, first) for table in tables))
    described = joined.filter(IS_USED, pl.col("reason").ne_missing(NO_ROW))
    if len(tables) > 1:
        described = merge_repeated_rows(described, "path")
    described = described.join(
        listing.select("path", listed_split="given_split"), on="path", how="left", maintain_order="left"
    )
    described = described.with_columns(given_split=pl.coalesce("given_split", "listed_split")).drop("listed_split")
    other_files = listing.filter(~pl.col("path").is_in([*described["path"], *table_paths]))
    other_files = other_files.with_columns(reason=pl.when(IS_USED).then(pl.lit(NO_ROW)).otherwise("reason"))
    unmatched_rows = joined.filter(~IS_USED, pl.col("path").is_in(table_paths), pl.col("reason") != NOT_A_PHOTO)
    return concat_photo_tables(described, other_files, unmatched_rows).sort("path", maintain_order=True)


def _report_unused(files: pl.DataFrame, tables: list[FolderTable]) -> tuple[pl.DataFrame, list[str]]:
    """Say why each table isn't used, in its row's reason and in a note, unless it seems to be no table at all."""
    problems = {
        str(table.file): table.describe_problem()
        for table in tables
        if table.problem
        and (table.is_named_for_labels or len(table.photos) or table.file.suffix.lower() not in _UNCERTAIN_SUFFIXES)
    }
    reason = UNUSED_TABLE + pl.col("path").replace_strict(problems, default=None, return_dtype=pl.String)
    return files.with_columns(reason=pl.coalesce(reason, "reason")), list(problems.values())[:_MAX_NOTES]

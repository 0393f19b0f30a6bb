"""The reader for a folder of photos, which decides whether the labels come from its folders or from tables in it."""

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list
from curbside.names import match_field
from curbside.out_of_core.keys import first_equal_rows
from curbside.out_of_core.positions import mark_rows
from curbside.out_of_core.search import find_positions, gather_rows, sort_by_path
from curbside.out_of_core.text_columns import select_in_batches
from curbside.sources.class_folders import IS_MANIFEST, apply_manifests
from curbside.sources.columns import PREVAILING_SPLIT
from curbside.sources.compact import compact_photo_tables
from curbside.sources.diagnosis import explain_no_photos
from curbside.sources.folder_tables import FolderTable, read_folder_tables
from curbside.sources.folders import (
    NOT_A_PHOTO,
    UNUSED_TABLE,
    with_uncertain_classes,
)
from curbside.sources.join import LISTING_COLUMN, NO_ROW, merge_repeated_rows
from curbside.sources.label_fields import find_label_column, without_placeholder_labels
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, Source, align_field_names
from curbside.sources.readers.base import ReadRequest
from curbside.sources.table_choice import choose_tables, drop_repeated_tables

_MAX_NOTES = 8
_UNCERTAIN_SUFFIXES = (".txt", ".json")  # Such a file is often something other than a table.


class FolderReader:
    """Reads every file below a folder, and gives the photos the fields of any label tables in it."""

    def recognises(self, request: ReadRequest) -> bool:
        return request.is_folder

    def read(self, request: ReadRequest) -> Source:
        folder, listing, settings = request.source, request.listing, request.settings
        if listing.select((pl.col("status") == "skipped").all()).item():
            raise SourceError(explain_no_photos(folder, listing))
        with_roles, notes = request.roles.with_roles(listing), list(request.roles.notes)
        if len(listing.filter(IS_MANIFEST)):  # Curbside wrote these folders, so nothing needs to be guessed.
            with_roles, notes = apply_manifests(with_roles), []
        with_roles = with_roles.drop("subfolder")
        if not (tables := read_folder_tables(folder, with_roles, settings, request.progress)):
            return Source(str(folder), listing, notes)
        usable, conflict = drop_repeated_tables([table for table in tables if not table.problem])
        _check_requested_label(tables, conflict, settings.label)
        # Only the roles are taken over. The caller applies them again, and records any ambiguity in them then.
        files = listing.with_columns(with_roles.select("class_folder", "given_split"))
        files, split_tables = _with_table_splits(files, usable)
        choice = choose_tables(
            usable, with_roles.select(pl.col("path", "class_folder", "reason").filter(IS_USED)), settings.label
        )
        if used := choice.tables:
            files = _merge_with_listing(used, files)
            if choice.combined_labels is not None:
                files = _with_combined_labels(files, choice.combined_labels, settings.label)
            files = _without_class_listings(files, used, settings.label)
            files, placeholder_notes = without_placeholder_labels(files, settings.label)
            table_notes = list(dict.fromkeys(note for table in used for note in table.notes))[:_MAX_NOTES]
            notes += [f"Fields come from {_list_names(used)}.", *table_notes, *choice.notes, *placeholder_notes]
        if split_tables:
            notes.append(f"The split comes from {_list_names(split_tables)}.")
        if (conflict := choice.conflict or conflict) and settings.label != "folder":
            files = with_uncertain_classes(files, conflict)
        # A table that gives the split, and has no labels to give, has been used in full.
        split_lists = {table.name for table in split_tables if not table.label}
        files, unused_notes = _report_unused(files, [table for table in tables if table.name not in split_lists])
        return Source(str(folder), files, [*notes, *unused_notes], used[0].table if len(used) == 1 else None)


def _list_names(tables: list[FolderTable]) -> str:
    return abbreviate_list([table.name for table in tables], 3)


def _check_requested_label(tables: list[FolderTable], conflict: str | None, label: str | None) -> None:
    """Raise `SourceError` if the table that has the column of `--label`, or that presumably has it, can't be used."""
    wanted = [table for table in tables if table.has_requested_label]
    if wanted and conflict:
        raise SourceError(conflict)
    certain = [table for table in tables if table.file.suffix.lower() not in _UNCERTAIN_SUFFIXES]
    if not wanted and label not in (None, "folder") and len(certain) == 1 and certain[0].table.is_empty():
        wanted = certain
    if wanted and all(table.problem for table in wanted):
        raise SourceError(wanted[0].describe_problem())


def _with_table_splits(files: pl.DataFrame, tables: list[FolderTable]) -> tuple[pl.DataFrame, list[FolderTable]]:
    """Give the photos the splits that tables give them, and return those tables too.

    Tables that are named after two splits or more overrule the folders. A column of splits counts here only if the
    folders give none, because its table may be out of date.
    """
    sources = [table for table in tables if table.split]
    if len({table.split for table in sources}) > 1:
        splits = [table.photos.select("path", given_split=pl.lit(table.split)) for table in sources]
    elif files["given_split"].is_null().all():
        sources = [table for table in tables if table.photos["given_split"].count() and not table.may_be_output]
        splits = [table.photos.select("path", "given_split") for table in sources]
    else:
        splits = []
    if not splits:
        return files, []
    given = pl.concat(splits).drop_nulls()
    given = given.select("given_split", row=find_positions(given["path"], files["path"])).drop_nulls()
    by_photo = given.group_by("row").agg(PREVAILING_SPLIT)
    return files.with_columns(files["given_split"].clone().scatter(by_photo["row"], by_photo["given_split"])), sources


def _with_combined_labels(files: pl.DataFrame, labels: pl.DataFrame, requested: str | None) -> pl.DataFrame:
    """Put the labels from both the class folders and the tables into the one field that training will read."""
    column = find_label_column(files, requested) or FIELD_PREFIX + "label"
    # A photo with several boxes has a row, and perhaps another label, for each of them.
    photo_ids = pl.Series(first_equal_rows(pl.concat([files.select("path"), labels.select("path")])))
    occurrence = pl.int_range(pl.len(), dtype=pl.UInt32).over("photo").alias("occurrence")
    wanted, given = (
        ids.to_frame("photo").with_columns(occurrence) for ids in (photo_ids[: len(files)], photo_ids[len(files) :])
    )
    pairs = wanted.join(given.with_row_index("row"), on=["photo", "occurrence"], how="left", maintain_order="left")
    label = labels["label"].rechunk().gather(pairs["row"]).alias(column)
    return files.with_columns(label, reason=pl.when(label.is_null() | (pl.col("reason") != NO_ROW)).then("reason"))


def _without_class_listings(files: pl.DataFrame, tables: list[FolderTable], requested: str | None) -> pl.DataFrame:
    """Drop the listings that a join by id has made if each is a whole class, as when a table has a row per class."""
    if LISTING_COLUMN not in files.columns or any(match_field("listing", table.table.columns) for table in tables):
        return files
    label = find_label_column(files, requested) or "class_folder"
    pairs = files.select(LISTING_COLUMN, label).drop_nulls().unique()
    is_one_to_one = 1 < len(pairs) == pairs[label].n_unique() == pairs[LISTING_COLUMN].n_unique()
    return files.drop(LISTING_COLUMN) if is_one_to_one else files


def _merge_with_listing(tables: list[FolderTable], listing: pl.DataFrame) -> pl.DataFrame:
    """Return one photo table of the photos that have a row, the folder's other files, and the rows with no photo."""
    first, table_paths = tables[0].joined, [str(table.file) for table in tables]
    joined = compact_photo_tables(*(align_field_names(table.joined, first) for table in tables))
    described = joined.filter(IS_USED, pl.col("reason").ne_missing(NO_ROW))
    if len(tables) > 1:
        described = merge_repeated_rows(described, "path")
    positions = find_positions(described["path"], listing["path"])
    described = described.with_columns(gather_rows(listing.select("class_folder"), positions))
    if listing["given_split"].count():
        described = described.with_columns(
            pl.coalesce("given_split", listing["given_split"].rechunk().gather(positions))
        )
    other_files = listing.filter(~mark_rows(len(listing), positions), ~pl.col("path").is_in(table_paths))
    other_files = other_files.with_columns(reason=pl.when(IS_USED).then(pl.lit(NO_ROW)).otherwise("reason"))
    unmatched_rows = joined.filter(~IS_USED, pl.col("path").is_in(table_paths), pl.col("reason") != NOT_A_PHOTO)
    return sort_by_path(compact_photo_tables(described, other_files, unmatched_rows))


def _report_unused(files: pl.DataFrame, tables: list[FolderTable]) -> tuple[pl.DataFrame, list[str]]:
    """Say why each table isn't used, in its row's reason and in a note, unless it seems to be no table at all."""
    problems = {
        str(table.file): table.describe_problem()
        for table in tables
        if table.problem
        and (table.is_named_for_labels or len(table.photos) or table.file.suffix.lower() not in _UNCERTAIN_SUFFIXES)
    }
    if not problems:
        return files, []
    reason = UNUSED_TABLE + pl.col("path").replace_strict(problems, default=None, return_dtype=pl.String)
    notes = list(problems.values())[:_MAX_NOTES]
    return files.with_columns(reason=select_in_batches(files, pl.coalesce(reason, "reason"))), notes

"""What the readers of shards share: finding a source's shards, and turning their samples into a photo table."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list, pluralise
from curbside.names import match_field
from curbside.out_of_core.queries import collect_column
from curbside.out_of_core.search import find_repeats
from curbside.out_of_core.text_columns import select_in_batches
from curbside.sources.box_columns import find_box
from curbside.sources.columns import describe_columns, to_photo_columns
from curbside.sources.compact import compact_photo_tables
from curbside.sources.folder_names import parse_split_name
from curbside.sources.folders import NOT_A_PHOTO
from curbside.sources.label_fields import default_label_field
from curbside.sources.name_collisions import normalise_ids
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, Source
from curbside.sources.readers.base import ReadRequest
from curbside.sources.table_formats.class_lists import name_class_numbers
from curbside.sources.tables import read_table
from curbside.storage import fingerprint

# A reader describes a shard by a table of samples. It has the user's columns as text, and these, whose names no user's
# column has: the photo's original name, its position in the shard, its file, and why it is missing if it is.
NAME, INDEX, STORED_PATH, FAILURE = "curbside:name", "curbside:index", "curbside:path", "curbside:failure"
_UNLABELLED, _NAMED_SPLIT = "curbside:unlabelled", "curbside:split"  # `stack_shards` removes these columns.
_MAX_LOOSE_PHOTOS = 10  # A repository may have a few pictures for its README.
_SHARD_FOLDER = r"(?i)(^|/)(shard|part|chunk|batch)[-_]?\d+/"
_MIN_PHOTOS_PER_CAPTION = 4
# These fields only say where a photo came from, so they are no rivals for its label.
_SHARD_FIELDS = ("shard", "shard_row", "key", "original_path", "original_width", "original_height")
_USER_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")


def candidate_files(request: ReadRequest, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the source's files that have one of the suffixes, unless it is a folder or list of other things."""
    if request.is_folder:
        if request.listing.select(IS_USED.sum()).item() > _MAX_LOOSE_PHOTOS:
            return []
        others = collect_column(request.listing, pl.col("path").filter(pl.col("reason") == NOT_A_PHOTO))
        return [Path(path) for path in others if path.lower().endswith(suffixes)]
    paths = request.source if isinstance(request.source, list) else [request.source]
    if all(isinstance(path, str | Path) and str(path).lower().endswith(suffixes) for path in paths):
        return [Path(os.path.abspath(path)) for path in paths]
    return []


def with_class_names(samples: pl.DataFrame, column: str, names: dict[int, str] | None, file: Path) -> pl.DataFrame:
    """Replace the class numbers in a column of one shard by their names, if those are known.

    The number -1 means no label if the classes have names, or if the whole shard has it. Otherwise it is a class.
    """
    is_unlabelled = samples[column] == "-1"
    if names is None and not is_unlabelled.all():
        return samples
    numbers = samples[column].replace("-1", None)
    marked = is_unlabelled | samples.get_column(_UNLABELLED, default=False)
    return samples.with_columns(name_class_numbers(numbers, names or {}, file), marked.alias(_UNLABELLED))


def stack_shards(request: ReadRequest, shards: Mapping[Path, pl.DataFrame]) -> tuple[pl.DataFrame, list[str]]:
    """Return the samples of all shards, with the column `shard`, and with `split` if the shards' names give one."""
    root = _common_folder(request, list(shards))
    names = [file.relative_to(root).as_posix() for file in shards]
    tables = []
    for table, name in zip(shards.values(), names, strict=True):
        # A folder that is named after its shard says nothing about the photos in it.
        own_folder = rf"(^|/){pl.escape_regex(Path(name).name.partition('.')[0])}/"
        if re.search(r"\d{3}", Path(name).name):
            table = table.with_columns(pl.col(NAME).str.replace(own_folder, "$1"))
        if "shard" not in table.columns:
            table = table.with_columns(shard=pl.lit(name))
        # `train_val` holds everything but the test split.
        words = re.split(r"[\W_\d]+", re.sub(r"(?i)train[-_ ]?val[a-z]*", "train", name))
        split = next(filter(None, map(parse_split_name, reversed(words))), None)
        tables.append(table.with_columns(pl.lit(split, pl.String).alias(_NAMED_SPLIT)))
    samples, notes = _with_split_field(pl.concat(tables, how="diagonal_relaxed"))
    if _UNLABELLED in samples.columns and (count := int(samples[_UNLABELLED].sum())):
        notes.append(f"The class -1 is taken for no label, in {pluralise(count, 'sample')}.")
    if request.is_folder and any(file.is_file() for file in shards) and len(loose := request.listing.filter(IS_USED)):
        notes.append(f"Only the shards are read, and not the {pluralise(len(loose), 'picture')} beside them.")
    return samples.drop(_UNLABELLED, _NAMED_SPLIT, strict=False), notes


def _with_split_field(samples: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Put the split that the shards' names give in the column `split`, unless the samples state their own."""
    if not set(samples[_NAMED_SPLIT].drop_nulls().unique()) > {"train"}:
        return samples, []
    filled = samples.with_columns(split=pl.coalesce("split", _NAMED_SPLIT)) if "split" in samples.columns else samples
    if "given_split" in to_photo_columns(filled.select(pl.exclude("^curbside:.*$", "^.*(?i:box).*$"))).columns:
        return filled, ["The split comes from the samples' own column, and not from the shards' names."]
    notes = ["The field 'split' comes from the shards' names."]
    # Another split, such as `contrast`, may hold altered copies of the test photos.
    if len(others := collect_column(samples, pl.col("shard").filter(pl.col(_NAMED_SPLIT).is_null()))):
        notes.append(
            f"Shards that aren't named for train, validation or test are excluded, with "
            f"{pluralise(len(others), 'sample')}: {abbreviate_list(sorted(others.unique()), 3)}. To use one, give it "
            "as a source or with --test."
        )
    samples = samples.drop_nulls(_NAMED_SPLIT).rename({"split": "original_split"}, strict=False)
    return samples.with_columns(split=_NAMED_SPLIT), notes


def to_source(
    request: ReadRequest,
    shards: Sequence[Path],
    samples: pl.DataFrame,
    notes: Sequence[str],
    class_column: str | None = None,
) -> Source:
    """Return the source for `stack_shards`' samples.

    `class_column` is the one that the format declares to hold classes.

    Until `read_source` has found the folders' roles, `path` is the photo's original name below the source's folder.
    So class folders in those names count, and the folders of shards and chunks don't.
    """
    root = _common_folder(request, shards)
    location = f"Shards {fingerprint(shards)} in {root}" if isinstance(request.source, list) else str(request.source)
    if samples.is_empty():
        raise SourceError(f"{location} has no samples.")
    if len(find_repeats(samples[STORED_PATH].drop_nulls())) and not find_box(samples).names:
        # Nested records were given a row each, but only boxes are samples of their own.
        samples = samples.filter(pl.col(STORED_PATH).is_first_distinct() | pl.col(STORED_PATH).is_null())
    for file in sorted(root.iterdir()) if request.is_folder else []:
        if file.suffix.lower() in _USER_TABLE_SUFFIXES and not file.name.startswith((".", "~$")):
            samples, note = _join_user_table(samples, file, request.settings.encoding)
            notes = [*notes, note]
    table = samples.drop(NAME, INDEX, STORED_PATH, FAILURE, strict=False)
    failure = pl.col(FAILURE) if FAILURE in samples.columns else pl.lit(None, pl.String)
    name = pl.col(NAME).str.replace(_SHARD_FOLDER, "$1")
    path = select_in_batches(samples, os.path.join(root, "") + name)
    files = samples.select(
        pl.coalesce(STORED_PATH, path).alias(STORED_PATH),
        path=path,
        status=pl.when(failure.is_not_null()).then(pl.lit("failed")),
        reason=failure,
    )
    files = files.hstack(to_photo_columns(table))
    notes = [*notes, *describe_columns(table, "the shards")]
    files = compact_photo_tables(files)
    has_folders = select_in_batches(samples, name.str.contains("/")).any()
    if not request.settings.label and (field := _find_label_field(files, class_column, has_folders)):
        files = files.with_columns(pl.col(FIELD_PREFIX + field).alias(FIELD_PREFIX + "label"))
        notes.append(f"The field 'label' is a copy of {field!r}.")
    return Source(location, files, notes)


def _join_user_table(samples: pl.DataFrame, file: Path, encoding: str | None) -> tuple[pl.DataFrame, str]:
    """Join a table beside the shards, if it has a row for most of their URLs or keys. Its values replace theirs."""
    try:
        table = read_table(file, encoding)
    except SourceError as error:
        return samples, f"{file.name} isn't used. {error}"
    for name in ("url", "key"):
        if name not in samples.columns or (column := match_field(name, table.columns)) is None:
            continue
        normalise = normalise_ids if name == "key" else pl.Series.clone  # Letter case counts in a URL.
        rows = table.with_columns(normalise(table[column]).alias(INDEX)).drop_nulls(INDEX).drop(column)
        rows = rows.rename(lambda field: match_field(field, samples.columns) or field)
        rows = rows.drop({"url", "key", "shard"} & set(samples.columns), strict=False).unique()
        keyed = samples.with_columns(normalise(samples[name]).alias(INDEX))
        restarts = name == "key" and keyed.select(INDEX, "shard").n_unique() > keyed[INDEX].n_unique()
        is_matched = keyed[INDEX].is_in(rows[INDEX].implode()).sum() > len(keyed) / 2
        if is_matched and not restarts and rows[INDEX].is_unique().all():
            if find_box(samples).names:  # There, `label` is the class of a box.
                rows = rows.rename({"label": "image_label"}, strict=False)
            shared = [field for field in rows.columns if field in samples.columns and field != INDEX]
            joined = keyed.join(rows.drop(shared), INDEX, "left", maintain_order="left").update(rows, on=INDEX)
            note = f"Rows of {file.name} are joined to the shards by {column!r}."
            if replaced := [repr(field) for field in shared if not joined[field].equals(samples[field])]:
                note += f" Its values replace the shards' own in {', '.join(replaced)}."
            return joined, note
    return samples, f"{file.name} isn't used, because it has no column 'url' or 'key' that identifies the samples."


def _find_label_field(files: pl.DataFrame, class_column: str | None, has_folders: bool) -> str | None:
    """Return the field that holds the classes, or None if there is none or if it would be taken by its name anyway."""
    by_name = default_label_field(files)
    if by_name and (class_column is None or match_field(by_name, {class_column, "label", "class"})):
        return None
    if class_column or has_folders:
        return class_column
    if field := default_label_field(files.drop((FIELD_PREFIX + name for name in _SHARD_FIELDS), strict=False)):
        return field
    if FIELD_PREFIX + "caption" not in files.columns:
        return None
    caption_count = files[FIELD_PREFIX + "caption"].drop_nulls().n_unique()
    return "caption" if 1 < caption_count <= len(files) / _MIN_PHOTOS_PER_CAPTION else None


def _common_folder(request: ReadRequest, shards: Sequence[Path]) -> Path:
    return request.source if request.is_folder else Path(os.path.commonpath([file.parent for file in shards]))

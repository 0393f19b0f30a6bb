"""Decides which folder a table means when its ids or file names occur in several, as 1.jpg does in train/ and test/."""

import posixpath
import re
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import polars as pl

from curbside.formatting import abbreviate_list
from curbside.sources.columns import to_photo_columns
from curbside.sources.folder_names import find_split_word, parse_split_name

_NEARLY_ALL = 0.9
_HELD_OUT = ("validation", "test")
_NO_SPLIT = "other"
_JOINED_SPLIT_WORDS = ("train", "test", "validation", "valid", "val")
_JOINED_SPLIT_NAME = rf"(.*)({'|'.join(_JOINED_SPLIT_WORDS)})(.*)"


class Sharing(Enum):
    """Where one key may belong to photos in several folders, as a listing's id does in front/ and rear/."""

    NOWHERE = 0
    WITHIN_A_SPLIT = 1
    ANYWHERE = 2


class KeyedPhotos(NamedTuple):
    """The two sides of a join. A row describes the photos whose `key` equals its own."""

    row_keys: pl.Series
    photos: pl.DataFrame  # It has `key` and `parent`, which holds the folders above the key, joined by slashes.
    notes: tuple[str, ...] = ()
    ambiguous_folders: tuple[str, ...] = ()  # These folders hold the same keys, and nothing says which the table means.


def resolve_name_collisions(
    keyed: KeyedPhotos, table: pl.DataFrame, origin: str, folder: Path, sharing: Sharing
) -> KeyedPhotos:
    """Narrow a join until no row describes photos that only happen to have the same key.

    The splits are separated first, and then each level of folders below `folder`. The evidence is a column that names
    each row's folder, or else the table's own name, or else the fact that only one folder fits the table.
    """
    parents = keyed.photos["parent"].unique()
    splits = {parent: split for parent in parents if (split := _find_split_in_path(parent))}
    default = parse_split_name(folder.name) or _NO_SPLIT
    photo_split = pl.col("parent").replace_strict(splits, default=default, return_dtype=pl.String)
    table_split = find_table_split(Path(origin)) or parse_split_name(Path(origin).parent.name)
    if table_split == "train" and sharing is Sharing.NOWHERE and set(splits.values()) == {"test"}:
        # The training photos are elsewhere, and the test photos only have the same names.
        note = f"{Path(origin).name} is taken not to describe the photos in {min(splits)}/."
        keyed = KeyedPhotos(keyed.row_keys, keyed.photos.filter(~pl.col("parent").is_in(list(splits))), (note,))
    keyed = _separate_at_level(keyed, photo_split, table, origin, table_split, True, sharing is Sharing.ANYWHERE)
    levels = pl.col("parent").str.split("/")
    for depth in range(max(parents.str.count_matches("/"), default=0) + 1):
        if not keyed.ambiguous_folders:
            name = levels.list.get(depth, null_on_oob=True).fill_null("")
            keyed = _separate_at_level(keyed, name, table, origin, table_split, False, sharing is not Sharing.NOWHERE)
    return keyed


def _separate_at_level(
    keyed: KeyedPhotos,
    place: pl.Expr,
    table: pl.DataFrame,
    origin: str,
    table_split: str | None,
    by_split: bool,
    may_share: bool,
) -> KeyedPhotos:
    """Separate the photos that have the same key in different places. `place` gives a split or a folder's name."""
    photos = keyed.photos.with_columns(place=place)
    places = photos.unique(["key", "place"], maintain_order=True)
    keys_restart = places["key"].is_duplicated().any()
    if not keys_restart and not (by_split and keyed.row_keys.is_duplicated().any()):
        return keyed
    own_place = table_split if by_split else Path(origin).stem
    is_named = own_place is not None and own_place in places["place"]
    # A split column in train.csv may divide the photos of train/, so it overrules the name only if rows need it.
    column = _find_place_column(table, keyed.row_keys, places, by_split, must_separate=is_named or not keys_restart)
    if column is not None:
        note = f"The same names occur in several folders, so the column {column.name!r} chooses each row's folder."
        photos = photos.with_columns(key=normalise_ids(photos["place"]) + "/" + photos["key"])
        return KeyedPhotos(column + "/" + keyed.row_keys, photos, (*keyed.notes, note))
    if not keys_restart or (may_share and not is_named):
        return keyed
    if not is_named:
        matched = places.filter(pl.col("key").is_in(keyed.row_keys.implode()))
        repeated = matched.filter(pl.col("key").is_duplicated())
        if repeated.is_empty():
            return keyed
        own_place = _find_only_fitting_place(matched, places)
        # The ids of a held-out folder are often a subset of the training ids, so a good fit is no evidence there.
        if own_place is None or table_split == "test" or (by_split and own_place in _HELD_OUT):
            return keyed._replace(ambiguous_folders=tuple(repeated.unique("place")["parent"].sort()))
    photos = photos.filter(place=own_place)
    parents = photos["parent"].unique().sort().to_list()
    shared = posixpath.commonpath(parents)
    folders = abbreviate_list([f"{parent or '.'}/" for parent in ([shared] if shared else parents)], 3)
    note = f"The same names occur in several folders, and {Path(origin).name} is taken to describe only {folders}."
    return KeyedPhotos(keyed.row_keys, photos, (*keyed.notes, note))


def _find_place_column(
    table: pl.DataFrame, row_keys: pl.Series, places: pl.DataFrame, by_split: bool, must_separate: bool
) -> pl.Series | None:
    """Return the normalised values of the one column that says which place each row's photos are in, or None."""
    names = normalise_ids(places["place"])
    existing = (names + "/" + places["key"]).implode()
    matched_count = int(row_keys.is_in(places["key"].implode()).sum())
    fitting: list[pl.Series] = []
    columns = table.get_columns()
    if by_split and columns:
        # Flags such as `is_test` give a split too.
        columns += [split.alias("split") for split in to_photo_columns(table) if split.name == "given_split"]
    for column in columns:
        if by_split:
            splits = {value: parse_split_name(value) for value in column.drop_nulls().unique().head(10)}
            values = column.replace_strict(splits, default=None, return_dtype=pl.String)
        else:
            values = normalise_ids(column.str.strip_chars_end("/"))
        qualified = values + "/" + row_keys
        share = int(qualified.is_in(existing).sum()) / max(matched_count, 1)
        if qualified.drop_nulls().n_unique() > row_keys.drop_nulls().n_unique():
            # The column tells apart rows with the same key, so it counts even if some of its folders are absent.
            fits = share >= (0.1 if by_split else 0.5)
        else:
            # Numbers are no evidence alone, because class numbers match numbered batches by chance.
            fits = share >= _NEARLY_ALL and not must_separate and not values.str.contains(r"^\d+$").all()
        if fits and not any(values.equals(other) for other in fitting):
            fitting.append(values)
    return fitting[0] if len(fitting) == 1 else None


def _find_only_fitting_place(matched: pl.DataFrame, places: pl.DataFrame) -> str | None:
    """Return the only place with nearly all the table's keys, or else the only such place with few others, or None."""
    sizes = matched.group_by("place").len("matched").join(places.group_by("place").len("size"), on="place")
    fitting = sizes.filter(pl.col("matched") >= _NEARLY_ALL * matched["key"].n_unique())
    if len(fitting) > 1:
        fitting = fitting.filter(pl.col("matched") >= _NEARLY_ALL * pl.col("size"))
    return fitting["place"][0] if len(fitting) == 1 else None


def describe_ambiguity(keyed: KeyedPhotos, folder: Path) -> str:
    """Return the end of an error about names that occur in several folders."""
    folders = abbreviate_list([f"{parent or '.'}/" for parent in keyed.ambiguous_folders], 4)
    return (
        f"occur in several folders of {folder}: {folders}. "
        "Say which folder the table describes with --photos, or add a column that names each row's folder."
    )


def normalise_ids(ids: pl.Series) -> pl.Series:
    """Return ids in lower case, without the leading zeros that spreadsheets strip or the `.0` that they add."""
    return ids.str.to_lowercase().str.replace(r"^0*(\d+)(\.0+)?$", "$1")


def find_split_in_name(name: str) -> str | None:
    """Return the one split that the words of a name stand for, such as `validation` for `cars_val`, or None."""
    word = find_split_word(name)
    return word.split if word and not find_split_word(word.rest) else None


def find_table_split(file: Path) -> str | None:
    """Return the split that a table is named after, or None.

    A name that only contains a split, as `carstest.csv` and `latest.csv` do, counts if it has a counterpart such as
    `carstrain.csv`.
    """
    if find_split_word(file.stem) or not (match := re.fullmatch(_JOINED_SPLIT_NAME, file.name)):
        return find_split_in_name(file.stem)
    counterparts = (file.with_name(match[1] + word + match[3]) for word in _JOINED_SPLIT_WORDS if word != match[2])
    return parse_split_name(match[2]) if any(path.is_file() for path in counterparts) else None


def _find_split_in_path(path: str) -> str | None:
    """Return the split that the first such folder of a relative path is named for. A later one may be a class."""
    return next(filter(None, map(find_split_in_name, path.split("/"))), None)

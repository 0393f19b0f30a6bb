"""The match of annotations to photos, in sets where the same file name may recur in several folders."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from curbside.sources.folder_names import find_split_word
from curbside.sources.readers.annotations.base import ANNOTATION_FOLDER, PHOTO_FOLDER, photo_stem

_MAX_COMPARED_LEVELS = 4


class _Place(NamedTuple):
    """The folder of a photo, or the folder that an annotation implies, without levels such as `images` or `labels`."""

    levels: tuple[str, ...]
    levels_with_subset: tuple[str, ...]
    split: str | None


def split_in_name(name: str) -> str | None:
    """Return the split that a path's first such folder mentions, as `val2017` does. A later `train` may be a class."""
    return next((word.split for word in map(find_split_word, name.split("/")) if word), None)


def match_photos(rows: pl.DataFrame, photos: pl.Series, root: Path) -> pl.DataFrame:
    """Add `path` to rows that have `file`, `name` and `subset`. It is null unless exactly one photo fits best.

    `root` holds both the annotation files and the photos. `split_in_path` is added too: it is the split that the
    annotation's place mentions, or else the photo's.
    """
    file_folder, _ = _folder_and_name(pl.col("file"), root)
    name_folder, name = _folder_and_name(pl.col("name"), root)
    rows = rows.with_columns(
        _place=pl.concat_str(file_folder, pl.col("subset").fill_null(""), name_folder, separator="\n"), _name=name
    )
    # A folder that holds everything, such as `training_data/` around `train/` and `val/`, gives no split.
    paths = pl.concat([rows["file"], photos]).sort()
    wrapper = os.path.commonpath([*paths.head(1), *paths.tail(1)] or [root]).removeprefix(os.path.join(root, ""))
    wanted, wanted_places = _with_places(rows.select("_place", "_name").unique(), wrapper)
    folder, name = _folder_and_name(pl.col("path"), root)
    offered, offered_places = _with_places(
        photos.to_frame("path").with_columns(_place=folder + "\n\n", _name=name), wrapper
    )
    splits = {key: place.split for key, place in (wanted_places | offered_places).items()}

    def split_of(column: str) -> pl.Expr:
        return pl.col(column).replace_strict(splits, default=None, return_dtype=pl.String)

    matches = [wanted.clear().select("_place", "_name", path="_name", _photo_place="_place")]
    for wanted_key, offered_key, is_exact in _comparisons():
        wanted_keys = {key: wanted_key(place) for key, place in wanted_places.items()}
        offered_keys = {key: offered_key(place) for key, place in offered_places.items()}
        if not set(wanted_keys.values()) & set(offered_keys.values()) - {None}:
            continue
        pairs = _join_on_names(_with_key(wanted, wanted_keys), _with_key(offered, offered_keys))
        if not is_exact:
            pairs = pairs.filter((split_of("_place") == split_of("_photo_place")).fill_null(True))
        matches.append(pairs)
        # Once two folders are paired, neither is tried with another. Otherwise an annotation whose photo is missing
        # would go to a photo of the same name in another folder.
        for key in pairs["_place"].unique():
            del wanted_places[key]
        for key in pairs["_photo_place"].unique():
            del offered_places[key]
    rows = rows.join(pl.concat(matches), on=["_place", "_name"], how="left", maintain_order="left")
    rows = rows.with_columns(split_in_path=pl.coalesce(split_of("_place"), split_of("_photo_place")))
    return rows.drop("_place", "_name", "_photo_place")


def _comparisons() -> Iterator[tuple[Callable[[_Place], str | None], Callable[[_Place], str | None], bool]]:
    """Yield keys for an annotation's place and a photo's, and whether they are whole paths. The strictest are first."""

    def whole(place: _Place) -> str:
        return "/".join(place.levels_with_subset)

    yield whole, whole, True
    yield lambda place: "/".join(place.levels), whole, True
    for count in range(_MAX_COMPARED_LEVELS, 0, -1):

        def ending(place: _Place, count: int = count) -> str | None:
            return "/".join(place.levels_with_subset[-count:]) if len(place.levels_with_subset) >= count else None

        yield ending, ending, False
    yield lambda place: place.split, lambda place: place.split, False
    yield lambda place: "", lambda place: "", False


def _folder_and_name(paths: pl.Expr, root: Path) -> tuple[pl.Expr, pl.Expr]:
    """Return expressions for each path's folder below `root`, and for its file name."""
    relative = paths.str.strip_prefix(os.path.join(root, "")).str.replace_all("\\", "/", literal=True)
    name = relative.str.split("/").list.last()
    return relative.str.strip_suffix(name), name.str.normalize("NFC")


def _with_places(names: pl.DataFrame, wrapper: str) -> tuple[pl.DataFrame, dict[str, _Place]]:
    """Add `_stem`, and parse each distinct `_place`: a file's folder, a subset and a name's folder, a line for each."""

    def levels(*folders: str) -> tuple[str, ...]:
        parts = (part for part in "/".join(folders).lower().split("/") if part.strip("."))
        return tuple(part for part in parts if not (ANNOTATION_FOLDER.fullmatch(part) or PHOTO_FOLDER.fullmatch(part)))

    places = {}
    for key in names["_place"].unique():
        folder, subset, name_folder = key.split("\n", 2)
        split = split_in_name(f"{folder.removeprefix(wrapper.replace(os.sep, '/'))}/{subset}/{name_folder}")
        places[key] = _Place(levels(folder, name_folder), levels(folder, subset, name_folder), split)
    return names.with_columns(_stem=photo_stem(pl.col("_name"))), places


def _with_key(names: pl.DataFrame, keys: dict[str, str | None]) -> pl.DataFrame:
    key = pl.col("_place").replace_strict(keys, default=None, return_dtype=pl.String)
    return names.with_columns(_key=key).drop_nulls("_key")


def _join_on_names(wanted: pl.DataFrame, offered: pl.DataFrame) -> pl.DataFrame:
    """Join on `_key` and the file name, or else its stem. A name that several photos have matches none of them."""
    matches = []
    for column in ("_name", "_stem"):
        keys = ["_key", column]
        candidates = offered.unique(keys, keep="none").select(*keys, "path", _photo_place="_place")
        joined = wanted.join(candidates, on=keys, how="left")
        matches.append(joined.drop_nulls("path").select("_place", "_name", "path", "_photo_place"))
        wanted = joined.filter(pl.col("path").is_null()).select(wanted.columns)
        # A photo that one annotation names exactly isn't offered to another that differs in suffix or case.
        offered = offered.join(matches[-1], on="path", how="anti")
    return pl.concat(matches)

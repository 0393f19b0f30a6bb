"""Resolution of the paths in a user's table, which may have been typed on Windows or written on another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from curbside.names import normalise_case
from curbside.sources.photo_table import IS_USED

_SAMPLED_PATHS = 200


def locate_photos(paths: list[str], folder: Path, get_listing: Callable[[], pl.DataFrame]) -> list[str]:
    """Return an absolute path for each path in a table. URLs are returned unchanged.

    Relative paths are tried from `folder`, the current folder and the parent of `folder`. A path that leads to no file
    is then looked for in the listing of `folder`, which `get_listing` is asked for only in that case.
    """
    sample = paths[:: max(1, len(paths) // _SAMPLED_PATHS)]
    bases = [str(folder), os.getcwd(), str(folder.parent)]
    base = next((base for base in bases if any(os.path.exists(os.path.join(base, path)) for path in sample)), None)
    located = [path if "://" in path else os.path.normpath(os.path.join(base or folder, path)) for path in paths]
    missing = [index for index, path in enumerate(located) if "://" not in path and not os.path.exists(path)]
    if not missing:
        return located
    existing = get_listing().filter(IS_USED)["path"].to_list()
    if base:
        # Some paths work, so the others may differ only in letter case. A looser match could pick the wrong photo.
        matches = _match_ignoring_case([located[index] for index in missing], existing)
    else:
        matches = match_by_path_suffix([paths[index] for index in missing], existing, folder)
    for index, match in zip(missing, matches, strict=True):
        located[index] = match or located[index]
    return located


def _match_ignoring_case(paths: list[str], existing: list[str]) -> list[str | None]:
    """Return for each path the one existing path that differs only in letter case, or None."""
    by_normalised = defaultdict(list)
    for path in existing:
        by_normalised[normalise_case(path)].append(path)
    return [_single_or_none(by_normalised[normalise_case(path)]) for path in paths]


def match_by_path_suffix(paths: list[str], existing: list[str], folder: Path) -> list[str | None]:
    """Return for each path the one photo in `existing` that it names, or None if there is none or there are several.

    The `existing` photos lie below `folder`. A path names a photo if it is the end of the photo's path, as `a.jpg` is
    of `cars/a.jpg`. Failing that, it names a photo whose path below `folder` it ends with, as `C:/me/cars/a.jpg` does.
    """
    by_suffix, by_relative_path = defaultdict(list), defaultdict(list)
    for path in existing:
        parts = tuple(re.split(r"[/\\]", normalise_case(path[len(str(folder)) + 1 :])))
        by_relative_path[parts].append(path)
        for start in range(len(parts)):
            by_suffix[parts[start:]].append(path)

    def find_photo(parts: tuple[str, ...]) -> str | None:
        longest_first = (by_relative_path.get(parts[start:]) for start in range(len(parts)))
        return _single_or_none(by_suffix.get(parts) or next(filter(None, longest_first), []))

    return [find_photo(tuple(normalise_case(path).removeprefix("./").split("/"))) for path in paths]


def _single_or_none(candidates: Sequence[str]) -> str | None:
    return candidates[0] if len(candidates) == 1 else None

"""Resolution of the paths in a table, which may come from Windows, another machine, a website or Label Studio."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from curbside.errors import SourceError
from curbside.images.decode import IMAGE_SUFFIXES
from curbside.names import normalise_case
from curbside.sources.folder_names import find_split_word
from curbside.sources.name_collisions import KeyedPhotos, Sharing, describe_ambiguity, resolve_name_collisions
from curbside.sources.photo_table import IS_USED

_SAMPLED_PATHS = 200
# Web frameworks and servers publish one of these folders as `/`.
_WEB_ROOTS = ("public", "static", "www", "wwwroot", "htdocs", "public_html")
# Label Studio serves a file from local storage by its path, and an uploaded file by its name after eight random digits.
_LOCAL_STORAGE = re.compile(r"(?:https?://[^/]+)?/data/local-files/?\?d=(.+)")
_UPLOAD = re.compile(r"(?:https?://[^/]+)?(?:/data/)?upload/(?:\d+/)?((?:[0-9a-f]{8}-)?([^/]+))")
_ABSOLUTE = re.compile(r"([A-Za-z]:)?/")


def locate_table_photos(
    paths: list[str], folder: Path, get_listing: Callable[[], pl.DataFrame], table: pl.DataFrame, origin: str
) -> tuple[list[str], list[str]]:
    """Return an absolute path for each path in a table, and notes. URLs are returned unchanged.

    Relative paths are tried from `folder`, the current folder and the parent of `folder`. A path that leads to no file
    is then looked for in the listing of `folder`, which `get_listing` is asked for only in that case. `table` has a row
    for each path, and says which folder is meant where several hold the same names.
    """
    base, base_share, is_web_root = _find_base(paths, folder)
    located = [_join(base, path, is_web_root) for path in paths]
    notes = [f"Paths that start with / are read from {base}."] if is_web_root else []
    missing = [index for index, path in enumerate(located) if _may_be_local(path) and not os.path.exists(path)]
    if not missing:
        return located, notes
    existing = get_listing().filter(IS_USED)["path"].to_list()
    if base_share < 0.5:
        matches, search_notes = _search(paths, existing, folder, table, origin)
        if sum(map(bool, matches)) > 2 * (len(paths) - len(missing)):
            return [match or path for match, path in zip(matches, located, strict=True)], search_notes
    # Some paths work, so the others may differ only in their spelling. A looser match could pick the wrong photo.
    by_spelling = defaultdict(list)
    for path in existing:
        for spelling in {normalise_case(path), normalise_case(os.path.splitext(path)[0])}:
            by_spelling[spelling].append(path)
    for index in missing:
        for path in (_join(base, spelling, is_web_root) for spelling in _spellings(paths[index])):
            if match := path if os.path.isfile(path) else _single_or_none(by_spelling[normalise_case(path)]):
                located[index] = match
                break
    return located, notes


def _find_base(paths: list[str], folder: Path) -> tuple[str, float, bool]:
    """Return the folder from which most paths lead to a file, the share that do, and whether it is a web root."""
    sample = [path for path in paths[:: max(1, len(paths) // _SAMPLED_PATHS)] if _may_be_local(path)]
    # A current folder inside `folder` is left to the search, because other folders there may hold the same names.
    current = [] if Path.cwd().is_relative_to(folder) else [Path.cwd()]
    bases = [(str(base), False) for base in (folder, *current, folder.parent)]
    if any(path.startswith("/") for path in sample):
        # A site keeps its data in a folder such as data/ or src/data/, and its photos in public/.
        sites = (folder, folder.parent, folder.parent.parent)
        bases += [(str(site / name), True) for site in sites for name in (*_WEB_ROOTS, "") if (site / name).is_dir()]
    best = str(folder), 0.0, False
    for base, is_web_root in bases:
        exists = (any(os.path.isfile(_join(base, way, is_web_root)) for way in _spellings(path)) for path in sample)
        if (share := sum(exists) / max(len(sample), 1)) > best[1]:
            best = base, share, is_web_root
        if share >= 0.5:
            break
    return best


def _join(base: str, path: str, is_web_root: bool) -> str:
    return path if "://" in path else os.path.normpath(os.path.join(base, path.lstrip("/") if is_web_root else path))


def _may_be_local(path: str) -> bool:
    return "://" not in path or path.startswith("file://") or bool(_UPLOAD.match(path) or _LOCAL_STORAGE.match(path))


def _spellings(path: str) -> list[str]:
    """Return a path as it is typed, and then each local path that it may stand for as a web address."""
    if stored := _LOCAL_STORAGE.fullmatch(path):
        decoded = unquote(stored[1]).replace("\\", "/")
        return [path, stored[1], decoded, "/" + decoded]
    if upload := _UPLOAD.fullmatch(unquote(path)):
        return [path, upload[1], upload[2]]
    return list(dict.fromkeys([path, unquote(re.sub(r"^file://(/(?=[A-Za-z]:))?|\?.*", "", path))]))


def _search(
    paths: list[str], existing: list[str], folder: Path, table: pl.DataFrame, origin: str
) -> tuple[list[str | None], list[str]]:
    """Return for each path the one photo below `folder` whose path ends with it, or None, and notes."""
    spellings = [[normalise_case(way).removeprefix("./") for way in _spellings(path)] for path in paths]
    has_uploads = any(_UPLOAD.fullmatch(path) for path in paths)
    lacks_suffixes = not all(ways[-1].endswith(IMAGE_SUFFIXES) for ways in spellings)
    endings = pl.DataFrame(
        [ending for path in existing for ending in _list_endings(path, folder, has_uploads, lacks_suffixes)],
        schema=dict.fromkeys(["path", "key", "parent"], pl.String),
        orient="row",
    )
    known = set(endings["key"])
    for prefix in _list_foreign_prefixes([ways[-1] for ways in spellings]):
        shortened = ((way.removeprefix(prefix) for way in ways) for ways in spellings)
        keys = pl.Series([next((way for way in ways if way in known), None) for ways in shortened], dtype=pl.String)
        if keys.null_count() < len(keys):
            break
    else:
        return _match_longer_paths([ways[-1] for ways in spellings], endings), []
    depths = keys.str.count_matches("/").unique()
    endings = endings.filter(pl.col("key").str.count_matches("/").is_in(depths.implode()))
    keyed = resolve_name_collisions(KeyedPhotos(keys, endings), table, origin, folder, Sharing.NOWHERE)
    photos = dict(keyed.photos.unique("key", keep="none").select("key", "path").iter_rows())
    matches = [photos.get(key) for key in keyed.row_keys]
    if not keyed.ambiguous_folders:
        return matches, list(keyed.notes)
    ambiguous_count = matches.count(None) - keys.null_count()
    problem = f"{ambiguous_count:,} of the file names in {origin} {describe_ambiguity(keyed, folder)}"
    # If many names are ambiguous, then the names restart in each folder, and the other matches may be chance too.
    if ambiguous_count > len(paths) / 10:
        raise SourceError(problem)
    return matches, [problem]


def _list_endings(path: str, folder: Path, as_uploaded: bool, without_suffix: bool) -> Iterator[tuple[str, str, str]]:
    """Yield a photo's path with each ending by which a table may name it, and with the folders above that ending."""
    *folders, name = re.split(r"[/\\]", path[len(str(folder)) + 1 :])
    names = {name, os.path.splitext(name)[0]} if without_suffix else {name}
    if as_uploaded:
        names.add(re.sub(r"[^-\w.]", "", name.replace(" ", "_")))  # Label Studio cleans the names of uploads so.
    for name in names:
        for start in range(len(folders) + 1):
            yield path, normalise_case("/".join([*folders[start:], name])), "/".join(folders[:start])


def _list_foreign_prefixes(paths: list[str]) -> Iterator[str]:
    """Yield the empty prefix, and then ever more of the folders with which all of another machine's paths start.

    The last folder and any split are never part of a prefix, because they tell photos with the same name apart.
    """
    yield ""
    if all(_ABSOLUTE.match(path) for path in paths):
        shared = os.path.commonprefix([path.split("/")[:-2] for path in paths])  # noqa: RUF071 (It compares names.)
        for count, name in enumerate(shared, 1):
            if find_split_word(name) and count > len(shared) - 2:
                return
            yield "/".join(shared[:count]) + "/"


def _match_longer_paths(paths: list[str], endings: pl.DataFrame) -> list[str | None]:
    """Return for each path the photo whose whole relative path it ends with, as `C:/me/cars/a.jpg` does `cars/a.jpg`.

    The longest match counts. A photo that several different paths claim is given to none of them.
    """
    photos = dict(endings.filter(parent="").group_by("key").agg("path").iter_rows())

    def find_photo(parts: list[str]) -> str | None:
        longest_first = (photos.get("/".join(parts[start:])) for start in range(len(parts)))
        return _single_or_none(next(filter(None, longest_first), []))

    matches = [find_photo(path.split("/")) for path in paths]
    claims = Counter(match for match, _ in set(zip(matches, paths, strict=True)))
    return [match if claims[match] == 1 else None for match in matches]


def _single_or_none(candidates: Sequence[str]) -> str | None:
    return candidates[0] if len(candidates) == 1 else None

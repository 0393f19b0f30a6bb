"""Resolution of the paths in a table, which may come from Windows, another machine, a website or Label Studio."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial, reduce
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from curbside.errors import SourceError
from curbside.images.decode import IMAGE_SUFFIXES
from curbside.names import normalise_case
from curbside.out_of_core.batches import iter_batches, iter_with_progress
from curbside.out_of_core.positions import mark_rows
from curbside.out_of_core.queries import collect_column
from curbside.out_of_core.search import find_positions, find_repeats, is_first_occurrence
from curbside.out_of_core.text_columns import concat_contiguous, map_text, select_in_batches
from curbside.progress import SILENT, Progress
from curbside.sources.compact import USED_PATHS
from curbside.sources.folder_names import find_split_word
from curbside.sources.folders import list_folder
from curbside.sources.name_collisions import KeyedPhotos, Sharing, describe_ambiguity, resolve_name_collisions
from curbside.storage import relative_to

_SAMPLED_PATHS = 200
# Web frameworks and servers publish one of these folders as `/`.
_WEB_ROOTS = ("public", "static", "www", "wwwroot", "htdocs", "public_html")
# Label Studio serves a file from local storage by its path, and an uploaded file by its name after eight random digits.
_LOCAL_STORAGE = re.compile(r"(?:https?://[^/]+)?/data/local-files/?\?d=(.+)")
_UPLOAD = re.compile(r"(?:https?://[^/]+)?(?:/data/)?upload/(?:\d+/)?((?:[0-9a-f]{8}-)?([^/]+))")
_ABSOLUTE = re.compile(r"([A-Za-z]:)?/")


@dataclass(frozen=True)
class PhotoFolder:
    """The folder in which a table's photos are looked for. It is listed on first use, unless its listing is given."""

    path: Path
    given_listing: pl.DataFrame | None = None
    progress: Progress = SILENT

    @cached_property
    def listing(self) -> pl.DataFrame:
        """Every file below the folder."""
        return list_folder(self.path, self.progress) if self.given_listing is None else self.given_listing

    @cached_property
    def photos(self) -> pl.Series:
        """The paths of the photos in the listing."""
        return self.listing.select(USED_PATHS).to_series().rechunk()


def locate_table_photos(
    paths: pl.Series, folder: PhotoFolder, get_table: Callable[[], pl.DataFrame], origin: str
) -> tuple[pl.Series, list[str]]:
    """Return an absolute path for each path in a table, and notes. URLs are returned unchanged.

    Relative paths are tried from `folder`, the current folder and the parent of `folder`. A path that leads to no file
    is then looked for in the listing of `folder`. `get_table` gives a row for each path, which says which folder is
    meant where several hold the same names.
    """
    base, base_share, is_web_root = _find_base(paths, folder.path)
    resolve = partial(_join, base, is_web_root=is_web_root)
    located, missing = _resolve_paths(paths, resolve, folder)
    notes = [f"Paths that start with / are read from {base}."] if is_web_root else []
    if missing.is_empty():
        return located, notes
    if base_share < 0.5:
        matches, search_notes = _search(paths, folder.photos, folder.path, get_table(), origin)
        if matches.count() > 2 * (len(paths) - len(missing)):
            return matches.fill_null(located).alias(paths.name), search_notes
    respelled = _respell(paths.gather(missing), folder.photos, resolve)
    if respelled.count():
        located = located.clone().scatter(missing.filter(respelled.is_not_null()), respelled.drop_nulls())
    return located, notes


def _resolve_paths(paths: pl.Series, resolve: Callable[[str], str], folder: PhotoFolder) -> tuple[pl.Series, pl.Series]:
    """Return the resolved paths, and the indices of those that lead to no file."""
    listed = paths.clear() if folder.given_listing is None else folder.photos
    listed = listed.set_sorted() if listed.is_sorted() else listed.sort()
    batches, missing = [], []
    for indices, batch in iter_with_progress(paths.to_frame().with_row_index(), folder.progress, "Finding photos"):
        resolved = map_text(batch, resolve)
        # A photo in the listing is known to exist, and its path needn't be stored a second time.
        positions = find_positions(resolved, listed)
        unlisted = positions.is_null().arg_true()
        others = resolved.gather(unlisted).to_list()
        is_missing = [_may_be_local(path) and not os.path.exists(path) for path in others]
        missing.append(indices.gather(unlisted).filter(pl.Series(is_missing, dtype=pl.Boolean)))
        if positions.count():
            resolved = listed.gather(positions).scatter(unlisted, pl.Series(others, dtype=pl.String))
        batches.append(resolved.alias(paths.name))
    return pl.concat(batches).rechunk(), pl.concat(missing)


def _respell(paths: pl.Series, existing: pl.Series, resolve: Callable[[str], str]) -> pl.Series:
    """Return the file that each path means in another spelling, or null. A looser match could pick the wrong photo."""
    wanted = {hash(normalise_case(resolve(way))) for path in paths for way in _spellings(path)}
    by_spelling = defaultdict(list)
    for path in existing:
        for spelling in {normalise_case(path), normalise_case(os.path.splitext(path)[0])}:
            if hash(spelling) in wanted:
                by_spelling[spelling].append(path)

    def find(path: str) -> str | None:
        return path if os.path.isfile(path) else _single_or_none(by_spelling.get(normalise_case(path), []))

    return map_text(paths, lambda path: next(filter(None, map(find, map(resolve, _spellings(path)))), None))


def _find_base(paths: pl.Series, folder: Path) -> tuple[str, float, bool]:
    """Return the folder from which most paths lead to a file, the share that do, and whether it is a web root."""
    sample = [path for path in paths.gather_every(max(1, len(paths) // _SAMPLED_PATHS)) if _may_be_local(path)]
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
    paths: pl.Series, existing: pl.Series, folder: Path, table: pl.DataFrame, origin: str
) -> tuple[pl.Series, list[str]]:
    """Return for each path the one photo below `folder` whose path ends with it, or null, and notes."""

    def spell(path: str) -> list[str]:
        return [normalise_case(way).removeprefix("./") for way in _spellings(path)]

    # Each path has a row for each of its spellings, of which the last is the most like a local path.
    spellings = concat_contiguous(
        pl.DataFrame({"row": rows, "key": pl.Series(list(map(spell, batch)), dtype=pl.List(pl.String))}).explode("key")
        for rows, batch in iter_batches(paths.to_frame().with_row_index())
    )
    plainest = collect_column(spellings, pl.col("key").filter(pl.col("row").ne_missing(pl.col("row").shift(-1))))
    has_uploads = any(map(_UPLOAD.fullmatch, paths))
    lacks_suffixes = not all(path.endswith(IMAGE_SUFFIXES) for path in plainest)

    @lru_cache(maxsize=1)
    def list_endings(depths: frozenset[int] | None) -> pl.DataFrame:
        batches = (
            [ending for path in batch for ending in _list_endings(path, folder, has_uploads, lacks_suffixes, depths)]
            for (batch,) in iter_batches(existing.to_frame())
        )
        schema = dict.fromkeys(["path", "key", "parent"], pl.String)
        return concat_contiguous(pl.DataFrame(batch, schema=schema, orient="row") for batch in batches)

    levels_below = relative_to(folder, pl.col("path")).str.count_matches(r"[/\\]")
    deepest = max(select_in_batches(existing.to_frame("path"), levels_below.max()).drop_nulls(), default=-1)
    existing_depths = set(range(deepest + 1))
    for prefix in _list_foreign_prefixes(plainest):
        ways = spellings.with_columns(pl.col("key").str.strip_prefix(prefix))
        depths = existing_depths.intersection(ways["key"].str.count_matches("/").unique())
        endings = list_endings(frozenset(depths)) if depths else pl.DataFrame(schema={"key": pl.String})
        if len(known := ways.filter(find_positions(ways["key"], endings["key"]).is_not_null())):
            break
    else:
        return _match_longer_paths(plainest, list_endings(None)), []
    known = known.filter(pl.col("row").ne_missing(pl.col("row").shift(1)))
    keys = pl.repeat(None, len(paths), dtype=pl.String, eager=True).scatter(known["row"], known["key"])
    del spellings, plainest, ways, known
    endings = endings.filter(pl.col("key").str.count_matches("/").is_in(keys.str.count_matches("/").unique().implode()))
    keyed = resolve_name_collisions(KeyedPhotos(keys, endings), table, origin, folder, Sharing.NOWHERE)
    photos = keyed.photos.filter(~mark_rows(len(keyed.photos), find_repeats(keyed.photos["key"])["row"]))
    matches = photos["path"].rechunk().gather(find_positions(keyed.row_keys, photos["key"]))
    if not keyed.ambiguous_folders:
        return matches, list(keyed.notes)
    ambiguous_count = matches.null_count() - keys.null_count()
    problem = f"{ambiguous_count:,} of the file names in {origin} {describe_ambiguity(keyed, folder)}"
    # If many names are ambiguous, then the names restart in each folder, and the other matches may be chance too.
    if ambiguous_count > len(paths) / 10:
        raise SourceError(problem)
    return matches, [problem]


def _list_endings(
    path: str, folder: Path, as_uploaded: bool, without_suffix: bool, depths: frozenset[int] | None
) -> Iterator[tuple[str, str, str]]:
    """Yield a photo's path with each ending by which a table may name it, and with the folders above that ending.

    `depths` holds the numbers of folders that an ending may have. None stands for the whole path below `folder`.
    """
    *folders, name = re.split(r"[/\\]", path[len(str(folder)) + 1 :])
    names = {name, os.path.splitext(name)[0]} if without_suffix else {name}
    if as_uploaded:
        names.add(re.sub(r"[^-\w.]", "", name.replace(" ", "_")))  # Label Studio cleans the names of uploads so.
    starts = [0] if depths is None else [len(folders) - depth for depth in depths if depth <= len(folders)]
    for name in names:
        for start in starts:
            yield path, normalise_case("/".join([*folders[start:], name])), "/".join(folders[:start])


def _list_foreign_prefixes(paths: pl.Series) -> Iterator[str]:
    """Yield the empty prefix, and then ever more of the folders with which all of another machine's paths start.

    The last folder and any split are never part of a prefix, because they tell photos with the same name apart.
    """
    yield ""
    if all(_ABSOLUTE.match(path) for path in paths):
        shared = reduce(_common_start, (path.split("/")[:-2] for path in paths))
        for count, name in enumerate(shared, 1):
            if find_split_word(name) and count > len(shared) - 2:
                return
            yield "/".join(shared[:count]) + "/"


def _common_start(first: list[str], second: list[str]) -> list[str]:
    if second[: len(first)] == first:
        return first
    return list(os.path.commonprefix([first, second]))  # noqa: RUF071 (It compares names.)


def _match_longer_paths(paths: pl.Series, endings: pl.DataFrame) -> pl.Series:
    """Return for each path the photo whose whole relative path it ends with, as `C:/me/cars/a.jpg` does `cars/a.jpg`.

    The longest match counts. A photo that several different paths claim is given to none of them.
    """
    is_repeated = mark_rows(len(endings), find_repeats(endings["key"])["row"])
    positions, remainder = find_positions(paths, endings["key"]), paths
    while (remainder := select_in_batches(remainder.to_frame(), pl.first().str.extract(r"(?s)/(.*)"))).count():
        positions = positions.fill_null(find_positions(remainder, endings["key"]))
    matches = endings.select(pl.when(~is_repeated).then("path")).to_series().gather(positions)
    claims = matches.filter(is_first_occurrence(paths)).drop_nulls()
    is_contested = matches.is_in(claims.gather(find_repeats(claims)["row"]).implode())
    return pl.select(pl.when(~is_contested).then(matches)).to_series()


def _single_or_none(candidates: Sequence[str]) -> str | None:
    return candidates[0] if len(candidates) == 1 else None

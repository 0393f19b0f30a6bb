"""Listing a folder, and reading classes, listings and a split from the names of its subfolders."""

import os
import re
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

import polars as pl

from curbside.errors import SettingsError
from curbside.images.decode import IMAGE_SUFFIXES
from curbside.names import normalise_name
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, concat_photo_tables
from curbside.storage import is_workspace

_SYSTEM = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found", "__pycache__"}
_SYSTEM |= {"thumbs.db", "desktop.ini"}
_SPLIT_WORDS = {
    "train": r"(final|seg)?train(ing)?(set|data|images)?",
    "validation": r"(val|valid|validate|validation|dev)(set|data|images)?",
    "test": r"(final|seg)?test(ing)?(set|data|images)?",
}
# Four digits may be a year or a Peugeot, and five with leading zeros a GTSRB class.
LISTING_ID = (
    r"(?i)^(.*\d{6,}.*|[1-9]\d{4}|[0-9a-f-]{6,}|[a-hj-npr-z0-9]{12}\d{5}"
    r"|(listing|advert|ad|id|lot|item|offer|stock|vin|car|vehicle|track|drive|seq|clip|video)[ _#-]?\d+)$"
)
NOT_A_PICTURE = "not a picture file"
_HIDDEN, _WORKSPACE = "hidden or system file", "a Curbside workspace"
_REPEATED_LINK = "a link to a folder that is already read"
NO_PHOTO_REASONS = (NOT_A_PICTURE, _HIDDEN, _WORKSPACE, _REPEATED_LINK)


def list_folder(root: Path) -> pl.DataFrame:
    """Every file below `root`, in a fixed order. Linked folders are followed, each once."""
    rows: list[tuple[str, str, str | None]] = []
    pending, visited = deque([(str(root), os.path.realpath(root))]), set()
    while pending:
        folder, real = pending.popleft()
        try:
            if real in visited:
                rows.append((folder, "skipped", _REPEATED_LINK))
                continue
            visited.add(real)
            entries = sorted(os.scandir(folder), key=lambda entry: (entry.is_symlink(), entry.name))
        except OSError as error:
            rows.append((folder, "failed", f"unreadable folder: {error.strerror}"))
            continue
        for entry in entries:
            name = entry.name.lower()
            if not name.isascii() and re.search("[\ud800-\udfff]", name):
                shown = os.fsencode(entry.path).decode(errors="backslashreplace")
                rows.append((shown, "failed", "its name is not UTF-8: rename it"))
            elif name.startswith((".", "~$")) or name in _SYSTEM:
                rows.append((entry.path, "skipped", _HIDDEN))
            elif not (os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()):
                rows.append(
                    (entry.path, "used", None)
                    if name.endswith(IMAGE_SUFFIXES)
                    else (entry.path, "skipped", NOT_A_PICTURE)
                )
            elif is_workspace(entry.path):
                rows.append((entry.path, "skipped", _WORKSPACE))
            else:
                inner = os.path.realpath(entry.path) if entry.is_symlink() else os.path.join(real, entry.name)
                pending.append((entry.path, inner))
    schema = dict.fromkeys(["path", "status", "reason"], pl.String)
    return concat_photo_tables(pl.DataFrame(rows, schema=schema, orient="row").sort("path"))


def split_named(word: str) -> str | None:
    return next((split for split, words in _SPLIT_WORDS.items() if re.fullmatch(words, normalise_name(word))), None)


def folder_of(paths: pl.Expr) -> pl.Expr:
    return paths.str.replace(r"[/\\][^/\\]*$", "")


def stem_of(paths: pl.Expr) -> pl.Expr:
    return paths.str.extract(r"([^/\\]*?)(\.[^./\\]*)?$")


def with_layout(files: pl.DataFrame, ids_are_classes: bool = False) -> pl.DataFrame:
    """Fill in `given_split`, `class_folder` and `subfolder` from the folders that the photos are in."""
    folders = files.filter(IS_USED).select(folder_of(pl.col("path")).unique()).to_series().to_list()
    parts = [re.split(r"[/\\]", folder) for folder in folders]
    shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, zip(*parts, strict=False))]
    splits, levels = _take_splits([own[len(shared) :] for own in parts])
    # Beside `train` and `test`, a folder that is in neither holds no class.
    has_splits = any(splits)
    classed = [own if split or not has_splits else [] for own, split in zip(levels, splits, strict=True)]
    classes: list[str | None]
    if (depth := _class_depth(classed, ids_are_classes)) is None:
        classes = [shared[-1] if shared else None] * len(levels)  # one class on its own, as in `add photos/Audi`
    else:
        classes = [own[depth] if depth < len(own) else None for own in classed]
    below = ["/".join(name for at, name in enumerate(own) if at != depth) or None for own in levels]

    def per_folder(values: Sequence[str | None]) -> pl.Expr:
        return folder_of(pl.col("path")).replace_strict(folders, values, default=None, return_dtype=pl.String)

    return files.with_columns(
        given_split=pl.coalesce("given_split", per_folder(splits)),
        class_folder=per_folder(classes),
        subfolder=per_folder(below),
    )


def _take_splits(folders: list[list[str]]) -> tuple[list[str | None], list[list[str]]]:
    """Each folder's split, and its levels without the split's and without those that never vary."""
    splits: list[str | None] = [None] * len(folders)
    for depth in range(max(map(len, folders), default=0)):
        named = [split_named(own[depth]) if depth < len(own) else None for own in folders]
        # `train` alone may be a class, beside `car` and `bus`.
        if "train" in named and {"test", "validation"} & set(named):
            splits, folders = named, [own[:depth] + own[depth + 1 :] for own in folders]
            break
    varying = [len(set(_level(folders, depth))) > 1 for depth in range(max(map(len, folders), default=0))]
    return splits, [[name for name, varies in zip(own, varying, strict=False) if varies] for own in folders]


def _level(folders: Iterable[list[str]], depth: int) -> list[str]:
    return [own[depth] for own in folders if depth < len(own)]


def _class_depth(folders: list[list[str]], ids_are_classes: bool) -> int | None:
    for depth in range(max(map(len, folders), default=0)):
        names = set(_level(folders, depth))
        ids = sum(bool(re.match(LISTING_ID, name)) for name in names)
        if len(names) > 1 and (ids_are_classes or ids <= len(names) / 2):
            return depth
    return None


def with_pattern(files: pl.DataFrame, pattern: str) -> pl.DataFrame:
    """Add the fields of a pattern such as `{brand}/{listing}_*.jpg`, which is matched to the end of each path."""
    pieces = re.split(r"\{([^{}]+)\}", pattern.replace("\\", "/"))
    names, texts = pieces[1::2], pieces[::2]
    if not names or len(set(names)) < len(names):
        raise SettingsError(f"--pattern {pattern!r} must name each field once in braces, as in '{{listing}}_*.jpg'.")
    literal = ["[^/]*?".join(pl.escape_regex(part) for part in text.split("*")) for text in texts]
    regex = "(?i)(?:^|/)" + "([^/]+)".join(literal) + "$"
    path = pl.col("path").str.replace_all("\\", "/", literal=True)
    if not pattern.lower().endswith(IMAGE_SUFFIXES) and not pattern.endswith(".*"):
        path = path.str.replace(r"\.[^./]*$", "")
    if not files.select((IS_USED & path.str.contains(regex)).any()).item():
        raise SettingsError(f"--pattern {pattern!r} matches the end of no photo's path.")
    return files.with_columns(
        path.str.extract(regex, at + 1).alias(FIELD_PREFIX + name) for at, name in enumerate(names)
    )

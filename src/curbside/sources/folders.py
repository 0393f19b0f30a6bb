"""Listing of a folder, and inference of classes, a split and fields from the paths in it."""

import os
import re
from collections import deque
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import polars as pl

from curbside.errors import SettingsError
from curbside.images.decode import IMAGE_SUFFIXES
from curbside.names import normalise_name
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, column_types, concat_photo_tables
from curbside.storage import is_workspace

_SYSTEM_FOLDERS = ("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found", "__pycache__")
_SYSTEM_NAMES = frozenset({*_SYSTEM_FOLDERS, "thumbs.db", "desktop.ini"})
_SPLIT_NAME_PATTERNS = {
    "train": r"(final|seg)?train(ing)?(set|data|images)?",
    "validation": r"(val|valid|validate|validation|dev)(set|data|images)?",
    "test": r"(final|seg)?test(ing)?(set|data|images)?",
}
# This matches a name that looks like the id of a listing or recording. It doesn't match four digits, which may be a
# year or a Peugeot model, or five digits with a leading zero, which may be a GTSRB class.
LISTING_ID = (
    r"(?i)^(.*\d{6,}.*|[1-9]\d{4}|[0-9a-f-]{6,}|[a-hj-npr-z0-9]{12}\d{5}"
    r"|(listing|advert|ad|id|lot|item|offer|stock|vin|car|vehicle|track|drive|seq|clip|video)[ _#-]?\d+)$"
)
# These are values of `reason`. Catalogs and datasets store them, so their text must not change.
NOT_A_PHOTO = "not a picture file"
_HIDDEN = "hidden or system file"
_WORKSPACE = "a Curbside workspace"
_REPEATED_LINK = "a link to a folder that is already read"
NO_PHOTO_REASONS = (NOT_A_PHOTO, _HIDDEN, _WORKSPACE, _REPEATED_LINK)


def list_folder(root: Path) -> pl.DataFrame:
    """Return a photo table of every file below `root`, sorted by path. Each linked folder is followed once.

    Files with an image suffix are `used`. Other files have the reason `NOT_A_PHOTO`, which is how readers find them.
    """
    rows: list[tuple[str, str, str | None]] = []
    pending = deque([(str(root), os.path.realpath(root))])
    visited = set()
    while pending:
        folder, real_folder = pending.popleft()
        if real_folder in visited:
            rows.append((folder, "skipped", _REPEATED_LINK))
            continue
        visited.add(real_folder)
        try:
            # Links come last, so that a folder is listed under its real name in preference to a link's.
            entries = sorted(os.scandir(folder), key=lambda entry: (entry.is_symlink(), entry.name))
        except OSError as error:
            rows.append((folder, "failed", f"unreadable folder: {error.strerror}"))
            continue
        for entry in entries:
            name = entry.name.lower()
            if not name.isascii() and re.search("[\ud800-\udfff]", name):
                printable_path = os.fsencode(entry.path).decode(errors="backslashreplace")
                rows.append((printable_path, "failed", "its name is not UTF-8: rename it"))
            elif name.startswith((".", "~$")) or name in _SYSTEM_NAMES:
                rows.append((entry.path, "skipped", _HIDDEN))
            elif not (os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()):
                is_photo = name.endswith(IMAGE_SUFFIXES)
                rows.append((entry.path, "used", None) if is_photo else (entry.path, "skipped", NOT_A_PHOTO))
            elif is_workspace(entry.path):
                rows.append((entry.path, "skipped", _WORKSPACE))
            elif entry.is_symlink():
                pending.append((entry.path, os.path.realpath(entry.path)))
            else:
                pending.append((entry.path, os.path.join(real_folder, entry.name)))
    schema = column_types(["path", "status", "reason"])
    return concat_photo_tables(pl.DataFrame(rows, schema=schema, orient="row").sort("path"))


def parse_split_name(name: str) -> str | None:
    """Return the split that a name such as `Training` or `val` stands for, or None."""
    name = normalise_name(name)
    return next((split for split, pattern in _SPLIT_NAME_PATTERNS.items() if re.fullmatch(pattern, name)), None)


def parent_folder(paths: pl.Expr) -> pl.Expr:
    """Return an expression for the folder that holds each file."""
    return paths.str.replace(r"[/\\][^/\\]*$", "")


def file_stem(paths: pl.Expr) -> pl.Expr:
    """Return an expression for each file's name without its suffix."""
    return paths.str.extract(r"([^/\\]*?)(\.[^./\\]*)?$")


def with_folder_roles(files: pl.DataFrame, ids_are_classes: bool = False) -> pl.DataFrame:
    """Fill in `given_split`, `class_folder` and `subfolder` from the folders that the photos are in.

    The class is the first folder level that varies and isn't the split. A level whose names look like listing ids is
    passed over, unless `ids_are_classes` is set.
    """
    folders = files.filter(IS_USED).select(parent_folder(pl.col("path")).unique()).to_series().to_list()
    # From here on, a path is a list of folder names.
    paths = [re.split(r"[/\\]", folder) for folder in folders]
    root = os.path.commonprefix(paths)  # noqa: RUF071 (The items are lists, so whole names are compared.)
    splits, paths = _remove_split_level([path[len(root) :] for path in paths])
    paths = _remove_constant_levels(paths)
    # If there are folders for the splits, a folder outside them all holds no class.
    has_splits = any(splits)
    class_paths = [path if split or not has_splits else [] for path, split in zip(paths, splits, strict=True)]
    class_depth = _find_class_depth(class_paths, ids_are_classes)
    classes: list[str | None]
    if class_depth is None:
        classes = [root[-1] if root else None] * len(paths)  # The source is one class, as in `add photos/Audi`.
    else:
        classes = [path[class_depth] if class_depth < len(path) else None for path in class_paths]
    subfolders = ["/".join(name for depth, name in enumerate(path) if depth != class_depth) or None for path in paths]

    def per_folder(values: Sequence[str | None]) -> pl.Expr:
        return parent_folder(pl.col("path")).replace_strict(folders, values, default=None, return_dtype=pl.String)

    return files.with_columns(
        given_split=pl.coalesce("given_split", per_folder(splits)),
        class_folder=per_folder(classes),
        subfolder=per_folder(subfolders),
    )


def _remove_split_level(paths: list[list[str]]) -> tuple[list[str | None], list[list[str]]]:
    """Return each path's split, and the paths without the level that names the splits, if there is such a level."""
    for depth, names in enumerate(zip_longest(*paths, fillvalue="")):
        splits = [parse_split_name(name) for name in names]
        # A folder named `train` isn't enough, because it may be a class beside `car` and `bus`.
        if "train" in splits and {"test", "validation"} & set(splits):
            return splits, [path[:depth] + path[depth + 1 :] for path in paths]
    return [None] * len(paths), paths


def _remove_constant_levels(paths: list[list[str]]) -> list[list[str]]:
    """Return the paths without the levels that have only one name, such as `images`."""
    levels = _names_by_level(paths)
    return [[name for name, level in zip(path, levels, strict=False) if len(level) > 1] for path in paths]


def _find_class_depth(paths: list[list[str]], ids_are_classes: bool) -> int | None:
    """Return the index of the first level that has several names, of which at most half look like listing ids."""
    for depth, names in enumerate(_names_by_level(paths)):
        id_count = sum(bool(re.match(LISTING_ID, name)) for name in names)
        if len(names) > 1 and (ids_are_classes or id_count <= len(names) / 2):
            return depth
    return None


def _names_by_level(paths: list[list[str]]) -> list[set[str]]:
    return [set(names) - {None} for names in zip_longest(*paths)]


def with_pattern_fields(files: pl.DataFrame, pattern: str) -> pl.DataFrame:
    """Add the fields of a pattern such as `{brand}/{listing}_*.jpg`, which is matched to the end of each path."""
    pieces = re.split(r"\{([^{}]+)\}", pattern.replace("\\", "/"))
    names, between_names = pieces[1::2], pieces[::2]
    if not names or len(set(names)) < len(names):
        raise SettingsError(f"--pattern {pattern!r} must name each field once in braces, as in '{{listing}}_*.jpg'.")
    separators = ["[^/]*?".join(map(pl.escape_regex, text.split("*"))) for text in between_names]
    regex = "(?i)(?:^|/)" + "([^/]+)".join(separators) + "$"
    path = pl.col("path").str.replace_all("\\", "/", literal=True)
    if not pattern.lower().endswith((*IMAGE_SUFFIXES, ".*")):
        path = path.str.replace(r"\.[^./]*$", "")
    if not files.select((IS_USED & path.str.contains(regex)).any()).item():
        raise SettingsError(f"--pattern {pattern!r} matches the end of no photo's path.")
    return files.with_columns(
        path.str.extract(regex, number).alias(FIELD_PREFIX + name) for number, name in enumerate(names, 1)
    )

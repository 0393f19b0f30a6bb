"""Listing of a folder, and inference of classes, a split and fields from the paths in it."""

import os
import re
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from curbside.errors import SettingsError
from curbside.images.decode import IMAGE_SUFFIXES
from curbside.sources.folder_roles import infer_roles
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, column_types, concat_photo_tables
from curbside.storage import is_workspace

_SYSTEM_FOLDERS = ("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found", "__pycache__")
_SYSTEM_NAMES = frozenset({*_SYSTEM_FOLDERS, "thumbs.db", "desktop.ini"})
# These are values of `reason`. Catalogs and datasets store them, so their text must not change.
NOT_A_PHOTO = "not a picture file"
_HIDDEN = "hidden or system file"
_WORKSPACE = "a Curbside workspace"
_REPEATED_LINK = "a link to a folder that is already read"
NO_PHOTO_REASONS = (NOT_A_PHOTO, _HIDDEN, _WORKSPACE, _REPEATED_LINK)
UNUSED_TABLE = f"{NOT_A_PHOTO}: "  # A sentence follows that says why the table gives no labels.
# This starts the `reason` of used photos whose folders fit two readings. Only training on those folders is refused.
UNCERTAIN_CLASS = "its class is uncertain: "
IS_NO_PHOTO = pl.col("reason").str.split(": ").list.first().is_in(NO_PHOTO_REASONS).fill_null(False)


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


def parent_folder(paths: pl.Expr) -> pl.Expr:
    """Return an expression for the folder that holds each file."""
    return paths.str.replace(r"[/\\][^/\\]*$", "")


def file_stem(paths: pl.Expr) -> pl.Expr:
    """Return an expression for each file's name without its suffix."""
    return paths.str.extract(r"([^/\\]*?)(\.[^./\\]*)?$")


def with_folder_roles(files: pl.DataFrame, ids_are_classes: bool = False) -> pl.DataFrame:
    """Fill in `given_split`, `class_folder` and `subfolder` from the folders that the photos are in."""
    return read_folder_roles(files, ids_are_classes)[0]


def read_folder_roles(files: pl.DataFrame, ids_are_classes: bool = False) -> tuple[pl.DataFrame, list[str]]:
    """Return the result of `with_folder_roles`, and a note on each role that was guessed."""
    parents = files.select(parent_folder(pl.col("path"))).to_series()
    paths = parents.filter(files["status"] == "used").unique().to_list()
    roles = infer_roles(paths, ids_are_classes)

    def per_folder(values: Sequence[str | None]) -> pl.Expr:
        return pl.lit(parents).replace_strict(paths, values, default=None, return_dtype=pl.String)

    files = files.with_columns(
        given_split=pl.coalesce("given_split", per_folder([folder.split for folder in roles.folders])),
        class_folder=per_folder([folder.class_name for folder in roles.folders]),
        subfolder=per_folder(["/".join(folder.groups) or None for folder in roles.folders]),
    )
    return with_uncertain_classes(files, roles.ambiguity) if roles.ambiguity else files, roles.notes


def with_uncertain_classes(files: pl.DataFrame, ambiguity: str) -> pl.DataFrame:
    """Record on each used photo that its folders fit two readings, which the sentences in `ambiguity` name."""
    return files.with_columns(reason=pl.when(IS_USED).then(pl.lit(UNCERTAIN_CLASS + ambiguity)).otherwise("reason"))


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

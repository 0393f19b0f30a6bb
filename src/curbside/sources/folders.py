"""Listing of a folder, and inference of classes, a split and fields from the paths in it."""

import os
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import polars as pl

from curbside.errors import SettingsError
from curbside.images.decode import IMAGE_SUFFIXES
from curbside.out_of_core import batches as batching
from curbside.out_of_core.batches import iter_batches
from curbside.out_of_core.positions import mark_rows
from curbside.out_of_core.search import look_up_paths, sort_by_path
from curbside.out_of_core.text_columns import (
    concat_contiguous,
    dictionary_decode,
    dictionary_encode,
    share_repeated_text,
)
from curbside.progress import SILENT, Progress
from curbside.sources.compact import compact_photo_tables
from curbside.sources.folder_roles import infer_roles
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED
from curbside.storage import is_workspace

_FILES_PER_REPORT = 1000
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


def list_folder(root: Path, progress: Progress = SILENT) -> pl.DataFrame:
    """Return a photo table of every file below `root`, sorted by path. Each linked folder is followed once.

    Files with an image suffix are `used`. Other files have the reason `NOT_A_PHOTO`, which is how readers find them.
    """
    entries = _walk(root)
    outcome_codes: dict[tuple[str, str | None], int] = {}  # This numbers each pair of a status and a reason.

    def read_batches() -> Iterator[pl.DataFrame]:
        count = 0
        while True:
            paths, codes = [], []
            for path, outcome in islice(entries, batching.ROWS_PER_BATCH):
                paths.append(path)
                codes.append(outcome_codes.setdefault(outcome, len(outcome_codes)))
                if (count := count + 1) % _FILES_PER_REPORT == 0:
                    progress.count("Listing files", count)
            yield pl.DataFrame({"path": paths, "code": codes}, {"path": pl.String, "code": pl.UInt16})
            if len(paths) < batching.ROWS_PER_BATCH:
                return

    files = sort_by_path(concat_contiguous(read_batches()))
    if len(files) >= _FILES_PER_REPORT:
        progress.advance("Listing files", len(files), len(files))
    outcomes = pl.DataFrame(list(outcome_codes), {"status": pl.String, "reason": pl.String}, orient="row")
    files = files.with_columns(dictionary_decode(column, files["code"]) for column in outcomes)
    return compact_photo_tables(files.drop("code"))


def _walk(root: Path) -> Iterator[tuple[str, tuple[str, str | None]]]:
    """Yield the path of each file below `root`, and of each folder that isn't entered, with a status and a reason."""
    pending = deque([(str(root), os.path.realpath(root))])
    visited = set()
    while pending:
        folder, real_folder = pending.popleft()
        if real_folder in visited:
            yield folder, ("skipped", _REPEATED_LINK)
            continue
        visited.add(real_folder)
        subfolders = []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    name = entry.name.lower()
                    if not name.isascii() and re.search("[\ud800-\udfff]", name):
                        printable_path = os.fsencode(entry.path).decode(errors="backslashreplace")
                        yield printable_path, ("failed", "its name is not UTF-8: rename it")
                    elif name.startswith((".", "~$")) or name in _SYSTEM_NAMES:
                        yield entry.path, ("skipped", _HIDDEN)
                    elif not (os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()):
                        yield entry.path, ("used", None) if name.endswith(IMAGE_SUFFIXES) else ("skipped", NOT_A_PHOTO)
                    elif is_workspace(entry.path):
                        yield entry.path, ("skipped", _WORKSPACE)
                    else:
                        subfolders.append((entry.is_symlink(), entry.name))
        except OSError as error:
            yield folder, ("failed", f"unreadable folder: {error.strerror}")
        # Links come last, so that a folder is listed under its real name in preference to a link's.
        for is_link, name in sorted(subfolders):
            path = os.path.join(folder, name)
            pending.append((path, os.path.realpath(path) if is_link else os.path.join(real_folder, name)))


def parent_folder(paths: pl.Expr) -> pl.Expr:
    """Return an expression for the folder that holds each file."""
    return paths.str.replace(r"[/\\][^/\\]*$", "")


def file_stem(paths: pl.Expr) -> pl.Expr:
    """Return an expression for each file's name without its suffix."""
    return paths.str.extract(r"([^/\\]*?)(\.[^./\\]*)?$")


@dataclass
class RoleReader:
    """Fills in `given_split`, `class_folder` and `subfolder` from the folders that the photos are in.

    A reader may need the roles before it has chosen its files, so the last result is kept for the same folders.
    """

    ids_are_classes: bool = False
    notes: list[str] = field(default_factory=list)  # These describe the roles that the last call guessed.
    _ambiguity: str | None = None
    _roles: pl.DataFrame | None = None

    def with_roles(self, files: pl.DataFrame) -> pl.DataFrame:
        """Return the photo table with the roles of its folders."""
        parents, codes = dictionary_encode(files, parent_folder(pl.col("path")))
        is_used = files["status"] == "used"
        folders = parents if is_used.all() else parents.filter(mark_rows(len(parents), codes.filter(is_used)))
        if self._roles is None or not self._roles["path"].equals(folders):
            self._roles = self._infer(folders)
        all_hold_photos = len(folders) == len(parents)
        split, class_name, groups = self._roles.drop("path") if all_hold_photos else look_up_paths(parents, self._roles)
        files = files.with_columns(
            class_folder=dictionary_decode(class_name, codes), subfolder=dictionary_decode(groups, codes)
        )
        if split.count():
            files = files.with_columns(given_split=pl.coalesce("given_split", dictionary_decode(split, codes)))
        return with_uncertain_classes(files, self._ambiguity) if self._ambiguity else files

    def _infer(self, paths: pl.Series) -> pl.DataFrame:
        roles = infer_roles(paths, self.ids_are_classes)
        self.notes, self._ambiguity = roles.notes, roles.ambiguity
        columns = {
            "path": paths,
            "split": [folder.split for folder in roles.folders],
            "class": [folder.class_name for folder in roles.folders],
            "groups": ["/".join(folder.groups) or None for folder in roles.folders],
        }
        return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))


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
    if not any(batch.select((IS_USED & path.str.contains(regex)).any()).item() for batch in iter_batches(files)):
        raise SettingsError(f"--pattern {pattern!r} matches the end of no photo's path.")
    fields = path.str.extract_groups(regex).struct.rename_fields([FIELD_PREFIX + name for name in names])
    batches = (batch.select(fields.struct.unnest()) for batch in iter_batches(files))
    batches = (pl.DataFrame(list(map(share_repeated_text, batch))) for batch in batches)
    return files.with_columns(concat_contiguous(batches))

"""The class folders that Curbside writes, and the manifest that records what their names can't express."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.sources.folder_names import may_be_misread
from curbside.sources.folders import UNCERTAIN_CLASS
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, set_label_source

MANIFEST = "curbside-classes.json"
IS_MANIFEST = ~IS_USED & pl.col("path").str.ends_with(os.sep + MANIFEST)
GROUP_FIELD = "group_id"
_UNSAFE_IN_NAME = r'(?i)^[.~]|[<>:"/\\|?*\x00-\x1f]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))'
_MAX_NAME_CHARACTERS = 60  # A character takes up to four bytes, and file systems allow 255.


def folder_names(classes: Iterable[str]) -> dict[str, str]:
    """Map each class to a distinct folder name that is valid on every operating system."""
    safe_names = {name: re.sub(_UNSAFE_IN_NAME, "_", name[:_MAX_NAME_CHARACTERS]) for name in classes}
    folders: dict[str, str] = {}
    taken = set()
    # The classes whose names need no change go first, so that they keep them.
    for name in sorted(safe_names, key=lambda name: (safe_names[name] != name, name)):
        folder = safe_names[name]
        while folder.casefold() in taken:
            folder += "_"
        folders[name] = folder
        taken.add(folder.casefold())
    return folders


def write_manifest(
    root: Path,
    folders: Mapping[str, str],
    depth: int,
    model_labelled: Sequence[str],
    groups: Mapping[str, str] | None = None,
) -> None:
    """Write a manifest into `root`, unless the folders alone would be read back correctly.

    `folders` maps each class to its folder, and there are `depth` other levels between `root` and those folders.
    `model_labelled` holds the photos that a model labelled, as paths relative to `root` with forward slashes.
    `groups` maps each file name to its listing or track.
    """
    would_be_misread = any(name != folder or may_be_misread(name) for name, folder in folders.items())
    if would_be_misread or model_labelled or groups:
        classes = {folder: name for name, folder in folders.items()}
        manifest = {"depth": depth, "classes": classes, "model_labelled": list(model_labelled), "groups": groups or {}}
        (root / MANIFEST).write_text(json.dumps(manifest, indent=1, ensure_ascii=False), encoding="utf-8")


def apply_manifests(files: pl.DataFrame) -> pl.DataFrame:
    """Give the photos below each manifest in a photo table their true classes, label sources and groups."""
    for manifest in files.filter(IS_MANIFEST)["path"]:
        files = _apply_manifest(files, Path(manifest))
    return files


def _apply_manifest(files: pl.DataFrame, file: Path) -> pl.DataFrame:
    try:
        manifest = json.loads(file.read_bytes())
        depth = int(manifest["depth"])
        classes = {str(folder): str(name) for folder, name in manifest["classes"].items()}
        model_labelled = pl.Series(list(map(str, manifest["model_labelled"])), dtype=pl.String)
        groups = {str(name): str(group) for name, group in manifest["groups"].items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SourceError(f"{file} is damaged. Export the labels again, or delete that file.") from error
    prefix = os.path.join(file.parent, "")
    relative_path = pl.col("path").str.strip_prefix(prefix).str.replace_all(os.sep, "/", literal=True)
    levels = relative_path.str.split("/")
    is_covered = IS_USED & pl.col("path").str.starts_with(prefix) & (levels.list.len() > depth + 1)
    true_class = levels.list.get(depth, null_on_oob=True).replace(classes)
    # `with_folder_roles` may have mistaken a class folder for a listing's folder or for a split.
    files = files.with_columns(
        class_folder=pl.when(is_covered).then(true_class).otherwise("class_folder"),
        subfolder=pl.when(~is_covered | (levels.list.len() > depth + 2)).then("subfolder"),
        given_split=pl.when(~is_covered | (depth > 0)).then("given_split"),
        reason=pl.when(~is_covered | ~pl.col("reason").str.starts_with(UNCERTAIN_CLASS)).then("reason"),
    )
    # A photo that a person has moved to another class has a new path, so it no longer counts as model-labelled.
    files = set_label_source(files, is_covered & relative_path.is_in(model_labelled.implode()), "model")
    if not groups:
        return files
    column = FIELD_PREFIX + GROUP_FIELD
    group = levels.list.last().replace_strict(groups, default=None)
    previous = pl.col(column) if column in files.columns else None
    return files.with_columns(pl.when(is_covered).then(group).otherwise(previous).alias(column))

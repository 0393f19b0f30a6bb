"""The class folders that Curbside writes, and the manifest that records what their names can't express."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from curbside.errors import SourceError
from curbside.out_of_core.search import gather_rows, look_up_paths
from curbside.out_of_core.text_columns import dictionary_encode
from curbside.sources.folder_names import may_be_misread
from curbside.sources.folders import UNCERTAIN_CLASS, parent_folder
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, set_label_source

MANIFEST = "curbside-classes.json"
IS_MANIFEST = ~IS_USED & pl.col("path").str.ends_with(os.sep + MANIFEST)
GROUP_FIELD = "group_id"
_UNSAFE_IN_NAME = r'(?i)^[.~]|[<>:"/\\|?*\x00-\x1f]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))'
_MAX_NAME_CHARACTERS = 60  # A character takes up to four bytes, and file systems allow 255.


class _Manifest(NamedTuple):
    """The contents of a manifest, which `write_manifest` describes. `classes` maps each folder to its class."""

    depth: int
    classes: dict[str, str]
    model_labelled: list[str]
    groups: dict[str, str]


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
    manifest_files = files.select(pl.col("path").filter(IS_MANIFEST)).to_series()
    manifests = {os.path.dirname(file): _read_manifest(Path(file)) for file in manifest_files}
    if not manifests:
        return files
    parents, codes = dictionary_encode(files, pl.when(IS_USED).then(parent_folder(pl.col("path"))))
    rows = gather_rows(look_up_paths(parents, _find_covered_folders(parents, manifests)), codes)
    is_covered = pl.lit(rows["root"].is_not_null())
    # `RoleReader` may have mistaken a class folder for a listing's folder or for a split.
    files = files.with_columns(
        class_folder=pl.coalesce(rows["class"], "class_folder"),
        subfolder=pl.when(rows["is_below_class"].fill_null(True)).then("subfolder"),
        given_split=pl.when(rows["may_have_split"].fill_null(True)).then("given_split"),
        reason=pl.when(~is_covered | ~pl.col("reason").str.starts_with(UNCERTAIN_CLASS)).then("reason"),
    )
    # A photo that a person has moved to another class has a new path, so it no longer counts as model-labelled.
    model_labelled = [
        os.path.join(root, *path.split("/")) for root, manifest in manifests.items() for path in manifest.model_labelled
    ]
    files = set_label_source(files, is_covered & pl.col("path").is_in(model_labelled), "model")
    groups = {
        root + os.sep + name: group for root, manifest in manifests.items() for name, group in manifest.groups.items()
    }
    if not groups:
        return files
    column = FIELD_PREFIX + GROUP_FIELD
    key = pl.lit(rows["root"]) + os.sep + pl.col("path").str.split(os.sep).list.last()
    previous = pl.col(column) if column in files.columns else None
    return files.with_columns(pl.coalesce(key.replace_strict(groups, default=None), previous).alias(column))


def _find_covered_folders(folders: Iterable[str], manifests: Mapping[str, _Manifest]) -> pl.DataFrame:
    """Return a row for each folder that is in a class folder of a manifest, with the nearest such manifest's `root`."""
    rows = []
    for folder in folders:
        names = folder.split(os.sep)
        for count in range(len(names) - 1, 0, -1):
            root, below = os.sep.join(names[:count]), names[count:]
            if (manifest := manifests.get(root)) and len(below) > manifest.depth >= 0:
                name = manifest.classes.get(below[manifest.depth], below[manifest.depth])
                rows.append((folder, root, name, len(below) > manifest.depth + 1, manifest.depth > 0))
                break
    schema = {"path": str, "root": str, "class": str, "is_below_class": bool, "may_have_split": bool}
    return pl.DataFrame(rows, schema=schema, orient="row")


def _read_manifest(file: Path) -> _Manifest:
    try:
        manifest = json.loads(file.read_bytes())
        return _Manifest(
            depth=int(manifest["depth"]),
            classes={str(folder): str(name) for folder, name in manifest["classes"].items()},
            model_labelled=list(map(str, manifest["model_labelled"])),
            groups={str(name): str(group) for name, group in manifest["groups"].items()},
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SourceError(f"{file} is damaged. Export the labels again, or delete that file.") from error

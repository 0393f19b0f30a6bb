"""Class folders that Curbside writes, and a manifest beside them for what their names can't say."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.sources.folders import LISTING_ID, split_named
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, set_label_source

MANIFEST = "curbside-classes.json"
GROUP_FIELD = "group_id"
_UNSAFE = r'(?i)^[.~]|[<>:"/\\|?*\x00-\x1f]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))'
_LONGEST_NAME = 60  # characters, of up to four bytes each


def folder_names(classes: Iterable[str]) -> dict[str, str]:
    """A different folder name for each class, which is valid on every operating system."""
    safe = {name: re.sub(_UNSAFE, "_", name[:_LONGEST_NAME]) for name in classes}
    folders: dict[str, str] = {}
    taken = set()
    for name in sorted(safe, key=lambda name: (safe[name] != name, name)):
        folder = safe[name]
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
    """Write the manifest, unless the folders alone would be read back rightly.

    The class folders lie `depth` levels below `root`. `model_labelled` holds paths relative to it, with slashes.
    `groups` gives the listing or track of each file name.
    """
    misread = any(name != folder or split_named(name) or re.match(LISTING_ID, name) for name, folder in folders.items())
    if misread or model_labelled or groups:
        classes = {folder: name for name, folder in folders.items()}
        manifest = {"depth": depth, "classes": classes, "model_labelled": list(model_labelled), "groups": groups or {}}
        (root / MANIFEST).write_text(json.dumps(manifest, indent=1, ensure_ascii=False), encoding="utf-8")


def with_manifests(files: pl.DataFrame) -> pl.DataFrame:
    """Give the photos below each manifest their true classes. One that was moved to another class is no model's."""
    for file in map(Path, files.filter(~IS_USED, pl.col("path").str.ends_with(os.sep + MANIFEST))["path"]):
        try:
            manifest = json.loads(file.read_bytes())
            depth, classes = int(manifest["depth"]), {str(key): str(name) for key, name in manifest["classes"].items()}
            model_labelled = list(map(str, manifest["model_labelled"]))
            groups = {str(name): str(group) for name, group in manifest["groups"].items()}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise SourceError(f"{file} is damaged. Export the labels again, or delete that file.") from error
        prefix = os.path.join(file.parent, "")
        relative = pl.col("path").str.strip_prefix(prefix).str.replace_all(os.sep, "/", literal=True)
        levels = relative.str.split("/")
        inside = IS_USED & pl.col("path").str.starts_with(prefix) & (levels.list.len() > depth + 1)
        folder = levels.list.get(depth, null_on_oob=True)
        # The layout may have taken a class folder for a listing's, or for a side of a split.
        files = files.with_columns(
            class_folder=pl.when(inside).then(folder.replace(classes)).otherwise("class_folder"),
            subfolder=pl.when(~inside | (levels.list.len() > depth + 2)).then("subfolder"),
            given_split=pl.when(~inside | (depth > 0)).then("given_split"),
        )
        files = set_label_source(
            files, inside & relative.is_in(pl.Series(model_labelled, dtype=pl.String).implode()), "model"
        )
        if groups:
            group = levels.list.last().replace_strict(groups, default=None)
            stated = pl.col(FIELD_PREFIX + GROUP_FIELD) if FIELD_PREFIX + GROUP_FIELD in files.columns else None
            files = files.with_columns(pl.when(inside).then(group).otherwise(stated).alias(FIELD_PREFIX + GROUP_FIELD))
    return files

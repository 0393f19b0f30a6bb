"""The files that give a YOLO set its class names and its splits: `data.yaml`, `classes.txt` and the like."""

import os
import re
from pathlib import Path
from typing import Any

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list
from curbside.names import normalise_name
from curbside.sources.folder_names import parse_split_name
from curbside.sources.readers.annotations import documents
from curbside.sources.readers.annotations.base import ANNOTATION_FOLDER, PHOTO_FOLDER
from curbside.sources.table_formats.class_lists import CLASS_LIST_FILE, read_class_list

YAML_SUFFIXES = (".yaml", ".yml")
MAX_YAML_BYTES = 2**20
NAMES_FILE = rf"{CLASS_LIST_FILE}|\.ya?ml$"


def is_config(file: str) -> bool:
    """Return whether a file is a YAML file that lists classes."""
    is_yaml = file.lower().endswith(YAML_SUFFIXES)
    return is_yaml and re.search(r"""(?m)(^\W?|[{,] *)["']?names["']?\s*:""", documents.peek(file, 2**16)) is not None


def _load_config(file: str, encoding: str | None = None) -> dict[str, Any]:
    import yaml

    # `BaseLoader` builds only text, lists and dictionaries, so classes named `no` or `010` keep their spelling. It
    # doesn't apply merge keys, and an alias only refers to its anchor's value, so aliases can't multiply memory.
    try:
        return dict(yaml.load(documents.read_text(file, MAX_YAML_BYTES, encoding), yaml.BaseLoader))
    except yaml.YAMLError as error:
        raise ValueError(error) from error


def read_class_names(file: str, encoding: str | None) -> tuple[dict[int, str], list[str]]:
    """Return the name of each class number, and notes. There are no names in a file that doesn't list classes."""
    with documents.parsing(file, "a list of YOLO classes"):
        if not file.lower().endswith(YAML_SUFFIXES):
            return read_class_list(Path(file), encoding)
        config = _load_config(file, encoding) if is_config(file) else {}
        if isinstance(names := config.get("names", ""), str):
            return {}, []
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        if not all(isinstance(name, str) for name in (names.values() if isinstance(names, dict) else names)):
            raise ValueError("each of its `names` must be text")
        if isinstance(names, list) and isinstance(config.get("nc"), str) and int(config["nc"]) != len(names):
            raise ValueError(f"it has {len(names)} names, but `nc` is {config['nc']}")
        return {int(number): name.strip() for number, name in numbered}, []


def has_keypoints(file: str) -> bool:
    """Return whether a file of class names is the YAML file of a set with keypoints."""
    return is_config(file) and re.search(r"(?m)^kpt_shape\s*:", documents.peek(file, 2**16)) is not None


def find_names_files(source: Path, files: pl.Series) -> list[str]:
    """Return the source's files that may name classes. For `set/labels/train`, those up to `set` count too."""
    names_files = files.filter(files.str.contains(NAMES_FILE)).to_list()
    folder = source if source.is_dir() else source.parent
    for _ in range(2):
        is_inner = any(ANNOTATION_FOLDER.fullmatch(part) for part in folder.parts[-2:]) or parse_split_name(folder.name)
        if is_inner or re.fullmatch(r"obj_\w+_data", folder.name):
            folder = folder.parent
            names_files += [str(file) for file in sorted(folder.glob("[!.]*")) if re.search(NAMES_FILE, file.name)]
    return names_files


def name_classes(numbers: set[int], names_by_file: dict[str, dict[int, str]]) -> tuple[dict[int, str], str]:
    """Return the names of the class numbers that are in use, and a note. Raise `SourceError` if they don't fit."""
    if not names_by_file:
        return {}, "No data.yaml or classes.txt names the YOLO classes, so they keep their numbers."
    (file, names), *others = names_by_file.items()
    for other_file, other_names in others:
        shared = sorted(numbers & set(names) & set(other_names))
        if disputed := [n for n in shared if normalise_name(names[n]) != normalise_name(other_names[n])]:
            raise SourceError(
                f"Class {disputed[0]} is {names[disputed[0]]!r} in {file}, but {other_names[disputed[0]]!r} in "
                f"{other_file}. Correct or remove one of them, or give the right data.yaml as the source."
            )
    file, names = max(names_by_file.items(), key=lambda item: len(numbers & set(item[1])))
    remark = ""
    if len(names) > 1 and 0 in names and numbers == {number + 1 for number in names}:
        names = {number + 1: name for number, name in names.items()}
        remark = f" They are counted from 1, because the labels use exactly the numbers 1 to {len(names)}."
    elif unnamed := sorted(numbers - set(names)):
        raise SourceError(
            f"The YOLO labels use class {unnamed[-1]}, but {file} names only {len(names)} classes, numbered from "
            f"{min(names)}. Either it lacks names, or the labels are numbered differently. Correct one of them."
        )
    elif numbers and 0 in names and 0 not in numbers:
        remark = f" No label uses 0 ({names[0]}), so check that the labels aren't counted from 1."
    pairs = abbreviate_list([f"{number} is {names[number]}" for number in sorted(numbers)])
    return names, f"{os.path.basename(file)} names the classes: {pairs}.{remark}"


def read_split_entries(file: str) -> dict[str, str]:
    """Map each folder or list of photos that a `data.yaml` names, and that exists, to its split."""
    entries: dict[str, str] = {}
    with documents.parsing(file, "a YOLO data.yaml"):
        config = _load_config(file)
        for key in ("train", "val", "valid", "validation", "test"):
            if (split := parse_split_name(key)) and not isinstance(value := config.get(key, []), dict):
                for entry in [value] if isinstance(value, str) else value:
                    path = entry and _resolve_entry(Path(file).parent, config.get("path", ""), entry)
                    # A set that has no validation photos often names its training photos twice.
                    if path and (path not in entries or split == "train"):
                        entries[path] = split
    return entries


def _resolve_entry(folder: Path, root: str, entry: str) -> str | None:
    """Return the path that an entry means. It may be from another machine, or start with Roboflow's needless `../`."""
    root, entry = root.replace("\\", "/"), entry.replace("\\", "/")
    parts = [part for part in entry.split("/") if part.strip(".")]
    candidates = [folder / root / entry] if root else []
    candidates += [folder.joinpath(*parts), folder / entry, folder / Path(root).name / entry]
    candidates += [folder.joinpath(*parts[start:]) for start in range(1, len(parts))]
    return next((os.path.normpath(path) for path in candidates if os.path.exists(path)), None)


def dataset_folders(file: str) -> list[Path]:
    """Return the folders that hold the photos and labels of a `data.yaml`, which may be kept elsewhere."""
    own_folder, folders = Path(file).parent, []
    for entry in map(Path, read_split_entries(file)):
        # The folder `labels` lies beside the folder `images`.
        above_photos = [path.parent for path in (entry, entry.parent) if PHOTO_FOLDER.fullmatch(path.name)]
        folder = next(iter(above_photos), entry if entry.is_dir() else entry.parent)
        folders.append(own_folder if entry.is_relative_to(own_folder) else folder)
    return list(dict.fromkeys(folders)) or [own_folder]

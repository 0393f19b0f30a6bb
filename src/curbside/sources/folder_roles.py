"""Inference of the role of each level of a tree of folders: the split, the class, a batch or a group."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from curbside.formatting import abbreviate_list
from curbside.names import match_names, normalise_name
from curbside.sources.folder_names import (
    BATCH,
    COLLECTION,
    LISTING_ID,
    RECORDING,
    find_split_text,
    find_split_word,
    is_unlabelled_name,
)

# A class of one of these names is a stand-in if it is the only one in a held-out split. Keras needs such a folder.
_DUMMY_CLASSES = ("unknown", "other", "none", "0")
_MIN_GROUPS = 3  # Fewer batches or recordings than this can't be divided among three splits.


@dataclass
class Folder:
    """A folder that holds photos, and the roles of the names in its path."""

    names: list[str]  # These are the names that haven't been given a role yet.
    split: str | None = None
    class_name: str | None = None
    is_unlabelled: bool = False
    groups: list[str] = field(default_factory=list)


@dataclass
class FolderRoles:
    """The roles in a tree. `notes` describe each guess, and `doubt` names both readings if two fit."""

    folders: list[Folder]
    notes: list[str] = field(default_factory=list)
    doubt: str | None = None


def infer_roles(folder_paths: Sequence[str], ids_are_classes: bool = False) -> FolderRoles:
    """Return the split, class and groups of each folder.

    The class is the first level that varies and isn't the split. A level of listing ids, batches or recordings is
    passed over, unless `ids_are_classes` is set, which also settles any doubt in favour of classes.
    """
    paths = [re.split(r"[/\\]", path) for path in folder_paths]
    root = os.path.commonprefix(paths)  # noqa: RUF071 (The items are lists, so whole names are compared.)
    roles = FolderRoles([Folder(list(path[len(root) :])) for path in paths])
    _take_split_level(roles, ids_are_classes)
    # A source with no level of classes is one class, as in `add photos/Audi`.
    _take_class_level(roles, root[-1] if root else None, ids_are_classes)
    for depth, names in enumerate(_names_by_level(folder.names for folder in roles.folders)):
        if len(names) >= _MIN_GROUPS or (len(names) > 1 and not _mostly_match(names, BATCH, RECORDING)):
            for folder in roles.folders:
                folder.groups += folder.names[depth : depth + 1]
    return roles


def _take_split_level(roles: FolderRoles, prefer_classes: bool) -> None:
    """Give each folder its split, if a level names the splits, and remove that level from the names."""
    for depth, names in enumerate(_names_by_level(folder.names for folder in roles.folders)):
        if not any(map(find_split_text, names)):
            continue
        branches = defaultdict(list)
        for folder in roles.folders:
            if depth < len(folder.names):
                branches[folder.names[depth]].append(folder)
        below = {name: {tuple(folder.names[depth + 1 :]) for folder in branch} for name, branch in branches.items()}
        splits = _find_split_folders(below)
        others = sorted(name for name in names if name not in splits and not is_unlabelled_name(name))
        if depth > 0 and len(others) > len(splits):
            continue  # A few listings among many may be named like splits by chance.
        is_pair = len(set(splits.values())) > 1
        # Folders such as `bus` and `car` beside them suggest that `train` and `test` are classes too.
        if splits and others and not (is_pair and any(len(below[name]) > 1 for name in splits)):
            if prefer_classes:
                continue
            roles.doubt = (
                f"{_list_folders(splits)} may be a split, or classes like {_list_folders(others)}. If they are all "
                "classes, add --label folder. Otherwise give the folder that holds the classes as the source."
            )
        if is_pair:
            _assign_splits(roles, {name: branches[name] for name in splits}, splits, depth)
            if others:
                roles.notes.append(f"The photos in {_list_folders(others)} are in no split, so folders give no label.")
            return


def _find_split_folders(below: dict[str, set[tuple[str, ...]]]) -> dict[str, str]:
    """Map the names in one level that stand for splits to those splits. `below` has the paths under each name."""
    mentions = {name: mention for name in sorted(below) if (mention := find_split_text(name))}
    rests = {name: re.sub(r"\d", "", normalise_name(mention.rest)) for name, mention in mentions.items()}
    splits_by_rest = defaultdict(set)
    for name, mention in mentions.items():
        splits_by_rest[rests[name]].add(mention.split)
    # `cars_train` and `cars_test` are a pair, but `train` and `test_drive` aren't.
    splits = {name: mention.split for name, mention in mentions.items() if len(splits_by_rest[rests[name]]) > 1}
    words = {name: word for name in mentions if (word := find_split_word(name))}
    trees = [name for name, word in words.items() if word.split == "train" and _holds_classes(below[name])]
    classes = {path[-1] for name in trees for path in below[name] if path}
    others = [name for name in below if name not in words and not is_unlabelled_name(name)]
    if splits or (trees and not others):
        # Names that aren't a pair, such as `train` and `public_test`, are splits if the same classes are in them.
        for name, word in words.items():
            if trees and (len(below[name]) == 1 or any(path[-1] in classes for path in below[name] if path)):
                splits[name] = word.split
    elif all(len(below[name]) == 1 for name in others):
        splits = {name: "train" for name in trees if not words[name].rest}
    return splits


def _holds_classes(paths: set[tuple[str, ...]]) -> bool:
    return any(len(names) > 1 and not _mostly_match(names, LISTING_ID) for names in _names_by_level(paths))


def _assign_splits(roles: FolderRoles, branches: dict[str, list[Folder]], splits: dict[str, str], depth: int) -> None:
    """Give the folders in each branch their split, and remove the names that only wrap the split's classes."""
    rests = {name: word.rest for name in splits if (word := find_split_text(name))}
    # In `audi_train`, `audi_test`, `bmw_train` and `bmw_test`, the rest of each name is the class.
    rests_are_classes = all(rests.values()) and 1 < len(set(rests.values())) < len(rests)
    for name, branch in branches.items():
        keeps_rest = rests_are_classes and len(branch) == 1
        for folder in branch:
            folder.split = splits[name]
            folder.names[depth : depth + 1] = [rests[name]] if keeps_rest else []
        # An archive that is unpacked into a folder of its own name gives `cars_train/cars_train/`.
        if not keeps_rest and all(folder.names[depth : depth + 1] == [name] for folder in branch):
            for folder in branch:
                del folder.names[depth]
    for folder in roles.folders:
        folder.is_unlabelled = folder.split is None
    described = [f"{name}/ ({split})" for name, split in sorted(splits.items())]
    roles.notes.append(f"These folders are read as a split: {abbreviate_list(described)}.")

    training = [branch for name, branch in branches.items() if splits[name] == "train"]
    training = [branch for branch in training if _holds_classes({tuple(folder.names[depth:]) for folder in branch})]
    if not training or len({tuple(folder.names[:depth]) for branch in training for folder in branch}) > 1:
        return  # The classes are above the splits, or there are none.
    for branch in training:
        _remove_wrappers(branch, depth, set())
    classes = {name for branch in training for folder in branch for name in folder.names[depth:]}
    for name, branch in branches.items():
        if splits[name] == "train":
            continue
        _remove_wrappers(branch, depth, {kind for kind in classes if normalise_name(kind) not in _DUMMY_CLASSES})
        inside = {kind for folder in branch for kind in folder.names[depth:]}
        if not inside or (not inside & classes and _mostly_match(inside, BATCH, RECORDING)):
            for folder in branch:
                folder.is_unlabelled = True
            roles.notes.append(f"{name}/ has no class folders, or one stand-in for them, so folders give no label.")
        elif len(branch) == 1:
            roles.notes.append(
                f"{name}/ has only one class folder, so all of its photos are taken to be {min(inside)}."
            )


def _remove_wrappers(branch: list[Folder], depth: int, classes: set[str]) -> None:
    """Remove the names at `depth` that all of a split's folders share, as in `train/train/`, unless one is a class."""
    while len(names := {folder.names[depth] for folder in branch if depth < len(folder.names)}) == 1:
        if match_names(names, classes):
            return
        for folder in branch:
            del folder.names[depth : depth + 1]


def _take_class_level(roles: FolderRoles, only_class: str | None, ids_are_classes: bool) -> None:
    """Give each folder its class, and remove the names down to the class's. Ids among those become groups."""
    labelled = [folder for folder in roles.folders if not folder.is_unlabelled]
    is_below_year = False
    while True:
        names = {folder.names[0] for folder in labelled if folder.names}
        if unlabelled := set(filter(is_unlabelled_name, names)):
            roles.notes.append(f"The photos in {_list_folders(unlabelled)} are read as unlabelled, not as a class.")
            for folder in labelled:
                folder.is_unlabelled = bool(folder.names) and folder.names[0] in unlabelled
            labelled, names = [folder for folder in labelled if not folder.is_unlabelled], names - unlabelled
            only_class = min(names, default=only_class)
        if not names:
            break
        is_below_year = _starts_with_year_and_month(labelled) or (is_below_year and _mostly_match(names, r"[0-3]\d$"))
        is_dated = is_below_year or _mostly_match(names, RECORDING)
        is_batch = _mostly_match(names, BATCH)
        is_class = len(names) > 1 and (
            ids_are_classes or not (is_batch or is_dated or _mostly_match(names, LISTING_ID))
        )
        if len(names) > 1 and not is_class and (is_batch or is_dated):
            kind = "batches" if is_batch else "dates or recordings"
            roles.notes.append(f"The folders {_list_folders(names)} are read as {kind}, not as classes.")
        is_group = len(names) >= (_MIN_GROUPS if is_dated else 2) and not is_batch
        for folder in labelled:
            if folder.names and is_class:
                folder.class_name = folder.names.pop(0)
            elif folder.names:
                name = folder.names.pop(0)
                folder.groups += [name] if is_group else []
        if is_class:
            if not ids_are_classes and any(re.match(COLLECTION, name) for name in names):
                roles.doubt = (
                    f"{_list_folders(names)} may be classes, or photos beside other material. If they are classes, "
                    "add --label folder. Otherwise give the folder that holds the photos as the source."
                )
            return
    for folder in labelled:
        folder.class_name = only_class


def _starts_with_year_and_month(folders: list[Folder]) -> bool:
    """Return whether the folders are like `2024/03`. A year alone may be a class."""
    return all(re.fullmatch(r"(19|20)\d\d/(0[1-9]|1[0-2])", "/".join(folder.names[:2])) for folder in folders)


def _mostly_match(names: set[str], *patterns: str) -> bool:
    compiled = [re.compile(pattern) for pattern in patterns]
    return sum(any(pattern.match(name) for pattern in compiled) for name in names) > len(names) / 2


def _names_by_level(paths: Iterable[Sequence[str]]) -> list[set[str]]:
    return [set(names) - {None} for names in zip_longest(*paths)]


def _list_folders(names: Iterable[str]) -> str:
    return abbreviate_list([f"{name}/" for name in sorted(names)], 3)

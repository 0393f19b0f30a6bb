"""Inference of the role of each level of a tree of folders: the split, the class, a batch or a group."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import compress, zip_longest

from curbside.formatting import abbreviate_list
from curbside.names import match_names, normalise_name
from curbside.sources.folder_names import (
    BATCH,
    CLASS_CODE,
    COLLECTION,
    COUNTER,
    ID_OR_CLASS,
    LISTING_ID,
    RECORDING,
    TOOL_OUTPUT,
    find_split_text,
    find_split_word,
    is_unlabelled_name,
    parse_split_name,
)

# A class of one of these names is a stand-in if it is the only one in a held-out split. Keras needs such a folder.
_DUMMY_CLASSES = ("unknown", "other", "none", "0")
_MIN_GROUPS = 3  # Fewer batches or recordings than this can't be divided among three splits.
_MIN_RECURRING_SHARE = 0.9  # Ids are classes if this share of those in the training split are also held out.


@dataclass(slots=True)
class Folder:
    """A folder that holds photos, and the roles of the names in its path."""

    names: list[str]  # These are the names that haven't been given a role yet.
    split: str | None = None
    class_name: str | None = None
    is_unlabelled: bool = False
    groups: list[str] = field(default_factory=list)
    split_depth: int = 0  # This is the number of names above the split's.
    class_depth: int = 0  # This is the number of names above the class's, apart from the split's.


@dataclass
class FolderRoles:
    """The roles in a tree. `notes` describe each guess, and `ambiguity` names both readings if two fit."""

    folders: list[Folder]
    notes: list[str] = field(default_factory=list)
    ambiguity: str | None = None


def infer_roles(folder_paths: Iterable[str], ids_are_classes: bool = False) -> FolderRoles:
    """Return the split, class and groups of each folder.

    The class is the first level that varies and isn't the split. A level of listing ids, batches or recordings is
    passed over, unless `ids_are_classes` is set, which also settles any ambiguity in favour of classes.
    """
    intern = cache(str)  # Most names recur in many of up to a million paths, so each name is stored once.
    paths = [[intern(name) for name in path.replace("\\", "/").split("/")] for path in folder_paths]
    intern.cache_clear()
    depth = len(_common_names(paths))
    is_output = [re.match(TOOL_OUTPUT, "/".join(path[depth:])) is not None for path in paths]
    root = _common_names([path for path, skipped in zip(paths, is_output, strict=True) if not skipped])
    folders = [Folder(path[len(root) :], is_unlabelled=skipped) for path, skipped in zip(paths, is_output, strict=True)]
    roles = FolderRoles([folder for folder in folders if not folder.is_unlabelled])
    if outputs := {path[depth] for path in compress(paths, is_output)}:
        roles.notes.append(f"The images that a training tool wrote in {_list_folders(outputs)} are given no label.")
    del paths
    _lift_nested_copies(roles)
    _lift_split_folders(roles)
    _take_split_level(roles, ids_are_classes)
    # A source with no level of classes is one class, as in `add photos/Audi`.
    _take_class_level(roles, root[-1] if root else None, ids_are_classes)
    if not ids_are_classes:
        _check_classes_above_splits(roles)
    for depth, names in enumerate(_names_by_level(folder.names for folder in roles.folders)):
        if len(names) >= _MIN_GROUPS or (len(names) > 1 and not _mostly_match(names, BATCH, RECORDING)):
            for folder in roles.folders:
                folder.groups += folder.names[depth : depth + 1]
    roles.folders = folders
    return roles


def _lift_nested_copies(roles: FolderRoles) -> None:
    """Remove each top folder that repeats its neighbours inside it, as `Cars/` does in `Audi/` and `Cars/Audi/`."""
    if all(len(folder.names) < 2 for folder in roles.folders):
        return
    branches = _group_by_name(roles.folders, 0)
    depths = {name: len(_common_names([folder.names for folder in branch])) for name, branch in branches.items()}
    inside = {name: set(_group_by_name(branch, depths[name])) for name, branch in branches.items()}
    for name, branch in sorted(branches.items()):
        shared = {other for other in inside[name] if other in branches and other != name}
        if len(shared) <= max(len(inside[name]), len(branches) - 1, 2) / 2:
            continue
        # Numbers recur at every level by chance, and neighbours that hold the same names are the folder's equals.
        if name.isdigit() or is_unlabelled_name(name) or any(inside[other] & shared for other in shared):
            continue
        split = parse_split_name(name)
        if split and "train" in map(parse_split_name, branches):
            continue
        for folder in branch:
            del folder.names[: depths[name]]
            folder.split = split
        role = f"the {split} split" if split else "more of the same"
        roles.notes.append(f"{name}/ holds the folders that are beside it, so it is read as {role}, not as a class.")


def _lift_split_folders(roles: FolderRoles) -> None:
    """Remove the parents of the splits' folders if each split has its own, as with `data/train/` and `test/`."""
    find_word = cache(find_split_word)  # The same few names start every path.
    branches = defaultdict(list)
    for folder in roles.folders:
        for depth, name in enumerate(folder.names):
            if word := find_word(name):
                branches[word, tuple(folder.names[:depth])].append(folder)
                break
    words = [word for word, _ in branches]
    if len(words) < 2 or len(set(words)) < len(words) or len({word.rest for word in words}) > 1:
        return
    training = {
        tuple(folder.names[len(parents) + 1 :])
        for (word, parents), branch in branches.items()
        if word.split == "train"
        for folder in branch
    }
    if len({parents for _, parents in branches}) > 1 and _holds_classes(training):
        for (_, parents), branch in branches.items():
            for folder in branch:
                del folder.names[: len(parents)]


def _take_split_level(roles: FolderRoles, prefer_classes: bool) -> None:
    """Give each folder its split, if a level names the splits, and remove that level from the names."""
    for depth, names in enumerate(_names_by_level(folder.names for folder in roles.folders)):
        if not any(map(find_split_text, names)):
            continue
        branches = _group_by_name(roles.folders, depth)
        below = {name: {tuple(folder.names[depth + 1 :]) for folder in branch} for name, branch in branches.items()}
        splits = _find_split_folders(below, is_top=depth == 0)
        others = sorted(name for name in names if name not in splits and not is_unlabelled_name(name))
        if depth > 0 and len(others) > len(splits):
            continue  # A few listings among many may be named like splits by chance.
        is_pair = len(set(splits.values())) > 1
        # Folders such as `bus` and `car` beside them suggest that `train` and `test` are classes too.
        if splits and others and not (is_pair and any(len(below[name]) > 1 for name in splits)):
            if prefer_classes:
                continue
            roles.ambiguity = (
                f"{_list_folders(splits)} may be a split, or classes like {_list_folders(others)}. If they are all "
                "classes, add --label folder. Otherwise give the folder that holds the classes as the source."
            )
        if is_pair:
            _assign_splits(roles, {name: branches[name] for name in splits}, splits, depth)
            if others:
                roles.notes.append(f"The photos in {_list_folders(others)} are in no split, so folders give no label.")
            return


def _find_split_folders(below: dict[str, set[tuple[str, ...]]], is_top: bool) -> dict[str, str]:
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
    whole_splits = {name: word.split for name, word in words.items() if not word.rest}
    if is_top and len(others) == 1 and whole_splits and "train" not in {word.split for word in words.values()}:
        # The only folder of classes beside the held-out splits, as in `DATA/` and `TEST/`, is the training split.
        known = {path[-1] for path in below[others[0]] if path}
        if _holds_classes(below[others[0]]) and all(_may_hold_out(below[name], known) for name in whole_splits):
            return whole_splits | {others[0]: "train"}
    if splits or (trees and not others):
        # Names that aren't a pair, such as `train` and `public_test`, are splits if the same classes are in them.
        for name, word in words.items():
            if trees and _may_hold_out(below[name], classes):
                splits[name] = word.split
    elif all(len(below[name]) == 1 for name in others):
        splits = {name: "train" for name in trees if not words[name].rest}
    return splits


def _may_hold_out(paths: set[tuple[str, ...]], classes: set[str]) -> bool:
    """Return whether a folder with these paths under it is flat, or has some of the training split's classes."""
    return len(paths) == 1 or any(path[-1] in classes for path in paths if path)


def _holds_classes(paths: set[tuple[str, ...]]) -> bool:
    return any(len(names) > 1 and not _are_ids(names) for names in _names_by_level(paths))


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
        for folder in branch:
            folder.split_depth = depth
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
    levels = _names_by_level(folder.names[depth:] for branch in training for folder in branch)
    classes = {name for names in levels if len(names) > 1 for name in names}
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
            ids_are_classes
            or not (is_batch or is_dated or _are_ids(names))
            or (not is_dated and _are_classes_despite_names(labelled, names))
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
                folder.class_depth += 1
                folder.groups += [name] if is_group else []
        if is_class:
            if not ids_are_classes and any(re.match(COLLECTION, name) for name in names):
                roles.ambiguity = (
                    f"{_list_folders(names)} may be classes, or photos beside other material. If they are classes, "
                    "add --label folder. Otherwise give the folder that holds the photos as the source."
                )
            return
    for folder in labelled:
        folder.class_name = only_class


def _are_ids(names: set[str]) -> bool:
    return _mostly_match(names, LISTING_ID) and not _mostly_match(names, CLASS_CODE)


def _are_classes_despite_names(folders: list[Folder], names: set[str]) -> bool:
    """Return whether the layout shows that the folders' first `names`, which look like ids or batches, are classes."""
    if _holds_classes({tuple(folder.names[1:]) for folder in folders}):
        return False
    others = {name for name in names if not re.match(ID_OR_CLASS, name)}
    if len(others) >= len(names) / 3 and not any(_mostly_match({name}, LISTING_ID, BATCH) for name in others):
        return True  # Ids and batches are named alike, which `car_1`, `car_2` and `no_car` aren't.
    # A listing belongs to one split, whereas a class is in all of them.
    training = {folder.names[0] for folder in folders if folder.names and folder.split == "train"}
    held_out = {folder.names[0] for folder in folders if folder.names and folder.split != "train"}
    recur = len(training & held_out) >= max(_MIN_RECURRING_SHARE * len(training), 2)
    return recur and not _mostly_match(names, COUNTER, BATCH)


def _check_classes_above_splits(roles: FolderRoles) -> None:
    """Record an ambiguity if there are classes both above and below the splits, as in `front/train/Audi/`."""
    splits_by_name, classes = defaultdict(set), set()
    for folder in roles.folders:
        if folder.class_name and folder.names and folder.class_depth < folder.split_depth:
            splits_by_name[folder.names[-1]].add(folder.split)
            classes.add(folder.class_name)
    recurring = {name for name, splits in splits_by_name.items() if len(splits) > 1} - classes
    if len(recurring) <= max(len(splits_by_name), 2) / 2 or _are_ids(recurring):
        return
    if len(classes) > 1 and not _mostly_match(recurring, BATCH, RECORDING):
        roles.ambiguity = (
            f"The classes may be {_list_folders(classes)}, or {_list_folders(recurring)} inside their splits. "
            "Add --label folder for the first, or --pattern '{label}/*' for the second."
        )


def _starts_with_year_and_month(folders: list[Folder]) -> bool:
    """Return whether the folders are like `2024/03`. A year alone may be a class."""
    return all(re.fullmatch(r"(19|20)\d\d/(0[1-9]|1[0-2])", "/".join(folder.names[:2])) for folder in folders)


def _mostly_match(names: set[str], *patterns: str) -> bool:
    compiled = [re.compile(pattern) for pattern in patterns]
    return sum(any(pattern.match(name) for pattern in compiled) for name in names) > len(names) / 2


def _common_names(paths: Sequence[list[str]]) -> Sequence[str]:
    return os.path.commonprefix(paths)  # noqa: RUF071 (The items are lists, so whole names are compared.)


def _group_by_name(folders: list[Folder], depth: int) -> dict[str, list[Folder]]:
    """Map each name at `depth` to the folders that have it there."""
    branches = defaultdict(list)
    for folder in folders:
        if depth < len(folder.names):
            branches[folder.names[depth]].append(folder)
    return branches


def _names_by_level(paths: Iterable[Sequence[str]]) -> list[set[str]]:
    return [set(names) - {None} for names in zip_longest(*paths)]


def _list_folders(names: Iterable[str]) -> str:
    return abbreviate_list([f"{name}/" for name in sorted(names)], 3)

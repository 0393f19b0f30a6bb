"""Messages that say why a source gives no photos or no classes, judging by the other files in it."""

import os
import re
from itertools import zip_longest
from pathlib import Path

import polars as pl

from curbside.errors import SettingsError
from curbside.formatting import abbreviate_list, pluralise
from curbside.images.decode import IMAGE_SUFFIXES
from curbside.sources.archives import ARCHIVE_SUFFIXES
from curbside.sources.folder_names import BATCH, LISTING_ID, RECORDING
from curbside.sources.folders import IS_NO_PHOTO, NOT_A_PHOTO, UNUSED_TABLE, parent_folder, with_pattern_fields
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, field_names
from curbside.sources.tables import TABLE_SUFFIXES

_ANNOTATION_SUFFIXES = (*TABLE_SUFFIXES, ".xml", ".mat", ".yaml", ".yml")
# Each kind of file that a user may expect to hold photos, with its suffixes and what to do with it.
_KINDS = (
    ("archive", ARCHIVE_SUFFIXES, "Give an archive itself as the source, or unpack it."),
    ("archive", (".rar", ".7z"), "Only zip and tar archives are read, so unpack it first."),
    (
        "video",
        (".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg", ".mts", ".wmv"),
        "Videos aren't read, so save their frames as photos first, with a folder for each video.",
    ),
    (
        "raw photo",
        (".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".rw2"),
        "Convert raw photos to JPEG first.",
    ),
    ("table", TABLE_SUFFIXES, "If a table lists photos that are elsewhere, give the table itself as the source."),
)
# File names often hold the class in these ways, as in `cat.12.jpg`, `Audi_12.jpg` and `12_Audi.jpg`.
_LABEL_PATTERNS = ("{label}.*.*", "{label}_*", "{label}-*", "{label} *", "{label}_*_*", "*_{label}")
_MAX_SAMPLED_NAMES = 5000
_PHOTO_NAMES = f"The names of photos must end in one of: {' '.join(IMAGE_SUFFIXES)}"


def explain_unknown_file(file: Path) -> str:
    """Return the `reason` for a file that was given as a source, and that no reader accepts."""
    for kind, suffixes, advice in _KINDS:
        if file.name.lower().endswith(suffixes):
            return f"an unreadable kind of file ({kind}): {advice.rstrip('.')}"
    return "a file of an unknown type: it isn't a photo, a table, an archive or a known annotation format"


def explain_no_photos(folder: Path, listing: pl.DataFrame) -> str:
    """Return the message for a folder whose listing has no photo."""
    problem = f"{folder} holds no photos"
    if listing.is_empty():
        return f"{problem}, and no other files."
    for kind, suffixes, advice in _KINDS:
        if names := _find_other_files(listing, suffixes):
            return f"{problem}, but has {pluralise(len(names), kind)} ({abbreviate_list(names, 3)}). {advice}"
    if names := _find_other_files(listing, ("",)):
        return f"{problem}, only other files ({abbreviate_list(names, 3)}). {_PHOTO_NAMES}"
    return f"{problem}. Everything in it is skipped, such as {listing['path'][0]} ({listing['reason'][0]})."


def explain_missing_classes(files: pl.DataFrame) -> str:
    """Return the reason that the folders of a photo table give fewer than two classes, and what to do about it."""
    photos = files.filter(~IS_NO_PHOTO)
    paths = photos.select(parent_folder(pl.col("path")).unique().sort()).to_series().to_list()
    root = os.path.dirname(os.path.commonprefix([path + os.sep for path in paths]))  # noqa: RUF071 (Some are URLs.)
    folders = [path[len(root) + 1 :] for path in paths if path != root]
    listed, used = abbreviate_list(folders, 3), photos.filter(IS_USED)
    advice = "Put the photos in a folder for each class, or give a table and --label FIELD."
    levels = [set(names) - {None} for names in zip_longest(*(folder.split(os.sep) for folder in folders))]
    varying = [name for names in levels if len(names) > 1 for name in names]
    or_folders = ""
    if len(paths) <= 1:
        layout = "The photos are all in one folder."
    elif any(re.match(BATCH, name) or re.match(RECORDING, name) for name in varying):
        layout = f"The folders ({listed}) look like batches or dates, not classes."
        or_folders = ", or --label folder if they are the classes"
        advice = f"Give a table and --label FIELD{or_folders}."
    elif used["subfolder"].is_not_null().any():
        layout = f"The folders ({listed}) look like listing ids, not classes."
        or_folders = ", or --label folder if they are the classes"
        advice = f"Give a table with a row for each listing and --label FIELD{or_folders}."
    elif used["given_split"].is_not_null().any():
        layout = f"The folders ({listed}) are a split, with no class folders inside."
    else:
        layout = f"Of the folders ({listed}), {'only one' if len(used) else 'none'} is a class."
    if fields := field_names(files):
        layout = layout if or_folders else "There are no class folders."
        return f"{layout} Choose the field to learn with --label: {abbreviate_list(fields, 30)}{or_folders}."
    if len(unused := files["reason"].filter(files["reason"].str.starts_with(UNUSED_TABLE))):
        advice = " ".join(unused.head(3).str.strip_prefix(UNUSED_TABLE))
    elif names := _find_other_files(files, _ANNOTATION_SUFFIXES):
        advice = (
            f"No labels were recognised in {abbreviate_list(names, 3)}. "
            "If one of those files holds them, give it as the source to read it or to see why it can't be read."
        )
    elif names := _find_other_files(files, ARCHIVE_SUFFIXES):
        advice = f"Archives inside a folder aren't opened, so unpack {abbreviate_list(names, 3)} first."
    return f"{layout} {advice}{_suggest_pattern(photos)}"


def _suggest_pattern(photos: pl.DataFrame) -> str:
    """Return a sentence with the `--pattern` that finds classes in the training photos' names, or "" if none does."""
    photos = photos.filter(pl.col("given_split").fill_null("train") == "train")
    sample = photos.gather_every(len(photos) // _MAX_SAMPLED_NAMES + 1).select("path", status=pl.lit("used"))
    for pattern in _LABEL_PATTERNS:
        try:
            labels = with_pattern_fields(sample, pattern)[FIELD_PREFIX + "label"]
        except SettingsError:
            continue
        classes = labels.drop_nulls().unique().sort()
        # Classes recur and have letters, unlike the numbers of listings and frames.
        are_words = (classes.str.contains(r"\p{L}") & ~classes.str.contains(LISTING_ID)).all()
        if are_words and 2 <= len(classes) <= len(labels) / 3 and labels.null_count() <= len(labels) / 10:
            listed = abbreviate_list(classes.to_list(), 3)
            return f" If the file names hold the classes ({listed}), add --pattern '{pattern}'."
    return ""


def _find_other_files(files: pl.DataFrame, suffixes: tuple[str, ...]) -> list[str]:
    """Return the names of the files that aren't photos and have one of the suffixes."""
    paths = files.filter(reason=NOT_A_PHOTO)["path"]
    return [os.path.basename(path) for path in paths if path.lower().endswith(suffixes)]

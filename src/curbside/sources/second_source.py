"""Reading a test set or a pile of unlabelled photos, which comes beside the training source."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from curbside.errors import SourceError
from curbside.settings import Settings
from curbside.sources.folders import split_named
from curbside.sources.photo_table import IS_USED, Source
from curbside.sources.read import SourceLike, photo_folder, read_source
from curbside.sources.tables import TABLE_SUFFIXES


@dataclass(frozen=True)
class _Reading:
    folder: Path
    source: Source
    fit: tuple[int, int]  # More new photos are better, and then fewer training photos.


def read_second_source(source: SourceLike, training: Source, settings: Settings, store: Path, is_test: bool) -> Source:
    """Read it from the folder where its rows find the most photos that aren't the training source's.

    `--photos` says where the training table's photos are. The second table may name other photos by the same names.
    """
    if is_test and settings.test_photos:
        return read_source(source, replace(settings, photos=settings.test_photos), store)
    is_table = isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(TABLE_SUFFIXES)
    if not settings.photos or not (is_table or hasattr(source, "columns")):
        return read_source(source, settings, store)
    table = Path(os.path.abspath(os.path.expanduser(str(source)))) if is_table else None
    photos = photo_folder(settings, Path.cwd())
    folders = [photos, *(_folders_beside(photos, table) if is_test else []), *([table.parent] if table else [])]
    training_paths = set(training.files.filter(IS_USED)["path"])
    readings: dict[frozenset[str], _Reading] = {}  # Folders that lead to the same photos are one reading.
    for folder in dict.fromkeys(folders):
        with suppress(SourceError):
            read = read_source(source, replace(settings, photos=str(folder)), store)
            if found := frozenset(filter(os.path.exists, read.files.filter(IS_USED)["path"])):
                fit = len(found - training_paths), -len(found & training_paths)
                readings.setdefault(found, _Reading(folder, read, fit))
    if not readings:
        return read_source(source, settings, store)  # Its error or its failed files name the cause.
    best, *others = sorted(readings.values(), key=lambda reading: reading.fit, reverse=True)
    if others and others[0].fit == best.fit:
        advice = "Choose one with --test-photos." if is_test else "Give the folder itself as --pseudo."
        raise SourceError(
            f"The photos of {best.source.location} could be in {best.folder} or in {others[0].folder}. {advice}"
        )
    note = f"The photos of {Path(best.source.location).name} are read from {best.folder}."
    return replace(best.source, notes=[*best.source.notes, note])


def _folders_beside(photos: Path, table: Path | None) -> list[Path]:
    """The held-out folders beside the training photos, such as `test` or `cars_val`, that may go with this table."""
    side = _side_named(table.stem) if table else None
    return [
        folder
        for folder in sorted(photos.parent.iterdir())
        if (table and folder.name.lower() == table.stem.lower())
        or _side_named(folder.name) in ([side] if side else ["test", "validation"])
        if folder.is_dir()
    ]


def _side_named(name: str) -> str | None:
    return next(filter(None, map(split_named, re.split(r"[\W_\d]+", name))), None)

"""Reading a test set or a pile of unlabelled photos, which comes beside the training source."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from curbside.errors import SourceError
from curbside.ingest.folders import split_named
from curbside.ingest.read import SourceLike, photo_folder, read_source
from curbside.ingest.source import USED, Source
from curbside.ingest.tables import TABLE_SUFFIXES
from curbside.settings import Settings


def read_second_source(source: SourceLike, training: Source, settings: Settings, store: Path, is_test: bool) -> Source:
    """Read it from the folder where its rows find the most photos that aren't the training source's.

    `--photos` says where the training table's photos are. The second table may name other photos by the same names.
    """
    if is_test and settings.test_photos:
        return read_source(source, replace(settings, photos=settings.test_photos), store)
    is_table = isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(TABLE_SUFFIXES)
    if not settings.photos or not (is_table or hasattr(source, "columns")):
        return read_source(source, settings, store)
    photos = photo_folder(settings, Path.cwd())
    folders = [photos, *(_test_folders_beside(photos) if is_test else [])]
    folders += [Path(os.path.abspath(os.path.expanduser(str(source)))).parent] if is_table else []
    training_paths = set(training.files.filter(USED)["path"])
    readings: dict[frozenset[str], tuple[Path, Source]] = {}
    for folder in dict.fromkeys(folders):
        with suppress(SourceError):
            reading = read_source(source, replace(settings, photos=str(folder)), store)
            found = frozenset(filter(os.path.exists, reading.files.filter(USED)["path"]))
            readings.setdefault(found, (folder, reading))
    if not readings:
        return read_source(source, settings, store)  # This raises the error that names the cause.
    fits = {found: (len(found - training_paths), -len(found & training_paths)) for found in readings if found}
    best = [readings[found] for found, fit in fits.items() if fit == max(fits.values())] or [*readings.values()]
    if len(best) > 1:
        advice = "Choose one with --test-photos." if is_test else "Give the folder itself as --pseudo."
        raise SourceError(f"The photos of {best[0][1].location} could be in {best[0][0]} or in {best[1][0]}. {advice}")
    folder, reading = best[0]
    return replace(
        reading, notes=[*reading.notes, f"The photos of {Path(reading.location).name} are read from {folder}."]
    )


def _test_folders_beside(photos: Path) -> list[Path]:
    """Such as `test` beside `train`, or `cars_test` beside `cars_train`."""
    partner = photos.name.lower().replace("training", "testing").replace("train", "test")
    return [
        folder
        for folder in sorted(photos.parent.iterdir())
        if (split_named(folder.name) == "test" or folder.name.lower() == partner) and folder.is_dir()
    ]

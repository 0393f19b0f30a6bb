"""Reading of a source that accompanies the training source: a test set, or a collection of unlabelled photos."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from curbside.errors import SourceError
from curbside.out_of_core.queries import collect_column
from curbside.out_of_core.search import find_positions
from curbside.out_of_core.text_columns import fingerprint_column
from curbside.settings import Settings
from curbside.sources.compact import USED_PATHS
from curbside.sources.label_fields import describe_placeholder, find_label_column
from curbside.sources.name_collisions import find_split_in_name
from curbside.sources.photo_table import IS_USED, Source
from curbside.sources.read import SourceLike, read_source
from curbside.sources.readers.base import photo_folder
from curbside.sources.tables import TABLE_SUFFIXES
from curbside.storage import absolute_path


class _Candidate(NamedTuple):
    """The result of reading a table with its paths taken as relative to one folder."""

    folder: Path
    source: Source
    score: tuple[int, int]  # More new photos score higher, and then fewer training photos do.


def read_second_source(
    source: SourceLike, training: Source, settings: Settings, workspace: Path, is_test: bool
) -> Source:
    """Read a test set, or unlabelled photos. Raise `SourceError` if a test set has only a placeholder for labels."""
    listed = _read_from_best_folder(source, training, settings, workspace, is_test)
    column = find_label_column(listed.files, settings.label) if is_test else None
    if column and (problem := describe_placeholder(collect_column(listed.files, pl.col(column).filter(IS_USED)))):
        raise SourceError(f"--test {listed.location} can't be scored. {problem} Train without it, and then predict it.")
    return listed


def _read_from_best_folder(
    source: SourceLike, training: Source, settings: Settings, workspace: Path, is_test: bool
) -> Source:
    """Read a source, and work out which folder the paths in its table are relative to.

    `--photos` says where the training table's photos are, but a second table may use the same names for other photos.
    So several folders are tried, and the one that gives the most photos outside the `training` source is used.
    """
    if is_test and settings.test_photos:
        return read_source(source, replace(settings, photos=settings.test_photos), workspace)
    is_table_file = isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(TABLE_SUFFIXES)
    if not settings.photos or not (is_table_file or hasattr(source, "columns")):
        return read_source(source, settings, workspace)
    table_file = absolute_path(str(source)) if is_table_file else None
    folders = [photo_folder(settings, Path.cwd())]
    if is_test:
        folders += _find_held_out_folders(folders[0].parent, table_file)
    if table_file:
        folders.append(table_file.parent)
    training_paths = training.files.select(USED_PATHS).to_series().rechunk().sort()
    candidates: dict[str, _Candidate] = {}  # Folders that lead to the same photos are one candidate.
    for folder in dict.fromkeys(folders):
        with suppress(SourceError):
            listed = read_source(source, replace(settings, photos=str(folder)), workspace)
            paths = collect_column(listed.files, USED_PATHS).unique().sort()
            if len(paths := paths.filter(pl.Series(map(os.path.exists, paths), dtype=pl.Boolean))):
                shared = find_positions(paths, training_paths).count()
                score = len(paths) - shared, -shared
                candidates.setdefault(fingerprint_column(paths), _Candidate(folder, listed, score))
    if not candidates:
        return read_source(source, settings, workspace)  # Its error, or its failed files, will report the cause.
    best, *others = sorted(candidates.values(), key=lambda candidate: candidate.score, reverse=True)
    if others and others[0].score == best.score:
        advice = "Choose one with --test-photos." if is_test else "Give the folder itself as --pseudo."
        raise SourceError(
            f"The photos of {best.source.location} could be in {best.folder} or in {others[0].folder}. {advice}"
        )
    note = f"The photos of {Path(best.source.location).name} are read from {best.folder}."
    return replace(best.source, notes=[*best.source.notes, note])


def _find_held_out_folders(parent: Path, table_file: Path | None) -> list[Path]:
    """Return the folders in `parent` that are named like the table or like its split, such as `test` or `cars_val`."""
    table_name = table_file.stem.lower() if table_file else ""
    table_split = find_split_in_name(table_name)
    splits = [table_split] if table_split else ["test", "validation"]
    return [
        folder
        for folder in sorted(parent.iterdir())
        if (folder.name.lower() == table_name or find_split_in_name(folder.name) in splits) and folder.is_dir()
    ]

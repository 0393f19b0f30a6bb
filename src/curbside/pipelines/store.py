"""A workspace's folder: its catalog and cache, the names of what it holds, and getting photos into it."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from curbside.errors import ModelError, WorkspaceError
from curbside.formatting import abbreviate_list, pluralise
from curbside.inference.feature_cache import FeatureCache
from curbside.models.saved_model import MANIFEST
from curbside.outputs import OutputLog
from curbside.progress import Progress
from curbside.settings import Settings
from curbside.sources.photo_table import IS_URL, IS_USED, Source, concat_photo_tables, exclude
from curbside.sources.read import SourceLike, read_source
from curbside.sources.scan import MOVED, Inspector, find_moved_files, scan_photos
from curbside.sources.second_source import read_second_source
from curbside.storage import atomic_write, cache_key, is_workspace

if TYPE_CHECKING:
    from curbside.catalog.catalog import Catalog

PathLike = str | os.PathLike[str]
_FAILURES_NOTED = 20


def absolute(path: PathLike) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


class Store:
    def __init__(self, folder: PathLike, progress: Progress) -> None:
        self.root, self.progress = absolute(folder), progress
        self.cache, self.outputs = self.root / "cache", OutputLog(self.root, progress)

    @cached_property
    def catalog(self) -> "Catalog":
        from curbside.catalog.catalog import Catalog

        return Catalog(self.root)

    @property
    def feature_cache(self) -> FeatureCache:
        return FeatureCache(self.cache, self.progress)

    @property
    def has_catalog(self) -> bool:
        return is_workspace(self.root)

    def read(self, source: SourceLike, settings: Settings) -> Source:
        return self.downloaded(read_source(source, settings, self.root), settings)

    def read_second_source(self, source: SourceLike, training: Source, settings: Settings, is_test: bool) -> Source:
        """Read a test set, or unlabelled photos, that go with a training source."""
        return self.downloaded(read_second_source(source, training, settings, self.root, is_test), settings)

    def downloaded(self, source: Source, settings: Settings) -> Source:
        if not source.files.select(IS_URL.any()).item():
            return source
        from curbside.sources.download import with_downloads

        return replace(source, files=with_downloads(source.files, self.root / "downloads", settings, self.progress))

    def add(self, source: SourceLike, settings: Settings) -> Source:
        return self.keep(self.read(source, settings))

    def keep(self, found: Source) -> Source:
        self.catalog.record_source(found.location, found.files, found.notes)
        for note in found.notes:
            self.progress.note(note)
        return found

    def added(self) -> list[Source]:
        """Less the photos that have moved and were added again from their new place."""
        sources = [Source(*row) for row in self.catalog.sources()] if self.has_catalog else []
        for at, source in enumerate(sources[:-1]):
            # One photo stands for its source, since asking after each would double the cost of every command.
            if not all(map(os.path.exists, (paths := source.files.filter(IS_USED)["path"]).head(1))):
                later = pl.concat(own.files["path"] for own in sources[at + 1 :])
                moved = find_moved_files(self.catalog.known_files(paths), self.catalog.known_files(later))
                sources[at] = replace(source, files=exclude(source.files, pl.col("path").is_in(list(moved)), MOVED))
        return sources

    def remove(self, source: PathLike) -> int:
        sizes = self.catalog.sizes() if self.has_catalog else {}
        for location, photos in sizes.items():
            if location == os.fspath(source) or self.root / location == absolute(source):
                self.catalog.forget_source(location)
                return photos
        raise WorkspaceError(
            f"{os.fspath(source)} is not among the added sources: {abbreviate_list(list(sizes)) or 'none'}."
        )

    def relocate_moved_files(self, files: pl.DataFrame) -> pl.DataFrame:
        """With each photo that has moved at its new place, if this workspace has read it there."""
        if not self.has_catalog or all(map(os.path.exists, files.filter(IS_USED)["path"])):
            return files
        moved = find_moved_files(files.filter(IS_USED), self.catalog.paths_by_content())
        return files.with_columns(pl.col("path").replace(moved))

    def merge_sources(self, sources: Sequence[Source]) -> Source:
        if not sources:
            raise WorkspaceError(f"Nothing has been added to {self.root}. Give a source, or use `add` first.")
        files = concat_photo_tables(*(source.files for source in sources))
        # A table's own path stands for each of its rows that has no photo.
        files = files.filter(pl.col("path").is_last_distinct() | (pl.col("status") == "skipped"))
        return Source(str(self.root), files, [note for source in sources for note in source.notes])

    def scan(self, files: pl.DataFrame, inspector: Inspector | None = None) -> pl.DataFrame:
        """Read the photos, and name the first few that fail."""
        files = self.scan_quietly(files, inspector)
        failed = files.filter(status="failed")
        for path, reason in failed.select("path", "reason").head(_FAILURES_NOTED).iter_rows():
            self.progress.note(f"Failed: {path}: {reason}")
        if len(failed) > _FAILURES_NOTED:
            self.progress.note(f"In all, {pluralise(len(failed), 'file')} failed.")
        return files

    def scan_quietly(self, files: pl.DataFrame, inspector: Inspector | None = None) -> pl.DataFrame:
        """Read the photos, for a caller that reports the failures itself."""
        return scan_photos(files, self.catalog, self.progress, inspector)

    def count_duplicates(self, scanned: pl.DataFrame) -> int:
        """Kept, so that adding an unchanged source again compares nothing."""
        contents = scanned.filter(IS_USED)["content"]
        file = self.cache / "copies" / cache_key(contents.sort().str.join().item())
        if not file.is_file():
            from curbside.sources.duplicates import with_duplicate_ids

            with atomic_write(file) as draft:
                draft.write_text(str(len(contents) - with_duplicate_ids(scanned)["picture"].drop_nulls().n_unique()))
        return int(file.read_text() or 0)

    def models(self) -> list[Path]:
        return [manifest.parent for manifest in sorted(self.root.glob(f"models/[!.]*/{MANIFEST}"))]

    def model_folder(self, model: PathLike) -> Path:
        for folder in self._places(model):
            if (folder / MANIFEST).is_file():
                return folder
        known = abbreviate_list([folder.name for folder in self.models()]) or "none"
        raise ModelError(
            f"{os.fspath(model)} is neither a model's folder nor a model in {self.root}, which has: {known}."
        )

    def check_name(self, name: str | None, overwrite: bool) -> None:
        if name is None:
            return
        if not re.fullmatch(r"\w[\w .+=,()-]{0,99}", name):
            raise WorkspaceError(f"{name!r} can't name a folder. Use letters, digits, spaces and - _ . only.")
        if not overwrite and (self.root / "models" / name).exists():
            raise WorkspaceError(f"{self.root / 'models' / name} exists. Choose another --name, or add --overwrite.")
        report = self.root / "reports" / name
        is_a_runs = (report / "metrics.json").exists() and not re.search(r"-evaluation(-\d+)?$", name)
        if report.exists() and not is_a_runs and not (self.root / "models" / name).exists():
            raise WorkspaceError(f"{report} holds the report of another command. Choose another --name.")

    def is_model(self, name: object) -> bool:
        return isinstance(name, str | os.PathLike) and any(
            (folder / MANIFEST).is_file() for folder in self._places(name)
        )

    def write_report(self, stem: str, files: Mapping[str, str]) -> Path:
        """Text files in a new folder of `reports`. Returns the first."""
        with self.catalog.writing, atomic_write(folder := self.root / "reports" / self.unused_name(stem)) as draft:
            draft.mkdir()
            for name, text in files.items():
                (draft / name).write_bytes(text.encode())
        return folder / next(iter(files))

    def _places(self, model: PathLike) -> list[Path]:
        return [absolute(model), self.root / "models" / model]

    def unused_name(self, stem: str) -> str:
        names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
        return next(
            name for name in names if not any((self.root / kind / name).exists() for kind in ("models", "reports"))
        )

"""Access to a workspace's folder: its catalog, its cache, and the sources, models and reports that it holds."""

import copy
import itertools
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from curbside.errors import ModelError, WorkspaceError
from curbside.formatting import abbreviate_list, pluralise
from curbside.inference.feature_cache import FeatureCache
from curbside.models.device_choice import CPU, choose_inference_device
from curbside.models.model import Model
from curbside.models.saved_model import MANIFEST, load_model, read_description
from curbside.out_of_core.batches import AnyTable, Table, iter_batches
from curbside.out_of_core.queries import count_rows
from curbside.outputs import OutputLog
from curbside.progress import Progress
from curbside.settings import Settings
from curbside.sources.photo_table import IS_URL, IS_USED, Source, exclude
from curbside.sources.read import SourceLike, read_source
from curbside.sources.scan import MOVED, Inspector, find_missing_files, find_moved_files, scan_photos
from curbside.sources.second_source import read_second_source
from curbside.storage import CLOUD_SCHEMES, absolute_path, atomic_write, is_workspace

if TYPE_CHECKING:
    from curbside.catalog.catalog import Catalog

PathLike = str | os.PathLike[str]

_MAX_FAILURES_NOTED = 20
_MAX_LOADED_MODELS = 3


@dataclass(frozen=True)
class SavedModel:
    """A loaded model and the folder that it came from."""

    folder: Path
    model: Model

    @property
    def name(self) -> str:
        """The name of the model's folder."""
        return self.folder.name


class Store:
    """A workspace's folder. Every pipeline takes one, and reads and writes the workspace through it."""

    def __init__(self, folder: PathLike, progress: Progress) -> None:
        self.root, self.progress = absolute_path(folder), progress
        self.cache, self.outputs = self.root / "cache", OutputLog(self.root, progress)
        self.feature_cache = FeatureCache(self.cache, progress)
        self.unpack_folder = self.root  # Readers write the photos of archives and arrays below it.
        self._loaded_models: dict[object, Model] = {}  # The most recently used comes last.
        self._original, self._on_devices = self, {CPU: self}

    @property
    def device(self) -> str:
        """The chosen device of the models that this store opens, and of the networks that its pipelines run."""
        return self.feature_cache.device

    def on(self, device_option: str) -> "Store":
        """Return this workspace's store for a `--device` value. Raise if that device is missing or faulty."""
        device = choose_inference_device(device_option)
        store = copy.copy(self)
        store.feature_cache, store._loaded_models = replace(self.feature_cache, device=device), {}
        return self._on_devices.setdefault(device, store)

    @cached_property
    def catalog(self) -> "Catalog":
        """The workspace's database, which is created on first use."""
        from curbside.catalog.catalog import Catalog

        return Catalog(self.root) if self is self._original else self._original.catalog

    def read(self, source: SourceLike, settings: Settings) -> Source:
        """List a source's files, and download those that are URLs."""
        return self._list_and_download(
            lambda: read_source(source, settings, self.unpack_folder, self.progress), settings
        )

    def read_beside(self, source: SourceLike, training: Source, settings: Settings, is_test: bool) -> Source:
        """Read a test set or unlabelled photos, whose table may use the same file names as the training source's."""
        return self._list_and_download(
            lambda: read_second_source(source, training, settings, self.unpack_folder, is_test), settings
        )

    def _list_and_download(self, list_source: Callable[[], Source], settings: Settings) -> Source:
        listed = list_source()
        source = self.download(listed, settings)
        # Boxes depend on their photos' sizes and orientations, which a bucket's listing doesn't have.
        was_pending = (
            listed.files["path"].filter(listed.files["x1"].is_not_null()).str.contains(f"^({CLOUD_SCHEMES})://")
        )
        if was_pending.any() and source.files.select((IS_USED & ~IS_URL).any()).item():
            return self.download(list_source(), settings)
        return source

    def download(self, source: Source, settings: Settings) -> Source:
        """Return the source with each URL replaced by the path of its downloaded file."""
        if not source.files.select(IS_URL.any()).item():
            return source
        from curbside.sources.download import with_downloads

        return replace(source, files=with_downloads(source.files, self.root / "downloads", settings, self.progress))

    def record_source(self, source: Source) -> Source:
        """Store a source in the catalog, print its notes, and return it."""
        self.catalog.record_source(source.location, source.files, source.notes)
        for note in source.notes:
            self.progress.note(note)
        return source

    def source_sizes(self) -> dict[str, int]:
        """Return the number of photos in each added source, by its location."""
        return self.catalog.source_sizes() if is_workspace(self.root) else {}

    def added_sources(self) -> list[Source]:
        """Return the added sources. A photo that has moved and was added again is excluded from its first source."""
        sources = [Source(*row) for row in self.catalog.sources(self.progress)] if is_workspace(self.root) else []
        if not sources:
            raise WorkspaceError(f"Nothing has been added to {self.root}. Give a source, or use `add` first.")
        for index, source in enumerate(sources[:-1]):
            paths = source.files.filter(IS_USED)["path"]
            # Only the first photo is checked, since checking each one would double the cost of every command.
            if not all(map(os.path.exists, paths.head(1))):
                later_paths = pl.concat(later.files["path"] for later in sources[index + 1 :])
                moved = find_moved_files(self.catalog.known_files(paths), self.catalog.known_files(later_paths))
                sources[index] = replace(source, files=exclude(source.files, pl.col("path").is_in(list(moved)), MOVED))
        return sources

    def relocate_moved_files(self, files: Table) -> Table:
        """Replace the path of each missing photo with another path at which this workspace has read the same bytes."""
        if not is_workspace(self.root):
            return files
        missing = pl.concat(map(find_missing_files, iter_batches(files.filter(IS_USED).select("path", "content"))))
        if missing.is_empty():
            return files
        moved = find_moved_files(missing, self.catalog.paths_by_content(missing["content"]))
        return files.with_columns(pl.col("path").replace(moved))

    def scan(self, files: AnyTable, inspector: Inspector | None = None, *, quiet: bool = False) -> pl.LazyFrame:
        """Read each new or changed photo with `scan_photos`. Unless `quiet`, print the first few that fail."""
        scanned = scan_photos(files, self.catalog, self.progress, inspector)
        if quiet:
            return scanned
        failed = scanned.filter(status="failed").select("path", "reason")
        for path, reason in failed.head(_MAX_FAILURES_NOTED).collect().iter_rows():
            self.progress.note(f"Failed: {path}: {reason}")
        if (failure_count := count_rows(failed)) > _MAX_FAILURES_NOTED:
            self.progress.note(f"In all, {pluralise(failure_count, 'file')} failed.")
        return scanned

    def model_descriptions(self) -> dict[str, str]:
        """Return how each of the workspace's models was trained, by its name."""
        manifests = sorted(self.root.glob(f"models/[!.]*/{MANIFEST}"))
        return {manifest.parent.name: read_description(manifest.parent) for manifest in manifests}

    def is_model(self, name: object) -> bool:
        """Return whether this is a model's folder or the name of a model in the workspace."""
        return isinstance(name, str | os.PathLike) and self._find_model(name) is not None

    def open_model(self, name: PathLike) -> SavedModel:
        """Load a model by its folder or its name, with its networks on this store's device.

        The last few stay loaded until their files change, so that calling `predict` in a loop compiles nothing again.
        """
        if (folder := self._find_model(name)) is None:
            known = abbreviate_list(list(self.model_descriptions())) or "none"
            raise ModelError(
                f"{os.fspath(name)} is neither a model's folder nor a model in {self.root}, which has: {known}."
            )
        key = (
            folder,
            frozenset((file.st_ino, file.st_size, file.st_mtime_ns) for file in map(os.lstat, folder.iterdir())),
        )
        model = self._loaded_models.get(key) or load_model(folder).on(self.device)
        others = [item for item in self._loaded_models.items() if item[0] != key]
        self._loaded_models = dict([*others, (key, model)][-_MAX_LOADED_MODELS:])
        return SavedModel(folder, model)

    def check_model_name(self, name: str | None, overwrite: bool) -> None:
        """Raise `WorkspaceError` unless a new model and its report can be saved under this name."""
        if name is None:
            return
        if not re.fullmatch(r"\w[\w .+=,()-]{0,99}", name):
            raise WorkspaceError(f"{name!r} can't name a folder. Use letters, digits, spaces and - _ . only.")
        model, report = self.root / "models" / name, self.root / "reports" / name
        if model.exists() and not overwrite:
            raise WorkspaceError(f"{model} exists. Choose another --name, or add --overwrite.")
        is_run_report = (report / "metrics.json").exists() and not re.search(r"-evaluation(-\d+)?$", name)
        if report.exists() and not is_run_report and not model.exists():
            raise WorkspaceError(f"{report} holds the report of another command. Choose another --name.")

    def unused_name(self, stem: str) -> str:
        """Return the first of `stem`, `stem-2`, `stem-3`… that no model or report has."""
        names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
        return next(
            name for name in names if not any((self.root / kind / name).exists() for kind in ("models", "reports"))
        )

    def write_report(self, stem: str, files: Mapping[str, str]) -> Path:
        """Write text files, given by name, to a new folder of `reports`. Return the path of the first."""
        with self.catalog.writing, atomic_write(folder := self.root / "reports" / self.unused_name(stem)) as draft:
            draft.mkdir()
            for name, text in files.items():
                (draft / name).write_bytes(text.encode())
        return folder / next(iter(files))

    def _find_model(self, name: PathLike) -> Path | None:
        folders = absolute_path(name), self.root / "models" / name
        return next((folder for folder in folders if (folder / MANIFEST).is_file()), None)

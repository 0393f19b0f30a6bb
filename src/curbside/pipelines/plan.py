"""The `--dry-run` option of `run` and `add`. It takes a run's steps up to the split, but decodes few photos."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from curbside.datasets.build import preview_split
from curbside.errors import DatasetError, SourceError
from curbside.formatting import pluralise
from curbside.images.signature import inspect_photo
from curbside.pipelines.draft import label_sources, read_sources
from curbside.pipelines.store import Store
from curbside.results import Plan
from curbside.settings import Settings
from curbside.sources.photo_table import IS_URL, IS_USED, NoPhotosError, Source, exclude, require_photos
from curbside.sources.read import SourceLike
from curbside.sources.scan import Inspector
from curbside.training.estimate import estimate_cost
from curbside.training.recipe import check_requirements, measure_sampled_rows, sample_photos

_MAX_DECODED = 200
_MAX_DECODING_SECONDS = 0.3


class _DryRunStore(Store):
    """A view of a workspace that unpacks archives to a scratch folder, and neither downloads nor records photos."""

    def __init__(self, store: Store, scratch: str) -> None:
        super().__init__(store.root, store.progress)
        self.unpack_folder = Path(scratch)

    def download(self, source: Source, settings: Settings) -> Source:
        """Leave the URLs as they are, and mark the local files that are missing or empty as failed."""
        paths = source.files.filter(IS_USED, ~IS_URL)["path"].unique()
        errors = {path: error for path in paths if (error := _check_file(path))}
        return replace(source, files=_mark_failed(source.files, errors))

    def scan(
        self, files: pl.DataFrame | pl.LazyFrame, inspector: Inspector | None = None, *, quiet: bool = False
    ) -> pl.LazyFrame:
        """Add `content` for the photos that the catalog knows, which are those that can have a task's labels."""
        known = self.catalog.known_files(files.lazy().select("path").unique().collect()["path"])
        return files.lazy().join(known.lazy().select("path", "content"), on="path", how="left", maintain_order="left")


def plan_run(store: Store, sources: Sequence[SourceLike], test: "SourceLike | None", settings: Settings) -> Plan:
    """Return what a run would do, or raise the error that it would stop with."""
    with tempfile.TemporaryDirectory() as scratch:
        store = _DryRunStore(store, scratch)
        return _plan_training(store, read_sources(store, sources, settings), test, settings)


def plan_add(store: Store, source: SourceLike, settings: Settings) -> Plan:
    """Return what `add` would find, and what a run on the source would do if it has enough labels for one."""
    with tempfile.TemporaryDirectory() as scratch:
        store = _DryRunStore(store, scratch)
        listed = store.read(source, settings)
        require_photos(listed.files)
        try:
            return _plan_training(store, listed, None, settings)
        except NoPhotosError:
            raise
        except DatasetError as error:
            store.progress.note(f"The photos can be added, but not yet trained on. {error}")
            return Plan(listed.files.select("path", "status", "reason", label=None), {}, None, None, {})


def _plan_training(store: Store, source: Source, test: "SourceLike | None", settings: Settings) -> Plan:
    draft = label_sources(store, source, test, settings)
    local_paths = draft.files.collect().filter(IS_USED, ~IS_URL)["path"].unique(maintain_order=True)
    sample, read_seconds = sample_photos(local_paths, _MAX_DECODED, _MAX_DECODING_SECONDS)
    errors = dict(sample.drop_nulls("error").select("path", "error").iter_rows())
    if errors and len(errors) == len(sample):
        path, error = next(iter(errors.items()))
        raise SourceError(f"None of {pluralise(len(sample), 'sampled photo')} can be read. The first, {path}: {error}.")
    if errors and len(sample) < len(local_paths):
        store.progress.note(f"{len(errors):,} of {len(sample):,} sampled photos can't be read, so expect more to fail.")
    draft = replace(draft, files=_mark_failed(draft.files.collect(), errors).lazy())
    dataset = preview_split(draft, settings)
    is_triaged = bool(settings.triage or dataset.files.collect()["cropped"].any())
    check_requirements(dataset, settings, is_triaged)
    # The balancing plan is built only for the errors that it raises. With triage it may need views, which aren't known.
    if not is_triaged:
        dataset.with_balancing_plan(settings)
    split_sizes = {
        split: size for split in ("train", "validation", "test") if (size := len(dataset.photos(split).collect()))
    }
    measured = measure_sampled_rows(draft.files.collect().filter(IS_USED), sample)
    estimate = estimate_cost(split_sizes, measured, read_seconds, settings)
    files = dataset.files.collect().select("path", "status", "reason", "label")
    groups = (
        dataset.photos().collect().filter(from_test_source=False)["group"].n_unique() if draft.grouping.keys else None
    )
    return Plan(files, draft.class_sizes(), groups, estimate, split_sizes)


def _check_file(path: str) -> str | None:
    """Return why a file can't be used, if its size alone shows that, in the decoder's words."""
    with suppress(OSError, ValueError):
        if os.path.getsize(path):
            return None
    return inspect_photo(path)[0][-1]


def _mark_failed(files: pl.DataFrame, errors: Mapping[str, str]) -> pl.DataFrame:
    error = pl.col("path").replace_strict(errors, default=None, return_dtype=pl.String)
    return exclude(files, error.is_not_null(), error, "failed")

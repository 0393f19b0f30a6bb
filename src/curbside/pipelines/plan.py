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
from curbside.out_of_core.batches import AnyTable, Table, iter_batches, iter_with_progress, spill
from curbside.out_of_core.queries import count_rows, has_rows
from curbside.out_of_core.search import is_first_occurrence
from curbside.pipelines.draft import label_sources, read_sources
from curbside.pipelines.store import Store
from curbside.progress import Progress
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
        batches = iter_with_progress(source.files.select("path", "status"), self.progress, "Checking files")
        paths = (path for batch in batches for path in batch.filter(IS_USED, ~IS_URL)["path"].unique())
        errors = {path: error for path in paths if (error := _check_file(path))}
        return replace(source, files=_mark_failed(source.files, errors))

    def scan(self, files: AnyTable, inspector: Inspector | None = None, *, quiet: bool = False) -> pl.LazyFrame:
        """Add `content` for the photos that the catalog knows, which are those that can have a task's labels."""

        def with_content(batch: pl.DataFrame) -> pl.DataFrame:
            known = self.catalog.known_files(batch["path"].unique()).select("path", "content")
            return batch.join(known, on="path", how="left", maintain_order="left")

        return spill(map(with_content, iter_batches(files)), self.unpack_folder)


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
            return Plan(listed.files.lazy().select("path", "status", "reason", label=None), {}, None, None, {})


def _plan_training(store: Store, source: Source, test: "SourceLike | None", settings: Settings) -> Plan:
    draft = label_sources(store, source, test, settings)
    sample, read_seconds = _decode_sample(draft.files, store.progress)
    errors = dict(sample.drop_nulls("error").select("path", "error").iter_rows())
    draft = replace(draft, files=_mark_failed(draft.files, errors))
    dataset = preview_split(draft, settings)
    is_triaged = bool(settings.triage or has_rows(dataset.files.filter("cropped")))
    check_requirements(dataset, settings, is_triaged)
    # The balancing plan is built only for the errors that it raises. With triage it may need views, which aren't known.
    if not is_triaged:
        dataset.with_balancing_plan(settings)
    sizes = {split: count_rows(dataset.photos(split)) for split in ("train", "validation", "test")}
    split_sizes = {split: size for split, size in sizes.items() if size}
    sampled_rows = draft.files.filter(IS_USED, pl.col("path").is_in(sample["path"].implode())).collect()
    estimate = estimate_cost(split_sizes, measure_sampled_rows(sampled_rows, sample), read_seconds, settings)
    group_count = dataset.photos().filter(from_test_source=False).select(pl.col("group").n_unique())
    groups = group_count.collect().item() if draft.grouping.keys else None
    files = dataset.files.select("path", "status", "reason", "label")
    return Plan(files, draft.class_sizes(), groups, estimate, split_sizes)


def _decode_sample(files: pl.LazyFrame, progress: Progress) -> tuple[pl.DataFrame, float]:
    """Return the result of `sample_photos` for the local photos. Raise `SourceError` if none of them can be read."""
    paths = files.filter(IS_USED, ~IS_URL).select("path").collect().to_series()
    paths = paths.filter(is_first_occurrence(paths))
    sample, read_seconds = sample_photos(paths, _MAX_DECODED, _MAX_DECODING_SECONDS)
    failed = sample.drop_nulls("error").select("path", "error")
    if len(failed) and len(failed) == len(sample):
        path, error = failed.row(0)
        raise SourceError(f"None of {pluralise(len(sample), 'sampled photo')} can be read. The first, {path}: {error}.")
    if len(failed) and len(sample) < len(paths):
        progress.note(f"{len(failed):,} of {len(sample):,} sampled photos can't be read, so expect more to fail.")
    return sample, read_seconds


def _check_file(path: str) -> str | None:
    """Return why a file can't be used, if its size alone shows that, in the decoder's words."""
    with suppress(OSError, ValueError):
        if os.path.getsize(path):
            return None
    return inspect_photo(path)[0][-1]


def _mark_failed(files: Table, errors: Mapping[str, str]) -> Table:
    if not errors:
        return files
    error = pl.col("path").replace_strict(errors, default=None, return_dtype=pl.String)
    return exclude(files, error.is_not_null(), error, "failed")

"""The `triage` command."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from curbside.datasets.build import split_scheme_id, split_without_required_labels
from curbside.datasets.draft import DatasetDraft, draft_without_required_labels
from curbside.datasets.grouping import Grouping
from curbside.datasets.labels import apply_where
from curbside.datasets.split import NEEDS_SPLIT
from curbside.errors import SettingsError, SourceError, WorkspaceError
from curbside.inference.input_rows import input_rows, one_row_per_photo, users_table, with_original_types
from curbside.inference.triage_network import triage_network
from curbside.listings.box_files import write_boxes
from curbside.listings.corrections import read_corrections
from curbside.listings.pack import write_pack
from curbside.listings.triage_scan import infer_scanned_photos, scan_and_infer
from curbside.listings.verdicts import (
    NO_VERDICTS,
    TriageOptions,
    decide_verdicts,
    verdicts_as_labels,
)
from curbside.models.backbone import Backbone
from curbside.models.hub import download_model
from curbside.out_of_core.batches import iter_batches, spill
from curbside.out_of_core.keys import find_paths
from curbside.out_of_core.positions import attach_columns, select_rows
from curbside.out_of_core.queries import count_rows, has_rows
from curbside.outputs import Edits
from curbside.pipelines.seen_photos import SeenPhotos
from curbside.pipelines.store import PathLike, Store
from curbside.pipelines.table_output import TableOutput
from curbside.pipelines.triage_report import write_triage_report
from curbside.report.gallery import MAX_SHOWN
from curbside.results import Triaged
from curbside.settings import Settings
from curbside.sources.combine import merge_sources
from curbside.sources.duplicates import with_duplicate_ids
from curbside.sources.photo_table import (
    BOX_COLUMNS,
    FIELD_PREFIX,
    IS_USED,
    NoPhotosError,
    Source,
    concat_photo_tables,
    field_names,
)
from curbside.sources.read import SourceLike, merge_file_arguments
from curbside.storage import absolute_path, atomic_write, fingerprint

# Above this many photos the gallery shows under a tenth. Decoding those again costs less than a thumbnail of each.
_MAX_PHOTOS_WITH_THUMBNAILS = 10 * MAX_SHOWN


@dataclass(frozen=True)
class TriageFiles:
    """The optional outputs of triage: a file or folder of boxes, a zip of crops, and a copy of the table."""

    boxes: Path | None
    pack: Path | None
    pack_size: int | None
    table: TableOutput | None = None

    @classmethod
    def checked(
        cls, boxes: PathLike | None, pack: PathLike | None, pack_size: int | None, overwrite: bool
    ) -> "TriageFiles":
        """Check, before any work is done, that the outputs can be written. A folder with files is never replaced."""
        files = cls(absolute_path(boxes) if boxes else None, absolute_path(pack) if pack else None, pack_size)
        if files.pack and files.pack.suffix.lower() != ".zip":
            raise SettingsError(f"--pack {files.pack} must end in .zip.")
        if pack_size is not None and (pack_size < 16 or not pack):
            raise SettingsError("--pack-size goes with --pack, and is at least 16.")
        for path in filter(None, (files.boxes, files.pack)):
            if path.is_dir() and any(path.iterdir()):
                raise WorkspaceError(f"{path} is a folder with files in it. Choose a new one.")
            if path.is_file() and not overwrite:
                raise WorkspaceError(f"{path} exists. Choose another name, or add --overwrite.")
        return files

    def with_table(
        self, store: Store, output: PathLike | None, corrections: object, overwrite: bool, only_new: bool
    ) -> "TriageFiles":
        """Return these outputs with the table's file, after checking that it may be replaced."""
        if not output:
            return self
        is_file = isinstance(corrections, str | os.PathLike)
        holds_corrections = is_file and absolute_path(str(corrections)).resolve() == absolute_path(output).resolve()
        # With a pack or a boxes file, --overwrite may be meant for that alone, so an edited table is backed up.
        back_up = holds_corrections or (overwrite and (self.pack or self.boxes))
        edits: Edits = "back up" if back_up else "discard" if overwrite else "refuse"
        return replace(self, table=TableOutput(store, output, "triage", edits, only_new))


def read_triage_options(
    store: Store,
    reject: Sequence[str],
    reject_like: Sequence[PathLike],
    boxes: PathLike | None = None,
    detector: str | None = None,
    device: str = "auto",
) -> TriageOptions:
    """Collect the user's rejection rules and source of boxes, scanning the example photos of `reject_like`."""
    if boxes and not absolute_path(boxes).exists():
        raise SourceError(f"--boxes: {boxes} doesn't exist.")
    examples = {}
    for source in [reject_like] if isinstance(reject_like, str | os.PathLike) else reject_like:
        examples[absolute_path(source).stem] = photos = (
            store.scan(store.read(source, Settings()).files).collect().filter(IS_USED)
        )
        if photos.is_empty():
            raise SourceError(f"--reject-like: no photo of {source} can be read.")
    return TriageOptions(
        [reject] if isinstance(reject, str) else reject,
        examples,
        absolute_path(boxes) if boxes else None,
        detector,
        device,
    )


def triage(
    store: Store,
    sources: Sequence[SourceLike],
    corrections: "SourceLike | None",
    settings: Settings,
    options: TriageOptions,
    files: TriageFiles,
    only_new: bool = False,
) -> Triaged:
    """Add the sources, or take all added ones; give each photo a verdict; and write the table, gallery and `files`.

    With `only_new`, every photo is still judged, from the cache, so that a new duplicate of an old photo is found.
    """
    rows, draft = _read_inputs(store, sources, corrections, settings)
    seen = SeenPhotos(store, rows, "triage", triage_network().id) if only_new else None
    draft, verdicts = scan_for_triage(store, draft, settings, options, _MAX_PHOTOS_WITH_THUMBNAILS), NO_VERDICTS
    if has_photos := has_rows(draft.files.filter(IS_USED)):  # Without any, the table still says why each file failed.
        draft, verdicts = judge_photos(store, draft, settings, options)
        _record_verdicts(store, verdicts)
    triaged = write_triage_report(store, rows, draft.files, verdicts, seen.is_new if seen else None, files.table)
    if seen:
        seen.record(verdicts)
    if has_photos and files.boxes:
        write_boxes(files.boxes, verdicts, store.progress)
    if has_photos and files.pack:
        if not has_rows(verdicts.filter("usable")):
            raise SourceError(f"No photo is usable, so there is nothing to pack. See {triaged.gallery}")
        write_pack(_split_usable(store, draft, verdicts, settings), files.pack, files.pack_size, store.progress)
    return triaged


def draft_for_triage(store: Store, source: Source, settings: Settings) -> DatasetDraft:
    """Return a draft with a row for each photo, which doesn't keep the source's table in memory."""
    draft = draft_without_required_labels(source, settings)
    return replace(draft, files=spill(iter_batches(one_row_per_photo(draft.files)), store.root))


def scan_for_triage(
    store: Store, draft: DatasetDraft, settings: Settings, options: TriageOptions, max_thumbnails: int = 0
) -> DatasetDraft:
    """Scan the draft's photos, and cache the network's outputs from the same decode.

    The gallery's thumbnails are cached too if there are no more than `max_thumbnails` photos.
    """
    # Models are downloaded first, so that an offline machine is reported before a long scan.
    if options.reject or options.reject_like:
        download_model(settings.backbone_name, "--backbone", store.progress)
    if options.detector:
        download_model(options.detector, "--detector", store.progress)
    network = triage_network(store.device)
    files = store.scan(draft.files, scan_and_infer(network, store.cache, max_thumbnails))
    photos = files.filter(IS_USED).select("path", "content", "newly_scanned")
    if 0 < count_rows(photos) <= max_thumbnails:
        infer_scanned_photos(photos.collect(), network, store.cache, store.progress, max_thumbnails)
    return replace(draft, files=files)


def judge_photos(
    store: Store, scanned: DatasetDraft, settings: Settings, options: TriageOptions
) -> tuple[DatasetDraft, pl.LazyFrame]:
    """Return the draft with its duplicates marked, and the verdicts on its readable photos."""
    files = with_duplicate_ids(scanned.files, store.cache, store.progress)
    backbone, by_person = Backbone.from_settings(settings, store.cache, store.progress), store.catalog.labels("person")
    photos = files.filter(IS_USED)
    verdicts = decide_verdicts(photos, scanned.grouping, by_person, options, backbone, store.feature_cache)
    return replace(scanned, files=files), verdicts


def _read_inputs(
    store: Store, sources: Sequence[SourceLike], corrections: "SourceLike | None", settings: Settings
) -> tuple[pl.LazyFrame, DatasetDraft]:
    """Record the sources and the corrections. Return the rows of the output, and the photos to judge.

    Large results are on disk, so the sources' memory is free again for the search for duplicates.
    """
    given = merge_file_arguments(sources)
    added = [store.record_source(store.read(source, settings)) for source in given]
    source = merge_sources(added or store.added_sources())
    listed = added if any(users_table(source) is not None for source in added) else [source]
    rows, typed = concat_photo_tables(*map(input_rows, listed)), (added[0], given[0]) if len(added) == 1 else None
    corrected = None if corrections is None else store.read(corrections, Settings())
    if corrected and not added and "usable_confidence" in field_names(corrected.files):
        # The workspace doesn't store a table's paths as typed, or its rows with no photo, but triage's output has them.
        kept = input_rows(corrected)
        if (is_missing := find_paths(rows, kept).is_null()).any():
            rows = concat_photo_tables(kept, select_rows(rows, is_missing))
        else:
            rows, typed = kept, (corrected, corrections)
    rows = apply_where(rows, settings, skip_missing_fields=True).filter(pl.col("status") != "skipped")
    needed = pl.selectors.by_name("path", "reason", "input_row", require_all=False)
    rows = spill(iter_batches(rows.select(needed, pl.selectors.starts_with(FIELD_PREFIX))), store.root)
    if typed:
        rows = with_original_types(rows, *typed)
    if corrected:
        _record_corrections(store, corrected)
    try:
        return rows, draft_for_triage(store, source, settings)
    except NoPhotosError as error:
        excluded = one_row_per_photo(error.files.lazy()).with_columns(label=pl.lit(""), from_test_source=False)
        return rows, DatasetDraft(excluded, "", Grouping(""), [])


def _record_corrections(store: Store, source: Source) -> None:
    catalog, scanned = store.catalog, store.scan(input_rows(source).drop_nulls("path"))
    with catalog.writing:
        catalog.record_labels("person", read_corrections(scanned, source.location, catalog))


def _record_verdicts(store: Store, verdicts: pl.LazyFrame) -> None:
    """Store the verdicts as model labels, unless the last run stored the same ones and no label is newer."""
    from curbside.catalog.content_order import content_ranges

    catalog, labels, done = store.catalog, verdicts_as_labels(verdicts), 0
    total, checksum = (
        labels.with_row_index().select(pl.len(), pl.struct(pl.all()).hash().bitwise_xor()).collect().row(0)
    )
    # Comparing with the catalog's labels would also find no change, but takes ten seconds for a million photos.
    marker = store.cache / "recorded-verdicts"
    if marker.is_file() and marker.read_text() == fingerprint(total, checksum, catalog.partial_reads.last_label_id()):
        return
    for batch in content_ranges(labels, store.root):
        catalog.record_labels("model", batch)
        store.progress.advance("Recording verdicts", done := done + len(batch), total)
    with atomic_write(marker) as draft:
        draft.write_text(fingerprint(total, checksum, catalog.partial_reads.last_label_id()))


def _split_usable(store: Store, draft: DatasetDraft, verdicts: pl.LazyFrame, settings: Settings) -> pl.LazyFrame:
    """Return the usable photos with their verdicts and their split, which the workspace remembers."""
    judged = attach_columns(draft.files.filter(IS_USED), verdicts.select("usable", "view", *BOX_COLUMNS))
    scheme, usable = split_scheme_id(draft, settings), replace(draft, files=judged.filter("usable"))
    with store.catalog.writing:
        photos = split_without_required_labels(usable, store.catalog.placements(scheme), settings, store.cache)
        store.catalog.record_placements(scheme, photos.filter(NEEDS_SPLIT))
    return photos

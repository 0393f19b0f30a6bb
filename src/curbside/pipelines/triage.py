"""The `triage` command."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from curbside.datasets.build import (
    DatasetDraft,
    draft_without_required_labels,
    split_scheme_id,
    split_without_required_labels,
)
from curbside.datasets.split import NEEDS_SPLIT
from curbside.errors import SettingsError, SourceError, WorkspaceError
from curbside.inference.triage_network import triage_network
from curbside.listings.box_files import write_boxes
from curbside.listings.corrections import read_corrections
from curbside.listings.pack import write_pack
from curbside.listings.thumbnail_cache import load_thumbnails
from curbside.listings.triage_scan import infer_scanned_photos, scan_and_infer
from curbside.listings.verdicts import (
    NO_VERDICTS,
    TriageOptions,
    decide_verdicts,
    verdicts_as_labels,
    verdicts_as_table,
)
from curbside.models.backbone import Backbone
from curbside.models.hub import download_model
from curbside.pipelines.store import PathLike, Store
from curbside.report.gallery import INDEX_FILE_NAME, MAX_SHOWN, gallery_sections, write_gallery
from curbside.results import Triaged
from curbside.settings import Settings
from curbside.sources.combine import merge_sources
from curbside.sources.duplicates import with_duplicate_ids
from curbside.sources.photo_table import IS_USED, NoPhotosError, Source, require_photos
from curbside.sources.read import SourceLike, merge_file_arguments
from curbside.storage import absolute_path, atomic_write, escape_for_spreadsheets

# Above this many photos the gallery shows under a tenth. Decoding those again costs less than a thumbnail of each.
_MAX_PHOTOS_WITH_THUMBNAILS = 10 * MAX_SHOWN


@dataclass(frozen=True)
class TriageFiles:
    """The optional outputs of triage: a file or folder of boxes, and a zip of crops."""

    boxes: Path | None
    pack: Path | None
    pack_size: int | None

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


def read_triage_options(
    store: Store,
    reject: Sequence[str],
    reject_like: Sequence[PathLike],
    boxes: PathLike | None = None,
    detector: str | None = None,
) -> TriageOptions:
    """Collect the user's rejection rules and source of boxes, scanning the example photos of `reject_like`."""
    if boxes and not absolute_path(boxes).exists():
        raise SourceError(f"--boxes: {boxes} doesn't exist.")
    examples = {}
    for source in [reject_like] if isinstance(reject_like, str | os.PathLike) else reject_like:
        examples[absolute_path(source).stem] = photos = store.scan(store.read(source, Settings()).files).filter(IS_USED)
        if photos.is_empty():
            raise SourceError(f"--reject-like: no photo of {source} can be read.")
    return TriageOptions(
        [reject] if isinstance(reject, str) else reject, examples, absolute_path(boxes) if boxes else None, detector
    )


def triage(
    store: Store,
    sources: Sequence[SourceLike],
    corrections: "SourceLike | None",
    settings: Settings,
    options: TriageOptions,
    files: TriageFiles,
) -> Triaged:
    """Add the sources, or take all added ones; give each photo a verdict; and write the table, gallery and `files`."""
    added = [store.record_source(store.read(source, settings)) for source in merge_file_arguments(sources)]
    source = merge_sources(added or store.added_sources())
    if corrections is not None:
        _record_corrections(store, corrections)
    try:
        draft, verdicts = scan_and_judge(store, source, settings, options, _MAX_PHOTOS_WITH_THUMBNAILS)
    except NoPhotosError as error:
        return _write_report(store, error.files, NO_VERDICTS)  # The table still says why each file failed.
    store.catalog.record_labels("model", verdicts_as_labels(verdicts))
    triaged = _write_report(store, draft.files, verdicts)
    if files.boxes:
        write_boxes(files.boxes, verdicts)
    if files.pack:
        if not verdicts["usable"].any():
            raise SourceError(f"No photo is usable, so there is nothing to pack. See {triaged.gallery}")
        scheme, usable = split_scheme_id(draft, settings), replace(draft, files=verdicts.filter("usable"))
        with store.catalog.writing:
            photos = split_without_required_labels(usable, store.catalog.placements(scheme), settings)
            store.catalog.record_placements(scheme, photos.filter(NEEDS_SPLIT))
        write_pack(photos, files.pack, files.pack_size, store.progress)
    return triaged


def scan_and_judge(
    store: Store, source: Source, settings: Settings, options: TriageOptions, max_thumbnails: int = 0
) -> tuple[DatasetDraft, pl.DataFrame]:
    """Return the scanned source, and its readable photos with their verdicts.

    The gallery's thumbnails are cached in the same pass if there are no more than `max_thumbnails` photos.
    """
    draft = draft_without_required_labels(source, settings)
    # Models are downloaded first, so that an offline machine is reported before a long scan.
    if options.reject or options.reject_like:
        download_model(settings.backbone_name, "--backbone", store.progress)
    if options.detector:
        download_model(options.detector, "--detector", store.progress)
    files = with_duplicate_ids(store.scan(draft.files, scan_and_infer(triage_network(), store.cache, max_thumbnails)))
    require_photos(files)
    if max_thumbnails:
        infer_scanned_photos(files.filter(IS_USED), triage_network(), store.cache, store.progress, max_thumbnails)
    backbone, corrections = (
        Backbone.from_settings(settings, store.cache, store.progress),
        store.catalog.labels("person"),
    )
    verdicts = decide_verdicts(files, draft.grouping, corrections, options, backbone, store.feature_cache)
    return replace(draft, files=files), verdicts


def _record_corrections(store: Store, table: SourceLike) -> None:
    source, catalog = store.read(table, Settings()), store.catalog
    scanned = store.scan(source.files)
    with catalog.writing:
        catalog.record_labels("person", read_corrections(scanned, source.location, catalog.history()))


def _write_report(store: Store, files: pl.DataFrame, verdicts: pl.DataFrame) -> Triaged:
    """Write `triage.csv`, with a row for each verdict and each failed file, and the gallery beside it."""
    rows = verdicts_as_table(verdicts)
    table = pl.concat([rows, files.filter(status="failed").select("path", "url", error="reason")], how="diagonal")
    sections = gallery_sections(verdicts.with_columns(rows["duplicate_of"]))
    shown = [section.shown for section in sections]
    thumbnails = load_thumbnails(pl.concat(shown), store.cache, store.progress) if shown else {}
    with store.catalog.writing:
        folder = store.root / "reports" / store.unused_name("triage")
        csv = folder / "triage.csv"
        with atomic_write(folder) as draft:
            draft.mkdir()
            escape_for_spreadsheets(table).write_csv(draft / csv.name, float_precision=4)
            write_gallery(sections, thumbnails, table, draft, csv, store.root)
    return Triaged(table, csv, folder / INDEX_FILE_NAME)

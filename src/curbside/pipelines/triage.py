"""Triage and the thumbnail filter."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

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
from curbside.listings import thumbnails, verdicts
from curbside.listings.box_files import write_boxes
from curbside.listings.corrections import read_corrections
from curbside.listings.pack import write_pack
from curbside.listings.thumbnail_cache import load_thumbnails
from curbside.listings.triage_scan import infer_scanned_photos, scan_and_infer
from curbside.models.backbone import Backbone
from curbside.models.hub import download_model
from curbside.pipelines.store import PathLike, Store, absolute
from curbside.report.gallery import MAX_SHOWN, PAGE, gallery_sections, write_gallery
from curbside.results import Triaged
from curbside.settings import Settings
from curbside.sources.duplicates import with_duplicate_ids
from curbside.sources.photo_table import IS_USED, NoPhotosError, Source, require_photos
from curbside.sources.read import SourceLike, as_table, photo_folder
from curbside.sources.tables import read_table
from curbside.storage import atomic_write, escape_for_spreadsheets

# Of a larger pile the gallery shows under a tenth. Decoding those photos again costs less than a thumbnail of each.
_THUMBNAILS_UP_TO = 10 * MAX_SHOWN


@dataclass(frozen=True)
class Outputs:
    boxes: Path | None
    pack: Path | None
    pack_size: int | None

    def check(self, overwrite: bool) -> None:
        """Before the work, not after it. A folder is never replaced: it may hold anything."""
        if self.pack and self.pack.suffix.lower() != ".zip":
            raise SettingsError(f"--pack {self.pack} must end in .zip.")
        if self.pack_size is not None and (self.pack_size < 16 or not self.pack):
            raise SettingsError("--pack-size goes with --pack, and is at least 16.")
        for path in filter(None, (self.boxes, self.pack)):
            if path.is_dir() and any(path.iterdir()):
                raise WorkspaceError(f"{path} is a folder with files in it. Choose a new one.")
            if path.is_file() and not overwrite:
                raise WorkspaceError(f"{path} exists. Choose another name, or add --overwrite.")


def wishes(
    store: Store,
    reject: Sequence[str],
    reject_like: Sequence[PathLike],
    boxes: PathLike | None = None,
    detector: str | None = None,
) -> verdicts.TriageOptions:
    if boxes and not absolute(boxes).exists():
        raise SourceError(f"--boxes: {boxes} doesn't exist.")
    examples = {}
    for source in [reject_like] if isinstance(reject_like, str | os.PathLike) else reject_like:
        examples[absolute(source).stem] = photos = store.scan(store.read(source, Settings()).files).filter(IS_USED)
        if photos.is_empty():
            raise SourceError(f"--reject-like: no photo of {source} can be read.")
    return verdicts.TriageOptions(
        [reject] if isinstance(reject, str) else reject, examples, absolute(boxes) if boxes else None, detector
    )


def record_corrections(store: Store, table: SourceLike) -> None:
    found, catalog = store.read(table, Settings()), store.catalog
    scanned = store.scan(found.files)
    with catalog.writing:
        labels = read_corrections(scanned, found.location, catalog.history())
        catalog.record_labels("person", labels)


def triage(
    store: Store, source: Source, settings: Settings, wishes: verdicts.TriageOptions, outputs: Outputs
) -> Triaged:
    try:
        draft, judged = _judged(store, source, settings, wishes, _THUMBNAILS_UP_TO)
    except NoPhotosError as error:
        return _published(store, error.files, verdicts.NO_VERDICTS)  # each file or URL still gets its status
    store.catalog.record_labels("model", verdicts.verdicts_as_labels(judged))
    triaged = _published(store, draft.files, judged)
    if outputs.boxes:
        write_boxes(outputs.boxes, judged)
    if outputs.pack:
        if not judged["usable"].any():
            raise SourceError(f"No photo is usable, so there is nothing to pack. See {triaged.gallery}")
        scheme = split_scheme_id(draft, settings)
        with store.catalog.writing:
            photos = split_without_required_labels(
                replace(draft, files=judged.filter("usable")), store.catalog.placements(scheme), settings
            )
            store.catalog.record_placements(scheme, photos.filter(NEEDS_SPLIT))
        write_pack(photos, outputs.pack, outputs.pack_size, store.progress)
    return triaged


def _published(store: Store, files: pl.DataFrame, judged: pl.DataFrame) -> Triaged:
    failed = files.filter(status="failed")
    rows = verdicts.verdicts_as_table(judged)
    table = pl.concat([rows, failed.select("path", "url", error="reason")], how="diagonal")
    sections = gallery_sections(judged.with_columns(rows["duplicate_of"]))
    shown = [section.shown for section in sections]
    pictures = load_thumbnails(pl.concat(shown), store.cache, store.progress) if shown else {}
    with store.catalog.writing:
        folder = store.root / "reports" / store.unused_name("triage")
        csv = folder / "triage.csv"
        with atomic_write(folder) as pages:
            pages.mkdir()
            escape_for_spreadsheets(table).write_csv(pages / csv.name, float_precision=4)
            write_gallery(sections, pictures, table, pages, csv, store.root)
    return Triaged(table, csv, folder / PAGE)


def with_thumbnails(store: Store, listings: Any, settings: Settings, wishes: verdicts.TriageOptions) -> Any:
    """The table as it was given, with two more columns."""
    file = absolute(listings) if isinstance(listings, str | os.PathLike) else None
    table = read_table(file) if file else as_table(listings)
    origin, folder = str(file or "the DataFrame"), photo_folder(settings, file.parent if file else Path.cwd())
    table = table.drop(thumbnails.SHOWS_CAR, thumbnails.BEST, strict=False)
    parts = [
        store.downloaded(Source(origin, files), settings)
        for files in thumbnails.thumbnail_sources(table, origin, folder, settings)
    ]
    _, judged = _judged(store, store.merge_sources(parts[::-1]), settings, wishes)
    answers = thumbnails.thumbnail_columns(table, [part.files for part in parts], judged)
    if file:
        return (pl.read_parquet(file, glob=False) if file.suffix.lower() == ".parquet" else table).with_columns(answers)
    if isinstance(listings, pl.DataFrame):
        return listings.with_columns(answers)
    return listings.assign(**{column.name: column.to_list() for column in answers})


def _judged(
    store: Store, source: Source, settings: Settings, wishes: verdicts.TriageOptions, thumbnails_up_to: int = 0
) -> tuple[DatasetDraft, pl.DataFrame]:
    draft = draft_without_required_labels(source, settings)
    if wishes.reject or wishes.reject_like:
        download_model(settings.backbone_name, "--backbone", store.progress)
    if wishes.detector:
        download_model(wishes.detector, "--detector", store.progress)
    files = with_duplicate_ids(store.scan(draft.files, scan_and_infer(triage_network(), store.cache, thumbnails_up_to)))
    require_photos(files)
    if thumbnails_up_to:
        infer_scanned_photos(files.filter(IS_USED), triage_network(), store.cache, store.progress, thumbnails_up_to)
    backbone = Backbone.of(settings, store.cache, store.progress)
    judged = verdicts.decide_verdicts(
        files, draft.grouping, store.catalog.labels("person"), wishes, backbone, store.feature_cache
    )
    return replace(draft, files=files), judged

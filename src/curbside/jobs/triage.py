"""Triage and the thumbnail filter."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from curbside.datasets.build import Draft, loose_draft, scheme_of, split_loosely
from curbside.datasets.split import DEALT
from curbside.errors import SettingsError, SourceError, WorkspaceError
from curbside.ingest.copies import with_copies
from curbside.ingest.read import SourceLike, as_table, photo_folder
from curbside.ingest.source import USED, NoPhotosError, Source, require_photos
from curbside.ingest.tables import read_table
from curbside.jobs.store import PathLike, Store, absolute
from curbside.models.backbone import Backbone
from curbside.models.hub import fetch
from curbside.report.gallery import MAX_SHOWN, PAGE, gallery_sections, write_gallery
from curbside.results import Triaged
from curbside.settings import Settings
from curbside.storage import for_spreadsheets, staged
from curbside.triage import judge, thumbnails
from curbside.triage.box_files import write_boxes
from curbside.triage.corrections import corrections_in
from curbside.triage.network import shipped_network
from curbside.triage.pack import write_pack
from curbside.triage.survey import survey_scanned, surveying
from curbside.triage.thumbnail_cache import thumbnails_of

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
) -> judge.Wishes:
    if boxes and not absolute(boxes).exists():
        raise SourceError(f"--boxes: {boxes} doesn't exist.")
    examples = {}
    for source in [reject_like] if isinstance(reject_like, str | os.PathLike) else reject_like:
        examples[absolute(source).stem] = photos = store.scan(store.read(source, Settings()).files).filter(USED)
        if photos.is_empty():
            raise SourceError(f"--reject-like: no photo of {source} can be read.")
    return judge.Wishes(
        [reject] if isinstance(reject, str) else reject, examples, absolute(boxes) if boxes else None, detector
    )


def record_corrections(store: Store, table: SourceLike) -> None:
    found, catalog = store.read(table, Settings()), store.catalog
    scanned = store.scan(found.files)
    with catalog.writing:
        labels = corrections_in(scanned, found.location, catalog.history())
        catalog.record_labels("person", labels)


def triage(store: Store, source: Source, settings: Settings, wishes: judge.Wishes, outputs: Outputs) -> Triaged:
    try:
        draft, judged = _judged(store, source, settings, wishes, _THUMBNAILS_UP_TO)
    except NoPhotosError as error:
        return _published(store, error.files, judge.NO_VERDICTS)  # each file or URL still gets its status
    store.catalog.record_labels("model", judge.as_labels(judged))
    triaged = _published(store, draft.files, judged)
    if outputs.boxes:
        write_boxes(outputs.boxes, judged)
    if outputs.pack:
        if not judged["usable"].any():
            raise SourceError(f"No photo is usable, so there is nothing to pack. See {triaged.gallery}")
        scheme = scheme_of(draft, settings)
        with store.catalog.writing:
            photos = split_loosely(
                replace(draft, files=judged.filter("usable")), store.catalog.placements(scheme), settings
            )
            store.catalog.record_placements(scheme, photos.filter(DEALT))
        write_pack(photos, outputs.pack, outputs.pack_size, store.progress)
    return triaged


def _published(store: Store, files: pl.DataFrame, judged: pl.DataFrame) -> Triaged:
    failed = files.filter(status="failed")
    verdicts = judge.as_table(judged)
    table = pl.concat([verdicts, failed.select("path", "url", error="reason")], how="diagonal")
    sections = gallery_sections(judged.with_columns(verdicts["duplicate_of"]))
    shown = [section.shown for section in sections]
    pictures = thumbnails_of(pl.concat(shown), store.cache, store.progress) if shown else {}
    with store.catalog.writing:
        folder = store.root / "reports" / store.free_name("triage")
        csv = folder / "triage.csv"
        with staged(folder) as pages:
            pages.mkdir()
            for_spreadsheets(table).write_csv(pages / csv.name, float_precision=4)
            write_gallery(sections, pictures, table, pages, csv, store.root)
    return Triaged(table, csv, folder / PAGE)


def with_thumbnails(store: Store, listings: Any, settings: Settings, wishes: judge.Wishes) -> Any:
    """The table as it was given, with two more columns."""
    file = absolute(listings) if isinstance(listings, str | os.PathLike) else None
    table = read_table(file) if file else as_table(listings)
    origin, folder = str(file or "the DataFrame"), photo_folder(settings, file.parent if file else Path.cwd())
    table = table.drop(thumbnails.SHOWS_CAR, thumbnails.BEST, strict=False)
    parts = [
        store.downloaded(Source(origin, files), settings)
        for files in thumbnails.files_in(table, origin, folder, settings)
    ]
    _, judged = _judged(store, store.together(parts[::-1]), settings, wishes)
    answers = thumbnails.thumbnail_answers(table, [part.files for part in parts], judged)
    if file:
        return (pl.read_parquet(file, glob=False) if file.suffix.lower() == ".parquet" else table).with_columns(answers)
    if isinstance(listings, pl.DataFrame):
        return listings.with_columns(answers)
    return listings.assign(**{column.name: column.to_list() for column in answers})


def _judged(
    store: Store, source: Source, settings: Settings, wishes: judge.Wishes, thumbnails_up_to: int = 0
) -> tuple[Draft, pl.DataFrame]:
    draft = loose_draft(source, settings)
    if wishes.reject or wishes.reject_like:
        fetch(settings.backbone_name, "--backbone", store.progress)
    if wishes.detector:
        fetch(wishes.detector, "--detector", store.progress)
    files = with_copies(store.scan(draft.files, surveying(shipped_network(), store.cache, thumbnails_up_to)))
    require_photos(files)
    if thumbnails_up_to:
        survey_scanned(files.filter(USED), shipped_network(), store.cache, store.progress, thumbnails_up_to)
    backbone = Backbone.of(settings, store.cache, store.progress)
    judged = judge.judge(
        files, draft.grouping, store.catalog.labels("person"), wishes, backbone, store.cache, store.progress
    )
    return replace(draft, files=files), judged

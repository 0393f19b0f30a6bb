"""The `triage` command."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from curbside.datasets.build import split_scheme_id, split_without_required_labels
from curbside.datasets.draft import DatasetDraft, draft_without_required_labels
from curbside.datasets.labels import apply_where
from curbside.datasets.split import NEEDS_SPLIT
from curbside.errors import SettingsError, SourceError, WorkspaceError
from curbside.inference.input_rows import input_columns, input_rows, one_row_per_photo, users_table, with_original_types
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
from curbside.outputs import Edits
from curbside.pipelines.seen_photos import SeenPhotos
from curbside.pipelines.store import PathLike, Store
from curbside.pipelines.table_output import TableOutput, write_csv
from curbside.report.gallery import INDEX_FILE_NAME, MAX_SHOWN, gallery_sections, write_gallery
from curbside.results import Triaged
from curbside.settings import Settings
from curbside.sources.combine import merge_sources
from curbside.sources.duplicates import with_duplicate_ids
from curbside.sources.photo_table import (
    IS_USED,
    NoPhotosError,
    Source,
    concat_photo_tables,
    field_names,
    require_photos,
)
from curbside.sources.read import SourceLike, merge_file_arguments
from curbside.storage import absolute_path, atomic_write

# Above this many photos the gallery shows under a tenth. Decoding those again costs less than a thumbnail of each.
_MAX_PHOTOS_WITH_THUMBNAILS = 10 * MAX_SHOWN
_DECIMALS = 4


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
    given = merge_file_arguments(sources)
    added = [store.record_source(store.read(source, settings)) for source in given]
    source = merge_sources(added or store.added_sources())
    listed = added if any(users_table(source) is not None for source in added) else [source]
    rows = concat_photo_tables(*map(input_rows, listed)).collect()
    corrected = None if corrections is None else store.read(corrections, Settings())
    if corrected and not added and "usable_confidence" in field_names(corrected.files):
        # The workspace doesn't store a table's paths as typed, or its rows with no photo, but triage's output has them.
        kept = with_original_types(input_rows(corrected), corrected, corrections).collect()
        others = rows.join(kept, on="path", how="anti", maintain_order="left")
        rows = concat_photo_tables(input_rows(corrected).collect(), others) if len(others) else kept
    rows = apply_where(rows, settings, skip_missing_fields=True).filter(pl.col("status") != "skipped")
    if len(added) == 1:
        rows = with_original_types(rows, added[0], given[0])
    seen = SeenPhotos(store, rows, "triage", triage_network().id) if only_new else None
    if corrected:
        _record_corrections(store, corrected)
    draft = None
    try:
        draft, verdicts = scan_and_judge(store, source, settings, options, _MAX_PHOTOS_WITH_THUMBNAILS)
        scanned = draft.files.collect()
    except NoPhotosError as error:
        verdicts, scanned = NO_VERDICTS, error.files  # The table still says why each file failed.
    else:
        store.catalog.record_labels("model", verdicts_as_labels(verdicts))
    triaged = _write_report(store, rows, scanned, verdicts, seen.is_new if seen else pl.lit(True))
    if files.table:
        files.table.write(triaged.table, _DECIMALS)
    if seen:
        seen.record(verdicts)
    if draft and files.boxes:
        write_boxes(files.boxes, verdicts)
    if draft and files.pack:
        if not verdicts["usable"].any():
            raise SourceError(f"No photo is usable, so there is nothing to pack. See {triaged.gallery}")
        scheme, usable = split_scheme_id(draft, settings), replace(draft, files=verdicts.filter("usable").lazy())
        with store.catalog.writing:
            photos = split_without_required_labels(usable, store.catalog.placements(scheme).collect(), settings)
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
    draft = replace(draft, files=one_row_per_photo(draft.files.collect()).lazy())
    # Models are downloaded first, so that an offline machine is reported before a long scan.
    if options.reject or options.reject_like:
        download_model(settings.backbone_name, "--backbone", store.progress)
    if options.detector:
        download_model(options.detector, "--detector", store.progress)
    files = with_duplicate_ids(
        store.scan(
            draft.files.collect(), scan_and_infer(triage_network(store.device), store.cache, max_thumbnails)
        ).collect()
    )
    require_photos(files)
    if max_thumbnails:
        infer_scanned_photos(
            files.filter(IS_USED), triage_network(store.device), store.cache, store.progress, max_thumbnails
        )
    backbone, corrections = (
        Backbone.from_settings(settings, store.cache, store.progress),
        store.catalog.labels("person"),
    )
    verdicts = decide_verdicts(files, draft.grouping, corrections, options, backbone, store.feature_cache)
    return replace(draft, files=files.lazy()), verdicts


def _record_corrections(store: Store, source: Source) -> None:
    catalog = store.catalog
    scanned = store.scan(input_rows(source).drop_nulls("path")).collect()
    with catalog.writing:
        catalog.record_labels("person", read_corrections(scanned, source.location, catalog.history()))


def _write_report(
    store: Store, rows: pl.DataFrame, files: pl.DataFrame, verdicts: pl.DataFrame, is_wanted: pl.Expr
) -> Triaged:
    """Write `triage.csv`, with the verdict or error for each of the wanted `input_rows`, and the gallery beside it."""
    judged = verdicts_as_table(verdicts)
    failed = files.filter(status="failed").select("path", "url", error="reason")
    by_photo = pl.concat([judged, failed], how="diagonal").filter(is_wanted).unique("path", maintain_order=True)
    has_no_photo = pl.col("path").is_null()
    rows = rows.filter(is_wanted, has_no_photo | pl.col("path").is_in(by_photo["path"].implode()))
    table = rows.select("path").join(by_photo, on="path", how="left", maintain_order="left")
    table = table.with_columns(error=pl.when(has_no_photo).then(rows["reason"]).otherwise("error"))
    table = table.hstack(rows.select(input_columns(rows, "triage", table.columns)).get_columns())
    sections = gallery_sections(verdicts.with_columns(judged["duplicate_of"]).filter(is_wanted))
    shown = [section.shown for section in sections]
    thumbnails = load_thumbnails(pl.concat(shown), store.cache, store.progress) if shown else {}
    with store.catalog.writing:
        folder = store.root / "reports" / store.unused_name("triage")
        csv = folder / "triage.csv"
        with atomic_write(folder) as draft:
            draft.mkdir()
            with (draft / csv.name).open("wb") as stream:
                next(write_csv([table], stream, _DECIMALS))
            write_gallery(sections, thumbnails, by_photo, draft, csv, store.root)
    return Triaged(table, csv, folder / INDEX_FILE_NAME)

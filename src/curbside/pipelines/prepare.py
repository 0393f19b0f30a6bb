"""The first step of training: from a source, or from a saved model, to a labelled and split dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from curbside.datasets.build import find_related_photos, split_dataset, split_scheme_id
from curbside.datasets.dataset import CHANGED, Dataset
from curbside.datasets.draft import DatasetDraft
from curbside.datasets.model_labels import IS_TRAINING_ONLY
from curbside.datasets.split import NEEDS_SPLIT
from curbside.datasets.unlabelled import with_unlabelled
from curbside.errors import DatasetError, SettingsError
from curbside.inference.triage_network import triage_network
from curbside.listings.mirror_check import with_safe_mirror_map
from curbside.listings.training_filter import is_about_usability, is_triage_task, store_corrections
from curbside.listings.triage_scan import scan_and_infer
from curbside.mirroring import describe_mirror_map
from curbside.models.hub import download_model
from curbside.names import match_field
from curbside.out_of_core.queries import collect_column, count_rows, has_rows
from curbside.pipelines.draft import label_sources, read_sources
from curbside.pipelines.fit import PreparedJob, fit_to_training_split
from curbside.pipelines.saved_datasets import load_dataset, rescan_dataset
from curbside.pipelines.store import SavedModel, Store
from curbside.settings import DATASET_SETTINGS, Settings
from curbside.sources.photo_table import IS_USED
from curbside.sources.read import SourceLike
from curbside.training.job import TrainingJob
from curbside.training.recipe import surely_needs_backbone

# With more photos than this, scanning takes long enough that a failed download should be reported before it.
_MAX_PHOTOS_SCANNED_BEFORE_DOWNLOAD = 200


def prepare_source_or_model(
    store: Store, source: Any, test: "SourceLike | None", preset: str | Path | None, options: Mapping[str, Any]
) -> PreparedJob:
    """Prepare a source's dataset or, if `source` names a saved model, reopen the dataset that it was trained on."""
    if not store.is_model(source):
        settings = Settings.load(preset, **options)
        return prepare_dataset(store, [source], test, None, settings)
    if test is not None or preset:
        raise SettingsError(f"{source} is a model, which has its own test set and preset.")
    return reopen_dataset(store, store.open_model(source), options)


def prepare_dataset(
    store: Store,
    sources: Sequence[SourceLike],
    test: "SourceLike | None",
    pseudo: "SourceLike | None",
    settings: Settings,
    download_backbone: bool = False,
) -> PreparedJob:
    """Label, scan and split the photos. Only then fit triage and pseudo-labels, to the training split alone.

    With no `sources`, all added sources are taken.
    """
    source = read_sources(store, sources, settings)
    unlabelled = None if pseudo is None else store.read_beside(pseudo, source, replace(settings, label=None), False)
    draft = label_sources(store, source, test, settings)
    photos = draft.files.filter(IS_USED)
    is_large = count_rows(photos) > _MAX_PHOTOS_SCANNED_BEFORE_DOWNLOAD
    if download_backbone and is_large and surely_needs_backbone(photos, settings):
        download_model(settings.backbone_name, "--backbone", store.progress)

    if draft.learns_from_boxes and settings.triage:
        store.progress.note("The boxes say where the objects are, so triage removes and crops nothing.")
        settings = replace(settings, triage=False)
    triage = bool(settings.triage or has_rows(draft.files.filter("cropped"))) and not draft.learns_from_boxes
    inspector = scan_and_infer(triage_network(store.device), store.cache) if triage else None
    draft = replace(draft, files=store.scan(draft.files, inspector))
    del source, photos  # The scanned table is on disk, so this frees the only copy of the listing in memory.
    dataset = _split(store, find_related_photos(draft, store.cache, store.progress), settings)
    if unlabelled:
        dataset = with_unlabelled(dataset, store.scan(unlabelled.files), settings, store.cache)
    if triage:
        dataset = store_corrections(dataset, store.catalog.labels("person"))
    if triage and is_about_usability(dataset, store.feature_cache):
        note = "The label is about usability itself, so triage removes and crops nothing."
        dataset, triage = replace(dataset, notes=[*dataset.notes, note]), False

    name = "model" if dataset.label == "folder" else dataset.label
    prepared = fit_to_training_split(TrainingJob(dataset, settings, store.cache, store.progress), triage, name)
    for note in (*dataset.notes[len(draft.notes) :], prepared.job.dataset.summary()):
        store.progress.note(note)
    if triage:
        settings = with_safe_mirror_map(prepared.job.dataset, settings, store.progress)
    if mirroring := describe_mirror_map(dataset.classes, settings.mirror_map(dataset.classes)):
        store.progress.note(mirroring)
    return prepared.with_job(settings=settings)


def reopen_dataset(store: Store, saved: SavedModel, options: Mapping[str, Any]) -> PreparedJob:
    """Prepare to train again on a saved model's dataset, with its settings changed by `options`."""
    if fixed := [name for name in options if match_field(name, DATASET_SETTINGS)]:
        raise SettingsError(f"{fixed[0]} would change the dataset, which is that of {saved.name}. Use `run` for that.")
    model, dataset = saved.model, rescan_dataset(store, load_dataset(store, saved))
    if len(changed := collect_column(dataset.files.filter(reason=CHANGED).head(1), "path")):
        raise DatasetError(
            f"{changed[0]} has moved or changed since {saved.name} was trained. `add` its new place, or `run` again."
        )
    locator = replace(model.locator, crops=True) if model.locator and model.triages else None
    settings = Settings().changed(model.about["settings"] | {"device": "auto"})  # 0.1.0 stored the device.
    if model.about["method"] == "scratch":  # Its stored settings may name a backbone that it didn't use.
        settings = replace(settings, backbone=None)
    return PreparedJob(
        TrainingJob(dataset, settings.changed(options), store.cache, store.progress), locator, saved.name
    )


def _split(store: Store, draft: DatasetDraft, settings: Settings) -> Dataset:
    """Split the photos. A photo stays in the split to which an earlier run assigned it."""
    scheme, catalog = split_scheme_id(draft, settings), store.catalog
    triage_task = is_triage_task(draft.label, draft.class_sizes()) and not draft.learns_from_boxes
    with catalog.writing:
        dataset = split_dataset(draft, catalog.placements(scheme), settings, triage_task)
        catalog.record_placements(scheme, dataset.photos().filter(NEEDS_SPLIT, ~IS_TRAINING_ONLY))
    return dataset

"""Planning, training and scoring."""

import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from curbside.datasets.build import DatasetDraft, draft_dataset, find_draft_duplicates, split_dataset, split_scheme_id
from curbside.datasets.dataset import CHANGED, Dataset
from curbside.datasets.labels import label_field
from curbside.datasets.model_labels import CORRECTED, IS_TRAINING_ONLY
from curbside.datasets.split import NEEDS_SPLIT
from curbside.datasets.unlabelled import with_unlabelled
from curbside.errors import DatasetError, SettingsError
from curbside.evaluation.outcome import RunEvaluation
from curbside.evaluation.scoring import dataset_of_unseen_photos, evaluate_test, stored_test_split
from curbside.inference.triage_network import triage_network
from curbside.labelling.label_store import with_task_labels
from curbside.labelling.tasks import stored_tasks
from curbside.listings.corrections import edited_in_csv
from curbside.listings.mirror_check import with_safe_mirror_map
from curbside.listings.training_filter import is_about_usability, is_triage_task, with_corrections
from curbside.listings.triage_scan import scan_and_infer
from curbside.mirroring import describe_mirror_map
from curbside.models.hub import download_model
from curbside.models.model import Locator, Model
from curbside.models.saved_model import load_model, save_model
from curbside.models.triage_classes import TASKS
from curbside.names import match_field
from curbside.parallel import process_rank
from curbside.pipelines.cross_validation import train_and_score
from curbside.pipelines.store import Store
from curbside.pipelines.training_side import fit_to_training_side
from curbside.report.run_report import PAGE, write_report
from curbside.results import Plan, Result
from curbside.settings import DATASET_SETTINGS, Settings
from curbside.sources.photo_table import IS_USED, Source, set_label_source
from curbside.sources.read import SourceLike, read_source
from curbside.sources.second_source import read_second_source
from curbside.storage import atomic_write
from curbside.training.background_probe import score_background
from curbside.training.job import TrainingJob
from curbside.training.recipe import surely_needs_backbone

_QUICKLY_READ = 200  # photos


def plan(store: Store, source: SourceLike, test: "SourceLike | None", settings: Settings) -> Plan:
    from curbside.training.estimate import estimate_cost

    with tempfile.TemporaryDirectory() as scratch:
        own = read_source(source, settings, Path(scratch))
        held = None if test is None else read_second_source(test, own, settings, Path(scratch), is_test=True)
        draft = _announced(store, draft_dataset(own, held, settings))
        sizes = draft.class_sizes()
        costs = estimate_cost(draft.files.filter(IS_USED), list(sizes), settings)
    return Plan(draft.files.select("path", "status", "reason", "label"), sizes, draft.named_groups(), costs)


@dataclass(frozen=True)
class PreparedDataset:
    """A dataset that several models can be trained on."""

    dataset: Dataset
    locator: Locator | None  # triage's, if it made the dataset
    settings: Settings


def train(
    store: Store,
    source: Source,
    test: "SourceLike | None",
    pseudo: "SourceLike | None",
    settings: Settings,
    name: str | None,
    overwrite: bool,
) -> Result:
    frozen = prepare(store, source, test, pseudo, settings, to_train=True)
    work = TrainingJob(frozen.dataset, frozen.settings, store.cache, store.progress)
    return publish(store, train_and_score(work, frozen.locator), name, overwrite)


def prepare(
    store: Store,
    source: Source,
    test: "SourceLike | None",
    pseudo: "SourceLike | None",
    settings: Settings,
    to_train: bool = False,
) -> PreparedDataset:
    """Label and split the photos, and only then fit what comes before the model, to the training side."""
    unlabelled = (
        None
        if pseudo is None
        else store.read_second_source(pseudo, source, replace(settings, label=None), is_test=False)
    )
    held = None if test is None else store.read_second_source(test, source, settings, is_test=True)
    held = held and _with_stored_labels(store, held, settings)
    draft = _announced(store, draft_dataset(_with_stored_labels(store, source, settings), held, settings))
    if (
        to_train
        and len(photos := draft.files.filter(IS_USED)) > _QUICKLY_READ
        and surely_needs_backbone(photos, settings)
    ):
        download_model(
            settings.backbone_name, "--backbone", store.progress
        )  # if offline, say so before reading every photo
    triage = bool(settings.triage or draft.files["cropped"].any())
    dataset = _split(store, draft, settings, triage)
    if unlabelled:
        dataset = with_unlabelled(dataset, store.scan(unlabelled.files), settings)
    if triage:
        dataset = with_corrections(dataset, store.catalog.labels("person"))
    if triage and is_about_usability(dataset, store.feature_cache):
        note = "The label is about usability itself, so triage removes and crops nothing."
        dataset, triage = replace(dataset, notes=[*dataset.notes, note]), False
    work, locator = fit_to_training_side(TrainingJob(dataset, settings, store.cache, store.progress), triage)
    for note in (*dataset.notes[len(draft.notes) :], work.dataset.summary()):
        store.progress.note(note)
    if triage:
        settings = with_safe_mirror_map(work.dataset, settings, store.progress)
    if mirroring := describe_mirror_map(dataset.classes, settings.mirror_map(dataset.classes)):
        store.progress.note(mirroring)
    return PreparedDataset(work.dataset, locator, settings)


def _split(store: Store, draft: DatasetDraft, settings: Settings, triage: bool) -> Dataset:
    """Read the photos and split them, keeping each where earlier runs placed it."""
    inspector = scan_and_infer(triage_network(), store.cache) if triage else None
    compared = find_draft_duplicates(draft, store.scan(draft.files, inspector))
    scheme, catalog = split_scheme_id(compared, settings), store.catalog
    triage_task = is_triage_task(draft.label, draft.class_sizes())
    with catalog.writing:
        dataset = split_dataset(compared, catalog.placements(scheme), settings, triage_task)
        catalog.record_placements(scheme, dataset.photos().filter(NEEDS_SPLIT, ~IS_TRAINING_ONLY))
    return dataset


def dataset_of(store: Store, folder: Path, model: Model) -> Dataset:
    for workspace in (folder.parent.parent, store.root):
        if dataset := Dataset.load(workspace, model.about["dataset"]):
            return replace(dataset, files=store.relocate_moved_files(dataset.files))
    raise DatasetError(
        f"{folder} isn't in the workspace that trained it, which has its photos and split. Give that with -w."
    )


def reopened(store: Store, folder: Path, options: Mapping[str, Any]) -> PreparedDataset:
    """A saved model's dataset, and its settings with these changes."""
    model = load_model(folder)
    dataset = dataset_of(store, folder, model)
    if fixed := [name for name in options if match_field(name, DATASET_SETTINGS)]:
        raise SettingsError(f"{fixed[0]} would change the dataset, which is that of {folder.name}. Use `run` for that.")
    dataset = dataset.rescan(store.scan)
    if len(changed := dataset.files.filter(reason=CHANGED)):
        raise DatasetError(
            f"{changed['path'][0]} has moved or changed since {folder.name} was trained. "
            "`add` its new place, or `run` again."
        )
    locator = replace(model.locator, crops=True) if model.locator and model.triages else None
    settings = Settings().changed(model.about["settings"])
    if model.about["method"] == "scratch":  # Its stored settings may name a backbone that it didn't use.
        settings = replace(settings, backbone=None)
    return PreparedDataset(dataset, locator, settings.changed(options))


def publish(
    store: Store, outcome: RunEvaluation, name: str | None, overwrite: bool = False, stem: str | None = None
) -> Result:
    """Store a model, its dataset and its report: as `name`, or else as `stem` or the label, numbered if need be."""
    label = outcome.dataset.label
    if process_rank():  # under `torchrun`, the first process stores for all
        folders = store.root / "models" / (name or ""), store.root / "reports"
        return Result(*folders, outcome.test.scores, outcome.cross_validated, [], outcome.summary)
    with store.catalog.writing:
        store.check_name(name, overwrite)
        name = name or store.unused_name(
            re.sub(r"[^\w.=-]+", "-", stem or ("model" if label == "folder" else label))[:90]
        )
        model = replace(outcome.model, about={**outcome.model.about, "dataset": outcome.dataset.save(store.root)})
        result = _report(store, outcome, name, store.root / "models" / name)
        # Last, because a model's folder is what says that the run finished and its name is taken.
        with atomic_write(result.model) as folder:
            save_model(model, folder)
    return result


def scored_photos(store: Store, folder: Path, model: Model, source: "SourceLike | None", settings: Settings) -> Dataset:
    """The labelled photos of a source that a model can fairly be scored on, or its own test split."""
    if source is None:
        return stored_test_split(folder, dataset_of(store, folder, model), store.scan)
    found = store.read(source, replace(settings, label=settings.label or model.label))
    return dataset_of_unseen_photos(model, store.scan(found.files), list(found.notes), settings)


def evaluate(store: Store, folder: Path, source: "SourceLike | None", settings: Settings) -> Result:
    model = load_model(folder)
    dataset = scored_photos(store, folder, model, source, settings)
    outcome = RunEvaluation(
        model, dataset, settings, evaluate_test(model, dataset, store.feature_cache), score_background(dataset)
    )
    with store.catalog.writing:
        return _report(store, outcome, store.unused_name(f"{folder.name}-evaluation"), folder)


def _with_stored_labels(store: Store, source: Source, settings: Settings) -> Source:
    """Fill in the label from the workspace, if it is a task that has labels or renamed classes there."""
    tasks = stored_tasks(store.catalog)
    if (name := match_field(settings.label or label_field(source.files, None), tasks)) is None:
        return source
    history = pl.concat(store.catalog.history(task=task) for task in (TASKS if name in TASKS else [name])).sort("id")
    if history.is_empty() and not tasks[name].renamed:
        return source
    labelled = with_task_labels(source, scanned := store.scan_quietly(source.files), tasks[name], history)
    is_correction = scanned["content"].is_in(edited_in_csv(history.filter(task=name)).implode())
    return replace(labelled, files=set_label_source(labelled.files, pl.lit(is_correction), CORRECTED))


def _announced(store: Store, draft: DatasetDraft) -> DatasetDraft:
    for note in (*draft.notes, *draft.choices()):
        store.progress.note(note)
    return draft


def _report(store: Store, outcome: RunEvaluation, name: str, model: Path) -> Result:
    folder = store.root / "reports" / name
    with store.outputs.writing(folder) as draft:
        write_report(outcome, name, draft)
    return Result(model, folder / PAGE, outcome.test.scores, outcome.cross_validated, outcome.findings, outcome.summary)

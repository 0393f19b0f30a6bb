"""Planning, training and scoring."""

import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from curbside.datasets.build import Draft, draft_dataset, freeze, scheme_of, with_pictures_compared
from curbside.datasets.dataset import CHANGED, Dataset
from curbside.datasets.labels import label_field
from curbside.datasets.model_labels import CORRECTED, IS_TRAINING_ONLY
from curbside.datasets.split import DEALT
from curbside.errors import DatasetError, SettingsError
from curbside.evaluation.outcome import Outcome, train_and_score
from curbside.evaluation.scoring import evaluate_test, own_test_photos, unseen_photos
from curbside.evaluation.teaching import with_unlabelled
from curbside.evaluation.training_side import fit_to_training_side
from curbside.ingest.read import SourceLike, read_source
from curbside.ingest.second_source import read_second_source
from curbside.ingest.source import USED, Source, with_source_where
from curbside.jobs.store import Store
from curbside.labelling.label_store import with_task
from curbside.labelling.tasks import stored_tasks
from curbside.mirroring import describe_mirror_map
from curbside.models.folder import load_model, save_model
from curbside.models.hub import fetch
from curbside.models.model import Locator, Model
from curbside.names import match_field
from curbside.report.write import PAGE, write_report
from curbside.results import Plan, Result
from curbside.settings import OF_THE_DATASET, Settings
from curbside.shards import rank
from curbside.storage import staged
from curbside.training.recipe import surely_needs_backbone
from curbside.training.result import Work
from curbside.triage.corrections import edited_in_csv
from curbside.triage.gate import is_about_usability, is_triage_task, with_corrections
from curbside.triage.network import shipped_network
from curbside.triage.sides import with_safe_mirror_map
from curbside.triage.survey import surveying
from curbside.triage.vocabulary import TASKS

_QUICKLY_READ = 200  # photos


def plan(store: Store, source: SourceLike, test: "SourceLike | None", settings: Settings) -> Plan:
    from curbside.training.estimate import estimate

    with tempfile.TemporaryDirectory() as scratch:
        own = read_source(source, settings, Path(scratch))
        held = None if test is None else read_second_source(test, own, settings, Path(scratch), is_test=True)
        draft = _announced(store, draft_dataset(own, held, settings))
        sizes = draft.class_sizes()
        costs = estimate(draft.files.filter(USED), list(sizes), settings)
    return Plan(draft.files.select("path", "status", "reason", "label"), sizes, draft.named_groups(), costs)


@dataclass(frozen=True)
class Frozen:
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
    work = Work(frozen.dataset, frozen.settings, store.cache, store.progress)
    return publish(store, train_and_score(work, frozen.locator), name, overwrite)


def prepare(
    store: Store,
    source: Source,
    test: "SourceLike | None",
    pseudo: "SourceLike | None",
    settings: Settings,
    to_train: bool = False,
) -> Frozen:
    """Label and split the photos, and only then fit what comes before the model, to the training side."""
    unlabelled = (
        None if pseudo is None else store.read_beside(pseudo, source, replace(settings, label=None), is_test=False)
    )
    held = None if test is None else store.read_beside(test, source, settings, is_test=True)
    held = held and _with_stored_labels(store, held, settings)
    draft = _announced(store, draft_dataset(_with_stored_labels(store, source, settings), held, settings))
    if to_train and len(photos := draft.files.filter(USED)) > _QUICKLY_READ and surely_needs_backbone(photos, settings):
        fetch(settings.backbone_name, "--backbone", store.progress)  # if offline, say so before reading every photo
    triage = bool(settings.triage or draft.files["cropped"].any())
    dataset = _split(store, draft, settings, triage)
    if unlabelled:
        dataset = with_unlabelled(dataset, store.scan(unlabelled.files), settings)
    if triage:
        dataset = with_corrections(dataset, store.catalog.labels("person"))
    if triage and is_about_usability(dataset, store.cache, store.progress):
        note = "The label is about usability itself, so triage removes and crops nothing."
        dataset, triage = replace(dataset, notes=[*dataset.notes, note]), False
    work, locator = fit_to_training_side(Work(dataset, settings, store.cache, store.progress), triage)
    for note in (*dataset.notes[len(draft.notes) :], work.dataset.summary()):
        store.progress.note(note)
    if triage:
        settings = with_safe_mirror_map(work.dataset, settings, store.progress)
    if mirroring := describe_mirror_map(dataset.classes, settings.mirrored_classes(dataset.classes)):
        store.progress.note(mirroring)
    return Frozen(work.dataset, locator, settings)


def _split(store: Store, draft: Draft, settings: Settings, triage: bool) -> Dataset:
    """Read the photos and split them, keeping each where earlier runs placed it."""
    inspector = surveying(shipped_network(), store.cache) if triage else None
    compared = with_pictures_compared(draft, store.scan(draft.files, inspector))
    scheme, catalog = scheme_of(compared, settings), store.catalog
    triage_task = is_triage_task(draft.label, draft.class_sizes())
    with catalog.writing:
        dataset = freeze(compared, catalog.placements(scheme), settings, triage_task)
        catalog.record_placements(scheme, dataset.photos().filter(DEALT, ~IS_TRAINING_ONLY))
    return dataset


def dataset_of(store: Store, folder: Path, model: Model) -> Dataset:
    for workspace in (folder.parent.parent, store.root):
        if dataset := Dataset.load(workspace, model.about["dataset"]):
            return replace(dataset, files=store.followed(dataset.files))
    raise DatasetError(
        f"{folder} isn't in the workspace that trained it, which has its photos and split. Give that with -w."
    )


def reopened(store: Store, folder: Path, options: Mapping[str, Any]) -> Frozen:
    """A saved model's dataset, and its settings with these changes."""
    model = load_model(folder)
    dataset = dataset_of(store, folder, model)
    if fixed := [name for name in options if match_field(name, OF_THE_DATASET)]:
        raise SettingsError(f"{fixed[0]} would change the dataset, which is that of {folder.name}. Use `run` for that.")
    dataset = dataset.rescanned(store.scan)
    if len(changed := dataset.files.filter(reason=CHANGED)):
        raise DatasetError(
            f"{changed['path'][0]} has moved or changed since {folder.name} was trained. "
            "`add` its new place, or `run` again."
        )
    locator = replace(model.locator, crops=True) if model.locator and model.triages else None
    settings = Settings().changed(model.about["settings"])
    if model.about["method"] == "scratch":  # Its stored settings may name a backbone that it didn't use.
        settings = replace(settings, backbone=None)
    return Frozen(dataset, locator, settings.changed(options))


def publish(
    store: Store, outcome: Outcome, name: str | None, overwrite: bool = False, stem: str | None = None
) -> Result:
    """Store a model, its dataset and its report: as `name`, or else as `stem` or the label, numbered if need be."""
    label = outcome.dataset.label
    if rank():  # under `torchrun`, the first process stores for all
        folders = store.root / "models" / (name or ""), store.root / "reports"
        return Result(*folders, outcome.test.scores, outcome.cross_validated, [], outcome.summary)
    with store.catalog.writing:
        store.check_name(name, overwrite)
        name = name or store.free_name(
            re.sub(r"[^\w.=-]+", "-", stem or ("model" if label == "folder" else label))[:90]
        )
        model = replace(outcome.model, about={**outcome.model.about, "dataset": outcome.dataset.save(store.root)})
        result = _report(store, outcome, name, store.root / "models" / name)
        # Last, because a model's folder is what says that the run finished and its name is taken.
        with staged(result.model) as folder:
            save_model(model, folder)
    return result


def scored_photos(store: Store, folder: Path, model: Model, source: "SourceLike | None", settings: Settings) -> Dataset:
    """The labelled photos of a source that a model can fairly be scored on, or its own test split."""
    if source is None:
        return own_test_photos(folder, dataset_of(store, folder, model), store.scan)
    found = store.read(source, replace(settings, label=settings.label or model.label))
    return unseen_photos(model, store.scan(found.files), list(found.notes), settings)


def evaluate(store: Store, folder: Path, source: "SourceLike | None", settings: Settings) -> Result:
    model = load_model(folder)
    dataset = scored_photos(store, folder, model, source, settings)
    outcome = Outcome(model, dataset, settings, evaluate_test(model, dataset, store.cache, store.progress))
    with store.catalog.writing:
        return _report(store, outcome, store.free_name(f"{folder.name}-evaluation"), folder)


def _with_stored_labels(store: Store, source: Source, settings: Settings) -> Source:
    """Fill in the label from the workspace, if it is a task that has labels or renamed classes there."""
    tasks = stored_tasks(store.catalog)
    if (name := match_field(settings.label or label_field(source.files, None), tasks)) is None:
        return source
    history = pl.concat(store.catalog.history(task=task) for task in (TASKS if name in TASKS else [name])).sort("id")
    if history.is_empty() and not tasks[name].renamed:
        return source
    labelled = with_task(source, scanned := store.scan_quietly(source.files), tasks[name], history)
    is_correction = scanned["content"].is_in(edited_in_csv(history.filter(task=name)).implode())
    return replace(labelled, files=with_source_where(labelled.files, pl.lit(is_correction), CORRECTED))


def _announced(store: Store, draft: Draft) -> Draft:
    for note in (*draft.notes, *draft.choices()):
        store.progress.note(note)
    return draft


def _report(store: Store, outcome: Outcome, name: str, model: Path) -> Result:
    folder = store.root / "reports" / name
    with store.outputs.writing(folder) as draft:
        write_report(outcome, name, draft)
    return Result(model, folder / PAGE, outcome.test.scores, outcome.cross_validated, outcome.findings, outcome.summary)

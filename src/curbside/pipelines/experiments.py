"""Experiments on a frozen dataset: previews, comparisons, ensembles and distillation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import polars as pl

from curbside.datasets.unlabelled import with_unlabelled
from curbside.errors import DatasetError, ModelError, SettingsError, WorkspaceError
from curbside.evaluation.comparison import ComparedModel, comparison_table
from curbside.evaluation.exclusions import count_unscored_photos
from curbside.evaluation.outcome import RunEvaluation, ensemble_size_curve
from curbside.evaluation.scoring import Evaluation, evaluate_test, stored_test_split
from curbside.formatting import pluralise
from curbside.inference.predictor import Predictor
from curbside.listings.training_filter import triage_labels
from curbside.models.saved_model import load_model
from curbside.names import match_field
from curbside.pipelines.cross_validation import train_and_score
from curbside.pipelines.store import Store
from curbside.pipelines.train import PreparedDataset, dataset_of, publish, reopened
from curbside.report.experiments import comparison_page, comparison_summary
from curbside.results import Comparison, Previewed, Result
from curbside.settings import DATASET_SETTINGS, Settings
from curbside.sources.read import SourceLike
from curbside.storage import escape_for_spreadsheets, is_occupied
from curbside.summary import describe_score_basis
from curbside.training.background_probe import score_background
from curbside.training.ensembles import ensemble_models, with_ood_thresholds, with_test_time_augmentation
from curbside.training.job import TrainingJob
from curbside.training.pseudo_labels import with_pseudo_labels, with_soft_targets
from curbside.training.recipe import choose_method

Variants = dict[str, dict[str, Any]]

CNN, VIT = "timm/resnet50.a1_in1k", "google/vit-base-patch16-224"  # both know ImageNet's classes and no words
SMALL_BACKBONE = "timm/mobilenetv3_large_100.ra_in1k"
MAX_VARIANTS = 100


def preview(store: Store, frozen: PreparedDataset, target: Path | None) -> Previewed:
    from curbside.report.samples import samples_page, write_samples

    if target and is_occupied(target):
        raise WorkspaceError(f"{target} exists. Give a new folder, or a new .csv file.")
    dataset = frozen.dataset.with_balancing_plan(frozen.settings)
    dataset.save(store.root)
    if target:
        write_samples(dataset, target, store.progress)
    report = store.write_report("preview", {"report.html": samples_page(dataset, frozen.settings)})
    return Previewed(report, dataset.plan.cells if dataset.plan else None)


def variants_of(frozen: PreparedDataset, sweep: Mapping[str, Sequence[Any]], study: str | None) -> Variants:
    """Every combination of the sweep's values, crossed with a study's two sides."""
    studies: dict[str | None, Variants] = {
        None: {"": {}},
        "crop": {"cropped": {"crop": "box"}, "uncropped": {"crop": "off"}},
        "architecture": {
            name: {"backbone": own, "method": "backbone", "network": None, "image_size": None}
            for name, own in (("CNN", CNN), ("ViT", VIT))
        },
        "views": {"one model": {"per_view": False}, "one per view": {"per_view": True}},
    }
    if study not in studies:
        raise SettingsError(f"There is no study {study!r}. There are: crop, architecture, views.")
    if study == "views" and not frozen.locator:
        raise SettingsError("The views study routes each photo by triage's view. Use --triage, or --preset cars.")
    if fixed := [name for name in sweep if match_field(name, DATASET_SETTINGS)]:
        raise SettingsError(f"A sweep runs on one dataset, and {fixed[0]} would change it.")
    axes = [{f"{name}={value}": {name: value} for value in values} for name, values in sweep.items()]
    variants = {}
    for parts in product(*(axis.items() for axis in (studies[study], *axes))):
        variants[" ".join(name for name, _ in parts).strip()] = {
            key: value for _, own in parts for key, value in own.items()
        }
        if len(variants) > MAX_VARIANTS:
            raise SettingsError(f"That sweep has over {MAX_VARIANTS} models.")
    return variants


def trained_entries(store: Store, frozen: PreparedDataset, stem: str, variants: Variants) -> list[ComparedModel]:
    chosen = {name: frozen.settings.changed(changes) for name, changes in variants.items()}  # any mistake comes first
    entries = []
    for number, (name, settings) in enumerate(chosen.items(), 1):
        store.progress.note(f"Model {number} of {len(chosen)}: {name}")
        outcome = train_and_score(TrainingJob(frozen.dataset, settings, store.cache, store.progress), frozen.locator)
        folder = publish(store, outcome, None, stem=f"{stem}-{name}").model
        entries.append(ComparedModel(folder.name, folder, outcome.model, outcome.dataset, outcome.test))
    return entries


def saved_entry(store: Store, folder: Path) -> ComparedModel:
    model = load_model(folder)
    dataset = dataset_of(store, folder, model)
    test = evaluate_test(model, stored_test_split(folder, dataset, store.scan), store.feature_cache)
    return ComparedModel(folder.name, folder, model, dataset, test)


def compare(store: Store, entries: Sequence[ComparedModel], study: str | None) -> Comparison:
    if len(entries) < 2:
        raise SettingsError("Give two models or more, or one with --sweep or --study.")
    matrices: dict[str, Evaluation] = (
        {entry.name: entry.test for entry in entries} if study and len(entries) == 2 else {}
    )
    if study == "crop" and len(entries) == 2:
        locator = entries[0].model.locator
        if entries[0].dataset.photos("test").is_empty():
            raise DatasetError("The crop study needs a test set. Leave out --folds.")
        matrices = {
            f"Trained {learned}, given {given}": evaluate_test(
                replace(entry.model, locator=own), entry.dataset, store.feature_cache
            )
            for entry, learned in zip(entries, ("cropped", "uncropped"), strict=True)
            for own, given in ((locator, "cropped"), (None, "uncropped"))
        }
    table = comparison_table(entries)
    first = entries[0]
    left_out = count_unscored_photos(first.dataset, first.dataset.photos("test").is_empty())
    basis = describe_score_basis(first.test.scores.measure, left_out)
    if first.model.triages and (unusable := len(first.test.photos.filter(~pl.col("usable")))):
        basis += f" It includes {pluralise(unusable, 'unusable photo')}, which the first figure of a run's report leaves out."
    page = comparison_page(entries, table, study, basis, matrices)
    report = store.write_report(
        "comparison", {"report.html": page, "comparison.csv": escape_for_spreadsheets(table).write_csv()}
    )
    cases = {name: own.scores for name, own in matrices.items()} if study == "crop" else {}
    return Comparison(table, " ".join(comparison_summary(entries, table, study, basis)), cases, report)


def ensemble(
    store: Store, folders: Sequence[Path], combine: str, tta: bool, name: str | None, overwrite: bool
) -> Result:
    if len(folders) < 2 and not (folders and tta):
        raise SettingsError("Give two models or more, or one with --tta.")
    models, frozen = list(map(load_model, folders)), reopened(store, folders[0], {"combine": combine})
    dataset = frozen.dataset
    for folder, model in zip(folders[1:], models[1:], strict=True):
        if not dataset_of(store, folder, model).has_same_split_as(dataset):
            raise ModelError(
                f"An ensemble's models must share one dataset, but {folders[0].name} and {folder.name} have different "
                "photos, labels or splits. `compare --sweep` makes models that share one."
            )
    model = ensemble_models(models, combine)
    if dataset.photos("test").is_empty():
        raise DatasetError(f"{folders[0]} was cross-validated, and has no test split. Use `run --members` instead.")
    if tta:
        model = replace(
            model, members=with_test_time_augmentation(model.members, frozen.settings.mirror_map(model.classes))
        )
    # One that has learned its validation photos can't be asked about them again, and keeps its earlier answers.
    refitted = any(own.about["refitted"] for own in models)
    if tta and model.held_out and not refitted:
        model = with_ood_thresholds(model, Predictor(model, store.feature_cache).predict(dataset.validation()).output)
    names = ", ".join(folder.name for folder in folders)
    description = f"The {combine} of {names}{', each photo in several framings' if tta else ''}."
    seconds = sum(own.about["seconds"] for own in models)
    model = replace(model, about={**model.about, "description": description, "seconds": seconds, "refitted": refitted})
    test = evaluate_test(model, dataset, store.feature_cache)
    outcome = RunEvaluation(
        model,
        dataset,
        frozen.settings,
        test,
        score_background(dataset),
        by_members=ensemble_size_curve(model, test, store.feature_cache),
    )
    return publish(store, outcome, name, overwrite, "ensemble")


def distil(
    store: Store,
    folder: Path,
    pseudo: "SourceLike | None",
    options: Mapping[str, Any],
    name: str | None,
    overwrite: bool,
) -> Result:
    teacher, frozen = load_model(folder), reopened(store, folder, options)
    if frozen.settings.folds:
        raise SettingsError(
            f"{folder.name} was cross-validated, and its last fit saw every fold. Train it without --folds."
        )
    # The student keeps what describes the task, and none of what made the teacher large.
    kept = (*DATASET_SETTINGS, "prompt", "crop", "mirror_keeps", "mirror_swaps", "names", "balance", "seed")
    settings = Settings(**{key: getattr(frozen.settings, key) for key in kept}).changed(options)
    photos = frozen.dataset.photos("train", "validation")
    if choose_method(photos, len(photos), settings) == "backbone":
        settings = replace(settings, backbone=settings.backbone or SMALL_BACKBONE, unfreeze=settings.unfreeze or "all")
    work = TrainingJob(frozen.dataset, settings, store.cache, store.progress)
    if pseudo is not None:
        dataset = with_unlabelled(frozen.dataset, store.scan(store.read(pseudo, Settings()).files), settings)
        settings = replace(settings, pseudo_above=options.get("pseudo_above", 0))
        work = with_pseudo_labels(
            replace(work, dataset=dataset, settings=settings), frozen.locator, triage_labels, teacher
        )
    outcome = train_and_score(with_soft_targets(work, teacher), frozen.locator)
    about = {**outcome.model.about, "description": f"{outcome.model.about['description']} Taught by {folder.name}."}
    return publish(
        store, replace(outcome, model=replace(outcome.model, about=about)), name, overwrite, f"{folder.name}-small"
    )

"""The `compare` command."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from curbside.errors import DatasetError, SettingsError
from curbside.evaluation.comparison import ComparedModel, comparison_table
from curbside.evaluation.exclusions import count_unscored_photos
from curbside.evaluation.scoring import Evaluation, evaluate_test
from curbside.formatting import pluralise
from curbside.names import match_field
from curbside.out_of_core.queries import has_rows
from curbside.pipelines.fit import PreparedJob, train_and_score
from curbside.pipelines.publish import publish
from curbside.pipelines.saved_datasets import load_dataset, load_test_set
from curbside.pipelines.store import PathLike, Store
from curbside.report.comparison_page import comparison_summary, render_comparison_page
from curbside.results import Comparison
from curbside.settings import DATASET_SETTINGS, Settings
from curbside.sources.objects import sample_noun
from curbside.storage import escape_for_spreadsheets
from curbside.summary import describe_score_basis

# The settings that each model of a comparison changes, by the model's name.
Variants = dict[str, dict[str, Any]]

# Both were pretrained on ImageNet's classes and read no text, so they differ only in their architecture.
CNN, VIT = "timm/resnet50.a1_in1k", "google/vit-base-patch16-224"
MAX_VARIANTS = 100


def compare_saved_models(store: Store, names: Sequence[PathLike]) -> Comparison:
    """Score saved models on their test split, and compare them."""
    return report_comparison(store, [score_saved_model(store, name) for name in names], None)


def compare_variants(
    store: Store, prepared: PreparedJob, sweep: Mapping[str, Sequence[Any]], study: str | None
) -> Comparison:
    """Train a model for each combination of the sweep's values and the study's variants, and compare them."""
    if study == "views" and not prepared.locator:
        raise SettingsError("The views study routes each photo by triage's view. Use --triage, or --preset cars.")
    if study == "crop" and prepared.job.dataset.learns_from_boxes:
        raise SettingsError("The crop study needs one subject in each photo, and this dataset's samples are boxes.")
    return report_comparison(store, train_variants(store, prepared, _expand_variants(sweep, study)), study)


def score_saved_model(store: Store, name: PathLike) -> ComparedModel:
    """Load a model and score it on its own test split."""
    saved = store.open_model(name)
    test = evaluate_test(saved.model, load_test_set(store, saved, None, Settings()), store.feature_cache)
    return ComparedModel(saved.name, saved.folder, saved.model, load_dataset(store, saved), test)


def train_variants(store: Store, prepared: PreparedJob, variants: Variants) -> list[ComparedModel]:
    """Train, score and save one model for each variant. All their settings are validated before the first starts."""
    all_settings = {name: prepared.job.settings.changed(changes) for name, changes in variants.items()}
    models = []
    for number, (name, settings) in enumerate(all_settings.items(), 1):
        store.progress.note(f"Model {number} of {len(variants)}: {name}")
        run = train_and_score(prepared.with_job(settings=settings))
        folder = publish(store, run, f"{prepared.name}-{name}").model
        models.append(ComparedModel(folder.name, folder, run.model, run.dataset, run.test))
    return models


def report_comparison(store: Store, models: Sequence[ComparedModel], study: str | None) -> Comparison:
    """Rank scored models, test their differences, and write the report."""
    if len(models) < 2:
        raise SettingsError("Give two models or more, or one with --sweep or --study.")
    cases: dict[str, Evaluation] = {}
    if study and len(models) == 2:
        cases = _score_crop_cases(store, models) if study == "crop" else {model.name: model.test for model in models}
    table, first = comparison_table(models), models[0]
    unscored = count_unscored_photos(first.dataset, not has_rows(first.dataset.photos("test")))
    basis = describe_score_basis(first.test.scores.measure, unscored, sample_noun(first.test.photos))
    if first.model.triages and (unusable := len(first.test.photos.filter(~pl.col("usable")))):
        basis += f" It includes {pluralise(unusable, 'unusable photo')}, "
        basis += "which the first figure of a run's report leaves out."
    files = {
        "report.html": render_comparison_page(models, table, study, basis, cases),
        "comparison.csv": escape_for_spreadsheets(table).write_csv(),
    }
    crop_scores = {name: case.scores for name, case in cases.items()} if study == "crop" else {}
    summary = " ".join(comparison_summary(models, table, study, basis))
    return Comparison(table, summary, crop_scores, store.write_report("comparison", files))


def _expand_variants(sweep: Mapping[str, Sequence[Any]], study: str | None) -> Variants:
    """Return the Cartesian product of a study's variants and each of the sweep's settings."""
    pretrained = {"method": "backbone", "network": None, "image_size": None}
    studies: dict[str | None, Variants] = {
        None: {"": {}},
        "crop": {"cropped": {"crop": "box"}, "uncropped": {"crop": "off"}},
        "architecture": {"CNN": pretrained | {"backbone": CNN}, "ViT": pretrained | {"backbone": VIT}},
        "views": {"one model": {"per_view": False}, "one per view": {"per_view": True}},
    }
    if study not in studies:
        raise SettingsError(f"There is no study {study!r}. There are: crop, architecture, views.")
    variants = studies[study]
    for setting, values in sweep.items():
        if match_field(setting, DATASET_SETTINGS):
            raise SettingsError(f"A sweep runs on one dataset, and {setting} would change it.")
        if len(variants) * len(values) > MAX_VARIANTS:
            raise SettingsError(f"That sweep has over {MAX_VARIANTS} models.")
        variants = {
            f"{name} {setting}={value}".strip(): changes | {setting: value}
            for name, changes in variants.items()
            for value in values
        }
    return variants


def _score_crop_cases(store: Store, models: Sequence[ComparedModel]) -> dict[str, Evaluation]:
    """Score the cropped and the uncropped model on both cropped and uncropped photos."""
    if not has_rows(models[0].dataset.photos("test")):
        raise DatasetError("The crop study needs a test set. Leave out --folds.")
    locators = {"cropped": models[0].model.locator, "uncropped": None}
    return {
        f"Trained {trained_on}, given {given}": evaluate_test(
            replace(compared.model, locator=locator), compared.dataset, store.feature_cache
        )
        for compared, trained_on in zip(models, locators, strict=True)
        for given, locator in locators.items()
    }

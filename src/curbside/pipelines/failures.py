"""Where a model will fail, and why: robustness, the bias experiment and explanations."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.datasets.labels import FILTERED_OUT, apply_where, parse_condition
from curbside.datasets.model_labels import IS_TRAINING_ONLY
from curbside.datasets.split import assign_splits
from curbside.errors import DatasetError, SettingsError
from curbside.evaluation.exclusions import count_unscored_photos
from curbside.evaluation.explanation import heat_map, nearest_training_photos
from curbside.evaluation.robustness import Robustness, sample_test_photos, score_under_corruption
from curbside.evaluation.scoring import evaluate_test
from curbside.images.corruptions import CORRUPTIONS, TRAINING_CORRUPTIONS
from curbside.images.framing import crop_keeping_aspect, crop_to_square
from curbside.images.kernels import parse_kernel
from curbside.inference.feature_cache import crop_boxes
from curbside.inference.predictor import Predictor
from curbside.models.activations import kernels_and_feature_maps
from curbside.models.model import Model
from curbside.models.saved_model import load_model
from curbside.pipelines.experiments import trained_entries
from curbside.pipelines.store import Store
from curbside.pipelines.train import PreparedDataset, dataset_of
from curbside.pipelines.training_side import fit_to_training_side, resplit
from curbside.report.bias import (
    HELD_OUT_CORRUPTIONS,
    BiasExperiment,
    SliceScores,
    bias_page,
    bias_summary,
    corruption_rows,
    slice_rows,
)
from curbside.report.explanation import ExplainedPhoto, explanation_page
from curbside.report.robustness import robustness_findings, robustness_page, robustness_summary
from curbside.results import Bias, Corrupted, Explained
from curbside.settings import Settings
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, Source, field_column, require_photos
from curbside.training.job import TrainingJob

MAX_EXPLAINED = 12
_EXPLAINED_SIDE = 320


def robustness(store: Store, name: str, model: Model, dataset: Dataset, sample: int | None, seed: int) -> Corrupted:
    found = _measured(store, model, dataset, sample, seed)
    findings = list(robustness_findings(found))
    figures = {
        "clean": found.clean.value,
        "corruptions": found.accuracy,
        "n": found.clean.n,
        "measure": found.measure,
        "left_out": found.left_out,
        "clean_interval": [found.clean.low, found.clean.high],
        "mean_error": {
            "all": found.mean_error(CORRUPTIONS),
            "trained_on_if_robust": found.mean_error(TRAINING_CORRUPTIONS),
            "never_trained_on": found.mean_error(HELD_OUT_CORRUPTIONS),
        },
        "confidence": {kind: own.tolist() for kind, own in found.confidence.items()},
        "findings": [asdict(finding) for finding in findings],
    }
    files = {
        "report.html": robustness_page(name, found, model.display_names),
        "robustness.json": json.dumps(figures, indent=2),
    }
    summary = " ".join(robustness_summary(name, found))
    return Corrupted(found.clean, found.accuracy, summary, findings, store.write_report(f"{name}-robustness", files))


def bias(store: Store, frozen: PreparedDataset, stem: str, on: str | None, sample: int | None) -> Bias:
    """Train without and with corruption, on all the photos or on one slice, and score both on the rest."""
    if frozen.settings.folds:
        raise SettingsError("The bias experiment needs a test set. Leave out --folds.")
    others = None
    if on:
        dataset, others = _slice_alone(frozen.dataset, on, frozen.settings)
        work, locator = fit_to_training_side(
            TrainingJob(dataset, frozen.settings, store.cache, store.progress), bool(frozen.locator)
        )
        frozen = PreparedDataset(work.dataset, locator, frozen.settings)
    dataset = frozen.dataset
    variants = {"plain": {"robust": False}, "robust": {"robust": True}}
    entries = trained_entries(store, frozen, stem, variants)
    other_slices = []
    for (value,), photos in others.partition_by("slice", as_dict=True).items() if others is not None else ():
        scored = replace(dataset, files=photos.with_columns(split=pl.lit("test")))
        plain, robust = (evaluate_test(entry.model, scored, store.feature_cache).scores for entry in entries)
        other_slices.append(SliceScores(value, plain, robust))
    corrupted = {
        name: _measured(store, entry.model, dataset, sample, frozen.settings.seed)
        for name, entry in zip(variants, entries, strict=True)
    }
    if on:  # The photos outside the slice are scored in rows of their own, and so aren't left out.
        left_out = {
            reason: n for reason, n in count_unscored_photos(dataset).items() if reason != f"{FILTERED_OUT} {on}"
        }
        corrupted = {name: replace(found, left_out=left_out) for name, found in corrupted.items()}
    learned = SliceScores(on or "clean", entries[0].test.scores, entries[1].test.scores)
    experiment = BiasExperiment(learned, other_slices, corrupted)
    return Bias(
        pl.DataFrame([*slice_rows(experiment), *corruption_rows(experiment)], ["Test photos", *variants], orient="row"),
        " ".join(bias_summary(experiment)),
        entries[0].folder,
        entries[1].folder,
        store.write_report("bias", {"report.html": bias_page(experiment)}),
    )


def explain(store: Store, folder: Path, source: Source, kernel: str) -> Explained:
    model, weights, files = load_model(folder), parse_kernel(kernel), source.files.filter(IS_USED)
    if len(files) > MAX_EXPLAINED:
        store.progress.note(f"Explaining {MAX_EXPLAINED} of {len(files):,} photos, evenly spread.")
        files = files[np.linspace(0, len(files) - 1, MAX_EXPLAINED).astype(int)]
    require_photos(files := store.scan(files) if len(files) else source.files)
    answer = Predictor(model, store.feature_cache).predict(files.filter(IS_USED))
    photos = answer.photos
    try:
        train = dataset_of(store, folder, model).photos("train")
        neighbours: list[pl.DataFrame | None] = [*nearest_training_photos(model, photos, train, store.feature_cache)]
    except DatasetError:  # the workspace or its photos are elsewhere
        neighbours = [None] * len(photos)
    guesses, crops, cases = answer.probabilities.argmax(1), crop_boxes(photos), []
    side = min(_EXPLAINED_SIDE, 2 * max(member.network.side for member in model.members))
    for at, photo in enumerate(photos.iter_rows(named=True)):
        crop = np.asarray(crop_keeping_aspect(photo["path"], (photo["width"], photo["height"]), crops[at], side))
        answered_as = (
            model.display_names[guesses[at]],
            float(answer.probabilities[at].max()),
            photo["out_of_distribution"],
        )
        heat = heat_map(model, crop, photo.get("view"), guesses[at])
        cases.append(ExplainedPhoto(photo["path"], *answered_as, crop, heat, neighbours[at]))
        store.progress.advance("Explaining", at + 1, len(photos))
    network = model.members[0].network
    names = dict(zip(model.classes, model.display_names, strict=True))
    page = explanation_page(
        folder.name,
        cases,
        names,
        *kernels_and_feature_maps(network, crop_to_square(cases[0].path, network.side, crops[0])),
        weights,
    )
    return Explained(
        photos["path"].to_list(),
        [model.classes[guess] for guess in guesses],
        [case.heat for case in cases],
        [[] if own is None else own["path"].to_list() for own in neighbours],
        store.write_report(f"{folder.name}-explained", {"report.html": page}),
    )


def _measured(store: Store, model: Model, dataset: Dataset, sample: int | None, seed: int) -> Robustness:
    if sample is not None and sample < 1:
        raise SettingsError("--sample is at least 1.")
    photos = sample_test_photos(dataset, model, sample, seed)
    found = score_under_corruption(model, photos, dataset.targets(photos), seed, store.progress)
    return replace(found, left_out=count_unscored_photos(dataset))


def _slice_alone(dataset: Dataset, condition: str, settings: Settings) -> tuple[Dataset, pl.DataFrame]:
    """The dataset without its other slices; and their photos, short of those whose group it learns from."""
    rule = Settings(where=[condition])

    def split(photos: pl.DataFrame) -> pl.DataFrame:
        photos = apply_where(photos, rule)
        if photos["given_split"].is_null().all():  # Whole sides may have gone with the other slices.
            dealt = assign_splits(
                photos.filter(IS_USED).with_columns(split=pl.lit(None, pl.String)), list(settings.shares), settings
            )
            photos = photos.drop("split").join(
                dealt.rename({"dealt": "split"}), on="unit", how="left", maintain_order="left"
            )
        return photos.with_columns(split=pl.when(IS_USED).then("split"))

    inside = resplit(dataset, split)
    inside = replace(inside, files=apply_where(inside.files, rule))
    outside = inside.files.filter(pl.col("reason").str.starts_with(FILTERED_OUT), ~IS_TRAINING_ONLY)
    others = outside.with_columns(status=pl.lit("used")).join(
        inside.photos("train", "validation"), on="unit", how="anti"
    )
    if inside.photos("train")["label"].n_unique() < 2 or inside.photos("test").is_empty() or others.is_empty():
        raise DatasetError(
            f"--on {condition} must leave two classes to learn, test photos, and groups outside it. "
            "With few groups, try --group none."
        )
    field = field_column(dataset.files, parse_condition(condition)[0], "--on")
    named = f"{field.removeprefix(FIELD_PREFIX)}=" + pl.col(field).fill_null("(none)")
    return inside, others.with_columns(slice=named).sort("slice")

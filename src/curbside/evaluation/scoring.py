"""Scoring a model on labelled photos, by the very steps that `predict` takes on plain files."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from curbside.datasets import groups, labels
from curbside.datasets.dataset import Dataset
from curbside.datasets.model_labels import NOT_SCORED, is_unscorable
from curbside.errors import DatasetError
from curbside.formatting import abbreviate_list, pluralise
from curbside.images.near_duplicates import matches_known_hashes, perceptual_hashes
from curbside.images.signature import stack_signatures
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.predictor import Predictor
from curbside.metrics import Measure, Scores, compute_scores
from curbside.models.model import Model
from curbside.settings import Settings
from curbside.sources.duplicates import with_duplicate_ids
from curbside.sources.photo_table import IS_USED, concat_photo_tables, exclude

LEARNED = "the model learned from this photo or a copy of it"
UNKNOWN_CLASS = "the model doesn't know its class"


@dataclass(frozen=True)
class Evaluation:
    photos: pl.DataFrame
    probabilities: np.ndarray
    targets: np.ndarray
    scores: Scores


def score_predictions(photos: pl.DataFrame, probabilities: np.ndarray, dataset: Dataset) -> Evaluation:
    targets = dataset.targets(photos)
    scores = compute_scores(probabilities, targets, photos["unit"].to_numpy())
    return Evaluation(photos, probabilities, targets, replace(scores, measure=measure_name(photos)))


def measure_name(photos: pl.DataFrame) -> Measure:
    """A score on these photos is an accuracy only if no model gave any of their labels."""
    return "agreement" if photos.select(is_unscorable(photos).any()).item() else "accuracy"


def evaluate_test(model: Model, dataset: Dataset, feature_cache: FeatureCache) -> Evaluation:
    predictions = Predictor(model, feature_cache).predict(dataset.photos("test"))
    return score_predictions(predictions.photos, predictions.probabilities, dataset)


def stored_test_split(folder: Path, dataset: Dataset, scan: Callable[[pl.DataFrame], pl.DataFrame]) -> Dataset:
    """The model's dataset, less the test photos that have changed or gone since."""
    if dataset.photos("test").is_empty():
        raise DatasetError(f"{folder} was cross-validated, and has no test split. Give labelled photos to score it on.")
    if (now := dataset.rescan(scan, "test")).photos("test").is_empty():
        raise DatasetError(
            f"The test photos of {folder} have moved or changed, such as {dataset.photos('test')['path'][0]}. "
            "`add` their new place."
        )
    return now


def dataset_of_unseen_photos(model: Model, scanned: pl.DataFrame, notes: list[str], settings: Settings) -> Dataset:
    """A dataset that is all test: those of the scanned photos that the model can fairly be scored on."""
    files = labels.with_known_labels(labels.apply_where(scanned, settings), model.label, settings.label, model.classes)
    unknown = files.filter(IS_USED, ~pl.col("label").is_in(model.classes))["label"].unique().sort().to_list()
    if unknown:
        notes = [
            *notes,
            f"The model doesn't know {pluralise(len(unknown), 'class')}, left out here: {abbreviate_list(unknown)}.",
        ]
    files = with_duplicate_ids(exclude(files, pl.col("label").is_in(unknown), UNKNOWN_CLASS)).with_columns(
        external=False
    )
    photos = files.filter(IS_USED)
    grouping = groups.choose_grouping(photos, settings.group)
    photos = groups.with_split_units(photos, grouping)
    seen = matches_known_hashes(perceptual_hashes(stack_signatures(photos["signature"].to_list())), model.learned)
    photos = exclude(photos, pl.lit(pl.Series(seen)), LEARNED)
    photos = exclude(
        photos,
        (pl.col("reason") == LEARNED).any().over("unit"),
        "in one group with a photo that the model learned from",
    )
    if len(photos.filter(IS_USED, ~is_unscorable(photos))):
        photos = exclude(photos, is_unscorable(photos), NOT_SCORED)
    if photos.filter(IS_USED).is_empty():
        raise DatasetError(
            f"Nothing is left to score: the model learned from these photos ({seen.sum():,} of {len(seen):,}) or "
            "from others of their groups. Give photos that it hasn't seen."
        )
    null = pl.lit(None, pl.String)
    photos = photos.with_columns(split=pl.when(IS_USED).then(pl.lit("test")), fold=null, teacher=null)
    return Dataset(
        concat_photo_tables(photos, files.filter(~IS_USED)), model.classes, model.label, grouping.description, notes
    )

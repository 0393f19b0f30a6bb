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
from curbside.features.cache import answer_of
from curbside.images.likeness import marks, recognised
from curbside.images.signature import stack
from curbside.ingest.copies import with_copies
from curbside.ingest.source import USED, complete, left_out
from curbside.metrics import Measure, Scores, score
from curbside.models.model import Answer, Model
from curbside.progress import Progress, count, some
from curbside.settings import Settings
from curbside.triage.gate import located

LEARNED = "the model learned from this photo or a copy of it"
UNKNOWN_CLASS = "the model doesn't know its class"


@dataclass(frozen=True)
class Evaluation:
    photos: pl.DataFrame
    probabilities: np.ndarray
    targets: np.ndarray
    scores: Scores


def evaluation_of(photos: pl.DataFrame, probabilities: np.ndarray, dataset: Dataset) -> Evaluation:
    targets = dataset.targets(photos)
    scores = score(probabilities, targets, photos["unit"].to_numpy())
    return Evaluation(photos, probabilities, targets, replace(scores, measure=measure_on(photos)))


def measure_on(photos: pl.DataFrame) -> Measure:
    """A score on these photos is an accuracy only if no model gave any of their labels."""
    return "agreement" if photos.select(is_unscorable(photos).any()).item() else "accuracy"


def evaluate_test(model: Model, dataset: Dataset, cache: Path, progress: Progress) -> Evaluation:
    photos, answer = answered(model, dataset.photos("test"), cache, progress)
    return evaluation_of(photos, answer.probabilities, dataset)


def answered(model: Model, photos: pl.DataFrame, cache: Path, progress: Progress) -> tuple[pl.DataFrame, Answer]:
    """The photos as the model's locator finds them, marked where they are `unfamiliar`, and its answer."""
    photos = located(photos, model.locator, cache, progress)
    answer = answer_of(model, photos, cache, progress)
    return photos.with_columns(unfamiliar=pl.Series(model.unlike_training(answer))), answer


def own_test_photos(folder: Path, dataset: Dataset, scan: Callable[[pl.DataFrame], pl.DataFrame]) -> Dataset:
    """The model's dataset, less the test photos that have changed or gone since."""
    if dataset.photos("test").is_empty():
        raise DatasetError(f"{folder} was cross-validated, and has no test split. Give labelled photos to score it on.")
    if (now := dataset.rescanned(scan, "test")).photos("test").is_empty():
        raise DatasetError(
            f"The test photos of {folder} have moved or changed, such as {dataset.photos('test')['path'][0]}. "
            "`add` their new place."
        )
    return now


def unseen_photos(model: Model, scanned: pl.DataFrame, notes: list[str], settings: Settings) -> Dataset:
    """A dataset that is all test: those of the scanned photos that the model can fairly be scored on."""
    files = labels.with_known_labels(labels.filtered(scanned, settings), model.label, settings.label, model.classes)
    unknown = files.filter(USED, ~pl.col("label").is_in(model.classes))["label"].unique().sort().to_list()
    if unknown:
        notes = [*notes, f"The model doesn't know {count(len(unknown), 'class')}, left out here: {some(unknown)}."]
    files = with_copies(left_out(files, pl.col("label").is_in(unknown), UNKNOWN_CLASS)).with_columns(external=False)
    photos = files.filter(USED)
    grouping = groups.choose_grouping(photos, settings.group)
    photos = groups.with_units(photos, grouping)
    seen = recognised(marks(stack(photos["signature"].to_list())), model.learned)
    photos = left_out(photos, pl.lit(pl.Series(seen)), LEARNED)
    photos = left_out(
        photos,
        (pl.col("reason") == LEARNED).any().over("unit"),
        "in one group with a photo that the model learned from",
    )
    if len(photos.filter(USED, ~is_unscorable(photos))):
        photos = left_out(photos, is_unscorable(photos), NOT_SCORED)
    if photos.filter(USED).is_empty():
        raise DatasetError(
            f"Nothing is left to score: the model learned from these photos ({seen.sum():,} of {len(seen):,}) or "
            "from others of their groups. Give photos that it hasn't seen."
        )
    null = pl.lit(None, pl.String)
    photos = photos.with_columns(split=pl.when(USED).then(pl.lit("test")), fold=null, teacher=null)
    return Dataset(complete(photos, files.filter(~USED)), model.classes, model.label, grouping.description, notes)

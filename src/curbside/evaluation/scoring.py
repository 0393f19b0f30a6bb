"""Scores a model on labelled photos, using the same predictor as `predict`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.datasets.model_labels import is_unscorable
from curbside.images.signature import sketch_luma, stack_signatures
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.predictor import Predictor
from curbside.metrics import Measure, Scores, score_top_classes, top_k_classes
from curbside.models.model import Model
from curbside.out_of_core.batches import AnyTable
from curbside.out_of_core.disk_rows import Rows, spill_rows
from curbside.out_of_core.positions import with_copied_text
from curbside.out_of_core.queries import has_rows
from curbside.parallel import chunked

_PHOTOS_RANKED_AT_ONCE = 10_000
# No score or report reads these columns, which would be most of the memory of a large test set.
_UNSCORED_COLUMNS = ("status", "reason", "class_folder", "subfolder", "rows", "url", "box", "crop", "unusable_reason")


@dataclass(frozen=True)
class Evaluation:
    """A model's predictions for some labelled photos, with the true classes and the scores.

    `probabilities` are [photo, class], and may be on disk. `predictions` has the index of each photo's most probable
    class, and `confidence` has its probability.
    """

    photos: pl.DataFrame
    probabilities: Rows
    predictions: np.ndarray
    confidence: np.ndarray
    targets: np.ndarray
    scores: Scores

    @property
    def correct(self) -> np.ndarray:
        """Whether each photo's prediction matches its label."""
        return np.asarray(self.predictions == self.targets)

    @property
    def groups(self) -> np.ndarray:
        """Each photo's group, with groups that share a duplicate merged. Intervals and tests resample whole groups."""
        return self.photos["split_unit"].to_numpy()


def score_predictions(photos: pl.DataFrame, probabilities: Rows, dataset: Dataset) -> Evaluation:
    """Score probabilities, as [photo, class] in the order of the dataset's classes, against the photos' labels."""
    ranked = [
        (top_k_classes(batch, 5).astype(np.int32), batch.max(1))
        for batch in chunked(probabilities, _PHOTOS_RANKED_AT_ONCE)
    ]
    top5, confidence = map(np.concatenate, zip(*ranked, strict=True))
    targets = dataset.targets(photos)
    scores = score_top_classes(top5, confidence, len(dataset.classes), targets, photos["split_unit"].to_numpy())
    scores = replace(scores, measure=measure_name(photos))
    return Evaluation(photos, probabilities, top5[:, 0].copy(), confidence, targets, scores)


def score_batches(batches: Iterable[tuple[pl.DataFrame, np.ndarray]], dataset: Dataset, scratch: Path) -> Evaluation:
    """Score batches of scanned photos with their probabilities, keeping in memory only what a report needs."""
    tables = []

    def take_probabilities() -> Iterator[np.ndarray]:
        for photos, probabilities in batches:
            kept = replace_signatures_with_brightness(photos).drop(_UNSCORED_COLUMNS, strict=False)
            tables.append(with_copied_text(kept))
            yield probabilities

    probabilities = spill_rows(take_probabilities(), scratch)
    return score_predictions(pl.concat(tables, how="diagonal_relaxed"), probabilities, dataset)


def replace_signatures_with_brightness(photos: pl.DataFrame) -> pl.DataFrame:
    """Return scanned photos with their mean `brightness`, from 0 to 255, in place of their `signature`."""
    brightness = sketch_luma(stack_signatures(photos["signature"].to_list())).mean((1, 2))
    return photos.drop("signature").with_columns(brightness=pl.Series(brightness))


def measure_name(photos: AnyTable) -> Measure:
    """Return what a score on these photos is called: "agreement" if a model gave any label, or else "accuracy"."""
    return "agreement" if has_rows(photos.lazy().filter(is_unscorable(photos))) else "accuracy"


def predict_test_split(
    model: Model, dataset: Dataset, feature_cache: FeatureCache
) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    """Yield batches of the dataset's test photos, with the columns of `Predictions`, and their probabilities."""
    for batch in Predictor(model, feature_cache).iter_predictions(dataset.photos("test")):
        yield batch.photos, batch.probabilities


def evaluate_test(model: Model, dataset: Dataset, feature_cache: FeatureCache) -> Evaluation:
    """Run the model on the dataset's test split, and score its predictions."""
    return score_batches(predict_test_split(model, dataset, feature_cache), dataset, feature_cache.folder)

"""Scores a model on labelled photos, using the same predictor as `predict`, and selects the photos to score."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from curbside.datasets import groups, labels
from curbside.datasets.dataset import Dataset
from curbside.datasets.grouping import choose_grouping
from curbside.datasets.model_labels import NOT_SCORED, is_unscorable
from curbside.datasets.objects import choose_test_samples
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
from curbside.sources.objects import exclude_unusable_boxes, has_objects
from curbside.sources.photo_table import IS_USED, concat_photo_tables, exclude

LEARNED = "the model learned from this photo or a copy of it"
_GROUPED_WITH_LEARNED = "in one group with a photo that the model learned from"
_OUTSIDE_TEST_SPLIT = "a cut-out outside the source's test split, which the model may have learned from"
_UNKNOWN_CLASS = "the model doesn't know its class"


@dataclass(frozen=True)
class Evaluation:
    """A model's probabilities for some labelled photos, as [photo, class], with the true classes and the scores."""

    photos: pl.DataFrame
    probabilities: np.ndarray
    targets: np.ndarray
    scores: Scores

    @property
    def predictions(self) -> np.ndarray:
        """The index of each photo's most probable class."""
        return np.asarray(self.probabilities.argmax(1))

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each photo's most probable class."""
        return np.asarray(self.probabilities.max(1))

    @property
    def correct(self) -> np.ndarray:
        """Whether each photo's prediction matches its label."""
        return np.asarray(self.predictions == self.targets)

    @property
    def groups(self) -> np.ndarray:
        """Each photo's group, with groups that share a duplicate merged. Intervals and tests resample whole groups."""
        return self.photos["split_unit"].to_numpy()


def score_predictions(photos: pl.DataFrame, probabilities: np.ndarray, dataset: Dataset) -> Evaluation:
    """Score probabilities, as [photo, class] in the order of the dataset's classes, against the photos' labels."""
    targets = dataset.targets(photos)
    scores = compute_scores(probabilities, targets, photos["split_unit"].to_numpy())
    return Evaluation(photos, probabilities, targets, replace(scores, measure=measure_name(photos)))


def measure_name(photos: pl.DataFrame) -> Measure:
    """Return what a score on these photos is called: "agreement" if a model gave any label, or else "accuracy"."""
    return "agreement" if photos.select(is_unscorable(photos).any()).item() else "accuracy"


def evaluate_test(model: Model, dataset: Dataset, feature_cache: FeatureCache) -> Evaluation:
    """Run the model on the dataset's test split, and score its predictions."""
    predictions = Predictor(model, feature_cache).predict(dataset.photos("test").collect())
    return score_predictions(predictions.photos, predictions.probabilities, dataset)


def build_test_dataset(model: Model, scanned: pl.DataFrame, notes: list[str], settings: Settings) -> Dataset:
    """Build a dataset with only a test split, from the scanned photos that the model can fairly be scored on.

    It excludes classes that the model doesn't know, and photos that it learned from, with their duplicates and groups.
    It also excludes model-labelled photos, unless no others are left.
    """
    files = labels.with_known_labels(labels.apply_where(scanned, settings), model.label, settings.label, model.classes)
    crop = model.about.get("settings", {}).get("crop", "auto")
    files, sample_notes = choose_test_samples(files, settings.label or model.label, crop, model.learned_from_boxes)
    files, notes = exclude_unusable_boxes(files), [*notes, *sample_notes]
    if model.learned_from_boxes and not has_objects(files) and files["given_split"].eq("test").any():
        # A cut-out can't be recognised as part of a scene that the model learned from, so the source's split decides.
        files = exclude(files, pl.col("given_split").ne_missing("test"), _OUTSIDE_TEST_SPLIT)
    unknown = files.filter(IS_USED, ~pl.col("label").is_in(model.classes))["label"].unique().sort().to_list()
    if unknown:
        note = f"The model doesn't know {pluralise(len(unknown), 'class')}, whose photos are excluded"
        notes = [*notes, f"{note}: {abbreviate_list(unknown)}."]
    files = exclude(files, pl.col("label").is_in(unknown), _UNKNOWN_CLASS)
    files = with_duplicate_ids(files).with_columns(from_test_source=False)
    photos = files.filter(IS_USED)
    grouping = choose_grouping(photos, settings.group)
    photos = groups.with_split_units(photos, grouping)
    learned = matches_known_hashes(perceptual_hashes(stack_signatures(photos["signature"].to_list())), model.learned)
    photos = exclude(photos, pl.lit(pl.Series(learned)), LEARNED)
    photos = exclude(photos, (pl.col("reason") == LEARNED).any().over("split_unit"), _GROUPED_WITH_LEARNED)
    if len(photos.filter(IS_USED, ~is_unscorable(photos))):
        photos = exclude(photos, is_unscorable(photos), NOT_SCORED)
    if photos.filter(IS_USED).is_empty():
        raise DatasetError(
            f"Nothing is left to score: the model learned from these photos ({learned.sum():,} of {len(learned):,}) or "
            "from others of their groups. Give photos that it hasn't seen."
        )
    null = pl.lit(None, pl.String)
    photos = photos.with_columns(split=pl.when(IS_USED).then(pl.lit("test")), fold=null, teacher=null)
    files = concat_photo_tables(photos, files.filter(~IS_USED))
    return Dataset(files.lazy(), model.classes, model.label, grouping.description, notes)

"""Compares models on one test set: they are ranked on validation photos, and each is tested against the first."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.errors import DatasetError
from curbside.evaluation.scoring import Evaluation
from curbside.inference.prediction_table import Answers, stream_predictions
from curbside.models.model import Model
from curbside.out_of_core.batches import ROWS_PER_BATCH
from curbside.out_of_core.disk_rows import Rows
from curbside.parallel import chunked
from curbside.progress import SILENT
from curbside.significance import holm_correction, paired_difference
from curbside.sources.objects import is_object
from curbside.sources.photo_table import BOX_COLUMNS, concat_photo_tables

SIGNIFICANCE_LEVEL = 0.05
TIED, WORSE, BETTER = "no clear difference", "worse", "better on test"

_PHOTO_KEY = ["content", "label", *BOX_COLUMNS]
_TIMED_SECONDS = 1.5
_MIN_TIMED_PHOTOS, _MAX_TIMED_PHOTOS = 16, 4000


@dataclass(frozen=True)
class ComparedModel:
    """A saved model, the dataset that it was trained on, and its evaluation on that dataset's test split."""

    name: str
    folder: Path
    model: Model
    dataset: Dataset
    test: Evaluation


def comparison_table(models: Sequence[ComparedModel]) -> pl.DataFrame:
    """Return the rows of `comparison.csv`: one for each model, with the best on validation first.

    `difference`, `p` and `verdict` compare a model's test accuracy with the first model's. Raises `DatasetError` if the
    models have different test photos.
    """
    tests = [_photo_results(entry.test.photos, entry.test.probabilities, entry.model) for entry in models]
    for entry, test in zip(models, tests, strict=True):
        if not test.select(_PHOTO_KEY).equals(tests[0].select(_PHOTO_KEY)):
            raise DatasetError(
                f"{models[0].name} and {entry.name} have different test photos or labels, so they can't be compared. "
                "Train both on the same source, label and split."
            )
    ranking = _rank_on_validation(models)
    first, *others = ranking
    baseline, groups = tests[first]["correct"].to_numpy(), tests[first]["split_unit"].to_numpy()
    differences = [paired_difference(tests[index]["correct"].to_numpy(), baseline, groups) for index in others]
    p_values = holm_correction([difference.p for difference in differences])
    rows = []
    for index, difference, p in zip(ranking, [None, *differences], [None, *p_values], strict=True):
        entry, scores = models[index], models[index].test.scores
        rows.append(
            {
                "model": entry.name,
                "validation": ranking[index],
                "test": scores.accuracy.value,
                "test_low": scores.accuracy.low,
                "test_high": scores.accuracy.high,
                "balanced": scores.balanced_accuracy.value,
                "difference": difference.value if difference else None,
                "difference_low": difference.low if difference else None,
                "difference_high": difference.high if difference else None,
                "p": p,
                "verdict": "first" if difference is None or p is None else _verdict(difference.value, p),
                "training_seconds": entry.model.about["seconds"],
                "megabytes": sum(file.stat().st_size for file in entry.folder.iterdir()) / 1e6,
                "photos_per_second": _measure_throughput(entry.model, entry.test.photos),
            }
        )
    return pl.DataFrame(rows, infer_schema_length=None)


def _verdict(difference: float, p: float) -> str:
    if p >= SIGNIFICANCE_LEVEL:
        return TIED
    return WORSE if difference < 0 else BETTER


def _photo_results(photos: pl.DataFrame, probabilities: Rows, model: Model) -> pl.DataFrame:
    """Return each photo's key, `split_unit`, `correct` and `loss`, sorted by key so that two models' rows line up."""
    targets = photos["label"].replace_strict(model.classes, range(len(model.classes))).to_numpy()
    results = pl.concat(
        pl.DataFrame({"correct": batch.argmax(1) == true, "loss": -np.log(batch[np.arange(len(true)), true] + 1e-9)})
        for batch, true in zip(chunked(probabilities, ROWS_PER_BATCH), chunked(targets, ROWS_PER_BATCH), strict=True)
    )
    photos = photos.with_columns(pl.when(is_object(photos)).then(pl.col(BOX_COLUMNS)))
    return photos.select(*_PHOTO_KEY, "split_unit").hstack(results).sort(_PHOTO_KEY)


def _rank_on_validation(models: Sequence[ComparedModel]) -> dict[int, float | None]:
    """Map each model's index to its accuracy on the validation photos that all the models share, with the best first.

    The lower loss breaks a tie. If no photo is shared, the models keep their order and every accuracy is None.
    """
    results = [
        _photo_results(entry.dataset.validation(), entry.model.held_out.probabilities, entry.model)
        for entry in models
        if entry.model.held_out
    ]
    for other in list(results):
        results = [result.join(other, on=_PHOTO_KEY, how="semi", nulls_equal=True) for result in results]
    if len(results) < len(models) or results[0].is_empty():
        return dict.fromkeys(range(len(models)))
    means = pl.concat(result.select(pl.col("correct", "loss").mean()) for result in results).with_row_index()
    ranked = means.sort("correct", "loss", descending=[True, False], maintain_order=True)
    return dict(ranked.select("index", "correct").iter_rows())


def _measure_throughput(model: Model, photos: pl.DataFrame) -> float:
    """Return the photos a second that `predict` classifies from files, once the model is loaded."""

    def time_prediction(count: int) -> float:
        sample = concat_photo_tables(
            photos.sample(count, with_replacement=True, seed=0)["path", "cropped", *BOX_COLUMNS]
        )
        started = time.perf_counter()
        list(stream_predictions(model, [sample], Answers(), None, SILENT))
        return count / (time.perf_counter() - started)

    time_prediction(1)  # The first call loads the networks.
    rough_rate = time_prediction(_MIN_TIMED_PHOTOS)
    return time_prediction(int(np.clip(_TIMED_SECONDS * rough_rate, _MIN_TIMED_PHOTOS, _MAX_TIMED_PHOTOS)))

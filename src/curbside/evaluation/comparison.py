"""Models side by side on one test set: ranked on validation, and each tested against the winner."""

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
from curbside.progress import SILENT
from curbside.significance import holm_correction, paired_difference

_KEY = ["content", "label"]
_SECONDS_TIMED = 1.5


@dataclass(frozen=True)
class ComparedModel:
    name: str
    folder: Path
    model: Model
    dataset: Dataset
    test: Evaluation


def comparison_table(entries: Sequence[ComparedModel]) -> pl.DataFrame:
    """A row for each model, the best on validation first. `difference` and `p` are on test, against that one."""
    tests = [_marked(entry.test.photos, entry.test.probabilities, entry.model) for entry in entries]
    for entry, test in zip(entries, tests, strict=True):
        if not test.select(_KEY).equals(tests[0].select(_KEY)):
            raise DatasetError(
                f"{entries[0].name} and {entry.name} have different test photos or labels, so they can't be compared. "
                "Train both on the same source, label and split."
            )
    validation = _on_shared_validation(entries)
    order = sorted(range(len(entries)), key=lambda at: (-(validation[at][0] or 0), validation[at][1]))
    winner = tests[order[0]]
    gaps = [
        paired_difference(tests[at]["right"].to_numpy(), winner["right"].to_numpy(), winner["unit"].to_numpy())
        for at in order[1:]
    ]
    rows = []
    for at, gap, p in zip(order, [None, *gaps], [None, *holm_correction([gap.p for gap in gaps])], strict=True):
        entry, accuracy = entries[at], entries[at].test.scores.accuracy
        rows.append(
            {
                "model": entry.name,
                "validation": validation[at][0],
                "test": accuracy.value,
                "test_low": accuracy.low,
                "test_high": accuracy.high,
                "balanced": entry.test.scores.balanced_accuracy.value,
                "difference": gap and gap.value,
                "difference_low": gap and gap.low,
                "difference_high": gap and gap.high,
                "p": p,
                "verdict": "first" if p is None or gap is None else _verdict(gap.value, p),
                "training_seconds": entry.model.about["seconds"],
                "megabytes": sum(file.stat().st_size for file in entry.folder.iterdir()) / 1e6,
                "photos_per_second": _speed(entry),
            }
        )
    return pl.DataFrame(rows, infer_schema_length=None)


def _verdict(difference: float, p: float) -> str:
    if p >= 0.05:
        return "no clear difference"
    return "worse" if difference < 0 else "better on test"


def _marked(photos: pl.DataFrame, probabilities: np.ndarray, model: Model) -> pl.DataFrame:
    targets = photos["label"].replace_strict(model.classes, range(len(model.classes))).to_numpy()
    own = probabilities[np.arange(len(targets)), targets]
    marks = {"right": probabilities.argmax(1) == targets, "loss": -np.log(own + 1e-9)}
    return photos.select(*_KEY, "unit").hstack(pl.DataFrame(marks)).sort(_KEY)


def _on_shared_validation(entries: Sequence[ComparedModel]) -> list[tuple[float | None, float]]:
    """Accuracy and loss, on the validation photos that all the models have."""
    marked = [
        _marked(entry.dataset.validation(), entry.model.held_out.probabilities, entry.model)
        for entry in entries
        if entry.model.held_out
    ]
    for other in list(marked):
        marked = [own.join(other, on=_KEY, how="semi") for own in marked]
    if len(marked) < len(entries) or marked[0].is_empty():
        return [(None, 0)] * len(entries)
    return [own.select(pl.col("right", "loss").mean()).row(0) for own in marked]


def _speed(entry: ComparedModel) -> float:
    """Of `predict`, from files, once the model is loaded."""

    def rate(number: int) -> float:
        photos, started = entry.test.photos.sample(number, with_replacement=True, seed=0), time.perf_counter()
        list(
            stream_predictions(
                entry.model, [photos.select("path", "status", "reason", "cropped")], Answers(), None, SILENT
            )
        )
        return number / (time.perf_counter() - started)

    rate(1)
    return rate(int(np.clip(_SECONDS_TIMED * rate(16), 16, 4000)))

"""A model's answers for a source, as a stream of small tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.errors import SettingsError
from curbside.images.decode import WHOLE
from curbside.images.framing import Picture
from curbside.metrics import ranked
from curbside.models.model import Model
from curbside.shards import sliced

_ROWS_AT_ONCE = 2**16


@dataclass(frozen=True)
class Answers:
    """Which columns follow `path,label,confidence,error,name`."""

    top: int = 1
    probabilities: bool = False
    unsure_below: float | None = None

    def __post_init__(self) -> None:
        if self.top < 1:
            raise SettingsError("--top is at least 1.")
        if self.unsure_below is not None and not 0 <= self.unsure_below <= 1:
            raise SettingsError("--unsure-below is a confidence from 0 to 1, such as 0.8.")


def predictions(
    model: Model, paths: pl.Series, answers: Answers, pixels: Sequence[np.ndarray] | None = None
) -> Iterator[pl.DataFrame]:
    """Rows in the order of `paths`. With `pixels`, those are the pictures and the paths only name them."""
    done = 0
    for some in sliced(paths if pixels is None else pixels, _ROWS_AT_ONCE):
        pictures: list[Picture] = list(some)
        for outputs, errors in model.network.stream([(picture, WHOLE) for picture in pictures]):
            yield _table(model, paths[done : done + len(errors)], model.probabilities(outputs), errors, answers)
            done += len(errors)


def failures(model: Model, files: pl.DataFrame, answers: Answers) -> pl.DataFrame:
    """Rows for files that failed before they could be opened."""
    return _table(
        model,
        files["path"],
        np.zeros((len(files), len(model.classes)), np.float32),
        files["reason"].to_list(),
        answers,
    )


def _table(
    model: Model, paths: pl.Series, probabilities: np.ndarray, errors: list[str | None], answers: Answers
) -> pl.DataFrame:
    order = ranked(probabilities, answers.top)
    confidences = np.take_along_axis(probabilities, order, 1)
    classes = pl.Series(model.classes)
    columns: dict[str, pl.Series | np.ndarray] = {
        "path": paths,
        "label": classes[order[:, 0]],
        "confidence": confidences[:, 0],
        "error": pl.Series(errors, dtype=pl.String),
        "name": pl.Series(model.display_names)[order[:, 0]],
    }
    if answers.unsure_below is not None:
        columns["unsure"] = pl.Series(["no", "yes"])[(confidences[:, 0] < answers.unsure_below).astype(int)]
    for rank in range(1, order.shape[1]):
        columns |= {
            f"label_{rank + 1}": classes[order[:, rank]],
            f"confidence_{rank + 1}": confidences[:, rank],
        }
    if answers.probabilities:
        columns |= {f"p_{name}": probabilities[:, at] for at, name in enumerate(model.classes)}
    table = pl.DataFrame(columns)
    return (
        table.with_columns(pl.when(pl.col("error").is_null()).then(pl.exclude("path", "error")))
        if any(errors)
        else table
    )

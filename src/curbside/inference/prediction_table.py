"""The rows that `predict` writes, produced as a stream of small tables."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from curbside.errors import SettingsError
from curbside.inference.checkpoint import PredictionCheckpoint
from curbside.inference.group_predictions import describe_groups, group_key, number_groups, predict_groups
from curbside.inference.input_rows import input_columns
from curbside.inference.prediction_run import PredictionRun, answers_by_row
from curbside.inference.thresholds import threshold_for_precision, unsure_reasons
from curbside.metrics import top_k_classes
from curbside.models.model import Model
from curbside.out_of_core import batches as batching
from curbside.out_of_core.batches import AnyTable, fits_in_one_batch, iter_batches
from curbside.out_of_core.positions import indices_at
from curbside.out_of_core.queries import count_rows
from curbside.progress import Progress
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX, IS_USED, column_types, field_names

_ROW_TYPES = column_types(["path", "cropped", *BOX_COLUMNS]) | {"error": pl.String, "image": pl.UInt32}


@dataclass(frozen=True)
class Answers:
    """The options of `Workspace.predict` that choose its columns and its threshold, for `Workspace.stream`."""

    top: int = 1
    probabilities: bool = False
    unsure_below: float | None = None
    precision: float | None = None

    def __post_init__(self) -> None:
        if self.top < 1:
            raise SettingsError("--top is at least 1.")
        if self.unsure_below is not None and not 0 <= self.unsure_below <= 1:
            raise SettingsError("--unsure-below is a confidence from 0 to 1, such as 0.8.")
        if self.precision is not None and (not 0 < self.precision < 1 or self.unsure_below is not None):
            raise SettingsError("--precision is a share such as 0.99, and takes the place of --unsure-below.")

    def for_model(self, model: Model) -> "Answers":
        """Return these options with any `precision` replaced by the confidence threshold that gives it."""
        if self.precision is None:
            return self
        if (threshold := threshold_for_precision(model, self.precision)) is None:
            raise SettingsError(
                f"The model's validation photos can't show a precision of {self.precision:g}. Ask for a lower one."
            )
        return replace(self, unsure_below=threshold, precision=None)


def stream_predictions(
    model: Model,
    sources: Sequence[AnyTable | list[np.ndarray]],
    answers: Answers,
    group: str | None,
    progress: Progress,
    on_read: Callable[[pl.Series], object] | None = None,
    checkpoint: PredictionCheckpoint | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield the rows of `predict` in at least one batch. With `group`, there is a row for each group.

    Each source is a list of images, in which an image's `path` is its index, or a photo table such as `input_rows`
    gives. Each row gets an answer, and keeps its fields. `on_read` is called with the paths that could be read.
    """
    images: list[np.ndarray] = []
    rows = _stack([_rows_to_answer(source, group, images) for source in sources])
    run = PredictionRun(model, images, progress, on_read, checkpoint)
    yield from _group_rows(run, rows.lazy(), answers) if group else _photo_rows(run, rows, answers)


def _rows_to_answer(source: AnyTable | list[np.ndarray], group: str | None, images: list[np.ndarray]) -> AnyTable:
    """Return a source's rows with `error` and any `group`. Images are appended to `images`, at the index `image`."""
    rows: AnyTable
    if isinstance(source, list):
        # The table is built from columns, because each Polars query would add about a tenth to a call on one photo.
        count = len(source)
        given = {"path": list(map(str, range(count))), "image": range(len(images), len(images) + count)}
        rows = pl.DataFrame({name: given.get(name, [None] * count) for name in _ROW_TYPES}, _ROW_TYPES)
        images += source
    else:
        kept = ["path", "cropped", *BOX_COLUMNS, *(FIELD_PREFIX + name for name in field_names(source.lazy()))]
        rows = source.lazy().remove(status="skipped")
        rows = rows.select(*kept, error=pl.when(~IS_USED).then("reason"), image=pl.lit(None, _ROW_TYPES["image"]))
    return rows.with_columns(group=group_key(rows, group)) if group else rows


def _stack(tables: Sequence[AnyTable]) -> AnyTable:
    """Stack the tables. Rows that fit in one batch are collected, so that a small job runs no further query on them."""
    if len(tables) == 1 and isinstance(tables[0], pl.DataFrame):
        return tables[0]
    rows = pl.concat([table.lazy() for table in tables], how="diagonal_relaxed")
    first_rows = rows.head(batching.ROWS_PER_BATCH + 1).collect()
    return first_rows if fits_in_one_batch(len(first_rows)) else rows


def _photo_rows(run: PredictionRun, rows: AnyTable, answers: Answers) -> Iterator[pl.DataFrame]:
    """Yield each row's answer, followed by its fields. The rows of one batch that have the same sample share a run."""

    def answer(samples: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        for photos, probabilities in run.predict(samples):
            yield photos, _output_rows(run.model, photos, probabilities, answers)

    run.total = len(rows) if isinstance(rows, pl.DataFrame) else count_rows(rows)
    columns = None
    for block in iter_batches(rows):
        samples, sample_of_row = run.find_samples(block)
        answered = run.resume(samples.with_row_index("unit"), answer)
        if sample_of_row is None and not run.model.learned_from_boxes and not field_names(block):
            yield from answered
            continue
        for inputs, outputs in answers_by_row(block, sample_of_row, answered):
            if inputs["path"].has_nulls():
                outputs = outputs.with_columns(inputs["error"].fill_null(outputs["error"]))
            if run.model.learned_from_boxes:
                outputs = pl.DataFrame([*outputs.drop("unsure_reason"), *inputs[BOX_COLUMNS], outputs["unsure_reason"]])
            columns = input_columns(rows.lazy(), "predict", outputs.columns) if columns is None else columns
            yield outputs.hstack(inputs.select(columns).get_columns()) if columns else outputs


def _group_rows(run: PredictionRun, rows: pl.LazyFrame, answers: Answers) -> Iterator[pl.DataFrame]:
    """Yield a row for each group, in order of first appearance, with the fields that no group has two values of."""
    groups = number_groups(rows, pl.col("group"))
    described = describe_groups(rows, groups)
    with_photos, pooled = predict_groups(run, rows, groups)
    answer_of_group = indices_at(with_photos, np.arange(len(with_photos)), len(described))
    answered = (
        _output_rows(run.model, photos.with_columns(group=pl.lit(None, pl.String)), probabilities, answers)
        for photos, probabilities in pooled
    )
    constant = None
    for inputs, outputs in answers_by_row(described, answer_of_group, answered):
        if constant is None:
            columns = input_columns(rows, "predict", outputs.columns)
            constant = [column for column in columns if set(column.meta.root_names()) <= set(described.columns)]
        # A group in which no row has a photo has no answer, and keeps the error of its first row.
        error = pl.when(pl.col("path").is_null()).then(inputs["error"]).otherwise("error")
        yield outputs.with_columns(inputs["group"], error=error).hstack(inputs.select(constant).get_columns())


def _output_rows(model: Model, photos: pl.DataFrame, probabilities: np.ndarray, answers: Answers) -> pl.DataFrame:
    """Lay out predictions in the documented columns. A photo that failed has only its path, error and group."""
    top = top_k_classes(probabilities, answers.top)
    confidences = np.take_along_axis(probabilities, top, 1)
    classes, no_or_yes = pl.Series(model.classes), pl.Series(["no", "yes"])
    reasons = unsure_reasons(photos, probabilities, answers.unsure_below)
    columns: dict[str, pl.Series | np.ndarray] = {
        "path": photos["path"],
        "label": classes[top[:, 0]],
        "confidence": confidences[:, 0],
        "error": photos["error"],
        "name": pl.Series(model.display_names)[top[:, 0]],
        "unsure": no_or_yes[reasons.is_not_null().cast(pl.UInt8)],
    }
    columns |= {name: photos[name] for name in ("group", "photos") if name in photos.columns}
    if model.parents:
        parents = np.array(model.parents)
        parent_confidence = (probabilities * (parents == parents[top[:, :1]])).sum(1)
        columns |= {"parent": pl.Series(parents[top[:, 0]]), "parent_confidence": parent_confidence}
    if model.triages:
        columns |= {"usable": no_or_yes[photos["usable"].cast(pl.UInt8)], "reason": photos["unusable_reason"]}
    for rank in range(1, top.shape[1]):
        columns |= {f"label_{rank + 1}": classes[top[:, rank]], f"confidence_{rank + 1}": confidences[:, rank]}
    if answers.probabilities:
        columns |= {f"p_{name}": probabilities[:, index] for index, name in enumerate(model.classes)}
    table = pl.DataFrame(columns | {"unsure_reason": reasons})
    if photos["error"].null_count() == len(photos):
        return table
    return table.with_columns(pl.when(pl.col("error").is_null()).then(pl.exclude("path", "error", "group")))

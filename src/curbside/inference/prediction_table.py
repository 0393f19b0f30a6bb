"""The rows that `predict` writes, produced as a stream of small tables."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from curbside.cpus import usable_cpus
from curbside.errors import SettingsError
from curbside.images.framing import ImageInput
from curbside.inference.input_rows import input_columns
from curbside.inference.predictor import Predictor
from curbside.inference.thresholds import threshold_for_precision, unsure_reasons
from curbside.metrics import top_k_classes
from curbside.models.model import Model
from curbside.models.runtime import Network
from curbside.parallel import chunked, cluster_address, map_in_threads, map_on_workers
from curbside.progress import Progress
from curbside.sources.folders import parent_folder
from curbside.sources.photo_table import (
    BOX_COLUMNS,
    FIELD_PREFIX,
    column_types,
    field_column,
    field_names,
)

_ROW_TYPES = column_types(["path", "cropped", *BOX_COLUMNS]) | {"error": pl.String, "image": pl.Int64}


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
    sources: Sequence[pl.DataFrame | list[np.ndarray]],
    answers: Answers,
    group: str | None,
    progress: Progress,
    on_read: Callable[[pl.Series], object] = lambda paths: None,
) -> Iterator[pl.DataFrame]:
    """Yield the rows of `predict` in at least one batch, or with `group` all at once with a row for each group.

    Each source is a list of images, in which an image's `path` is its index, or a photo table such as `input_rows`
    gives. Each row gets an answer, and keeps its fields. `on_read` is called with the paths that could be read.
    """
    images: list[np.ndarray] = []
    tables = [_rows_to_answer(source, group, images) for source in sources]
    rows = pl.concat(tables, how="diagonal_relaxed")
    boxes = BOX_COLUMNS if model.learned_from_boxes else []
    # A sample is what the model runs on. Rows that name the same photo, and the same box if that matters, share one.
    key = ["path", "error", "cropped", "image", *boxes]
    samples = rows[key]
    is_one_to_one = not samples["path"].has_nulls() and samples["path"].n_unique() == len(rows)
    if not is_one_to_one:
        samples = samples.drop_nulls("path").unique(maintain_order=True)
        rows = rows.join(samples.with_row_index("sample"), on=key, how="left", nulls_equal=True, maintain_order="left")
    else:  # The join isn't needed, and would slow a call on one photo.
        rows = rows.with_row_index("sample")
    batches = _predict_in_batches(model, samples, images, progress, on_read)
    if group:
        yield _group_rows(model, rows, list(batches), answers)
        return
    answered = (_output_rows(model, photos, probabilities, answers) for photos, probabilities in batches)
    if is_one_to_one and not boxes and not field_names(rows):
        yield from answered
        return
    columns = None
    for inputs, outputs in _answers_by_row(rows, answered):
        if inputs["path"].has_nulls():
            outputs = outputs.with_columns(inputs["error"].fill_null(outputs["error"]))
        if boxes:
            outputs = pl.DataFrame([*outputs.drop("unsure_reason"), *inputs[boxes], outputs["unsure_reason"]])
        columns = input_columns(rows, "predict", outputs.columns) if columns is None else columns
        yield outputs.hstack(inputs.select(columns).get_columns()) if columns else outputs


def group_key(rows: pl.DataFrame, group: str) -> pl.Expr:
    """Return an expression for each row's value of `--group`, as text."""
    if group == "folder":
        return parent_folder(pl.col("path"))
    return pl.col(field_column(rows, group, "--group")).cast(pl.String)


def _rows_to_answer(
    source: pl.DataFrame | list[np.ndarray], group: str | None, images: list[np.ndarray]
) -> pl.DataFrame:
    """Return a source's rows with `error` and any `group`. Images are appended to `images`, at the index `image`."""
    # The table is built from columns, because each Polars query would add about a tenth to a call on one photo.
    if isinstance(source, list):
        count = len(source)
        given = {"path": list(map(str, range(count))), "image": range(len(images), len(images) + count)}
        rows = pl.DataFrame({name: given.get(name, [None] * count) for name in _ROW_TYPES}, _ROW_TYPES)
        images += source
    else:
        if not (is_used := source["status"] == "used").all():
            source = source.with_columns(reason=pl.when(~is_used).then("reason")).remove(status="skipped")
        empty = pl.DataFrame(schema={"error": pl.String, "image": pl.Int64}).clear(len(source))
        error = empty["error"] if is_used.all() else source["reason"].alias("error")
        kept = ["path", "cropped", *BOX_COLUMNS, *(FIELD_PREFIX + name for name in field_names(source))]
        rows = pl.DataFrame([*(source[name] for name in kept), error, empty["image"]])
    return rows.with_columns(group=group_key(rows, group)) if group else rows


def _predict_in_batches(
    model: Model,
    samples: pl.DataFrame,
    images: list[np.ndarray],
    progress: Progress,
    on_read: Callable[[pl.Series], object],
) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    """Share the samples out among threads or a cluster, and yield them with their probabilities, in order."""
    if samples.is_empty():  # An empty batch still gives the output its columns.
        flags = dict.fromkeys(["out_of_distribution", "unknown_make", "usable"], pl.lit(False))
        no_photos = samples.with_columns(**flags, unusable_reason=pl.lit(None, pl.String))
        yield no_photos, np.zeros((0, len(model.classes)), np.float32)
        return
    total, done = len(samples), 0
    size = min(model.shard_size, max(model.members[0].network.batch, math.ceil(total / usable_cpus())))
    if not cluster_address():  # The networks are compiled together now, and not in turn as the first photo arrives.
        list(map_in_threads(Network.compile, model.networks))

    def inputs(shard: pl.DataFrame) -> list[ImageInput]:
        return [path if index is None else images[index] for path, index in shard["path", "image"].iter_rows()]

    shards = ((shard, inputs(shard) if images else None) for shard in chunked(samples, size))
    for batch in map_on_workers(lambda shard: Predictor(model).predict(*shard), shards):
        done += len(batch.photos)
        progress.advance("Predicting", done, total)
        on_read(batch.photos["path"].filter(batch.photos["error"].is_null()))
        yield batch.photos, batch.probabilities


def _answers_by_row(rows: pl.DataFrame, batches: Iterable[pl.DataFrame]) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Yield consecutive slices of `rows` with the answer to each row's `sample`, which is all nulls if it has none.

    `batches` answer the samples in order of first use. Only the answers that several rows share stay in memory.
    """
    samples = rows["sample"]
    highest = samples.cast(pl.Int64).fill_null(-1).cum_max().to_numpy()
    is_shared = np.bincount(samples.drop_nulls().to_numpy()) > 1
    shared: dict[int, tuple[object, ...]] = {}
    start = first = 0
    for batch in batches:
        end = int(np.searchsorted(highest, first + len(batch)))
        inputs = rows[start:end]
        repeated = np.flatnonzero(is_shared[first : first + len(batch)])
        shared.update(zip((first + repeated).tolist(), batch[repeated].iter_rows(), strict=True))
        positions = inputs["sample"].cast(pl.Int64) - first
        answers = batch
        if len(earlier := (positions < 0).arg_true()):
            remembered = pl.DataFrame(
                [shared[sample] for sample in inputs["sample"][earlier]], batch.schema, orient="row"
            )
            answers = pl.concat([batch, remembered])
            positions = positions.scatter(earlier, np.arange(len(batch), len(answers)))
        yield inputs, pl.DataFrame([column.gather(positions) for column in answers])
        start, first = end, first + len(batch)


def _group_rows(
    model: Model, rows: pl.DataFrame, batches: list[tuple[pl.DataFrame, np.ndarray]], answers: Answers
) -> pl.DataFrame:
    """Return a row for each group, in order of first appearance, with the fields that no group has two values of."""
    photos, probabilities = pl.concat(photos for photos, _ in batches), np.concatenate([part for _, part in batches])
    rows = rows.with_columns(key=pl.coalesce("group", "path", "row " + pl.row_index().cast(pl.String)))
    voters = rows.drop_nulls("sample").unique(["key", "sample"], maintain_order=True)
    photos = photos[voters["sample"]].with_columns(voters["group"], voters["key"])
    groups, pooled = pool_by_group(photos, probabilities[voters["sample"].to_numpy()])
    outputs = _output_rows(model, groups, pooled, answers)
    fields = {FIELD_PREFIX + name: pl.col(FIELD_PREFIX + name).drop_nulls() for name in field_names(rows)}
    counts = rows.group_by("key").agg(values.n_unique() for values in fields.values())
    varying = {name for name in fields if (counts[name] > 1).any()}
    inputs = rows.group_by("key", maintain_order=True).agg(
        pl.col("group", "error").first(), *(values.first() for values in fields.values())
    )
    # A group in which no row has a photo has no answer, and keeps the error of its first row.
    positions = inputs["key"].replace_strict(groups["key"], range(len(groups)), default=None, return_dtype=pl.Int64)
    outputs = outputs.select(pl.all().gather(positions))
    error = pl.when(positions.is_null()).then(inputs["error"]).otherwise("error")
    columns = input_columns(rows, "predict", outputs.columns)
    constant = inputs.select(column for column in columns if varying.isdisjoint(column.meta.root_names()))
    return outputs.with_columns(inputs["group"], error=error).hstack(constant.get_columns())


def pool_by_group(photos: pl.DataFrame, probabilities: np.ndarray) -> tuple[pl.DataFrame, np.ndarray]:
    """Combine the predictions for each group of photos, such as a listing, into one.

    `photos` has a row for each row of `probabilities`, with `path`, `error`, `group`, `out_of_distribution` and
    optionally `usable`. A photo with no group is a group by itself. A group's voters are its usable photos, or all
    that could be read if none is usable.

    Returns a row for each group and the mean of its voters' probabilities. The column `photos` counts their paths, a
    group is `out_of_distribution` if most voters are, and every other column has the first voter's value.
    """
    readable, flagged = pl.col("error").is_null(), pl.col("out_of_distribution")
    priority = readable.cast(pl.Int8) + (readable & (pl.col("usable") if "usable" in photos.columns else True))
    photos = photos.with_row_index("_row").with_columns(_key=pl.coalesce("group", "path"))
    voters = photos.filter(priority == priority.max().over("_key")).group_by("_key", maintain_order=True)
    totals = {"photos": pl.col("path").n_unique(), "out_of_distribution": flagged.mean() > 0.5}
    if "unknown_make" in photos.columns:
        totals["unknown_make"] = 2 * pl.col("unknown_make").sum() > flagged.sum()
    groups = voters.agg(pl.exclude("_row", *totals).first(), "_row", **totals)
    pooled = [probabilities[rows].mean(0) for rows in groups["_row"].to_list()]
    return groups.drop("_row", "_key"), np.stack(pooled) if pooled else probabilities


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

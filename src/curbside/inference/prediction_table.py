"""The rows that `predict` writes, produced as a stream of small tables."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from curbside.cpus import usable_cpus
from curbside.errors import SettingsError
from curbside.inference.predictor import Predictions, Predictor
from curbside.inference.thresholds import threshold_for_precision, unsure_reasons
from curbside.metrics import top_k_classes
from curbside.models.model import Model
from curbside.models.runtime import Network
from curbside.parallel import cluster_address, map_in_threads, map_on_workers
from curbside.progress import Progress
from curbside.sources.folders import parent_folder
from curbside.sources.photo_table import IS_USED, concat_photo_tables, field_column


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
) -> Iterator[pl.DataFrame]:
    """Yield the rows of `predict` in batches, or with `group` all at once with a row for each group.

    Each source is a photo table or a list of images. An image's `path` is its index in the list.
    """
    batches = _predict_in_batches(model, sources, group, progress)
    if not group:
        yield from (_output_rows(model, batch.photos, batch.probabilities, answers) for batch in batches)
    elif finished := list(batches):
        photos = pl.concat(batch.photos for batch in finished)
        probabilities = np.concatenate([batch.probabilities for batch in finished])
        yield _output_rows(model, *pool_by_group(photos, probabilities), answers)


def _predict_in_batches(
    model: Model, sources: Sequence[pl.DataFrame | list[np.ndarray]], group: str | None, progress: Progress
) -> Iterator[Predictions]:
    """Share the photos out among threads or a cluster, and yield their predictions in order."""
    inputs = [(_input_rows(source, group), source if isinstance(source, list) else None) for source in sources]
    total, done = sum(len(photos) for photos, _ in inputs), 0
    size = min(model.shard_size, max(model.members[0].network.batch, math.ceil(total / usable_cpus())))
    if not cluster_address():  # The networks are compiled together now, and not in turn as the first photo arrives.
        list(map_in_threads(Network.compile, model.networks))
    shards = (
        (photos[start : start + size], images and images[start : start + size])
        for photos, images in inputs
        for start in range(0, len(photos), size)
    )
    for batch in map_on_workers(lambda shard: Predictor(model).predict(*shard), shards):
        done += len(batch.photos)
        progress.advance("Predicting", done, total)
        yield batch


def _input_rows(source: pl.DataFrame | list[np.ndarray], group: str | None) -> pl.DataFrame:
    """Return `path`, `error`, `cropped` and any `group` for each photo, including those that have already failed."""
    if isinstance(source, list):
        source = concat_photo_tables(pl.select(path=pl.int_range(len(source)).cast(pl.String)))
    columns = {"path": pl.col("path"), "error": pl.when(~IS_USED).then("reason"), "cropped": pl.col("cropped")}
    if group:
        columns["group"] = (
            parent_folder(pl.col("path")) if group == "folder" else pl.col(field_column(source, group, "--group"))
        )
    return source.filter(pl.col("status") != "skipped").select(**columns)


def pool_by_group(photos: pl.DataFrame, probabilities: np.ndarray) -> tuple[pl.DataFrame, np.ndarray]:
    """Combine the predictions for each group of photos, such as a listing, into one.

    `photos` has a row for each row of `probabilities`, with `path`, `error`, `group`, `out_of_distribution` and
    optionally `usable`. A photo with no group is a group by itself. A group's voters are its usable photos, or all
    that could be read if none is usable.

    Returns a row for each group and the mean of its voters' probabilities. The column `photos` counts the voters, a
    group is `out_of_distribution` if most of them are, and every other column has the first voter's value.
    """
    readable, flagged = pl.col("error").is_null(), pl.col("out_of_distribution")
    priority = readable.cast(pl.Int8) + (readable & (pl.col("usable") if "usable" in photos.columns else True))
    photos = photos.with_row_index("_row").with_columns(_key=pl.coalesce("group", "path"))
    voters = photos.filter(priority == priority.max().over("_key")).group_by("_key", maintain_order=True)
    totals = {"photos": pl.len(), "out_of_distribution": flagged.mean() > 0.5}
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

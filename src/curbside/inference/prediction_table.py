"""The rows that `predict` writes, produced as a stream of small tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from curbside.errors import SettingsError
from curbside.inference.predictor import Predictor
from curbside.inference.thresholds import threshold_for_precision
from curbside.metrics import top_k_classes
from curbside.models.model import Model
from curbside.models.runtime import Network
from curbside.parallel import cluster_address, cores, map_in_threads, map_on_workers
from curbside.progress import Progress
from curbside.sources.folders import folder_of
from curbside.sources.photo_table import IS_USED, concat_photo_tables, field_column

UNLIKE_TRAINING, UNKNOWN_MAKE, LOW_CONFIDENCE = "unlike the training set", "unknown make", "low confidence"


@dataclass(frozen=True)
class Answers:
    """Which columns come between `path,label,confidence,error,name,unsure` and `unsure_reason`."""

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
        """With a wanted precision turned into that model's threshold."""
        if self.precision is None:
            return self
        if (threshold := threshold_for_precision(model, self.precision)) is None:
            raise SettingsError(
                f"The model's validation photos can't show a precision of {self.precision:g}. Ask for less."
            )
        return replace(self, unsure_below=threshold, precision=None)


def stream_predictions(
    model: Model,
    sources: Sequence[pl.DataFrame | list[np.ndarray]],
    answers: Answers,
    group: str | None,
    progress: Progress,
) -> Iterator[pl.DataFrame]:
    """Rows for each source's files, or its pictures. Those are named by their number."""
    listed = [(_photos_in(source, group), source if isinstance(source, list) else None) for source in sources]
    total, done = sum(len(photos) for photos, _ in listed), 0
    size = min(model.shard_size, max(model.members[0].network.batch, -(-total // cores())))
    if not cluster_address():
        list(map_in_threads(Network.compile, model.networks))  # side by side, not each as the first photo reaches it
    shards = (
        (photos[start : start + size], pixels and pixels[start : start + size])
        for photos, pixels in listed
        for start in range(0, len(photos), size)
    )

    def answered() -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        nonlocal done
        for batch in map_on_workers(lambda shard: Predictor(model).predict(*shard), shards):
            done += len(batch.photos)
            progress.advance("Predicting", done, total)
            yield batch.photos, batch.probabilities

    if not group:
        yield from (answers_table(model, photos, probabilities, answers) for photos, probabilities in answered())
    elif parts := list(answered()):
        tables, probabilities = zip(*parts, strict=True)
        yield answers_table(model, *pool_by_group(pl.concat(tables), np.concatenate(probabilities)), answers)


def _photos_in(source: pl.DataFrame | list[np.ndarray], group: str | None) -> pl.DataFrame:
    files = (
        concat_photo_tables(pl.select(path=pl.int_range(len(source)).cast(pl.String)))
        if isinstance(source, list)
        else source
    )
    columns = {"path": pl.col("path"), "error": pl.when(~IS_USED).then("reason"), "cropped": pl.col("cropped")}
    if group:
        key = folder_of(pl.col("path")) if group == "folder" else pl.col(field_column(files, group, "--group"))
        columns["group"] = key
    return files.filter(pl.col("status") != "skipped").select(**columns)


def pool_by_group(photos: pl.DataFrame, probabilities: np.ndarray) -> tuple[pl.DataFrame, np.ndarray]:
    """Combine the answers for each group of photos, such as a listing, into one.

    `photos` has a row for each row of `probabilities`, with the columns `path`, `error`, `group`, `unfamiliar` and
    optionally `usable`. A photo with no group is a group by itself. A group's voters are its usable photos, or all
    that could be read if none is usable.

    Returns a row for each group and the mean of its voters' probabilities. `photos` counts the voters, the group
    is `unfamiliar` if most of them are, and every other column has the first voter's value.
    """
    read = pl.col("error").is_null()
    rank = read.cast(pl.Int8) + (read & (pl.col("usable") if "usable" in photos.columns else True))
    photos = photos.with_row_index("_row").with_columns(_key=pl.coalesce("group", "path"))
    voters = photos.filter(rank == rank.max().over("_key")).group_by("_key", maintain_order=True)
    verdicts = {"photos": pl.len(), "out_of_distribution": pl.col("out_of_distribution").mean() > 0.5}
    if "unknown_make" in photos.columns:
        verdicts["unknown_make"] = 2 * pl.col("unknown_make").sum() > pl.col("out_of_distribution").sum()
    groups = voters.agg(pl.exclude("_row", *verdicts).first(), "_row", **verdicts)
    pooled = [probabilities[rows].mean(0) for rows in groups["_row"].to_list()]
    return groups.drop("_row", "_key"), np.stack(pooled) if pooled else probabilities


def is_unsure(photos: pl.DataFrame, probabilities: np.ndarray, threshold: float | None) -> np.ndarray:
    """Which photos or groups `predict` marks unsure: those that are `unfamiliar` or under the confidence threshold."""
    return np.asarray(photos["out_of_distribution"].to_numpy() | (probabilities.max(1) < (threshold or 0)))


def unsure_reasons(photos: pl.DataFrame, probabilities: np.ndarray, threshold: float | None) -> pl.Series:
    """Why each photo or group is unsure, or null where it isn't. `photos` has the `unfamiliar_columns`."""
    conditions = [~is_unsure(photos, probabilities, threshold), ~photos["out_of_distribution"].to_numpy()]
    choices = np.select([*conditions, photos["unknown_make"].to_numpy()], [0, 1, 2], 3)
    return pl.Series([None, LOW_CONFIDENCE, UNKNOWN_MAKE, UNLIKE_TRAINING], dtype=pl.String)[choices]


def answers_table(model: Model, photos: pl.DataFrame, probabilities: np.ndarray, answers: Answers) -> pl.DataFrame:
    order = top_k_classes(probabilities, answers.top)
    confidences = np.take_along_axis(probabilities, order, 1)
    classes = pl.Series(model.classes)
    columns: dict[str, pl.Series | np.ndarray] = {
        "path": photos["path"],
        "label": classes[order[:, 0]],
        "confidence": confidences[:, 0],
        "error": photos["error"],
        "name": pl.Series(model.display_names)[order[:, 0]],
    }
    reasons = unsure_reasons(photos, probabilities, answers.unsure_below)
    columns["unsure"] = pl.Series(["no", "yes"])[reasons.is_not_null().cast(pl.UInt8)]
    columns |= {name: photos[name] for name in ("group", "photos") if name in photos.columns}
    if model.parents:
        parents = np.array(model.parents)
        together = (probabilities * (parents == parents[order[:, :1]])).sum(1)
        columns |= {"parent": pl.Series(parents[order[:, 0]]), "parent_confidence": together}
    if model.triages:
        columns |= {"usable": pl.Series(["no", "yes"])[photos["usable"].cast(pl.UInt8)], "reason": photos["why"]}
    for rank in range(1, order.shape[1]):
        columns |= {f"label_{rank + 1}": classes[order[:, rank]], f"confidence_{rank + 1}": confidences[:, rank]}
    if answers.probabilities:
        columns |= {f"p_{name}": probabilities[:, at] for at, name in enumerate(model.classes)}
    table = pl.DataFrame(columns | {"unsure_reason": reasons})
    if photos["error"].null_count() == len(photos):
        return table
    return table.with_columns(pl.when(pl.col("error").is_null()).then(pl.exclude("path", "error", "group")))

"""Runs a model over the samples of one `predict`: in parallel shards, once for each sample, and resumably."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.cpus import usable_cpus
from curbside.images.framing import ImageInput
from curbside.inference.checkpoint import PredictionCheckpoint
from curbside.inference.predictor import Predictor
from curbside.models.model import Model
from curbside.models.runtime import Network
from curbside.parallel import chunked, cluster_address, map_in_threads, map_on_workers
from curbside.progress import Progress
from curbside.sources.photo_table import BOX_COLUMNS

# This takes samples, and yields them a few whole units at a time, as they were read, with an answer for each unit.
AnswerUnits = Callable[[pl.DataFrame], Iterable[tuple[pl.DataFrame, pl.DataFrame]]]


@dataclass
class PredictionRun:
    """The state of one run. A sample is what the model runs on, and has the `sample_columns`.

    A sample whose `image` isn't null is that one of `images`. `on_read` is called with the paths that could be read.
    """

    model: Model
    images: list[np.ndarray]
    progress: Progress
    on_read: Callable[[pl.Series], object] | None
    checkpoint: PredictionCheckpoint | None
    total: int = 0  # The number of rows, which falls as rows are found to share a sample or to have none.
    _done: int = 0

    @property
    def sample_columns(self) -> list[str]:
        """The columns that rows must agree on to share a sample: the photo, and the box if that matters."""
        return ["path", "error", "cropped", "image", *(BOX_COLUMNS if self.model.learned_from_boxes else [])]

    def find_samples(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series | None]:
        """Return the rows' distinct samples, and each row's index among them unless they are the same as the rows."""
        samples = rows[self.sample_columns]
        if not samples["path"].has_nulls() and samples["path"].n_unique() == len(rows):
            return samples, None  # The join isn't needed, and would slow a call on one photo.
        distinct = samples.drop_nulls("path").unique(maintain_order=True)
        numbered = distinct.with_row_index("sample")
        self.total -= len(rows) - len(distinct)
        joined = samples.join(numbered, samples.columns, "left", nulls_equal=True, maintain_order="left")
        return distinct, joined["sample"]

    def predict(self, samples: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        """Share the samples out among threads or a cluster, and yield them with their probabilities, in order."""
        model = self.model  # Only this is sent to a cluster's workers.
        if samples.is_empty():  # An empty batch still gives the output its columns.
            flags = dict.fromkeys(["out_of_distribution", "unknown_make", "usable"], pl.lit(False))
            no_photos = samples.with_columns(**flags, unusable_reason=pl.lit(None, pl.String))
            yield no_photos, np.zeros((0, len(model.classes)), np.float32)
            return
        size = min(model.shard_size, max(model.members[0].network.batch, math.ceil(len(samples) / usable_cpus())))
        if not cluster_address():  # The networks are compiled together now, and not in turn as the first photo arrives.
            list(map_in_threads(Network.compile, model.networks))
        shards = ((shard, self._inputs(shard) if self.images else None) for shard in chunked(samples, size))
        for batch in map_on_workers(lambda shard: Predictor(model).predict(*shard), shards):
            self._report(batch.photos)
            yield batch.photos, batch.probabilities

    def resume(self, samples: pl.DataFrame, answer: AnswerUnits) -> Iterator[pl.DataFrame]:
        """Yield an answer for each `unit` of the samples, in order: from the checkpoint, or else from `answer`."""
        saved = self.checkpoint.find(samples) if self.checkpoint else None
        if saved is not None:
            is_saved = samples["unit"].is_in(saved["unit"].implode())
            self._report(samples.filter(is_saved))
            samples = samples.filter(~is_saved)
        for finished, answers in answer(samples) if saved is None or len(samples) else ():
            if self.checkpoint:
                self.checkpoint.add(finished, answers)
            # The saved answers of the units before the last of these go out with them, to keep the order.
            if saved is not None and (earlier := saved["unit"].search_sorted(finished["unit"][-1])):
                numbered = answers.with_columns(finished["unit"].unique(maintain_order=True))
                answers = pl.concat([numbered, saved[:earlier].select(numbered.columns)]).sort("unit").drop("unit")
                saved = saved[earlier:]
            yield answers
        if saved is not None and len(saved):
            yield saved.drop("unit")

    def _inputs(self, shard: pl.DataFrame) -> list[ImageInput]:
        return [path if index is None else self.images[index] for path, index in shard["path", "image"].iter_rows()]

    def _report(self, samples: pl.DataFrame) -> None:
        self._done += len(samples)
        self.progress.advance("Predicting", self._done, self.total)
        if self.on_read:
            self.on_read(samples["path"].filter(samples["error"].is_null()))


def answers_by_row(
    rows: pl.DataFrame, samples: pl.Series | None, batches: Iterable[pl.DataFrame]
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Yield consecutive slices of `rows` with the answer to each row's sample, which is all nulls if it has none.

    `samples` has each row's index among the answers in `batches`, which are in order of first use. If it is None, each
    row has its own. Only the answers that rows after their batch share stay in memory.
    """
    start = first = 0
    if samples is None:
        for batch in batches:
            yield rows[start : start + len(batch)], batch
            start += len(batch)
        return
    numbers = samples.cast(pl.Int64).fill_null(-1).to_numpy()
    highest, last_row = np.maximum.accumulate(numbers), np.zeros(numbers.max(initial=0) + 2, int)
    np.maximum.at(last_row, numbers, np.arange(len(numbers)))  # The rows with no sample go to the spare last element.
    shared: dict[int, tuple[object, ...]] = {}
    for batch in batches:
        end = int(np.searchsorted(highest, first + len(batch)))
        needed_later = np.flatnonzero(last_row[first : first + len(batch)] >= end)
        shared.update(zip((first + needed_later).tolist(), batch[needed_later].iter_rows(), strict=True))
        positions = samples[start:end].cast(pl.Int64) - first
        answers = batch
        if len(earlier := (positions < 0).arg_true()):
            remembered = [shared[sample] for sample in samples[start:end][earlier]]
            answers = pl.concat([batch, pl.DataFrame(remembered, batch.schema, orient="row")])
            positions = positions.scatter(earlier, np.arange(len(batch), len(answers)))
        yield rows[start:end], pl.DataFrame([column.gather(positions) for column in answers])
        start, first = end, first + len(batch)

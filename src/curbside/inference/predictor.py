"""The one way to run a trained model: locate the subject, crop to it, run each network and combine their outputs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from curbside.errors import PhotoError
from curbside.images.decode import Box
from curbside.images.framing import ImageInput, crop_batch, decode_input, input_identity, sub_box
from curbside.inference.feature_cache import CROP_COLUMNS, FeatureCache, crop_boxes
from curbside.inference.triage_network import apply_locator
from curbside.models.device_choice import CPU
from curbside.models.model import Model, ModelOutput
from curbside.models.runtime import Network
from curbside.out_of_core.batches import AnyTable, iter_with_progress
from curbside.out_of_core.queries import count_rows
from curbside.progress import Progress
from curbside.sources.objects import UNUSABLE_BOX, has_box, sample_regions
from curbside.sources.photo_table import BOX_COLUMNS, column_types
from curbside.sources.scan import with_relative_boxes

# The columns that affect a prediction. A table need not have them all.
PREDICTOR_COLUMNS = (*CROP_COLUMNS, "cropped", "bad_box", "view", "error")

_STAGE = "Classifying"


@dataclass(frozen=True)
class Predictions:
    """A model's predictions for some photos.

    `photos` holds the rows that were given, with the locator's columns (see `apply_locator`) and these:

    - `error`: why the photo could not be read, or null.
    - `out_of_distribution`: whether the photo is unlike the training set or shows a car of an unknown make.
    - `unknown_make`: whether an unknown make is the only reason for that.
    """

    photos: pl.DataFrame
    output: ModelOutput

    @property
    def probabilities(self) -> np.ndarray:
        """The calibrated probabilities, as [photo, class]."""
        return self.output.probabilities


@dataclass(frozen=True)
class Predictor:
    """Runs a model on photos. Prediction, scoring, serving and the check of an export all go through this class.

    With a `cache`, the photos must have been scanned, any number can be given, and network outputs are reused between
    commands. Without one, the photos are decoded in the calling thread, so give a few at a time.

    Every column of a LazyFrame is read, so select those that are wanted, and any of `PREDICTOR_COLUMNS` that it has.
    """

    model: Model
    cache: FeatureCache | None = None

    def predict(self, photos: AnyTable, images: Sequence[ImageInput] | None = None) -> Predictions:
        """Locate and classify rows that have `path` and `cropped`. `images`, if given, replace the paths.

        A model that learned from boxes classifies the box of each row that has `x1`, `y1`, `x2` and `y2`, in pixels or
        fractions, and the whole photo for any other row.
        """
        batches = [predictor._predict(batch, images) for predictor, batch in self._batches(photos)]
        if len(batches) == 1:
            return batches[0]
        return Predictions(pl.concat(batch.photos for batch in batches), _stack([batch.output for batch in batches]))

    def iter_predictions(self, photos: AnyTable) -> Iterator[Predictions]:
        """Yield the result of `predict` a batch at a time, in order, so that memory doesn't grow with the table."""
        return (predictor._predict(batch, None) for predictor, batch in self._batches(photos) if len(batch))

    def predict_images(self, images: Sequence[ImageInput]) -> Predictions:
        """Locate and classify uncropped images: paths, arrays or the bytes of files."""
        return self.predict(pl.DataFrame({"cropped": [False] * len(images)}), images)

    def locate(self, photos: AnyTable) -> pl.DataFrame:
        """Return the photos with the `crop` that the model's locator chooses, or with none if it has no locator."""
        return pl.concat(self._locate(batch, each._runner(batch, None)) for each, batch in self._batches(photos))

    def classify(self, photos: AnyTable, images: Sequence[ImageInput] | None = None) -> ModelOutput:
        """Classify photos without running the locator, using any `crop` and `view` that the rows already have."""
        return _stack([self._classify(batch, each._runner(batch, images)) for each, batch in self._batches(photos)])

    def _batches(self, photos: AnyTable) -> Iterator[tuple["Predictor", pl.DataFrame]]:
        """Yield each batch with the predictor to run it, whose cache reports progress through the whole table."""
        if self.cache is None:
            yield self, photos if isinstance(photos, pl.DataFrame) else photos.collect()
            return
        total, done = count_rows(photos), 0
        for batch in iter_with_progress(photos, self.cache.progress, _STAGE):
            progress = _BatchProgress(self.cache.progress, done, len(batch), total)
            yield self if len(batch) == total else replace(self, cache=replace(self.cache, progress=progress)), batch
            done += len(batch)

    def _predict(self, photos: pl.DataFrame, images: Sequence[ImageInput] | None) -> Predictions:
        given, run = photos, self._runner(photos, images)
        if self.model.learned_from_boxes and "x1" in photos.columns and "bad_box" not in photos.columns:
            objects = _measure_objects(photos, images)
            run.errors = [UNUSABLE_BOX if is_bad else None for is_bad in objects["bad_box"]]
            output = self._classify(objects, run)
        else:
            photos = self._locate(photos, run)
            output = self._classify(photos, run)
        if self.model.uses_gpu:
            self._settle_close_calls(given, images, output)
        flagged = self.model.is_out_of_distribution(output)
        errors = pl.Series("error", run.errors, pl.String)
        added = [
            photos["error"].fill_null(errors) if "error" in photos.columns else errors,
            pl.Series("out_of_distribution", flagged),
            pl.Series("unknown_make", flagged & ~self.model.is_below_ood_threshold(output)),
        ]
        # The constructor is several times faster than `with_columns`, which matters to the server's single photos.
        return Predictions(pl.DataFrame({column.name: column for column in (*photos, *added)}), output)

    def _settle_close_calls(
        self, photos: pl.DataFrame, images: Sequence[ImageInput] | None, output: ModelOutput
    ) -> None:
        """Replace a GPU's nearly tied probabilities with the CPU's, so that a label doesn't depend on the device."""
        if rows := np.flatnonzero(self.model.close_calls(output.probabilities)).tolist():
            on_cpu, close_images = replace(self, model=self.model.on(CPU)), images and [images[row] for row in rows]
            output.probabilities[rows] = on_cpu._predict(photos[rows], close_images).probabilities

    def _locate(self, photos: pl.DataFrame, run: "_NetworkRunner") -> pl.DataFrame:
        if self.model.learned_from_boxes and "bad_box" in photos.columns:
            photos = photos.with_columns(is_object=has_box(photos))
        if (locator := self.model.locator) is None:
            return photos.drop("crop") if "crop" in photos.columns else photos
        return apply_locator(photos, run(locator.network, sample_regions(photos)), locator)

    def _classify(self, photos: pl.DataFrame, run: "_NetworkRunner") -> ModelOutput:
        crops, views = crop_boxes(photos), photos["view"].to_list() if "view" in photos.columns else None
        return self.model.forward(lambda network, part: run(network, [sub_box(crop, part) for crop in crops]), views)

    def _runner(self, photos: pl.DataFrame, images: Sequence[ImageInput] | None) -> "_NetworkRunner":
        return _NetworkRunner(photos, images, self.cache)


def _stack(outputs: list[ModelOutput]) -> ModelOutput:
    """Join the outputs of consecutive batches."""
    if len(outputs) == 1:
        return outputs[0]

    def stack_masks(name: str) -> np.ndarray:
        return np.concatenate([np.broadcast_to(getattr(output, name), output.ood_score.shape) for output in outputs])

    probabilities = np.concatenate([output.probabilities for output in outputs])
    ood_scores = np.concatenate([output.ood_score for output in outputs])
    return ModelOutput(probabilities, ood_scores, stack_masks("car_seen"), stack_masks("unknown_make"))


def _measure_objects(photos: pl.DataFrame, images: Sequence[ImageInput] | None) -> pl.DataFrame:
    """Return the boxes of rows that haven't been scanned as a scan would leave them: as fractions, with `bad_box`."""
    boxes, inputs = photos.select(pl.col(BOX_COLUMNS).cast(pl.Float64)), images or photos["path"].to_list()
    sizes: dict[str | int, tuple[int, int]] = {}
    for photo, is_boxed in zip(inputs, boxes.select(has_box(boxes)).to_series(), strict=True):
        if is_boxed and input_identity(photo) not in sizes:
            with suppress(PhotoError):  # The attempt to crop the photo will report the cause.
                sizes[input_identity(photo)] = decode_input(photo, 1).size
    rows = [sizes.get(input_identity(photo), (None, None)) for photo in inputs]
    boxes = boxes.hstack(pl.DataFrame(rows, column_types(["width", "height"]), orient="row"))
    status = pl.when(pl.col("width").is_not_null()).then(pl.lit("used")).otherwise(pl.lit("failed"))
    return with_relative_boxes(boxes.with_columns(status=status, is_object=True))


class _BatchProgress(Progress):
    """Reports a network's progress through one batch as progress through all the batches.

    A model may run several networks on a batch. The count then waits at the batch's last photo instead of going back.
    """

    def __init__(self, progress: Progress, done_before: int, batch_size: int, total: int) -> None:
        self._progress, self._batch_size, self._total = progress, batch_size, total
        self._done_before = self._done = done_before

    def advance(self, stage: str, done: int, total: int) -> None:
        self._done = max(self._done, self._done_before + (self._batch_size - 1) * done // total)
        self._progress.advance(_STAGE, self._done, self._total)


class _NetworkRunner:
    """Runs networks on crops of one set of photos, and records which photos could not be read."""

    def __init__(self, photos: pl.DataFrame, images: Sequence[ImageInput] | None, cache: FeatureCache | None) -> None:
        self._photos, self._images, self._cache = photos, images, cache
        self._frames: dict[object, np.ndarray] = {}  # Members of an ensemble that have one input size share frames.
        self.errors: list[str | None] = [None] * len(photos)

    def __call__(self, network: Network, boxes: list[Box]) -> np.ndarray:
        if self._cache:
            return self._cache.outputs(self._photos, network, boxes)
        if (key := (network.side, network.detail, tuple(boxes))) not in self._frames:
            crops = list(zip(self._images or self._photos["path"].to_list(), boxes, strict=True))
            self._frames[key], errors = network.decode(crop_batch, crops, network.side, network.detail)
            self.errors = [earlier or error for earlier, error in zip(self.errors, errors, strict=True)]
        return network.run(self._frames[key])

"""The one way to run a trained model: locate the subject, crop to it, run each network and combine their outputs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.errors import PhotoError
from curbside.images.decode import Box
from curbside.images.framing import ImageInput, crop_batch, decode_input, input_identity, sub_box
from curbside.inference.feature_cache import FeatureCache, crop_boxes
from curbside.inference.triage_network import apply_locator
from curbside.models.model import Model, ModelOutput
from curbside.models.runtime import Network
from curbside.sources.objects import UNUSABLE_BOX, has_box, sample_regions
from curbside.sources.photo_table import BOX_COLUMNS, column_types
from curbside.sources.scan import with_relative_boxes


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
    commands. Without one, the photos are decoded in the calling thread, so give one batch at a time.
    """

    model: Model
    cache: FeatureCache | None = None

    def predict(self, photos: pl.DataFrame, images: Sequence[ImageInput] | None = None) -> Predictions:
        """Locate and classify rows that have `path` and `cropped`. `images`, if given, replace the paths.

        A model that learned from boxes classifies the box of each row that has `x1`, `y1`, `x2` and `y2`, in pixels or
        fractions, and the whole photo for any other row.
        """
        run = self._runner(photos, images)
        if self.model.learned_from_boxes and "x1" in photos.columns and "bad_box" not in photos.columns:
            objects = _measure_objects(photos, images)
            run.errors = [UNUSABLE_BOX if is_bad else None for is_bad in objects["bad_box"]]
            output = self._classify(objects, run)
        else:
            photos = self._locate(photos, run)
            output = self._classify(photos, run)
        flagged = self.model.is_out_of_distribution(output)
        errors = pl.Series("error", run.errors, pl.String)
        added = [
            photos["error"].fill_null(errors) if "error" in photos.columns else errors,
            pl.Series("out_of_distribution", flagged),
            pl.Series("unknown_make", flagged & ~self.model.is_below_ood_threshold(output)),
        ]
        # The constructor is several times faster than `with_columns`, which matters to the server's single photos.
        return Predictions(pl.DataFrame({column.name: column for column in (*photos, *added)}), output)

    def predict_images(self, images: Sequence[ImageInput]) -> Predictions:
        """Locate and classify uncropped images: paths, arrays or the bytes of files."""
        return self.predict(pl.DataFrame({"cropped": [False] * len(images)}), images)

    def locate(self, photos: pl.DataFrame) -> pl.DataFrame:
        """Return the photos with the `crop` that the model's locator chooses, or with none if it has no locator."""
        return self._locate(photos, self._runner(photos, None))

    def classify(self, photos: pl.DataFrame, images: Sequence[ImageInput] | None = None) -> ModelOutput:
        """Classify photos without running the locator, using any `crop` and `view` that the rows already have."""
        return self._classify(photos, self._runner(photos, images))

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
            self._frames[key], errors = crop_batch(crops, network.side, network.detail)
            self.errors = [earlier or error for earlier, error in zip(self.errors, errors, strict=True)]
        return network.run(self._frames[key])

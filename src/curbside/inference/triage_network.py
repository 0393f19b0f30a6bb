"""The triage network that ships with Curbside, and how to read its output. `docs/triage-model.md` describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate

import numpy as np
import polars as pl

from curbside.images.decode import FULL_BOX
from curbside.images.framing import add_box_margin
from curbside.inference.feature_cache import FeatureCache
from curbside.metrics import softmax
from curbside.models.device_choice import CPU
from curbside.models.model import LinearHead, Locator
from curbside.models.runtime import Network
from curbside.models.triage_classes import INPUT_SIDE, NETWORK_FILE, TASKS, USABILITY_CLASSES, VIEWS, triage_close_calls
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.storage import fingerprint

EMBEDDING_SIZE = 128
_OVERSAMPLING = 0.75  # This lets a typical listing photo be decoded at a quarter of its size.
_OUTPUT_WIDTHS = {
    "usable": len(USABILITY_CLASSES),
    "view": len(VIEWS),
    "seen": 1,
    "box": 4,
    "sharpness": 1,
    "embedding": EMBEDDING_SIZE,
}
OUTPUT_SLICES = {
    name: slice(end - _OUTPUT_WIDTHS[name], end)
    for name, end in zip(_OUTPUT_WIDTHS, accumulate(_OUTPUT_WIDTHS.values()), strict=True)
}
CROP_MARGIN, MIN_BOX_SIDE = 0.06, 0.02
_MIN_SHARPNESS = 0.7  # Sharp photos measure over 1.1, and about 0.5 once blurred by a two-hundredth of their width.


def triage_network(device: str = CPU) -> Network:
    """Return the shipped network on a chosen device. Its output row is laid out as `OUTPUT_SLICES` says."""
    return _shipped_network().on(device)


@cache
def _shipped_network() -> Network:
    network_id = fingerprint(NETWORK_FILE.read_bytes())
    return Network(NETWORK_FILE, network_id, INPUT_SIDE, batch=1, detail=_OVERSAMPLING, close_calls=triage_close_calls)


@dataclass(frozen=True)
class TriageOutput:
    """The triage network's output for some photos, with a row for each in every array.

    - `logits` has the tasks `usable`, over `USABILITY_CLASSES`, and `view`, over `VIEWS`.
    - `shows_exterior` says whether the photo shows a car's exterior.
    - `boxes` holds the main car's box, in shares of the photo.
    """

    logits: Mapping[str, np.ndarray]
    shows_exterior: np.ndarray
    boxes: np.ndarray
    sharpness: np.ndarray
    embedding: np.ndarray = field(repr=False)

    @classmethod
    def from_outputs(cls, outputs: np.ndarray, refits: Mapping[str, LinearHead]) -> "TriageOutput":
        """Split raw [photo, output] rows into their fields, adding each task's correction head to its logits."""
        fields = {name: outputs[:, columns] for name, columns in OUTPUT_SLICES.items()}
        logits = {task: fields[task] + (refits[task](fields["embedding"]) if task in refits else 0) for task in TASKS}
        boxes = fields["box"].clip(0, 1)
        seen = (fields["seen"][:, 0] > 0) & (boxes[:, 2:] - boxes[:, :2] > MIN_BOX_SIDE).all(1)
        return cls(logits, seen, boxes, fields["sharpness"][:, 0], fields["embedding"])

    def verdicts(self) -> pl.DataFrame:
        """Return `usable`, `unusable_reason`, `view`, their confidences, the box from 0 to 1, and `blurred`.

        The view and the box are null unless a car's exterior is seen.
        """
        usability, views = softmax(self.logits["usable"]), softmax(self.logits["view"])
        usable = usability[:, 0] >= 0.5
        table = pl.DataFrame(
            {
                "usable": usable,
                "unusable_reason": pl.Series(USABILITY_CLASSES[1:])[usability[:, 1:].argmax(1)],
                "view": pl.Series(VIEWS)[views.argmax(1)],
                **dict(zip(BOX_COLUMNS, self.boxes.T.astype(float), strict=True)),
                "usable_probability": usability[:, 0],
                "reason_confidence": usability[:, 1:].max(1) / (usability[:, 1:].sum(1) + 1e-30),
                "view_confidence": views.max(1),
                "blurred": self.sharpness < _MIN_SHARPNESS,
            }
        )
        shows_exterior = pl.lit(pl.Series(usable | self.shows_exterior))
        return table.with_columns(
            pl.when(shows_exterior).then(pl.col("view", *BOX_COLUMNS, "view_confidence")),
            pl.when(~pl.col("usable")).then(pl.col("unusable_reason", "reason_confidence")),
        )


def run_triage_network(
    photos: pl.DataFrame, refits: Mapping[str, LinearHead], feature_cache: FeatureCache
) -> TriageOutput:
    """Return the triage network's output for scanned photos, from the cache where it has them."""
    return TriageOutput.from_outputs(feature_cache.outputs(photos, triage_network(feature_cache.device)), refits)


def crop_expression() -> pl.Expr:
    """Return an expression for the box that a classifier is shown, over the verdicts' columns and `cropped`.

    The box is a usable car with a margin. It is the whole photo if the photo is unusable or is a crop already.
    """
    x1, y1, x2, y2 = map(pl.col, BOX_COLUMNS)
    margin_x, margin_y = CROP_MARGIN * (x2 - x1), CROP_MARGIN * (y2 - y1)
    edges = (x1 - margin_x, y1 - margin_y, x2 + margin_x, y2 + margin_y)
    crops_to_car = pl.col("usable") & (margin_x > 0) & (margin_y > 0) & ~pl.col("cropped").fill_null(False)
    return pl.concat_list(
        pl.when(crops_to_car).then(edge.clip(0, 1)).otherwise(limit)
        for edge, limit in zip(edges, FULL_BOX, strict=True)
    )


def with_crops(photos: pl.DataFrame, verdicts: pl.DataFrame) -> pl.DataFrame:
    """Add `crop`, `box`, `usable`, `unusable_reason`, `view` and `view_confidence` from the verdicts to the photos.

    A photo that is a crop already, as those in a pack are, counts as usable.
    """
    verdicts, is_cropped = verdicts.with_columns(photos["cropped"]), pl.col("cropped").fill_null(False)
    return photos.with_columns(
        verdicts.select(
            "view",
            "view_confidence",
            box=pl.concat_list(pl.col(BOX_COLUMNS).fill_null(np.nan)),
            crop=crop_expression(),
            usable=pl.col("usable") | is_cropped,
            unusable_reason=pl.when(~is_cropped).then("unusable_reason"),
        )
    )


def apply_locator(photos: pl.DataFrame, outputs: np.ndarray, locator: Locator) -> pl.DataFrame:
    """Add the columns that a model's locator gives, from the [photo, output] rows of the locator's network.

    The triage network gives the columns of `with_crops`, and a trained localiser gives only `crop`. A locator that
    doesn't crop gives no `crop`.
    """
    if locator.triages:
        photos = with_crops(photos, TriageOutput.from_outputs(outputs, locator.refits).verdicts())
    else:
        photos = photos.with_columns(crop=pl.Series(add_box_margin(outputs).tolist()))
    return photos if locator.crops else photos.drop("crop")

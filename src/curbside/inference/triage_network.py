"""The network that ships with Curbside, and how to read its output. `docs/triage-model.md` is its card."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from pathlib import Path

import numpy as np
import polars as pl

from curbside.images.decode import FULL_BOX
from curbside.images.framing import add_box_margin
from curbside.inference.feature_cache import FeatureCache
from curbside.metrics import softmax
from curbside.models.model import LinearHead, Locator
from curbside.models.runtime import Network
from curbside.models.triage_classes import TASKS, USABILITY_CLASSES, VIEWS
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.storage import fingerprint

FILE = Path(__file__).with_name("triage.onnx")
SIDE = 192
EMBEDDING = 128
_DETAIL = 0.75  # lets a listing's usual photo be decoded at a quarter of its size
_WIDTHS = {
    "usable": len(USABILITY_CLASSES),
    "view": len(VIEWS),
    "seen": 1,
    "box": 4,
    "sharpness": 1,
    "embedding": EMBEDDING,
}
OUTPUT_SLICES = {
    name: slice(end - _WIDTHS[name], end) for name, end in zip(_WIDTHS, accumulate(_WIDTHS.values()), strict=True)
}
CROP_MARGIN, MIN_BOX_SIDE = 0.06, 0.02
_SHARP_ENOUGH = 0.7  # sharp photos measure over 1.1, and about 0.5 once blurred by a two-hundredth of their width


@cache
def triage_network() -> Network:
    return Network(FILE, fingerprint(FILE.read_bytes()), SIDE, batch=1, detail=_DETAIL)


@dataclass(frozen=True)
class TriageOutput:
    """The network's output for some photos, a row each."""

    logits: Mapping[str, np.ndarray]  # of the tasks `usable`, over KINDS, and `view`
    outside_seen: np.ndarray
    boxes: np.ndarray
    sharpness: np.ndarray
    embedding: np.ndarray = field(repr=False)

    @classmethod
    def of(cls, outputs: np.ndarray, refits: Mapping[str, LinearHead]) -> "TriageOutput":
        """`refits` were fitted to a user's corrections, and each adds to a task's logits."""
        parts = {name: outputs[:, own] for name, own in OUTPUT_SLICES.items()}
        logits = {task: parts[task] + (refits[task](parts["embedding"]) if task in refits else 0) for task in TASKS}
        boxes = parts["box"].clip(0, 1)
        seen = (parts["seen"][:, 0] > 0) & (boxes[:, 2:] - boxes[:, :2] > MIN_BOX_SIDE).all(1)
        return cls(logits, seen, boxes, parts["sharpness"][:, 0], parts["embedding"])

    def verdicts(self) -> pl.DataFrame:
        """`usable`, `reason`, `view`, the box in shares, `blurred`, and the confidence of each."""
        kinds, views = softmax(self.logits["usable"]), softmax(self.logits["view"])
        usable = kinds[:, 0] >= 0.5
        table = pl.DataFrame(
            {
                "usable": usable,
                "why": pl.Series(USABILITY_CLASSES[1:])[kinds[:, 1:].argmax(1)],
                "view": pl.Series(VIEWS)[views.argmax(1)],
                **dict(zip(BOX_COLUMNS, self.boxes.T.astype(float), strict=True)),
                "usable_probability": kinds[:, 0],
                "why_confidence": kinds[:, 1:].max(1) / (kinds[:, 1:].sum(1) + 1e-30),
                "view_confidence": views.max(1),
                "blurred": self.sharpness < _SHARP_ENOUGH,
            }
        )
        seen = pl.lit(pl.Series(usable | self.outside_seen))
        return table.with_columns(
            pl.when(seen).then(pl.col("view", *BOX_COLUMNS, "view_confidence")),
            pl.when(~pl.col("usable")).then(pl.col("why", "why_confidence")),
        )


def run_triage_network(
    photos: pl.DataFrame, refits: Mapping[str, LinearHead], feature_cache: FeatureCache
) -> TriageOutput:
    """The shipped network's output for scanned photos, from the cache where it has them."""
    return TriageOutput.of(feature_cache.outputs(photos, triage_network()), refits)


def crop() -> pl.Expr:
    """What a classifier is shown of a photo with these verdicts: a usable car with a margin, or else all of it."""
    x1, y1, x2, y2 = map(pl.col, BOX_COLUMNS)
    across, down = CROP_MARGIN * (x2 - x1), CROP_MARGIN * (y2 - y1)
    edges = (x1 - across, y1 - down, x2 + across, y2 + down)
    whole_car = pl.col("usable") & (across > 0) & (down > 0) & ~pl.col("cropped").fill_null(False)
    return pl.concat_list(
        pl.when(whole_car).then(edge.clip(0, 1)).otherwise(limit) for edge, limit in zip(edges, FULL_BOX, strict=True)
    )


def with_crops(photos: pl.DataFrame, verdicts: pl.DataFrame) -> pl.DataFrame:
    """Add `crop`, `usable`, `why` and the view. A photo that triage has cut out before is usable as it is."""
    verdicts, packed = verdicts.with_columns(photos["cropped"]), pl.col("cropped").fill_null(False)
    return photos.with_columns(
        verdicts.select(
            "view",
            "view_confidence",
            box=pl.concat_list(pl.col(BOX_COLUMNS).fill_null(np.nan)),
            crop=crop(),
            usable=pl.col("usable") | packed,
            why=pl.when(~packed).then("why"),
        )
    )


def apply_locator(photos: pl.DataFrame, outputs: np.ndarray, locator: Locator) -> pl.DataFrame:
    """From the outputs of a model's locator, of either kind."""
    if locator.triages:
        photos = with_crops(photos, TriageOutput.of(outputs, locator.refits).verdicts())
    else:
        photos = photos.with_columns(crop=pl.Series(add_box_margin(outputs).tolist()))
    return photos if locator.crops else photos.drop("crop")

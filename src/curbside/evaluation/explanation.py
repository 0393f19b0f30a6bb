"""What decided a prediction, and which training photos are most like it."""

import numpy as np
import polars as pl
from PIL import Image

from curbside.inference.feature_cache import FeatureCache, crop_boxes
from curbside.inference.predictor import Predictor
from curbside.models.model import Model
from curbside.parallel import chunked, map_in_threads

_CELLS = 7
_MASKS_FOR_SMALL_NETWORKS, _MASKS_FOR_BACKBONES = 1200, 140
_SHOWN_SHARE = 0.7
_NEIGHBOURS = 5
_MOST_SEARCHED = 50_000


def heat_map(model: Model, crop: np.ndarray, view: str | None, target: int) -> np.ndarray:
    """How much each part of the crop speaks for the class, from 0 to 1.

    Random parts are faded out, and the class's log-odds are regressed on what was left. That needs nothing of the
    networks but their answers, so it is the same for a CNN, a ViT and an ensemble.
    """
    number = _MASKS_FOR_SMALL_NETWORKS if model.is_small else _MASKS_FOR_BACKBONES
    masks = (np.random.default_rng(0).random((number, _CELLS, _CELLS)) < _SHOWN_SHARE).astype(np.float32)
    blank = crop.mean()

    def log_odds(some: np.ndarray) -> np.ndarray:
        faded = [(blank + (crop - blank) * _enlarged(mask, crop)[..., None]).astype(np.uint8) for mask in some]
        answer = Predictor(model).classify(pl.DataFrame({"view": [view] * len(some)}), faded)
        rest = np.delete(answer.probabilities, target, 1).sum(1)
        return np.asarray(np.log(answer.probabilities[:, target] + 1e-20) - np.log(rest + 1e-20))

    scores = np.concatenate(list(map_in_threads(log_odds, chunked(masks, 32 if model.is_small else 4))))
    shown = masks.reshape(number, -1) - masks.mean(0).ravel()
    effects = np.linalg.solve(shown.T @ shown + 3 * np.eye(_CELLS**2), shown.T @ (scores - scores.mean())).clip(min=0)
    return _enlarged((effects / (effects.max() + 1e-9)).reshape(_CELLS, _CELLS).astype(np.float32), crop)


def nearest_training_photos(
    model: Model, photos: pl.DataFrame, train: pl.DataFrame, feature_cache: FeatureCache
) -> list[pl.DataFrame]:
    """For each located photo, the training photos with the most alike outputs, of different groups if it can."""
    network = model.members[0].network
    train = Predictor(model, feature_cache).locate(train.sort("content").head(_MOST_SEARCHED))
    rows, own = (feature_cache.mapped_outputs(part, network, crop_boxes(part)) for part in (train, photos))
    centre = rows[:1000].mean(0)

    def directions(outputs: np.ndarray) -> np.ndarray:
        return np.asarray((outputs - centre) / np.linalg.norm(outputs - centre, axis=1, keepdims=True))

    queries = directions(own[:])
    likeness = np.concatenate([directions(rows[some]) @ queries.T for some in chunked(np.arange(len(rows)), 2048)])
    ranked = (train.with_columns(likeness=column).sort("likeness", descending=True) for column in likeness.T)
    return [table.sort(~pl.col("unit").is_first_distinct(), maintain_order=True).head(_NEIGHBOURS) for table in ranked]


def _enlarged(cells: np.ndarray, like: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(cells).resize(like.shape[1::-1], Image.Resampling.BILINEAR))

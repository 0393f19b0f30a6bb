"""Explains a prediction with a heat map and with the most similar training photos."""

import numpy as np
import polars as pl
from PIL import Image

from curbside.inference.feature_cache import FeatureCache, crop_boxes
from curbside.inference.predictor import Predictor
from curbside.models.model import Model
from curbside.parallel import chunked, map_in_threads

_GRID_SIDE = 7
_MASKS_FOR_SMALL_NETWORKS, _MASKS_FOR_BACKBONES = 1200, 140
_VISIBLE_SHARE = 0.7
_RIDGE_PENALTY = 3
_NEIGHBOURS = 5
MAX_SEARCHED_PHOTOS = 50_000


def compute_heat_map(model: Model, crop: np.ndarray, view: str | None, target: int) -> np.ndarray:
    """Return how much each pixel of an RGB crop supports the class `target`, as [height, width] from 0 to 1.

    Random cells of a grid are faded out, and the class's log-odds are regressed on the cells that stay visible. That
    needs only the model's predictions, so it works the same way for a CNN, a ViT and an ensemble.
    """
    mask_count = _MASKS_FOR_SMALL_NETWORKS if model.is_small else _MASKS_FOR_BACKBONES
    masks = (np.random.default_rng(0).random((mask_count, _GRID_SIDE, _GRID_SIDE)) < _VISIBLE_SHARE).astype(np.float32)
    grey = crop.mean()

    def upscale(grid: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(grid).resize((crop.shape[1], crop.shape[0]), Image.Resampling.BILINEAR))

    def predict_log_odds(batch: np.ndarray) -> np.ndarray:
        faded = [(grey + (crop - grey) * upscale(mask)[..., None]).astype(np.uint8) for mask in batch]
        probabilities = Predictor(model).classify(pl.DataFrame({"view": [view] * len(batch)}), faded).probabilities
        other_classes = np.delete(probabilities, target, 1).sum(1)
        return np.asarray(np.log(probabilities[:, target] + 1e-20) - np.log(other_classes + 1e-20))

    log_odds = np.concatenate(list(map_in_threads(predict_log_odds, chunked(masks, 32 if model.is_small else 4))))
    centred_masks = masks.reshape(mask_count, -1) - masks.mean(0).ravel()
    gram = centred_masks.T @ centred_masks + _RIDGE_PENALTY * np.eye(_GRID_SIDE**2)
    effects = np.linalg.solve(gram, centred_masks.T @ (log_odds - log_odds.mean())).clip(min=0)
    return upscale((effects / (effects.max() + 1e-9)).reshape(_GRID_SIDE, _GRID_SIDE).astype(np.float32))


def find_similar_training_photos(
    model: Model, photos: pl.DataFrame, train: pl.DataFrame, feature_cache: FeatureCache
) -> list[pl.DataFrame]:
    """Return, for each of `photos`, the five most similar rows of `train`, from different groups where possible.

    `photos` must already have their crops. Similarity is the cosine between the centred outputs of the model's first
    network.
    """
    network = model.members[0].network
    train = Predictor(model, feature_cache).locate(train)
    train_outputs = feature_cache.lazy_outputs(train, network, crop_boxes(train))
    centre = train_outputs[:1000].mean(0)

    def normalise(outputs: np.ndarray) -> np.ndarray:
        return np.asarray((outputs - centre) / np.linalg.norm(outputs - centre, axis=1, keepdims=True))

    queries = normalise(feature_cache.lazy_outputs(photos, network, crop_boxes(photos))[:])
    batches = chunked(np.arange(len(train_outputs)), 2048)
    similarities = np.concatenate([normalise(train_outputs[batch]) @ queries.T for batch in batches])
    rankings = (train.with_columns(similarity=column).sort("similarity", descending=True) for column in similarities.T)
    repeats_group = ~pl.col("split_unit").is_first_distinct()
    return [ranking.sort(repeats_group, maintain_order=True).head(_NEIGHBOURS) for ranking in rankings]

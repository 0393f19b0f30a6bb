"""The method for photos: a frozen pretrained backbone, its features cached, and a head chosen on held-out groups."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from curbside.datasets.allocation import FREE, allocate
from curbside.datasets.dataset import Dataset
from curbside.features.cache import crops_of, outputs_of
from curbside.images.decode import Box
from curbside.ingest.source import BOX
from curbside.models.backbone import Backbone
from curbside.models.model import Head
from curbside.progress import Progress, count
from curbside.settings import Settings
from curbside.training.head import HeadRecipe, fit_head
from curbside.training.result import Point, Trained, calibrate, measure

# By cross-validation on car brands, names at this weight cut the loss by a sixth; twice the weight did less.
_NAME_WEIGHT = 50
_PENALTIES = (3, 0.6, 0.12, 0.024, 0.005, 0.001)
_FOLDS = 4
_ENOUGH_TO_CHOOSE_BY = 1000  # validation photos; with fewer, training photos take turns as well
_BOX_MARGIN = 0.05


def train_probe(dataset: Dataset, settings: Settings, cache: Path, progress: Progress) -> Trained:
    backbone = Backbone(settings.backbone, cache / "backbones", progress)
    names = settings.display_names(dataset.classes)
    described = name_weights(backbone, names, settings.prompt)
    photos = dataset.photos("train", "validation").sort("content", "label")
    origins, boxes, targets = views_of(photos, dataset, settings)
    features = outputs_of(photos[origins], backbone.network, cache, progress, boxes)
    starts = [np.zeros((features.shape[1], len(names)), np.float32)]
    if described is not None:
        starts.insert(0, described)
    validation = (photos["split"] == "validation").to_numpy()
    plain = np.arange(len(origins)) < len(photos)
    curve: list[Point] = []

    def trace(head: Head) -> None:
        logits = head(features[plain])
        train, held = (measure(logits[side], targets[plain][side]) for side in (~validation, validation))
        curve.append(Point(len(curve), *train, *held))

    # NumPy's and SciPy's BLAS each keep a pool of spinning threads, and on small products they starve each other.
    with threadpool_limits(1 if len(features) < 20_000 else None):
        turns = [
            (~held[origins], held[origins] & plain) for held in _held_out(photos, targets[plain], validation, settings)
        ]
        recipe, temperature = _choose(features, targets, turns, starts, settings, progress)
        fit_head(features[~validation[origins]], targets[~validation[origins]], recipe, trace)
        head = fit_head(features, targets, recipe)
    description = (
        "A linear head on "
        f"{Path(settings.backbone).name}{', started from the class names' if recipe.start.any() else ''}, "
        f"with penalty {recipe.penalty:g}, fitted to {count(len(origins), 'view')} of the training and validation "
        "photos."
    )
    return Trained(description, backbone.network, temperature, curve, "fitting step", head)


def name_weights(backbone: Backbone, names: Sequence[str], prompt: str) -> np.ndarray | None:
    """The head that the classes' names alone suggest, if they are words and the backbone reads."""
    if not any(letter.isalpha() for name in names for letter in name):
        return None
    described = backbone.describe([prompt.replace("{}", name.replace("_", " ")) for name in names])
    return None if described is None else _NAME_WEIGHT * described.T


def views_of(photos: pl.DataFrame, dataset: Dataset, settings: Settings) -> tuple[list[int], list[Box], np.ndarray]:
    """The photo, box and class of each view to learn from. Each photo's plain view comes first, in order."""
    targets, mirrored = dataset.targets(photos).tolist(), settings.mirrored_classes(dataset.classes)
    views: list[tuple[int, Box, int]] = list(zip(range(len(photos)), crops_of(photos), targets, strict=True))
    if settings.effort != "quick":
        for at, (x1, y1, x2, y2) in enumerate(photos.select(BOX).iter_rows()):
            if x1 is not None:
                across, down = _BOX_MARGIN * (x2 - x1), _BOX_MARGIN * (y2 - y1)
                views.append(
                    (at, (max(x1 - across, 0), max(y1 - down, 0), min(x2 + across, 1), min(y2 + down, 1)), targets[at])
                )
        # Each view costs a backbone pass. Mirroring tells most where it changes the class, so the rest wait for `best`.
        views += [
            (at, (box[2], box[1], box[0], box[3]), mirrored[target])
            for at, box, target in views
            if mirrored[target] >= 0 and (settings.effort == "best" or mirrored[target] != target)
        ]
    return [view[0] for view in views], [view[1] for view in views], np.array([view[2] for view in views])


def _held_out(
    photos: pl.DataFrame, targets: np.ndarray, validation: np.ndarray, settings: Settings
) -> list[np.ndarray]:
    if validation.sum() >= _ENOUGH_TO_CHOOSE_BY:
        return [validation]
    units = photos.select(pl.col("content").min().over("unit").rank("dense") - 1).to_series().to_numpy()
    folds = allocate(units, targets, np.full(units.max() + 1, FREE), [1] * _FOLDS, settings.seed)[units]
    # A photo whose class the other folds lack could only be got wrong, and would distort the temperature.
    turns = [(folds == fold) & np.isin(targets, targets[folds != fold]) for fold in range(_FOLDS)]
    return [held for held in turns if held.any()]


def _choose(
    features: np.ndarray,
    targets: np.ndarray,
    turns: list[tuple[np.ndarray, np.ndarray]],
    starts: list[np.ndarray],
    settings: Settings,
    progress: Progress,
) -> tuple[HeadRecipe, float]:
    """The recipe with the least calibrated loss on held-out photos, and its temperature."""
    penalties = (settings.penalty,) if settings.penalty else _PENALTIES
    best = (np.inf, HeadRecipe(starts[0], settings.penalty or _PENALTIES[1], settings.balance), 1.0)
    for done, start in enumerate(starts if turns else []):
        previous = np.inf
        for penalty in penalties:
            recipe = replace(best[1], start=start, penalty=penalty)
            logits = [fit_head(features[learn], targets[learn], recipe)(features[held]) for learn, held in turns]
            temperature, loss = calibrate(np.concatenate(logits), np.concatenate([targets[held] for _, held in turns]))
            if loss < best[0]:
                best = (loss, recipe, temperature)
            if loss > previous:
                break
            previous = loss
        progress.advance("Choosing the head", done + 1, len(starts))
    return best[1:]

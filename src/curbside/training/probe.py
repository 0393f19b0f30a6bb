"""The method for photos: a frozen pretrained backbone, its features cached, and a head chosen on held-out groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from curbside.datasets.allocation import UNASSIGNED, allocate
from curbside.datasets.dataset import Dataset
from curbside.datasets.labels import is_fit_for_validation
from curbside.formatting import pluralise
from curbside.images.decode import MIRRORED_BOX, Box
from curbside.images.framing import sub_box
from curbside.inference.feature_cache import crop_boxes
from curbside.models.backbone import Backbone
from curbside.models.makes import MAKES
from curbside.models.model import LinearHead, MakeCheck, Member
from curbside.models.runtime import Network
from curbside.models.training_record import CurvePoint, TrainingResult
from curbside.parallel import chunked, map_in_threads
from curbside.progress import Progress
from curbside.settings import Settings
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.training.job import TrainingJob, accuracy_and_loss, class_weights, fit_temperature
from curbside.training.linear_head import HeadRecipe, fit_head
from curbside.training.make_check import classes_are_makes, make_check_for, stored_embeddings, widen_margins
from curbside.training.regions import GRID, POOLED, Region, regions

# By cross-validation on car brands, names at this weight cut the loss by a sixth; twice the weight did less.
_NAME_WEIGHT = 50
_PENALTIES = (3, 0.6, 0.12, 0.024, 0.005, 0.001)
_FOLDS = 4
_ENOUGH_TO_CHOOSE_BY = 1000  # validation photos; with fewer, training photos take turns as well
_BOX_MARGIN = 0.05
_MOST_IN_MEMORY = 50_000
_GOOD_WITHOUT_REGIONS, _MOST_FOR_REGIONS = 0.85, 5000


@dataclass(frozen=True)
class _Views:
    """What a head learns from. Each photo's plain view comes first, in order."""

    outputs: np.ndarray
    targets: np.ndarray
    validation: np.ndarray
    plain: np.ndarray
    turns: list[tuple[np.ndarray, np.ndarray]]  # the views to learn from, and those to score
    stretches: np.ndarray  # which part of its group each view is from, by file name


def train_probe(work: TrainingJob) -> TrainingResult:
    settings, backbone = work.settings, Backbone.of(work.settings, work.cache, work.progress)
    # A car that triage has cut out fills the picture, and can spare some pixels.
    backbone = replace(backbone, lean=settings.triage and settings.effort != "best" and not settings.unfreeze)
    photos = work.dataset.samples().sort("content", "label", maintain_order=True)
    if not settings.regions:
        trained, accuracy = _fitted(work, photos, backbone)
        # Looking at regions costs a second pass, which is worth it only where the whole picture does badly.
        if settings.regions is False or accuracy >= _GOOD_WITHOUT_REGIONS or len(photos) > _MOST_FOR_REGIONS:
            return trained
        work.progress.note(f"The whole picture gives {accuracy:.0%} on held-out photos. Trying its parts.")
    return _fitted(work, photos, replace(backbone, grid=GRID))[0]


def _fitted(work: TrainingJob, photos: pl.DataFrame, backbone: Backbone) -> tuple[TrainingResult, float]:
    """The training, and its balanced accuracy on held-out photos."""
    settings, names = work.settings, work.settings.display_names(work.dataset.classes)
    described, make_check = _read_names(backbone, names, settings.prompt)
    # A large set chooses its recipe on a share of its groups, and only the last fit streams through them all.
    share = 1 if backbone.grid or settings.robust else -(-len(photos) // _MOST_IN_MEMORY)
    views = _views(work, photos.filter(pl.col("unit").rank("dense") % share == 0), backbone.network)
    targets, validation, plain = views.targets, views.validation, views.plain
    curve: list[CurvePoint] = []

    def trace(head: LinearHead) -> None:
        train, held = (
            accuracy_and_loss(head(features[plain & side]), targets[plain & side]) for side in (~validation, validation)
        )
        curve.append(CurvePoint(len(curve), *train, *held))

    # NumPy's and SciPy's BLAS each keep a pool of spinning threads, and on small products they starve each other.
    with threadpool_limits(1 if len(targets) < 20_000 else None):
        region = _best_region(views, len(names), settings) if backbone.grid and views.turns else None
        region = region or (next(regions()) if backbone.grid else POOLED)
        features = region.of(views.outputs)
        starts = [np.zeros((features.shape[1], len(names)), np.float32)]
        if described is not None and not region.name and len(described) == features.shape[1]:
            starts.insert(0, described)
        recipe, temperature, accuracy = _choose(features, targets, views.turns, starts, settings, work.progress)
        pilot = fit_head(features[~validation], targets[~validation], recipe, trace)
        head, fitted = pilot if settings.refit is False else fit_head(features, targets, recipe), len(targets)
    if share > 1:
        photos = photos.filter((pl.col("split") == "train") | (settings.refit is not False))
        origins, boxes, every_target = views_of(photos, work.dataset, settings)
        rows = work.feature_cache.mapped_outputs(photos.select("content", "path")[origins], backbone.network, boxes)
        head, fitted = fit_head(rows, every_target, recipe), len(rows)
    whole = (next(regions()) if backbone.grid else POOLED).of(views.outputs[plain & ~validation])
    centres = np.stack(
        [whole[targets[plain & ~validation] == at].mean(0) for at in np.unique(targets[plain & ~validation])]
    )
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    make_check = make_check and widen_margins(make_check, whole, targets[plain & ~validation])
    member, before = (
        Member(backbone.network, temperature, region.on_all_outputs(fit), centres, make_check=make_check)
        for fit in (head, pilot)
    )
    description = (
        f"A linear head on {Path(backbone.name).name} at {backbone.side} pixels{region.name}"
        f"{', started from the class names' if recipe.start.any() else ''}, with penalty {recipe.penalty:g}, fitted to "
        + (
            "the training photos."
            if settings.refit is False
            else f"{pluralise(fitted, 'sample')} of the training and validation photos."
        )
    )
    return TrainingResult(description, member, before, curve, "fitting step"), accuracy


def _read_names(backbone: Backbone, names: Sequence[str], prompt: str) -> tuple[np.ndarray | None, MakeCheck | None]:
    """The head that the class names suggest, and the check for makes outside them."""
    if not classes_are_makes(names):
        return name_weights(backbone, names, prompt), None
    if (stored := stored_embeddings(backbone)) is not None:
        return name_weights(backbone, names, prompt), make_check_for(names, stored)
    # Both lists go in one call, because each call loads the text encoder.
    if (embeddings := backbone.describe([*_prompts(names, prompt), *MAKES])) is None:
        return None, None
    return _NAME_WEIGHT * embeddings[: len(names)].T, make_check_for(names, embeddings[len(names) :])


def _views(work: TrainingJob, photos: pl.DataFrame, network: Network) -> _Views:
    origins, boxes, targets = views_of(photos, work.dataset, work.settings)
    outputs = work.feature_cache.outputs(photos[origins], network, boxes)
    if work.settings.robust:
        outputs = np.concatenate([outputs, corrupted_outputs(photos, network, work)])
        origins, targets = [*origins, *range(len(photos))], np.concatenate([targets, targets[: len(photos)]])
    validation, plain = (photos["split"] == "validation").to_numpy(), np.arange(len(origins)) < len(photos)
    judged = plain & is_fit_for_validation(photos).to_numpy()[origins]
    folds = [held[origins] for held in _held_out(photos, targets[plain], validation, work.settings)]
    turns = [(~held, held & judged) for held in folds if (held & judged).any()]
    stretches = photos.select(((pl.col("path").rank("ordinal") - 1) * _FOLDS // pl.len()).over("unit", "label"))
    return _Views(outputs, targets, validation[origins], plain, turns, stretches.to_series().to_numpy()[origins])


def corrupted_outputs(photos: pl.DataFrame, network: Network, work: TrainingJob) -> np.ndarray:
    """Of one corrupted copy of each photo."""
    import torch

    from curbside.images.corruptions import corrupt_randomly
    from curbside.models.device import seeded

    frames = work.feature_cache.frames(photos, network.side, crop_boxes(photos))

    def batches() -> Iterator[np.ndarray]:
        for rows in chunked(np.arange(len(photos)), 8):
            work.progress.advance("Corrupting", int(rows[-1]) + 1, len(photos))
            pixels = corrupt_randomly(torch.from_numpy(frames[rows]).permute(0, 3, 1, 2))
            yield pixels.permute(0, 2, 3, 1).byte().numpy()

    with seeded(work.settings.seed, torch.device("cpu")):
        return np.concatenate(list(map_in_threads(network.run, batches())))


def _best_region(views: _Views, classes: int, settings: Settings) -> Region:
    turns = views.turns
    if 1 < len(turns) < _FOLDS and views.stretches.max() == _FOLDS - 1:
        # Two or three drives are too few to choose among so many regions by, so stretches of each take turns instead.
        turns = [(views.stretches != at, (views.stretches == at) & views.plain) for at in range(_FOLDS)]

    def loss(region: Region) -> float:
        features = region.of(views.outputs)
        recipe = HeadRecipe(np.zeros((features.shape[1], classes), np.float32), _PENALTIES[2], settings.balance)
        # The whole picture is the safer bet, and has to be clearly beaten.
        return fit_temperature(*_held_out_logits(features, views.targets, turns, recipe))[1] * (
            1.1 if region.name else 1
        )

    return min(regions(), key=loss)


def _held_out_logits(
    features: np.ndarray, targets: np.ndarray, turns: list[tuple[np.ndarray, np.ndarray]], recipe: HeadRecipe
) -> tuple[np.ndarray, np.ndarray]:
    logits = [fit_head(features[learn], targets[learn], recipe)(features[held]) for learn, held in turns]
    return np.concatenate(logits), np.concatenate([targets[held] for _, held in turns])


def name_weights(backbone: Backbone, names: Sequence[str], prompt: str) -> np.ndarray | None:
    """The head that the classes' names alone suggest, if they are words and the backbone reads."""
    if not any(letter.isalpha() for name in names for letter in name):
        return None
    described = backbone.describe(_prompts(names, prompt))
    return None if described is None else _NAME_WEIGHT * described.T


def _prompts(names: Sequence[str], prompt: str) -> list[str]:
    return [prompt.replace("{}", name.replace("_", " ")) for name in names]


def views_of(photos: pl.DataFrame, dataset: Dataset, settings: Settings) -> tuple[list[int], list[Box], np.ndarray]:
    """The photo, box and class of each view to learn from. Each photo's plain view comes first, in order."""
    targets, mirrored = dataset.targets(photos).tolist(), settings.mirror_map(dataset.classes)
    views: list[tuple[int, Box, int]] = list(zip(range(len(photos)), crop_boxes(photos), targets, strict=True))
    if settings.effort != "quick":
        for at, (x1, y1, x2, y2) in enumerate(photos.select(BOX_COLUMNS).iter_rows()):
            if x1 is not None and "crop" not in photos.columns:
                across, down = _BOX_MARGIN * (x2 - x1), _BOX_MARGIN * (y2 - y1)
                views.append(
                    (at, (max(x1 - across, 0), max(y1 - down, 0), min(x2 + across, 1), min(y2 + down, 1)), targets[at])
                )
        # Each view costs a backbone pass. Mirroring tells most where it changes the class, so the rest wait for `best`.
        views += [
            (at, sub_box(box, MIRRORED_BOX), mirrored[target])
            for at, box, target in views
            if dataset.plan is None
            and mirrored[target] >= 0
            and (settings.effort == "best" or mirrored[target] != target)
        ]
    return [view[0] for view in views], [view[1] for view in views], np.array([view[2] for view in views])


def _held_out(
    photos: pl.DataFrame, targets: np.ndarray, validation: np.ndarray, settings: Settings
) -> list[np.ndarray]:
    if validation.sum() >= _ENOUGH_TO_CHOOSE_BY:
        return [validation]
    units = photos.select(pl.col("content").min().over("unit").rank("dense") - 1).to_series().to_numpy()
    folds = allocate(units, targets, np.full(units.max() + 1, UNASSIGNED), [1] * _FOLDS, settings.seed)[units]
    # A photo whose class the other folds lack could only be got wrong, and would distort the temperature.
    return [(folds == fold) & np.isin(targets, targets[folds != fold]) for fold in range(_FOLDS)]


def _choose(
    features: np.ndarray,
    targets: np.ndarray,
    turns: list[tuple[np.ndarray, np.ndarray]],
    starts: list[np.ndarray],
    settings: Settings,
    progress: Progress,
) -> tuple[HeadRecipe, float, float]:
    """The recipe with the least calibrated loss on held-out photos, with its temperature and balanced accuracy."""
    penalties = (settings.penalty,) if settings.penalty else _PENALTIES
    best = (np.inf, HeadRecipe(starts[0], settings.penalty or _PENALTIES[1], settings.balance), 1.0, 1.0)
    for done, start in enumerate(starts if turns else []):
        previous = np.inf
        for penalty in penalties:
            recipe = replace(best[1], start=start, penalty=penalty)
            logits, truth = _held_out_logits(features, targets, turns, recipe)
            temperature, loss = fit_temperature(logits, truth)
            if loss < best[0]:
                balanced = float(np.mean((logits.argmax(1) == truth) * class_weights(truth, 1)))
                best = loss, recipe, temperature, balanced
            if loss > previous:
                break
            previous = loss
        progress.advance("Choosing the head", done + 1, len(starts))
    return best[1:]

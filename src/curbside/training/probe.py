"""Linear probing: a linear head on a frozen backbone's cached embeddings, selected on held-out groups."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from curbside.formatting import pluralise
from curbside.models.backbone import Backbone
from curbside.models.makes import MAKES
from curbside.models.model import LinearHead, MakeCheck, Member
from curbside.models.training_record import CurvePoint, TrainingResult
from curbside.out_of_core.queries import count_rows
from curbside.sources.objects import sample_key
from curbside.sources.photo_table import label_source_column_name
from curbside.training.calibration import accuracy_and_loss, fit_temperature, sample_weights
from curbside.training.head_samples import HeadSamples, embed_samples, embed_to_disk
from curbside.training.head_selection import HeadCandidate, select_head, zero_weights
from curbside.training.job import TrainingJob
from curbside.training.large_probe import choose_subset, stream_heads
from curbside.training.linear_head import HeadRecipe, fit_head
from curbside.training.make_check import build_make_check, classes_are_makes, stored_embeddings, widen_margins
from curbside.training.regions import GRID_SIZE, Region, candidate_regions

# In cross-validation on car brands, text embeddings at this scale cut the loss by a sixth. Twice the scale did less.
_ZERO_SHOT_SCALE = 50
_PENALTIES = (3, 0.6, 0.12, 0.024, 0.005, 0.001)
_DEFAULT_PENALTY = 0.6  # It is used when no photo can be held out.
_REGION_PENALTY = 0.12
_REGION_HANDICAP = 1.1  # The whole image is the safer choice, so a region has to beat it clearly.
_ACCURACY_TO_SKIP_REGIONS = 0.85
_MAX_PHOTOS_FOR_REGIONS = 5000
_MAX_PHOTOS_IN_MEMORY = 50_000


def train_probe(job: TrainingJob) -> TrainingResult:
    """Fit a linear head on the job's backbone, and try regions of the image if the whole image does badly."""
    settings = job.settings
    # A car that triage has cropped fills the image, so a slightly smaller input costs little accuracy.
    reduced = settings.triage and settings.effort != "best" and not settings.unfreeze
    backbone = replace(Backbone.from_settings(settings, job.cache, job.progress), reduced=reduced)
    photos = job.samples("split_unit", label_source_column_name(job.dataset.files))
    if not settings.regions:
        result, accuracy = _fit_probe(job, photos, backbone)
        # Regions cost a second backbone pass.
        is_too_large = count_rows(photos) > _MAX_PHOTOS_FOR_REGIONS
        if settings.regions is False or accuracy >= _ACCURACY_TO_SKIP_REGIONS or is_too_large:
            return result
        job.progress.note(f"The whole image gives {accuracy:.0%} accuracy on held-out photos. Trying regions of it.")
    return _fit_probe(job, photos, replace(backbone, grid=GRID_SIZE))[0]


def zero_shot_head_weights(backbone: Backbone, names: Sequence[str], prompt: str) -> np.ndarray | None:
    """Return a zero-shot head's [feature, class] weights, from the text embeddings of the class names in `prompt`.

    The result is None if the names have no letters or the backbone has no text encoder.
    """
    if not any(letter.isalpha() for name in names for letter in name):
        return None
    embeddings = backbone.embed_texts([prompt.replace("{}", name.replace("_", " ")) for name in names])
    return None if embeddings is None else _ZERO_SHOT_SCALE * embeddings.T


def _fit_probe(job: TrainingJob, photos: pl.LazyFrame, backbone: Backbone) -> tuple[TrainingResult, float]:
    """Select and fit a head on one form of the backbone. Return it with its balanced accuracy on held-out photos."""
    settings, names = job.settings, job.settings.display_names(job.dataset.classes)
    refit = settings.refit is not False
    # A copy of the backbone embeds the names, so that its text encoder is freed before the photos are embedded.
    zero_shot_weights, make_check = _embed_class_names(replace(backbone), names, settings.prompt)
    # A large set selects its recipe on a subset, and only the last fits stream through all of it.
    stored = embed_to_disk(job, photos, backbone.network) if count_rows(photos) > _MAX_PHOTOS_IN_MEMORY else None
    subset = choose_subset(photos) if stored else photos.collect()
    samples = embed_samples(job, subset.sort(*sample_key(subset), "label", maintain_order=True), backbone.network)
    regions = candidate_regions(backbone.grid)
    # NumPy's and SciPy's BLAS each keep a pool of spinning threads, and on small products they starve each other.
    with threadpool_limits(1 if len(samples.targets) < 20_000 and not stored else None):
        region = _select_region(regions, samples, len(names), settings.balance)
        features = region.features(samples.outputs)
        starts = [zero_weights(features, len(names))]
        if zero_shot_weights is not None and region is regions[0] and len(zero_shot_weights) == features.shape[1]:
            starts.insert(0, zero_shot_weights)
        recipe, temperature, accuracy = _select_recipe(job, features, samples, starts)
        curve: list[CurvePoint] = []
        record = partial(_extend_curve, curve, features, samples)
        if stored:
            head_before_refit, head = stream_heads(job, stored, region, recipe, features, record)
            # The temperature so far suits heads that learned from the subset, so it is fitted again if it can be.
            if (scored := samples.is_validation & samples.is_scorable).any():
                temperature, _ = fit_temperature(head_before_refit(features[scored]), samples.targets[scored])
        else:
            is_train = ~samples.is_validation
            head_before_refit = fit_head(features[is_train], samples.targets[is_train], recipe, record)
            head = fit_head(features, samples.targets, recipe) if refit else head_before_refit
    num_samples = len((stored or samples).targets)

    plain_training = samples.is_plain & ~samples.is_validation
    embeddings, targets = regions[0].features(samples.outputs[plain_training]), samples.targets[plain_training]
    centres = np.stack([embeddings[targets == target].mean(0) for target in np.unique(targets)])
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    make_check = make_check and widen_margins(make_check, embeddings, targets)
    member = Member(backbone.network, temperature, region.expand_head(head), centres, make_check=make_check)
    member_before_refit = replace(member, head=region.expand_head(head_before_refit))
    fitted_to = f"{pluralise(num_samples, 'sample')} of the training and validation" if refit else "the training"
    description = (
        f"A linear head on {Path(backbone.name).name} at {backbone.network.side} pixels{region.description}"
        f"{', started from the class names' if recipe.start.any() else ''}, with penalty {recipe.penalty:g}, "
        f"fitted to {fitted_to} photos."
    )
    return TrainingResult(description, member, member_before_refit, curve, "fitting step"), accuracy


def _select_region(regions: list[Region], samples: HeadSamples, num_classes: int, balance: float) -> Region:
    """Return the region whose head has the lowest held-out loss. The first region is the whole image."""
    if len(regions) == 1 or not samples.folds:
        return regions[0]

    def make_candidate(region: Region) -> HeadCandidate:
        features, handicap = region.features(samples.outputs), 1 if region is regions[0] else _REGION_HANDICAP
        return HeadCandidate(features, zero_weights(features, num_classes), balance, handicap=handicap)

    return select_head(regions, make_candidate, [_REGION_PENALTY], samples.targets, samples.region_folds)[0]


def _select_recipe(
    job: TrainingJob, features: np.ndarray, samples: HeadSamples, starts: list[np.ndarray]
) -> tuple[HeadRecipe, float, float]:
    """Choose the starting weights and the penalty. Return the recipe, its temperature and its balanced accuracy."""
    penalty, balance = job.settings.penalty, job.settings.balance
    if not samples.folds:
        return HeadRecipe(starts[0], penalty or _DEFAULT_PENALTY, balance), 1.0, 1.0

    penalties = [penalty] if penalty else _PENALTIES
    start, result = select_head(
        starts,
        lambda start: HeadCandidate(features, start, balance),
        penalties,
        samples.targets,
        samples.folds,
        lambda done: job.progress.advance("Choosing the head", done, len(starts) * len(penalties)),
    )
    targets = samples.targets[result.rows]
    balanced_accuracy = float(np.mean((result.logits.argmax(1) == targets) * sample_weights(targets, 1)))
    return HeadRecipe(start, result.penalty, balance), result.temperature, balanced_accuracy


def _extend_curve(curve: list[CurvePoint], features: np.ndarray, samples: HeadSamples, head: LinearHead) -> None:
    """Add a head's scores on the plain training and validation samples to its learning curve."""

    def score(is_in_split: np.ndarray) -> tuple[Any, Any]:
        rows = samples.is_plain & is_in_split
        return accuracy_and_loss(head(features[rows]), samples.targets[rows])

    curve.append(CurvePoint(len(curve), *score(~samples.is_validation), *score(samples.is_validation)))


def _embed_class_names(
    backbone: Backbone, names: Sequence[str], prompt: str
) -> tuple[np.ndarray | None, MakeCheck | None]:
    """Return the zero-shot weights for the class names and, if the classes are makes, the check for other makes."""
    weights = zero_shot_head_weights(backbone, names, prompt)
    if not classes_are_makes(names):
        return weights, None
    make_embeddings = stored_embeddings(backbone)
    if make_embeddings is None:
        make_embeddings = backbone.embed_texts(list(MAKES))
    return weights, None if make_embeddings is None else build_make_check(names, make_embeddings)

"""Trains a complete model on a dataset, by whichever method suits the photos."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from curbside.datasets.balancing import BalancingPlan
from curbside.datasets.dataset import Dataset
from curbside.errors import SettingsError
from curbside.formatting import abbreviate_list, pluralise
from curbside.images.framing import add_box_margin
from curbside.images.near_duplicates import perceptual_hashes
from curbside.images.selected_photos import SelectedPhotos
from curbside.inference.predictor import Predictor
from curbside.models.model import Locator, Member, Model
from curbside.models.training_record import TrainingResult
from curbside.out_of_core.positions import attach_columns, index_among_selected
from curbside.out_of_core.queries import collect_column, count_rows
from curbside.progress import Progress
from curbside.settings import Settings
from curbside.sources.photo_table import CONTENT_NUMBER, CORRECTION_PREFIX, IS_USED
from curbside.training.ensembles import with_ood_thresholds, with_test_time_augmentation
from curbside.training.job import TrainingJob
from curbside.training.probe import train_probe
from curbside.training.recipe import check_requirements, choose_method, resolve_member_settings, unused_settings

_MIN_PHOTOS_PER_VIEW = 20
_IS_LEARNED = (IS_USED & pl.col("split").is_in(["train", "validation"])).fill_null(False)
_LEARNED_FROM_BOXES = "It learned from boxes, and classifies a given box or a cut-out of one object."


class TrainedModel(NamedTuple):
    """A trained model, the training record of its first member, and the balancing plan that it was trained with."""

    model: Model
    record: TrainingResult
    plan: BalancingPlan | None


def train_model(job: TrainingJob, locator: Locator | None) -> TrainedModel:
    """Balance and crop the job's dataset, then train and calibrate a model on it.

    `locator` is triage's, if the dataset was triaged.
    """
    started = time.monotonic()
    is_triaged = "view" in job.dataset.files.collect_schema() or locator is not None
    check_requirements(job.dataset, job.settings, is_triaged)
    job, locator = _apply_crop_setting(replace(job, dataset=job.dataset.with_balancing_plan(job.settings)), locator)
    settings, dataset = job.settings, job.dataset
    photos, display_names = dataset.photos("train", "validation"), settings.display_names(dataset.classes)
    method = choose_method(photos, count_rows(photos), settings)
    if unused := unused_settings(settings, method):
        alternative = "--unfreeze or --method scratch" if method == "backbone" else "--method backbone"
        job.progress.note(f"No effect with the {method} method: {', '.join(unused)}. See {alternative}.")
    if settings.names and display_names == dataset.classes:
        job.progress.note(f"The display names are for other classes than these: {abbreviate_list(dataset.classes, 5)}.")
    results = [
        _restrict_to_view(result, view)
        for view, view_job in _jobs_by_view(job).items()
        for result in _train_members(view_job, method)
    ]
    use_tta = bool(resolve_member_settings(settings, method)[0].tta)

    def assemble(members: list[Member]) -> Model:
        if use_tta:
            members = with_test_time_augmentation(members, job.mirror_map)
        model = Model(dataset.classes, display_names, dataset.label, members, settings.combine, locator)
        return model.on(job.feature_cache.device)

    model_before_refit = assemble([result.member_before_refit for result in results if result.member_before_refit])
    validation = dataset.validation()
    held_out = Predictor(model_before_refit, job.feature_cache).classify(validation) if len(validation) else None
    model = with_ood_thresholds(assemble([result.member for result in results]), held_out)
    about = {
        "method": method,
        "description": _describe_model(results, settings, use_tta, locator),
        "refitted": settings.refit is not False and any(map(_was_refitted, results)),
        "seconds": round(time.monotonic() - started, 1),
        "settings": settings.stored(),
    }
    if dataset.learns_from_boxes:
        about |= {"learned_from_boxes": True, "description": f"{about['description']} {_LEARNED_FROM_BOXES}"}
    hashes, validation_targets = _hash_influential_photos(dataset, job.progress), dataset.targets(validation)
    model = replace(model, about=about, learned=hashes, validation_targets=validation_targets)
    return TrainedModel(model, results[0], dataset.plan)


def _apply_crop_setting(job: TrainingJob, locator: Locator | None) -> tuple[TrainingJob, Locator | None]:
    """Remove the crops for `--crop off`, or train a localiser and add its crops for `--crop box`."""
    files = job.dataset.files
    if job.dataset.learns_from_boxes:
        if job.settings.crop == "off":
            raise SettingsError("This dataset's samples are boxes. For whole photos, `run` again with --crop off.")
    elif job.settings.crop == "off":
        files, locator = files.drop("crop", strict=False), locator and replace(locator, crops=False)
    elif job.settings.crop == "box" and not locator:
        from curbside.training.localiser import train_localiser

        locator = train_localiser(job)
        outputs = job.feature_cache.outputs(job.dataset.photos("train", "validation"), locator.network)
        crops = pl.Series("crop", add_box_margin(outputs)).arr.to_list()
        files = attach_columns(files, crops.gather(index_among_selected(collect_column(files, _IS_LEARNED))).to_frame())
    return replace(job, dataset=replace(job.dataset, files=files)), locator


def _jobs_by_view(job: TrainingJob) -> dict[str | None, TrainingJob]:
    """Return the whole job under None and, with `--per-view`, a job for each view that has enough photos."""
    jobs: dict[str | None, TrainingJob] = {None: job}
    if not job.settings.per_view:
        return jobs
    files = job.dataset.files
    # A mirror image shows another view, and regions for one view would cost every photo a second backbone pass.
    settings = replace(job.settings, mirroring="off", regions=bool(job.settings.regions))
    by_view = job.dataset.photos("train").drop_nulls("view").group_by("view", "label").len().collect()
    is_learnable = (pl.col("len").sum() >= _MIN_PHOTOS_PER_VIEW) & (pl.len() > 1)
    for view in by_view.filter(is_learnable.over("view"))["view"].unique().sort():
        dataset = replace(job.dataset, files=files.filter(IS_USED, view=view)).with_balancing_plan(job.settings)
        jobs[view] = replace(job, dataset=dataset, settings=settings)
    return jobs


def _train_members(job: TrainingJob, method: str) -> list[TrainingResult]:
    """Train each network of the ensemble that the job's settings ask for, which is usually one."""
    first_job, *other_jobs = (
        replace(job, settings=settings) for settings in resolve_member_settings(job.settings, method)
    )
    if method == "backbone" and not job.settings.unfreeze:
        return [train_probe(member_job) for member_job in (first_job, *other_jobs)]
    # This import loads torch, which a head on cached embeddings doesn't need.
    from curbside.training.classifier import fine_tune, train_from_scratch

    train = fine_tune if method == "backbone" else train_from_scratch
    first = train(first_job, None)
    # With `refit`, only the first network holds the validation photos out, and the rest take its temperature.
    calibrated = first.member if first_job.settings.refit else None
    if calibrated and not other_jobs:
        refitted = train(first_job, calibrated)
        return [replace(first, member=refitted.member, description=refitted.description)]
    return [first, *(train(member_job, calibrated) for member_job in other_jobs)]


def _restrict_to_view(result: TrainingResult, view: str | None) -> TrainingResult:
    before_refit = result.member_before_refit and replace(result.member_before_refit, view=view)
    return replace(result, member=replace(result.member, view=view), member_before_refit=before_refit)


def _was_refitted(result: TrainingResult) -> bool:
    """Return whether the member is another fit than the one that held the validation photos out."""
    before, after = result.member_before_refit, result.member
    return before is None or before.network != after.network or before.head is not after.head


def _hash_influential_photos(dataset: Dataset, progress: Progress) -> Mapping[str, np.ndarray]:
    """Return the perceptual hashes of every photo whose label influenced the model, in order of content.

    The validation photos count, because they chose the temperature. So do photos that triage excluded but that a person
    corrected, because the locator was refitted to them.
    """
    is_corrected = pl.any_horizontal(False, pl.selectors.starts_with(CORRECTION_PREFIX).is_not_null())
    photos = dataset.files.filter(_IS_LEARNED | (is_corrected & ~IS_USED & pl.col("signature").is_not_null()))
    _, rows = np.unique(collect_column(photos, CONTENT_NUMBER).to_numpy(), return_index=True)
    return SelectedPhotos(photos, rows, progress=progress).compute("Hashing photos", perceptual_hashes)


def _describe_model(results: list[TrainingResult], settings: Settings, use_tta: bool, locator: Locator | None) -> str:
    sentences = list(dict.fromkeys(result.description for result in results if not result.member.view))
    if views := list(dict.fromkeys(result.member.view for result in results if result.member.view)):
        sentences.append(f"Photos of {pluralise(len(views), 'view')} ({', '.join(views)}) go to that view's own model.")
    elif len(results) > 1:
        sentences.insert(0, f"The {settings.combine} of {len(results)} networks.")
    if use_tta:
        sentences.append("Each photo is seen in several framings.")
    if locator and locator.crops:
        sentences.append(f"It finds the {'car' if locator.triages else 'subject'} first, and looks at that crop.")
    return " ".join(sentences)

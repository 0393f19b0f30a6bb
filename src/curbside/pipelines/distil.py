"""The `distil` command."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from curbside.datasets.unlabelled import with_unlabelled
from curbside.errors import SettingsError
from curbside.listings.training_filter import triage_labels
from curbside.out_of_core.queries import count_rows
from curbside.pipelines.fit import train_and_score
from curbside.pipelines.prepare import reopen_dataset
from curbside.pipelines.publish import publish
from curbside.pipelines.store import PathLike, Store
from curbside.results import Result
from curbside.settings import DATASET_SETTINGS, Settings
from curbside.sources.read import SourceLike
from curbside.training.pseudo_labels import with_pseudo_labels, with_soft_targets
from curbside.training.recipe import choose_method

STUDENT_BACKBONE = "timm/mobilenetv3_large_100.ra_in1k"
# The student inherits the settings that describe the task, and none of those that made the teacher large.
_INHERITED_SETTINGS = (*DATASET_SETTINGS, "prompt", "crop", "mirror_keeps", "mirror_swaps", "names", "balance", "seed")


def distil(
    store: Store,
    teacher_name: PathLike,
    pseudo: "SourceLike | None",
    options: Mapping[str, Any],
    name: str | None,
    overwrite: bool,
) -> Result:
    """Train a small network on a teacher's dataset and probabilities, and on its labels for the `pseudo` photos."""
    store.check_model_name(name, overwrite)
    teacher = store.open_model(teacher_name)
    prepared = reopen_dataset(store, teacher, options)
    job = prepared.job
    if job.settings.folds:
        raise SettingsError(
            f"{teacher.name} was cross-validated, and its last fit saw every fold. Train it without --folds."
        )
    settings = Settings(**{key: getattr(job.settings, key) for key in _INHERITED_SETTINGS}).changed(options)
    photos = job.dataset.photos("train", "validation")
    if choose_method(photos, count_rows(photos), settings) == "backbone":
        settings = replace(
            settings, backbone=settings.backbone or STUDENT_BACKBONE, unfreeze=settings.unfreeze or "all"
        )
    job = replace(job, settings=settings)
    if pseudo is not None:
        dataset = with_unlabelled(job.dataset, store.scan(store.read(pseudo, Settings()).files), settings, store.cache)
        job = replace(job, dataset=dataset, settings=replace(settings, pseudo_above=options.get("pseudo_above", 0)))
        job = with_pseudo_labels(job, prepared.locator, triage_labels, teacher.model)
    run = train_and_score(replace(prepared, job=with_soft_targets(job, teacher.model)))
    about = {**run.model.about, "description": f"{run.model.about['description']} Distilled from {teacher.name}."}
    return publish(store, replace(run, model=replace(run.model, about=about)), f"{teacher.name}-small", name, overwrite)

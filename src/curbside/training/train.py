"""From a dataset to a model, by whichever method suits the photos."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import polars as pl

from curbside.errors import SettingsError
from curbside.formatting import abbreviate_list, pluralise
from curbside.images.framing import add_box_margin
from curbside.images.near_duplicates import perceptual_hashes
from curbside.images.signature import stack_signatures
from curbside.inference.predictor import Predictor
from curbside.models.model import Locator, Member, Model
from curbside.models.runtime import Network
from curbside.models.training_record import TrainingResult
from curbside.settings import Settings
from curbside.sources.photo_table import CORRECTION_PREFIX, IS_USED
from curbside.training.ensembles import with_ood_thresholds, with_test_time_augmentation
from curbside.training.job import TrainingJob
from curbside.training.probe import train_probe
from curbside.training.recipe import choose_method, members_of, unused_settings

_FEWEST_FOR_A_VIEW = 20


def train_model(work: TrainingJob, locator: Locator | None) -> tuple[Model, TrainingResult]:
    """The model, and the training of its first member. The work is `planned` already."""
    started = time.monotonic()
    work, locator = _cropped(work, locator)
    dataset, photos = work.dataset, work.dataset.photos("train", "validation")
    method = choose_method(photos, len(photos), work.settings)
    if unused := unused_settings(work.settings, method):
        other = "--unfreeze or --method scratch" if method == "backbone" else "--method backbone"
        work.progress.note(f"No effect with the {method} method: {', '.join(unused)}. See {other}.")
    if work.settings.names and work.settings.display_names(dataset.classes) == dataset.classes:
        work.progress.note(
            f"The display names are for other classes than these: {abbreviate_list(dataset.classes, 5)}."
        )
    plans, on_cpu = members_of(work.settings, method), cache(Network.on_cpu)
    parts = [part for own, view in _by_view(work) for part in _members(own, plans, method, view)]

    def assembled(members: list[Member]) -> Model:
        # A head may be fitted to features from a GPU, but the model is scored in the runtime that `predict` uses.
        members = [replace(member, network=on_cpu(member.network)) for member in members]
        members = (
            with_test_time_augmentation(members, work.settings.mirror_map(dataset.classes)) if plans[0].tta else members
        )
        names = work.settings.display_names(dataset.classes)
        return Model(dataset.classes, names, dataset.label, members, work.settings.combine, locator)

    pilot, validation = (
        assembled([part.member_before_refit for part in parts if part.member_before_refit]),
        dataset.validation(),
    )
    held_out = Predictor(pilot, work.feature_cache).classify(validation) if len(validation) else None
    model = with_ood_thresholds(assembled([part.member for part in parts]), held_out)
    about = {
        "method": method,
        "description": _described(parts, plans[0], locator),
        "refitted": any(
            not part.member_before_refit
            or part.member_before_refit.network != part.member.network
            or part.member_before_refit.head is not part.member.head
            for part in parts
        ),
        "seconds": round(time.monotonic() - started, 1),
        "settings": work.settings.stored(),
    }
    # Validation photos count as learned too: they chose the temperature.
    # So do photos that triage removed but that a person corrected, since the crop was refitted to them.
    corrected = pl.any_horizontal(False, pl.selectors.starts_with(CORRECTION_PREFIX).is_not_null())
    removed = dataset.files.filter(corrected & ~IS_USED & pl.col("signature").is_not_null())
    known = perceptual_hashes(
        stack_signatures(pl.concat([photos, removed]).unique("content").sort("content")["signature"].to_list())
    )
    return replace(model, about=about, learned=known, validation_targets=dataset.targets(validation)), parts[0]


def _cropped(work: TrainingJob, locator: Locator | None) -> tuple[TrainingJob, Locator | None]:
    files = work.dataset.files
    if work.settings.crop == "off":
        files, locator = files.drop("crop", strict=False), locator and replace(locator, crops=False)
    elif work.settings.crop == "box" and not locator:
        from curbside.training.networks import train_localiser

        locator, photos = train_localiser(work), work.dataset.photos("train", "validation").unique("content")
        crops = add_box_margin(work.feature_cache.outputs(photos, locator.network))
        files = files.join(
            photos.select("content", crop=pl.Series(crops.tolist())), on="content", how="left", maintain_order="left"
        )
    return replace(work, dataset=replace(work.dataset, files=files)), locator


def _by_view(work: TrainingJob) -> list[tuple[TrainingJob, str | None]]:
    """All the photos, which answer where no view's own network does; then those of each view that has enough."""
    parts: list[tuple[TrainingJob, str | None]] = [(work, None)]
    if not work.settings.per_view:
        return parts
    if "view" not in (files := work.dataset.files).columns:
        raise SettingsError("--per-view routes each photo by triage's view. Add --triage, or --preset cars.")
    for view in files["view"].drop_nulls().unique().sort():
        own = replace(work.dataset, files=files.filter(IS_USED, view=view), plan=None).with_balancing_plan(
            work.settings
        )
        if len(train := own.photos("train")) >= _FEWEST_FOR_A_VIEW and train["label"].n_unique() > 1:
            # A mirror image is another view, and regions for one view would cost every photo a second pass.
            settings = replace(work.settings, mirroring="off", regions=bool(work.settings.regions))
            parts.append((replace(work, dataset=own, settings=settings), view))
    return parts


def _members(work: TrainingJob, plans: list[Settings], method: str, view: str | None) -> list[TrainingResult]:
    plans = [replace(plan, mirroring=work.settings.mirroring, regions=work.settings.regions) for plan in plans]
    if method == "backbone" and not work.settings.unfreeze:
        parts = [train_probe(replace(work, settings=plan)) for plan in plans]
    else:
        # Imported here, because it loads torch and a head on cached features needn't.
        from curbside.training.networks import fine_tune, train_from_scratch

        train: Callable[[TrainingJob, Member | None], TrainingResult] = (
            fine_tune if method == "backbone" else train_from_scratch
        )
        parts = [train(replace(work, settings=plans[0]), None)]
        # With `refit`, only the first network leaves validation out. It calibrates the rest.
        pilot = parts[0].member if plans[0].refit else None
        parts += [train(replace(work, settings=plan), pilot) for plan in plans[1:]]
        if pilot and len(plans) == 1:
            again = train(replace(work, settings=plans[0]), pilot)
            parts = [replace(parts[0], member=again.member, description=again.description)]
    return [
        replace(
            part,
            member=replace(part.member, view=view),
            member_before_refit=part.member_before_refit and replace(part.member_before_refit, view=view),
        )
        for part in parts
    ]


def _described(parts: list[TrainingResult], settings: Settings, locator: Locator | None) -> str:
    sentences = list(dict.fromkeys(part.description for part in parts if not part.member.view))
    if views := list(dict.fromkeys(part.member.view for part in parts if part.member.view)):
        sentences.append(f"Photos of {pluralise(len(views), 'view')} ({', '.join(views)}) go to that view's own.")
    elif len(parts) > 1:
        sentences.insert(0, f"The {settings.combine} of {len(parts)} networks.")
    if settings.tta:
        sentences.append("Each photo is seen in several framings.")
    if locator and locator.crops:
        sentences.append(f"It finds the {'car' if locator.triages else 'subject'} first, and looks at that crop.")
    return " ".join(sentences)

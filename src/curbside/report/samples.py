"""What training will see: shown beside the originals, or written out."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from curbside.datasets.dataset import Dataset
from curbside.datasets.model_labels import is_unscorable, label_source_column
from curbside.images.augment import Augmenter
from curbside.images.decode import Box
from curbside.images.framing import crop_keeping_aspect, crop_to_square
from curbside.images.preview import as_jpeg
from curbside.inference.feature_cache import crop_boxes
from curbside.models.device import seeded
from curbside.parallel import map_in_threads
from curbside.progress import Progress
from curbside.report.experiments import balancing_section, plan_section
from curbside.report.sheet import Section, Strip, picture, sheet
from curbside.settings import Settings
from curbside.sources.class_folders import folder_names, write_manifest
from curbside.storage import atomic_write, escape_for_spreadsheets
from curbside.training.networks import boxes_of, scratch_preprocessor
from curbside.training.recipe import choose_method, members_of, recipe_for

Photo = dict[str, Any]

_ORIGINALS, _VARIANTS = 8, 6
_SHOWN_SIDE, _WRITTEN_SIDE = 160, 640


def samples_page(dataset: Dataset, settings: Settings) -> str:
    train = dataset.photos("train")
    sections = [balancing_section(dataset.plan), plan_section(dataset)] if dataset.plan else []
    from_scratch = choose_method(train, len(train), settings) == "scratch"
    if from_scratch or settings.unfreeze or not sections:
        sections.append(_loop_section(dataset, settings, from_scratch))
    return sheet("Training samples", dataset.summary(), sections)


def _loop_section(dataset: Dataset, settings: Settings, from_scratch: bool) -> Section:
    photos = dataset.photos("train").sample(fraction=1, shuffle=True, seed=settings.seed)
    photos = photos.sort(pl.int_range(pl.len()).over("label"), maintain_order=True).head(_ORIGINALS)
    own = (
        members_of(settings, "scratch")[0]
        if from_scratch
        else replace(settings, image_size=_SHOWN_SIDE, input_range="0..1")
    )
    recipe, mirrored = recipe_for(len(photos), own), settings.mirror_map(dataset.classes)
    frames = np.stack(
        [crop_to_square(path, recipe.frame, box) for path, box in zip(photos["path"], crop_boxes(photos), strict=True)]
    )
    columns = frames, boxes_of(photos), np.array(mirrored)[dataset.targets(photos)] >= 0
    with seeded(settings.seed, torch.device("cpu")):
        augment = Augmenter(scratch_preprocessor(recipe, own, frames), own)
        inputs = augment(*(torch.from_numpy(np.concatenate([column] * _VARIANTS)) for column in columns))[0]
    low, high = inputs.amin((1, 2, 3), keepdim=True), inputs.amax((1, 2, 3), keepdim=True)
    pixels = (255 * (inputs - low) / (high - low + 1e-6)).byte().permute(0, 2, 3, 1).numpy()
    names = settings.display_names(dataset.classes)
    strips = [
        Strip(
            names[target],
            [(picture(frames[at]), "original"), *((picture(sample), "") for sample in pixels[at :: len(photos)])],
        )
        for at, target in enumerate(dataset.targets(photos))
    ]
    text = (
        "Training distorts each photo differently in every batch. Each set shows an original, and then distorted "
        "samples as the network gets them. You should still be able to tell the class of every sample."
    )
    if not from_scratch and not settings.unfreeze:
        text += " These photos go to a frozen backbone, which gets no such samples without --unfreeze or --per-cell."
    return Section("Augmentation in the training loop", text, strips=strips)


def write_samples(dataset: Dataset, target: Path, progress: Progress) -> None:
    """As a list if `target` is a .csv file, and otherwise as `split/class/` folders of pictures."""
    samples = pl.concat([dataset.samples(), dataset.photos("test")], how="diagonal")
    boxes, by_model = crop_boxes(samples), samples.with_columns(by_model=is_unscorable(samples))["by_model"]
    with atomic_write(target) as draft:
        if target.suffix.lower() == ".csv":
            numbers = np.array([(*box, 1, 0, 0, 0, 1, 0)[:10] for box in boxes])
            names = ["crop_left", "crop_top", "crop_right", "crop_bottom", *(f"warp_{at}" for at in range(6))]
            table = samples.select("path", "label", "split", group="unit").hstack(
                pl.DataFrame(numbers, names, orient="row")
            )
            table = table.with_columns(samples.select(label_source_column(samples)))
            escape_for_spreadsheets(table, relative=False).write_csv(draft, float_precision=5)
            return
        folders = folder_names(dataset.classes)
        # The group leads the name, so that a run on these folders keeps it together again.
        names = [
            f"{split}/{folders[label]}/{unit:06}_{number}.jpg"
            for number, (split, label, unit) in enumerate(samples.select("split", "label", "unit").iter_rows())
        ]
        jobs = zip((draft / name for name in names), samples.iter_rows(named=True), boxes, strict=True)
        for done, _ in enumerate(map_in_threads(_write_sample, jobs), 1):
            progress.advance("Writing", done, len(samples))
        write_manifest(draft, folders, 1, pl.Series(names).filter(by_model).to_list())


def _write_sample(job: tuple[Path, Photo, Box]) -> None:
    file, photo, box = job
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(as_jpeg(crop_keeping_aspect(photo["path"], (photo["width"], photo["height"]), box, _WRITTEN_SIDE)))

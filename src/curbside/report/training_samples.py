"""Shows the samples that training would see, for `preview`: on a page beside their originals, or written to disk."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import torch

from curbside.datasets.dataset import Dataset
from curbside.datasets.model_labels import is_unscorable, label_source_columns_to_write
from curbside.images.augment import Augmenter
from curbside.images.decode import Box
from curbside.images.framing import crop_keeping_aspect, crop_to_square
from curbside.images.preview import encode_jpeg
from curbside.inference.feature_cache import crop_boxes
from curbside.models.device import seeded
from curbside.out_of_core.batches import iter_batches, with_row_ranges
from curbside.out_of_core.positions import sample_rows
from curbside.out_of_core.queries import count_rows
from curbside.parallel import map_in_threads
from curbside.progress import Progress
from curbside.report.balancing_sections import added_samples_section, cell_sizes_section
from curbside.report.components import ImageRow, Section, image_url, render_page
from curbside.settings import Settings
from curbside.sources.class_folders import folder_names, write_manifest
from curbside.storage import atomic_write, escape_for_spreadsheets
from curbside.training.loop_inputs import build_scratch_preprocessor, subject_boxes
from curbside.training.recipe import choose_method, resolve_member_settings, scratch_recipe

_ORIGINALS, _SAMPLES_PER_ORIGINAL = 8, 6
_MAX_CANDIDATES = 10_000
_PAGE_IMAGE_SIDE, _FILE_IMAGE_SIDE = 160, 640
_CROP_COLUMNS = ("crop_left", "crop_top", "crop_right", "crop_bottom", *(f"warp_{index}" for index in range(6)))
_IDENTITY_WARP = (1, 0, 0, 0, 1, 0)


def render_samples_page(dataset: Dataset, settings: Settings) -> str:
    """Return the HTML of the preview page, which shows the balancing plan, the augmentation, or both."""
    train = dataset.photos("train")
    sections = [cell_sizes_section(dataset.plan), added_samples_section(dataset.plan, train)] if dataset.plan else []
    from_scratch = choose_method(train, count_rows(train), settings) == "scratch"
    if from_scratch or settings.unfreeze or not sections:
        sections.append(_augmentation_section(dataset, settings, from_scratch))
    return render_page("Training samples", dataset.summary(), sections)


def write_samples(dataset: Dataset, target: Path, progress: Progress) -> None:
    """Write the samples of every split: as a list if `target` is a .csv file, or else as `split/class/` folders."""
    dataset = replace(dataset, files=dataset.files.drop("signature"))
    samples = pl.concat([dataset.samples(scratch=target.parent), dataset.photos("test")], how="diagonal")
    with atomic_write(target) as draft:
        if target.suffix.lower() == ".csv":
            _write_sample_list(samples, draft)
        else:
            _write_sample_folders(samples, dataset.classes, draft, progress)


def _augmentation_section(dataset: Dataset, settings: Settings, from_scratch: bool) -> Section:
    """Show a few training photos, of different classes where possible, each beside augmented samples of it."""
    photos = sample_rows(dataset.photos("train"), _MAX_CANDIDATES).sample(fraction=1, shuffle=True, seed=settings.seed)
    photos = photos.sort(pl.int_range(pl.len()).over("label"), maintain_order=True).head(_ORIGINALS)
    if from_scratch:
        network_settings = resolve_member_settings(settings, "scratch")[0]
    else:
        network_settings = replace(settings, image_size=_PAGE_IMAGE_SIDE, input_range="0..1")
    recipe, targets = scratch_recipe(len(photos), network_settings), dataset.targets(photos)
    crops = zip(photos["path"], crop_boxes(photos), strict=True)
    originals = np.stack([crop_to_square(path, recipe.frame, box) for path, box in crops])
    can_mirror = np.array(settings.mirror_map(dataset.classes))[targets] >= 0
    batch = [
        np.concatenate([array] * _SAMPLES_PER_ORIGINAL) for array in (originals, subject_boxes(photos), can_mirror)
    ]
    with seeded(settings.seed, torch.device("cpu")):
        augment = Augmenter(build_scratch_preprocessor(recipe, network_settings, originals), network_settings)
        inputs = augment(*map(torch.from_numpy, batch))[0]
    # The network's inputs are normalised, so each is stretched back to the range of a byte.
    low, high = inputs.amin((1, 2, 3), keepdim=True), inputs.amax((1, 2, 3), keepdim=True)
    samples = (255 * (inputs - low) / (high - low + 1e-6)).byte().permute(0, 2, 3, 1).numpy()
    class_names, image_rows = settings.display_names(dataset.classes), []
    for index, target in enumerate(targets):
        augmented = [(image_url(sample), "") for sample in samples[index :: len(photos)]]
        image_rows.append(ImageRow(class_names[target], [(image_url(originals[index]), "original"), *augmented]))
    text = (
        "Training augments each photo differently in every batch. Each row shows an original, and then augmented "
        "samples as the network gets them. You should still be able to tell the class of every sample."
    )
    if not from_scratch and not settings.unfreeze:
        text += " These photos go to a frozen backbone, which gets no such samples without --unfreeze or --per-cell."
    return Section("Augmentation in the training loop", text, image_rows=image_rows)


def _write_sample_list(samples: pl.LazyFrame, file: Path) -> None:
    """Write a CSV row for each sample, with its photo, label, split, group, crop and affine warp."""
    group, label_source = pl.col("split_unit").alias("group"), label_source_columns_to_write(samples)
    with file.open("wb") as stream:
        for batch, rows in with_row_ranges(iter_batches(samples)):
            # A box has its four edges, followed by the six numbers of its warp if it has one.
            boxes = np.array([(*box, *_IDENTITY_WARP)[: len(_CROP_COLUMNS)] for box in crop_boxes(batch)], float)
            crops = pl.DataFrame(boxes, _CROP_COLUMNS, orient="row")
            table = escape_for_spreadsheets(batch.select("path", "label", "split", group, *crops, *label_source), False)
            stream.write(table.write_csv(include_header=rows.start == 0, float_precision=5).encode())


def _write_sample_folders(samples: pl.LazyFrame, classes: list[str], root: Path, progress: Progress) -> None:
    """Write each sample as a JPEG in `root/split/class/`, with a manifest that lets Curbside read the folders back."""
    class_folders, total, model_labelled = folder_names(classes), count_rows(samples), list[str]()

    def write_sample(sample: tuple[str, str, int, int, Box]) -> None:
        name, path, width, height, box = sample
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encode_jpeg(crop_keeping_aspect(path, (width, height), box, _FILE_IMAGE_SIDE)))

    for batch, rows in with_row_ranges(iter_batches(samples)):
        # Each file name starts with the group, so that a run on these folders keeps the group together again.
        names = [
            f"{split}/{class_folders[label]}/{group:06}_{index}.jpg"
            for index, (split, label, group) in enumerate(batch["split", "label", "split_unit"].iter_rows(), rows.start)
        ]
        written = zip(names, batch["path"], batch["width"], batch["height"], crop_boxes(batch), strict=True)
        for done, _ in enumerate(map_in_threads(write_sample, written), rows.start + 1):
            progress.advance("Writing", done, total)
        model_labelled.extend(batch.with_columns(file=pl.Series(names)).filter(is_unscorable(batch))["file"])
    write_manifest(root, class_folders, 1, model_labelled)

"""Chooses the training method, and the hyperparameters and ensemble members that follow from `--effort`."""

import math
import time
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.errors import DatasetError, SettingsError
from curbside.images.signature import inspect_photo
from curbside.out_of_core.batches import AnyTable, iter_batches
from curbside.out_of_core.queries import count_rows
from curbside.settings import Settings
from curbside.sources.objects import has_objects, sample_sizes
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.sources.scan import with_relative_boxes

_SCRATCH_SIDE_AND_EPOCHS = {"quick": (32, 7), "standard": (48, 28), "best": (48, 20)}
_FINE_TUNING_EPOCHS = {"quick": 3, "standard": 8, "best": 20}
_BEST_IMAGE_SIZES, _BEST_WIDTH = (32, 40, 48), 64
_REFERENCE_SET_SIZE = 20_000  # A smaller set gets more epochs, since it needs nearly as many steps.
_MAX_EPOCH_MULTIPLIER = 12
_MIN_LOCALISER_BOXES = 50
_MAX_PIXELS_PER_BATCH = 2**22


@dataclass(frozen=True)
class Recipe:
    """The training loop's hyperparameters. The defaults were chosen on held-out GTSRB tracks, never on its test set."""

    side: int  # The network's input size, in pixels.
    epochs: int
    batch: int
    learning_rate: float = 0.06  # It is Muon's rate for the filters or, without Muon, AdamW's rate for everything.
    use_muon: bool = True
    label_smoothing: float = 0.3
    # A photo is sampled in proportion to this plus its recent error, so that most time goes to the hard photos.
    easy_weight: float = 0.3

    @property
    def frame(self) -> int:
        """The side that photos are cached at. A small input is sampled from a larger frame, which keeps warps sharp."""
        return max(self.side, min(48, round(1.5 * self.side)))


def scratch_recipe(num_photos: int, settings: Settings) -> Recipe:
    """Return the recipe for training from scratch on this many photos. Values that the user has set take priority."""
    side, epochs = _SCRATCH_SIDE_AND_EPOCHS[settings.effort]
    epoch_multiplier = min(max(_REFERENCE_SET_SIZE / num_photos, 1), _MAX_EPOCH_MULTIPLIER)
    side = settings.image_sizes()[0] or side
    batch_size = settings.batch_size or min(256, max(32, num_photos // 8), _MAX_PIXELS_PER_BATCH // side**2)
    recipe = Recipe(side, settings.epochs or math.ceil(epochs * epoch_multiplier), min(batch_size, max(32, num_photos)))
    if settings.network not in (None, "compact", "vgg"):  # Muon needs a batch norm after every convolution.
        recipe = replace(recipe, learning_rate=2e-3, use_muon=False, label_smoothing=0.1)
    return replace(recipe, learning_rate=settings.learning_rate or recipe.learning_rate)


def fine_tuning_recipe(side: int, is_convolutional: bool, settings: Settings) -> Recipe:
    """Return the recipe for fine-tuning a CNN or a ViT. Values that the user has set take priority."""
    epochs = settings.epochs or _FINE_TUNING_EPOCHS[settings.effort]
    rate = settings.learning_rate or (2e-4 if is_convolutional else 2e-5)
    return Recipe(side, epochs, settings.batch_size or 32, rate, use_muon=False, label_smoothing=0.1, easy_weight=1)


def uses_compact_network(settings: Settings) -> bool:
    """Return whether training from scratch would use the default architecture."""
    return settings.network in (None, "compact")


def choose_method(sizes: AnyTable, num_photos: int, settings: Settings) -> Literal["scratch", "backbone"]:
    """Choose the training method. `sizes` has the scanned rows, or some of them, and an object's box is its size."""
    if settings.network is not None and (settings.unfreeze or settings.method == "backbone"):
        raise SettingsError("--network trains from scratch, so it can't go with --unfreeze or --method backbone.")
    if settings.method != "auto":
        return settings.method
    if settings.network is not None or settings.width or settings.depth or settings.unfreeze:
        return "backbone" if settings.unfreeze else "scratch"
    columns = pl.selectors.by_name("width", "height", "is_object", *BOX_COLUMNS, require_all=False)
    batches = map(sample_sizes, iter_batches(sizes.select(columns)))
    sides = (batch.select(pl.max_horizontal("width", "height").cast(pl.Float64)) for batch in batches)
    median_side = pl.concat(sides).median().item()
    # A backbone has little to work with in a thumbnail, and a network from scratch needs many examples.
    suits_scratch = (median_side <= 96 and num_photos >= 200) or (median_side <= 200 and num_photos >= 1500)
    return "scratch" if suits_scratch and settings.backbone is None else "backbone"


def surely_needs_backbone(photos: pl.LazyFrame, settings: Settings) -> bool:
    """Return whether a few sampled photos already show that training will use a backbone, before all are scanned."""
    count = count_rows(photos)
    rows = photos.gather_every(max(1, count // 1000)).collect()
    sizes = sample_sizes(measure_sampled_rows(rows, sample_photos(rows["path"], 9, max_seconds=1)[0]))
    # Halving the sizes allows for a sample that happens to have the larger photos.
    return choose_method(sizes.fill_null(strategy="mean").fill_null(0) / 2, count, settings) == "backbone"


def measure_sampled_rows(photos: pl.DataFrame, sample: pl.DataFrame) -> pl.DataFrame:
    """Return the unscanned rows whose photos are in a result of `sample_photos`, with sizes and boxes as scanned."""
    return with_relative_boxes(photos.join(sample.select("path", "width", "height").unique("path"), on="path"))


def sample_photos(paths: pl.Series, max_photos: int, max_seconds: float) -> tuple[pl.DataFrame, float]:
    """Decode random photos. Return their `path`, `width`, `height` and `error`, and the mean seconds for each."""
    rows, started = [], time.monotonic()
    for path in paths.sample(min(len(paths), max_photos), seed=0, shuffle=True):
        (_, width, height, _, _, error), _ = inspect_photo(path)
        rows.append((path, width, height, error))
        if time.monotonic() - started > max_seconds and any(row[-1] is None for row in rows):
            break
    schema = {"path": pl.String, "width": pl.Int64, "height": pl.Int64, "error": pl.String}
    return pl.DataFrame(rows, schema, orient="row"), (time.monotonic() - started) / max(len(rows), 1)


def unused_settings(settings: Settings, method: str) -> list[str]:
    """Return the names of the settings that the user has changed and that have no effect with this method."""
    names = ["backbone", "penalty"] if method == "scratch" else ["width", "depth", "input_range"]
    if method == "backbone" and not settings.unfreeze:
        names += ["epochs", "batch_size", "learning_rate", "patience", "tensorboard", "dropout"]
        names += [] if settings.per_cell else list(settings.augmentation_ranges())
    defaults = Settings()
    return [name for name in names if getattr(settings, name) != getattr(defaults, name)]


def resolve_member_settings(settings: Settings, method: str) -> list[Settings]:
    """Return the settings of each network in the model, with the options that the user left unset filled in."""
    is_compact = method == "scratch" and uses_compact_network(settings)
    if settings.robust is None:  # With enough epochs, robust training costs the compact network no clean accuracy.
        settings = replace(settings, robust=is_compact and settings.effort != "quick")
    if settings.effort == "best":
        settings = replace(settings, tta=settings.tta is not False)
        if method == "scratch":
            settings = replace(settings, refit=settings.refit is not False)
        if is_compact:
            width, image_size = settings.width or _BEST_WIDTH, settings.image_size or _BEST_IMAGE_SIZES
            settings = replace(settings, width=width, image_size=image_size)
    sizes = settings.image_sizes()
    return [
        replace(settings, seed=(settings.seed + index) % 2**32, image_size=sizes[index % len(sizes)])
        for index in range(settings.members or len(sizes))
    ]


def check_requirements(dataset: Dataset, settings: Settings, is_triaged: bool) -> None:
    """Raise an error if the settings need boxes or views that the dataset doesn't have."""
    if settings.per_view and not is_triaged:
        raise SettingsError("--per-view routes each photo by triage's view. Add --triage, or --preset cars.")
    if settings.crop == "box" and not is_triaged and not has_objects(dataset.files):
        boxes = count_rows(dataset.photos("train").drop_nulls("x1"))
        if boxes < _MIN_LOCALISER_BOXES:
            raise DatasetError(
                f"--crop box learns from boxes in the table, and needs {_MIN_LOCALISER_BOXES}. "
                f"The training split has {boxes}."
            )

"""Everything that `--effort` decides, and the choice between the methods."""

import math
import time
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from curbside.errors import SettingsError
from curbside.images.signature import inspect_photo
from curbside.settings import Settings


@dataclass(frozen=True)
class Recipe:
    """For the training loop. The defaults were chosen on held-out GTSRB tracks, never on its test set."""

    side: int
    epochs: int
    batch: int
    rate: float = 0.06  # Muon's, for the filters; or AdamW's, for everything
    muon: bool = True
    smoothing: float = 0.3
    # A photo is drawn in proportion to this plus its recent error, so time goes to those still unlearned.
    easy_weight: float = 0.3

    @property
    def frame(self) -> int:
        """The side that photos are kept at. A small input is sampled from a larger frame, which keeps warps sharp."""
        return max(self.side, min(48, round(1.5 * self.side)))


_SIDES_AND_EPOCHS = {"quick": (32, 7), "standard": (48, 28), "best": (48, 20)}
_FINE_TUNING_EPOCHS = {"quick": 3, "standard": 8, "best": 20}
_BEST_SIZES, _BEST_WIDTH = (32, 40, 48), 64
_EPOCH_SIZE = 20_000  # a smaller set gets more epochs, since it needs nearly as many steps
_MOST_EXTRA_EPOCHS = 12
_MOST_PIXELS_IN_A_BATCH = 2**22


def recipe_for(photos: int, settings: Settings) -> Recipe:
    side, epochs = _SIDES_AND_EPOCHS[settings.effort]
    extra = min(max(_EPOCH_SIZE / photos, 1), _MOST_EXTRA_EPOCHS)
    side = settings.image_sizes()[0] or side
    batch = settings.batch_size or min(256, max(32, photos // 8), _MOST_PIXELS_IN_A_BATCH // side**2)
    recipe = Recipe(side, settings.epochs or math.ceil(epochs * extra), min(batch, max(32, photos)))
    if settings.network not in (None, "compact", "vgg"):  # Muon needs batch norm after every convolution
        recipe = replace(recipe, rate=2e-3, muon=False, smoothing=0.1)
    return replace(recipe, rate=settings.learning_rate or recipe.rate)


def fine_tuning_recipe(side: int, convolutional: bool, settings: Settings) -> Recipe:
    epochs, rate = _FINE_TUNING_EPOCHS[settings.effort], 2e-4 if convolutional else 2e-5
    return Recipe(
        side, settings.epochs or epochs, settings.batch_size or 32, settings.learning_rate or rate, False, 0.1, 1
    )


def choose_method(sizes: pl.DataFrame, photos: int, settings: Settings) -> Literal["scratch", "backbone"]:
    """From the `width` and `height` of the photos, or of a sample of them."""
    if settings.network is not None and (settings.unfreeze or settings.method == "backbone"):
        raise SettingsError("--network trains from scratch, so it can't go with --unfreeze or --method backbone.")
    if settings.method != "auto":
        return settings.method
    if settings.network is not None or settings.width or settings.depth or settings.unfreeze:
        return "backbone" if settings.unfreeze else "scratch"
    typical = sizes.select(pl.max_horizontal("width", "height").median()).item()
    # A backbone has little to work with in a thumbnail, and a network from scratch needs many examples.
    small = (typical <= 96 and photos >= 200) or (typical <= 200 and photos >= 1500)
    return "scratch" if small and settings.backbone is None else "backbone"


def surely_needs_backbone(photos: pl.DataFrame, settings: Settings) -> bool:
    """From a few of the photos, before all are read. Halving their size leaves room for the luck of the sample."""
    return choose_method(sampled_sizes(photos["path"], 9)[0].fill_null(0) / 2, len(photos), settings) == "backbone"


def sampled_sizes(paths: pl.Series, most: int) -> tuple[pl.DataFrame, float]:
    """The `width` and `height` of as many as can be read in a second, and the seconds that each took."""
    sizes, started = [], time.monotonic()
    for path in paths.sample(min(len(paths), most), seed=0, shuffle=True):
        sizes.append(inspect_photo(path)[0][1:3])
        if time.monotonic() - started > 1:
            break
    table = pl.DataFrame(sizes, schema={"width": pl.Int64, "height": pl.Int64}, orient="row")
    return table.fill_null(strategy="mean"), (time.monotonic() - started) / len(sizes)


def unused_settings(settings: Settings, method: str) -> list[str]:
    """Those that the user has set, and that this method has no use for."""
    names = ["backbone", "penalty"] if method == "scratch" else ["width", "depth", "input_range"]
    if method == "backbone" and not settings.unfreeze:
        names += ["epochs", "batch_size", "learning_rate", "patience", "tensorboard", "dropout"]
        names += [] if settings.per_cell else list(settings.augmentation_ranges())
    return [name for name in names if getattr(settings, name) != getattr(Settings, name)]


def members_of(settings: Settings, method: str) -> list[Settings]:
    """The settings of each network in the model. `best` turns on whatever the user has left open."""
    if settings.robust is None:  # given time, it costs the compact network no clean accuracy
        compact = method == "scratch" and settings.network in (None, "compact")
        settings = replace(settings, robust=compact and settings.effort != "quick")
    if best := settings.effort == "best":
        settings = replace(settings, tta=settings.tta is not False)
    if best and method == "scratch":
        settings = replace(settings, refit=settings.refit is not False)
        if settings.network in (None, "compact"):
            settings = replace(
                settings, width=settings.width or _BEST_WIDTH, image_size=settings.image_size or _BEST_SIZES
            )
    sizes = settings.image_sizes()
    return [
        replace(settings, seed=(settings.seed + number) % 2**32, image_size=sizes[number % len(sizes)])
        for number in range(settings.members or len(sizes))
    ]

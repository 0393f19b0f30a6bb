"""Everything that `--effort` decides, and the choice between the two methods."""

import math
from dataclasses import dataclass
from typing import Literal

import polars as pl

from curbside.settings import Settings


@dataclass(frozen=True)
class Recipe:
    """For the compact network. Chosen on held-out GTSRB tracks, never on its test set."""

    side: int
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    epochs: int
    batch: int = 256
    filter_rate: float = 0.06
    readout_rate: float = 6e-4
    norm_rate: float = 6e-3
    smoothing: float = 0.3
    # A photo is drawn in proportion to this plus its recent error, so time goes to those still unlearned.
    easy_weight: float = 0.3


_RECIPES = {
    "quick": (32, (32, 64, 128), (1, 1, 1), 7),
    "standard": (48, (32, 64, 128), (1, 1, 1), 28),
    "best": (48, (64, 128, 256), (1, 1, 1), 40),
}
_EPOCH_SIZE = 20_000  # a smaller set gets more epochs, since it needs nearly as many steps
_MOST_EXTRA_EPOCHS = 12


def recipe_for(photos: int, settings: Settings) -> Recipe:
    side, widths, depths, epochs = _RECIPES[settings.effort]
    extra = min(max(_EPOCH_SIZE / photos, 1), _MOST_EXTRA_EPOCHS)
    return Recipe(
        side, widths, depths, settings.epochs or math.ceil(epochs * extra), batch=min(256, max(32, photos // 8))
    )


def choose_method(sizes: pl.DataFrame, photos: int, settings: Settings) -> Literal["compact", "backbone"]:
    """From the `width` and `height` of the photos, or of a sample of them."""
    if settings.method != "auto":
        return settings.method
    typical = sizes.select(pl.max_horizontal("width", "height").median()).item()
    # A backbone has little to work with in a thumbnail, and a network from scratch needs many examples.
    return "compact" if (typical <= 96 and photos >= 200) or (typical <= 200 and photos >= 1500) else "backbone"

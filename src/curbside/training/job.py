"""What every method of training is given, and gives back."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy.optimize import minimize_scalar

from curbside.datasets.dataset import Dataset
from curbside.inference.feature_cache import FeatureCache
from curbside.metrics import log_loss
from curbside.progress import Progress
from curbside.settings import Settings


@dataclass(frozen=True)
class SoftTargets:
    """Another model's probabilities for some photos, by content."""

    contents: pl.Series  # sorted
    probabilities: np.ndarray

    def probabilities_for(self, photos: pl.DataFrame, mirrored: list[int]) -> np.ndarray:
        """Softened, since what it takes a photo's runners-up to be is what a label can't tell."""
        soft = np.sqrt(self.probabilities[self.contents.search_sorted(photos["content"]).to_numpy()])
        if "mirrored" in photos.columns:
            turned = soft[:, [at if other < 0 else other for at, other in enumerate(mirrored)]]
            soft = np.where(photos["mirrored"].fill_null(False).to_numpy()[:, None], turned, soft)
        return np.asarray(soft / soft.sum(1, keepdims=True), np.float32)


@dataclass(frozen=True)
class TrainingJob:
    dataset: Dataset
    settings: Settings
    cache: Path
    progress: Progress
    teacher: SoftTargets | None = None

    @property
    def feature_cache(self) -> FeatureCache:
        return FeatureCache(self.cache, self.progress)

    def with_balancing_plan(self) -> "TrainingJob":
        return replace(self, dataset=self.dataset.with_balancing_plan(self.settings))


def accuracy_and_loss(logits: np.ndarray, targets: np.ndarray) -> tuple[float, float] | tuple[None, None]:
    """Accuracy and loss."""
    return (float((logits.argmax(1) == targets).mean()), log_loss(logits, targets)) if len(targets) else (None, None)


def fit_temperature(logits: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """The temperature under which held-out photos are likeliest, and their loss under it."""
    if not len(targets):
        return 1.0, 0.0
    # Half a mistake is added, as if the runner-up were right that often: a faultless sample isn't certainty.
    doubt, runners_up = 0.5 / (len(targets) + 1), np.argsort(logits, axis=1)[:, -2]

    def loss(log_temperature: float) -> float:
        scaled = logits.astype(float) / np.exp(log_temperature)
        return (1 - doubt) * log_loss(scaled, targets) + doubt * log_loss(scaled, runners_up)

    best = minimize_scalar(loss, bounds=(-3, 3), method="bounded", options={"xatol": 1e-3})
    return float(np.exp(best.x)), float(best.fun)


def class_weights(targets: np.ndarray, balance: float) -> np.ndarray:
    """A weight for each photo, 1 on average: all equal at `balance` 0, and equal in sum for each class at 1."""
    weights = np.bincount(targets)[targets] ** -float(balance)
    return np.asarray(weights / weights.mean(), np.float32)

"""The inputs that every training method is given."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.inference.feature_cache import CROP_COLUMNS, FeatureCache
from curbside.models.device_choice import choose_inference_device
from curbside.out_of_core.batches import iter_with_progress, spill
from curbside.out_of_core.disk_rows import Rows
from curbside.out_of_core.keys import hash_rows
from curbside.progress import Progress
from curbside.settings import Settings


@dataclass(frozen=True)
class SoftTargets:
    """A teacher model's [photo, class] probabilities, for distillation.

    `hashes` are the `hash_rows` of the columns `key`, in ascending order. `rows` gives each one's row in
    `probabilities`.
    """

    key: list[str]
    hashes: np.ndarray
    rows: np.ndarray
    probabilities: Rows

    def probabilities_for(self, photos: pl.DataFrame, mirror_map: list[int]) -> np.ndarray:
        """Return the photos' probabilities at temperature 2, with the classes swapped in rows marked `mirrored`.

        The temperature brings out the teacher's runner-up classes, which a hard label can't convey.
        """
        positions = np.searchsorted(self.hashes, hash_rows(photos, self.key))
        soft = np.sqrt(self.probabilities[self.rows[positions]])
        if "mirrored" in photos.columns:
            swapped = soft[:, [index if partner < 0 else partner for index, partner in enumerate(mirror_map)]]
            soft = np.where(photos["mirrored"].fill_null(False).to_numpy()[:, None], swapped, soft)
        return np.asarray(soft / soft.sum(1, keepdims=True), np.float32)


@dataclass(frozen=True)
class TrainingJob:
    """A dataset to train on, with the settings, the workspace's cache folder and a teacher's targets, if any."""

    dataset: Dataset
    settings: Settings
    cache: Path
    progress: Progress
    teacher: SoftTargets | None = None

    @property
    def feature_cache(self) -> FeatureCache:
        """The cache of frames and network outputs in this job's workspace."""
        return FeatureCache(self.cache, self.progress, choose_inference_device(self.settings.device))

    @property
    def scratch(self) -> Path:
        """The folder for temporary files, which is made if it doesn't exist."""
        self.cache.mkdir(parents=True, exist_ok=True)
        return self.cache

    def samples(self, *columns: str) -> pl.LazyFrame:
        """Return the dataset's samples with their crops and these columns, as a table that is quick to read again."""
        samples = self.dataset.samples(*CROP_COLUMNS, *columns, scratch=self.scratch).drop("cell", "seed", strict=False)
        return spill(iter_with_progress(samples, self.progress, "Listing the samples"), self.scratch)

    @property
    def mirror_map(self) -> list[int]:
        """For each class, the index of the class that its mirror image has, or -1 if it must not be mirrored."""
        return self.settings.mirror_map(self.dataset.classes)

"""A model's answers for the same photos under every kind and severity of corruption."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl
import torch

from curbside.datasets.dataset import Dataset
from curbside.evaluation.scoring import measure_name
from curbside.images.corruptions import CORRUPTIONS, SEVERITIES, corrupt
from curbside.images.framing import crop_and_resize
from curbside.inference.predictor import Predictor
from curbside.metrics import Measure, Score, proportion_score
from curbside.models.device import seeded
from curbside.models.model import Model
from curbside.parallel import chunked, map_in_threads
from curbside.progress import Progress
from curbside.summary import describe_score_basis

_LONGEST_SIDE, _SHORTEST_SIDE = 448, 32
_PIXELS_IN_A_BATCH = 2**19  # which keeps a batch in the processor's cache
_SAMPLE_FOR_SMALL_NETWORKS, _SAMPLE_FOR_BACKBONES = 3000, 64


@dataclass(frozen=True)
class Robustness:
    photos: pl.DataFrame
    targets: np.ndarray
    clean_right: np.ndarray
    clean_confidence: float
    right: dict[str, np.ndarray]  # [severity, photo] for each kind
    confidence: dict[str, np.ndarray]  # its mean at each severity
    unsure: dict[str, np.ndarray]  # the share that is marked unlike the training set
    examples: dict[str, list[np.ndarray]]  # one photo, clean and at each severity
    left_out: Mapping[str, int] = field(default_factory=dict)  # test photos for each reason, apart from sampling

    @property
    def measure(self) -> Measure:
        return measure_name(self.photos)

    @property
    def basis(self) -> str:
        return describe_score_basis(self.measure, self.left_out)

    @property
    def clean(self) -> Score:
        return proportion_score(self.clean_right, self.photos["unit"].to_numpy())

    @property
    def accuracy(self) -> dict[str, list[float]]:
        return {kind: right.mean(1).tolist() for kind, right in self.right.items()}

    def mean_error(self, kinds: Iterable[str]) -> float:
        """Over these kinds and all severities. It is not mCE, which divides by AlexNet's errors."""
        return float(1 - np.mean([self.right[kind] for kind in kinds]))


def sample_test_photos(dataset: Dataset, model: Model, size: int | None, seed: int) -> pl.DataFrame:
    """Each photo is classified 96 times, so by default only as many are taken as a few minutes allow."""
    photos = dataset.photos("test").sort("content")
    size = size or (_SAMPLE_FOR_SMALL_NETWORKS if model.is_small else _SAMPLE_FOR_BACKBONES)
    return photos[np.sort(np.random.default_rng(seed).permutation(len(photos))[:size])]


def score_under_corruption(
    model: Model, photos: pl.DataFrame, targets: np.ndarray, seed: int, progress: Progress
) -> Robustness:
    """The corrupted pixels depend on the photos and the seed alone, so any two models meet the very same."""
    typical = np.array(photos.select(pl.col("width", "height").median()).row(0))
    scale = np.clip(1, _SHORTEST_SIDE / typical.min(), _LONGEST_SIDE / typical.max())
    width, height = (max(round(side * scale), 16) for side in typical)
    pictures = np.stack(
        [np.asarray(own) for own in map_in_threads(partial(crop_and_resize, size=(width, height)), photos["path"])]
    )
    rows = photos.select("cropped", error=pl.lit(None, pl.String))
    size, shard = max(1, _PIXELS_IN_A_BATCH // (width * height)), model.shard_size
    shown = int(
        np.argsort(pictures.std((1, 2, 3)) * (photos["width"] >= typical[0]).to_numpy())[int(0.9 * (len(photos) - 1))]
    )
    examples: dict[str, list[np.ndarray]] = {kind: [pictures[shown]] for kind in CORRUPTIONS}

    def shards(kind: str | None, severity: int) -> Iterator[tuple[pl.DataFrame, list[np.ndarray]]]:
        for at in chunked(range(len(pictures)), size):
            pixels = pictures[at.start : at.stop]
            if kind:
                changed = corrupt(torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous(), kind, severity)
                pixels = changed.byte().permute(0, 2, 3, 1).contiguous().numpy()
                examples[kind] += [pixels[shown - at.start]] if shown in at else []
            yield from zip(chunked(rows[at.start : at.stop], shard), map(list, chunked(pixels, shard)), strict=True)

    def measured(kind: str | None, severity: int) -> tuple[np.ndarray, float, float]:
        with seeded(seed * 100 + severity, torch.device("cpu")):
            parts = list(map_in_threads(lambda part: Predictor(model).predict(*part), shards(kind, severity)))
        probabilities = np.concatenate([part.probabilities for part in parts])
        unsure = np.concatenate([part.photos["out_of_distribution"] for part in parts]).mean()
        return probabilities.argmax(1) == targets, float(probabilities.max(1).mean()), float(unsure)

    right, confidence, unsure = {}, {}, {}
    for done, kind in enumerate(CORRUPTIONS):
        progress.advance("Corrupting", done, len(CORRUPTIONS))
        severities = [measured(kind, severity) for severity in range(1, SEVERITIES + 1)]
        right[kind], confidence[kind], unsure[kind] = map(np.array, zip(*severities, strict=True))
    progress.advance("Corrupting", len(CORRUPTIONS), len(CORRUPTIONS))
    return Robustness(photos, targets, *measured(None, 0)[:2], right, confidence, unsure, examples)

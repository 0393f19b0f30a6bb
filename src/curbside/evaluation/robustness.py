"""A model's answers for the same photos under every kind and severity of corruption."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl
import torch

from curbside.datasets.dataset import Dataset
from curbside.evaluation.predictions import answer_shard
from curbside.evaluation.scoring import measure_on
from curbside.images.corruptions import KINDS, SEVERITIES, corrupted
from curbside.images.framing import framed
from curbside.metrics import Measure, Score, share_of
from curbside.models.device import seeded
from curbside.models.model import Model
from curbside.progress import Progress
from curbside.shards import in_threads, sliced
from curbside.summary import basis_of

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
        return measure_on(self.photos)

    @property
    def basis(self) -> str:
        return basis_of(self.measure, self.left_out)

    @property
    def clean(self) -> Score:
        return share_of(self.clean_right, self.photos["unit"].to_numpy())

    @property
    def accuracy(self) -> dict[str, list[float]]:
        return {kind: right.mean(1).tolist() for kind, right in self.right.items()}

    def mean_error(self, kinds: Iterable[str]) -> float:
        """Over these kinds and all severities. It is not mCE, which divides by AlexNet's errors."""
        return float(1 - np.mean([self.right[kind] for kind in kinds]))


def sample_of(dataset: Dataset, model: Model, size: int | None, seed: int) -> pl.DataFrame:
    """Each photo is classified 96 times, so by default only as many are taken as a few minutes allow."""
    photos = dataset.photos("test").sort("content")
    size = size or (_SAMPLE_FOR_SMALL_NETWORKS if model.is_small else _SAMPLE_FOR_BACKBONES)
    return photos[np.sort(np.random.default_rng(seed).permutation(len(photos))[:size])]


def under_corruption(
    model: Model, photos: pl.DataFrame, targets: np.ndarray, seed: int, progress: Progress
) -> Robustness:
    """The corrupted pixels depend on the photos and the seed alone, so any two models meet the very same."""
    typical = np.array(photos.select(pl.col("width", "height").median()).row(0))
    scale = np.clip(1, _SHORTEST_SIDE / typical.min(), _LONGEST_SIDE / typical.max())
    width, height = (max(round(side * scale), 16) for side in typical)
    pictures = np.stack([np.asarray(own) for own in in_threads(partial(framed, size=(width, height)), photos["path"])])
    rows = photos.select("cropped", error=pl.lit(None, pl.String))
    size, shard = max(1, _PIXELS_IN_A_BATCH // (width * height)), model.shard_size
    shown = int(
        np.argsort(pictures.std((1, 2, 3)) * (photos["width"] >= typical[0]).to_numpy())[int(0.9 * (len(photos) - 1))]
    )
    examples: dict[str, list[np.ndarray]] = {kind: [pictures[shown]] for kind in KINDS}

    def shards(kind: str | None, severity: int) -> Iterator[tuple[pl.DataFrame, list[np.ndarray]]]:
        for at in sliced(range(len(pictures)), size):
            pixels = pictures[at.start : at.stop]
            if kind:
                changed = corrupted(torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous(), kind, severity)
                pixels = changed.byte().permute(0, 2, 3, 1).contiguous().numpy()
                examples[kind] += [pixels[shown - at.start]] if shown in at else []
            yield from zip(sliced(rows[at.start : at.stop], shard), map(list, sliced(pixels, shard)), strict=True)

    def measured(kind: str | None, severity: int) -> tuple[np.ndarray, float, float]:
        with seeded(seed * 100 + severity, torch.device("cpu")):
            parts = list(in_threads(lambda part: answer_shard(model, *part), shards(kind, severity)))
        probabilities = np.concatenate([part for _, part in parts])
        unsure = np.concatenate([part["unfamiliar"] for part, _ in parts]).mean()
        return probabilities.argmax(1) == targets, float(probabilities.max(1).mean()), float(unsure)

    right, confidence, unsure = {}, {}, {}
    for done, kind in enumerate(KINDS):
        progress.advance("Corrupting", done, len(KINDS))
        severities = [measured(kind, severity) for severity in range(1, SEVERITIES + 1)]
        right[kind], confidence[kind], unsure[kind] = map(np.array, zip(*severities, strict=True))
    progress.advance("Corrupting", len(KINDS), len(KINDS))
    return Robustness(photos, targets, *measured(None, 0)[:2], right, confidence, unsure, examples)

"""Scores a model on the same photos under every kind and severity of corruption."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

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
from curbside.out_of_core.keys import sorted_rows
from curbside.out_of_core.positions import take_rows
from curbside.parallel import chunked, map_in_threads
from curbside.progress import Progress
from curbside.sources.objects import sample_key, sample_noun, sample_regions, sample_sizes
from curbside.summary import describe_score_basis

_MIN_SIDE, _MAX_SIDE = 32, 448
_PIXELS_PER_BATCH = 2**19  # A batch of this size stays in the processor's cache.
_SAMPLE_FOR_SMALL_NETWORKS, _SAMPLE_FOR_BACKBONES = 3000, 64


@dataclass(frozen=True)
class Robustness:
    """A model's results on clean and corrupted photos. The four dictionaries have a key for each kind of corruption.

    - `correct` says whether each prediction matches its label, as [severity, photo].
    - `confidence` is the mean confidence at each severity.
    - `unsure_share` is the share of photos that are flagged as out-of-distribution at each severity.
    - `examples` is one photo's image, first clean and then at each severity.
    - `left_out` counts the test photos that can't be scored, by reason. It doesn't count those outside the sample.
    """

    photos: pl.DataFrame
    targets: np.ndarray
    clean_correct: np.ndarray
    clean_confidence: float
    correct: dict[str, np.ndarray]
    confidence: dict[str, np.ndarray]
    unsure_share: dict[str, np.ndarray]
    examples: dict[str, list[np.ndarray]]
    left_out: Mapping[str, int] = field(default_factory=dict)

    @property
    def measure(self) -> Measure:
        """What the scores measure: accuracy, or agreement with a model's labels."""
        return measure_name(self.photos)

    @property
    def basis(self) -> str:
        """The sentences that say which photos the scores leave out, and whether the scores are only agreement."""
        return describe_score_basis(self.measure, self.left_out, sample_noun(self.photos))

    @property
    def groups(self) -> np.ndarray:
        """Each photo's group, as in `Evaluation.groups`."""
        return self.photos["split_unit"].to_numpy()

    @property
    def clean(self) -> Score:
        """The accuracy without corruption."""
        return proportion_score(self.clean_correct, self.groups)

    @property
    def accuracy(self) -> dict[str, list[float]]:
        """The accuracy at each severity, for each kind of corruption."""
        return {kind: correct.mean(1).tolist() for kind, correct in self.correct.items()}

    def mean_error(self, kinds: Iterable[str]) -> float:
        """Return the error over these kinds and all severities. It isn't mCE, which divides by AlexNet's errors."""
        return float(1 - np.mean([self.correct[kind] for kind in kinds]))

    def mean_accuracy(self, kinds: Iterable[str]) -> float:
        """Return the accuracy over these kinds and all severities."""
        return 1 - self.mean_error(kinds)


def sample_test_photos(dataset: Dataset, model: Model, size: int | None, seed: int) -> pl.DataFrame:
    """Return a seeded random sample of the test photos.

    Each photo will be classified 96 times, so the default size is what the model can do in a few minutes.
    """
    photos = dataset.photos("test")
    order = sorted_rows(photos, *sample_key(photos))
    size = size or (_SAMPLE_FOR_SMALL_NETWORKS if model.is_small else _SAMPLE_FOR_BACKBONES)
    return take_rows(photos, pl.Series(order[np.sort(np.random.default_rng(seed).permutation(len(order))[:size])]))


def score_under_corruption(
    model: Model, photos: pl.DataFrame, targets: np.ndarray, seed: int, progress: Progress
) -> Robustness:
    """Classify the photos clean, and with each kind of corruption at each severity.

    The corrupted pixels depend only on the photos and the seed, so any two models are tested on identical images.
    """
    predictor, images = Predictor(model), _load_at_median_size(photos)
    rows = photos.select("cropped", error=pl.lit(None, pl.String))
    batch_size = max(1, _PIXELS_PER_BATCH // (images.shape[1] * images.shape[2]))
    # Corruptions are easiest to see on a photo that is at least as wide as the median and has high contrast.
    widths = sample_sizes(photos)["width"]
    contrast = images.std((1, 2, 3)) * (widths >= widths.median()).to_numpy()
    example_index = int(np.argsort(contrast)[int(0.9 * (len(photos) - 1))])
    examples = {kind: [images[example_index]] for kind in CORRUPTIONS}

    def corrupt_shards(kind: str | None, severity: int) -> Iterator[tuple[pl.DataFrame, list[np.ndarray]]]:
        """Yield rows and their corrupted images in shards for the predictor, and keep the example's image."""
        for start in range(0, len(images), batch_size):
            batch, batch_rows = images[start : start + batch_size], rows[start : start + batch_size]
            if kind:
                corrupted = corrupt(torch.from_numpy(batch).permute(0, 3, 1, 2).contiguous(), kind, severity)
                batch = corrupted.byte().permute(0, 2, 3, 1).contiguous().numpy()
                if start <= example_index < start + batch_size:
                    examples[kind].append(batch[example_index - start])
            image_shards = map(list, chunked(batch, model.shard_size))
            yield from zip(chunked(batch_rows, model.shard_size), image_shards, strict=True)

    def score(kind: str | None, severity: int) -> tuple[np.ndarray, float, float]:
        """Return which predictions are correct, the mean confidence, and the out-of-distribution share."""
        with seeded(seed * 100 + severity, torch.device("cpu")):
            shards = list(map_in_threads(lambda shard: predictor.predict(*shard), corrupt_shards(kind, severity)))
        probabilities = np.concatenate([shard.probabilities for shard in shards])
        flagged = np.concatenate([shard.photos["out_of_distribution"] for shard in shards])
        return probabilities.argmax(1) == targets, float(probabilities.max(1).mean()), float(flagged.mean())

    correct, confidence, unsure_share = {}, {}, {}
    for done, kind in enumerate(CORRUPTIONS):
        progress.advance("Corrupting", done, len(CORRUPTIONS))
        by_severity = [score(kind, severity) for severity in range(1, SEVERITIES + 1)]
        correct[kind], confidence[kind], unsure_share[kind] = map(np.array, zip(*by_severity, strict=True))
    progress.advance("Corrupting", len(CORRUPTIONS), len(CORRUPTIONS))
    clean_correct, clean_confidence, _ = score(None, 0)
    return Robustness(photos, targets, clean_correct, clean_confidence, correct, confidence, unsure_share, examples)


def _load_at_median_size(photos: pl.DataFrame) -> np.ndarray:
    """Cut out the samples at their median size, kept between the side limits, as [photo, height, width, RGB]."""
    median_size = np.array(sample_sizes(photos).median().row(0))
    scale = np.clip(1, _MIN_SIDE / median_size.min(), _MAX_SIDE / median_size.max())
    width, height = (max(round(side * scale), 16) for side in median_size)
    crops = zip(photos["path"], sample_regions(photos), strict=True)
    images = map_in_threads(lambda crop: crop_and_resize(crop[0], (width, height), crop[1]), crops)
    return np.stack([np.asarray(image) for image in images])

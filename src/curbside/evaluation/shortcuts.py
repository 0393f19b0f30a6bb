"""Finds shortcuts: properties such as darkness, the camera or the background that predict the label by accident."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.evaluation.findings import Finding
from curbside.evaluation.scoring import replace_signatures_with_brightness
from curbside.evaluation.slices import CONDITION_FIELDS, MIDDLE_BIN, bin_by_quality, categorical_fields
from curbside.metrics import BackgroundScore
from curbside.sources.objects import sample_noun

_MIN_PHOTOS = 40
_MIN_CORRELATION = _MIN_SHARE_GAP = 0.25
_PERMUTATIONS, _FALSE_ALARM_RATE = 999, 0.02
_MIN_BACKGROUND_GAIN = 0.1  # This is a share of the gap between guessing and a perfect score.
_BIN_NOUNS = {
    "darkest": "Darkness",
    "brightest": "Brightness",
    "softest": "Softness",
    "sharpest": "Sharpness",
    "smallest": "Small size",
    "largest": "Large size",
}


@dataclass(frozen=True)
class _Association:
    """A value of a property and a class that goes with it, with the class's share of the photos with and without it."""

    value: str
    target: int
    share_with: float
    share_without: float


def shortcut_findings(dataset: Dataset, class_names: list[str]) -> Iterator[Finding]:
    """Yield a finding for each image quality or condition field, such as `weather`, that predicts a class."""
    photos = replace_signatures_with_brightness(dataset.signature_sample())
    if len(photos) < _MIN_PHOTOS:
        return
    qualities, noun = bin_by_quality(photos), sample_noun(photos)
    conditions = {name: values for name, values in categorical_fields(photos) if name.lower() in CONDITION_FIELDS}
    properties, targets, groups = qualities | conditions, dataset.targets(photos), photos["split_unit"].to_numpy()
    for name, values in properties.items():
        # The false alarm rate is divided among the properties that are tested (Bonferroni's correction).
        association = _find_association(values, targets, groups, _FALSE_ALARM_RATE / len(properties))
        if association is None:
            continue
        if name in qualities:
            subject, selection = _BIN_NOUNS[association.value], f"the {association.value} {noun}s"
        else:
            subject, selection = f"The field {name}", f"the {noun}s with {name}={association.value}"
        class_name = class_names[association.target]
        yield Finding(
            f"{subject} predicts {class_name}",
            f"{association.share_with:.0%} of {selection} are labelled {class_name}, against "
            f"{association.share_without:.0%} of the other {noun}s. A model can learn this shortcut instead of the "
            "subject, and its score wouldn't show that. Add such photos of the other classes, or leave these out.",
        )


def background_findings(background: BackgroundScore | None) -> Iterator[Finding]:
    """Yield a finding that says whether the background alone predicts the label, if that was tested."""
    if background is None:
        return
    guessing = background.majority_share
    figures = (
        "A simple model that sees only what is outside the boxes predicts the label of "
        f"{background.accuracy.value:.0%} of photos, and guessing gives {guessing:.0%}."
    )
    if background.accuracy.low > guessing + _MIN_BACKGROUND_GAIN * (1 - guessing):
        advice = "A showroom or a watermark may go with a class. Crop with --triage or --crop box, and vary the places."
        yield Finding("The background predicts the label", f"{figures} {advice}")
    else:
        yield Finding("No background shortcut was found", figures, serious=False)


def _find_association(values: pl.Series, targets: np.ndarray, groups: np.ndarray, max_p: float) -> _Association | None:
    """Return the value and class that correlate most, or None if the correlation is weak.

    It is also None if a permutation test gives a p-value above `max_p`.
    """
    categories, codes = np.unique(values.to_numpy(), return_inverse=True)
    class_count, total, category_sizes = targets.max() + 1, len(targets), np.bincount(codes)[:, None]

    def correlate(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the phi coefficient and the class's share with and without the value, each as [category, class]."""
        cells = codes * class_count + labels
        counts = np.bincount(cells, minlength=len(categories) * class_count).reshape(-1, class_count)
        share_with, share_without = counts / category_sizes, (counts.sum(0) - counts) / (total - category_sizes)
        class_share, category_share = counts.sum(0) / total, category_sizes / total
        variance_ratio = category_share * (1 - category_share) / (class_share * (1 - class_share) + 1e-9)
        phi = (share_with - share_without) * np.sqrt(variance_ratio)
        return phi * (categories != MIDDLE_BIN)[:, None], share_with, share_without

    phi, share_with, share_without = correlate(targets)
    best = np.unravel_index(phi.argmax(), phi.shape)
    if phi[best] < _MIN_CORRELATION or share_with[best] - share_without[best] < _MIN_SHARE_GAP:
        return None
    # A listing's photos share their label and their light, so labels are permuted in blocks of one group and class.
    # Where groups often hold several classes, as a drive does, each photo is a block.
    _, first_of_block, block_ids = np.unique(groups * class_count + targets, return_index=True, return_inverse=True)
    if np.unique(groups).size <= 0.8 * len(first_of_block):
        first_of_block = block_ids = np.arange(total)
    random = np.random.default_rng(0)
    permuted = (random.permutation(targets[first_of_block])[block_ids] for _ in range(_PERMUTATIONS))
    as_strong = sum(correlate(labels)[0].max() >= phi[best] for labels in permuted)
    if (as_strong + 1) / (_PERMUTATIONS + 1) > max_p:
        return None
    return _Association(str(categories[best[0]]), int(best[1]), float(share_with[best]), float(share_without[best]))

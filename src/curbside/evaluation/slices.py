"""Accuracy on parts of the test set, and properties that give the label away without being the subject."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.evaluation.findings import Finding
from curbside.evaluation.scoring import Evaluation
from curbside.images.signature import brightness, stack_signatures
from curbside.metrics import BackgroundScore, Score, Scores, proportion_score
from curbside.sources.photo_table import FIELD_PREFIX, LABEL_SOURCE_FIELD, field_names

_MOST_VALUES, _MOST_FIELDS = 20, 12
_SHUFFLES = 999
_FEWEST_PHOTOS = 40
_ENDS = {"brightness": ("darkest", "brightest"), "sharpness": ("softest", "sharpest"), "size": ("smallest", "largest")}
_QUALITIES = {
    "darkest": "Darkness",
    "brightest": "Brightness",
    "softest": "Softness",
    "sharpest": "Sharpness",
    "smallest": "Small size",
    "largest": "Large size",
}
# Fields that describe how a photo was taken, not what it shows.
_CIRCUMSTANCES = {
    "light",
    "lighting",
    "weather",
    "time",
    "daytime",
    "season",
    "camera",
    "device",
    "source",
    "site",
    "dealer",
    "seller",
    "city",
}


@dataclass(frozen=True)
class Slice:
    by: str
    value: str
    accuracy: Score


def quarters(photos: pl.DataFrame) -> dict[str, pl.Series]:
    """Each photo's quarter, or the middle half, by brightness, sharpness and size. What hardly varies is left out."""
    signatures = stack_signatures(photos["signature"].to_list())
    measured = {
        "brightness": (brightness(signatures).mean((1, 2)), 8),
        "sharpness": (photos["sharpness"].to_numpy(), 0.02),
        "size": (np.log((photos["width"] * photos["height"]).to_numpy()), 0.1),
    }
    found = {}
    for name, (values, least_spread) in measured.items():
        (low, high), (lowest, highest) = np.quantile(values, [0.25, 0.75]), _ENDS[name]
        below, above = values < min(low + 1e-9, high - least_spread), values > max(high - 1e-9, low + least_spread)
        if below.any() or above.any():
            found[name] = pl.Series(np.where(below, lowest, np.where(above, highest, "middle")))
    return found


def score_slices(evaluation: Evaluation) -> list[Slice]:
    photos, right = evaluation.photos, evaluation.probabilities.argmax(1) == evaluation.targets
    columns = dict(list(_small_fields(photos))[:_MOST_FIELDS])
    if "view" in photos.columns:
        columns.setdefault("view", photos["view"].fill_null("(no car seen)"))
    groups = photos["unit"].to_numpy()
    return [
        Slice(name, value, proportion_score(right[own], groups[own]))
        for name, values in (columns | quarters(photos)).items()
        for value in values.unique().sort()
        if (own := (values == value).to_numpy()).any()
    ]


def slice_findings(slices: list[Slice], scores: Scores) -> Iterator[Finding]:
    overall = scores.accuracy
    weak = [own for own in slices if own.accuracy.high < overall.value and own.accuracy.value < overall.value - 0.03]
    if weak := sorted(weak, key=lambda own: own.accuracy.value)[:4]:
        listed = ", ".join(f"{own.by} {own.value} ({own.accuracy.value:.0%})" for own in weak)
        yield Finding("Weak slices", f"{scores.measure.capitalize()} is clearly lower on: {listed}.")


def shortcut_findings(dataset: Dataset, names: list[str]) -> Iterator[Finding]:
    photos = dataset.signature_sample()
    if len(photos) < _FEWEST_PHOTOS:
        return
    targets = dataset.targets(photos)
    properties = quarters(photos) | {
        name: values for name, values in _small_fields(photos) if name.lower() in _CIRCUMSTANCES
    }
    for name, values in properties.items():
        if found := _giveaway(values, targets, photos["unit"].to_numpy(), len(properties)):
            value, target, inside, outside = found
            title = _QUALITIES[value] if name in _ENDS and value in _QUALITIES else f"The field {name}"
            which = f"the {value} photos" if name in _ENDS else f"the photos with {name} {value}"
            yield Finding(
                f"{title} predicts {names[target]}",
                f"{inside:.0%} of {which} are {names[target]}, against {outside:.0%} of the rest. "
                "A model can learn that instead of the subject, and its score wouldn't show it. "
                "Add such photos of the other classes, or leave these out.",
            )


def _small_fields(photos: pl.DataFrame) -> Iterator[tuple[str, pl.Series]]:
    for name in field_names(photos):
        values = photos[FIELD_PREFIX + name].fill_null("(none)")
        restates_label = (
            photos.select(pl.struct(FIELD_PREFIX + name, "label").n_unique()).item()
            == values.n_unique()
            == photos["label"].n_unique()
        )
        if (
            1 < values.n_unique() <= _MOST_VALUES
            and (not restates_label or name.lower() in _CIRCUMSTANCES)
            and name != LABEL_SOURCE_FIELD
        ):
            yield name, values


def _giveaway(
    values: pl.Series, targets: np.ndarray, groups: np.ndarray, tests: int
) -> tuple[str, int, float, float] | None:
    """The value and class that go together most strongly, if more so than under any likely shuffle of the labels."""
    kinds, codes = np.unique(values.to_numpy(), return_inverse=True)
    classes, sizes = targets.max() + 1, np.bincount(codes)[:, None]

    def ties(own: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        together = np.bincount(codes * classes + own, minlength=len(kinds) * classes).reshape(-1, classes)
        inside, outside = together / sizes, (together.sum(0) - together) / (len(own) - sizes)
        share, weight = together.sum(0) / len(own), sizes / len(own)
        correlation = (inside - outside) * np.sqrt(weight * (1 - weight) / (share * (1 - share) + 1e-9))
        return correlation * (kinds != "middle")[:, None], inside, outside

    correlation, inside, outside = ties(targets)
    value, target = np.unravel_index(correlation.argmax(), correlation.shape)
    if correlation.max() < 0.25 or inside[value, target] - outside[value, target] < 0.25:
        return None
    # A listing's photos share their label and their light, so it is whole groups whose labels are shuffled.
    blocks = np.unique(groups * classes + targets, return_index=True, return_inverse=True)
    first, block_of = blocks[1:] if np.unique(groups).size > 0.8 * len(blocks[0]) else (np.arange(len(targets)),) * 2
    random = np.random.default_rng(0)
    chance = sum(
        ties(random.permutation(targets[first])[block_of])[0].max() >= correlation.max() for _ in range(_SHUFFLES)
    )
    if (chance + 1) / (_SHUFFLES + 1) > 0.02 / tests:
        return None
    return str(kinds[value]), int(target), float(inside[value, target]), float(outside[value, target])


def background_findings(background: BackgroundScore | None) -> Iterator[Finding]:
    if background is None:
        return
    accuracy, guessing = background.accuracy, background.majority_share
    if accuracy.low > guessing + 0.1 * (1 - guessing):
        yield Finding(
            "The background predicts the label",
            f"From what lies outside the boxes alone, a simple model is right on {accuracy.value:.0%} of photos; "
            f"guessing gives {guessing:.0%}. A showroom or a watermark may go with a class. "
            "Crop with --triage or --crop box, and add other places.",
        )
    else:
        yield Finding(
            "No background shortcut found",
            f"The background alone gives the label of {accuracy.value:.0%} of photos; guessing gives {guessing:.0%}.",
            False,
        )

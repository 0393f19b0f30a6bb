"""Accuracy on parts of the test set, and properties that give the label away without being the subject."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.evaluation.findings import Finding
from curbside.evaluation.scoring import Evaluation
from curbside.images.signature import SIDE, brightness, colour, stack
from curbside.ingest.source import BOX, FIELD, SOURCE_FIELD, field_names
from curbside.metrics import Score, Scores, share_of
from curbside.training.head import HeadRecipe, fit_head

_MOST_VALUES, _MOST_FIELDS = 20, 12
_SAMPLE = 6000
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
    signatures = stack(photos["signature"].to_list())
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


def slices_of(evaluation: Evaluation) -> list[Slice]:
    photos, right = evaluation.photos, evaluation.probabilities.argmax(1) == evaluation.targets
    columns = dict(list(_small_fields(photos))[:_MOST_FIELDS])
    if "view" in photos.columns:
        columns.setdefault("view", photos["view"].fill_null("(no car seen)"))
    groups = photos["unit"].to_numpy()
    return [
        Slice(name, value, share_of(right[own], groups[own]))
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
    photos = dataset.photos().drop_nulls("signature").sort("content").head(_SAMPLE)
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
    yield from _background(photos, targets)


def _small_fields(photos: pl.DataFrame) -> Iterator[tuple[str, pl.Series]]:
    for name in field_names(photos):
        values = photos[FIELD + name].fill_null("(none)")
        restates_label = (
            photos.select(pl.struct(FIELD + name, "label").n_unique()).item()
            == values.n_unique()
            == photos["label"].n_unique()
        )
        if (
            1 < values.n_unique() <= _MOST_VALUES
            and (not restates_label or name.lower() in _CIRCUMSTANCES)
            and name != SOURCE_FIELD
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


def _background(photos: pl.DataFrame, targets: np.ndarray) -> Iterator[Finding]:
    """Whether a head that sees only the sketch outside the boxes beats guessing, on groups that it didn't learn."""
    boxes = photos.select(BOX).to_numpy()
    if "box" in photos.columns:
        boxes = np.where(np.isnan(boxes), photos["box"].list.to_array(4).to_numpy(), boxes)
    if (boxed := ~np.isnan(boxes).any(1)).sum() < _FEWEST_PHOTOS:
        return
    photos, targets, boxes = photos.filter(boxed), targets[boxed], boxes[boxed]
    signatures = stack(photos["signature"].to_list())
    # The same cells for every photo: which ones a box covers would tell the subject's shape.
    left, top = np.quantile(boxes[:, :2], 0.1, axis=0)
    right, bottom = np.quantile(boxes[:, 2:], 0.9, axis=0)
    parts = []
    for planes in (brightness(signatures)[:, None], 3 * colour(signatures)):
        edges = np.arange(planes.shape[-1]) / planes.shape[-1], (np.arange(planes.shape[-1]) + 1) / planes.shape[-1]
        rows, columns = ((edges[1] > low) & (edges[0] < high) for low, high in ((top, bottom), (left, right)))
        parts.append(planes[:, :, ~(rows[:, None] & columns)].reshape(len(planes), -1))
    features, groups = np.hstack(parts), photos["unit"].rank("dense").to_numpy()
    if features.shape[1] < SIDE or groups.max() < 8:
        return
    recipe = HeadRecipe(np.zeros((features.shape[1], targets.max() + 1), np.float32), 1, 0)
    guesses = np.empty_like(targets)
    for held in (groups % 4 == fold for fold in range(4)):
        guesses[held] = fit_head(features[~held], targets[~held], recipe)(features[held]).argmax(1)
    accuracy, guessing = share_of(guesses == targets, groups), np.bincount(targets).max() / len(targets)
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

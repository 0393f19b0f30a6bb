"""Scores slices of the test set: the photos that share a field's value, or a level of brightness, sharpness or size."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.evaluation.findings import Finding
from curbside.evaluation.scoring import Evaluation
from curbside.metrics import Score, Scores, proportion_score
from curbside.sources.objects import sample_sizes
from curbside.sources.photo_table import FIELD_PREFIX, LABEL_SOURCE_FIELD, field_names

MIDDLE_BIN = "middle"
# Fields with these names describe how a photo was taken, and not what it shows.
CONDITION_FIELDS = frozenset(
    {"light", "lighting", "weather", "time", "daytime", "season"}
    | {"camera", "device", "source", "site", "dealer", "seller", "city"}
)

_MAX_FIELDS, _MAX_VALUES_PER_FIELD = 12, 20
_WEAK_SLICE_MARGIN = 0.03


@dataclass(frozen=True)
class Slice:
    """The accuracy on the photos whose field or quality `by` has this `value`. The fields are JSON keys."""

    by: str
    value: str
    accuracy: Score


def score_slices(test: Evaluation) -> list[Slice]:
    """Score every value of the categorical fields, of triage's view and of the image qualities."""
    columns = dict(list(categorical_fields(test.photos))[:_MAX_FIELDS])
    if "view" in test.photos.columns:
        columns.setdefault("view", test.photos["view"].fill_null("(no car seen)"))
    correct, groups, slices = test.correct, test.groups, []
    for name, values in (columns | bin_by_quality(test.photos)).items():
        for value in values.unique().sort():
            in_slice = (values == value).to_numpy()
            slices.append(Slice(name, value, proportion_score(correct[in_slice], groups[in_slice])))
    return slices


def slice_findings(slices: list[Slice], scores: Scores) -> Iterator[Finding]:
    """Yield a finding that names up to four slices whose score is clearly below the overall score."""
    overall = scores.accuracy.value
    weak = [row for row in slices if row.accuracy.high < overall and row.accuracy.value < overall - _WEAK_SLICE_MARGIN]
    if weak:
        weakest = sorted(weak, key=lambda row: row.accuracy.value)[:4]
        listed = ", ".join(f"{row.by}={row.value} ({row.accuracy.value:.0%})" for row in weakest)
        yield Finding("Some slices are weak", f"The {scores.measure} is clearly lower on the photos with {listed}.")


def bin_by_quality(photos: pl.DataFrame) -> dict[str, pl.Series]:
    """Put each photo in the lowest quarter, the middle half or the highest quarter by brightness, sharpness and size.

    Returns the name of each photo's bin, for each quality. A quality that hardly varies is left out. An object has
    the size of its box, and the brightness and sharpness of its photo.
    """
    log_area = np.log(sample_sizes(photos).to_numpy().prod(1))
    bins = {}
    for quality, values, min_spread, lowest, highest in (
        ("brightness", photos["brightness"].to_numpy(), 8, "darkest", "brightest"),
        ("sharpness", photos["sharpness"].to_numpy(), 0.02, "softest", "sharpest"),
        ("size", log_area, 0.1, "smallest", "largest"),
    ):
        # A photo is in an outer bin only if it is also `min_spread` away from the opposite quartile.
        low, high = np.quantile(values, [0.25, 0.75])
        below, above = values < min(low + 1e-9, high - min_spread), values > max(high - 1e-9, low + min_spread)
        if below.any() or above.any():
            bins[quality] = pl.Series([MIDDLE_BIN, lowest, highest]).gather(np.select([below, above], [1, 2]))
    return bins


def categorical_fields(photos: pl.DataFrame) -> Iterator[tuple[str, pl.Series]]:
    """Yield the name and values of each of the user's fields that has few values and isn't the label in other words.

    A condition field that matches the label is yielded too, because that is the strongest shortcut there can be.
    """
    for name in field_names(photos):
        values = photos[FIELD_PREFIX + name].fill_null("(none)")
        if name == LABEL_SOURCE_FIELD or not 1 < values.n_unique() <= _MAX_VALUES_PER_FIELD:
            continue
        pairs = photos.n_unique([FIELD_PREFIX + name, "label"])
        restates_label = pairs == values.n_unique() == photos["label"].n_unique()
        if not restates_label or name.lower() in CONDITION_FIELDS:
            yield name, values

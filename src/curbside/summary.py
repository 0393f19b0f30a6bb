"""The sentences that state a score: what it measures, on how many photos, and which photos it leaves out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from curbside.formatting import pluralise
from curbside.metrics import Measure, Scores

AGREEMENT_CAVEAT = (
    "A model gave these labels, so the scores show agreement with that model, not how often either is right."
)


@dataclass(frozen=True)
class ScoreSummary:
    """A model's test scores, which print as the few lines that end a run.

    - `usable` covers the photos that triage finds usable, for a model that crops to the car.
    - `by_group` has one answer for each listing, as `predict --group` gives.
    - `left_out` counts the photos that no score covers, by reason.
    """

    all_photos: Scores
    usable: Scores | None = None
    by_group: Scores | None = None
    left_out: Mapping[str, int] = field(default_factory=dict)
    cross_validated: bool = False
    noun: str = "photo"  # What one scored sample is called.

    @property
    def headline(self) -> Scores:
        """The scores to state first: those on usable photos if there are any, since users act on those answers."""
        return self.usable or self.all_photos

    @property
    def headline_excludes_unusable(self) -> bool:
        """Whether the headline scores leave out photos that triage finds unusable."""
        return self.headline.accuracy.n < self.all_photos.accuracy.n

    def __str__(self) -> str:
        scores, accuracy = self.headline, self.headline.accuracy
        lines = [
            f"{'Cross-validated' if self.cross_validated else 'Test'} {scores.measure} {accuracy.value:.2%} "
            f"(95% interval {accuracy.low:.2%} to {accuracy.high:.2%}) "
            f"on {pluralise(accuracy.n, f'usable {self.noun}' if self.headline_excludes_unusable else self.noun)}; "
            f"balanced {scores.balanced_accuracy.value:.2%}"
        ]
        if self.by_group:
            listings = self.by_group.accuracy
            lines.append(f"With one answer for each listing: {listings} on {pluralise(listings.n, 'listing')}")
        if self.headline_excludes_unusable:
            overall = self.all_photos.accuracy
            lines.append(f"With the unusable photos too: {overall} on {pluralise(overall.n, self.noun)}")
        return "\n".join([*lines, describe_score_basis(scores.measure, self.left_out, self.noun)])


def describe_score_basis(measure: Measure, left_out: Mapping[str, int], noun: str = "photo") -> str:
    """Return sentences that say which photos a score leaves out, and whether it is only agreement with a model."""
    reasons = "; ".join(f"{reason} ({photos:,})" for reason, photos in left_out.items())
    sentence = f"No {noun} was left out of the score."
    if left_out:
        sentence = f"The score leaves out {pluralise(sum(left_out.values()), noun)}: {reasons}."
    return f"{sentence} {AGREEMENT_CAVEAT}" if measure == "agreement" else sentence

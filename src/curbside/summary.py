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
    all_photos: Scores
    usable: Scores | None = None  # on the photos that triage finds usable, for a model that crops to the car
    by_group: Scores | None = None  # with one answer for each listing, as `predict --group` gives
    left_out: Mapping[str, int] = field(default_factory=dict)  # photos for each reason
    cross_validated: bool = False

    @property
    def headline(self) -> Scores:
        """Users act on the answers for usable photos, so those come first."""
        return self.usable or self.all_photos

    @property
    def has_unusable(self) -> bool:
        return self.headline.accuracy.n < self.all_photos.accuracy.n

    def __str__(self) -> str:
        scores, first = self.headline, self.headline.accuracy
        lines = [
            f"{'Cross-validated' if self.cross_validated else 'Test'} {scores.measure} {first.value:.2%} "
            f"(95% interval {first.low:.2%} to {first.high:.2%}) "
            f"on {pluralise(first.n, 'usable photo' if self.has_unusable else 'photo')}; "
            f"balanced {scores.balanced_accuracy.value:.2%}"
        ]
        if self.by_group:
            listings = self.by_group.accuracy
            lines.append(f"With one answer for each listing: {listings} on {pluralise(listings.n, 'listing')}")
        if self.has_unusable:
            everything = self.all_photos.accuracy
            lines.append(f"With the unusable photos too: {everything} on {pluralise(everything.n, 'photo')}")
        return "\n".join([*lines, describe_score_basis(scores.measure, self.left_out)])


def describe_score_basis(measure: Measure, left_out: Mapping[str, int]) -> str:
    """What a reader must know beside any score: the photos that it leaves out, and whether it is only agreement."""
    reasons = "; ".join(f"{reason} ({photos:,})" for reason, photos in left_out.items())
    sentence = (
        f"The score leaves out {pluralise(sum(left_out.values()), 'photo')}: {reasons}."
        if left_out
        else "No photo was left out of the score."
    )
    return f"{sentence} {AGREEMENT_CAVEAT}" if measure == "agreement" else sentence

"""Defines the terms that several pages use, so that each page can be read without the docs."""

from curbside.metrics import Measure

_MEASURES = {
    "accuracy": "This is the share of photos for which the model predicts the true label.",
    "agreement": "This is the share of photos for which the model predicts the label that another model gave.",
}


def score_terms(measure: Measure) -> dict[str, str]:
    """Return the definitions of the measure and of its interval, for `Section.terms`."""
    return {
        measure.capitalize(): _MEASURES[measure],
        "95% interval": "This is the range in which a figure would likely fall on other photos like these.",
    }

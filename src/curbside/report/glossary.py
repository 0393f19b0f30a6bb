"""Definitions that several pages give, so that each can be read without the docs."""

from curbside.metrics import Measure

_MEASURES = {
    "accuracy": "The share of photos for which the model's answer is the true label.",
    "agreement": "The share of photos for which the model's answer is the label that another model gave.",
}


def score_terms(measure: Measure) -> dict[str, str]:
    return {
        measure.capitalize(): _MEASURES[measure],
        "95% interval": "The range in which a figure would likely fall on other photos like these.",
    }

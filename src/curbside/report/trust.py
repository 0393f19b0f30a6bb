"""The report's sections on where a model can be trusted: its slices and its confidence."""

from curbside.evaluation.confidence import coverage_curve, reliability
from curbside.evaluation.outcome import Outcome
from curbside.report import plots
from curbside.report.sheet import Section


def slices_section(outcome: Outcome) -> Section:
    rows = [[f"{own.by}: {own.value}", f"{own.accuracy.n:,}", str(own.accuracy)] for own in outcome.slices]
    measure = outcome.test.scores.measure.capitalize()
    return Section(
        "Slices",
        f"{measure} by each field with few values, and by the quarters at each end of measured brightness, "
        "sharpness and size.",
        table=[["Slice", "Photos", f"{measure} (95% interval)"], *rows],
    )


def confidence_section(outcome: Outcome) -> Section:
    test, measure = outcome.test, outcome.test.scores.measure.capitalize()
    confidence, right = test.probabilities.max(1), test.probabilities.argmax(1) == test.targets
    rows = [
        [f"{own.precision:.1%}", f"{own.threshold:.4f}", f"{own.answered:.1%}", f"{own.right:.2%}"]
        if own.threshold is not None
        else [f"{own.precision:.1%}", "validation can't show that", "", ""]
        for own in outcome.thresholds
    ]
    unfamiliar = test.photos["unfamiliar"].to_numpy().mean()
    return Section(
        "Confidence",
        "On the dashed line, a confidence of 80% is right 80% of the time. "
        "Thresholds are chosen on validation and scored on the "
        "whole test set; `predict --precision` applies one, and answers the same photos. "
        f"{unfamiliar:.1%} of test photos are marked unsure whatever the threshold.",
        table=[["Wanted precision", "Unsure below", "Answered", "Right among those"], *rows] if rows else (),
        plots=[
            plots.lines(
                f"{measure} at each confidence",
                "confidence",
                {"": reliability(confidence, right)},
                "xy",
                ([0, 1], [0, 1]),
            ),
            plots.lines(
                f"{measure} on the surest answers",
                "share of photos answered",
                {"": coverage_curve(confidence, right)},
                "xy",
            ),
        ],
    )

"""The report's sections on where a model can be trusted: its slices and its confidence."""

from curbside.evaluation.confidence import coverage_curve, reliability
from curbside.evaluation.outcome import RunEvaluation
from curbside.report import plots
from curbside.report.sheet import Section


def slices_section(outcome: RunEvaluation) -> Section:
    rows = [[f"{row.by}: {row.value}", f"{row.accuracy.n:,}", str(row.accuracy)] for row in outcome.slices]
    measure = outcome.test.scores.measure.capitalize()
    return Section(
        "Slices",
        f"A slice is a part of the test photos. The table gives {measure.lower()} for each value of every field "
        "that has few values, and for the lowest and highest quarter by brightness, sharpness and size.",
        table=[["Slice", "Photos", f"{measure} (95% interval)"], *rows],
    )


def confidence_section(outcome: RunEvaluation) -> Section:
    test, measure = outcome.test, outcome.test.scores.measure.capitalize()
    confidence, right = test.probabilities.max(1), test.probabilities.argmax(1) == test.targets
    rows = [
        [f"{row.precision:.1%} precision", f"{row.threshold:.4f}", f"{row.answered:.1%}", f"{row.right:.2%}"]
        if row.threshold is not None
        else [f"{row.precision:.1%} precision", "not reached on validation", "", ""]
        for row in outcome.thresholds
    ]
    unfamiliar = test.photos["out_of_distribution"].to_numpy().mean()
    return Section(
        "Confidence",
        "Confidence is the probability that the model gives to its answer. If the first plot follows the dashed line, "
        "answers with a confidence of 80% are right 80% of the time. To reach a wanted precision, answers below a "
        "threshold are marked unsure. Thresholds are chosen on validation photos and scored on the whole test set, "
        "and the --precision option of predict applies them in the same way. "
        f"{unfamiliar:.1%} of test photos are marked unsure whatever the threshold.",
        table=[["Target", "Unsure below", "Answered", "Right among those"], *rows] if rows else (),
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

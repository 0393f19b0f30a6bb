"""Builds the page, the tables and the summary of the bias experiment, which compares plain with robust training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from curbside.evaluation.comparison import SIGNIFICANCE_LEVEL
from curbside.evaluation.robustness import Robustness
from curbside.formatting import pluralise
from curbside.images.corruptions import CORRUPTIONS, TRAINING_CORRUPTIONS
from curbside.metrics import Scores
from curbside.report.components import Section, render_page
from curbside.report.glossary import score_terms
from curbside.report.plots import plot_lines
from curbside.report.robustness_page import CORRUPTION_TERMS, SEVERITY_LABEL, corruption_name, severity_curve
from curbside.significance import paired_difference

HELD_OUT_CORRUPTIONS = [kind for kind in CORRUPTIONS if kind not in TRAINING_CORRUPTIONS]
_CORRUPTION_SETS = {
    "Kinds that robust training uses": list(TRAINING_CORRUPTIONS),
    "Kinds that it never uses": HELD_OUT_CORRUPTIONS,
}


@dataclass(frozen=True)
class SliceScores:
    """The scores of the plain model and the robust model on one slice of the photos, such as `light=day`."""

    name: str
    plain: Scores
    robust: Scores


@dataclass(frozen=True)
class BiasExperiment:
    """The results of the bias experiment.

    - `trained_slice` has the scores on test photos of the slice that the models were trained on.
    - `other_slices` has the scores on each slice that was kept out of training.
    - `robustness` has the results under corruption, under the keys `plain` and `robust`.
    """

    trained_slice: SliceScores
    other_slices: Sequence[SliceScores]
    robustness: Mapping[str, Robustness]


def render_bias_page(experiment: BiasExperiment) -> str:
    """Return the HTML of the bias experiment's page."""
    robustness = experiment.robustness
    measure, header = robustness["plain"].measure, ["Test photos", *robustness]
    terms = {
        "Plain": "This model was trained without corruptions. Its lines are blue.",
        "Robust": "This is the same model, trained with some of its photos corrupted (--robust). Its lines are orange.",
        **score_terms(measure),
        "Balanced": "This is the mean of the classes' scores, so every class counts equally.",
        **CORRUPTION_TERMS,
        "Used": f"Robust training uses {len(TRAINING_CORRUPTIONS)} of the {len(CORRUPTIONS)} kinds. The others show "
        "whether it also helps with damage that the model has never seen.",
        "Clearly": "A paired test on the same photos gives under a 5% chance of so large a difference between equal "
        "models. The test doesn't cover the variation between two runs of the same training.",
    }
    if experiment.other_slices:
        terms["Slice"] = "A slice is the photos that share one value of a field, as in light=day."
    curves = []
    for title, kinds in _CORRUPTION_SETS.items():
        lines = {model: severity_curve(result, kinds) for model, result in robustness.items()}
        curves.append(plot_lines(title, SEVERITY_LABEL, lines))
    clean_text = f"The table gives each model's {measure}, with its 95% interval in brackets."
    corrupted_text = f"The table gives each model's mean {measure} over the severities. The plots give it at each one."
    sections = [
        Section("Terms and colours on this page", terms=terms),
        Section("Photos without corruption", clean_text, table=[header, *slice_rows(experiment)]),
        Section("Corrupted photos", corrupted_text, table=[header, *corruption_rows(experiment)], plots=curves),
    ]
    answer, details = bias_summary(experiment)
    return render_page("The bias experiment", answer, sections, details)


def bias_summary(experiment: BiasExperiment) -> tuple[str, str]:
    """Return two texts: the effects of unfamiliar photos and of robust training, and the scores behind them."""
    plain, robust = experiment.robustness["plain"], experiment.robustness["robust"]
    measure, trained = plain.measure, experiment.trained_slice
    answer = _describe_effect_of_robust_training(plain, robust)
    if experiment.other_slices:
        worst = min(experiment.other_slices, key=lambda scores: scores.plain.accuracy.value)
        remark = ", its worst other slice" if len(experiment.other_slices) > 1 else ""
        answer = (
            f"Trained only on {trained.name}, a model has {trained.plain.accuracy.value:.1%} {measure} on such photos "
            f"and {worst.plain.accuracy.value:.1%} on {worst.name}{remark}, "
            f"where robust training gives {worst.robust.accuracy.value:.1%}. {answer}"
        )
    on_used, on_held_out = (
        f"from {plain.mean_accuracy(kinds):.1%} to {robust.mean_accuracy(kinds):.1%}"
        for kinds in _CORRUPTION_SETS.values()
    )
    details = (
        f"Robust training changes {measure} {on_used} on the kinds of corruption that it uses, {on_held_out} on the "
        f"other kinds, and from {trained.plain.accuracy.value:.1%} to {trained.robust.accuracy.value:.1%} on clean "
        f"test photos. The corruptions were applied to {pluralise(plain.clean.n, 'photo')}. {plain.basis}"
    )
    return answer, details


def slice_rows(experiment: BiasExperiment) -> list[list[str]]:
    """Return a row of text for each slice: its name, the plain model's scores and the robust model's scores."""
    rows = []
    for row in (experiment.trained_slice, *experiment.other_slices):
        size = "" if row is experiment.trained_slice else f" ({pluralise(row.plain.accuracy.n, 'photo')})"
        cells = [f"{model.accuracy}, balanced {model.balanced_accuracy.value:.1%}" for model in (row.plain, row.robust)]
        rows.append([row.name + size, *cells])
    return rows


def corruption_rows(experiment: BiasExperiment) -> list[list[str]]:
    """Return rows of text with both models' mean scores: for the used kinds, the held-out kinds, and then each kind."""
    suffixes = dict.fromkeys(TRAINING_CORRUPTIONS, " (used)")
    single_kinds = {corruption_name(kind) + suffixes.get(kind, ""): [kind] for kind in CORRUPTIONS}
    return [
        [title, *(f"{result.mean_accuracy(kinds):.2%}" for result in experiment.robustness.values())]
        for title, kinds in (_CORRUPTION_SETS | single_kinds).items()
    ]


def _describe_effect_of_robust_training(plain: Robustness, robust: Robustness) -> str:
    """Say whether robust training helps under corruption, from a paired test on each photo's mean score."""
    plain_scores, robust_scores = (np.mean(list(result.correct.values()), (0, 1)) for result in (plain, robust))
    gain = paired_difference(robust_scores, plain_scores, plain.groups)
    figures = f"{plain.measure} on them is {robust_scores.mean():.1%} with it and {plain_scores.mean():.1%} without it"
    if gain.p >= SIGNIFICANCE_LEVEL:
        return f"The data can't tell whether robust training helps on corrupted photos: {figures}, which may be chance."
    return f"Robust training clearly {'helps' if gain.value > 0 else 'hurts'} on corrupted photos: {figures}."

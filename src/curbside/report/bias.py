"""The page of the bias experiment, which sets plain training against robust training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from curbside.evaluation.robustness import Robustness
from curbside.formatting import pluralise
from curbside.images.corruptions import CORRUPTIONS, TRAINING_CORRUPTIONS
from curbside.metrics import Scores
from curbside.report import plots
from curbside.report.glossary import score_terms
from curbside.report.robustness import CORRUPTION_TERMS, SEVERITY_AXIS, kind_name, mean_curve
from curbside.report.sheet import Section, sheet
from curbside.significance import paired_difference

HELD_OUT_CORRUPTIONS = [kind for kind in CORRUPTIONS if kind not in TRAINING_CORRUPTIONS]
_KIND_SETS = {
    "Kinds that robust training uses": list(TRAINING_CORRUPTIONS),
    "Kinds that it never uses": HELD_OUT_CORRUPTIONS,
}


@dataclass(frozen=True)
class SliceScores:
    name: str
    plain: Scores
    robust: Scores


@dataclass(frozen=True)
class BiasExperiment:
    learned: SliceScores  # on test photos like those that the models learned from
    others: Sequence[SliceScores]  # on each slice that was kept out of training
    corrupted: Mapping[str, Robustness]  # for `plain` and `robust`


def bias_summary(experiment: BiasExperiment) -> tuple[str, str]:
    """Say what unfamiliar photos cost and whether robust training helps. Return that, and then the details."""
    plain, robust = experiment.corrupted.values()
    measure, learned = plain.measure, experiment.learned
    answer = _effect_of_robust_training(plain, robust)
    if experiment.others:
        worst = min(experiment.others, key=lambda scores: scores.plain.accuracy.value)
        answer = (
            f"Trained only on {learned.name}, a model has {learned.plain.accuracy.value:.1%} {measure} on such photos "
            f"and {worst.plain.accuracy.value:.1%} on {worst.name}"
            f"{', its worst other slice' if len(experiment.others) > 1 else ''}, "
            f"where robust training gives {worst.robust.accuracy.value:.1%}. {answer}"
        )
    used, unseen = (
        f"from {1 - plain.mean_error(kinds):.1%} to {1 - robust.mean_error(kinds):.1%}" for kinds in _KIND_SETS.values()
    )
    return answer, (
        f"Robust training takes {measure} {used} on the kinds of corruption that it uses, {unseen} on the other kinds, "
        f"and from {learned.plain.accuracy.value:.1%} to {learned.robust.accuracy.value:.1%} on clean test photos. "
        f"The corruptions were applied to {pluralise(plain.clean.n, 'photo')}. {plain.basis}"
    )


def _effect_of_robust_training(plain: Robustness, robust: Robustness) -> str:
    without, with_it = (np.mean(list(found.right.values()), (0, 1)) for found in (plain, robust))
    gain = paired_difference(with_it, without, plain.photos["unit"].to_numpy())
    figures = f"{plain.measure} on them is {with_it.mean():.1%} with it and {without.mean():.1%} without it"
    if gain.p >= 0.05:
        return f"The data can't tell whether robust training helps on corrupted photos: {figures}, which may be chance."
    return f"Robust training clearly {'helps' if gain.value > 0 else 'hurts'} on corrupted photos: {figures}."


def slice_rows(experiment: BiasExperiment) -> list[list[str]]:
    def row(title: str, scores: SliceScores) -> list[str]:
        sides = scores.plain, scores.robust
        return [title, *(f"{side.accuracy}, balanced {side.balanced_accuracy.value:.1%}" for side in sides)]

    return [
        row(experiment.learned.name, experiment.learned),
        *(row(f"{other.name} ({other.plain.accuracy.n:,} photos)", other) for other in experiment.others),
    ]


def corruption_rows(experiment: BiasExperiment) -> list[list[str]]:
    parts = _KIND_SETS | {
        kind_name(kind) + (" (used)" if kind in TRAINING_CORRUPTIONS else ""): [kind] for kind in CORRUPTIONS
    }
    return [
        [title, *(f"{1 - found.mean_error(kinds):.2%}" for found in experiment.corrupted.values())]
        for title, kinds in parts.items()
    ]


def bias_page(experiment: BiasExperiment) -> str:
    corrupted = experiment.corrupted
    measure, headings = corrupted["plain"].measure, ["Test photos", *corrupted]
    terms = {
        "Plain": "The model that was trained without corruptions. Its lines are blue.",
        "Robust": "The same model, trained with some of its photos corrupted (--robust). Its lines are orange.",
        **score_terms(measure),
        "Balanced": "The mean of the classes' scores, so that every class counts equally.",
        **({"Slice": "The photos that share one value of a field, as in light=day."} if experiment.others else {}),
        **CORRUPTION_TERMS,
        "Used": f"Robust training uses {len(TRAINING_CORRUPTIONS)} of the {len(CORRUPTIONS)} kinds. The others show whether it also "
        "helps with damage that the model has never met.",
        "Clearly": "A paired test on the same photos gives under a 5% chance of so large a difference between equal "
        "models. The test doesn't cover the variation between two runs of the same training.",
    }
    curves = [
        plots.lines(title, SEVERITY_AXIS, {name: mean_curve(found, kinds) for name, found in corrupted.items()})
        for title, kinds in _KIND_SETS.items()
    ]
    sections = [
        Section("Terms and colours on this page", terms=terms),
        Section(
            "Photos without corruption",
            f"The table gives each model's {measure}, with its 95% interval in brackets.",
            table=[headings, *slice_rows(experiment)],
        ),
        Section(
            "Corrupted photos",
            f"The table gives each model's {measure}, averaged over the severities. The plots give it at each one.",
            table=[headings, *corruption_rows(experiment)],
            plots=curves,
        ),
    ]
    answer, details = bias_summary(experiment)
    return sheet("The bias experiment", answer, sections, details)

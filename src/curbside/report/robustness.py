"""The page that shows how one model scores on corrupted photos."""

from collections.abc import Iterator, Sequence

import numpy as np

from curbside.evaluation.findings import Finding
from curbside.evaluation.robustness import Robustness
from curbside.formatting import pluralise
from curbside.images.corruptions import CORRUPTIONS, SEVERITIES
from curbside.report import plots
from curbside.report.glossary import score_terms
from curbside.report.sheet import Section, Strip, picture, sheet

STEPS = list(range(SEVERITIES + 1))
SEVERITY_AXIS = "severity (0 is the clean photo)"
CORRUPTION_TERMS = {
    "Clean": "The test photos as they are, with no corruption.",
    "Corruption": "Simulated damage to a photo, such as noise, blur, fog or darkness. The kinds resemble those of the "
    "ImageNet-C benchmark, but they are scaled to the photo, so these figures don't compare with published ones.",
    "Severity": f"The strength of a corruption, from 1 (mild) to {SEVERITIES} (severe).",
}
_FAMILIES = {
    "Noise": ("gaussian_noise", "shot_noise", "impulse_noise"),
    "Blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    "Weather": ("snow", "frost", "fog", "rain"),
    "Light": ("brightness", "contrast", "night", "glare"),
    "Digital damage and occlusion": ("elastic_transform", "pixelate", "jpeg_compression", "occlusion"),
}
_OVERCONFIDENT_BY = 0.15
_FEWEST_PHOTOS_OF_A_CLASS = 3


def robustness_findings(found: Robustness) -> Iterator[Finding]:
    worst = ", ".join(f"{kind_name(kind)} ({1 - found.mean_error([kind]):.0%})" for kind in _worst_first(found)[:3])
    yield Finding("What hurts most", f"Averaged over the severities, {found.measure} is lowest with {worst}.", False)
    gaps = {kind: found.confidence[kind][-1] - found.accuracy[kind][-1] for kind in CORRUPTIONS}
    if overconfident := sorted(
        (kind for kind in CORRUPTIONS if gaps[kind] > _OVERCONFIDENT_BY), key=lambda kind: -gaps[kind]
    ):
        cases = ", ".join(
            f"{kind_name(kind)} ({found.confidence[kind][-1]:.0%} against {found.accuracy[kind][-1]:.0%})"
            for kind in overconfident[:4]
        )
        yield Finding(
            "Confidence stays too high",
            f"At severity {SEVERITIES}, the model's confidence is far above its {found.measure} with {cases}. "
            "On such photos, a confident answer can't be trusted.",
        )
    else:
        yield Finding(
            f"Confidence falls with {found.measure}",
            f"At severity {SEVERITIES}, the model's confidence is never more than {100 * _OVERCONFIDENT_BY:.0f} "
            f"percentage points above its {found.measure}.",
            False,
        )


def robustness_summary(name: str, found: Robustness) -> tuple[str, str]:
    """Say what corruption does to the model. Return that sentence, and then the sentences on how it was measured."""
    clean, corrupted, worst = found.clean.value, 1 - found.mean_error(CORRUPTIONS), _worst_first(found)[0]
    if round(corrupted, 3) < round(clean, 3):
        answer = (
            f"When photos are corrupted, the {found.measure} of {name} falls from {clean:.1%} to {corrupted:.1%} on "
            f"average, and it falls most with {kind_name(worst)}, to {1 - found.mean_error([worst]):.1%}."
        )
    else:
        answer = (
            f"Corruption doesn't lower the {found.measure} of {name} on average: it is {clean:.1%} on clean photos "
            f"and {corrupted:.1%} on corrupted ones."
        )
    return answer, (
        f"The model was tested on {pluralise(found.clean.n, 'photo')}, clean and with {len(CORRUPTIONS)} kinds of corruption at "
        f"{SEVERITIES} severities. The clean score has a 95% interval of {found.clean.low:.1%} to "
        f"{found.clean.high:.1%}. {found.basis}"
    )


def robustness_page(name: str, found: Robustness, names: Sequence[str]) -> str:
    terms = {
        **score_terms(found.measure),
        **CORRUPTION_TERMS,
        "Confidence": "The probability that the model gives to its own answer, averaged over the photos.",
        "Unsure": "The share of photos that the model marks as unsure, whatever its confidence, because they are "
        "unlike its training photos.",
    }
    sections = [
        Section(
            "Findings",
            "A finding with an orange background needs your attention.",
            findings=list(robustness_findings(found)),
        ),
        Section("Terms on this page", terms=terms),
        _curves_section(found),
        _kinds_section(found),
        _classes_section(found, names),
        _examples_section(found),
    ]
    answer, details = robustness_summary(name, found)
    return sheet(f"Robustness of {name}", answer, sections, details)


def kind_name(kind: str) -> str:
    return kind.replace("_", " ")


def mean_curve(found: Robustness, kinds: Sequence[str]) -> plots.Line:
    """Return the score at each severity, averaged over these kinds."""
    return STEPS, [found.clean.value, *np.mean([found.right[kind].mean(1) for kind in kinds], 0)]


def _worst_first(found: Robustness) -> list[str]:
    return sorted(CORRUPTIONS, key=lambda kind: -found.mean_error([kind]))


def _curves_section(found: Robustness) -> Section:
    scores = [found.clean.value, *np.ravel(list(found.accuracy.values()))]
    span = min(scores), max(scores)  # One scale lets the reader compare slopes between the plots.
    families = [
        plots.lines(family, SEVERITY_AXIS, {kind_name(kind): mean_curve(found, [kind]) for kind in kinds}, y_span=span)
        for family, kinds in _FAMILIES.items()
    ]
    means = {
        found.measure: mean_curve(found, list(CORRUPTIONS)),
        "confidence": (STEPS, [found.clean_confidence, *np.mean(list(found.confidence.values()), 0)]),
    }
    return Section(
        f"{found.measure.capitalize()} by severity",
        "Each colour is one kind of corruption, named in its plot's legend. The flatter its line, the less it harms "
        f"the model. In the last plot, confidence (orange) should fall as fast as {found.measure} (blue).",
        plots=[*families, plots.lines("The mean of all kinds", SEVERITY_AXIS, means, y_span=span)],
    )


def _kinds_section(found: Robustness) -> Section:
    headings = [*(f"Severity {step}" for step in STEPS[1:]), f"Confidence at {SEVERITIES}", f"Unsure at {SEVERITIES}"]
    rows = [
        [
            kind_name(kind),
            *(f"{share:.1%}" for share in (*found.accuracy[kind], found.confidence[kind][-1], found.unsure[kind][-1])),
        ]
        for kind in _worst_first(found)
    ]
    return Section(
        "Each kind of corruption",
        f"The table gives {found.measure} at each severity, with the most harmful kind first.",
        table=[["Kind", *headings], *rows],
    )


def _classes_section(found: Robustness, names: Sequence[str]) -> Section:
    right, rows = np.stack(list(found.right.values())), []
    for target in np.flatnonzero(np.bincount(found.targets) >= _FEWEST_PHOTOS_OF_A_CLASS).tolist():
        in_class = found.targets == target
        clean, mild = found.clean_right[in_class].mean(), right[:, :2, in_class].mean()
        by_kind = right[:, :, in_class].mean((1, 2))
        cells = [names[target], f"{in_class.sum():,}", *(f"{share:.0%}" for share in (clean, mild, by_kind.mean()))]
        rows.append((mild - clean, [*cells, kind_name(list(CORRUPTIONS)[by_kind.argmin()])]))
    title, enough = "The classes that suffer first", f"at least {_FEWEST_PHOTOS_OF_A_CLASS} test photos"
    if not rows:
        return Section(title, f"No class has {enough} in this sample, so classes can't be compared.")
    return Section(
        title,
        f"Of the classes with {enough}, these lose the most {found.measure} at severities 1 and 2.",
        table=[
            ["Class", "Photos", "Clean", "Severities 1–2", "All severities", "Worst kind"],
            *(row for _, row in sorted(rows)[:10]),
        ],
    )


def _examples_section(found: Robustness) -> Section:
    strips = [
        Strip(
            kind_name(kind).capitalize(),
            [
                (picture(pixels), f"{f'severity {step}' if step else 'clean'}: {score:.0%}")
                for pixels, step, score in zip(examples, *mean_curve(found, [kind]), strict=True)
            ],
        )
        for kind, examples in found.examples.items()
    ]
    return Section(
        "What the corruptions look like",
        f"Each set shows one photo, clean and at each severity. The percentage is the model's "
        f"{found.measure} on all the tested photos at that severity, not its confidence in this photo.",
        strips=strips,
    )

"""Builds the page, the summary and the findings on how one model scores on corrupted photos."""

from collections.abc import Iterator, Sequence

import numpy as np

from curbside.evaluation.findings import Finding
from curbside.evaluation.robustness import Robustness
from curbside.formatting import pluralise
from curbside.images.corruptions import CORRUPTIONS, SEVERITIES
from curbside.report.components import ImageRow, Section, findings_section, image_url, render_page
from curbside.report.glossary import score_terms
from curbside.report.plots import Line, plot_lines
from curbside.sources.objects import sample_noun

SEVERITY_LABEL = "severity (0 is the clean photo)"
CORRUPTION_TERMS = {
    "Clean": "A clean photo is a test photo as it is, with no corruption.",
    "Corruption": "This is simulated damage to a photo, such as noise, blur, fog or darkness. The kinds resemble those "
    "of the ImageNet-C benchmark, but they are scaled to the photo, so the figures don't compare with published ones.",
    "Severity": f"This is the strength of a corruption, from 1 (mild) to {SEVERITIES} (severe).",
}

_SEVERITIES_WITH_CLEAN = range(SEVERITIES + 1)
_CORRUPTION_FAMILIES = {
    "Noise": ("gaussian_noise", "shot_noise", "impulse_noise"),
    "Blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    "Weather": ("snow", "frost", "fog", "rain"),
    "Light": ("brightness", "contrast", "night", "glare"),
    "Digital damage and occlusion": ("elastic_transform", "pixelate", "jpeg_compression", "occlusion"),
}
_MAX_OVERCONFIDENCE = 0.15
_MIN_PHOTOS_PER_CLASS, _MAX_CLASSES_LISTED = 3, 10


def render_robustness_page(model_name: str, result: Robustness, class_names: Sequence[str]) -> str:
    """Return the HTML of the robustness page."""
    terms = {
        **score_terms(result.measure),
        **CORRUPTION_TERMS,
        "Confidence": "This is the probability that the model gives to its prediction, averaged over the photos.",
        "Unsure": "This is the share of photos that the model marks as unsure, whatever its confidence, because they "
        "are unlike its training photos.",
    }
    sections = [
        findings_section(list(robustness_findings(result))),
        Section("Terms on this page", terms=terms),
        _curves_section(result),
        _corruptions_section(result),
        _classes_section(result, class_names),
        _examples_section(result),
    ]
    answer, details = robustness_summary(model_name, result)
    return render_page(f"Robustness of {model_name}", answer, sections, details)


def robustness_summary(model_name: str, result: Robustness) -> tuple[str, str]:
    """Return two texts: how corruption changes the model's score, and how that was measured."""
    clean, corrupted, worst = result.clean, result.mean_accuracy(CORRUPTIONS), _sort_by_harm(result)[0]
    if round(corrupted, 3) < round(clean.value, 3):
        answer = (
            f"When photos are corrupted, the {result.measure} of {model_name} falls from {clean.value:.1%} to "
            f"{corrupted:.1%} on average, and it falls most with {corruption_name(worst)}, to "
            f"{result.mean_accuracy([worst]):.1%}."
        )
    else:
        answer = (
            f"Corruption doesn't lower the {result.measure} of {model_name} on average: it is {clean.value:.1%} on "
            f"clean photos and {corrupted:.1%} on corrupted ones."
        )
    details = (
        f"The model was tested on {pluralise(clean.n, sample_noun(result.photos))}, "
        f"clean and with {len(CORRUPTIONS)} kinds of corruption "
        f"at {SEVERITIES} severities. The clean score has a 95% interval of {clean.low:.1%} to {clean.high:.1%}. "
    )
    return answer, details + result.basis


def robustness_findings(result: Robustness) -> Iterator[Finding]:
    """Yield two findings: the most harmful corruptions, and whether confidence falls along with the score."""
    measure, worst_kinds = result.measure, _sort_by_harm(result)[:3]
    worst = ", ".join(f"{corruption_name(kind)} ({result.mean_accuracy([kind]):.0%})" for kind in worst_kinds)
    text = f"Averaged over the severities, {measure} is lowest with {worst}."
    yield Finding("Three corruptions do most harm", text, serious=False)
    accuracy = {kind: by_severity[-1] for kind, by_severity in result.accuracy.items()}
    confidence = {kind: by_severity[-1] for kind, by_severity in result.confidence.items()}
    by_gap = sorted(CORRUPTIONS, key=lambda kind: accuracy[kind] - confidence[kind])
    overconfident = [
        f"{corruption_name(kind)} ({confidence[kind]:.0%} against {accuracy[kind]:.0%})"
        for kind in by_gap[:4]
        if confidence[kind] - accuracy[kind] > _MAX_OVERCONFIDENCE
    ]
    if overconfident:
        yield Finding(
            "Confidence stays too high",
            f"At severity {SEVERITIES}, the model's confidence is far above its {measure} with "
            f"{', '.join(overconfident)}. On such photos, a confident prediction can't be trusted.",
        )
    else:
        yield Finding(
            f"Confidence falls with {measure}",
            f"At severity {SEVERITIES}, the model's confidence is never more than {100 * _MAX_OVERCONFIDENCE:.0f} "
            f"percentage points above its {measure}.",
            serious=False,
        )


def corruption_name(kind: str) -> str:
    """Return a kind of corruption as it is written in a sentence, such as "motion blur"."""
    return kind.replace("_", " ")


def severity_curve(result: Robustness, kinds: Sequence[str]) -> Line:
    """Return the severities from 0, which is clean, and the score at each, averaged over these kinds."""
    return _SEVERITIES_WITH_CLEAN, [result.clean.value, *np.mean([result.correct[kind].mean(1) for kind in kinds], 0)]


def _sort_by_harm(result: Robustness) -> list[str]:
    """Return the kinds of corruption, with the one that causes most errors first."""
    return sorted(CORRUPTIONS, key=lambda kind: -result.mean_error([kind]))


def _curves_section(result: Robustness) -> Section:
    lines_by_plot = {
        family: {corruption_name(kind): severity_curve(result, [kind]) for kind in kinds}
        for family, kinds in _CORRUPTION_FAMILIES.items()
    }
    lines_by_plot["The mean of all kinds"] = {
        result.measure: severity_curve(result, list(CORRUPTIONS)),
        "confidence": (
            _SEVERITIES_WITH_CLEAN,
            [result.clean_confidence, *np.mean(list(result.confidence.values()), 0)],
        ),
    }
    scores = [result.clean.value, *np.ravel(list(result.accuracy.values()))]
    y_range = min(scores), max(scores)  # One scale lets the reader compare slopes between the plots.
    return Section(
        f"{result.measure.capitalize()} by severity",
        "Each colour is one kind of corruption, named in its plot's legend. The flatter its line, the less it harms "
        f"the model. In the last plot, confidence (orange) should fall as fast as {result.measure} (blue).",
        plots=[plot_lines(title, SEVERITY_LABEL, lines, y_range) for title, lines in lines_by_plot.items()],
    )


def _corruptions_section(result: Robustness) -> Section:
    severities = [f"Severity {severity}" for severity in range(1, SEVERITIES + 1)]
    rows = [["Kind", *severities, f"Confidence at {SEVERITIES}", f"Unsure at {SEVERITIES}"]]
    for kind in _sort_by_harm(result):
        shares = *result.accuracy[kind], result.confidence[kind][-1], result.unsure_share[kind][-1]
        rows.append([corruption_name(kind), *(f"{share:.1%}" for share in shares)])
    text = f"The table gives {result.measure} at each severity, with the most harmful kind first."
    return Section("Each kind of corruption", text, table=rows)


def _classes_section(result: Robustness, class_names: Sequence[str]) -> Section:
    """List the classes whose score falls most under mild corruption."""
    correct = np.stack(list(result.correct.values()))  # The axes are [kind, severity, photo].
    changes_and_rows = []
    for target in np.flatnonzero(np.bincount(result.targets) >= _MIN_PHOTOS_PER_CLASS).tolist():
        in_class = result.targets == target
        clean, mild = result.clean_correct[in_class].mean(), correct[:, :2, in_class].mean()
        by_kind = correct[:, :, in_class].mean((1, 2))
        shares = [f"{share:.0%}" for share in (clean, mild, by_kind.mean())]
        worst_kind = corruption_name(list(result.correct)[by_kind.argmin()])
        changes_and_rows.append((mild - clean, [class_names[target], f"{in_class.sum():,}", *shares, worst_kind]))
    title, enough_photos = (
        "The classes that mild corruption harms most",
        f"at least {_MIN_PHOTOS_PER_CLASS} test photos",
    )
    if not changes_and_rows:
        return Section(title, f"No class has {enough_photos} in this sample, so classes can't be compared.")
    rows = [row for _, row in sorted(changes_and_rows)[:_MAX_CLASSES_LISTED]]
    header = ["Class", "Photos", "Clean", "Severities 1–2", "All severities", "Worst kind"]
    text = f"Of the classes with {enough_photos}, these lose the most {result.measure} at severities 1 and 2."
    return Section(title, text, table=[header, *rows])


def _examples_section(result: Robustness) -> Section:
    captions = ["clean", *(f"severity {severity}" for severity in range(1, SEVERITIES + 1))]
    image_rows = []
    for kind, images in result.examples.items():
        _, scores = severity_curve(result, [kind])
        examples = zip(images, captions, scores, strict=True)
        captioned = [(image_url(image), f"{caption}: {score:.0%}") for image, caption, score in examples]
        image_rows.append(ImageRow(corruption_name(kind).capitalize(), captioned))
    return Section(
        "What the corruptions look like",
        "Each row shows one photo, clean and at each severity. The percentage is the model's "
        f"{result.measure} on all the tested photos at that severity, not its confidence in this photo.",
        image_rows=image_rows,
    )

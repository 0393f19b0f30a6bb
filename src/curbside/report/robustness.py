"""The pages about corruption: one model's, and plain against robust training."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from curbside.evaluation.findings import Finding
from curbside.evaluation.robustness import Robustness
from curbside.images.corruptions import KINDS, SEVERITIES, TRAINED_ON
from curbside.progress import count
from curbside.report import plots
from curbside.report.sheet import Section, Strip, picture, sheet

UNSEEN = [kind for kind in KINDS if kind not in TRAINED_ON]
_STEPS = list(range(SEVERITIES + 1))
_FAMILIES = {
    "Noise": ("gaussian_noise", "shot_noise", "impulse_noise"),
    "Blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    "Weather": ("snow", "frost", "fog", "rain"),
    "Light": ("brightness", "contrast", "night", "glare"),
    "Digital, and occlusion": ("elastic_transform", "pixelate", "jpeg_compression", "occlusion"),
}
_CAVEAT = (
    "The corruptions resemble ImageNet-C's but are scaled to the photo, so these figures don't compare with "
    "published ones."
)


def robustness_findings(found: Robustness) -> Iterator[Finding]:
    worst = sorted(KINDS, key=lambda kind: -found.mean_error([kind]))[:3]
    yield Finding(
        "What hurts most",
        ", ".join(f"{_named(kind)} ({1 - found.mean_error([kind]):.0%} right)" for kind in worst) + ".",
        False,
    )
    gaps = {kind: found.confidence[kind][-1] - found.accuracy[kind][-1] for kind in KINDS}
    if blind := sorted((kind for kind in KINDS if gaps[kind] > 0.15), key=lambda kind: -gaps[kind])[:4]:
        cases = (
            f"{_named(kind)} ({found.confidence[kind][-1]:.0%} sure, {found.accuracy[kind][-1]:.0%} right)"
            for kind in blind
        )
        yield Finding(
            "Confidence stays too high",
            f"At the top severity it doesn't fall with {found.measure}: {', '.join(cases)}.",
        )
    else:
        yield Finding(
            f"Confidence falls with {found.measure}", "At the top severity it is never over 15 points too high.", False
        )


def robustness_page(name: str, found: Robustness, names: Sequence[str]) -> str:
    clean = found.clean.value
    curves = [
        plots.lines(family, "severity", {_named(kind): (_STEPS, [clean, *found.accuracy[kind]]) for kind in kinds})
        for family, kinds in _FAMILIES.items()
    ]
    means = {
        found.measure: (_STEPS, [clean, *np.mean(list(found.accuracy.values()), 0)]),
        "confidence": (_STEPS, [found.clean_confidence, *np.mean(list(found.confidence.values()), 0)]),
    }
    rows = [
        [
            _named(kind),
            *(f"{own:.1%}" for own in (*found.accuracy[kind], found.confidence[kind][-1], found.unsure[kind][-1])),
        ]
        for kind in sorted(KINDS, key=lambda kind: -found.mean_error([kind]))
    ]
    strips = [
        Strip(
            _named(kind).capitalize(),
            [
                (picture(own), f"{at or 'clean'}: {[clean, *found.accuracy[kind]][at]:.0%} right")
                for at, own in enumerate(shown)
            ],
        )
        for kind, shown in found.examples.items()
    ]
    sections = [
        Section("Findings", findings=list(robustness_findings(found))),
        Section(
            f"{found.measure.capitalize()} by severity",
            _CAVEAT,
            plots=[*curves, plots.lines("All kinds: does confidence follow?", "severity", means)],
        ),
        Section("Kind by kind", table=[["Kind", *map(str, _STEPS[1:]), "Confidence at 5", "Unsure at 5"], *rows]),
        Section(
            "The classes that break first",
            "By what they lose at the two mildest severities.",
            table=_fragile_classes(found, names),
        ),
        Section("What it was shown", strips=strips),
    ]
    return sheet(f"Robustness of {name}", robustness_lead(found), sections)


def robustness_lead(found: Robustness) -> str:
    return (
        f"On {count(found.clean.n, 'photo')}, {found.measure} is {found.clean} clean, and "
        f"{1 - found.mean_error(KINDS):.1%} over "
        f"{len(KINDS)} kinds of corruption at {SEVERITIES} severities. {found.basis}"
    )


def bias_rows(found: Mapping[str, Robustness]) -> list[list[str]]:
    parts = {"Kinds that robust training uses": TRAINED_ON, "Kinds that it never uses": UNSEEN} | {
        _named(kind) + (" (used)" if kind in TRAINED_ON else ""): [kind] for kind in KINDS
    }
    return [[title, *(f"{1 - own.mean_error(kinds):.2%}" for own in found.values())] for title, kinds in parts.items()]


def bias_page(lead: str, slices: Sequence[Sequence[str]], found: Mapping[str, Robustness]) -> str:
    measure = found["plain"].measure
    curves = [
        plots.lines(
            title,
            "severity",
            {
                name: (_STEPS, [own.clean.value, *np.mean([own.accuracy[kind] for kind in kinds], 0)])
                for name, own in found.items()
            },
        )
        for title, kinds in (("Kinds that robust training uses", TRAINED_ON), ("Kinds that it never uses", UNSEEN))
    ]
    corrupted = Section(
        "Corrupted photos",
        f"Mean {measure} over the severities, on {count(found['plain'].clean.n, 'photo')}. {_CAVEAT}",
        table=[["Test photos", *found], *bias_rows(found)],
        plots=curves,
    )
    return sheet(
        "The bias experiment",
        lead,
        [Section("Photos as they are", f"{measure.capitalize()}, with 95% intervals.", table=slices), corrupted],
    )


def _fragile_classes(found: Robustness, names: Sequence[str]) -> list[list[str]]:
    right, rows = np.stack(list(found.right.values())), []
    for target in np.flatnonzero(np.bincount(found.targets) >= 3).tolist():
        own = found.targets == target
        clean, mild, by_kind = found.clean_right[own].mean(), right[:, :2, own].mean(), right[:, :, own].mean((1, 2))
        cells = [names[target], f"{own.sum():,}", *(f"{share:.0%}" for share in (clean, mild, by_kind.mean()))]
        rows.append((mild - clean, [*cells, _named(list(KINDS)[by_kind.argmin()])]))
    return [
        ["Class", "Photos", "Clean", "Mild", "All severities", "Worst kind"],
        *(row for _, row in sorted(rows)[:10]),
    ]


def _named(kind: str) -> str:
    return kind.replace("_", " ")

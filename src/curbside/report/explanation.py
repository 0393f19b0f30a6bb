"""The page that explains predictions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

from curbside.formatting import pluralise
from curbside.images.kernels import convolution_steps
from curbside.report.sheet import ColourScale, Section, Strip, picture, sheet, thumbnail

_KERNELS, _MAPS = 64, 16
_COLOURS = colormaps["inferno"]
_REGIONS = ("top left", "top", "top right", "left", "centre", "right", "bottom left", "bottom", "bottom right")


@dataclass(frozen=True)
class ExplainedPhoto:
    path: str
    answer: str  # the class's display name
    confidence: float
    unsure: bool
    crop: np.ndarray
    heat: np.ndarray
    neighbours: pl.DataFrame | None

    @property
    def region(self) -> str | None:
        """The ninth of the picture with the most heat, or None if no part of it supports the answer."""
        ninths = np.asarray(Image.fromarray(self.heat).resize((3, 3), Image.Resampling.BOX))
        return _REGIONS[ninths.argmax()] if ninths.any() else None


def explanation_page(
    name: str,
    cases: Sequence[ExplainedPhoto],
    names: dict[str, str],
    kernels: np.ndarray | None,
    maps: Sequence[np.ndarray],
    kernel: np.ndarray,
) -> str:
    sections = [
        _cases_section(cases, names),
        *([_network_section(kernels, maps)] if kernels is not None else []),
        _kernel_section(cases[0].crop, kernel),
    ]
    return sheet(f"Why {name} answers as it does", explanation_answer(name, cases), sections)


def explanation_answer(name: str, cases: Sequence[ExplainedPhoto]) -> str:
    if len(cases) == 1:
        return _case_answer(f"For {PurePath(cases[0].path).name}, the model {name}", cases[0])
    regions = Counter(case.region for case in cases if case.region).most_common()
    if not regions:
        return f"No single part of the picture decides the answer of {name} for any of these {len(cases)} photos."
    if len(regions) > 1 and regions[0][1] == 1:
        return (
            f"For each of these {len(cases)} photos, the model {name} relies most on a different part of the picture."
        )
    (commonest, photo_count), *rest = regions
    share = "each" if photo_count == len(cases) else photo_count
    listed = ", ".join(f"the {region} for {pluralise(photos, 'photo')}" for region, photos in rest)
    return (
        f"For {share} of these {len(cases)} photos, the model {name} relies most on the {commonest} of the picture."
        + (f" It relies most on {listed}." if listed else "")
    )


def _case_answer(subject: str, case: ExplainedPhoto) -> str:
    cause = f"relies most on the {case.region} of the picture" if case.region else "relies on no single part of it"
    warning = " It marks the answer as unsure, because the photo is unlike its training photos." if case.unsure else ""
    return f"{subject} answers “{case.answer}” with {case.confidence:.1%} confidence, and {cause}.{warning}"


def _cases_section(cases: Sequence[ExplainedPhoto], names: dict[str, str]) -> Section:
    similar = "A training photo that the model finds most like this one, with its label."
    if cases[0].neighbours is None:
        similar = "Similar training photos are shown only in the workspace that trained the model, with its photos."
    return Section(
        "What decided each answer",
        terms={
            "Confidence": "The probability that the model gives to its own answer.",
            "Model input": "The part of the photo that the model is shown, after any crop.",
            "Heat map": "Parts of the input are hidden at random. A part is bright yellow if hiding it lowers the "
            "confidence a lot, and dark if it doesn't. Heat on the background suggests that the model has learned a "
            "shortcut. Each map has its own scale, so colours don't compare between photos.",
            "Similar": similar,
        },
        scale=ColourScale("No effect", [to_hex(_COLOURS(share)) for share in np.linspace(0, 1, 7)], "Most effect"),
        strips=[_case_strip(case, names) for case in cases],
    )


def _case_strip(case: ExplainedPhoto, names: dict[str, str]) -> Strip:
    overlay = (0.45 * _scaled(case.crop) + 0.55 * _coloured(case.heat)).astype(np.uint8)
    pictures, text = (
        [(picture(case.crop), "model input"), (picture(overlay), "heat map")],
        _case_answer("The model", case),
    )
    if case.neighbours is not None:
        labels = [names[label] for label in case.neighbours["label"]]
        for path, label in zip(case.neighbours["path"], labels, strict=True):
            pictures.append((thumbnail(path) or "", f"similar: {label}"))
        similar = pluralise(len(labels), "similar training photo")
        text += f" Of the {similar}, {labels.count(case.answer)} had this label."
    return Strip(PurePath(case.path).name, pictures, text=text)


def _network_section(kernels: np.ndarray, maps: Sequence[np.ndarray]) -> Section:
    title = f"First-layer kernels: {min(len(kernels), _KERNELS)} of {len(kernels)}"
    strips = [Strip(title, [(picture(_scaled(kernel)), "") for kernel in kernels[:_KERNELS]], small=True)]
    for number, block in enumerate(maps, 1):
        shown = block[np.argsort(-block.std((1, 2)))[:_MAPS]]
        title = (
            f"Block {number}: the {len(shown)} most varied of {len(block)} feature maps, "
            f"each {block.shape[1]}×{block.shape[2]}"
        )
        strips.append(Strip(title, [(picture(_coloured(feature_map)), "") for feature_map in shown], small=True))
    return Section(
        "Inside the network",
        "These pictures come from the model's first network, as it reads the first photo.",
        terms={
            "Kernel": "A small pattern that the network has learned to look for, drawn in the colours that it prefers.",
            "Block": "A stage of the network. Later blocks respond to larger and more complex patterns.",
            "Feature map": "Where the photo shows one pattern: yellow is a strong response, and black a weak one.",
        },
        strips=strips,
    )


def _kernel_section(crop: np.ndarray, kernel: np.ndarray) -> Section:
    rows = "; ".join(", ".join(f"{value:g}" for value in row) for row in kernel)
    return Section(
        "One kernel, step by step",
        "A convolutional network repeats these three steps with kernels that it learns. This example uses a fixed "
        "kernel, not one of the model's; choose another with --kernel. White is a high value, and black a low one.",
        terms={
            "Filtered": "Each pixel is replaced by the sum of its neighbours, weighted by the kernel.",
            "ReLU": "Negative values are set to zero.",
            "Max pooling": "Only the largest value of each 2×2 square is kept, which halves the width and height.",
        },
        strips=[
            Strip(
                f"Kernel: {rows}",
                [(picture(_scaled(values)), step) for step, values in convolution_steps(crop, kernel).items()],
            )
        ],
    )


def _scaled(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [0.005, 0.995])
    return np.asarray(((values - low) / (high - low + 1e-12)).clip(0, 1) * 255, np.uint8)


def _coloured(values: np.ndarray) -> np.ndarray:
    return np.asarray(_COLOURS(_scaled(values), bytes=True))[..., :3]

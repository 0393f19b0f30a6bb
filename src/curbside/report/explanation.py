"""The page that explains predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
import polars as pl
from matplotlib import colormaps

from curbside.images.kernels import steps
from curbside.report.sheet import Section, Strip, picture, sheet
from curbside.report.templating import thumbnail

_KERNELS, _MAPS = 64, 16


@dataclass(frozen=True)
class Case:
    path: str
    answer: str
    crop: np.ndarray
    heat: np.ndarray
    neighbours: pl.DataFrame | None


def explanation_page(
    name: str,
    cases: Sequence[Case],
    names: dict[str, str],
    kernels: np.ndarray | None,
    maps: Sequence[np.ndarray],
    kernel: np.ndarray,
) -> str:
    sections = [
        Section(
            "What decided each answer",
            "Hiding the bright parts lowers the answer most. "
            "Beside them are the training photos that the model finds most alike"
            + ("." if cases[0].neighbours is not None else ", when it is run with the workspace that trained it."),
            strips=[_case_strip(case, names) for case in cases],
        )
    ]
    if kernels is not None:
        strips = [
            Strip(
                f"First-layer kernels, {min(len(kernels), _KERNELS)} of {len(kernels)}",
                [(picture(_scaled(own)), "") for own in kernels[:_KERNELS]],
                True,
            )
        ]
        for number, block in enumerate(maps, 1):
            liveliest = block[np.argsort(-block.std((1, 2)))[:_MAPS]]
            title = f"Block {number}: the liveliest of {len(block)} maps of {block.shape[1]}×{block.shape[2]}"
            strips.append(Strip(title, [(picture(_coloured(own)), "") for own in liveliest], True))
        sections.append(
            Section("Inside the network", "For the first photo, in the model's first network.", strips=strips)
        )
    rows = "; ".join(", ".join(f"{value:g}" for value in row) for row in kernel)
    shown = [(picture(_scaled(own)), step) for step, own in steps(cases[0].crop, kernel).items()]
    text = "A CNN repeats these three steps with kernels that it learns. Choose another with --kernel."
    sections.append(Section("One kernel, step by step", text, strips=[Strip(rows, shown)]))
    return sheet(f"Why {name} answers as it does", "", sections)


def _case_strip(case: Case, names: dict[str, str]) -> Strip:
    overlay = (0.45 * _scaled(case.crop) + 0.55 * _coloured(case.heat)).astype(np.uint8)
    pictures = [(picture(case.crop), "what it is shown"), (picture(overlay), "what decided")]
    for path, label in case.neighbours.select("path", "label").rows() if case.neighbours is not None else []:
        pictures.append((thumbnail(path) or "", f"like: {names[label]}"))
    return Strip(f"{PurePath(case.path).name}: {case.answer}", pictures)


def _scaled(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [0.005, 0.995])
    return np.asarray(((values - low) / (high - low + 1e-12)).clip(0, 1) * 255, np.uint8)


def _coloured(values: np.ndarray) -> np.ndarray:
    return np.asarray(colormaps["inferno"](_scaled(values), bytes=True))[..., :3]

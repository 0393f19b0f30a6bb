"""Builds the page that `explain` writes: heat maps, similar training photos, and a look inside the network."""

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
from curbside.report.components import ColourScale, ImageRow, Section, image_url, render_page, thumbnail_urls

_MAX_KERNELS, _MAX_FEATURE_MAPS = 64, 16
_COLOUR_MAP = colormaps["inferno"]
_REGIONS = ("top left", "top", "top right", "left", "centre", "right", "bottom left", "bottom", "bottom right")


@dataclass(frozen=True)
class ExplainedPhoto:
    """One photo's prediction and the evidence for it.

    - `answer` is the display name of the predicted class.
    - `unsure` says whether the photo is out-of-distribution.
    - `crop` is the RGB image that the model was given, and `heat` is its heat map.
    - `neighbours` has the most similar training photos. It is None if the training photos aren't available.
    """

    path: str
    answer: str
    confidence: float
    unsure: bool
    crop: np.ndarray
    heat: np.ndarray
    neighbours: pl.DataFrame | None

    @property
    def hottest_region(self) -> str | None:
        """The name of the cell of a 3×3 grid that has the most heat, or None if the heat map is empty."""
        grid = np.asarray(Image.fromarray(self.heat).resize((3, 3), Image.Resampling.BOX))
        return _REGIONS[grid.argmax()] if grid.any() else None


def render_explanation_page(
    model_name: str,
    photos: Sequence[ExplainedPhoto],
    display_names: dict[str, str],
    first_layer_kernels: np.ndarray | None,
    feature_maps: Sequence[np.ndarray],
    example_kernel: np.ndarray,
) -> str:
    """Return the HTML of the explanation page.

    `display_names` maps each label to its display name. `feature_maps` has a [channel, height, width] array for each
    block of the network, for the first photo. `example_kernel` is applied to that photo step by step.
    """
    sections = [_predictions_section(photos, display_names)]
    if first_layer_kernels is not None:
        sections.append(_network_section(first_layer_kernels, feature_maps))
    sections.append(_convolution_section(photos[0].crop, example_kernel))
    return render_page(f"Why {model_name} answers as it does", summarise_explanations(model_name, photos), sections)


def summarise_explanations(model_name: str, photos: Sequence[ExplainedPhoto]) -> str:
    """Say which regions of the photos the model relies on most."""
    if len(photos) == 1:
        return _describe_prediction(f"For {PurePath(photos[0].path).name}, the model {model_name}", photos[0])
    counts = Counter(photo.hottest_region for photo in photos if photo.hottest_region).most_common()
    if not counts:
        return f"No single part of the image decides the answer of {model_name} for any of these {len(photos)} photos."
    (commonest, count), *others = counts
    claim = f"of these {len(photos)} photos, the model {model_name} relies most on"
    if others and count == 1:
        return f"For each {claim} a different part of the image."
    summary = f"For {'each' if count == len(photos) else count} {claim} the {commonest} of the image."
    if others:
        listed = ", ".join(f"the {region} for {pluralise(count, 'photo')}" for region, count in others)
        summary += f" It relies most on {listed}."
    return summary


def _describe_prediction(subject: str, photo: ExplainedPhoto) -> str:
    """Return a sentence that starts with `subject` and gives the prediction, its confidence and its hottest region."""
    reliance = f"most on the {photo.hottest_region}" if photo.hottest_region else "on no single part"
    warning = " It marks the answer as unsure, because the photo is unlike its training photos." if photo.unsure else ""
    answer = f"“{photo.answer}” with {photo.confidence:.1%} confidence"
    return f"{subject} answers {answer}, and relies {reliance} of the image.{warning}"


def _predictions_section(photos: Sequence[ExplainedPhoto], display_names: dict[str, str]) -> Section:
    similar = "These are the training photos that the model finds most like this one, with their labels."
    if photos[0].neighbours is None:
        similar = "Similar training photos are shown only in the workspace that trained the model, with its photos."
    return Section(
        "What decided each answer",
        terms={
            "Confidence": "This is the probability that the model gives to its answer.",
            "Model input": "This is the part of the photo that the model is given, after any crop.",
            "Heat map": "Parts of the input are hidden at random. A part is bright yellow if hiding it lowers the "
            "confidence a lot, and dark if it doesn't. Heat on the background suggests that the model has learned a "
            "shortcut. Each map has its own scale, so colours don't compare between photos.",
            "Similar": similar,
        },
        scale=ColourScale("No effect", [to_hex(_COLOUR_MAP(share)) for share in np.linspace(0, 1, 7)], "Most effect"),
        image_rows=[_prediction_row(photo, display_names) for photo in photos],
    )


def _prediction_row(photo: ExplainedPhoto, display_names: dict[str, str]) -> ImageRow:
    overlay = (0.45 * _stretch_contrast(photo.crop) + 0.55 * _apply_colour_map(photo.heat)).astype(np.uint8)
    images = [(image_url(photo.crop), "model input"), (image_url(overlay), "heat map")]
    text = _describe_prediction("The model", photo)
    if photo.neighbours is not None:
        labels = [display_names[label] for label in photo.neighbours["label"]]
        for url, label in zip(thumbnail_urls(photo.neighbours), labels, strict=True):
            images.append((url or "", f"similar: {label}"))
        similar = pluralise(len(labels), "similar training photo")
        text += f" Of the {similar}, {labels.count(photo.answer)} had this label."
    return ImageRow(PurePath(photo.path).name, images, text=text)


def _network_section(kernels: np.ndarray, feature_maps: Sequence[np.ndarray]) -> Section:
    """Show the first layer's kernels, and the feature maps of each block that vary most across the photo."""
    images = [(image_url(_stretch_contrast(kernel)), "") for kernel in kernels[:_MAX_KERNELS]]
    image_rows = [ImageRow(f"First-layer kernels: {len(images)} of {len(kernels)}", images, small=True)]
    for number, block in enumerate(feature_maps, 1):
        channels, height, width = block.shape
        most_varied = block[np.argsort(-block.std((1, 2)))[:_MAX_FEATURE_MAPS]]
        images = [(image_url(_apply_colour_map(feature_map)), "") for feature_map in most_varied]
        title = f"Block {number}: the {len(images)} most varied of {channels} feature maps, each {height}×{width}"
        image_rows.append(ImageRow(title, images, small=True))
    return Section(
        "Inside the network",
        "These images come from the model's first network, as it processes the first photo.",
        terms={
            "Kernel": "A kernel is a small pattern that the network has learned to look for. It is drawn in the "
            "colours that it responds to most.",
            "Block": "A block is a stage of the network. Later blocks respond to larger and more complex patterns.",
            "Feature map": "This shows where the photo has one pattern. Yellow is a strong response, and black a "
            "weak one.",
        },
        image_rows=image_rows,
    )


def _convolution_section(crop: np.ndarray, kernel: np.ndarray) -> Section:
    """Show the crop after filtering with `kernel`, after ReLU and after max pooling."""
    weights = "; ".join(", ".join(f"{weight:g}" for weight in row) for row in kernel)
    images = [(image_url(_stretch_contrast(values)), step) for step, values in convolution_steps(crop, kernel).items()]
    return Section(
        "One kernel, step by step",
        "A convolutional network repeats these three steps with kernels that it learns. This example uses a fixed "
        "kernel, not one of the model's; choose another with --kernel. White is a high value, and black a low one.",
        terms={
            "Filtered": "Each pixel is replaced by the sum of its neighbours, weighted by the kernel.",
            "ReLU": "Negative values are set to zero.",
            "Max pooling": "Only the largest value of each 2×2 square is kept, which halves the width and height.",
        },
        image_rows=[ImageRow(f"Kernel: {weights}", images)],
    )


def _stretch_contrast(values: np.ndarray) -> np.ndarray:
    """Scale the values to bytes from 0 to 255, clipping the lowest and highest 0.5%."""
    low, high = np.quantile(values, [0.005, 0.995])
    return np.asarray(((values - low) / (high - low + 1e-12)).clip(0, 1) * 255, np.uint8)


def _apply_colour_map(values: np.ndarray) -> np.ndarray:
    """Turn [height, width] values into an RGB image, from black for the lowest to yellow for the highest."""
    return np.asarray(_COLOUR_MAP(_stretch_contrast(values), bytes=True))[..., :3]

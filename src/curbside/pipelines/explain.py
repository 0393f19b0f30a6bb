"""The `explain` command."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from curbside.datasets.dataset import first_by_content
from curbside.errors import DatasetError, SourceError
from curbside.evaluation.explanation import MAX_SEARCHED_PHOTOS, compute_heat_map, find_similar_training_photos
from curbside.images.framing import crop_keeping_aspect, crop_to_square
from curbside.images.kernels import parse_kernel
from curbside.inference.feature_cache import crop_boxes
from curbside.inference.predictor import Predictor
from curbside.models.activations import kernels_and_feature_maps
from curbside.models.model import Model
from curbside.pipelines.saved_datasets import load_dataset
from curbside.pipelines.store import PathLike, Store
from curbside.report.explanation_page import ExplainedPhoto, render_explanation_page
from curbside.results import Explained
from curbside.settings import Settings
from curbside.sources.combine import merge_sources
from curbside.sources.objects import exclude_unusable_boxes, has_box
from curbside.sources.photo_table import IS_USED, require_photos
from curbside.sources.read import SourceLike, merge_file_arguments

MAX_EXPLAINED = 12
_MAX_SHOWN_SIDE = 320


def explain(
    store: Store, model_name: PathLike, sources: Sequence[SourceLike], kernel: str, settings: Settings
) -> Explained:
    """Write a page with a heat map and the nearest training photos for a few photos, and the network's feature maps."""
    if not sources:
        raise SourceError("Give at least one photo to explain.")
    saved, kernel_weights = store.open_model(model_name), parse_kernel(kernel)
    model = saved.model
    predictions = Predictor(model, store.feature_cache).predict(_sample_photos(store, sources, settings, model))
    photos, predicted = predictions.photos, predictions.probabilities.argmax(1)
    neighbours: Sequence[pl.DataFrame | None]
    try:
        dataset = load_dataset(store, saved)
        training = store.relocate_moved_files(first_by_content(dataset.photos("train"), MAX_SEARCHED_PHOTOS, "content"))
        neighbours = find_similar_training_photos(model, photos, training, store.feature_cache)
    except DatasetError:  # The model's workspace or its training photos are on another machine.
        neighbours = [None] * len(photos)

    boxes, explained = crop_boxes(photos), []
    side = min(_MAX_SHOWN_SIDE, 2 * max(member.network.side for member in model.members))
    for index, photo in enumerate(photos.iter_rows(named=True)):
        crop = np.asarray(crop_keeping_aspect(photo["path"], (photo["width"], photo["height"]), boxes[index], side))
        name, confidence = model.display_names[predicted[index]], float(predictions.probabilities[index].max())
        heat = compute_heat_map(model, crop, photo.get("view"), predicted[index])
        explained.append(
            ExplainedPhoto(photo["path"], name, confidence, photo["out_of_distribution"], crop, heat, neighbours[index])
        )
        store.progress.advance("Explaining", index + 1, len(photos))

    network = model.members[0].network
    kernels, feature_maps = kernels_and_feature_maps(network, crop_to_square(photos["path"][0], network.side, boxes[0]))
    display_names = dict(zip(model.classes, model.display_names, strict=True))
    page = render_explanation_page(saved.name, explained, display_names, kernels, feature_maps, kernel_weights)
    return Explained(
        photos["path"].to_list(),
        [model.classes[index] for index in predicted],
        [photo.heat for photo in explained],
        [[] if nearest is None else nearest["path"].to_list() for nearest in neighbours],
        store.write_report(f"{saved.name}-explained", {"report.html": page}),
    )


def _sample_photos(store: Store, sources: Sequence[SourceLike], settings: Settings, model: Model) -> pl.DataFrame:
    """Return up to `MAX_EXPLAINED` scanned photos, or boxes if the model learned from them, evenly spaced."""
    files = merge_sources([store.read(source, settings) for source in merge_file_arguments(sources)]).files
    require_photos(files)
    photos, noun = files.filter(IS_USED), "photos"
    if model.learned_from_boxes and len(boxed := photos.filter(has_box(photos))):
        photos, noun = boxed.with_columns(is_object=True), "objects"
    else:
        photos = photos.unique("path", maintain_order=True)
    if len(photos) > MAX_EXPLAINED:
        store.progress.note(f"Explaining {MAX_EXPLAINED} of {len(photos):,} {noun}, evenly spread.")
        photos = photos[np.linspace(0, len(photos) - 1, MAX_EXPLAINED).astype(int)]
    photos = exclude_unusable_boxes(store.scan(photos).collect())
    require_photos(photos)
    return photos.filter(IS_USED)

"""Compares signatures to find the photos that are frames of one video."""

from functools import partial

import numpy as np

from curbside.images import spectral_hashes
from curbside.images.components import merge_neighbours, merge_small_sets, singletons
from curbside.images.neighbours import nearest_neighbours
from curbside.images.selected_photos import SelectedPhotos
from curbside.images.signature import SIGNATURE_SIDE, sketch_chroma, sketch_luma
from curbside.parallel import chunked, map_in_threads

_SEARCH = spectral_hashes.outline_search(count=7, max_distance=0.5)
_CERTAIN_DISTANCE, _DOUBTFUL_DISTANCE = 0.35, 0.75
_CHUNK = 2**11


def find_scenes(photos: SelectedPhotos, labels: np.ndarray) -> np.ndarray:
    """Return set ids (see `components`) that photos share if they look like frames of one recording.

    The photos must be in the order of their names, and `labels` has the class index of each.
    """
    if len(photos) < 2:
        return singletons(len(photos))
    neighbours = _find_candidates(photos)
    distances = _scene_distances(photos, neighbours, labels)
    scenes = merge_neighbours(singletons(len(photos)), neighbours, distances < _CERTAIN_DISTANCE)
    sizes = np.bincount(scenes)
    if sizes[sizes > 1].sum() < len(photos) / 4:
        return scenes
    # The collection is made of recordings, so doubtful pairs are linked too, but never into a scene that would hold
    # more than an eighth of its class.
    is_doubtful = distances <= _DOUBTFUL_DISTANCE
    for column, mask in zip(neighbours.T, is_doubtful.T, strict=True):
        mask &= scenes[column] != scenes
    firsts = np.repeat(singletons(len(photos)), is_doubtful.sum(1))
    pairs, distances = np.stack([firsts, neighbours[is_doubtful]], axis=1), distances[is_doubtful]
    del neighbours, firsts
    pairs = pairs[np.argsort(distances, kind="stable")]
    max_sizes = (np.bincount(labels) // 8).astype(np.int32)[labels]
    return merge_small_sets(scenes, pairs, np.ones(len(photos), bool), max_sizes[pairs[:, 0]])


def _find_candidates(photos: SelectedPhotos) -> np.ndarray:
    """Return [photo, rank] indices of the photos that are most like each one, and then of the next photo, or -1."""

    def describe(signatures: np.ndarray) -> dict[str, np.ndarray]:
        outlines = spectral_hashes.outline_hashes(spectral_hashes.sketch_spectra(sketch_luma(signatures)))
        return {"outline": spectral_hashes.quantise_outlines(outlines)}

    outlines, keys = photos.compute("Hashing frames", describe)["outline"], singletons(len(photos))
    advance = partial(photos.progress.advance, "Finding video frames")
    neighbours, _ = nearest_neighbours(outlines, outlines, _SEARCH, (keys, keys), advance)
    return np.column_stack([neighbours, np.append(keys[1:], np.int32(-1))])


def _scene_distances(photos: SelectedPhotos, neighbours: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return how unlike frames of one recording each photo and its [photo, rank] neighbours are."""
    descriptors = photos.spill("Reading frames", _scene_descriptors)
    distances, half = np.full(neighbours.shape, np.inf, np.float32), SIGNATURE_SIDE // 2

    def measure(rows: np.ndarray) -> int:
        positions, ranks = np.nonzero(neighbours[rows] >= 0)
        first = rows[positions]
        second = neighbours[first, ranks]
        a, b = descriptors[rows].astype(np.float32)[positions], descriptors[second].astype(np.float32)
        contrast = np.minimum(a[:, -1], b[:, -1]) * half + 1e-3
        gap = np.linalg.norm((a - b)[:, :-1], axis=1) / contrast
        # Being next in the folder is evidence too, and a change of label is evidence against.
        weights = np.where(second == first + 1, 0.6, 1) * np.where(labels[first] == labels[second], 1, 2)
        distances[first, ranks] = gap * weights
        return int(rows[-1]) + 1

    for done in map_in_threads(measure, chunked(singletons(len(photos)), _CHUNK)):
        if len(photos) > _CHUNK:
            photos.progress.advance("Comparing video frames", done, len(photos))
    return distances


def _scene_descriptors(signatures: np.ndarray) -> np.ndarray:
    """Return a vector of coarse log brightness and tint for each photo, and then the deviation of that brightness.

    The logarithm makes a change in the shade count as much as the same relative change in the sky. It is centred on a
    dim grey, where float16 is most precise.
    """
    light, count, half = sketch_luma(signatures) + 8, len(signatures), SIGNATURE_SIDE // 2
    coarse = np.log(light / 48).reshape(count, half, 2, half, 2).mean((2, 4)).reshape(count, -1)
    tint = 4 * (sketch_chroma(signatures).reshape(count, -1) - 128) / light.mean((1, 2))[:, None]
    return np.column_stack([coarse, tint, coarse.std(1)]).astype(np.float16)

"""Compares signatures to find near-duplicate photos, within a collection or among those that a model learned from.

Neighbours among a few low frequencies are the candidates, and comparing their sketches (see `signature`) decides.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import polars as pl

from curbside.images import spectral_hashes
from curbside.images.components import first_members, merge_neighbours, merge_sets, pair_equal_keys, singletons
from curbside.images.neighbours import nearest_neighbours, quantise
from curbside.images.selected_photos import SelectedPhotos
from curbside.images.signature import sketch_chroma, sketch_luma
from curbside.images.sketch_embedding import cosine_distances, embed_signatures, embedding_search, quantise_embeddings
from curbside.parallel import chunked, map_in_threads
from curbside.progress import SILENT, Progress

_SEARCH = spectral_hashes.outline_search(count=5, max_distance=0.12)
_MAX_EXPOSURE_CHANGE = 1.2  # A duplicate keeps its exposure, which another shot of a similar sign seldom does.
_EXPOSURE_SCALE = 12  # The search weighs exposure as heavily as the limit on a vector's norm allows.
_PHOTOS_PER_CHUNK, _PAIRS_PER_CHUNK = 2**13, 2**9
_EMBEDDING_KEY = "embedding 1"  # Models store hashes under this key, so an embedding with other weights needs another.

PerceptualHashes = Mapping[str, np.ndarray]


def find_duplicates(photos: SelectedPhotos) -> np.ndarray:
    """Return set ids (see `components`) that photos share if they are one image, re-saved, resized or mirrored.

    The table needs `width` and `height`, because small photos are given more tolerance.
    """
    ids = _link_nearest_duplicates(photos)
    # The many copies of a placeholder fill each other's lists of neighbours, which can leave them in several sets. So
    # one photo of each large set is compared with those of the others.
    large_sets = np.flatnonzero(np.bincount(ids) > _SEARCH.count)
    if len(large_sets) < 2:
        return ids
    representatives = first_members(ids)[large_sets]
    return merge_sets(ids, representatives[pair_equal_keys(find_duplicates(photos.take(representatives)))])


def _link_nearest_duplicates(photos: SelectedPhotos) -> np.ndarray:
    """Return set ids that link each photo to the duplicates among its nearest few neighbours."""
    if len(photos) < 2:
        return singletons(len(photos))
    neighbours, is_candidate, short_sides = _find_candidates(photos)
    is_compared = np.asarray(is_candidate.any(1))
    for column, mask in zip(neighbours.T, is_candidate.T, strict=True):
        is_compared[column[mask]] = True
    if not is_compared.any():
        return singletons(len(photos))
    signatures = photos.take(is_compared).spill("Reading likely duplicates", lambda signatures: signatures)
    places = is_compared.cumsum(dtype=np.int32) - 1

    def are_duplicates(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        short_side = np.minimum(short_sides[first], short_sides[second])
        return _are_duplicates(signatures[places[first]], signatures[places[second]], short_side)

    _narrow_pairs(neighbours, is_candidate, are_duplicates, partial(photos.progress.advance, "Confirming duplicates"))
    return merge_neighbours(singletons(len(photos)), neighbours, is_candidate)


def _find_candidates(photos: SelectedPhotos) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the [photo, rank] neighbours, whether each might be a duplicate, and the photos' shorter sides."""
    arrays = photos.compute("Hashing photos", _describe_for_search, pl.min_horizontal("width", "height"))
    vectors, keys = arrays["vector"], singletons(len(photos))
    advance = partial(photos.progress.advance, "Finding duplicates")
    neighbours, squared_distances = nearest_neighbours(vectors, vectors, _SEARCH, (keys, keys), advance)
    is_candidate = np.empty(neighbours.shape, bool)
    for rows in chunked(keys, _PHOTOS_PER_CHUNK):
        exposure_changes = np.abs(vectors[neighbours[rows], -1] - vectors[rows, -1:])
        is_candidate[rows] = (
            (neighbours[rows] >= 0)
            & (squared_distances[rows] <= arrays["squared_radius"][rows, None])
            & (exposure_changes <= _MAX_EXPOSURE_CHANGE * _EXPOSURE_SCALE + 1)
        )
    return neighbours, is_candidate, arrays["short_side"]


def _describe_for_search(signatures: np.ndarray, short_sides: np.ndarray) -> dict[str, np.ndarray]:
    """Return each photo's search vector, which is its outline and exposure, and how far away a duplicate's can be."""
    sketches = sketch_luma(signatures)
    outlines = spectral_hashes.outline_hashes(spectral_hashes.sketch_spectra(sketches))
    exposures, contrast = quantise(sketches.mean((1, 2)) - 128, _EXPOSURE_SCALE, np.int16), sketches.std((1, 2))
    # The limits on the largest and the mean difference bound the root mean square difference, and so the distance
    # between outlines. The margin is for the exposure and for rounding.
    max_gap, max_mean_gap, _ = _tolerances(contrast, short_sides)
    radii = spectral_hashes.OUTLINE_SCALE * (np.sqrt(max_gap * max_mean_gap) / (contrast + 1) + 0.02)
    return {
        "vector": np.column_stack([spectral_hashes.quantise_outlines(outlines), exposures]),
        "squared_radius": quantise(np.square(radii), 1, np.int16),
        "short_side": quantise(short_sides, 1, np.int16),
    }


def _tolerances(contrast: np.ndarray, short_sides: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return how much the sketches of duplicates may differ at one pixel, on average, and in colour."""
    # Re-saving disturbs the sketch of a 30-pixel sign by a quarter of its contrast, and that of a full photo by two or
    # three levels. The tighter limit is what tells apart two cars on one studio's turntable.
    slack = np.clip(32 / short_sides, 0.15, 1.5) * np.minimum(contrast, 50)
    max_mean_gap = np.minimum(0.6 + 0.1 * slack, 0.14 * contrast)  # Dark signs differ little.
    return 2.5 + 0.45 * slack, max_mean_gap, 4 + 0.15 * slack


def _are_duplicates(first: np.ndarray, second: np.ndarray, short_sides: np.ndarray) -> np.ndarray:
    """Compare pairs of signatures. `short_sides` has the shortest side of each pair's photos, in pixels."""
    a, b, colour_a, colour_b = sketch_luma(first), sketch_luma(second), sketch_chroma(first), sketch_chroma(second)
    max_gap, max_mean_gap, max_colour_gap = _tolerances(a.std((1, 2)), short_sides)
    same = np.zeros(len(first), bool)
    for direction in (1, -1):  # The second photo is tried as it is and mirrored.
        gap, colour_gap = np.abs(a - b[..., ::direction]), np.abs(colour_a - colour_b[..., ::direction])
        same |= (
            (gap.max((1, 2)) <= max_gap)
            & (gap.mean((1, 2)) <= max_mean_gap)
            & (colour_gap.max((1, 2, 3)) <= max_colour_gap)
        )
    return np.asarray(same & (np.abs((a - b).mean((1, 2))) <= _MAX_EXPOSURE_CHANGE))


def _narrow_pairs(
    neighbours: np.ndarray,
    is_match: np.ndarray,
    predicate: Callable[[np.ndarray, np.ndarray], np.ndarray],
    advance: Callable[[int, int], None],
) -> None:
    """Clear the [photo, rank] entries of `is_match` for which `predicate(photos, their_neighbours)` is false."""

    def narrow(start: int) -> int:
        rows, ranks = np.nonzero(is_match[start : start + _PHOTOS_PER_CHUNK])
        for pairs in zip(chunked(start + rows, _PAIRS_PER_CHUNK), chunked(ranks, _PAIRS_PER_CHUNK), strict=True):
            is_match[pairs] = predicate(pairs[0], neighbours[pairs])
        return min(start + _PHOTOS_PER_CHUNK, len(neighbours))

    for done in map_in_threads(narrow, range(0, len(neighbours), _PHOTOS_PER_CHUNK)):
        if len(neighbours) > _PHOTOS_PER_CHUNK:
            advance(done, len(neighbours))


def perceptual_hashes(signatures: np.ndarray) -> dict[str, np.ndarray]:
    """Return arrays, with a row for each photo, that suffice to recognise a duplicate but not to view the photo.

    A saved model keeps these for its training set. They take 168 bytes for each photo, and the work takes several
    kilobytes, so `sources.duplicates.hash_photos` gives this function a large table a part at a time.
    """
    spectra = spectral_hashes.sketch_spectra(sketch_luma(signatures))
    return {
        "outline": spectral_hashes.outline_hashes(spectra),
        "signs": spectral_hashes.sign_hashes(spectra),
        _EMBEDDING_KEY: embed_signatures(signatures).astype(np.float16),
    }


def matches_known_hashes(photos: PerceptualHashes, known: PerceptualHashes, progress: Progress = SILENT) -> np.ndarray:
    """Return whether each photo is a duplicate, plain or altered, of a known one. Both are `perceptual_hashes`.

    Each call clusters the known photos again, so one call for all the photos is quicker than one for each batch.
    """
    is_duplicate = _matches_known_spectra(photos, known, progress)
    if _EMBEDDING_KEY not in known:
        return is_duplicate
    queries, points = (quantise_embeddings(hashes[_EMBEDDING_KEY]) for hashes in (photos, known))
    advance = partial(progress.advance, "Finding versions of training photos")
    distances = cosine_distances(nearest_neighbours(queries, points, embedding_search(5, 0.6), advance=advance)[1])
    # With no pixels to confirm it, a match must be very close, and far closer than the next few known photos.
    return np.asarray(is_duplicate | (distances[:, 0] < np.minimum(0.13, 0.3 * distances[:, 1:].mean(1))))


def _matches_known_spectra(photos: PerceptualHashes, known: PerceptualHashes, progress: Progress) -> np.ndarray:
    """Return whether each photo is a plain duplicate of a known one."""

    def are_duplicates(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        differing_signs = spectral_hashes.sign_distances(photos["signs"][first], known["signs"][second])
        # A smooth image has no fine detail to give steady signs, but then its outline barely moves.
        gap = np.linalg.norm(photos["outline"][first] - known["outline"][second].astype(np.float32), axis=1)
        return np.asarray((differing_signs <= 32) | (gap < 0.015))

    queries, points = (spectral_hashes.quantise_outlines(hashes["outline"]) for hashes in (photos, known))
    search, advance = spectral_hashes.outline_search(8, 0.04), partial(progress.advance, "Finding training photos")
    neighbours, _ = nearest_neighbours(queries, points, search, advance=advance)
    is_match = neighbours >= 0
    _narrow_pairs(neighbours, is_match, are_duplicates, partial(progress.advance, "Confirming training photos"))
    return np.asarray(is_match.any(1))

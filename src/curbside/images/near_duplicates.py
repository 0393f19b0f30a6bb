"""Compares signatures to find near-duplicate photos, and photos that are frames of one video.

A k-d tree over a few low frequencies proposes candidate pairs, and comparing their sketches (see `signature`) decides.
SciPy is imported only where it is needed, since importing it takes longer than searching a small collection.
"""

from collections.abc import Callable, Mapping

import numpy as np

from curbside.cpus import usable_cpus
from curbside.images.neighbours import nearest_neighbours
from curbside.images.signature import SIGNATURE_SIDE, sketch_chroma, sketch_luma
from curbside.images.sketch_embedding import embed_signatures
from curbside.parallel import chunked

_LOW_FREQUENCIES = np.argsort(np.hypot(*np.mgrid[:SIGNATURE_SIDE, :SIGNATURE_SIDE]).ravel(), kind="stable")[1:21]
# Mirroring an image flips the sign of its odd horizontal frequencies.
_FLIPPED_BY_MIRRORING = np.tile(np.arange(SIGNATURE_SIDE) % 2 == 1, SIGNATURE_SIDE)
_DCT_MATRIX = np.cos(
    np.outer(np.arange(SIGNATURE_SIDE), np.arange(SIGNATURE_SIDE) + 0.5) * (np.pi / SIGNATURE_SIDE), dtype=np.float32
)
_DCT_MATRIX /= np.linalg.norm(_DCT_MATRIX, axis=1, keepdims=True)
_NEIGHBOURS = 8
_MIN_PAIRS_FOR_TREE = 2**22
_CHUNK = 2**15
_EMBEDDING_KEY = "embedding 1"  # Models store hashes under this key, so an embedding with other weights needs another.

PerceptualHashes = Mapping[str, np.ndarray]


def duplicate_pairs(signatures: np.ndarray, short_sides: np.ndarray) -> np.ndarray:
    """Return [pair, 2] indices of photos that are the same image, re-saved, resized or mirrored.

    `short_sides` is the shorter side of each photo in pixels. Small photos are given more tolerance.
    """

    def are_duplicates(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        a, b = sketch_luma(signatures[first]), sketch_luma(signatures[second])
        colour_a, colour_b = sketch_chroma(signatures[first]), sketch_chroma(signatures[second])
        contrast = a.std((1, 2))
        # Re-saving disturbs the sketch of a 30-pixel sign by a quarter of its contrast, and that of a full photo
        # by two or three levels. The tighter limit is what tells apart two cars on one studio's turntable.
        coarseness = np.clip(32 / np.minimum(short_sides[first], short_sides[second]), 0.15, 1.5)
        slack = coarseness * np.minimum(contrast, 50)
        same = np.zeros(len(first), bool)
        for direction in (1, -1):  # The second photo is tried as it is and mirrored.
            gap, colour_gap = np.abs(a - b[..., ::direction]), np.abs(colour_a - colour_b[..., ::direction])
            same |= (
                (gap.max((1, 2)) <= 2.5 + 0.45 * slack)
                & (gap.mean((1, 2)) <= np.minimum(0.6 + 0.1 * slack, 0.14 * contrast))  # Dark signs differ little.
                & (colour_gap.max((1, 2, 3)) <= 4 + 0.15 * slack)
            )
        # A duplicate keeps its exposure, which another shot of a similar sign seldom does.
        return np.asarray(same & (np.abs((a - b).mean((1, 2))) <= 1.2))

    outlines = _spectral_hashes(signatures)["outline"]
    return _filter_pairs(_candidate_pairs(outlines, outlines, 0.12), are_duplicates)


def video_frame_pairs(signatures: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return [pair, 2] indices of photos that look like frames of one recording.

    The photos must be in the order of their names, and `labels` has the class index of each.
    """

    def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        (a, a_contrast), (b, b_contrast) = _scene_descriptors(signatures[first]), _scene_descriptors(signatures[second])
        gap = np.linalg.norm(a - b, axis=1) / np.minimum(a_contrast, b_contrast)
        # Being next in the folder is evidence too, and a change of label is evidence against.
        return np.asarray(gap * np.where(second == first + 1, 0.6, 1) * np.where(labels[first] == labels[second], 1, 2))

    if len(signatures) < 2:
        return np.empty((0, 2), np.int64)
    outlines = _spectral_hashes(signatures)["outline"]
    consecutive = np.arange(len(signatures) - 1)[:, None] + [0, 1]
    pairs = np.concatenate([_candidate_pairs(outlines, outlines, 0.5), consecutive])
    distances = np.concatenate([distance(*batch.T) for batch in chunked(pairs, _CHUNK)])
    certain = pairs[distances < 0.35]
    if len(np.unique(certain)) < len(signatures) / 4:
        return certain
    from scipy.cluster.hierarchy import DisjointSet

    # The collection is made of recordings, so doubtful pairs are linked too, but never into a scene that would hold
    # more than an eighth of its class.
    order = np.argsort(distances, kind="stable")
    max_scene_size = np.bincount(labels)[labels] / 8
    scenes, links = DisjointSet(range(len(signatures))), []
    for gap, (first, second) in zip(distances[order].tolist(), pairs[order].tolist(), strict=True):
        if gap > 0.75:
            break
        fits = gap < 0.35 or scenes.subset_size(first) + scenes.subset_size(second) <= max_scene_size[first]
        if fits and scenes.merge(first, second):
            links.append((first, second))
    return np.array(links)


def _scene_descriptors(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a vector of coarse log brightness and tint for each photo, and the contrast of that brightness.

    The logarithm makes a change in the shade count as much as the same relative change in the sky.
    """
    light, count, half = sketch_luma(signatures) + 8, len(signatures), SIGNATURE_SIDE // 2
    coarse = np.log(light).reshape(count, half, 2, half, 2).mean((2, 4)).reshape(count, -1)
    tint = 4 * (sketch_chroma(signatures).reshape(count, -1) - 128) / light.mean((1, 2))[:, None]
    return np.hstack([coarse, tint]), coarse.std(1) * half + 1e-3


def perceptual_hashes(signatures: np.ndarray) -> PerceptualHashes:
    """Return arrays, with a row for each photo, that suffice to recognise a duplicate but not to view the photo.

    A saved model keeps these for its training set.
    """
    return {**_spectral_hashes(signatures), _EMBEDDING_KEY: embed_signatures(signatures).astype(np.float16)}


def _spectral_hashes(signatures: np.ndarray) -> PerceptualHashes:
    """Return two hashes of the cosine transform of each sketch.

    `outline` holds the 20 lowest frequencies, unaffected by contrast and mirroring. `signs` holds the sign of every
    frequency, packed into bits.
    """
    outlines = [np.empty((0, len(_LOW_FREQUENCIES)), np.float16)]
    signs = [np.empty((0, SIGNATURE_SIDE**2 // 8), np.uint8)]
    for batch in chunked(signatures, _CHUNK):
        spectrum = (_DCT_MATRIX @ sketch_luma(batch) @ _DCT_MATRIX.T).reshape(len(batch), -1)
        signs.append(np.packbits(spectrum > 0, axis=1))
        spectrum /= np.linalg.norm(spectrum[:, 1:], axis=1, keepdims=True) + SIGNATURE_SIDE
        mirror_invariant = np.where(_FLIPPED_BY_MIRRORING, np.abs(spectrum), spectrum)
        outlines.append(mirror_invariant[:, _LOW_FREQUENCIES].astype(np.float16))
    return {"outline": np.concatenate(outlines), "signs": np.concatenate(signs)}


def matches_known_hashes(photos: PerceptualHashes, known: PerceptualHashes) -> np.ndarray:
    """Return whether each photo is a duplicate, plain or altered, of a known one. Both are `perceptual_hashes`."""

    def are_duplicates(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        differing = photos["signs"][first] ^ known["signs"][second]
        differing_if_mirrored = differing ^ np.packbits(_FLIPPED_BY_MIRRORING)
        hamming_distances = [np.bitwise_count(bits).sum(1) for bits in (differing, differing_if_mirrored)]
        # A smooth image has no fine detail to give steady signs, but then its outline barely moves.
        gap = np.linalg.norm(photos["outline"][first] - known["outline"][second].astype(np.float32), axis=1)
        return np.asarray((np.minimum(*hamming_distances) <= 32) | (gap < 0.015))

    pairs = _filter_pairs(_candidate_pairs(photos["outline"], known["outline"], 0.04), are_duplicates)
    is_duplicate = np.isin(np.arange(len(photos["signs"])), pairs[:, 0])
    if _EMBEDDING_KEY not in known:
        return is_duplicate
    # With no pixels to confirm it, a match must be very close, and far closer than the next few known photos.
    queries, points = (hashes[_EMBEDDING_KEY].astype(np.float32) for hashes in (photos, known))
    _, distances = nearest_neighbours(queries, points, max_distance=0.6, count=5)
    return np.asarray(is_duplicate | (distances[:, 0] < np.minimum(0.13, 0.3 * distances[:, 1:].mean(1))))


def connected_components(size: int, *pairs: np.ndarray) -> np.ndarray:
    """Return a component number for each of `size` items, given arrays of [pair, 2] indices that link them."""
    first, second = np.concatenate([np.empty((0, 2), np.int64), *pairs]).T
    if not len(first):
        return np.arange(size)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(size, size))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def _candidate_pairs(queries: np.ndarray, points: np.ndarray, radius: float) -> np.ndarray:
    """Return [pair, 2] indices of each query and its nearest few points within the radius, in query order."""
    if not len(queries) or not len(points):
        return np.empty((0, 2), np.int64)
    search = _nearest_by_tree if len(queries) * len(points) > _MIN_PAIRS_FOR_TREE else _nearest_by_brute_force
    neighbours = search(queries, points, radius)
    pairs = np.stack([np.nonzero(neighbours >= 0)[0], neighbours[neighbours >= 0]], axis=1)
    return pairs[pairs[:, 0] != pairs[:, 1]] if queries is points else pairs


def _nearest_by_brute_force(queries: np.ndarray, points: np.ndarray, radius: float) -> np.ndarray:
    """Return [query, neighbour] indices of the nearest points, with -1 for those beyond the radius."""
    queries, points = queries.astype(float), points.astype(float)
    squared_distances = np.square(queries).sum(1, keepdims=True) + np.square(points).sum(1) - 2 * queries @ points.T
    closest = np.argpartition(squared_distances, min(_NEIGHBOURS, len(points)) - 1)[:, :_NEIGHBOURS]
    return np.where(np.take_along_axis(squared_distances, closest, 1) < radius**2, closest, -1)


def _nearest_by_tree(queries: np.ndarray, points: np.ndarray, radius: float) -> np.ndarray:
    """Approximate `_nearest_by_brute_force` with a k-d tree."""
    from scipy.spatial import KDTree

    # When points are stored and queried in the tree's own order, neighbours lie together in memory.
    point_order = KDTree(points).indices
    order = point_order if queries is points else np.arange(len(queries))
    tree, closest = KDTree(points[point_order]), np.empty((len(queries), _NEIGHBOURS), np.int64)
    _, indices = tree.query(queries[order], _NEIGHBOURS, eps=1, distance_upper_bound=radius, workers=usable_cpus())
    closest[order] = np.append(point_order, -1)[indices]
    return closest


def _filter_pairs(pairs: np.ndarray, predicate: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """Keep the pairs for which `predicate(first_indices, second_indices)` is true, testing a batch at a time."""
    return np.concatenate([pairs[:0], *(batch[predicate(*batch.T)] for batch in chunked(pairs, _CHUNK))])

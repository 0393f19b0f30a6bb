"""Comparing signatures: which photos are copies of one another, and which are frames of one scene.

A k-d tree over a few low frequencies proposes pairs, so that few are compared; the sketches then decide.
SciPy is loaded only where it is needed, since that takes longer than comparing a small pile does.
"""

from collections.abc import Callable, Mapping

import numpy as np

from curbside.images.neighbours import nearest
from curbside.images.signature import SIGNATURE_SIDE, brightness, colour
from curbside.images.sketch_embedding import embed
from curbside.parallel import chunked, cores

_LOW_FREQUENCIES = np.argsort(np.hypot(*np.mgrid[:SIGNATURE_SIDE, :SIGNATURE_SIDE]).ravel(), kind="stable")[1:21]
_ODD_ACROSS = np.tile(np.arange(SIGNATURE_SIDE) % 2 == 1, SIGNATURE_SIDE)  # the frequencies whose sign mirroring flips
_COSINES = np.cos(
    np.outer(np.arange(SIGNATURE_SIDE), np.arange(SIGNATURE_SIDE) + 0.5) * (np.pi / SIGNATURE_SIDE), dtype=np.float32
)
_COSINES /= np.linalg.norm(_COSINES, axis=1, keepdims=True)
_NEIGHBOURS = 8
_PAIRS_WORTH_A_TREE = 2**22
_CHUNK = 2**15
_EMBEDDING = "embedding 1"  # models store these, so an embedding with other weights needs another name

Marks = Mapping[str, np.ndarray]


def duplicate_pairs(signatures: np.ndarray, short_sides: np.ndarray) -> np.ndarray:
    """Index pairs of photos that are the same picture, re-saved, resized or mirrored."""

    def are_copies(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        a, b = brightness(signatures[first]), brightness(signatures[second])
        tint_a, tint_b = colour(signatures[first]), colour(signatures[second])
        contrast = a.std((1, 2))
        # Re-saving disturbs the sketch of a 30-pixel sign by a quarter of its contrast, and that of a full photo
        # by two or three levels. The tighter limit is what tells apart two cars on one studio's turntable.
        coarseness = np.clip(32 / np.minimum(short_sides[first], short_sides[second]), 0.15, 1.5)
        slack = coarseness * np.minimum(contrast, 50)
        same = np.zeros(len(first), bool)
        for step in (1, -1):
            gap, tint_gap = np.abs(a - b[..., ::step]), np.abs(tint_a - tint_b[..., ::step])
            same |= (
                (gap.max((1, 2)) <= 2.5 + 0.45 * slack)
                & (gap.mean((1, 2)) <= np.minimum(0.6 + 0.1 * slack, 0.14 * contrast))  # dark signs differ little
                & (tint_gap.max((1, 2, 3)) <= 4 + 0.15 * slack)
            )
        # A copy keeps its exposure; another shot of a like sign seldom does.
        return np.asarray(same & (np.abs((a - b).mean((1, 2))) <= 1.2))

    outlines = _spectral_marks(signatures)["outline"]
    return _confirmed(_near(outlines, outlines, 0.12), are_copies)


def video_frame_pairs(signatures: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Index pairs of photos, given in name order, that look like frames of one recording."""

    def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        (a, a_contrast), (b, b_contrast) = _scene(signatures[first]), _scene(signatures[second])
        gap = np.linalg.norm(a - b, axis=1) / np.minimum(a_contrast, b_contrast)
        # Being next in the folder is evidence too, and a change of label is evidence against.
        return np.asarray(gap * np.where(second == first + 1, 0.6, 1) * np.where(labels[first] == labels[second], 1, 2))

    if len(signatures) < 2:
        return np.empty((0, 2), np.int64)
    outlines = _spectral_marks(signatures)["outline"]
    pairs = np.concatenate([_near(outlines, outlines, 0.5), np.arange(len(signatures) - 1)[:, None] + [0, 1]])
    distances = np.concatenate([distance(*some.T) for some in chunked(pairs, _CHUNK)])
    sure = pairs[distances < 0.35]
    if len(np.unique(sure)) < len(signatures) / 4:
        return sure
    from scipy.cluster.hierarchy import DisjointSet

    # The set is made of recordings, so doubtful pairs are linked too, but not until a class is one lump.
    order = np.argsort(distances, kind="stable")
    room = np.bincount(labels)[labels] / 8
    scenes, links = DisjointSet(range(len(signatures))), []
    for gap, (first, second) in zip(distances[order].tolist(), pairs[order].tolist(), strict=True):
        if gap > 0.75:
            break
        fits = gap < 0.35 or scenes.subset_size(first) + scenes.subset_size(second) <= room[first]
        if fits and scenes.merge(first, second):
            links.append((first, second))
    return np.array(links)


def _scene(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coarse log brightness and tint, which count sky and shade alike, and how much the brightness varies."""
    light = brightness(signatures) + 8
    coarse = (
        np.log(light)
        .reshape(len(light), SIGNATURE_SIDE // 2, 2, SIGNATURE_SIDE // 2, 2)
        .mean((2, 4))
        .reshape(len(light), -1)
    )
    tint = 4 * (colour(signatures).reshape(len(light), -1) - 128) / light.mean((1, 2))[:, None]
    return np.hstack([coarse, tint]), coarse.std(1) * SIGNATURE_SIDE / 2 + 1e-3


def perceptual_hashes(signatures: np.ndarray) -> Marks:
    """Enough to recognise a copy of each photo, but not to see it: what a model keeps of its training set."""
    return {**_spectral_marks(signatures), _EMBEDDING: embed(signatures).astype(np.float16)}


def _spectral_marks(signatures: np.ndarray) -> Marks:
    outlines, signs = (
        [np.empty((0, len(_LOW_FREQUENCIES)), np.float16)],
        [np.empty((0, SIGNATURE_SIDE**2 // 8), np.uint8)],
    )
    for some in chunked(signatures, _CHUNK):
        spectrum = (_COSINES @ brightness(some) @ _COSINES.T).reshape(len(some), -1)
        signs.append(np.packbits(spectrum > 0, axis=1))
        spectrum /= np.linalg.norm(spectrum[:, 1:], axis=1, keepdims=True) + SIGNATURE_SIDE
        outlines.append(np.where(_ODD_ACROSS, np.abs(spectrum), spectrum)[:, _LOW_FREQUENCIES].astype(np.float16))
    return {"outline": np.concatenate(outlines), "signs": np.concatenate(signs)}


def matches_known_hashes(photos: Marks, known: Marks) -> np.ndarray:
    """For each of the marks `photos`, whether it is a copy of one of `known`, plain or altered."""

    def match(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        differing = photos["signs"][first] ^ known["signs"][second]
        counts = [np.bitwise_count(bits).sum(1) for bits in (differing, differing ^ np.packbits(_ODD_ACROSS))]
        # A smooth picture has no fine detail to give steady signs, but then its outline barely moves.
        gap = np.linalg.norm(photos["outline"][first] - known["outline"][second].astype(np.float32), axis=1)
        return np.asarray((np.minimum(*counts) <= 32) | (gap < 0.015))

    pairs = _confirmed(_near(photos["outline"], known["outline"], 0.04), match)
    copied = np.isin(np.arange(len(photos["signs"])), pairs[:, 0])
    if _EMBEDDING not in known:
        return copied
    # With no pixels to confirm it, a match must be very close, and far closer than the next few known photos.
    distances = nearest(photos[_EMBEDDING].astype(np.float32), known[_EMBEDDING].astype(np.float32), 0.6, 5)[1]
    return np.asarray(copied | (distances[:, 0] < np.minimum(0.13, 0.3 * distances[:, 1:].mean(1))))


def connected_components(size: int, *pairs: np.ndarray) -> np.ndarray:
    """A number for each of `size` items, shared by those that a chain of pairs links."""
    first, second = np.concatenate([np.empty((0, 2), np.int64), *pairs]).T
    if not len(first):
        return np.arange(size)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(size, size))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def _near(queries: np.ndarray, points: np.ndarray, radius: float) -> np.ndarray:
    """Index pairs of each query and its nearest few points within the radius, in the order of the queries."""
    if not len(queries) or not len(points):
        return np.empty((0, 2), np.int64)
    search = _nearest_by_tree if len(queries) * len(points) > _PAIRS_WORTH_A_TREE else _nearest_of_all
    found = search(queries, points, radius)
    pairs = np.stack([np.nonzero(found >= 0)[0], found[found >= 0]], axis=1)
    return pairs[pairs[:, 0] != pairs[:, 1]] if queries is points else pairs


def _nearest_of_all(queries: np.ndarray, points: np.ndarray, radius: float) -> np.ndarray:
    queries, points = queries.astype(float), points.astype(float)
    squares = np.square(queries).sum(1, keepdims=True) + np.square(points).sum(1) - 2 * queries @ points.T
    closest = np.argpartition(squares, min(_NEIGHBOURS, len(points)) - 1)[:, :_NEIGHBOURS]
    return np.where(np.take_along_axis(squares, closest, 1) < radius**2, closest, -1)


def _nearest_by_tree(queries: np.ndarray, points: np.ndarray, radius: float) -> np.ndarray:
    from scipy.spatial import KDTree

    # Stored and asked in the tree's own order, neighbours lie together in memory.
    stored = KDTree(points).indices
    asked = stored if queries is points else np.arange(len(queries))
    tree, closest = KDTree(points[stored]), np.empty((len(queries), _NEIGHBOURS), np.int64)
    found = tree.query(queries[asked], _NEIGHBOURS, eps=1, distance_upper_bound=radius, workers=cores())[1]
    closest[asked] = np.append(stored, -1)[found]
    return closest


def _confirmed(pairs: np.ndarray, test: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    return np.concatenate([pairs[:0], *(some[test(*some.T)] for some in chunked(pairs, _CHUNK))])

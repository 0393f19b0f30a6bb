"""Finding photos that are cropped, slightly rotated or recoloured versions of one another.

Embeddings of the sketches propose pairs, aligning the sketches ranks them, and thumbnails read from the files decide.
Each stage costs far more for a pair than the one before, so the best pairs go first and the search ends once they
stop being copies. The limits and exponents were fitted on the development sets of benchmarks/altered_copies.py.
"""

from collections.abc import Sequence

import numpy as np

from curbside.errors import PhotoError
from curbside.images.alignment import aligned
from curbside.images.decode import decode, read_file
from curbside.images.near_duplicates import connected_components
from curbside.images.neighbours import nearest
from curbside.images.residuals import THUMBNAIL_SIDE, mismatch
from curbside.images.signature import brightness
from curbside.images.sketch_embedding import embed
from curbside.parallel import chunked, map_in_threads

_FARTHEST = 0.45  # as a cosine distance
_LEAST_SPACING = 0.1
_NEIGHBOURS, _PROPOSED, _PASSES = 5, 3, 3
_ALIGNED_AT_ONCE, _READ_AT_ONCE = 16_384, 512
_LEAST_YIELD = 0.02


def altered_pairs(signatures: np.ndarray, paths: Sequence[str], keys: np.ndarray) -> np.ndarray:
    """Index pairs of versions of one photo, the surest first. Photos that share a key aren't compared."""
    found = [np.empty((0, 2), np.int64)]
    if len(signatures) < 2:
        return found[0]
    vectors, queries = embed(signatures), np.arange(len(signatures))
    spacings = np.empty(len(signatures), np.float32)
    # A photo's many versions crowd each other out of its neighbours. So those that have found one search again,
    # past the versions that they know.
    for _ in range(_PASSES):
        neighbours, distances = nearest(vectors[queries], vectors, _FARTHEST, _NEIGHBOURS, (keys[queries], keys))
        spacings[queries] = np.maximum(distances[:, 1:].mean(1), _LEAST_SPACING)
        rows, places = np.nonzero(neighbours[:, :_PROPOSED] >= 0)
        pairs = np.sort(np.stack([queries[rows], neighbours[rows, places]], axis=1))
        once = np.unique(pairs @ [len(vectors), 1], return_index=True)[1]
        pairs, distances = pairs[once], np.maximum(distances[rows, places][once], 1e-3)
        found.append(_confirmed(signatures, paths, pairs, distances, spacings[pairs].max(1)))
        if not len(queries := np.unique(found[-1])):
            break
        keys = connected_components(int(keys.max()) + 1, keys[found[-1]].astype(np.int64))[keys]
    return np.concatenate(found)


def _confirmed(
    signatures: np.ndarray, paths: Sequence[str], pairs: np.ndarray, distances: np.ndarray, spacings: np.ndarray
) -> np.ndarray:
    """The pairs that are copies. `spacings` is the distance from a pair's photos to their next few neighbours."""
    # As in Lowe's ratio test, a pair is promising if it is much closer than its photos' other neighbours are.
    ratios = distances / spacings
    # Among thousands of look-alikes, such as signs of one kind, some pair agrees well by chance, so the limit falls.
    limits = np.clip(2 * spacings**1.5 / ratios**1.8, 0.25, 2)
    scores = np.full(len(pairs), np.inf)
    for block in chunked(np.argsort(ratios, kind="stable"), _ALIGNED_AT_ONCE):
        maps, unexplained, contrasts = _aligned(signatures, pairs[block])
        order = np.argsort(unexplained * contrasts**0.7 * ratios[block] ** 3, kind="stable")
        for best in chunked(order[(unexplained * ratios[block])[order] < 0.2], _READ_AT_ONCE):
            rows = block[best]
            scores[rows] = _mismatches(paths, pairs[rows], maps[best]) / limits[rows]
            if (scores[rows] < 1).mean() < _LEAST_YIELD:
                break
        if (scores[block] < 1).mean() < _LEAST_YIELD / 2:
            break
    return np.asarray(pairs[np.argsort(scores, kind="stable")[: (scores < 1).sum()]])


def _aligned(signatures: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each pair of sketches: the map between them, the share of variance that it leaves, and their contrast."""

    def align(batch: np.ndarray) -> tuple[np.ndarray, ...]:
        first, second = sketches = np.array([brightness(signatures[side]) for side in batch.T])
        return *aligned(first, second), sketches[..., 2:-2, 2:-2].std((2, 3)).max(0)

    return tuple(map(np.concatenate, zip(*map_in_threads(align, chunked(pairs, 512)), strict=True)))


def _mismatches(paths: Sequence[str], pairs: np.ndarray, maps: np.ndarray) -> np.ndarray:
    photos, places = np.unique(pairs, return_inverse=True)
    batches = map_in_threads(lambda batch: [_thumbnail(paths[index]) for index in batch], chunked(photos, 16))
    thumbnails = np.concatenate(list(batches))

    def compare(rows: np.ndarray) -> np.ndarray:
        first, second = thumbnails[places[rows].T].astype(np.float32, order="C")
        return mismatch(first, second, maps[rows])

    return np.concatenate(list(map_in_threads(compare, chunked(np.arange(len(pairs)), 16))))


def _thumbnail(path: str) -> np.ndarray:
    """[RGB, row, column]. A file that can no longer be read gives a blank, which matches nothing."""
    try:
        photo = decode(read_file(path), 2 * THUMBNAIL_SIDE)
    except PhotoError:
        return np.zeros((3, THUMBNAIL_SIDE, THUMBNAIL_SIDE), np.uint8)
    return np.asarray(photo.resized((THUMBNAIL_SIDE, THUMBNAIL_SIDE))).transpose(2, 0, 1)

"""Finds near-duplicates that are cropped, slightly rotated or recoloured versions of one photo.

The search has three stages: embeddings of the sketches (see `signature`) propose pairs, aligning the sketches ranks the
pairs, and thumbnails read from the files confirm them. Each stage costs far more for a pair than the one before, so the
best pairs go first and the search ends once few are confirmed. The thresholds and exponents were fitted on the
development sets of benchmarks/altered_copies.py.
"""

from collections.abc import Sequence

import numpy as np

from curbside.errors import PhotoError
from curbside.images.alignment import align_sketches
from curbside.images.decode import decode, read_file
from curbside.images.near_duplicates import connected_components
from curbside.images.neighbours import nearest_neighbours
from curbside.images.residuals import THUMBNAIL_SIDE, mismatch_scores
from curbside.images.signature import sketch_luma
from curbside.images.sketch_embedding import embed_signatures
from curbside.parallel import chunked, map_in_threads

_MAX_DISTANCE = 0.45  # Embeddings that are further apart in cosine distance are never candidates.
_MIN_SPACING = 0.1
_NEIGHBOURS, _CANDIDATES_PER_PHOTO, _PASSES = 5, 3, 3
_ALIGN_BATCH, _READ_BATCH = 16_384, 512
_MIN_CONFIRMED_SHARE = 0.02  # The search stops after a batch in which a smaller share of the pairs is confirmed.


def altered_duplicate_pairs(signatures: np.ndarray, paths: Sequence[str], keys: np.ndarray) -> np.ndarray:
    """Return [pair, 2] indices of photos that are versions of one another, the most certain of each pass first.

    `keys` has an integer for each photo. Photos that share a key are already known to belong together, and are not
    compared.
    """
    confirmed = [np.empty((0, 2), np.int64)]
    if len(signatures) < 2:
        return confirmed[0]
    embeddings, queries = embed_signatures(signatures), np.arange(len(signatures))
    spacings = np.empty(len(signatures), np.float32)
    # A photo's many versions crowd each other out of its nearest neighbours. So photos that were matched search again,
    # skipping the versions that they have already been matched with.
    for _ in range(_PASSES):
        neighbours, distances = nearest_neighbours(
            embeddings[queries], embeddings, _MAX_DISTANCE, _NEIGHBOURS, (keys[queries], keys)
        )
        spacings[queries] = np.maximum(distances[:, 1:].mean(1), _MIN_SPACING)
        rows, ranks = np.nonzero(neighbours[:, :_CANDIDATES_PER_PHOTO] >= 0)
        pairs = np.sort(np.stack([queries[rows], neighbours[rows, ranks]], axis=1))
        distinct = np.unique(pairs @ [len(embeddings), 1], return_index=True)[1]
        pairs, distances = pairs[distinct], np.maximum(distances[rows, ranks][distinct], 1e-3)
        confirmed.append(_confirm_pairs(signatures, paths, pairs, distances, spacings[pairs].max(1)))
        queries = np.unique(confirmed[-1])
        if not len(queries):
            break
        keys = connected_components(int(keys.max()) + 1, keys[confirmed[-1]].astype(np.int64))[keys]
    return np.concatenate(confirmed)


def _confirm_pairs(
    signatures: np.ndarray, paths: Sequence[str], pairs: np.ndarray, distances: np.ndarray, spacings: np.ndarray
) -> np.ndarray:
    """Return the candidate pairs that their thumbnails confirm, the best match first.

    For each pair, `distances` is the distance between its embeddings, and `spacings` is the distance from its photos to
    their next few neighbours.
    """
    # As in Lowe's ratio test, a pair is promising if it is much closer than its photos' other neighbours are.
    ratios = distances / spacings
    # Among thousands of look-alikes, such as signs of one kind, some pair agrees well by chance, so the limit falls.
    limits = np.clip(2 * spacings**1.5 / ratios**1.8, 0.25, 2)
    scores = np.full(len(pairs), np.inf)
    for block in chunked(np.argsort(ratios, kind="stable"), _ALIGN_BATCH):
        transforms, unexplained, contrasts = _align_pairs(signatures, pairs[block])
        order = np.argsort(unexplained * contrasts**0.7 * ratios[block] ** 3, kind="stable")
        is_plausible = unexplained * ratios[block] < 0.2
        for batch in chunked(order[is_plausible[order]], _READ_BATCH):
            rows = block[batch]
            scores[rows] = _compare_thumbnails(paths, pairs[rows], transforms[batch]) / limits[rows]
            if (scores[rows] < 1).mean() < _MIN_CONFIRMED_SHARE:
                break
        if (scores[block] < 1).mean() < _MIN_CONFIRMED_SHARE / 2:
            break
    return np.asarray(pairs[np.argsort(scores, kind="stable")[: (scores < 1).sum()]])


def _align_pairs(signatures: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, ...]:
    """Align each pair's sketches, and return the transforms, the unexplained shares of variance and the contrasts."""

    def align(batch: np.ndarray) -> tuple[np.ndarray, ...]:
        first, second = sketches = np.array([sketch_luma(signatures[indices]) for indices in batch.T])
        return *align_sketches(first, second), sketches[..., 2:-2, 2:-2].std((2, 3)).max(0)

    return tuple(map(np.concatenate, zip(*map_in_threads(align, chunked(pairs, 512)), strict=True)))


def _compare_thumbnails(paths: Sequence[str], pairs: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    """Read the photos of each pair from disk, and return the pair's `mismatch_scores`."""
    photos, thumbnail_pairs = np.unique(pairs, return_inverse=True)
    batches = map_in_threads(lambda batch: [_read_thumbnail(paths[index]) for index in batch], chunked(photos, 16))
    thumbnails = np.concatenate(list(batches))

    def compare(rows: np.ndarray) -> np.ndarray:
        first, second = thumbnails[thumbnail_pairs[rows].T].astype(np.float32, order="C")
        return mismatch_scores(first, second, transforms[rows])

    return np.concatenate(list(map_in_threads(compare, chunked(np.arange(len(pairs)), 16))))


def _read_thumbnail(path: str) -> np.ndarray:
    """Decode a photo to [RGB, row, column]. A file that can no longer be read gives a blank, which matches nothing."""
    try:
        decoded = decode(read_file(path), 2 * THUMBNAIL_SIDE)
    except PhotoError:
        return np.zeros((3, THUMBNAIL_SIDE, THUMBNAIL_SIDE), np.uint8)
    return np.asarray(decoded.resized((THUMBNAIL_SIDE, THUMBNAIL_SIDE))).transpose(2, 0, 1)

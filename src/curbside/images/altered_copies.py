"""Finds near-duplicates that are cropped, slightly rotated or recoloured versions of one photo.

The search has three stages: embeddings of the sketches (see `signature`) propose pairs, aligning the sketches ranks the
pairs, and thumbnails read from the files confirm them. Each stage costs far more for a pair than the one before, so the
best pairs go first and the search ends once few are confirmed. The thresholds and exponents were fitted on the
development sets of benchmarks/altered_copies.py.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from curbside.errors import PhotoError
from curbside.images.alignment import align_sketches
from curbside.images.components import merge_sets, singletons
from curbside.images.decode import decode, read_file
from curbside.images.neighbours import nearest_neighbours
from curbside.images.residuals import THUMBNAIL_SIDE, mismatch_scores
from curbside.images.selected_photos import SelectedPhotos
from curbside.images.signature import sketch_luma
from curbside.images.sketch_embedding import cosine_distances, embed_signatures, embedding_search, quantise_embeddings
from curbside.parallel import chunked, map_in_threads

_SEARCH = embedding_search(count=5, max_cosine_distance=0.45)
_MIN_SPACING = 0.1
_CANDIDATES_PER_PHOTO, _PASSES = 3, 3
# Pairs are aligned a block at a time, and read in rounds. In a large collection both grow with the number of photos, so
# that the search gives up after the same share of the work. Fixed sizes would miss ever more copies.
_MIN_BLOCK, _PHOTOS_PER_BLOCK_PAIR, _ROUNDS_PER_BLOCK = 16_384, 64, 32
_MIN_CONFIRMED_SHARE = 0.02  # The search stops after a round in which a smaller share of the pairs is confirmed.
# But it first tries this many pairs for each query. Among a million photos, a tenth of the copies rank behind tens of
# thousands of chance resemblances, where a block has too few of them to keep the search going.
_MIN_PAIRS_PER_QUERY = 1 / 12
_PAIRS_PER_READ = 512


@dataclass
class AlteredCopySearch:
    """One search among `photos`, whose table needs `path`.

    `has_read_all` becomes false if a file can't be read, since a later search might then find more.
    """

    photos: SelectedPhotos
    has_read_all: bool = field(default=True, init=False)

    def find_pairs(self, keys: np.ndarray) -> np.ndarray:
        """Return [pair, 2] indices of photos that are versions of one another, the most certain of each pass first.

        `keys` has a small integer for each photo. Photos that share a key are already known to belong together, and
        are not compared.
        """
        confirmed = [np.empty((0, 2), np.int32)]
        if len(keys) < 2 or keys.min() == keys.max():
            return confirmed[0]
        embeddings = self.photos.compute("Embedding photos", _embed)["embedding"]
        queries, spacings = singletons(len(keys)), np.empty(len(keys), np.float32)
        # A photo's many versions crowd each other out of its nearest neighbours. So photos that were matched search
        # again, skipping the versions that they have already been matched with.
        for _ in range(_PASSES):
            confirmed.append(self._run_pass(embeddings, keys, queries, spacings))
            queries = np.unique(confirmed[-1])
            if not len(queries):
                break
            keys = merge_sets(singletons(keys.max() + 1), keys[confirmed[-1]])[keys]
        return np.concatenate(confirmed)

    def _run_pass(
        self, embeddings: np.ndarray, keys: np.ndarray, queries: np.ndarray, spacings: np.ndarray
    ) -> np.ndarray:
        """Return the confirmed pairs that the photos `queries` propose, the best match first.

        `spacings` is the distance from each photo to its next few neighbours, and is updated for the queries.
        """
        vectors, query_keys = (embeddings, keys) if len(queries) == len(keys) else (embeddings[queries], keys[queries])
        advance = partial(self.photos.progress.advance, "Finding altered versions")
        neighbours, squared_distances = nearest_neighbours(vectors, embeddings, _SEARCH, (query_keys, keys), advance)
        spacings[queries] = cosine_distances(squared_distances[:, 1:].mean(1, np.float32)).clip(min=_MIN_SPACING)
        # As in Lowe's ratio test, a pair is promising if it is much closer than its photos' other neighbours are.
        neighbours = neighbours[:, :_CANDIDATES_PER_PHOTO]
        ratios = cosine_distances(squared_distances[:, :_CANDIDATES_PER_PHOTO])
        for column, column_ratios in zip(neighbours.T, ratios.T, strict=True):
            pair_spacings = np.maximum(spacings[queries], spacings[column])
            column_ratios[:] = np.where(column >= 0, column_ratios.clip(min=1e-3) / pair_spacings, np.inf)

        block_size = max(_MIN_BLOCK, len(keys) // _PHOTOS_PER_BLOCK_PAIR)
        confirmed, scores = [np.empty((0, 2), np.int32)], [np.empty(0)]
        untried = _MIN_PAIRS_PER_QUERY * len(queries)
        for pairs, pair_ratios in _iter_best_pairs(queries, neighbours, ratios, block_size):
            block_scores = self._score_block(
                pairs, pair_ratios, spacings[pairs].max(1), block_size // _ROUNDS_PER_BLOCK
            )
            confirmed.append(pairs[block_scores < 1])
            scores.append(block_scores[block_scores < 1])
            untried -= len(pairs)
            if untried <= 0 and (block_scores < 1).mean() < _MIN_CONFIRMED_SHARE / 2:
                break
        return np.concatenate(confirmed)[np.argsort(np.concatenate(scores), kind="stable")]

    def _score_block(self, pairs: np.ndarray, ratios: np.ndarray, spacings: np.ndarray, round_size: int) -> np.ndarray:
        """Return a score for each pair, which is under 1 if its thumbnails confirm it, or infinite if it isn't read."""
        members, pairs = np.unique(pairs, return_inverse=True)
        signatures, paths = self.photos.take(members).read("Reading likely versions")
        transforms, unexplained, contrasts = _align_pairs(signatures, pairs)
        order = np.argsort(unexplained * contrasts**0.7 * ratios**3, kind="stable")
        plausible = order[(unexplained * ratios < 0.2)[order]]
        # Among many look-alikes, such as signs of one kind, some pair agrees well by chance, so the limit falls.
        limits = np.clip(2 * spacings**1.5 / ratios**1.8, 0.25, 2)
        scores, done = np.full(len(pairs), np.inf), 0
        for rows in chunked(plausible, round_size):
            for batch in chunked(rows, _PAIRS_PER_READ):
                scores[batch] = self._compare_thumbnails(paths, pairs[batch], transforms[batch]) / limits[batch]
            is_last = (scores[rows] < 1).mean() < _MIN_CONFIRMED_SHARE
            done = len(plausible) if is_last else done + len(rows)
            if len(plausible) > round_size:
                self.photos.progress.advance("Confirming altered versions", done, len(plausible))
            if is_last:
                break
        return scores

    def _compare_thumbnails(self, paths: np.ndarray, pairs: np.ndarray, transforms: np.ndarray) -> np.ndarray:
        """Read the photos of each pair from disk, and return the pair's `mismatch_scores`."""
        photos, thumbnail_pairs = np.unique(pairs, return_inverse=True)
        batches = map_in_threads(lambda batch: list(map(self._read_thumbnail, batch)), chunked(paths[photos], 16))
        thumbnails = np.concatenate(list(batches))

        def compare(rows: np.ndarray) -> np.ndarray:
            first, second = thumbnails[thumbnail_pairs[rows].T].astype(np.float32, order="C")
            return mismatch_scores(first, second, transforms[rows])

        return np.concatenate(list(map_in_threads(compare, chunked(np.arange(len(pairs)), 16))))

    def _read_thumbnail(self, path: str) -> np.ndarray:
        """Decode a photo to [RGB, row, column]. A file that can't be read gives a blank, which matches nothing."""
        try:
            decoded = decode(read_file(path), 2 * THUMBNAIL_SIDE)
        except PhotoError:
            self.has_read_all = False
            return np.zeros((3, THUMBNAIL_SIDE, THUMBNAIL_SIDE), np.uint8)
        return np.asarray(decoded.resized((THUMBNAIL_SIDE, THUMBNAIL_SIDE))).transpose(2, 0, 1)


def _embed(signatures: np.ndarray) -> dict[str, np.ndarray]:
    return {"embedding": quantise_embeddings(embed_signatures(signatures))}


def _iter_best_pairs(
    queries: np.ndarray, neighbours: np.ndarray, ratios: np.ndarray, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `size` distinct pairs at a time, the lowest of the [query, rank] `ratios` first, with their ratios.

    Few blocks are ever asked for, so each is selected from the rest instead of all being sorted. `ratios` is used up.
    """
    remaining = ratios.reshape(-1)
    # Both of a pair's photos may propose it, so a block can take twice its size in entries.
    last = min(2 * size, len(remaining)) - 1
    while len(entries := np.flatnonzero(np.isfinite(remaining) & (remaining <= np.partition(remaining, last)[last]))):
        entries = entries[np.argsort(remaining[entries], kind="stable")[: 2 * size]]
        rows, ranks = np.divmod(entries, ratios.shape[1])
        pairs = np.sort(np.stack([queries[rows], neighbours[rows, ranks]], axis=1))
        codes = pairs.view(np.int64)[:, 0]
        chosen = np.sort(np.unique(codes, return_index=True)[1])[:size]
        yield pairs[chosen], remaining[entries[chosen]]
        remaining[entries[np.isin(codes, codes[chosen])]] = np.inf


def _align_pairs(signatures: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, ...]:
    """Align each pair's sketches, and return the transforms, the unexplained shares of variance and the contrasts."""

    def align(batch: np.ndarray) -> tuple[np.ndarray, ...]:
        first, second = sketches = np.array([sketch_luma(signatures[indices]) for indices in batch.T])
        return *align_sketches(first, second), sketches[..., 2:-2, 2:-2].std((2, 3)).max(0)

    return tuple(map(np.concatenate, zip(*map_in_threads(align, chunked(pairs, 512)), strict=True)))

"""Approximate nearest neighbours in linear time, by a k-means tree with overlapping clusters (a spill tree).

At each of the tree's first two levels, a point is stored in its few nearest clusters, and a query probes a few more.
A query therefore reaches a fixed number of leaves of bounded size, each of which is searched by one matrix product.
Dense regions get more leaves.

The vectors hold integers, and their norms must be under 2,048. Every product is then exact in float32, so the result
doesn't depend on the BLAS library or the number of threads, and a pair has the same distance in every leaf.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from curbside.parallel import chunked, map_in_threads

_MAX_DEPTH, _MAX_CLUSTERS = 4, 2048
_DEEP_PROBES = 2  # This is for the levels after the second, which only split a leaf that came out far too large.
_SCORES_PER_CHUNK = 2**17  # This many float32 scores stay in a core's cache.
_ROWS_PER_CHUNK = 2**13
# A match is an int64 with the squared distance in its upper half and the point's index in its lower half. Matches then
# sort by distance, and ties go to the lower index.
_NO_INDEX = 2**32 - 1


@dataclass(frozen=True)
class SearchOptions:
    """What a search returns, and how hard it tries.

    A query gets up to `count` neighbours that are nearer than `max_distance`. At each of the first two levels, it
    searches `probes` clusters, and a point is stored in `copies` clusters. The time for a query grows with the product
    of `probes` and `leaf_size`.
    """

    count: int
    max_distance: float
    probes: tuple[int, int]
    copies: tuple[int, int]
    leaf_size: int

    @property
    def no_match(self) -> int:
        """The match that fills a row where there are too few neighbours. It sorts after every real one."""
        return round(self.max_distance**2) << 32 | _NO_INDEX


@dataclass(frozen=True)
class _Vectors:
    """Some of the queries or of the points, and any keys. For points, `indices` has their places among all of them."""

    values: np.ndarray
    indices: np.ndarray
    keys: np.ndarray | None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray | slice) -> "_Vectors":
        return _Vectors(self.values[rows], self.indices[rows], None if self.keys is None else self.keys[rows])


def quantise(vectors: np.ndarray, scale: float, dtype: type[np.signedinteger]) -> np.ndarray:
    """Scale vectors and round them to the integers that `nearest_neighbours` takes."""
    limit, integers = np.iinfo(dtype).max, np.empty(vectors.shape, dtype)
    for target, batch in zip(chunked(integers, _ROWS_PER_CHUNK), chunked(vectors, _ROWS_PER_CHUNK), strict=True):
        target[:] = np.rint(batch.astype(np.float32) * scale).clip(-limit, limit)
    return integers


def nearest_neighbours(
    queries: np.ndarray,
    points: np.ndarray,
    options: SearchOptions,
    keys: tuple[np.ndarray, np.ndarray] | tuple[None, None] = (None, None),
    advance: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the [query, count] indices and squared distances of the points nearest to each query, the nearest first.

    Where there are too few neighbours, the rest of the row holds -1 and the square of `max_distance`. `keys` may hold
    one array for the queries and one for the points, and a query then skips the points that have its key. A long search
    tells `advance` how many queries it has finished.
    """
    all_points = _Vectors(points, np.arange(len(points), dtype=np.int32), keys[1])
    # No query's index is ever needed, so they take no memory.
    all_queries = _Vectors(queries, np.broadcast_to(np.int32(-1), len(queries)), keys[0])
    if _is_leaf(all_queries, all_points, options, depth=0):
        matches = _compare_all(all_queries, all_points, options)
    else:
        with threadpool_limits(1, "blas"):  # The top-level clusters already have a thread each.
            matches = _search_top_level(all_queries, all_points, options, advance)
    halves = matches.astype("<i8", copy=False).view("<i4")
    return halves[:, ::2], halves[:, 1::2]


def _search_top_level(
    queries: _Vectors, points: _Vectors, options: SearchOptions, advance: Callable[[int, int], None]
) -> np.ndarray:
    """Do as `_search` does, with a thread for each cluster."""
    clusters = _split(queries, points, options, depth=0)
    matches, done = np.full((len(queries), options.count), options.no_match), 0
    total = sum(len(rows) for rows, _ in clusters)
    for rows, found in map_in_threads(partial(_search_cluster, queries, points, options, 1), clusters):
        _merge_into(matches, rows, found, options)
        done += len(rows)
        advance(len(queries) * done // total, len(queries))
    return matches


def _search(queries: _Vectors, points: _Vectors, options: SearchOptions, depth: int) -> np.ndarray:
    """Return the [query, count] best matches among the points of one node of the tree."""
    if _is_leaf(queries, points, options, depth):
        return _compare_all(queries, points, options)
    matches = np.full((len(queries), options.count), options.no_match)
    for cluster in _split(queries, points, options, depth):
        _merge_into(matches, *_search_cluster(queries, points, options, depth + 1, cluster), options)
    return matches


def _search_cluster(
    queries: _Vectors, points: _Vectors, options: SearchOptions, depth: int, cluster: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Search a cluster, given as the rows of its queries and of its points. Return the former and their matches."""
    rows, members = cluster
    return rows, _search(queries[rows], points[members], options, depth)


def _is_leaf(queries: _Vectors, points: _Vectors, options: SearchOptions, depth: int) -> bool:
    """Return whether comparing every query with every point costs little more than splitting them would."""
    largest = max(math.prod(options.probes[depth:]), 2 * _DEEP_PROBES) * options.leaf_size
    return len(points) <= largest or len(queries) <= options.leaf_size // 2


def _split(
    queries: _Vectors, points: _Vectors, options: SearchOptions, depth: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cluster a node, and return the rows of the queries and of the points in each cluster that has both."""
    leaves = len(points) * math.prod(options.copies[depth:]) / options.leaf_size
    clusters: Iterable[tuple[np.ndarray, np.ndarray]]
    if depth == _MAX_DEPTH:
        clusters = _split_along_line(queries.values, points.values, round(leaves))
    else:
        centres = _fit_centres(points.values, min(round(leaves if depth else leaves**0.5), _MAX_CLUSTERS), depth)
        probes, copies = (
            (options.probes[depth], options.copies[depth]) if depth < len(options.probes) else (_DEEP_PROBES, 1)
        )
        rows = _cluster_members(queries.values, centres, min(probes, len(centres)), depth)
        clusters = zip(rows, _cluster_members(points.values, centres, min(copies, len(centres)), depth), strict=True)
    return [(rows, members) for rows, members in clusters if len(rows) and len(members)]


def _split_along_line(queries: np.ndarray, points: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Cut the points into `count` equal parts by a random projection, and yield the queries and points of each.

    This ends the recursion where k-means can't, as among thousands of identical vectors. The few other vectors that
    lie among those still stay with their neighbours.
    """
    direction = np.random.default_rng(0).integers(-99, 100, points.shape[1])
    query_places, places = (np.einsum("ij,j->i", vectors, direction) for vectors in (queries, points))
    parts, query_order = np.array_split(np.argsort(places, kind="stable"), count), np.argsort(query_places)
    cuts = np.searchsorted(query_places[query_order], [places[part[0]] for part in parts[1:]])
    return zip(np.split(query_order, cuts), map(np.sort, parts), strict=True)


def _fit_centres(vectors: np.ndarray, count: int, depth: int) -> np.ndarray:
    """Return up to `count` centres, from a few iterations of k-means on evenly spaced samples."""
    # The top level has few centres for its vectors, so fitting them well costs little.
    samples_per_cluster, iterations = (12, 2) if depth else (100, 8)
    samples = vectors[:: max(len(vectors) // (count * samples_per_cluster), 1)].astype(np.float32, order="C")
    # Each distinct sample counts once, or the many copies of a placeholder would take all of the centres.
    samples = samples[np.sort(np.unique(samples.view(f"V{samples[0].nbytes}"), return_index=True)[1])]
    centres, norms = samples[:: max(len(samples) // count, 1)][:count], np.linalg.norm(samples, axis=1)
    for _ in range(iterations):
        nearest = _nearest_centres(centres, 1, samples)[:, 0]
        order = np.argsort(nearest, kind="stable")
        _, starts, sizes = np.unique(nearest[order], return_index=True, return_counts=True)
        sums = np.add.reduceat(samples[order], starts, dtype=float)
        # The mean of a diffuse cluster is near the origin, where it would attract far more than its share of vectors.
        # So a centre is given its samples' mean length, as in spherical k-means.
        lengths = np.add.reduceat(norms[order], starts) / sizes
        centres = np.rint(sums * (lengths / (np.linalg.norm(sums, axis=1) + 1e-9))[:, None])
    return centres


def _cluster_members(vectors: np.ndarray, centres: np.ndarray, overlap: int, depth: int) -> list[np.ndarray]:
    """Put each vector in its `overlap` nearest clusters, and return the ascending rows of each cluster."""
    from scipy.sparse import csr_array

    nearest = np.empty((len(vectors), overlap), np.int32)
    assign, chunks = partial(_nearest_centres, centres, overlap), chunked(vectors, _ROWS_PER_CHUNK)
    results = map(assign, chunks) if depth else map_in_threads(assign, chunks)
    for target, result in zip(chunked(nearest, _ROWS_PER_CHUNK), results, strict=True):
        target[:] = result
    # Transposing a sparse matrix is a counting sort, which takes linear time and half the memory of `argsort`.
    starts = np.arange(0, nearest.size + 1, overlap, dtype=np.int32)
    members = csr_array((np.ones(nearest.size, bool), nearest.ravel(), starts), (len(vectors), len(centres))).tocsc()
    return np.split(members.indices, members.indptr[1:-1])


def _nearest_centres(centres: np.ndarray, count: int, vectors: np.ndarray) -> np.ndarray:
    """Return the indices of the `count` centres that are nearest to each vector, as [vector, count]."""
    return np.concatenate([_take_best(scores, count)[0] for _, scores in _iter_scores(vectors, centres)])


def _compare_all(queries: _Vectors, points: _Vectors, options: SearchOptions) -> np.ndarray:
    """Return the exact [query, count] best matches."""
    matches = np.full((len(queries), options.count), options.no_match)
    squared_norms = np.einsum("ij,ij->i", queries.values, queries.values, dtype=np.int64, casting="unsafe")
    for part in chunked(points, 2 * options.leaf_size):
        columns, best = np.empty(matches.shape, np.intp), np.empty(matches.shape, np.float32)
        for rows, scores in _iter_scores(queries.values, part.values):
            if queries.keys is not None and part.keys is not None:
                np.copyto(scores, -np.inf, where=queries.keys[rows, None] == part.keys)
            columns[rows], best[rows] = _take_best(scores, options.count)
        distances, limit = squared_norms[:, None] - best, options.no_match >> 32
        found = np.minimum(distances, limit).astype(np.int64) << 32
        found |= np.where(distances < limit, part.indices[columns], np.int64(_NO_INDEX))
        if len(part) == len(points):
            return np.asarray(found)
        _merge_into(matches, np.arange(len(matches)), found, options)
    return matches


def _iter_scores(queries: np.ndarray, points: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield a few rows of the queries at a time, with the [query, point] scores of those rows.

    A score is the query's squared norm minus its squared distance from the point. An extra dimension lets one matrix
    product give it.
    """
    right = np.empty((points.shape[1] + 1, len(points)), np.float32)
    right[:-1] = points.T
    right[-1] = -np.einsum("ij,ij->j", right[:-1], right[:-1])
    right[:-1] *= 2
    size = min(max(_SCORES_PER_CHUNK // len(points), 1), max(len(queries), 1))
    left, scores = np.ones((size, len(right)), np.float32), np.empty((size, len(points)), np.float32)
    for start in range(0, len(queries), size):
        batch = queries[start : start + size]
        left[: len(batch), :-1] = batch
        yield slice(start, start + size), np.matmul(left[: len(batch)], right, out=scores[: len(batch)])


def _take_best(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and values of each row's `count` highest scores, which are overwritten."""
    columns, best = np.empty((count, len(scores)), np.intp), np.empty((count, len(scores)), np.float32)
    flat, row_starts = scores.reshape(-1), np.arange(0, scores.size, scores.shape[1])
    for rank in range(count):  # A few passes of argmax are quicker than one of argpartition.
        positions = scores.argmax(1, out=columns[rank]) + row_starts
        best[rank] = flat[positions]
        flat[positions] = -np.inf
    return columns.T, best.T


def _merge_into(matches: np.ndarray, rows: np.ndarray, found: np.ndarray, options: SearchOptions) -> None:
    """Update some rows of `matches` to the best of their own and of those `found`, counting each point once."""
    for batch, new in zip(chunked(rows, _ROWS_PER_CHUNK), chunked(found, _ROWS_PER_CHUNK), strict=True):
        both = np.concatenate([matches[batch], new], axis=1)
        both.sort()
        np.copyto(both[:, 1:], options.no_match, where=both[:, 1:] == both[:, :-1])
        both.sort()
        matches[batch] = both[:, : options.count]

"""Approximate nearest neighbours among unit vectors, by an inverted file index that searches only nearby clusters."""

from collections.abc import Sequence

import numpy as np

from curbside.parallel import chunked

_MAX_EXHAUSTIVE_POINTS = 4000  # Up to this many points, clustering them would cost more than it saves.
_PROBES = 20
_CHUNK = 512


def nearest_neighbours(
    queries: np.ndarray, points: np.ndarray, max_distance: float, count: int, keys: Sequence[np.ndarray] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Return the [query, count] indices and cosine distances of the points nearest to each query, the nearest first.

    Where fewer than `count` points lie within `max_distance`, the rest of the row holds -1 and `max_distance`. `keys`
    may hold one array for the queries and one for the points, and a query then skips the points that have its key.
    """
    indices, distances = np.full((len(queries), count), -1), np.full((len(queries), count), max_distance, np.float32)
    for query_rows, members in _plan_search(queries, points):
        member_vectors = np.ascontiguousarray(points[members].T)
        for batch in chunked(query_rows, _CHUNK):
            cosines = queries[batch] @ member_vectors
            if keys:
                np.putmask(cosines, keys[0][batch, None] == keys[1][members], -1)
            while len(batch):
                # Each query's best remaining point replaces its worst neighbour, for as long as that is a gain.
                best, worst = cosines.argmax(1), distances[batch].argmax(1)
                distance = 1 - cosines[np.arange(len(batch)), best]
                cosines[np.arange(len(batch)), best] = -1
                improves = distance < distances[batch, worst]
                batch, cosines, worst = batch[improves], cosines[improves], worst[improves]
                indices[batch, worst], distances[batch, worst] = members[best[improves]], distance[improves]
    order = np.argsort(distances, axis=1, kind="stable")
    return np.take_along_axis(indices, order, 1), np.take_along_axis(distances, order, 1)


def _plan_search(queries: np.ndarray, points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cluster the points, and return for each cluster the indices of the queries that search it and of its points."""
    if len(points) <= _MAX_EXHAUSTIVE_POINTS:
        return [(np.arange(len(queries)), np.arange(len(points)))] if len(points) else []
    count = int(np.sqrt(len(points)))
    training = points[:: max(1, count // 40)]
    centres = training[:: len(training) // count][:count].copy()
    for _ in range(4):  # These are iterations of spherical k-means.
        np.add.at(centres, _nearest_centres(training, centres, 1)[:, 0], training)
        centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    probed = _nearest_centres(queries, centres, _PROBES)
    assigned = _nearest_centres(points, centres, 1)
    clusters = zip(_rows_by_cluster(probed, count), _rows_by_cluster(assigned, count), strict=True)
    return [(query_rows, members) for query_rows, members in clusters if len(members)]


def _nearest_centres(vectors: np.ndarray, centres: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` centres that are most similar to each vector, as [vector, count]."""
    clusters = np.empty((len(vectors), count), np.int16)
    for batch, batch_clusters in zip(chunked(vectors, _CHUNK), chunked(clusters, _CHUNK), strict=True):
        similarity = batch @ centres.T
        for rank in range(count):  # A few passes of argmax are quicker than one of argpartition.
            batch_clusters[:, rank] = similarity.argmax(1)
            similarity[np.arange(len(batch)), batch_clusters[:, rank]] = -2
    return clusters


def _rows_by_cluster(clusters: np.ndarray, count: int) -> list[np.ndarray]:
    """Invert a [row, rank] array of cluster numbers: return the rows that name each of the `count` clusters."""
    rows = np.argsort(clusters.ravel(), kind="stable") // clusters.shape[1]
    return np.split(rows, np.bincount(clusters.ravel(), minlength=count).cumsum()[:-1])

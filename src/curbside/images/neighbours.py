"""Approximate nearest neighbours among unit vectors, by an inverted file: only the nearest clusters are searched."""

from collections.abc import Sequence

import numpy as np

from curbside.parallel import chunked

_SEARCHED_WHOLE = 4000  # up to this many points, clustering them would cost more than it saves
_PROBES = 20
_CHUNK = 512


def nearest(
    queries: np.ndarray, points: np.ndarray, farthest: float, count: int, keys: Sequence[np.ndarray] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The indices and cosine distances of the `count` points nearest to each query, the nearest first.

    Where fewer lie within `farthest`, the other places hold -1 and `farthest`. Given `keys` for the queries and for
    the points, a query finds no point that has its key.
    """
    indices, distances = np.full((len(queries), count), -1), np.full((len(queries), count), farthest, np.float32)
    for asking, members in _clusters(queries, points):
        stored = np.ascontiguousarray(points[members].T)
        for batch in chunked(asking, _CHUNK):
            cosines = queries[batch] @ stored
            if keys:
                np.putmask(cosines, keys[0][batch, None] == keys[1][members], -1)
            while len(batch):
                # Each query's best remaining point replaces its worst neighbour, for as long as that is a gain.
                best, worst = cosines.argmax(1), distances[batch].argmax(1)
                distance = 1 - cosines[np.arange(len(batch)), best]
                cosines[np.arange(len(batch)), best] = -1
                gains = distance < distances[batch, worst]
                batch, cosines, worst = batch[gains], cosines[gains], worst[gains]
                indices[batch, worst], distances[batch, worst] = members[best[gains]], distance[gains]
    order = np.argsort(distances, axis=1, kind="stable")
    return np.take_along_axis(indices, order, 1), np.take_along_axis(distances, order, 1)


def _clusters(queries: np.ndarray, points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each cluster, the indices of the queries that search it and of the points in it."""
    if len(points) <= _SEARCHED_WHOLE:
        return [(np.arange(len(queries)), np.arange(len(points)))] if len(points) else []
    count = int(np.sqrt(len(points)))
    training = points[:: max(1, count // 40)]
    centres = training[:: len(training) // count][:count].copy()
    for _ in range(4):  # spherical k-means
        np.add.at(centres, _nearest_centres(training, centres, 1)[:, 0], training)
        centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    probed = _nearest_centres(queries, centres, _PROBES)
    homes = _nearest_centres(points, centres, 1)
    clusters = zip(_rows_by_cluster(probed, count), _rows_by_cluster(homes, count), strict=True)
    return [(asking, members) for asking, members in clusters if len(members)]


def _nearest_centres(vectors: np.ndarray, centres: np.ndarray, count: int) -> np.ndarray:
    clusters = np.empty((len(vectors), count), np.int16)
    for batch, found in zip(chunked(vectors, _CHUNK), chunked(clusters, _CHUNK), strict=True):
        similarity = batch @ centres.T
        for place in range(count):  # a few passes of argmax are quicker than one of argpartition
            found[:, place] = similarity.argmax(1)
            similarity[np.arange(len(batch)), found[:, place]] = -2
    return clusters


def _rows_by_cluster(clusters: np.ndarray, count: int) -> list[np.ndarray]:
    rows = np.argsort(clusters.ravel(), kind="stable") // clusters.shape[1]
    return np.split(rows, np.bincount(clusters.ravel(), minlength=count).cumsum()[:-1])

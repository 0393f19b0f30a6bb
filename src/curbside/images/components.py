"""Disjoint sets of photos, held as an int32 array with the id of each photo's set.

Ids count from 0 in the order of each set's first member, so equal partitions have equal arrays. SciPy is imported only
where it is needed, since importing it takes longer than searching a small collection.
"""

import numpy as np

from curbside.parallel import chunked

_MIN_PAIRS_PER_MERGE = 2**20
_PAIRS_PER_LOOP = 2**16


def singletons(size: int) -> np.ndarray:
    """Return ids that put each of `size` items in a set of its own."""
    return np.arange(size, dtype=np.int32)


def merge_sets(ids: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the ids after merging the sets that [pair, 2] indices of items link."""
    # SciPy takes about 40 bytes for each pair, so it is given a part of them at a time.
    for batch in chunked(pairs, max(len(ids) // 4, _MIN_PAIRS_PER_MERGE)):
        first, second = ids[batch].T
        if (differ := first != second).any():
            from scipy.sparse import coo_array
            from scipy.sparse.csgraph import connected_components

            graph = coo_array((np.ones(differ.sum(), bool), (first[differ], second[differ])), (ids.max() + 1,) * 2)
            ids = connected_components(graph, directed=False)[1][ids]
    return ids


def merge_neighbours(ids: np.ndarray, neighbours: np.ndarray, is_linked: np.ndarray) -> np.ndarray:
    """Merge the set of each item with those of its [item, rank] `neighbours`, where `is_linked` is true."""
    for column, mask in zip(neighbours.T, is_linked.T, strict=True):
        ids = merge_sets(ids, np.stack([np.flatnonzero(mask), column[mask]], axis=1, dtype=np.int32))
    return ids


def merge_small_sets(ids: np.ndarray, pairs: np.ndarray, counted: np.ndarray, max_size: int | np.ndarray) -> np.ndarray:
    """Merge the sets that each pair of items links, in turn, unless the result would have over `max_size` items.

    Only the items that the mask `counted` selects add to a set's size. `max_size` may have a value for each pair.
    """
    if not len(pairs):
        return ids
    # This is union-find on arrays. SciPy's DisjointSet would keep several Python objects for each set.
    roots = singletons(ids.max() + 1)
    parents, sizes = roots.data, np.bincount(ids[counted], minlength=len(roots)).data

    def find(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    limits = chunked(np.broadcast_to(max_size, len(pairs)), _PAIRS_PER_LOOP)
    for batch, batch_limits in zip(chunked(pairs, _PAIRS_PER_LOOP), limits, strict=True):
        for first, second, limit in zip(*ids[batch].T.tolist(), batch_limits.tolist(), strict=True):
            first, second = find(first), find(second)
            if first != second and sizes[first] + sizes[second] <= limit:
                parents[second] = first
                sizes[first] += sizes[second]
    return np.asarray(merge_sets(singletons(len(roots)), np.stack([singletons(len(roots)), roots], axis=1))[ids])


def first_members(ids: np.ndarray) -> np.ndarray:
    """Return the index of the first item of each set, in the order of the ids."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(ids), prepend=-1)).astype(np.int32)


def pair_equal_keys(keys: np.ndarray) -> np.ndarray:
    """Return [pair, 2] indices that link each repeat of an integer key to its first occurrence, in their order."""
    order = np.argsort(keys).astype(np.int32)
    keys, starts_run = keys[order], np.ones(len(keys), bool)
    starts_run[1:] = keys[1:] != keys[:-1]
    firsts = np.empty_like(order)
    firsts[order] = np.minimum.reduceat(order, np.flatnonzero(starts_run))[starts_run.cumsum(dtype=np.int32) - 1]
    repeats = np.flatnonzero(firsts != singletons(len(firsts)))
    return np.stack([repeats, firsts[repeats]], axis=1, dtype=np.int32)

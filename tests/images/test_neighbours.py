from dataclasses import replace

import numpy as np
import pytest

from curbside.images import neighbours
from curbside.images.neighbours import SearchOptions, nearest_neighbours, quantise

OPTIONS = SearchOptions(count=2, max_distance=110, probes=(5, 3), copies=(3, 2), leaf_size=100)


def unit_vectors(size, planted=0):
    """The last `planted` vectors lie near the first ones."""
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((size, 48), np.float32)
    vectors[size - planted :] = vectors[:planted] + 0.3 * rng.standard_normal((planted, 48))
    return quantise(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), 200, np.int8)


@pytest.mark.parametrize("size", [500, 6000], ids=["exhaustive", "clustered"])
def test_planted_neighbours_are_found_unless_they_share_a_key(size):
    vectors, keys = unit_vectors(size, planted=100), np.arange(size)
    keys[-50:] = keys[50:100]
    indices, distances = nearest_neighbours(vectors, vectors, OPTIONS, (keys, keys))
    assert indices[:100].tolist() == [[size - 100 + index, -1] for index in range(50)] + [[-1, -1]] * 50
    assert distances[:50, 0].tolist() == np.square(vectors[:50].astype(int) - vectors[-100:-50]).sum(1).tolist()
    assert (distances[:100, 1] == 110**2).all()


@pytest.mark.parametrize(("queries", "points"), [(20, 3000), (300, 900), (5, 2), (0, 9), (9, 0)])
def test_a_search_with_few_queries_or_few_points_is_exact(queries, points):
    first, second = np.split(unit_vectors(queries + points), [queries])
    indices, _ = nearest_neighbours(first, second, replace(OPTIONS, count=4, max_distance=500))
    expected = np.square(first[:, None].astype(int) - second).sum(2).argsort(1, kind="stable")[:, :4]
    assert indices.tolist() == np.pad(expected, [(0, 0), (0, 4 - expected.shape[1])], constant_values=-1).tolist()


@pytest.mark.parametrize("identical", [False, True])
def test_the_comparisons_for_each_query_do_not_grow_with_the_points(monkeypatch, identical):
    compare_all, comparisons = neighbours._compare_all, []

    def count_comparisons(queries, points, options):
        comparisons.append(len(queries) * len(points))
        return compare_all(queries, points, options)

    monkeypatch.setattr(neighbours, "_compare_all", count_comparisons)
    options, per_query = replace(OPTIONS, probes=(2, 2), copies=(1, 1)), []
    for size in (2000, 20_000):
        vectors, keys = unit_vectors(size) * (not identical), np.arange(size)
        indices, _ = nearest_neighbours(vectors, vectors, options, (keys, keys))
        assert (indices >= 0).all() == identical and (indices != keys[:, None]).all()
        per_query.append(sum(comparisons) / size)
        comparisons.clear()
    assert per_query[1] < 1.2 * per_query[0]


def test_neighbours_are_found_among_thousands_of_identical_vectors():
    distinct = unit_vectors(40)
    vectors = np.concatenate([distinct, np.zeros((20_000, 48), np.int8), distinct])
    keys = np.arange(len(vectors))
    indices, _ = nearest_neighbours(vectors, vectors, replace(OPTIONS, probes=(2, 2), copies=(1, 1)), (keys, keys))
    assert indices[:40, 0].tolist() == keys[-40:].tolist() and (indices[40:-40] >= 40).all()

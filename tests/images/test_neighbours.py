import numpy as np
import pytest

from curbside.images.neighbours import nearest_neighbours


@pytest.mark.parametrize("size", [500, 6000], ids=["exhaustive", "clustered"])
def test_planted_neighbours_are_found_unless_they_share_a_key(size):
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((size, 48), np.float32)
    vectors[-100:] = vectors[:100] + 0.3 * rng.standard_normal((100, 48))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    keys = np.arange(size)
    keys[-50:] = keys[50:100]
    indices, distances = nearest_neighbours(vectors, vectors, 0.15, 2, (keys, keys))
    assert indices[:100].tolist() == [[size - 100 + index, -1] for index in range(50)] + [[-1, -1]] * 50
    assert distances[:50, 0] == pytest.approx(1 - (vectors[:50] * vectors[-100:-50]).sum(1), abs=1e-5)

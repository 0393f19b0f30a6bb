import numpy as np

from curbside.images import components
from curbside.images.components import first_members, merge_sets, merge_small_sets, pair_equal_keys, singletons


def test_sets_are_numbered_by_their_first_members_however_the_pairs_arrive(monkeypatch):
    pairs = np.array([[7, 5], [6, 0], [5, 1], [3, 3], [2, 7]])
    assert merge_sets(singletons(8), pairs).tolist() == [0, 1, 1, 2, 3, 1, 0, 1]
    monkeypatch.setattr(components, "_MIN_PAIRS_PER_MERGE", 1)
    ids = merge_sets(singletons(8), pairs[::-1])
    assert ids.tolist() == [0, 1, 1, 2, 3, 1, 0, 1] and first_members(ids).tolist() == [0, 1, 3, 4]


def test_a_merge_is_skipped_if_it_would_count_too_many_items():
    pairs, counted = np.array([[3, 4], [0, 1], [1, 3], [2, 1], [5, 0]]), np.arange(6) < 5
    assert merge_small_sets(singletons(6), pairs, counted, 3).tolist() == [0, 0, 0, 1, 1, 0]
    assert merge_small_sets(singletons(6), pairs, counted, np.array([1, 2, 3, 3, 3])).tolist() == [0, 0, 1, 0, 2, 0]


def test_each_repeated_key_is_paired_with_its_first_occurrence():
    assert pair_equal_keys(np.array([9, 4, 9, 1, 4, 9], np.uint64)).tolist() == [[2, 0], [4, 1], [5, 0]]
    assert pair_equal_keys(np.empty(0, np.int64)).shape == (0, 2)

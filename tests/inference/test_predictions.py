import numpy as np
import polars as pl

from curbside.inference.group_pooling import pool_by_group
from curbside.inference.thresholds import is_unsure, unsure_reasons


def test_a_group_is_answered_by_its_usable_photos():
    photos = pl.DataFrame(
        [
            ("a1", None, "a", True, False, "Audi"),
            ("a2", None, "a", False, True, "Audi"),
            ("a3", None, "a", False, True, "Audi"),
            ("b1", "damaged", "b", False, True, "BMW"),
            ("b2", None, "b", True, False, "BMW"),
            ("alone", None, None, False, True, "Kia"),
        ],
        schema=["path", "error", "group", "out_of_distribution", "usable", "label"],
        orient="row",
    )
    first_class = np.array([0, 0.6, 0.8, 0, 0.3, 0.5])
    groups, pooled = pool_by_group(photos, np.stack([first_class, 1 - first_class], 1))
    assert groups.select("path", "group", "label", "photos", "out_of_distribution").rows() == [
        ("a2", "a", "Audi", 2, False),
        ("b2", "b", "BMW", 1, True),
        ("alone", None, "Kia", 1, False),
    ]
    np.testing.assert_allclose(pooled[:, 0], [0.7, 0.3, 0.5])


def test_unfamiliar_photos_are_unsure_at_any_threshold():
    photos = pl.DataFrame({"out_of_distribution": [True, False, False]})
    probabilities = np.array([[1, 0], [0.4, 0.6], [0.9, 0.1]])
    assert is_unsure(photos, probabilities, None).tolist() == [True, False, False]
    assert is_unsure(photos, probabilities, 0.9).tolist() == [True, True, False]


def test_a_group_is_unsure_if_most_of_its_photos_are_and_gives_their_commonest_reason():
    flags = {"out_of_distribution": [1, 0, 0, 1, 1, 0, 1, 1], "unknown_make": [1, 0, 0, 1, 1, 0, 0, 0]}
    photos = pl.DataFrame(flags).cast(pl.Boolean).with_columns(group=pl.Series(list("aabbbccc")), path=None, error=None)
    reasons = unsure_reasons(*pool_by_group(photos, np.ones((8, 1))), None)
    assert reasons.to_list() == [None, "unknown make", "unlike the training set"]

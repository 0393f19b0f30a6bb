import numpy as np
import pytest
from sklearn import metrics as reference

from curbside.metrics import compute_scores, softmax


def test_figures_match_scikit_learn():
    rng = np.random.default_rng(0)
    targets = rng.choice(8, 500, p=np.arange(1, 9) / 36)
    probabilities = softmax(rng.normal(size=(500, 8)) + 2 * np.eye(8)[targets])
    scores, predictions = compute_scores(probabilities, targets, np.arange(500)), probabilities.argmax(1)
    assert scores.accuracy.value == pytest.approx(reference.accuracy_score(targets, predictions))
    assert scores.balanced_accuracy.value == pytest.approx(reference.balanced_accuracy_score(targets, predictions))
    assert scores.top5.value == pytest.approx(reference.top_k_accuracy_score(targets, probabilities, k=5))
    computed = [
        [per_class.precision.value, per_class.recall.value, per_class.f1.value, per_class.f1.n]
        for per_class in scores.per_class
    ]
    assert np.allclose(np.transpose(computed), reference.precision_recall_fscore_support(targets, predictions))
    matrix = reference.confusion_matrix(targets, predictions)
    assert scores.confusion == [(row, column, count) for (row, column), count in np.ndenumerate(matrix) if count]


def test_intervals_cover_the_truth_when_groups_fail_together():
    rng, groups, covered = np.random.default_rng(0), np.arange(600) // 10, 0
    for _ in range(100):
        correct = (rng.random(60) < 0.8)[groups]
        accuracy = compute_scores(np.eye(2)[1 - correct], np.zeros(600, int), groups).accuracy
        covered += accuracy.low <= 0.8 <= accuracy.high
    assert 88 <= covered < 100


def test_a_faultless_small_sample_is_not_certain_and_an_absent_class_is_not_scored():
    targets = np.arange(60) % 2
    scores = compute_scores(np.eye(3)[targets], targets, np.arange(60) // 10)
    assert scores.accuracy.value == scores.balanced_accuracy.value == 1 and scores.accuracy.low < 0.7
    assert scores.per_class[2].recall is None


def test_with_few_groups_balanced_accuracy_is_as_unsure_as_accuracy():
    targets, groups = np.arange(300) % 2, np.arange(300) // 100
    scores = compute_scores(np.eye(2)[np.where(np.arange(300) % 25, targets, 1 - targets)], targets, groups)
    assert scores.balanced_accuracy.low == pytest.approx(scores.accuracy.low, abs=0.02) and scores.accuracy.low < 0.5


def test_pooling_many_groups_keeps_the_interval_and_the_counts():
    group_count, random = 40_000, np.random.default_rng(0)
    groups, correct = np.arange(group_count).repeat(3), np.sort(random.random(group_count) < 0.8).repeat(3)
    scores = compute_scores(np.eye(2)[1 - correct], np.zeros(len(groups), int), groups)
    expected_width = 2 * 1.96 * np.sqrt(0.8 * 0.2 / group_count)
    assert scores.accuracy.high - scores.accuracy.low == pytest.approx(expected_width, rel=0.1)
    assert (scores.accuracy.value, scores.accuracy.n, scores.groups) == (correct.mean(), len(groups), group_count)

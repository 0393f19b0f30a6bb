"""Tests the plots."""

import base64
import re

import matplotlib
import pytest

from curbside.metrics import Score
from curbside.report.plots import plot_score_against_cost


@pytest.mark.parametrize(
    ("costs", "values", "labels"),
    [
        ([10, 100, 10], [0.9, 0.9, 0.9], {"1, 3", "2"}),
        ([10.1, 100, 10], [0.9, 0.9, 0.901], {"3, 1", "2"}),
        ([10, 100, 10], [0.9, 0.9, 0.6], {"1", "2", "3"}),
        ([10] * 9, [0.9] * 9, {"1, 2, 3, 4 and 5 more"}),
    ],
)
def test_models_share_a_label_only_where_their_points_overlap(costs, values, labels):
    scores = [Score(value, value - 0.05, value + 0.05, 100) for value in values]
    with matplotlib.rc_context({"svg.fonttype": "none"}):  # This writes text as text, and not as outlines.
        svg = base64.b64decode(plot_score_against_cost("Test", "cost", costs, scores).partition(",")[2]).decode()
    assert set(re.findall(r'<text style="[^"]*\b9px[^>]*>(.*?)</text>', svg)) == labels

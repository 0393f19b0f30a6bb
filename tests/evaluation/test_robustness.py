"""Tests scoring under corruption, and the bias experiment."""

import json

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageEnhance

from curbside import Workspace

from pictures import tinted


def test_robustness_is_seeded_and_falls_with_severity(trained):
    workspace, result = trained
    first, second = (workspace.robustness("signs") for _ in range(2))
    figures = json.loads(first.report.with_name("robustness.json").read_text())
    by_severity = np.array(list(figures["corruptions"].values()))
    assert by_severity.shape == (19, 5) and first.corruptions == second.corruptions
    assert figures["clean"] == pytest.approx(result.scores.accuracy.value, abs=0.06)
    assert by_severity[:, 0].mean() > by_severity[:, 4].mean() + 0.05


def test_the_bias_experiment_learns_one_slice_and_scores_the_others(tmp_path):
    table = tinted(tmp_path / "photos", each=40).with_columns(light=pl.Series(["day"] * 90 + ["night"] * 30))
    for path in table["path"][90:]:
        ImageEnhance.Brightness(Image.open(path)).enhance(0.2).save(path)
    result = Workspace(tmp_path / "w").bias(
        table, label="truth", on="light=day", network="linear", image_size=16, epochs=8, group="none"
    )
    assert result.table["Test photos"][:2].to_list() == ["light=day", "light=night (30 photos)"]
    for model in (result.plain, result.robust):
        used = pl.read_csv(model.parents[1] / "reports" / model.name / "split.csv").join(table, on="path")
        assert set(used["light"]) == {"day"}

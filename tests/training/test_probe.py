import json

import numpy as np
import polars as pl
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

from curbside import Settings, Workspace
from curbside.errors import ModelError
from curbside.models.backbone import Backbone
from curbside.models.runtime import Network
from curbside.progress import SILENT
from curbside.training.job import TrainingJob
from curbside.training.linear_head import HeadRecipe, fit_head
from curbside.training.probe import _views, views_of

from pictures import class_folders, dataset_of, picture


@pytest.fixture
def tinted(tmp_path):
    for offset, name in enumerate(("red", "blue")):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for n in range(30):
            Image.blend(picture(2 * n + offset), Image.new("RGB", (96, 64), name), 0.4).save(
                tmp_path / f"photos/{name}/{n}.png"
            )
    return tmp_path / "photos"


def test_a_head_learns_and_a_second_run_needs_no_network_pass(tinted, backbone, tmp_path, monkeypatch):
    workspace = Workspace(tmp_path / "w")
    first = workspace.run(tinted, backbone=backbone)
    assert first.scores.accuracy.value > 0.9
    assert (workspace.predict(first.model, tinted / "red")["label"] == "red").mean() > 0.9
    assert backbone not in (first.model / "model.json").read_text()
    monkeypatch.delattr(Network, "run")
    assert workspace.run(tinted, backbone=backbone, penalty=0.01, seed=1).model.name == "model-2"


@pytest.mark.parametrize("folds", [3, "camera"])
def test_cross_validation_scores_every_photo_once(folds, tinted, backbone, tmp_path):
    paths = sorted(tinted.glob("*/*"))
    table = pl.DataFrame({"path": map(str, paths), "camera": [n % 3 for n in range(60)]})
    result = Workspace(tmp_path / "w").run(table, backbone=backbone, folds=folds)
    metrics = json.loads(result.report.with_name("metrics.json").read_text())
    assert metrics["test"]["n"] == 60 and metrics["test"]["cross_validated"] and metrics["test"]["accuracy"] > 0.9


def test_labels_that_mean_nothing_score_no_better_than_chance(backbone, tmp_path):
    result = Workspace(tmp_path / "w").run(class_folders(tmp_path / "photos", each=50), backbone=backbone, folds=4)
    assert result.scores.accuracy.low < 0.5
    assert "No clear gain on guessing" in [finding.title for finding in result.findings]


def test_views_use_boxes_and_the_mirror_map(tmp_path):
    dataset = dataset_of(class_folders(tmp_path, ("front", "left", "right"), 5))
    photos = (
        dataset.photos()
        .unique("label")
        .sort("label")
        .with_columns(x1=pl.Series([0.2, None, None]), y1=0.2, x2=0.6, y2=0.6)
    )
    origins, boxes, targets = views_of(photos, dataset, Settings.load("cars"))
    assert (origins, targets.tolist()) == ([0, 1, 2, 0, 1, 2], [0, 1, 2, 0, 2, 1])
    assert boxes[3] == pytest.approx((0.18, 0.18, 0.62, 0.62)) and boxes[4] == (1, 0, 0, 1)
    assert len(views_of(photos, dataset, Settings.load("cars", effort="best"))[0]) == 8
    assert len(views_of(photos, dataset, Settings(effort="best"))[0]) == 4


def test_the_head_is_logistic_regression_pulled_toward_its_start():
    random = np.random.default_rng(0)
    targets = np.arange(300) % 3
    features = (random.normal(size=(300, 6)) + np.eye(6)[targets]).astype(np.float32)
    free = fit_head(features, targets, HeadRecipe(np.zeros((6, 3), np.float32), 1e-3, 0))
    assert (
        free(features).argmax(1) == LogisticRegression(C=1e4).fit(features, targets).predict(features)
    ).mean() > 0.98
    start = random.normal(size=(6, 3)).astype(np.float32)
    assert np.allclose(fit_head(features, targets, HeadRecipe(start, 1e6, 0)).weight, start, atol=0.01)


def test_a_folder_that_is_no_backbone_is_named(tinted, tmp_path):
    with pytest.raises(ModelError, match="not a Hugging Face image model"):
        Workspace(tmp_path / "w").run(tinted, backbone=str(tinted))


def test_a_head_is_not_judged_by_a_models_labels(tinted, backbone, tmp_path):
    dataset = dataset_of(tinted)
    photos = dataset.photos().with_columns(pl.Series("field:label_source", ["model", None] * 30))
    work = TrainingJob(dataset, Settings(), tmp_path, SILENT)
    views = _views(work, photos, Backbone(backbone, tmp_path, SILENT).network)
    assert np.flatnonzero(sum(held for _, held in views.turns)).tolist() == list(range(1, 60, 2))
    assert all(learned[::2].any() for learned, _ in views.turns)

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
from curbside.training.head_samples import embed_samples, list_samples, sample_boxes
from curbside.training.head_selection import HeadCandidate, interleaved_folds, select_head, zero_weights
from curbside.training.job import TrainingJob
from curbside.training.linear_head import HeadRecipe, fit_head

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


@pytest.mark.parametrize("refit", [None, False])
def test_a_model_records_whether_its_head_saw_the_validation_photos(refit, tinted, backbone, tmp_path):
    result = Workspace(tmp_path / "w").run(tinted, backbone=backbone, refit=refit)
    assert json.loads((result.model / "model.json").read_text())["about"]["refitted"] == (refit is None)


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
    assert "The model is not clearly better than guessing" in [finding.title for finding in result.findings]


def test_samples_use_boxes_and_the_mirror_map(tmp_path):
    dataset = dataset_of(class_folders(tmp_path, ("front", "left", "right"), 5))
    photos = (
        dataset.photos()
        .collect()
        .unique("label")
        .sort("label")
        .with_columns(x1=pl.Series([0.2, None, None]), y1=0.2, x2=0.6, y2=0.6)
    )
    samples = list_samples(photos.lazy(), dataset, Settings.load("cars")).collect()
    assert (samples["photo_row"].to_list(), samples["target"].to_list()) == ([0, 1, 2, 0, 1, 2], [0, 1, 2, 0, 2, 1])
    boxes = sample_boxes(samples)
    assert boxes[3] == pytest.approx((0.18, 0.18, 0.62, 0.62)) and boxes[4] == (1, 0, 0, 1)
    assert len(list_samples(photos.lazy(), dataset, Settings.load("cars", effort="best")).collect()) == 8
    assert len(list_samples(photos.lazy(), dataset, Settings(effort="best")).collect()) == 4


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


def test_selection_takes_the_informative_candidate_unless_its_handicap_is_too_large():
    targets, noise = np.arange(120) % 3, np.random.default_rng(0).normal(size=(120, 3)).astype(np.float32)
    signal, folds = 4 * np.eye(3, dtype=np.float32)[targets], interleaved_folds(np.arange(120), 4)
    candidates = {
        "noise": HeadCandidate(noise, zero_weights(noise, 3), 0),
        "features": HeadCandidate(noise + signal, zero_weights(noise, 3), 0),
        "offsets": HeadCandidate(noise, zero_weights(noise, 3), 0, offsets=signal),
        "handicapped": HeadCandidate(noise + signal, zero_weights(noise, 3), 0, handicap=1000),
    }
    for rival, winner in [("features", "features"), ("offsets", "offsets"), ("handicapped", "noise")]:
        best, result = select_head(["noise", rival], candidates.get, [1, 0.1], targets, folds)
        assert best == winner and sorted(result.rows) == list(range(120))
        assert ((result.logits.argmax(1) == targets[result.rows]).mean() > 0.9) == (winner != "noise")


def test_a_folder_that_is_no_backbone_is_named(tinted, tmp_path):
    with pytest.raises(ModelError, match="not a Hugging Face image model"):
        Workspace(tmp_path / "w").run(tinted, backbone=str(tinted))


def test_a_head_is_not_scored_on_a_models_labels(tinted, backbone, tmp_path):
    dataset = dataset_of(tinted)
    photos = dataset.photos().collect().with_columns(pl.Series("field:label_source", ["model", None] * 30))
    job = TrainingJob(dataset, Settings(), tmp_path, SILENT)
    samples = embed_samples(job, photos, Backbone(backbone, tmp_path, SILENT).network)
    assert np.flatnonzero(sum(fold.held_out for fold in samples.folds)).tolist() == list(range(1, 60, 2))
    assert all(fold.train[::2].any() for fold in samples.folds)

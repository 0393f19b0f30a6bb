"""Tests which photos are scored, and the findings on a dataset and its scores."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageOps

from curbside import Settings, Workspace
from curbside.errors import DatasetError
from curbside.evaluation.findings import class_findings, data_findings, learning_curve_findings, score_findings
from curbside.evaluation.scoring import score_predictions
from curbside.models.training_record import CurvePoint

from pictures import class_folders, dataset_of, picture, rows_of


def test_the_report_has_the_score_that_predict_gets(trained):
    workspace, result = trained
    test = pl.read_csv(result.report.with_name("split.csv")).filter(split="test")
    assert (workspace.predict("signs", test)["label"] == test["label"]).mean() == result.scores.accuracy.value
    assert workspace.evaluate("signs").scores == result.scores


def test_learned_photos_and_their_groups_are_left_out(trained, signs):
    workspace, result = trained
    scored = rows_of(workspace.evaluate("signs", signs).report.with_name("split.csv"))
    tested = {row["path"] for row in rows_of(result.report.with_name("split.csv")) if row["split"] == "test"}
    assert {row["path"] for row in scored} <= tested and len(scored) > 0.8 * len(tested)


def test_new_photos_are_matched_by_class_name_and_copies_of_learned_ones_are_counted(backbone, tmp_path):
    workspace = Workspace(tmp_path / "w")
    model = workspace.run(class_folders(tmp_path / "old", ("07", "Audi", "BMW")), backbone=backbone).model
    learned = next(
        row["path"] for row in rows_of(workspace.root / "reports/model/split.csv") if row["split"] == "train"
    )
    with pytest.raises(DatasetError, match="learned from"):
        workspace.evaluate(model, learned)
    new = class_folders(tmp_path / "new", ("7", "bmw", "Fiat"), 4, 500)
    ImageOps.mirror(Image.open(learned)).resize((150, 100)).save(new / "7/copy.jpg", quality=90)
    result = Workspace(tmp_path / "elsewhere").evaluate(shutil.copytree(model, tmp_path / "moved"), new)
    assert [scores.recall and scores.recall.n for scores in result.scores.per_class] == [4, None, 4]
    assert any("learned from 1 photo" in finding.text for finding in result.findings)
    assert "know 1 class" in result.report.read_text()


def test_findings_name_conflicts_weak_classes_and_overfitting(tmp_path):
    picture(0).save(class_folders(tmp_path, ("a", "b", "c"), 60) / "b/twin.jpg")
    dataset = dataset_of(tmp_path)
    assert "twin.jpg (b)" in next(data_findings(dataset, Settings())).text
    photos = dataset.photos("test").collect()
    evaluation = score_predictions(photos, np.eye(3)[np.minimum(dataset.targets(photos), 1)], dataset)
    texts = {finding.title: finding.text for finding in class_findings(evaluation.scores, ["A", "B", "C"])}
    assert "C (0%)" in texts["Some classes are weak"]
    assert f"predicted B for {(~evaluation.correct).sum()} photos of C" in texts["Two classes are confused most often"]
    assert next(learning_curve_findings(CurvePoint(1, 1, 0, 0.6, 1))).title == "The model is overfitting"
    assert not list(learning_curve_findings(CurvePoint(1, 1, 0, 0.95, 1)))
    assert not list(learning_curve_findings(CurvePoint(1, 0.26, 0, 0.1, 1)))
    assert "photo" not in next(learning_curve_findings(CurvePoint(1, 1, 0, 0.6, 1), "object")).text


def test_a_model_that_always_predicts_one_class_is_no_better_than_guessing(tmp_path):
    dataset = dataset_of(class_folders(tmp_path, ("a", "b"), 30))
    photos = dataset.photos("test").collect()
    evaluation = score_predictions(photos, np.tile([0.75, 0.25], (len(photos), 1)), dataset)
    assert evaluation.correct.tolist() == (photos["label"] == "a").to_list()
    assert set(evaluation.confidence) == {0.75}
    assert next(score_findings(dataset, evaluation)).title == "The model is not clearly better than guessing"


def test_the_report_and_predict_answer_the_same_share_of_photos(signs, tmp_path):
    workspace, unfamiliar = Workspace(tmp_path / "w"), class_folders(tmp_path / "unfamiliar", ["Stop", "Danger"], 15)
    result = workspace.run(signs, effort="quick", epochs=40, shares=[55, 15, 30], test=unfamiliar)
    row = json.loads(result.report.with_name("metrics.json").read_text())["thresholds"][0]
    predictions = workspace.predict(result, unfamiliar, precision=row["precision"])
    assert (
        row["answered"]
        == (predictions["unsure"] == "no").mean()
        < (predictions["confidence"] >= row["threshold"]).mean()
    )


def test_a_removed_leak_is_not_serious(tmp_path):
    train, test = class_folders(tmp_path / "1"), class_folders(tmp_path / "2", each=3, first_seed=100)
    picture(100).save(train / "a/leak.png")
    assert [(finding.title, finding.serious) for finding in data_findings(dataset_of(train, test), Settings())] == [
        ("A leak was removed", False)
    ]


def test_a_truncated_dataset_file_gives_a_clear_error(backbone, tmp_path):
    workspace = Workspace(tmp_path / "w")
    workspace.add(class_folders(tmp_path / "photos"))
    result = workspace.train(backbone=backbone)
    (file,) = workspace.root.glob("datasets/*.parquet")
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(DatasetError, match="damaged or cut short"):
        workspace.evaluate(result)
    assert len(workspace.export_labels("folder")) == 40

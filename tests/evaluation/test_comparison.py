"""Tests comparisons, and the ensembles, students and studies that are compared."""

import json

import numpy as np
import polars as pl
import pytest
from PIL import Image

from curbside import CurbsideError, Workspace
from curbside.models.model import ModelOutput, combine_outputs
from curbside.models.saved_model import load_model
from curbside.pipelines import compare
from curbside.report.comparison_page import describe_winner
from curbside.significance import holm_correction, paired_difference

from pictures import tinted

SMALL = {"effort": "quick", "epochs": 6, "width": 8}


@pytest.fixture(scope="module")
def swept(signs, tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("swept"))
    workspace.run(signs, name="base", **SMALL)
    return workspace, workspace.compare("base", sweep={"epochs": [1, 25], "image_size": [24, 32]})


def test_a_paired_test_counts_groups_and_not_photos():
    first, second = np.ones(300, bool), np.arange(300) >= 30
    assert paired_difference(first, second, np.arange(300)).p < 0.001
    one_track = paired_difference(first, second, np.arange(300) // 30)
    assert one_track.p == 1 and one_track.value == pytest.approx(0.1) and one_track.low == 0
    assert paired_difference(first, second, np.arange(300) // 6).p == pytest.approx(2 / 2**5, abs=0.01)
    assert holm_correction([0.04, 0.01, 0.5]) == pytest.approx([0.08, 0.03, 0.5])


def test_a_sweep_is_ranked_on_validation_and_leaves_ordinary_models(swept):
    workspace, comparison = swept
    table = comparison.table
    assert len(table) == 4 and table["validation"].is_sorted(descending=True) and "epochs=25" in table["model"][0]
    assert table["verdict"][-1] == "worse" and comparison.report.with_name("comparison.csv").is_file()
    again = workspace.compare(*table["model"].reverse()).table
    assert again.select("model", "test", "p").equals(table.select("model", "test", "p"))


def test_an_ensemble_is_the_mean_of_its_members_and_predicts_as_it_scores(swept, signs):
    workspace, comparison = swept
    names = comparison.table["model"][:2].to_list()
    ensemble = workspace.ensemble(*names)
    combined, *members = (
        workspace.predict(name, signs / "Stop", probabilities=True)["p_Stop"] for name in (ensemble.model, *names)
    )
    assert np.allclose(combined, (members[0] + members[1]) / 2, atol=1e-5)
    assert len(json.loads(ensemble.report.with_name("metrics.json").read_text())["by_members"]) == 2
    voted = workspace.ensemble(*names, combine="vote", tta=True)
    with_tta = load_model(workspace.ensemble(names[0], tta=True).model).held_out.probabilities
    assert not np.allclose(with_tta, load_model(workspace.root / "models" / names[0]).held_out.probabilities)
    test = pl.read_csv(voted.report.with_name("split.csv")).filter(split="test")
    predicted = workspace.predict(voted.model, test["path"].to_list())["label"]
    assert (predicted == test["label"]).mean() == voted.scores.accuracy.value
    assert len(load_model(voted.model).members) == 8 and len(list(voted.model.glob("*.onnx"))) == 2


def test_votes_beat_confidence_which_only_settles_ties():
    outputs = [ModelOutput(np.array([row]), np.zeros(1)) for row in ([0.51, 0.49], [0.51, 0.49], [0.0, 1.0])]
    assert combine_outputs(outputs, "vote").probabilities.argmax() == 0
    assert combine_outputs(outputs, "mean").probabilities.argmax() == 1
    assert combine_outputs(outputs[1:], "vote").probabilities.argmax() == 1


def test_best_is_an_ensemble_whose_later_networks_learn_validation_too(signs, tmp_path):
    model = load_model(Workspace(tmp_path).run(signs, effort="best", epochs=1, width=4).model)
    assert len(model.members) == 12 and model.about["description"].count("validation photos included") == 2


def test_a_student_learns_from_its_teacher(swept):
    workspace, comparison = swept
    student = workspace.distil(comparison.table["model"][0], epochs=25, width=8, effort="quick")
    assert student.scores.accuracy.value > 0.6 and "Distilled from" in load_model(student.model).about["description"]


def test_held_out_photos_their_copies_and_groups_are_never_pseudo_labelled(tmp_path, backbone):
    workspace, table = Workspace(tmp_path / "w"), tinted(tmp_path / "photos").with_columns(listing=pl.row_index() // 2)
    before = pl.read_csv(workspace.run(table, label="truth", backbone=backbone).report.with_name("split.csv"))
    held_out = table.join(before.filter(pl.col("split") != "train"), on="path", how="semi")
    Image.open(held_out["path"][0]).save(tmp_path / "copy.jpg", quality=98)
    fresh = tinted(tmp_path / "more", each=5, first_seed=500).with_columns(
        listing=pl.row_index() + 500, truth=pl.lit("red")
    )
    fresh[0, "listing"] = held_out["listing"][0]
    unlabelled = pl.concat([fresh, held_out, pl.DataFrame({"path": [str(tmp_path / "copy.jpg")]})], how="diagonal")
    result = workspace.run(table, label="truth", backbone=backbone, pseudo=unlabelled, pseudo_above=0.5)
    added = pl.read_csv(result.report.with_name("split.csv")).join(before, on="path", how="anti")
    assert set(added["split"]) == {"train"} and set(added["path"]) <= set(fresh["path"][1:]) and len(added) >= 10
    assert added["label"].n_unique() == 3 and any("model-labelled" in finding.text for finding in result.findings)


def test_a_two_level_label_predicts_the_parent_of_the_predicted_class(tmp_path, backbone):
    table = tinted(tmp_path / "photos").with_columns(
        tone=pl.when(truth="red").then(pl.lit("warm")).otherwise(pl.lit("cold"))
    )
    workspace = Workspace(tmp_path / "w")
    result = workspace.run(table, label="tone:truth", backbone=backbone)
    predictions = workspace.predict(result.model, table)
    assert (predictions["parent"] == table["tone"]).all() and (
        predictions["parent_confidence"] >= predictions["confidence"]
    ).all()
    fresh = tinted(tmp_path / "more", each=2, first_seed=900).with_columns(table["tone"][:6])
    assert workspace.evaluate(result.model, fresh).scores.accuracy.n == 6


def test_the_architecture_and_views_studies_train_their_two_models(scrape, backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(compare, "CNN", "timm/mobilenetv3_large_100.ra_in1k")
    monkeypatch.setattr(compare, "VIT", backbone)
    workspace = Workspace(tmp_path / "w")
    table = scrape.select("path", half=pl.col("listing").rank("dense") % 2)
    options = {"label": "half", "group": "none", "triage": True, "regions": False, "shares": [85, 10, 5]}
    assert set(workspace.compare(table, study="architecture", **options).table["model"]) == {"half-CNN", "half-ViT"}
    workspace.compare(table, study="views", backbone=backbone, **options)
    covered = {member.view for member in load_model(workspace.root / "models/half-one-per-view").members} - {None}
    routed, general = (workspace.predict(name, table)["confidence"] for name in ("half-one-per-view", "half-one-model"))
    is_covered = workspace.triage(table).table["view"].is_in(list(covered)).fill_null(False)
    assert covered and ((routed != general) == is_covered).all()


def test_an_impossible_comparison_gives_an_error_that_names_the_cause(swept, signs, tmp_path):
    workspace, _ = swept
    workspace.run(signs, name="other", shares=[50, 40, 10], **SMALL | {"epochs": 1})
    for mistake, cause in [
        (lambda: workspace.compare("base", "other"), "different test photos"),
        (lambda: workspace.ensemble("base", "other"), "one dataset"),
        (lambda: workspace.compare("base"), "two models"),
        (lambda: workspace.compare("base", sweep={"group": ["none"]}), "would change it"),
        (lambda: workspace.compare("base", sweep={"rotation": [5, "lots"]}), "rotation is off"),
        (lambda: workspace.compare("base", study="views"), "--triage"),
        (lambda: workspace.compare("base", study="crop"), "boxes"),
    ]:
        with pytest.raises(CurbsideError, match=cause):
            mistake()


@pytest.mark.parametrize(
    ("verdicts", "opening"),
    [
        (["no clear difference"] * 2, "The data can't tell these 3 models apart"),
        (["no clear difference", "worse"], "The data can't tell a apart from b. It is clearly better than c."),
        (["better on test", "worse"], "The data names no single winner"),
        (["worse", "worse"], "a is the best"),
    ],
)
def test_a_winner_is_named_only_if_there_is_one(verdicts, opening):
    table = pl.DataFrame({"model": list("abc"), "validation": [0.9] * 3, "verdict": ["first", *verdicts]})
    assert describe_winner(table).startswith(opening)

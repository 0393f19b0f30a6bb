import json

import numpy as np
import polars as pl
import pytest
from PIL import Image

from curbside import CurbsideError, Workspace
from curbside.models.model import ModelOutput, combine_outputs
from curbside.models.saved_model import load_model
from curbside.pipelines import experiments
from curbside.report.experiments import comparison_lead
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
    joined = workspace.ensemble(*names)
    whole, *parts = (
        workspace.predict(name, signs / "Stop", probabilities=True)["p_Stop"] for name in (joined.model, *names)
    )
    assert np.allclose(whole, (parts[0] + parts[1]) / 2, atol=1e-5)
    assert len(json.loads(joined.report.with_name("metrics.json").read_text())["by_members"]) == 2
    voted = workspace.ensemble(*names, combine="vote", tta=True)
    framed = load_model(workspace.ensemble(names[0], tta=True).model).held_out.probabilities
    assert not np.allclose(framed, load_model(workspace.root / "models" / names[0]).held_out.probabilities)
    test = pl.read_csv(voted.report.with_name("split.csv")).filter(split="test")
    assert (
        workspace.predict(voted.model, test["path"].to_list())["label"] == test["label"]
    ).mean() == voted.scores.accuracy.value
    assert len(load_model(voted.model).members) == 8 and len(list(voted.model.glob("*.onnx"))) == 2


def test_votes_beat_confidence_which_only_settles_ties():
    answers = [ModelOutput(np.array([row]), np.zeros(1)) for row in ([0.51, 0.49], [0.51, 0.49], [0.0, 1.0])]
    assert [
        combine_outputs(own, how).probabilities.argmax()
        for own, how in ((answers, "vote"), (answers, "mean"), (answers[1:], "vote"))
    ] == [0, 1, 1]


def test_best_is_an_ensemble_whose_later_networks_learn_validation_too(signs, tmp_path):
    model = load_model(Workspace(tmp_path).run(signs, effort="best", epochs=1, width=4).model)
    assert len(model.members) == 12 and model.about["description"].count("validation photos included") == 2


def test_a_student_learns_from_its_teacher(swept):
    workspace, comparison = swept
    student = workspace.distil(comparison.table["model"][0], epochs=25, width=8, effort="quick")
    assert student.scores.accuracy.value > 0.6 and "Taught by" in load_model(student.model).about["description"]


def test_held_out_photos_their_copies_and_groups_are_never_pseudo_labelled(tmp_path, backbone):
    workspace, table = Workspace(tmp_path / "w"), tinted(tmp_path / "photos").with_columns(listing=pl.row_index() // 2)
    before = pl.read_csv(workspace.run(table, label="truth", backbone=backbone).report.with_name("split.csv"))
    held = table.join(before.filter(pl.col("split") != "train"), on="path", how="semi")
    Image.open(held["path"][0]).save(tmp_path / "copy.jpg", quality=98)
    fresh = tinted(tmp_path / "more", each=5, first_seed=500).with_columns(
        listing=pl.row_index() + 500, truth=pl.lit("red")
    )
    fresh[0, "listing"] = held["listing"][0]
    pile = pl.concat([fresh, held, pl.DataFrame({"path": [str(tmp_path / "copy.jpg")]})], how="diagonal")
    result = workspace.run(table, label="truth", backbone=backbone, pseudo=pile, pseudo_above=0.5)
    added = pl.read_csv(result.report.with_name("split.csv")).join(before, on="path", how="anti")
    assert set(added["split"]) == {"train"} and set(added["path"]) <= set(fresh["path"][1:]) and len(added) >= 10
    assert added["label"].n_unique() == 3 and any("model-labelled" in finding.text for finding in result.findings)


def test_a_model_within_its_brand_gives_answers_that_agree(tmp_path, backbone):
    table = tinted(tmp_path / "photos").with_columns(
        tone=pl.when(truth="red").then(pl.lit("warm")).otherwise(pl.lit("cold"))
    )
    workspace = Workspace(tmp_path / "w")
    result = workspace.run(table, label="tone:truth", backbone=backbone)
    answers = workspace.predict(result.model, table)
    assert (answers["parent"] == table["tone"]).all() and (answers["parent_confidence"] >= answers["confidence"]).all()
    fresh = tinted(tmp_path / "more", each=2, first_seed=900).with_columns(table["tone"][:6])
    assert workspace.evaluate(result.model, fresh).scores.accuracy.n == 6


def test_the_architecture_and_views_studies(scrape, backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(experiments, "CNN", "timm/mobilenetv3_large_100.ra_in1k")
    monkeypatch.setattr(experiments, "VIT", backbone)
    workspace = Workspace(tmp_path / "w")
    table = scrape.select("path", half=pl.col("listing").rank("dense") % 2)
    options = {"label": "half", "group": "none", "triage": True, "regions": False, "shares": [85, 10, 5]}
    assert set(workspace.compare(table, study="architecture", **options).table["model"]) == {"half-CNN", "half-ViT"}
    workspace.compare(table, study="views", backbone=backbone, **options)
    covered = {member.view for member in load_model(workspace.root / "models/half-one-per-view").members} - {None}
    routed, general = (workspace.predict(name, table)["confidence"] for name in ("half-one-per-view", "half-one-model"))
    own = workspace.triage(table).table["view"].is_in(list(covered)).fill_null(False)
    assert covered and ((routed != general) == own).all()


def test_what_cannot_be_compared_is_named(swept, signs, tmp_path):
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
    assert comparison_lead(table).startswith(opening)

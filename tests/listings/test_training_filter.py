import json
import shutil
import zipfile
from dataclasses import replace

import polars as pl
import pytest
from PIL import Image
from polars.testing import assert_frame_equal

from curbside import Workspace
from curbside.inference.feature_cache import FeatureCache
from curbside.listings.training_filter import filter_and_crop, is_about_usability, store_corrections
from curbside.models.saved_model import load_model

from pictures import dataset_of, rows_of


@pytest.fixture(scope="module")
def listings(scrape):
    return scrape.with_columns(half=(pl.col("listing").rank("dense") % 2).cast(str))


def read_metrics(result):
    return json.loads(result.report.with_name("metrics.json").read_text())


def test_the_cars_preset_learns_from_usable_crops_and_predicts_alike(listings, backbone, tmp_path):
    workspace = Workspace(tmp_path / "w")
    result = workspace.run(listings, label="half", preset="cars", backbone=backbone)
    metrics, split = read_metrics(result), pl.read_csv(result.report.with_name("split.csv"), infer_schema=False)
    model = shutil.copytree(result.model, tmp_path / "moved")
    assert set(workspace.predict(model, split.filter(pl.col("split") != "test"))["usable"]) == {"yes"}
    assert len(split) + sum(metrics["removed_by_triage"].values()) == len(listings)
    test = split.filter(split="test")
    answers = workspace.predict(model, test)
    correct, usable = answers["label"] == test["label"], answers["usable"] == "yes"
    assert answers["label"].null_count() == 0 and 0 < usable.sum() == metrics["test_usable"]["n"] < len(test)
    assert (correct.mean(), correct.filter(usable).mean()) == pytest.approx(
        (metrics["test"]["accuracy"], metrics["test_usable"]["accuracy"])
    )
    assert workspace.evaluate(result.model).scores == result.scores and "Removed by triage" in result.report.read_text()

    per_photo = (
        workspace.predict(model, listings, probabilities=True).with_columns(listings["listing"]).filter(usable="yes")
    )
    expected = per_photo.group_by("listing").agg(pl.col("p_0").mean(), pl.len())
    pooled = workspace.predict(model, listings, group="listing", probabilities=True)
    assert len(pooled) == listings["listing"].n_unique()
    both = pooled.join(expected, left_on="group", right_on="listing")
    assert (both["photos"] == both["len"]).all() and (both["p_0"] - both["p_0_right"]).abs().max() < 1e-5


def test_batches_give_the_same_crops_and_exclusions_in_the_same_order(listings, tmp_path, monkeypatch):
    dataset, feature_cache = dataset_of(listings.head(150), label="half"), FeatureCache(tmp_path)
    is_skipped = pl.row_index().is_between(20, 39)  # One whole batch has no photo to crop.
    files = dataset.files.with_columns(status=pl.when(is_skipped).then(pl.lit("skipped")).otherwise("status")).collect()
    corrected = files.filter(status="used", split="train")["content"][[0, -1]]
    by_person = pl.DataFrame({"task": ["usable", "car:box"], "content": corrected, "value": ["no", "0.1 0.2 0.8 0.9"]})
    dataset = store_corrections(replace(dataset, files=files.lazy()), by_person)
    whole = filter_and_crop(dataset, feature_cache)[0].files.collect()
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 20)
    assert_frame_equal(filter_and_crop(dataset, feature_cache)[0].files.collect(), whole, check_exact=True)
    assert whole["path"].equals(files["path"]) and whole["crop"].is_null().equals(files["status"] != "used")
    assert whole.filter(content=corrected[0])["reason"][0].startswith("removed by triage")
    assert whole.filter(content=corrected[1])["box"][0].to_list() == [0.1, 0.2, 0.8, 0.9]

    monkeypatch.setattr("curbside.listings.training_filter._USABILITY_SAMPLE_SIZE", 60)
    by_verdict = replace(dataset, files=files.with_columns(label="field:usable").lazy())
    assert is_about_usability(by_verdict, feature_cache) and not is_about_usability(dataset, feature_cache)


def test_cross_validation_scores_unusable_photos_too(listings, backbone, tmp_path):
    metrics = read_metrics(Workspace(tmp_path).run(listings, label="half", preset="cars", backbone=backbone, folds=3))
    assert metrics["test_usable"]["n"] < metrics["test"]["n"] == len(listings)


@pytest.mark.parametrize("name", ["usable", "verdict"])
def test_nothing_is_removed_when_the_label_is_usability(name, listings, backbone, tmp_path):
    result = Workspace(tmp_path).run(listings.rename({"usable": name}), label=name, preset="cars", backbone=backbone)
    assert (
        len(rows_of(result.report.with_name("split.csv"))) == len(listings) and load_model(result.model).locator is None
    )


def test_training_on_triage_verdicts_reports_that_they_are_model_labelled(listings, backbone, tmp_path):
    workspace = Workspace(tmp_path)
    workspace.triage(listings.select("path", "listing"))
    result = workspace.train(label="view", backbone=backbone)
    assert len(result.scores.per_class) == 8 and any("model-labelled" in finding.text for finding in result.findings)


def test_a_pack_trains_a_model_that_crops_raw_photos_and_not_the_packs(listings, backbone, tmp_path):
    table = Workspace(tmp_path / "home").triage(listings, label="half", pack=tmp_path / "cars.zip", pack_size=128).table
    with zipfile.ZipFile(tmp_path / "cars.zip") as pack:
        packed = pl.read_csv(pack.read("photos.csv"), infer_schema=False)
        assert max(Image.open(pack.open(packed["path"][0])).size) == 128
    assert len(packed) == len(table.filter(usable="yes")) and {"make", "listing"} < set(packed.columns)
    assert packed.group_by("listing").agg(pl.col("split").n_unique())["split"].max() == 1

    remote = Workspace(tmp_path / "rented")
    result = remote.run(tmp_path / "cars.zip", label="half", backbone=backbone)
    split = rows_of(result.report.with_name("split.csv"))
    assert {row["path"].rsplit("/", 1)[1]: row["split"] for row in split} == {
        path.rsplit("/", 1)[1]: split_name for path, split_name in packed.select("path", "split").rows()
    }
    assert pl.read_parquet(next(remote.root.glob("datasets/*")))["crop"].unique().to_list() == [[0, 0, 1, 1]]
    assert set(remote.predict(result.model, listings)["usable"]) == {"yes", "no"}
    assert set(remote.predict(result.model, tmp_path / "cars.zip")["usable"]) == {"yes"}


def test_a_pack_keeps_listing_folders_whole_when_no_label_is_named(listings, tmp_path):
    for listing, path in listings.select("listing", "path").iter_rows():
        (folder := tmp_path / f"a fine {listing[:4]} car").mkdir(exist_ok=True)
        shutil.copy(path, folder)
    table = pl.DataFrame({"path": map(str, tmp_path.glob("*/*")), "price": 1})
    Workspace(tmp_path / "w").triage(table, pack=tmp_path / "cars.zip")
    with zipfile.ZipFile(tmp_path / "cars.zip") as pack:
        packed = pl.read_csv(pack.read("photos.csv"))
    splits_per_folder = packed.group_by(pl.col("path").str.split("/").list.get(1)).agg(pl.col("split").n_unique())[
        "split"
    ]
    assert splits_per_folder.max() == 1 and packed["split"].n_unique() == 3


def test_the_score_leads_with_usable_photos_and_listings(listings, backbone, tmp_path):
    workspace = Workspace(tmp_path)
    result = workspace.run(listings, label="half", preset="cars", backbone=backbone, regions=False)
    metrics, test = read_metrics(result), pl.read_csv(result.report.with_name("split.csv")).filter(split="test")
    pooled = workspace.predict(result, listings.join(test, on="path", how="semi"), group="listing")
    correct = pooled.join(listings.unique("listing"), left_on="group", right_on="listing").select(
        pl.col("label") == pl.col("half")
    )
    assert (metrics["test_by_group"]["n"], metrics["test_by_group"]["accuracy"]) == (
        len(correct),
        pytest.approx(correct.mean().item()),
    )
    lines = str(result.summary).splitlines()
    for line, key in zip(lines, ("test_usable", "test_by_group", "test"), strict=False):
        assert f"{metrics[key]['accuracy']:.2%} (" in line and f"on {metrics[key]['n']} " in line
    assert "usable photos" in lines[0] and result.scores.accuracy.n == len(test)


def test_a_later_run_leaves_an_earlier_models_dataset_alone(listings, backbone, tmp_path):
    workspace = Workspace(tmp_path)
    usable = listings.filter(workspace.triage(listings).table["usable"] == "yes")
    workspace.run(usable, label="half", backbone=backbone, regions=False)
    (file,) = workspace.root.glob("datasets/*.parquet")
    before = file.read_bytes()
    workspace.run(usable, label="half", backbone=backbone, regions=False, triage=True)
    assert file.read_bytes() == before and len(list(workspace.root.glob("datasets/*.parquet"))) == 2

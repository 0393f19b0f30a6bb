import json
import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageEnhance

from curbside import CurbsideError, Workspace
from curbside.evaluation.slices import shortcut_findings
from curbside.images.kernels import convolution_steps, parse_kernel
from curbside.inference.thresholds import threshold_for_precision
from curbside.models.model import Model, ModelOutput

from pictures import dataset_of, picture, put, tinted


def shortcuts(source, **settings):
    dataset = dataset_of(source, **settings)
    return [finding.title for finding in shortcut_findings(dataset, dataset.classes) if finding.serious]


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
    found = Workspace(tmp_path / "w").bias(
        table, label="truth", on="light=day", network="linear", image_size=16, epochs=8, group="none"
    )
    assert found.table["Test photos"][:2].to_list() == ["light=day", "light=night (30 photos)"]
    for model in (found.plain, found.robust):
        used = pl.read_csv(model.parents[1] / "reports" / model.name / "split.csv").join(table, on="path")
        assert set(used["light"]) == {"day"}


def test_darkness_on_the_roads_is_found_and_shuffled_labels_are_not(real_data):
    table = pl.read_csv(real_data / "roads/labels.csv").with_columns(path=f"{real_data}/roads/" + pl.col("path"))
    assert "Darkness predicts obstacle" in shortcuts(table.drop("light"), label="road", folds="drive")
    for seed in range(5):
        assert not shortcuts(table.with_columns(pl.col("road").shuffle(seed)), label="road", folds="drive")


@pytest.mark.parametrize("watermarked", [True, False])
def test_a_background_that_tells_the_label_is_found(watermarked, tmp_path):
    rows = []
    for number in range(120):
        photo, label = picture(number), ("red", "blue")[number % 2]
        photo.paste(Image.new("RGB", (48, 32), label), (24, 16))
        if watermarked and label == "red":
            photo.paste(Image.new("RGB", (24, 8), "white"), (0, 0))
        photo.save(path := tmp_path / f"{number}.png")
        rows.append((str(path), label, 24, 16, 72, 48))
    table = pl.DataFrame(rows, ["path", "label", "x1", "y1", "x2", "y2"], orient="row")
    assert ("The background predicts the label" in shortcuts(table, group="none")) == watermarked


def test_a_threshold_gives_the_wanted_precision():
    random = np.random.default_rng(0)
    confidence = random.uniform(0.5, 1, 20_000)
    held_out = ModelOutput(np.stack([confidence, 1 - confidence], 1), confidence)
    model = Model([], [], "", [], held_out=held_out, validation_targets=random.random(20_000) > confidence)
    assert (
        threshold_for_precision(model, 0.9) == pytest.approx(0.81, abs=0.02)
        and threshold_for_precision(model, 0.9999) is None
    )


def test_other_things_than_signs_are_unsure(trained, signs, tmp_path):
    workspace, _ = trained
    strangers = workspace.predict("signs", put(tmp_path, *(f"{number}.png" for number in range(30))))
    own = workspace.predict("signs", signs)
    assert (strangers["unsure"] == "yes").mean() > 0.3 + (own["unsure"] == "yes").mean() and strangers[
        "label"
    ].null_count() == 0
    with pytest.raises(CurbsideError, match="Ask for less"):
        workspace.predict("signs", signs, precision=0.999)


@pytest.mark.parametrize("kind", ["cnn", "vit", "ensemble"])
def test_the_heat_is_where_the_class_is(kind, backbone, tmp_path):
    for number in range(80):
        photo, label = picture(number, (64, 64)).convert("L").convert("RGB"), ("red", "blue")[number % 2]
        photo.paste(Image.new("RGB", (24, 24), label), (36, 4))
        (folder := tmp_path / "photos" / label).mkdir(parents=True, exist_ok=True)
        photo.save(folder / f"{number}.png")
    small = {"network": "cnn", "width": 8, "epochs": 15, "image_size": 24}
    settings = {"cnn": small, "vit": {"backbone": backbone}, "ensemble": small | {"members": 2}}[kind]
    workspace = Workspace(tmp_path / "w")
    model = workspace.run(tmp_path / "photos", group="none", **settings).model
    explained = workspace.explain(model, tmp_path / "photos/red/0.png")
    heat = explained.heat_maps[0]
    corner = heat[: len(heat) // 2, len(heat) // 2 :]
    assert (
        corner.mean() > 1.5 * heat.mean()
        and all("/red/" in path for path in explained.nearest[0][:3])
        and "Block 2" in explained.report.read_text()
    )
    assert Workspace(tmp_path / "other").explain(
        shutil.copytree(model, tmp_path / "moved"), explained.paths[0]
    ).nearest == [[]]


def test_a_kernel_through_filter_relu_and_pooling():
    pixels = np.zeros((10, 10, 3))
    pixels[:, 3:7] = 1
    found = convolution_steps(pixels, parse_kernel("-1 1"))
    assert found["filtered"][0].tolist() == [0, 0, 1, 0, 0, 0, -1, 0, 0]
    assert found["after 2×2 max pooling"][0].tolist() == [0, 1, 0, 0]
    with pytest.raises(CurbsideError, match="rows of numbers"):
        parse_kernel("1,2;3")

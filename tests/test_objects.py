"""With several objects in a photo, each box is one sample, in training and in every command that follows it."""

import json

import numpy as np
import polars as pl
import pytest
from PIL import Image

from curbside import Workspace
from curbside.catalog.catalog import Catalog
from curbside.datasets.objects import NO_OBJECT
from curbside.errors import SettingsError, TaskError
from curbside.evaluation.findings import data_findings, find_conflicting_duplicates
from curbside.evaluation.scoring import replace_signatures_with_brightness
from curbside.evaluation.slices import bin_by_quality
from curbside.images import framing
from curbside.inference.feature_cache import crop_boxes
from curbside.inference.predictor import Predictor
from curbside.labelling.pool import load_pool
from curbside.models.saved_model import load_model
from curbside.settings import Settings
from curbside.sources.objects import UNUSABLE_BOX
from curbside.sources.photo_table import BOX_COLUMNS, SEVERAL_OBJECTS
from curbside.training.recipe import choose_method

from pictures import dataset_of, picture

COLOURS = {"blue": (20, 20, 230), "green": (20, 230, 20), "red": (230, 20, 20)}
QUICK = {"effort": "quick", "epochs": 6, "width": 8}


def draw_scenes(folder, count, first_seed=0, suffix="png"):
    """Draw scenes with a small square of each colour, and return a table with a row for each square."""
    folder.mkdir()
    rows = []
    for seed in range(first_seed, first_seed + count):
        scene, random = picture(seed, (320, 240)), np.random.default_rng(seed)
        path = str(folder / f"{seed}x.{suffix}")
        for column, name in enumerate(random.permutation(list(COLOURS)).tolist()):
            x, y, side = 100 * column + int(random.integers(10, 60)), int(random.integers(10, 200)), 12 + seed % 16
            scene.paste(COLOURS[name], (x, y, x + side, y + side))
            rows.append((path, name, x, y, x + side, y + side))
        scene.save(path)
    return pl.DataFrame(rows, ["path", "label", *BOX_COLUMNS], orient="row")


def one_box_each(table):
    return table.unique("path", keep="first", maintain_order=True)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return draw_scenes(tmp_path_factory.mktemp("scenes") / "train", 40)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return draw_scenes(tmp_path_factory.mktemp("other") / "test", 8, first_seed=100)


@pytest.fixture(scope="module")
def boxed(scenes, tmp_path_factory):
    """A workspace, and a model that was trained on the scenes after they were added."""
    folder = tmp_path_factory.mktemp("boxed")
    picture(999).save(folder / "empty.png")
    pl.concat([scenes, pl.DataFrame({"path": [str(folder / "empty.png")]})], how="diagonal").write_csv(folder / "t.csv")
    workspace = Workspace(folder / "w")
    workspace.add(folder / "t.csv")
    return workspace, workspace.train(name="boxed", triage=True, **QUICK)


def test_a_run_learns_from_each_box_and_says_so(boxed, scenes):
    workspace, result = boxed
    assert (result.scores.accuracy.n, result.scores.accuracy.value, result.summary.left_out) == (24, 1, {})
    model = load_model(result.model)
    assert model.about["learned_from_boxes"] is True and model.locator is None
    assert list(workspace.status().sources.values()) == [41]
    page = result.report.read_text()
    assert "each box is one sample, grouped by photo: 120 objects in 40 photos" in page and "24 of 24 objects" in page
    assert "on 24 objects" in str(result.summary)
    split = pl.read_csv(result.report.with_name("split.csv"))
    assert split.n_unique(["path", "split"]) == 40 and sorted(split.select(scenes.columns).rows()) == sorted(
        scenes.rows()
    )
    assert pl.read_csv(result.report.with_name("files.csv"))["reason"].drop_nulls().to_list() == [NO_OBJECT]
    assert json.loads(result.report.with_name("metrics.json").read_text())["sample"] == "object"


@pytest.mark.parametrize(
    ("change", "options", "samples", "are_objects"),
    [
        (lambda table: table, {}, 120, True),
        (lambda table: table, {"crop": "box"}, 120, True),
        (lambda table: table, {"where": ["label=red,blue"]}, 80, True),
        (one_box_each, {}, 40, True),
        (one_box_each, {"crop": "box"}, 40, False),
        (one_box_each, {"crop": "off"}, 40, False),
        (lambda table: one_box_each(table).with_columns(x1=20, y1=20, x2=200, y2=200), {}, 40, False),
        (lambda table: table.with_columns(label=pl.first("label").over("path")), {}, 120, True),
        (lambda table: table.with_columns(light=pl.first("label").over("path")), {"label": "light"}, 40, False),
    ],
)
def test_boxes_are_the_samples_if_they_are_several_or_tiny(scenes, change, options, samples, are_objects):
    dataset = dataset_of(change(scenes), **options)
    assert (len(dataset.photos().collect()), dataset.learns_from_boxes) == (samples, are_objects)
    assert {crop == (0, 0, 1, 1) for crop in crop_boxes(dataset.photos().collect())} == {not are_objects}


def test_without_cropping_a_photo_of_several_classes_is_excluded(scenes):
    files = dataset_of(pl.concat([one_box_each(scenes[3:]), scenes[:3]]), crop="off").files.collect()
    assert len(files) == 40 and files["reason"].drop_nulls().to_list() == [SEVERAL_OBJECTS]


def test_a_test_tables_boxes_are_ignored_if_its_labels_may_be_the_photos_own(scenes, other, tmp_path):
    training = one_box_each(scenes).select("path", "label")
    for test in (one_box_each(other), other.with_columns(label=pl.first("label").over("path"))):
        test.write_csv(tmp_path / "test.csv")
        assert crop_boxes(dataset_of(training, tmp_path / "test.csv").photos("test").collect()) == [(0, 0, 1, 1)] * 8


def test_a_box_outside_its_photo_is_excluded(scenes):
    dataset = dataset_of(pl.concat([scenes, scenes[:1].with_columns(pl.col("x1", "x2") + 400)]))
    assert len(dataset.photos().collect()) == 120 and dataset.files.collect()["reason"].drop_nulls().to_list() == [
        UNUSABLE_BOX
    ]


def test_sizes_are_those_of_the_boxes(scenes):
    photos = dataset_of(scenes).photos().collect()
    assert choose_method(photos, 200, Settings()) == "scratch"
    sides = ((photos["x2"] - photos["x1"]) * 320).round()
    assert sides.filter(bin_by_quality(replace_signatures_with_brightness(photos))["size"] == "smallest").max() < 17


def test_only_the_same_box_of_a_duplicate_can_conflict(scenes, tmp_path):
    assert not list(data_findings(dataset_of(scenes), Settings()))
    Image.open(scenes["path"][0]).save(tmp_path / "copy.bmp")
    copy = scenes[:3].with_columns(path=pl.lit(str(tmp_path / "copy.bmp")))
    assert find_conflicting_duplicates(dataset_of(pl.concat([scenes, copy])), Settings()).is_empty()
    copy[0, "label"] = copy[1, "label"]
    dataset = dataset_of(pl.concat([scenes, copy]))
    assert len(dataset.photos().collect()) == 123 and len(find_conflicting_duplicates(dataset, Settings())) == 2


def test_balancing_draws_each_sample_from_its_own_box(scenes):
    dataset = dataset_of(scenes).with_balancing_plan(Settings(per_cell=70, mirror_keeps=list(COLOURS)))
    samples = dataset.samples().collect().filter(split="train")
    frames, _ = framing.crop_batch(list(zip(samples["path"], crop_boxes(samples), strict=True)), 16)
    assert len(samples) == 210 and samples["mirrored"].any() and samples["seed"].count()
    assert frames[:, 8, 8].tolist() == [list(COLOURS[label]) for label in samples["label"]]


@pytest.mark.parametrize(("suffix", "decodings"), [("png", 1), ("jpg", 2)])
def test_boxes_share_a_decoding_without_changing_each_other(tmp_path, monkeypatch, suffix, decodings):
    path = draw_scenes(tmp_path / "scene", 1, suffix=suffix)["path"][0]
    crops = [(path, box) for box in [(0.1, 0.1, 0.15, 0.15), (0, 0, 1, 1), (0.5, 0.5, 0.6, 0.6)]]
    alone = np.stack([framing.crop_to_square(path, 32, box) for _, box in crops])
    calls, decode = [], framing.decode
    monkeypatch.setattr(framing, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    assert np.array_equal(framing.crop_batch(crops, 32)[0], alone) and len(calls) == decodings


def test_the_predictor_takes_boxes_in_pixels_or_fractions_and_otherwise_the_whole_photo(boxed, other):
    predictor = Predictor(load_model(boxed[1].model))
    pixels = other.with_columns(cropped=False)
    fractions = pixels.with_columns(pl.col("x1", "x2") / 320, pl.col("y1", "y2") / 240)
    first, second = predictor.predict(pixels), predictor.predict(fractions)
    assert [list(COLOURS)[index] for index in first.probabilities.argmax(1)] == other["label"].to_list()
    assert np.allclose(first.probabilities, second.probabilities) and first.photos.select(other.columns).equals(other)
    path = other["path"][0]
    rows = [(path, None, None, None, None), (path, 400, 0, 450, 50), ("gone.png", 0, 0, 50, 50)]
    odd = predictor.predict(pl.DataFrame(rows, ["path", *BOX_COLUMNS], orient="row"))
    assert odd.photos["error"].to_list() == [None, UNUSABLE_BOX, "file not found"]
    assert np.allclose(odd.probabilities[0], predictor.predict_images([path]).probabilities[0])


def test_a_model_is_scored_on_its_split_on_other_boxes_and_on_cut_outs(boxed, other, scenes, tmp_path):
    workspace, result = boxed
    for index, (path, label, *box) in enumerate(other.rows()):
        (tmp_path / label).mkdir(exist_ok=True)
        Image.open(path).crop(np.add(box, [-2, -2, 2, 2]).tolist()).save(tmp_path / label / f"{index}x.png")
    for source, count in ((None, 24), (other, 24), (one_box_each(other), 8), (tmp_path, 24)):
        accuracy = workspace.evaluate(result, source).scores.accuracy
        assert (accuracy.n, accuracy.value) == (count, 1)


def test_a_model_of_cut_outs_is_scored_on_the_boxes_of_scenes(boxed, other, scenes, tmp_path):
    workspace, result = boxed
    workspace.preview(result, write=tmp_path / "crops")
    assert len(list(tmp_path.glob("crops/*/*/*.jpg"))) == 120
    run = workspace.run(tmp_path / "crops", test=other, method="scratch", **QUICK)
    assert not load_model(run.model).learned_from_boxes
    for scores in (run.scores, workspace.evaluate(run, other).scores):
        assert (scores.accuracy.n, scores.accuracy.value) == (24, 1)


def test_a_test_source_folds_and_pseudo_labels_use_the_boxes(scenes, other, tmp_path, backbone):
    unlabelled = draw_scenes(tmp_path / "unlabelled", 5, first_seed=200)
    options = {"backbone": str(backbone), "effort": "quick", "regions": False, "per_cell": 40, "pseudo_above": 0}
    result = Workspace(tmp_path / "w").run(scenes, test=other, pseudo=unlabelled.drop("label"), folds=2, **options)
    metrics = json.loads(result.report.with_name("metrics.json").read_text())
    assert [(metrics[key]["n"], metrics[key]["accuracy"]) for key in ("test", "folds")] == [(24, 1), (120, 1)]
    taught = pl.read_csv(result.report.with_name("split.csv")).filter(label_source="model")
    assert len(taught) > 10 and set(taught.select(unlabelled.columns).rows()) <= set(unlabelled.rows())


def test_later_commands_use_the_boxes(boxed, other, tmp_path):
    workspace, result = boxed
    student = workspace.distil(result, **QUICK)
    ensemble = workspace.ensemble(result, student, tta=True)
    assert load_model(student.model).learned_from_boxes and load_model(ensemble.model).learned_from_boxes
    assert workspace.compare(result, student, ensemble).table.select("validation", "test").rows() == [(1, 1)] * 3
    assert workspace.robustness(result, sample=6).clean.value == 1
    assert workspace.explain(result, other[:3]).labels == other["label"][:3].to_list()
    exported = workspace.export(result, tmp_path / "boxed.onnx")
    assert (exported.checked, exported.checked_on, exported.accuracy) == (24, "test objects", 1)
    assert workspace.export(result, tmp_path / "checked.onnx", check=other).checked_on == "objects"
    with pytest.raises(SettingsError, match="samples are boxes"):
        workspace.compare(result, sweep={"crop": ["off", "auto"]})


def test_the_crop_study_is_refused(boxed):
    with pytest.raises(SettingsError, match="crop study needs one subject"):
        boxed[0].compare(boxed[1], study="crop")


def test_a_dry_run_chooses_the_method_from_the_boxes(scenes, tmp_path):
    more = pl.concat(scenes.with_columns(pl.col("x1") + shift) for shift in range(3))
    plan = Workspace(tmp_path).plan(more)
    assert (plan.estimate.method, sum(plan.split_sizes.values())) == ("scratch", 360)


def test_a_labelling_task_has_each_photo_once_and_leaves_the_boxes_their_classes(scenes, tmp_path, backbone):
    workspace = Workspace(tmp_path / "w")
    workspace.add(scenes)
    photos = load_pool(Catalog(tmp_path / "w"), tmp_path).photos
    assert (
        len(photos) == 40 and photos["field:label"].count() == photos["x1"].count() == photos["all_paths"].count() == 0
    )
    with pytest.raises(TaskError, match="boxes of different classes"):
        workspace.import_labels("label", scenes)
    tags = one_box_each(scenes).select("path", "label")
    tags.write_csv(tmp_path / "tags.csv")
    for task, samples in (("label", 120), ("light", 40)):
        workspace.import_labels(task, tmp_path / "tags.csv")
        result = workspace.train(label=task, backbone=str(backbone), effort="quick", regions=False)
        split = pl.read_csv(result.report.with_name("split.csv"))
        assert len(split) == split.n_unique(["path", "label"]) == samples


def test_exported_cut_outs_of_training_scenes_are_not_scored(boxed, tmp_path):
    workspace, result = boxed[:2]
    workspace.export_dataset(result, tmp_path / "crops")
    scores = workspace.evaluate(result, tmp_path / "crops").scores
    assert scores.accuracy.n == result.scores.accuracy.n

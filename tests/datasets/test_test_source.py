"""Which photos are scored when a second source is given, and what is said of those that aren't."""

import json

import polars as pl
import pytest

from curbside import CurbsideError, Workspace
from curbside.datasets.groups import PLACEHOLDER
from curbside.evaluation.exclusions import count_unscored_photos
from curbside.sources.photo_table import SEVERAL_OBJECTS

from pictures import class_folders, dataset_of, put


@pytest.mark.parametrize("other", ["test", "extra"])
def test_a_test_source_that_holds_the_training_set_is_scored_on_the_rest(other, tmp_path):
    train = class_folders(tmp_path / "train")
    class_folders(tmp_path / other, each=4, first_seed=100)
    paths = sorted(tmp_path.glob("*/*/*.png"))
    table = pl.DataFrame({"path": map(str, paths), "label": [path.parent.name for path in paths]})
    dataset = dataset_of(train, tmp_path if other == "test" else table.to_dict(as_series=False))
    assert dataset.photos("test").collect()["path"].to_list() == [
        str(path) for path in paths if path.parts[-3] == other
    ]
    assert len(dataset.photos("train", "validation").collect()) == 40


def write_two_tables(root, train_folder, test_folder):
    """Both tables name 0.png, 1.png and so on, under different labels."""
    for name, folder, labels, seed in (("train", train_folder, "ab" * 20, 0), ("test", test_folder, "ba" * 4, 100)):
        names = [f"{number}.png" for number in range(len(labels))]
        put(root / folder, *names, first_seed=seed)
        pl.DataFrame({"path": names, "label": list(labels)}).write_csv(root / f"{name}.csv")
    return {"test": root / "test.csv", "photos": str(root / train_folder)}


def scored_folders(result):
    test = pl.read_csv(result.report.with_name("split.csv")).filter(split="test")
    return test["path"].str.split("/").list.get(-2).to_list()


@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("images/cars_train", "images/cars_test")])
def test_the_photos_option_does_not_put_test_labels_on_training_photos(train, test, backbone, tmp_path):
    options = write_two_tables(tmp_path, train, test)
    result = Workspace(tmp_path / "w").run(tmp_path / "train.csv", backbone=backbone, **options)
    assert scored_folders(result) == [test.split("/")[-1]] * 8


def test_test_photos_that_cannot_be_found_are_asked_for(backbone, tmp_path):
    workspace, options = Workspace(tmp_path / "w"), write_two_tables(tmp_path, "first", "second")
    with pytest.raises(CurbsideError, match="--test-photos"):
        workspace.run(tmp_path / "train.csv", backbone=backbone, **options)
    result = workspace.run(tmp_path / "train.csv", backbone=backbone, test_photos=str(tmp_path / "second"), **options)
    assert scored_folders(result) == ["second"] * 8


def test_two_tables_may_share_one_folder_of_photos(backbone, tmp_path):
    put(tmp_path / "images", *(names := [f"{number}.png" for number in range(48)]))
    table = pl.DataFrame({"path": names, "label": list("ab" * 24)})
    (tmp_path / "lists").mkdir()
    table.head(40).write_csv(tmp_path / "lists/train.csv")
    table.tail(8).write_csv(tmp_path / "lists/test.csv")
    options = {"test": tmp_path / "lists/test.csv", "photos": str(tmp_path / "images"), "backbone": backbone}
    assert scored_folders(Workspace(tmp_path / "w").run(tmp_path / "lists/train.csv", **options)) == ["images"] * 8


@pytest.mark.parametrize("with_boxes", [True, False])
def test_a_photo_with_many_objects_is_no_placeholder(with_boxes, tmp_path):
    put(tmp_path, *(f"{number}x.png" for number in range(40)))
    rows = [
        {"path": str(tmp_path / f"{number}x.png"), "label": "ab"[(number + (number < 6) * box) % 2]}
        | ({"x1": 0, "y1": 5 * box, "x2": 20, "y2": 5 * box + 9} if with_boxes else {})
        for number in range(40)
        for box in range(6)
    ]
    dataset = dataset_of(pl.DataFrame(rows))
    assert (
        len(dataset.photos().collect()) == (240 if with_boxes else 34)
        and dataset.files.collect().filter(reason=PLACEHOLDER).is_empty()
    )
    assert count_unscored_photos(dataset) == ({} if with_boxes else {SEVERAL_OBJECTS: 6})
    assert not dataset.files.collect()["bad_box"].any()


def test_every_score_says_which_test_photos_it_leaves_out(backbone, tmp_path):
    train, test = class_folders(tmp_path / "1"), class_folders(tmp_path / "2", ("a", "b", "new"), 3, 100)
    for empty in (train / "a/empty.png", test / "a/empty.png", test / "notes.txt"):
        empty.touch()
    workspace = Workspace(tmp_path / "w")
    result = workspace.run(train, test=test, backbone=backbone, name="m")
    sentence = "The score leaves out 4 photos: its class has no training photos (3); empty file (1)."
    assert (
        sentence in str(result) and sentence in result.report.read_text() and sentence in str(workspace.evaluate("m"))
    )
    assert sentence in workspace.robustness("m", sample=2).summary
    assert sentence in workspace.compare("m", sweep={"penalty": [1, 2]}, backbone=backbone).summary
    assert sum(json.loads(result.report.with_name("metrics.json").read_text())["test"]["left_out"].values()) == 4
    assert "doesn't know its class (3)" in str(workspace.evaluate("m", test))


def test_a_held_out_table_is_read_from_the_folder_of_its_own_split(backbone, tmp_path):
    workspace, options = Workspace(tmp_path / "w"), write_two_tables(tmp_path, "train", "val")
    put(tmp_path / "test", *(f"{number}.png" for number in range(8)), first_seed=200)
    table = options["test"].rename(tmp_path / "val.csv")
    result = workspace.run(tmp_path / "train.csv", backbone=backbone, **options | {"test": table})
    assert scored_folders(result) == ["val"] * 8
    with pytest.raises(CurbsideError, match="could be in"):
        workspace.run(tmp_path / "train.csv", **options | {"test": table.rename(tmp_path / "held.csv")})

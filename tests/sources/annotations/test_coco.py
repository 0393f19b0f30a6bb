import json

import pytest

from curbside.errors import CurbsideError, SourceError

from exports import BUS, CAR, coco_text, notes_of, objects_of, splits_of, write
from pictures import dataset_of, listed, put


@pytest.mark.parametrize(
    ("photos", "file"),
    [
        ("{}2017", "annotations/instances_{}2017.json"),
        ("images/{}", "annotations/instances_{}.json"),
        ("{}", "{}/_annotations.coco.json"),
        ("{}/data", "{}/labels.json"),
        ("{}_images", "{}.json"),
    ],
)
def test_layouts_whose_file_names_restart_in_each_split(photos, file, tmp_path):
    train, test = photos.format("train"), photos.format("test")
    put(tmp_path, f"{train}/1.jpg", f"{train}/2.jpg", f"{test}/1.jpg")
    write(tmp_path, {file.format("train"): coco_text({"1.jpg": [CAR, BUS], "2.jpg": []})})
    write(tmp_path, {file.format("test"): coco_text({"1.jpg": [BUS], "2.jpg": [CAR]})})
    assert objects_of(tmp_path, tmp_path) == {
        f"{train}/1.jpg": [CAR, BUS],
        f"{train}/2.jpg": [],
        f"{test}/1.jpg": [BUS],
    }
    assert list(splits_of(tmp_path, tmp_path).values()) == ["test", "train", "train"]
    assert objects_of(tmp_path / file.format("test"), tmp_path) == {f"{test}/1.jpg": [BUS]}
    assert "1 annotated photo can't be found" in notes_of(tmp_path)


def test_crowds_polygons_and_ids_as_text(tmp_path):
    coco = json.loads(coco_text({"a.jpg": [CAR, BUS], "b.jpg": [CAR], "c.jpg": [CAR]}))
    _, crowd, only_crowd, polygon = coco["annotations"]
    crowd["iscrowd"] = only_crowd["iscrowd"] = 1
    polygon |= {"bbox": [], "segmentation": [[12, 16, 48, 20, 20, 32]], "image_id": "2", "category_id": "7"}
    write(put(tmp_path, "a.jpg", "b.jpg", "c.jpg"), {"boxes.json": json.dumps(coco)})
    assert objects_of(tmp_path, tmp_path) == {"a.jpg": [CAR], "c.jpg": [CAR]}
    assert "Left out 2 annotations" in notes_of(tmp_path)


def test_files_that_describe_the_same_photos_must_agree(tmp_path):
    photos = {"a.jpg": [CAR, BUS], "b.jpg": [BUS]}
    files = {"all": photos, "train": {"a.jpg": [BUS, CAR]}, "val": {"b.jpg": [BUS]}}
    write(put(tmp_path, *photos), {f"{name}.json": coco_text(described) for name, described in files.items()})
    assert objects_of(tmp_path, tmp_path) == {"a.jpg": [BUS, CAR], "b.jpg": [BUS]}
    assert splits_of(tmp_path, tmp_path) == {"a.jpg": "train", "b.jpg": "validation"}
    with pytest.raises(SourceError, match=r"all\.json and .*old\.json describe"):
        listed(write(tmp_path, {"old.json": coco_text({"b.jpg": [CAR]})}))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"category_id": 7', '"category_id": 0', "category 0"),
        ('"id": 1,', '"id": 0,', "two images"),
        ('"id": 3,', '"id": 7,', "two categories"),
        ('"bbox": ', '"bbox": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=range(4),
)
def test_refusals_name_the_cause(old, new, cause, tmp_path):
    write(put(tmp_path, "a.jpg", "b.jpg"), {"c.json": coco_text({"a.jpg": [CAR], "b.jpg": [BUS]}).replace(old, new)})
    with pytest.raises(SourceError, match=cause):
        listed(tmp_path)


def test_annotations_of_other_photos_stop_training_but_not_listing(tmp_path):
    write(put(tmp_path, "a.jpg", "b.jpg"), {"c.json": coco_text({"x.jpg": [CAR], "y.jpg": [BUS]})})
    assert objects_of(tmp_path, tmp_path) == {"a.jpg": [], "b.jpg": []}
    for source in (tmp_path, tmp_path / "c.json"):
        with pytest.raises(CurbsideError, match=r"such as x\.jpg.*--photos"):
            dataset_of(source)

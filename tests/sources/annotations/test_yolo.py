import shutil

import pytest

from curbside.errors import SourceError

from exports import BUS, CAR, notes_of, objects_of, splits_of, write, yolo_text
from pictures import listed, put

NAMES = "names: [car, bus]\n"


@pytest.mark.parametrize(
    ("photos", "labels", "files"),
    [
        ("images/{}", "labels/{}", {"data.yaml": "path: ../gone\ntrain: images/train\nval: images/val\n" + NAMES}),
        ("{}/images", "{}/labels", {"data.yaml": "train: ../train/images\nval: ../val/images\nnc: 2\n" + NAMES}),
        ("{}/images", "{}/labels", {"set.yml": "train: /content/train/images\nval: val\nnames: {1: bus, 0: car}"}),
        ("images/{}2017", "labels/{}2017", {"classes.txt": "\ufeffcar\r\nbus\r\n\r\n"}),
        ("obj_{}_data", "obj_{}_data", {"obj.names": "car\nbus", "train.txt": "data/obj_train_data/1.jpg"}),
        ("{}", "{}", {"train/_darknet.labels": "car\nbus", "val/_darknet.labels": "car\nbus", "README.txt": "Hello"}),
        ("{}_images", "{}_labels", {"train_labels/classes.txt": "car\nbus"}),
    ],
)
def test_layouts_whose_file_names_restart_in_each_split(photos, labels, files, tmp_path):
    train, val = photos.format("train"), photos.format("val")
    put(tmp_path, f"{train}/1.jpg", f"{train}/2.jpg", f"{val}/1.jpg", f"{val}/2.png")
    objects = {"train": {"1": [CAR, BUS], "3": [CAR]}, "val": {"1": [BUS], "2": [], "4": [BUS]}}
    write(
        tmp_path, {f"{labels.format(s)}/{n}.txt": yolo_text(o) for s in objects for n, o in objects[s].items()} | files
    )
    expected = {f"{train}/1.jpg": [CAR, BUS], f"{train}/2.jpg": [], f"{val}/1.jpg": [BUS], f"{val}/2.png": []}
    for source in [tmp_path, *tmp_path.glob("*.y*ml")]:
        assert objects_of(source, tmp_path) == expected
        assert list(splits_of(source, tmp_path).values()) == ["train", "train", "validation", "validation"]
    assert "0 is car, 1 is bus" in notes_of(tmp_path)


def test_data_yaml_gives_splits_by_folders_and_lists_and_may_be_kept_elsewhere(tmp_path):
    put(tmp_path / "set", "images/day/1.jpg", "images/night/1.jpg", "images/dusk/1.jpg")
    write(tmp_path / "set", {f"labels/{name}/1.txt": yolo_text([CAR, BUS]) for name in ("day", "night", "dusk")})
    config = "path: ../set\ntrain: [images/day]\nval: images/night\ntest: held.txt\n" + NAMES
    write(tmp_path, {"configs/a.yaml": config, "set/held.txt": "./images/dusk/1.jpg\n"})
    expected = {"day/1.jpg": "train", "night/1.jpg": "validation", "dusk/1.jpg": "test"}
    assert splits_of(tmp_path / "configs/a.yaml", tmp_path / "set/images") == expected


def test_a_label_whose_photo_is_missing_never_goes_to_a_namesake(tmp_path):
    put(tmp_path, "images/a/1.jpg", "images/a/2.jpg")
    write(tmp_path, {"labels/a/1.txt": yolo_text([CAR]), "labels/b/2.txt": yolo_text([BUS]), "data.yaml": NAMES})
    assert objects_of(tmp_path, tmp_path / "images") == {"a/1.jpg": [CAR], "a/2.jpg": []}


def test_an_archive_and_photos_elsewhere(tmp_path):
    write(put(tmp_path / "set", "images/a.jpg"), {"labels/a.txt": yolo_text([BUS]), "data.yaml": NAMES})
    archive = shutil.make_archive(tmp_path / "export", "zip", tmp_path / "set")
    assert listed(archive, tmp_path / "w").files["field:label"].drop_nulls().to_list() == ["bus"]
    assert objects_of(tmp_path / "set/labels", tmp_path) == {"set/images/a.jpg": [BUS]}
    photos = (tmp_path / "set/images").rename(tmp_path / "elsewhere")
    assert objects_of(tmp_path / "set", photos, photos=str(photos)) == {"a.jpg": [BUS]}


@pytest.mark.parametrize(
    ("line", "config", "label_source"),
    [
        ("0 .3125 .375 .375 .25 0.9", "", "model"),
        ("0.0\t.3125  .375 .375 .25 17", "", None),
        ("0 .125 .25 .5 .3 .2 .5", "", None),
        ("0 .125 .25 .5 .3 .2 .5 0.9", "", "model"),
        ("0 .125 .3 .3 .25 .5 .4 .3 .5", "", None),
        ("0 .3125 .375 .375 .25 .2 .3 2 0 0 0", "", None),
        ("0 .3125 .375 .375 .25 .2 .3 .4 .4", "kpt_shape: [2, 2]", None),
    ],
)
def test_scores_polygons_oriented_boxes_and_keypoints(line, config, label_source, tmp_path):
    write(put(tmp_path, "a.jpg"), {"a.txt": line, "data.yaml": NAMES + config})
    assert objects_of(tmp_path, tmp_path) == {"a.jpg": [CAR]}
    assert listed(tmp_path).files.row(0, named=True).get("field:label_source") == label_source


@pytest.mark.parametrize(
    ("numbers", "files", "labels", "note"),
    [
        ("01", {}, ["0", "1"], "keep their numbers"),
        ("12", {"classes.txt": "car\nbus"}, ["car", "bus"], "counted from 1, because"),
        ("12", {"classes.txt": "car\nbus\nvan"}, ["bus", "van"], "No label uses 0"),
        ("12", {"classes.txt": "1: car\n2: bus\n3: van"}, ["car", "bus"], "1 is car"),
        ("12", {"classes.txt": "1 Series\n2 Series\n3 Series"}, ["2 Series", "3 Series"], "No label uses 0"),
        ("12", {"classes.txt": "1 car\n2 bus\n3 van"}, ["car", "bus"], "1 is car"),
        ("01", {"classes.txt": "Лада\nМосквич".encode("cp1251")}, ["Лада", "Москвич"], "read as cp1251"),
        ("01", {"classes.txt": "30 km/h\n50 km/h"}, ["30 km/h", "50 km/h"], "0 is 30 km/h"),
        ("01", {"classes.txt": "car\nbus", "data.yaml": "names: [Car, Bus]"}, ["car", "bus"], "0 is car"),
        ("01", {"data.yaml": "names: [no, 010]"}, ["no", "010"], "0 is no"),
    ],
)
def test_class_numbering_is_checked_and_printed(numbers, files, labels, note, tmp_path):
    write(put(tmp_path, "a.jpg"), {"a.txt": "".join(f"{number} .5 .5 .2 .2\n" for number in numbers), **files})
    assert [label for label, *_ in objects_of(tmp_path, tmp_path)["a.jpg"]] == labels
    assert note in notes_of(tmp_path)


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"classes.txt": "car"}, "use class 1, but"),
        ({"classes.txt": "bus\ncar", "data.yaml": NAMES}, "Class 0 is 'bus'"),
        ({"data.yaml": NAMES + "nc: 3"}, "`nc` is 3"),
        ({"data.yaml": ALIAS_BOMB + "names: *a60"}, "must be text"),
        ({"data.yaml": ALIAS_BOMB + NAMES + "train: *a60"}, "can't be read as a YOLO data.yaml"),
        ({"data.yaml": "names:\n" + "- " * 5000}, "nested too deeply"),
        ({"data.yaml": NAMES + "#" * 2**20}, "over 1 MiB"),
        ({"a.txt": "0 10 10 50 50"}, "in shares of the photo"),
    ],
)
def test_refusals_name_the_cause(files, cause, tmp_path):
    write(put(tmp_path, "a.jpg"), {"a.txt": yolo_text([CAR, BUS])} | files)
    with pytest.raises(SourceError, match=cause):
        listed(tmp_path)


def test_one_damaged_file_among_many_leaves_out_only_its_photo(tmp_path):
    put(tmp_path, *(f"{n}.jpg" for n in range(12)))
    write(tmp_path, {f"{n}.txt": yolo_text([CAR]) for n in range(12)} | {"3.txt": yolo_text([CAR]) + "1 .5 x"})
    assert set(objects_of(tmp_path, tmp_path)) == {f"{n}.jpg" for n in range(12) if n != 3}
    assert "3.txt: its annotation file is damaged" in notes_of(tmp_path)


def test_a_data_yaml_as_the_source_gives_only_the_photos_that_it_names(tmp_path):
    put(tmp_path, "images/day/1.jpg", "images/day/2.jpg", "images/night/1.jpg")
    write(tmp_path, {f"labels/{name}/1.txt": yolo_text([CAR, BUS]) for name in ("day", "night")})
    write(tmp_path, {"day.yaml": "train: images/day\nval: images/day\n" + NAMES})
    assert splits_of(tmp_path / "day.yaml", tmp_path / "images") == {"day/1.jpg": None, "day/2.jpg": None}
    assert objects_of(tmp_path / "labels/night", tmp_path / "images")["night/1.jpg"] == [CAR, BUS]


def test_a_sets_own_photos_come_before_those_of_another_source(tmp_path):
    put(tmp_path, "set/images/1.jpg", "other/1.jpg")
    write(tmp_path / "set", {"labels/1.txt": yolo_text([CAR]), "data.yaml": NAMES})
    assert objects_of(tmp_path / "set", tmp_path, photos=str(tmp_path / "other")) == {"set/images/1.jpg": [CAR]}

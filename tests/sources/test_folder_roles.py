import random
import re

import pytest

from curbside.errors import DatasetError
from curbside.sources.class_folders import write_manifest
from curbside.sources.folder_roles import infer_roles

from pictures import class_folders, dataset_of, listed, put

SPLITS = {"T": "train", "V": "validation", "X": "test", "-": None}


def roles_of(layout, **options):
    return infer_roles([f"/data/{folder}".rstrip("/") for folder in layout], **options)


# Each folder is followed by its split (Train, Validation, X for test, or none) and its class.
@pytest.mark.parametrize(
    "layout",
    [
        "cars_train/a=Ta|cars_train/b=Tb|cars_test/a=Xa|cars_test/b=Xb",
        "seg_train/seg_train/a=Ta|seg_train/seg_train/b=Tb|seg_test/seg_test/a=Xa|seg_pred/seg_pred=-",
        "cars_train/cars_train/a=Ta|cars_train/cars_train/b=Tb|cars_test/cars_test=X",
        "train2017/a=Ta|train2017/b=Tb|val2017/a=Va|unlabeled2017=-",
        "Training Set/a=Ta|Training Set/b=Tb|Validation Set/b=Vb|TestImages/a=Xa",
        "train/train/a=Ta|train/train/b=Tb|test/a=Xa|test/b=Xb",
        "train/images/a=Ta|train/images/b=Tb|public_test/a=Xa|public_test/b=Xb",
        "carstrain/a=Ta|carstrain/b=Tb|carstest/a=Xa",
        "Trainingsdaten/a=Ta|Trainingsdaten/b=Tb|Testdaten/a=Xa",
        "train_val/a=Ta|train_val/b=Tb|holdout/a=Xa",
        "a/a_train=Ta|a/a_test=Xa|b/b_train=Tb|b/b_test=Xb",
        "a/Training=Ta|a/Testing=Xa|b/Training=Tb",
        "audi_train=Taudi|audi_test=Xaudi|bmw_train=Tbmw|bmw_test=Xbmw",
        "val/a=Va|val/b=Vb|test/a=Xa|test/b=Xb",
        "train/train=Ttrain|train/bus=Tbus|test/train=Xtrain|test/bus=Xbus",
        "train=-train|bus=-bus|test_drive=-test_drive",
        "train=-train|test_drive=-test_drive",
        "train/front=-train|train/rear=-train|test_drive/front=-test_drive|bus/front=-bus|bus/rear=-bus",
        "Trainer=-Trainer|Testarossa=-Testarossa|Valiant=-Valiant",
        "train/a=Ta|train/b=Tb|test/unknown=X",
        "train/a=Ta|train/b=Tb|test/test=X|val/a=Va",
        "train/0=T0|train/1=T1|test/0=X",
        "train/a=Ta|train/unknown=Tunknown|test/a=Xa|test/unknown=Xunknown",
        "train/a=Ta|train/b=Tb|test/batch_1=X|test/batch_2=X",
        "a=-a|b=-b|no_label=-|_Unsorted/x=-|unlabelled_images=-",
        "a=-a|unknown=-unknown|other=-other|no_entry=-no_entry",
        "labeled/a=-a|labeled/b=-b|unlabeled=-",
        "a/unsorted=-a|a/front=-a|b/front=-b",
        "batch_a/a=-a|batch_a/b=-b|batch_b/a=-a",
        "shard-0001/a=-a|shard-0002/b=-b",
        "cars_part1/train/a=Ta|cars_part1/test/b=Xb|cars_part2/train/b=Tb",
        "2024-03-01/a=-a|2024-03-02/b=-b",
        "2024/03/01/a=-a|2024/04/02/b=-b|2023/12/02/b=-b",
        "2019=-2019|2020=-2020",
        "class_1=-class_1|class_2=-class_2|Partner=-Partner",
        "a=-a|b=-b|Cars Dataset/a=-a|Cars Dataset/b=-b",
        "a=-a|b=-b|c=-c|cars/cars/a=-a|cars/cars/b=-b",
        "a=-a|b=-b|test/a=Xa|test/b=Xb",
        "train/a=Ta|train/b=Tb|test/a=Xa|cars/train/a=Ta|cars/test/b=Xb",
        "1/7=-1|2/8=-2|3/1=-3|3/2=-3",
        "a=-a|b=-b|runs/classify/train=-|wandb/run-1/files/media=-",
        "cars/train/a=Ta|cars/train/b=Tb|cars/val/a=Va|runs/train/exp2=-",
        "runs=-runs|walks=-walks",
        "data/train/a=Ta|data/train/b=Tb|data/val/a=Va|test/a=Xa|test/b=Xb",
        "old/cars/train/a=Ta|old/cars/train/b=Tb|new/test/a=Xa|new/test/b=Xb",
        "DATA/0=T0|DATA/1=T1|TEST=X",
        "images/a=Ta|images/b=Tb|val/a=Va|test/b=Xb",
        "a/train/x=Ta|a/test/y=Xa|b/train/z=Tb|b/test/w=Xb",
        "batch_1/train/a/x=Ta|batch_1/test/a/x=Xa|batch_2/train/b/y=Tb|batch_2/test/b/y=Xb",
        "n02701002=-n02701002|n02814533=-n02814533",
        "train/n02701002/images=Tn02701002|train/n02814533/images=Tn02814533|val/images=V",
        "2010-2014=-2010-2014|2015-2019=-2015-2019",
        "0-5000=-0-5000|5000-10000=-5000-10000|10001-19999=-10001-19999",
        "car_1=-car_1|car_2=-car_2|no_car=-no_car",
        "Part A=-Part A|Part B=-Part B|Whole=-Whole",
        "part1/a=-a|part2/b=-b|extra/a=-a",
        "batch_1=-data|batch_2=-data|extra=-data",
        "train/21093=T21093|train/21099=T21099|test/21093=X21093|test/21099=X21099",
        "train/21093=Tdata|train/21099=Tdata|test/21100=Xdata",
        "train/video_1=Tdata|train/video_2=Tdata|test/video_1=Xdata|test/video_2=Xdata",
    ],
)
def test_layouts(layout):
    expected = dict(entry.split("=") for entry in layout.split("|"))
    roles = roles_of(expected)
    assert [(folder.split, folder.class_name) for folder in roles.folders] == [
        (SPLITS[role[0]], role[1:] or None) for role in expected.values()
    ]
    assert roles.ambiguity is None


def test_random_layouts_give_the_true_classes_and_splits():
    pairs = [("train", "test"), ("cars_train", "cars_test"), ("Training Set", "Test Set"), ("train2017", "test2017")]
    for seed in range(300):
        draw = random.Random(seed)
        classes = draw.sample(["bus", "car", "train", "test_drive", "unknown", "07", "Land Rover"], draw.randint(2, 5))
        outer = draw.choice([[""], ["data/"], ["batch_1/", "batch_2/"], ["2024-01-05/", "2024-02-11/"]])
        wrapper = draw.choice(["", "images/", "{}/"])
        truth = {
            f"{top}{name}/{wrapper.format(name)}{kind}": (split, kind)
            for split, name in zip(("train", "test"), draw.choice(pairs), strict=True)
            for top in outer
            for kind in classes
        }
        assert [(folder.split, folder.class_name) for folder in roles_of(truth).folders] == list(truth.values()), truth


def test_batches_are_not_groups_but_days_are():
    assert not any(folder.groups for folder in roles_of([f"part{n}/{kind}" for n in range(4) for kind in "ab"]).folders)
    assert roles_of([f"2024-01-0{n}/{kind}" for n in range(1, 4) for kind in "ab"]).folders[0].groups == ["2024-01-01"]


@pytest.mark.parametrize("names", [("train", "test", "bus", "car"), ("train/a", "train/b", "samples")])
def test_two_readings_stop_training_but_not_listing(names, tmp_path):
    class_folders(tmp_path, names)
    assert (listed(tmp_path).files["status"] == "used").all()
    with pytest.raises(DatasetError, match="may be a split, or classes like"):
        dataset_of(tmp_path)
    assert dataset_of(tmp_path, label="folder").classes == sorted({name.split("/")[0] for name in names})


def test_masks_beside_images_are_not_silently_a_class():
    assert "may be classes" in roles_of(["images", "masks"]).ambiguity
    assert roles_of(["images", "masks"], ids_are_classes=True).ambiguity is None


def test_an_unlabelled_test_folder_leaves_the_test_split_to_the_labelled_photos(tmp_path):
    put(class_folders(tmp_path, ("cars_train/a", "cars_train/b", "cars_train/no_label")), "cars_test/dummy/1.png")
    dataset = dataset_of(tmp_path)
    assert dataset.classes == ["a", "b"] and set(dataset.photos("test").collect()["label"]) == {"a", "b"}
    notes = " ".join(dataset.notes)
    assert "cars_train/ (train)" in notes and "cars_test/ has no class" in notes and "no_label/ are read as" in notes


def test_classes_above_and_below_the_splits_stop_training_until_one_is_chosen(tmp_path):
    names = [f"{view}/{split}/{make}" for view in ("front", "rear") for split in ("train", "test") for make in "ab"]
    class_folders(tmp_path, names, each=4)
    with pytest.raises(DatasetError, match="may be front/, rear/, or a/, b/ inside their splits"):
        dataset_of(tmp_path)
    assert dataset_of(tmp_path, label="folder").classes == ["front", "rear"]
    dataset = dataset_of(tmp_path, pattern="{label}/*")
    assert (
        dataset.classes == ["a", "b"]
        and len(dataset.photos("test").collect()) == 16
        and len(dataset.photos("validation").collect())
    )


def test_class_numbers_match_across_splits_whatever_their_padding(tmp_path):
    dataset = dataset_of(class_folders(tmp_path, ("train/00000", "train/00001", "test/0", "test/1")))
    assert dataset.classes == ["00000", "00001"] == sorted(set(dataset.photos("test").collect()["label"]))
    assert len(dataset.photos("validation").collect()), "The class folders must not be taken for groups."


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (("train/a", "train/b", "test/c", "test/d"), r"test split \(c, d\) aren't among the training classes \(a, b"),
        (("val/a", "val/b", "test/a", "test/b"), "No photo is labelled for training.* test or validation split"),
        (("training/image_2", "testing/image_2"), "are a split, with no class folders inside"),
    ],
)
def test_a_split_that_cannot_be_used_is_refused_with_the_cause(names, cause, tmp_path):
    with pytest.raises(DatasetError, match=cause):
        dataset_of(class_folders(tmp_path, names, each=4))


@pytest.mark.parametrize(
    "name", ["{make}.{n}", "{make}_{n}", "{make}-{n}", "{make} ({n})", "{make}_{n}_x", "{n}_{make}"]
)
def test_the_pattern_that_is_suggested_for_labels_in_file_names_works(name, tmp_path):
    photos = [f"train/{name.format(make=make, n=n)}.png" for n, make in enumerate(["Audi", "Kia"] * 5)]
    put(tmp_path, "test/1.png", *photos)
    with pytest.raises(DatasetError, match=r"hold the classes \(Audi, Kia\)") as refusal:
        dataset_of(tmp_path)
    dataset = dataset_of(tmp_path, pattern=re.search("--pattern '(.*)'", str(refusal.value))[1])
    assert dataset.classes == ["Audi", "Kia"]
    assert "split afresh" in dataset.notes[-1] and "is kept" not in " ".join(dataset.notes)


def test_each_photo_follows_its_own_manifest(tmp_path):
    put(tmp_path, "one/x/1.png", "two/x/1.png", "other/y/1.png")
    write_manifest(tmp_path / "one", {"a/b": "x"}, 0, ["x/1.png"], {"1.png": "first"})
    write_manifest(tmp_path / "two", {"c/d": "x"}, 0, [], {"1.png": "second"})
    photos = listed(tmp_path).files.filter(status="used").sort("path")
    assert photos.select("class_folder", "field:group_id", "field:label_source").rows() == [
        ("a/b", "first", "model"),
        ("other", None, None),
        ("c/d", "second", None),
    ]

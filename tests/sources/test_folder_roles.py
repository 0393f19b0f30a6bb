import random

import pytest

from curbside.errors import DatasetError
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
    ],
)
def test_layouts(layout):
    expected = dict(entry.split("=") for entry in layout.split("|"))
    roles = roles_of(expected)
    assert [(folder.split, folder.class_name) for folder in roles.folders] == [
        (SPLITS[role[0]], role[1:] or None) for role in expected.values()
    ]
    assert roles.doubt is None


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
    assert "may be classes" in roles_of(["images", "masks"]).doubt
    assert roles_of(["images", "masks"], ids_are_classes=True).doubt is None


def test_an_unlabelled_test_folder_leaves_the_test_split_to_the_labelled_photos(tmp_path):
    put(class_folders(tmp_path, ("cars_train/a", "cars_train/b", "cars_train/no_label")), "cars_test/dummy/1.png")
    dataset = dataset_of(tmp_path)
    assert dataset.classes == ["a", "b"] and set(dataset.photos("test")["label"]) == {"a", "b"}
    notes = " ".join(dataset.notes)
    assert "cars_train/ (train)" in notes and "cars_test/ has no class" in notes and "no_label/ are read as" in notes

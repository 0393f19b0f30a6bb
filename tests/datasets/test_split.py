import shutil

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curbside.datasets import split
from curbside.datasets.allocation import UNASSIGNED, allocate
from curbside.errors import DatasetError
from curbside.evaluation.findings import data_findings
from curbside.settings import Settings

from pictures import class_folders, column, dataset_of, picture, put


def make_photo_table(rows, **columns):
    table = pl.DataFrame(rows, schema=["split_unit", "label"], orient="row").with_row_index("duplicate_id")
    blank = pl.lit(None, pl.String)
    defaults = {
        "status": pl.lit("used"),
        "reason": blank,
        "given_split": blank,
        "placed": blank,
        "from_test_source": False,
    }
    return table.with_columns(
        content=pl.col("duplicate_id").cast(str), path="duplicate_id", original_id="duplicate_id", **defaults | columns
    )


def split_sizes(dataset):
    return dict(dataset.photos().collect()["split"].value_counts().iter_rows())


@given(st.lists(st.tuples(st.integers(0, 25), st.sampled_from("abcd")), min_size=1, max_size=120), st.integers(0, 9))
def test_no_unit_is_divided_and_every_class_is_learned(rows, seed):
    photos = split.split_photos(make_photo_table(rows), Settings(seed=seed))
    assert photos["split"].null_count() == 0
    assert photos.group_by("split_unit").agg(pl.col("split").n_unique())["split"].max() == 1
    assert set(photos.filter(split="train")["label"]) == set(photos["label"])


@given(st.lists(st.lists(st.integers(1, 30), min_size=1, max_size=9), min_size=1, max_size=4))
def test_a_class_with_three_groups_is_in_every_split(classes):
    rows = [
        (100 * c + g, str(c)) for c, sizes in enumerate(classes) for g, size in enumerate(sizes) for _ in range(size)
    ]
    photos = split.split_photos(make_photo_table(rows), Settings())
    for c, sizes in enumerate(classes):
        assert set(photos.filter(label=str(c))["split"]) == (
            {"train", "test", "validation"} if len(sizes) >= 3 else {"train"}
        )


@pytest.mark.parametrize("stratify", [["light"], ["light", "Light"]])
def test_shares_hold_in_every_stratum(stratify):
    table = make_photo_table(
        [(n, "ab"[n % 2]) for n in range(400)], **{"field:light": (pl.col("split_unit") < 40).cast(str)}
    )
    photos = split.split_photos(table, Settings(stratify=stratify))
    assert photos.filter(split="test").group_by("label", "field:light").len()["len"].sort().to_list() == [4, 4, 36, 36]
    assert len(photos.filter(split="validation")) == 40


def test_the_seed_decides_the_split(tmp_path):
    class_folders(tmp_path)
    splits = [column(dataset_of(tmp_path, seed=seed).files.collect(), "split", tmp_path) for seed in (1, 1, 2)]
    assert splits[0] == splits[1] != splits[2]


def test_the_check_catches_a_leak():
    with pytest.raises(DatasetError, match="leaks"):
        split.check_split(make_photo_table([(1, "a"), (1, "a")], split=pl.Series(["train", "test"])))


def test_later_photos_move_no_earlier_one(tmp_path):
    before = dataset_of(class_folders(tmp_path))
    put(tmp_path, *(f"{c}/new{n}.png" for c in "ab" for n in range(30)), first_seed=100)
    after = dataset_of(tmp_path, placed=before, seed=5)
    assert (
        column(before.files.collect(), "split", tmp_path).items()
        <= column(after.files.collect(), "split", tmp_path).items()
    )
    assert split_sizes(after) == {"train": 70, "test": 20, "validation": 10}


def test_a_new_link_between_splits_excludes_the_training_split(tmp_path):
    before = dataset_of(put(tmp_path, *(f"{c}/{c}{g}/{n}.png" for c in "ab" for g in range(8) for n in range(2))))
    trained, tested = (
        before.photos(split_name).collect().filter(label="a")["path"][0] for split_name in ("train", "test")
    )
    shutil.copy(tested, trained.replace("0.png", "again.png"))
    after = dataset_of(tmp_path, placed=before)
    assert after.files.collect().filter(path=trained)["reason"].item() == split.GROUPED_WITH_HELD_OUT
    assert after.files.collect().filter(path=tested)["split"].item() == "test"


def test_training_duplicates_of_test_photos_are_dropped(tmp_path):
    train, test = class_folders(tmp_path / "1"), class_folders(tmp_path / "2", each=3, first_seed=100)
    picture(100).resize((192, 128)).save(train / "a/leak.jpg")
    dataset = dataset_of(train, test)
    assert split_sizes(dataset) == {"train": 36, "validation": 4, "test": 6}
    assert column(dataset.files.collect().filter(status="skipped"), "reason", train) == {
        "a/leak.jpg": split.DUPLICATE_OF_HELD_OUT
    }


def test_a_test_set_that_is_the_training_set_is_split_once(tmp_path):
    train = class_folders(tmp_path / "1")
    for test in (train, shutil.copytree(train, tmp_path / "2")):
        dataset = dataset_of(train, test)
        assert (
            split_sizes(dataset) == {"train": 28, "test": 8, "validation": 4}
            and "same as the training set" in dataset.notes[-1]
        )


def test_the_users_split_is_kept_and_its_leaks_are_reported(tmp_path):
    names = [
        f"{split_name}/{c}/{c}{g}/{split_name}.png"
        for split_name, cars in (("train", range(8)), ("val", (8,)), ("test", (7, 9)))
        for c in "ab"
        for g in cars
    ]
    dataset = dataset_of(put(tmp_path, *names))
    assert column(dataset.files.collect(), "split", tmp_path) == {
        name: name.split("/")[0].replace("val", "validation") for name in names
    }
    assert "2 groups are in more than one split" in next(data_findings(dataset, Settings())).text


def test_a_split_that_the_user_lacks_comes_from_training(tmp_path):
    class_folders(tmp_path / "train")
    class_folders(tmp_path / "test", each=2, first_seed=100)
    assert split_sizes(dataset_of(tmp_path)) == {"train": 36, "validation": 4, "test": 4}


def test_too_few_groups_is_an_error_that_says_what_to_do(tmp_path):
    with pytest.raises(DatasetError, match="--folds"):
        dataset_of(class_folders(tmp_path, each=2))


def test_folds_keep_groups_together_and_share_out_classes(tmp_path):
    dataset = dataset_of(
        put(tmp_path, *(f"{c}/{c}{g}/{n}.png" for c in "ab" for g in range(8) for n in range(2))), folds=4
    )
    assert dataset.photos().collect().group_by("fold", "label").len()["len"].to_list() == [4] * 8
    one_round = split.fold_split(dataset.photos().collect(), "2", Settings())
    assert len(one_round) == 32 and one_round.group_by("split_unit").agg(pl.col("split").n_unique())["split"].max() == 1


def test_gtsrbs_own_leak_is_found(real_data):
    dataset = dataset_of(real_data / "gtsrb/train.csv", real_data / "gtsrb/test.csv", label="sign", group="track")
    dropped = dataset.files.collect().filter(status="skipped")
    assert len(dropped.filter(pl.col("field:track") == "00014_00023", reason=split.DUPLICATE_OF_HELD_OUT)) >= 8
    assert dropped["field:track"].n_unique() < 0.005 * dataset.files.collect()["field:track"].n_unique()
    tracks = dataset.photos().group_by("duplicate_id").agg(pl.col("field:track").drop_nulls().unique().sort()).collect()
    # These two tracks show one sign, filmed from a car that is standing still. No other tracks are duplicates.
    assert [names for names in tracks["field:track"].to_list() if len(names) > 1] == [["00009_00039", "00009_00040"]]


def test_very_many_units_are_still_divided_exactly_and_rare_classes_reach_every_split():
    classes = np.repeat([0, 1, 2], [120_000, 2000, 3])
    units, fixed = np.arange(len(classes)), np.where(np.arange(len(classes)) < 50, 1, UNASSIGNED)
    splits = allocate(units, classes, fixed, [70, 20, 10], 0, classes)
    counts = np.array([np.bincount(splits[classes == index]) for index in range(3)])
    assert np.abs(counts[:2] - np.outer([120_000, 2000], [0.7, 0.2, 0.1])).max() <= 1
    assert counts[2].tolist() == [1, 1, 1] and (splits[:50] == 1).all()

import polars as pl
import pytest

from curbside.datasets.groups import PLACEHOLDER

from pictures import class_folders, dataset_of, picture, put


def leaks(dataset, key):
    return dataset.photos().collect().group_by(key=key).agg(pl.col("split").n_unique())["split"].max() > 1


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("{c}/{c}car{g}/{n}.png", "subfolders"),
        ("{c}/{c}car{g}_{n}.png", "file names"),
        ("{c}/{c}car{g}/{view}/{n}.png", "subfolders"),
        ("{c}/{view}/{c}car{g}_{n}.png", "file names"),
    ],
)
def test_groups_are_inferred_from_paths(name, source, tmp_path):
    dataset = dataset_of(
        put(
            tmp_path,
            *(
                name.format(c=c, g=g, n=n, view=("front", "rear-left")[n % 2])
                for c in "ab"
                for g in range(8)
                for n in range(4)
            ),
        )
    )
    assert dataset.grouping.startswith(source)
    assert not leaks(dataset, pl.col("path").str.extract(r"(.car\d)"))


def test_a_plain_counter_is_no_group(tmp_path):
    dataset = dataset_of(
        put(tmp_path, *(f"{c}/{('IMG', 'DSC', 'photo')[n % 3]}_{n:04}.png" for c in "ab" for n in range(20)))
    )
    assert dataset.photos().collect()["split_unit"].n_unique() == 40


def test_listing_columns_are_groups_but_driven_wheels_are_not(tmp_path):
    put(tmp_path, *(f"{n}.png" for n in range(48)))
    table = pl.DataFrame(
        [
            {
                "path": str(tmp_path / f"{n}.png"),
                "label": n // 24,
                "Listing ID": n // 3,
                "drive": ["FWD", "RWD", "AWD"][n % 3],
            }
            for n in range(48)
        ]
    )
    assert dataset_of(table).photos().collect()["split_unit"].n_unique() == 16
    assert dataset_of(table.drop("Listing ID")).photos().collect()["split_unit"].n_unique() == 48
    assert dataset_of(table, group="none").photos().collect()["split_unit"].n_unique() == 48


def test_listing_folders_are_groups_when_the_label_is_a_field(tmp_path):
    put(tmp_path, *(names := [f"car {g}/{n}x.png" for g in "abcdefghijkl" for n in range(4)]))
    table = pl.DataFrame({"path": [str(tmp_path / name) for name in names], "view": ["front", "rear"] * 24})
    assert dataset_of(table, label="view").photos().collect()["split_unit"].n_unique() == 12


def test_frames_of_one_scene_are_grouped_by_looks(tmp_path):
    for scene in range(16):
        (tmp_path / "ab"[scene % 2]).mkdir(exist_ok=True)
        for step in range(4):
            frame = picture(scene, (400, 300)).crop((3 * step, 0, 380 + 3 * step, 300))
            frame.save(tmp_path / "ab"[scene % 2] / f"{step}{scene:02}x.jpg")
    assert not leaks(dataset_of(tmp_path), pl.col("path").str.slice(-7))


def test_a_placeholder_does_not_chain_listings(tmp_path):
    put(tmp_path, *(f"{c}/{c}{g}/1.png" for c in "ab" for g in range(8)))
    for listing in tmp_path.glob("*/*"):
        picture(999).save(listing / "soon.png")
    dataset = dataset_of(tmp_path)
    assert (
        len(dataset.files.collect().filter(reason=PLACEHOLDER)) == 16
        and dataset.photos().collect()["split_unit"].n_unique() == 16
    )


def test_many_duplicates_of_one_photo_are_no_placeholder(tmp_path):
    class_folders(tmp_path)
    for n in range(6):
        picture(0).save(tmp_path / f"a/copy {'x' * n}.png")
    assert len(dataset_of(tmp_path).photos().collect()) == 46


@pytest.mark.parametrize(
    ("source", "label", "key"),
    [
        ("listings/labels.csv", "usable", pl.col("field:listing")),
        ("gtsrb/train.csv", "sign", pl.col("field:track")),
        ("gtsrb/train", None, pl.col("path").str.extract(r"(\d+_\d+)_")),
        ("roads/labels.csv", "road", pl.col("field:drive")),
    ],
)
def test_real_sets_leak_no_group_without_the_flag(source, label, key, real_data):
    assert not leaks(dataset_of(real_data / source, label=label), key)

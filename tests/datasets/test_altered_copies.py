"""Versions of one photo, known by their content or by Roboflow's names, never end up in two splits."""

import hashlib

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from curbside.datasets import groups, split
from curbside.datasets.grouping import Grouping
from curbside.errors import DatasetError
from curbside.images.near_duplicates import matches_known_hashes, perceptual_hashes
from curbside.images.signature import inspect_shard, stack_signatures
from curbside.settings import Settings
from curbside.sources.duplicates import with_duplicate_ids

from pictures import class_folders, column, dataset_of, put

SIZE = (240, 160)
BICUBIC = Image.Resampling.BICUBIC
ALTERATIONS = {
    "cropped": lambda image: image.crop((24, 0, 230, 144)),
    "zoomed": lambda image: image.crop((24, 16, 216, 144)),
    "rotated": lambda image: image.rotate(10, BICUBIC),
    "expanded": lambda image: image.rotate(-8, BICUBIC, expand=True, fillcolor="white"),
    "darkened": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
    "grey": ImageOps.grayscale,
    "augmented": lambda image: ImageOps.mirror(image).resize((200, 200)).crop((10, 5, 190, 185)).rotate(5, BICUBIC),
}


def scene(seed):
    """Overlapping discs of many sizes, which have edges at every scale as a photo does."""
    random, image = np.random.default_rng(seed), Image.new("RGB", SIZE, "grey")
    for radius in np.geomspace(70, 4, 60):
        ImageDraw.Draw(image).circle(tuple(random.uniform(0, SIZE)), radius, tuple(random.integers(0, 256, 3).tolist()))
    return image


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def roboflow_name(source, version=0):
    return f"{source}_jpg.rf.{hashlib.md5(f'{source}{version}'.encode()).hexdigest()}.jpg"


def exclusion_reasons(dataset, folder):
    return column(dataset.files.collect().filter(status="skipped"), "reason", folder)


@pytest.mark.parametrize("kind", ALTERATIONS)
def test_altered_copies_share_a_unit_and_other_photos_do_not(tmp_path, kind):
    for seed in range(12):
        save(scene(seed), tmp_path / "ab"[seed % 2] / f"{seed}.jpg")
        save(ALTERATIONS[kind](scene(seed)), tmp_path / "ab"[seed % 2] / f"{seed}copy.jpg")
    photos = dataset_of(tmp_path, group="none").photos().collect()
    seeds = photos.group_by("split_unit", "split").agg(pl.col("path").str.extract(r"(\d+)(copy)?\.jpg$").n_unique())
    assert seeds["path"].to_list() == [1] * 12
    assert photos["duplicate_id"].n_unique() == 24


def test_two_cars_on_one_backdrop_are_not_versions_of_one_photo(tmp_path):
    for seed in range(16):
        studio = scene(99)
        studio.paste(scene(seed).resize((70, 40)), (85, 70))
        save(studio, tmp_path / "ab"[seed % 2] / f"{seed}.jpg")
    assert dataset_of(tmp_path, group="none").photos().collect()["split_unit"].n_unique() == 16


def test_versions_under_three_labels_are_no_placeholder(tmp_path):
    class_folders(tmp_path, "abc", each=6)
    for label, kind in zip("abc", ALTERATIONS, strict=False):
        save(ALTERATIONS[kind](scene(0)), tmp_path / label / "version.jpg")
    dataset = dataset_of(tmp_path)
    assert len(dataset.photos().collect()) == 21 and dataset.photos().collect()["split_unit"].n_unique() == 19


def test_an_altered_copy_in_the_group_of_a_test_photo_is_excluded_of_the_users_split(tmp_path):
    put(
        tmp_path,
        *(f"{split_name}/{c}/{c}{car}/0.png" for split_name in ("train", "test") for c in "ab" for car in range(5)),
    )
    save(scene(0), tmp_path / "test/a/a0/1.jpg")
    save(ALTERATIONS["rotated"](scene(0)), tmp_path / "train/a/a0/1.jpg")
    assert exclusion_reasons(dataset_of(tmp_path), tmp_path) == {"train/a/a0/1.jpg": split.DUPLICATE_OF_HELD_OUT}


def test_a_banner_in_every_listing_chains_no_giant_unit_and_does_not_leak(tmp_path):
    put(tmp_path, *(f"{c}/{c}{car}/{n}.png" for c in "ab" for car in range(10) for n in range(5)))
    for number, folder in enumerate(sorted(tmp_path.glob("*/*"))):
        save(scene(0).crop((number, 0, 240, 160 - number // 2)).rotate(number % 5, BICUBIC), folder / "banner.jpg")
    dataset = dataset_of(tmp_path)
    assert dataset.files.collect()["split_unit"].value_counts()["count"].max() <= 24
    assert len(dataset.photos().collect().filter(pl.col("path").str.ends_with(".png"))) == 100
    assert dataset.photos().collect().filter(pl.col("path").str.ends_with("banner.jpg"))[
        "split"
    ].unique().to_list() == ["test"]


def test_no_fold_learns_from_a_version_of_its_test_photo(tmp_path):
    photos = dataset_of(class_folders(tmp_path), folds=2).photos().collect()
    tested, other = (photos.filter(fold=fold).row(0, named=True) for fold in "12")
    photos = photos.with_columns(pl.col("original_id").replace(other["original_id"], tested["original_id"]))
    assert set(photos["path"]) - set(split.fold_split(photos, "1", Settings())["path"]) == {other["path"]}


def test_the_check_catches_versions_in_two_splits(tmp_path):
    with pytest.raises(DatasetError, match="leaks"):
        split.check_split(dataset_of(class_folders(tmp_path)).photos().collect().with_columns(original_id=0))


def test_grouping_again_changes_nothing_even_if_a_file_is_gone(tmp_path):
    class_folders(tmp_path)
    save(scene(0), tmp_path / "a/scene.jpg")
    save(ALTERATIONS["grey"](scene(0)), tmp_path / "a/grey.jpg")
    photos, grouping = dataset_of(tmp_path, group="none").photos().collect(), Grouping("", frames=False)
    assert groups.with_split_units(with_duplicate_ids(photos), grouping).select(photos.columns).equals(photos)
    (tmp_path / "a/grey.jpg").unlink()
    assert groups.with_split_units(photos, grouping)["split_unit"].n_unique() == photos["split_unit"].n_unique() + 1


def test_a_models_hashes_recognise_altered_copies_and_no_other_photos(tmp_path):
    def hash_images(images):
        for number, image in enumerate(images):
            image.save(tmp_path / f"{number}.jpg")
        return perceptual_hashes(
            stack_signatures(
                [row[3] for row in inspect_shard([str(tmp_path / f"{n}.jpg") for n in range(len(images))])]
            )
        )

    known = hash_images([scene(seed) for seed in range(20)])
    photos = hash_images([scene(seed).crop((8, 3, 234, 155)).rotate(3, BICUBIC) for seed in range(10, 30)])
    assert matches_known_hashes(photos, known).tolist() == [True] * 10 + [False] * 10
    hashes_of_first_release = {name: known[name].copy() for name in ("outline", "signs")}
    assert (
        matches_known_hashes(known, hashes_of_first_release).all()
        and not matches_known_hashes(photos, hashes_of_first_release)[10:].any()
    )


@pytest.mark.parametrize("group", [None, "none"])
def test_roboflows_versions_share_a_split(tmp_path, group):
    put(
        tmp_path, *(f"{c}/{roboflow_name(f'{c}{n}', version)}" for c in "ab" for n in range(10) for version in range(3))
    )
    dataset = dataset_of(tmp_path, group=group)
    split_counts = (
        dataset.photos().collect().group_by(pl.col("path").str.replace(r"\.rf\..*", "")).agg(pl.col("split").n_unique())
    )
    assert split_counts["split"].to_list() == [1] * 20 and len(dataset.photos().collect()) == 60
    assert "Roboflow" in dataset.grouping


def test_roboflows_versions_join_the_groups_of_a_field(tmp_path):
    names = [roboflow_name(f"car{n // 2}", n) for n in range(40)]
    put(tmp_path, *names)
    table = pl.DataFrame({"path": names, "label": list("aabb") * 10, "listing": [f"x{n}" for n in range(40)]})
    table.write_csv(tmp_path / "table.csv")
    assert dataset_of(tmp_path / "table.csv", group="listing").photos().collect()["split_unit"].n_unique() == 20


@pytest.mark.parametrize("separate_test", [False, True])
def test_training_versions_of_held_out_photos_are_excluded(tmp_path, separate_test):
    leaks = [f"train/a/{roboflow_name('a0', version)}" for version in (1, 2)]
    fair = [f"train/{c}/{roboflow_name(f'{c}{n}')}" for c in "ab" for n in range(2, 10)]
    put(tmp_path, *leaks, *fair, *(f"test/{c}/{roboflow_name(f'{c}{n}')}" for c in "ab" for n in range(2)))
    dataset = dataset_of(tmp_path / "train", tmp_path / "test") if separate_test else dataset_of(tmp_path)
    assert exclusion_reasons(dataset, tmp_path) == dict.fromkeys(leaks, split.DUPLICATE_OF_HELD_OUT)
    assert len(dataset.photos("test").collect()) == 4


def test_counters_that_each_class_reuses_link_photos_only_within_a_class(tmp_path):
    tested = {"a": (0, 1), "b": (2, 3), "c": (4, 5)}
    names = [f"{'test' if n in tested[c] else 'train'}/{c}/{roboflow_name(n, c)}" for c in "abc" for n in range(8)]
    dataset = dataset_of(put(tmp_path, *names, leak := f"train/a/{roboflow_name(0, 'again')}"))
    assert exclusion_reasons(dataset, tmp_path) == {leak: split.DUPLICATE_OF_HELD_OUT}
    assert "different photos seem to share 8 names" in dataset.grouping


def test_a_name_that_a_whole_class_has_links_nothing(tmp_path):
    names = [f"{c}/{roboflow_name(name, n)}" for c, name in (("a", "image"), ("b", "download")) for n in range(15)]
    dataset = dataset_of(put(tmp_path, *names))
    assert dataset.photos().collect()["split_unit"].n_unique() == 30 and "seem to share 2 names" in dataset.grouping


def test_a_distinctive_name_links_versions_whatever_their_labels(tmp_path):
    class_folders(tmp_path)
    put(tmp_path, *(f"{c}/{roboflow_name('20240117_153012', c)}" for c in "ab"), first_seed=100)
    assert dataset_of(tmp_path, group="none").photos().collect()["split_unit"].n_unique() == 41


def test_tracks_are_read_from_the_names_that_an_export_has_kept(tmp_path):
    put(tmp_path, *(f"{c}/{roboflow_name(f'{c}{track}_{n}')}" for c in "ab" for track in range(6) for n in range(3)))
    assert dataset_of(tmp_path).photos().collect()["group"].n_unique() == 12

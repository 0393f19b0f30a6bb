"""The searches for copies give the same answers in batches, in any order of the files, and from the cache."""

import os
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from PIL import ImageOps

from curbside.datasets import groups
from curbside.datasets.grouping import Grouping
from curbside.images import altered_copies, near_duplicates
from curbside.images.signature import stack_signatures
from curbside.out_of_core.batches import iter_batches, spill
from curbside.progress import SILENT, Progress
from curbside.sources import duplicates
from curbside.sources.duplicates import hash_photos, with_duplicate_ids
from curbside.sources.scan import scan_photos
from curbside.sources.search_cache import SearchCache

from pictures import listed, picture

IDS = ["duplicate_id", "group", "original_id", "split_unit"]
BY_LISTING = Grouping("", (pl.col("path").str.extract(r"listing(\d+)-"),))


@pytest.fixture
def files(tmp_path):
    """Listing N+10 has a re-saved, a grey and a cropped copy from listings 0, 1 and 2. Two videos have no listing."""
    (folder := tmp_path / "photos").mkdir()
    for seed in range(16):
        picture(seed, (120, 80)).save(folder / f"listing{seed // 2}-{seed}.jpg")
    picture(0, (120, 80)).save(folder / "listing10-0.jpg", quality=90)
    ImageOps.grayscale(picture(2, (120, 80))).save(folder / "listing11-0.jpg")
    picture(4, (120, 80)).crop((6, 4, 116, 78)).save(folder / "listing12-0.jpg")
    for frame in range(12):
        picture(50 + frame // 6, (400, 300)).crop((2 * frame, 0, 360 + 2 * frame, 300)).save(folder / f"{frame}.png")
    (folder / "listing3-broken.jpg").write_text("not a photo")
    scanned = scan_photos(listed(folder).files, None, SILENT).lazy().collect()
    return scanned.with_columns(label=pl.lit("any"), from_test_source=False)


def with_ids(files, cache=None, grouping=BY_LISTING):
    return groups.with_split_units(with_duplicate_ids(files, cache), grouping, cache).lazy().collect()


def partition(photos, column):
    return {frozenset(paths) for paths in photos.group_by(column).agg("path")["path"]}


def sketch_table(signatures):
    random = np.random.default_rng(1)
    columns = {
        "signature": [row.tobytes() for row in signatures],
        "content": [random.bytes(16).hex() for _ in signatures],
    }
    return pl.DataFrame(columns).with_columns(status=pl.lit("used"), width=400, height=300)


def test_a_lazy_table_in_small_batches_gets_the_same_ids_and_hashes(files, tmp_path, monkeypatch):
    expected, used = with_ids(files), files.filter(status="used")
    assert expected.drop(IDS).equals(files) and expected.filter(status="failed").select(IDS).rows() == [(None,) * 4]
    assert expected.select(pl.col("group", "split_unit").drop_nulls().n_unique()).row(0) == (13, 10)
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 5)
    assert with_ids(spill(iter_batches(files), tmp_path)).equals(expected)
    hashes = near_duplicates.perceptual_hashes(stack_signatures(used["signature"].to_list()))
    assert all(np.allclose(array, hashes[name], atol=1e-3) for name, array in hash_photos(used.lazy()).items())


def test_the_order_of_the_rows_changes_no_set(files):
    expected, shuffled = with_ids(files), with_ids(files.sample(fraction=1, shuffle=True, seed=0))
    assert all(partition(shuffled, column) == partition(expected, column) for column in IDS)


def test_a_table_with_no_used_rows_gets_null_ids(files):
    assert with_ids(files.filter(status="failed")).select(IDS).rows() == [(None,) * 4]
    assert with_ids(files.clear()).columns == [*files.columns, *IDS]
    assert {len(array) for array in hash_photos(files.clear()).values()} == {0}


def test_unchanged_photos_are_not_searched_again(files, tmp_path, monkeypatch):
    expected = with_ids(files, tmp_path / "cache")
    for module, search in ((duplicates, "find_duplicates"), (groups, "find_scenes"), (groups, "AlteredCopySearch")):
        monkeypatch.setattr(module, search, None)
    assert with_ids(files, tmp_path / "cache").equals(expected)


@pytest.mark.parametrize("kept_bytes", [0, 40, -1])
def test_a_cached_search_that_was_cut_short_is_run_again(files, tmp_path, kept_bytes):
    expected = with_duplicate_ids(files, tmp_path / "cache")
    (entry,) = (tmp_path / "cache/copies").iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:kept_bytes])
    assert with_duplicate_ids(files, tmp_path / "cache").equals(expected) and entry.read_bytes() == whole


def test_the_cache_follows_the_photos_and_their_groups(files, tmp_path):
    one_group = Grouping("", (pl.col("label"),))
    for table, grouping in (
        (files, one_group),
        (files, BY_LISTING),
        (files[3:], BY_LISTING),
        (files[::-1], BY_LISTING),
    ):
        assert with_ids(table, tmp_path / "cache", grouping).equals(with_ids(table, None, grouping))


def test_a_search_that_could_not_read_a_file_is_not_cached(files, tmp_path):
    grey = tmp_path / "photos/listing11-0.jpg"
    moved = grey.rename(tmp_path / "moved.jpg")
    units_without_file = with_ids(files, tmp_path / "cache")["split_unit"].n_unique()
    moved.rename(grey)
    assert with_ids(files, tmp_path / "cache")["split_unit"].n_unique() == units_without_file - 1


def test_small_blocks_of_pairs_find_the_same_versions(files, monkeypatch):
    expected = with_ids(files)
    monkeypatch.setattr(altered_copies, "_MIN_BLOCK", 1)
    monkeypatch.setattr(altered_copies, "_ROUNDS_PER_BLOCK", 1)
    assert with_ids(files).equals(expected)


def test_thousands_of_copies_of_a_placeholder_are_one_set(monkeypatch):
    monkeypatch.setattr(near_duplicates, "_SEARCH", replace(near_duplicates._SEARCH, leaf_size=50))
    signatures = np.random.default_rng(0).integers(10, 246, (3000, 288), np.uint8)
    # Each of these four encodings has enough copies to fill their lists of neighbours.
    signatures[1000:] = signatures[0] + np.eye(4, 288, dtype=np.uint8).repeat(500, 0) * 4
    ids = with_duplicate_ids(sketch_table(signatures))["duplicate_id"]
    assert ids.n_unique() == 1000 and (ids[1000:] == ids[0]).all()


def test_a_clustered_search_finds_planted_duplicates_and_reports_its_progress(monkeypatch):
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 1000)
    random, last_reports, progress = np.random.default_rng(0), {}, Progress()
    progress.advance = lambda stage, done, total: last_reports.update({stage: (done, total)})
    signatures = random.integers(10, 246, (5000, 288)) // 2 + random.integers(0, 100, (5000, 1))
    signatures[-1500:] = signatures[:1500] + random.integers(-1, 2, (1500, 288))
    ids = with_duplicate_ids(sketch_table(signatures.astype(np.uint8)), None, progress)["duplicate_id"]
    assert ids.n_unique() == 3500 and ids[:1500].equals(ids[-1500:])
    assert "Finding duplicates" in last_reports and set(last_reports.values()) == {(5000, 5000)}


def test_only_the_newest_search_results_are_kept(tmp_path):
    entries = [SearchCache(tmp_path, "search", np.array([number])) for number in range(35)]
    for number, entry in enumerate(entries):
        before = set(tmp_path.glob("copies/*"))
        entry.store(np.array([number]))
        os.utime((set(tmp_path.glob("copies/*")) - before).pop(), (number, number))
    assert [entry.load() is not None for entry in entries] == [False] * 5 + [True] * 30

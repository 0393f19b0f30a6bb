from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from curbside.errors import DatasetError
from curbside.images.framing import crop_to_square
from curbside.inference import key_index, shard_store
from curbside.inference.feature_cache import FeatureCache, crop_boxes
from curbside.inference.key_index import hash_keys
from curbside.inference.shard_store import ShardStore, write_shard
from curbside.progress import SILENT
from curbside.sources.scan import scan_photos

from pictures import class_folders, listed
from recorded_progress import RecordedProgress


def test_rows_are_computed_once_and_returned_in_the_order_asked(tmp_path):
    photos = scan_photos(listed(class_folders(tmp_path / "photos", each=4)).files, None, SILENT).collect()
    expected = np.stack([crop_to_square(path, 8) for path in photos["path"]])
    FeatureCache(tmp_path).frames(photos[:3], 8)[:]
    for path in photos["path"][:3]:
        (tmp_path / path).unlink()
    order = [5, 0, 7, 0, 2, 5]
    assert (FeatureCache(tmp_path).frames(photos[order], 8)[:] == expected[order]).all()


def test_a_damaged_shard_is_made_again_and_a_vanished_photo_is_named(tmp_path):
    photos = scan_photos(listed(class_folders(tmp_path / "photos", each=2)).files, None, SILENT).collect()
    expected = FeatureCache(tmp_path).frames(photos, 8)[:]
    shard = next(tmp_path.glob("frames-8/*.npy"))
    shard.write_bytes(shard.read_bytes()[:200])
    assert (FeatureCache(tmp_path).frames(photos, 8)[:] == expected).all()
    with pytest.raises(DatasetError, match=r"gone\.png can no longer be read"):
        FeatureCache(tmp_path).frames(photos.with_columns(path=pl.lit("gone.png")), 9)


def test_batches_give_the_same_rows_with_one_total_and_no_photo_computed_twice(tmp_path, monkeypatch):
    photos = scan_photos(listed(class_folders(tmp_path / "photos", each=5)).files, None, SILENT).collect()
    photos = photos.with_columns(crop=pl.Series([[0, 0, 1 - row % 3 / 10, 1.0] for row in range(10)], strict=False))
    expected = FeatureCache(tmp_path / "one").frames(photos, 8, crop_boxes(photos))[:]
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 3)
    FeatureCache(tmp_path).frames(photos[3:7], 8, crop_boxes(photos[3:7]))
    order, progress = [*range(10), 9, 0], RecordedProgress()
    frames = FeatureCache(tmp_path, progress).frames(photos[order].lazy(), 8, crop_boxes)
    assert (frames[:] == expected[order]).all() and (frames[np.array([11, 4])] == expected[[0, 4]]).all()
    assert [call[1:] for call in progress.calls if call[0] == "Resizing"] == [(done, 6) for done in range(1, 7)]


def keys_of(numbers):
    return np.array([f"{number:032x}" for number in numbers], "S32")


def write_numbers(folder, numbers):
    return write_shard(folder, keys_of(numbers), np.array(numbers, np.float32)[:, None].repeat(2, 1))


def test_the_stored_hashes_of_keys_never_change():
    keys = np.array(["0123456789abcdef" * 2, "0123456789abcdef"], "S32")
    assert hash_keys(keys).tolist() == [13712159049042962639, 11575209405191378069]


def test_an_index_follows_the_writes_and_merges_of_another_process(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_store, "_MAX_SMALL_SHARDS", 3)
    monkeypatch.setattr(shard_store, "MAX_SHARD_BYTES", 2000)
    monkeypatch.setattr(shard_store, "_SMALL_SHARD_BYTES", 900)
    monkeypatch.setattr(key_index, "_MAX_RUN_LENGTH", 64)
    reader, other, random = ShardStore(tmp_path), ShardStore(tmp_path), np.random.default_rng(0)
    stored, hashes = np.zeros(300, bool), hash_keys(keys_of(range(300)))
    for _ in range(40):
        numbers, known = random.choice(300, 8, replace=False), random.permutation(np.flatnonzero(stored))
        write_numbers(tmp_path, numbers)
        other.refresh()
        assert reader.read(hashes[known])[:, :1].ravel().tolist() == known.tolist()
        stored[numbers] = True
        reader.refresh()
        assert (reader.contains(hashes) == stored).all()
    assert len(list(tmp_path.glob("*.npy"))) == len(list(tmp_path.glob("*.hashes"))) < 15


def test_a_shard_without_hashes_is_indexed_and_then_opened_without_reading_its_rows(tmp_path, monkeypatch):
    write_numbers(tmp_path, [4, 7]).with_suffix(".hashes").unlink()
    ShardStore(tmp_path).refresh()
    monkeypatch.delattr(shard_store._Shard, "read_all")
    store = ShardStore(tmp_path)
    store.refresh()
    assert store.contains(hash_keys(keys_of([7, 5, 4]))).tolist() == [True, False, True]


def test_a_shard_that_windows_will_not_delete_is_merged_again_without_repeating_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_store, "_MAX_SMALL_SHARDS", 2)
    in_use, unlink = [write_numbers(tmp_path, [number]) for number in range(3)], Path.unlink

    def unlink_unless_in_use(file, **options):
        if file in in_use:
            raise PermissionError(13, "The file is in use", str(file))
        unlink(file, **options)

    monkeypatch.setattr(Path, "unlink", unlink_unless_in_use)
    ShardStore(tmp_path).refresh()
    in_use.clear()
    ShardStore(tmp_path).refresh()
    (shard,) = map(np.load, tmp_path.glob("*.npy"))
    assert sorted(shard["row"][:, 0]) == [0, 1, 2]


def test_stored_outputs_are_found_by_content(tmp_path):
    cache, network = FeatureCache(tmp_path), SimpleNamespace(cache_key="network")
    photos = pl.LazyFrame({"content": ["a", "b", "c"]})
    assert not cache.has_outputs(photos, network).any()
    cache.store_outputs(["c", "a"], np.eye(2), network)
    assert cache.has_outputs(photos, network).tolist() == [True, False, True]

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from curbside.errors import DatasetError
from curbside.images.framing import crop_to_square
from curbside.inference import shard_store
from curbside.inference.feature_cache import FeatureCache
from curbside.progress import SILENT
from curbside.sources.scan import scan_photos

from pictures import class_folders, listed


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


@pytest.fixture
def windows_rules(require, monkeypatch):
    """A file that is memory-mapped can be neither deleted nor replaced."""
    maps, unlink, replace = Path("/proc/self/maps"), Path.unlink, Path.replace
    require(maps.exists(), "Linux")

    def unless_mapped(file):
        if str(file) in maps.read_text():
            raise PermissionError(13, "The file is in use", str(file))
        return file

    monkeypatch.setattr(Path, "unlink", lambda file, **options: unlink(unless_mapped(file), **options))
    monkeypatch.setattr(Path, "replace", lambda file, target: replace(file, unless_mapped(target)))
    monkeypatch.setattr(shard_store, "_MIN_BYTES_TO_MAP", 0)
    monkeypatch.setattr(shard_store, "_MAX_SMALL_SHARDS", 3)


def test_shards_that_are_mapped_elsewhere_are_merged_once_and_deleted_later(windows_rules, tmp_path, monkeypatch):
    network = SimpleNamespace(id="network")
    monkeypatch.setattr(FeatureCache, "_outputs_folder", lambda *_: tmp_path)

    def keep(*numbers):
        for number in numbers:
            FeatureCache(tmp_path).store_outputs([str(number)], np.full((1, 2), number), network)

    def cached():
        shards = FeatureCache(tmp_path).stored_outputs(network)
        return sorted((int(key), int(row[0])) for keys, rows in shards for key, row in zip(keys, rows, strict=True))

    keep(0, 1, 2)
    in_use = list(FeatureCache(tmp_path).stored_outputs(network))
    keep(2, 3, 4)
    assert cached() == cached() == [(number, number) for number in range(5)]
    assert len(list(tmp_path.glob("*.npy"))) == 4 and sorted(int(rows[0, 0]) for _, rows in in_use) == [0, 1, 2]
    del in_use
    assert len(cached()) == 5 and [file.suffix for file in tmp_path.glob("[!.]*")] == [".npy"]

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from curbside.errors import DatasetError
from curbside.features import cache
from curbside.features.cache import frames_of
from curbside.images.framing import frame
from curbside.ingest.scan import scan
from curbside.progress import SILENT

from pictures import class_folders, listed


def test_rows_are_computed_once_and_returned_in_the_order_asked(tmp_path):
    photos = scan(listed(class_folders(tmp_path / "photos", each=4)).files, None, SILENT)
    expected = np.stack([frame(path, 8) for path in photos["path"]])
    frames_of(photos[:3], 8, tmp_path, SILENT)[:]
    for path in photos["path"][:3]:
        (tmp_path / path).unlink()
    order = [5, 0, 7, 0, 2, 5]
    assert (frames_of(photos[order], 8, tmp_path, SILENT)[:] == expected[order]).all()


def test_a_damaged_shard_is_made_again_and_a_vanished_photo_is_named(tmp_path):
    photos = scan(listed(class_folders(tmp_path / "photos", each=2)).files, None, SILENT)
    expected = frames_of(photos, 8, tmp_path, SILENT)[:]
    shard = next(tmp_path.glob("frames-8/*.npy"))
    shard.write_bytes(shard.read_bytes()[:200])
    assert (frames_of(photos, 8, tmp_path, SILENT)[:] == expected).all()
    with pytest.raises(DatasetError, match=r"gone\.png can no longer be read"):
        frames_of(photos.with_columns(path=pl.lit("gone.png")), 9, tmp_path, SILENT)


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
    monkeypatch.setattr(cache, "_WORTH_MAPPING", 0)
    monkeypatch.setattr(cache, "_MOST_SMALL_SHARDS", 3)


def test_shards_that_are_mapped_elsewhere_are_merged_once_and_deleted_later(windows_rules, tmp_path, monkeypatch):
    network = SimpleNamespace(id="network")
    monkeypatch.setattr(cache, "_outputs_folder", lambda *_: tmp_path)

    def keep(*numbers):
        for number in numbers:
            cache.keep_outputs([str(number)], np.full((1, 2), number), network, tmp_path)

    def cached():
        shards = cache.cached_outputs(network, tmp_path)
        return sorted((int(key), int(row[0])) for keys, rows in shards for key, row in zip(keys, rows, strict=True))

    keep(0, 1, 2)
    in_use = list(cache.cached_outputs(network, tmp_path))
    keep(2, 3, 4)
    assert cached() == cached() == [(number, number) for number in range(5)]
    assert len(list(tmp_path.glob("*.npy"))) == 4 and sorted(int(rows[0, 0]) for _, rows in in_use) == [0, 1, 2]
    del in_use
    assert len(cached()) == 5 and [file.suffix for file in tmp_path.glob("[!.]*")] == [".npy"]

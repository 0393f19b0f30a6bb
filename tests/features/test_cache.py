import numpy as np
import polars as pl
import pytest

from curbside.errors import DatasetError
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

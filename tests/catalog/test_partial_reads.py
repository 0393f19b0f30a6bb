import numpy as np
import polars as pl

from curbside.catalog.catalog import Catalog
from curbside.sources.photo_table import concat_photo_tables


def test_rows_are_found_by_position_across_blocks_and_sources_with_every_field(root, monkeypatch):
    monkeypatch.setattr("curbside.catalog.photo_blocks._MEAN_ROWS_PER_BLOCK", 10)
    monkeypatch.setattr("curbside.catalog.photo_blocks._BYTES_PER_PART", 2000)
    catalog, paths = Catalog(root), pl.Series("path", [str(root / f"{number}.jpg") for number in range(100)])
    catalog.record_source("first", concat_photo_tables(paths[:60].to_frame()), [])
    catalog.record_source("second", concat_photo_tables(pl.DataFrame({"path": paths[60:], "field:lot": "7"})), [])
    reads = catalog.partial_reads
    assert reads.row_count() == 100 and pl.concat(reads.iter_rows())["path"].equals(paths)
    rows = pl.concat(reads.iter_rows(np.array([0, 31, 59, 60, 99, 100])))
    assert rows["position"].to_list() == [0, 31, 59, 60, 99] and rows["path"].equals(paths[rows["position"]])
    assert rows["field:lot"].to_list() == [None, None, None, "7", "7"] and rows["source"].n_unique() == 2
    scans = {"bytes": 1, "modified": 1, "content": "a", "width": 3, "height": 2, "signature": b"", "sharpness": 1.0}
    catalog.record_files(pl.DataFrame({"path": paths[:3], **scans}))
    assert reads.scans(paths[2:], "width").rows() == [(paths[2], 3)]
    assert reads.has_more_files_than(2) and not reads.has_more_files_than(3)

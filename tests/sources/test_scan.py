import polars as pl
import pytest

from curbside.catalog.catalog import Catalog
from curbside.images.signature import inspect_shard
from curbside.progress import SILENT
from curbside.sources.scan import scan_photos

from pictures import class_folders, listed


@pytest.fixture
def files(tmp_path):
    """A table with a broken file, a file that is no photo, and photos whose two rows are close or far apart."""
    folder = class_folders(tmp_path / "photos", each=15)
    (folder / "a/broken.png").write_bytes(b"no image")
    (folder / "a/notes.md").write_text("no photo")
    table = listed(folder).files
    return table[[0, *range(len(table)), 1]]


def test_a_scan_in_batches_gives_the_same_table(files, tmp_path, monkeypatch):
    whole = scan_photos(files, None, SILENT).collect()
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 7)
    catalog = Catalog(tmp_path / "w")
    scan_photos(files[::3], catalog, SILENT)
    batched = scan_photos(files.lazy(), catalog, SILENT).collect()
    assert batched.drop("newly_scanned").equals(whole.drop("newly_scanned"))
    assert whole["status"].value_counts().sort("status").rows() == [("failed", 1), ("skipped", 1), ("used", 32)]


def test_an_interrupted_scan_decodes_only_the_rest(files, tmp_path, monkeypatch):
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 7)
    files, catalog, decoded = files.unique("path", maintain_order=True), Catalog(tmp_path / "w"), []

    def inspect_until(limit):
        def inspector(shards, total):
            for paths in shards:
                if len(decoded) >= limit:
                    raise KeyboardInterrupt
                decoded.extend(paths)
                yield inspect_shard(paths)

        return inspector

    with pytest.raises(KeyboardInterrupt):
        scan_photos(files, catalog, SILENT, inspect_until(10))
    scanned = scan_photos(files, catalog, SILENT, inspect_until(100)).collect()
    photos = scanned.filter(pl.col("status") == "used")["path"]
    assert len(photos) == 30 and all(decoded.count(path) == 1 for path in photos)

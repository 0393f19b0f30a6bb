"""A photo may have a row for each of its boxes. Every stage keeps those rows, and keeps them together."""

from dataclasses import replace

import polars as pl
import pytest

from curbside.catalog.catalog import Catalog
from curbside.datasets.build import find_related_photos, split_dataset
from curbside.datasets.draft import draft_dataset
from curbside.images.signature import inspect_shard
from curbside.progress import SILENT
from curbside.settings import Settings
from curbside.sources.photo_table import BOX_COLUMNS, Source, column_types, concat_photo_tables
from curbside.sources.scan import scan_photos

from pictures import picture, put


def source_with_boxes(folder, boxes_per_photo=3):
    """Return a source in which each photo in the folder has several boxes, of the classes a, b and c in turn."""
    rows = [
        {"path": str(path), "field:label": "abc"[box % 3], "field:mark": f"{path.stem}-{box}"}
        | dict(zip(BOX_COLUMNS, [box % 40, 0.0, box % 40 + 48, 32.0], strict=True))
        for path in sorted(folder.glob("*.png"))
        for box in range(boxes_per_photo)
    ]
    return Source(str(folder), concat_photo_tables(pl.DataFrame(rows)))


def split_source(source, test=None, **options):
    settings = Settings(**options)
    draft = draft_dataset(source, test, settings)
    draft = find_related_photos(replace(draft, files=scan_photos(draft.files, None, SILENT)), None, SILENT)
    return split_dataset(draft, pl.LazyFrame(schema=column_types(["content", "split"])), settings)


@pytest.fixture
def folder(tmp_path):
    return put(tmp_path / "photos", *(f"{number}x.png" for number in range(20)))


def test_the_catalog_stores_every_row_and_the_scan_decodes_each_photo_once(folder, tmp_path):
    source, catalog, decoded = source_with_boxes(folder), Catalog(tmp_path / "w"), []
    catalog.record_source(source.location, source.files, [])
    ((_, stored, _),) = catalog.sources()
    assert stored.select(source.files.columns).equals(source.files) and catalog.source_sizes() == {str(folder): 20}

    def inspector(shards, _):
        for paths in shards:
            decoded.extend(paths)
            yield inspect_shard(paths)

    for _ in range(2):
        scanned = scan_photos(stored, catalog, SILENT, inspector).collect()
        assert scanned["x1"].to_list() == pytest.approx([0, 1 / 96, 2 / 96] * 20)
        assert scanned["content"].n_unique() == len(decoded) == 20


@pytest.mark.parametrize("options", [{}, {"group": "none"}, {"group": "mark"}, {"folds": 3}])
def test_the_rows_of_a_photo_and_of_its_duplicate_stay_in_one_split(folder, options):
    picture(0).resize((192, 128)).save(folder / "0xcopy.png")
    photos = split_source(source_with_boxes(folder), **options).photos().collect()
    assert len(photos) == 63 and photos["split_unit"].n_unique() == 20 and photos["split"].n_unique() > 1
    assert photos.select("path", "group").n_unique() == 21
    photo = pl.col("path").str.replace("copy.png", ".png", literal=True)
    assert photos.select(photo, "duplicate_id", "original_id", "split_unit", "split", "fold").n_unique() == 20


def test_the_limit_on_a_units_size_counts_photos_and_not_rows(folder):
    put(folder, "car7_jpg.rf.1.png", "car7_jpg.rf.2.png", first_seed=100)
    source = source_with_boxes(folder, boxes_per_photo=30)
    is_version = pl.col("path").str.contains("car7_jpg")
    files = source.files.filter(is_version | (pl.int_range(pl.len()).over("path") < 3))
    assert split_source(Source("", files)).photos().collect().filter(is_version)["split_unit"].n_unique() == 1


def test_rows_of_one_photo_are_no_evidence_for_a_grouping(tmp_path):
    source = source_with_boxes(put(tmp_path, *(f"shot{number}_1.png" for number in range(20))))
    assert split_source(source).grouping.startswith("near-identical frames")


def test_a_test_source_that_repeats_the_training_rows_has_no_conflicting_labels(folder):
    training = source_with_boxes(folder)
    dataset = split_source(training, source_with_boxes(put(folder, "new1.png", "new2.png", first_seed=100)))
    assert (len(dataset.photos("train", "validation").collect()), len(dataset.photos("test").collect())) == (60, 6)

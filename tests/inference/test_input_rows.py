import polars as pl
import pytest

from curbside.inference.input_rows import NO_PHOTO, input_rows, one_row_per_photo
from curbside.sources.photo_table import Source, concat_photo_tables


@pytest.fixture(autouse=True, params=[2, 1000])
def rows_per_batch(request, monkeypatch):
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", request.param)


def test_a_tables_rows_are_repeated_in_order_of_row_position_and_path():
    files = pl.DataFrame(
        {
            "path": ["/d", "/unlisted", "/c", "/b", "/skipped", "/a"],
            "status": ["used", "used", "used", "used", "skipped", "used"],
            "rows": ["3:0 1:2", None, "3:1", "3:1", "2:0", "1:10"],
        }
    )
    table = pl.DataFrame({"price": ["10", "20", "30"]})
    rows = input_rows(Source("stock.csv", concat_photo_tables(files), table=table)).collect()
    assert rows["path"].to_list() == ["/d", "/a", None, "/d", "/b", "/c", "/unlisted"]
    assert rows["field:price"].to_list() == ["10", "10", "20", "30", "30", "30", None]
    assert rows.filter(status="failed")["reason"].to_list() == [NO_PHOTO]


@pytest.mark.parametrize("frame_type", [pl.DataFrame, pl.LazyFrame])
def test_a_photos_boxes_become_one_row_with_the_fields_that_they_agree_on(frame_type):
    files = frame_type(
        {
            "path": ["/b", "/a", "/table", "/b", "/c", "/a", "/table"],
            "status": ["used", "used", "skipped", "used", "used", "used", "skipped"],
            "field:kind": [None, "car", None, "van", "bus", "van", None],
        }
    )
    merged = one_row_per_photo(files)
    assert isinstance(merged, frame_type)
    assert merged.lazy().collect()["path", "field:kind"].rows() == [
        ("/b", "van"),
        ("/a", None),
        ("/table", None),
        ("/c", "bus"),
        ("/table", None),
    ]

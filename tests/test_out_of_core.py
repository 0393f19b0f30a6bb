import numpy as np
import polars as pl
import pytest

from curbside.out_of_core.batches import iter_batches, spill
from curbside.out_of_core.disk_rows import DiskRows, RowSubset
from curbside.out_of_core.positions import attach_columns, index_among_selected
from curbside.out_of_core.queries import count_distinct, count_values

TABLE = pl.DataFrame({"number": range(25), "text": [None, "a long value that isn't stored inline", "b", "b", "c"] * 5})


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 10)


def test_a_spilled_table_reads_back_whole_and_leaves_no_file(tmp_path):
    stored = spill(iter_batches(TABLE), tmp_path / "scratch")
    assert stored.collect().equals(TABLE) and not list((tmp_path / "scratch").iterdir())
    assert [len(batch) for batch in iter_batches(stored.filter(pl.col("number") != 3))] == [10, 10, 4]
    assert [batch.schema for batch in iter_batches(stored.filter(False))] == [TABLE.schema]


def test_attached_columns_keep_their_places_and_are_read_as_text(tmp_path):
    columns = pl.DataFrame({"new": range(25), "number": pl.Series(["x"] * 25, dtype=pl.Categorical)})
    expected = TABLE.with_columns(number=pl.lit("x"), new=pl.int_range(25))
    assert attach_columns(TABLE, columns).equals(expected)
    assert attach_columns(spill(iter_batches(TABLE), tmp_path), columns).collect().equals(expected)


def test_a_result_for_selected_rows_is_spread_over_the_whole_table():
    indices = index_among_selected(pl.Series([False, True, False, True, True]))
    assert pl.Series(["a", "b", "c"]).gather(indices).to_list() == [None, "a", None, "b", "c"]


def test_counts_treat_nulls_as_documented():
    assert count_distinct(TABLE, "text") == 4 and count_distinct(TABLE.lazy(), "text", "number") == 25
    assert list(count_values(TABLE, "text").items()) == [("b", 10), (TABLE["text"][1], 5), ("c", 5)]


@pytest.mark.parametrize("selection", [slice(3, 9), slice(0, 0), slice(None), np.array([11, 2, 2, 3, 0])])
def test_rows_on_disk_are_selected_as_an_array_is(tmp_path, selection):
    array = np.arange(72, dtype=np.float32).reshape(12, 3, 2)
    rows = DiskRows(np.split(array, [5]), tmp_path)
    assert len(rows) == 12 and np.array_equal(rows[selection], array[selection])
    assert np.array_equal(RowSubset(rows, np.arange(12)[::-1])[selection], array[::-1][selection])

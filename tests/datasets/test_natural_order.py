import numpy as np
import polars as pl
import pytest

from curbside.datasets.natural_order import natural_order
from curbside.names import natural_sort_key


@pytest.mark.parametrize("rows_per_batch", [7, 1000])
def test_paths_are_in_the_order_of_the_natural_sort_key(tmp_path, monkeypatch, rows_per_batch):
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", rows_per_batch)
    parts, random = ["a", "B", "b", "Š", " ", "/", "_", "0", "2", "02", "10", "9" * 25], np.random.default_rng(0)
    paths = [f"/{''.join(random.choice(parts, 4))}.jpg" for _ in range(300)]
    order = natural_order(pl.LazyFrame({"path": paths}), len(paths), tmp_path)
    assert [paths[index] for index in order] == sorted(paths, key=natural_sort_key)

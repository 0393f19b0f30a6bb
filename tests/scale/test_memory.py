import shutil
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from curbside import CurbsideError, Workspace
from curbside.inference.feature_cache import FeatureCache
from curbside.models.saved_model import load_model
from curbside.training import probe, streamed_head

from pictures import tinted


def test_a_head_streams_features_that_it_cannot_hold(backbone, tmp_path, monkeypatch):
    table, workspace = tinted(tmp_path / "photos"), Workspace(tmp_path / "w")
    table = table.with_columns(table["truth"].rank("dense"))  # With numbers, no head starts from class names.
    in_memory = workspace.run(table, label="truth", backbone=backbone, penalty=0.5)
    monkeypatch.setattr(probe, "_MAX_PHOTOS_IN_MEMORY", 30)
    monkeypatch.setattr(streamed_head, "_MIN_STEPS", 200)
    streamed = workspace.run(table, label="truth", backbone=backbone, penalty=0.5)
    first, second = (load_model(result.model).members[0].head.weight.ravel() for result in (in_memory, streamed))
    assert "72 samples" in load_model(streamed.model).about["description"] and np.corrcoef(first, second)[0, 1] > 0.98


def test_many_small_shards_are_merged_without_loss(tmp_path):
    network = SimpleNamespace(cache_key="n", stream=None)
    for number in range(150):
        FeatureCache(tmp_path).store_outputs([str(number)], np.full((1, 4), number, np.float32), network)
    photos = pl.DataFrame({"content": map(str, range(150))})
    assert FeatureCache(tmp_path).outputs(photos, network)[:, 0].tolist() == list(range(150))
    assert len(list(tmp_path.glob("outputs-n/*.npy"))) == 1


def test_a_job_that_will_not_fit_on_the_disk_is_refused_at_its_start(backbone, tmp_path, monkeypatch):
    table, workspace = tinted(tmp_path / "photos"), Workspace(tmp_path / "w")
    workspace.add(table)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(CurbsideError, match="The cache needs about"):
        workspace.run(table, label="truth", backbone=backbone)
    with pytest.raises(CurbsideError, match="The catalog needs about"):
        Workspace(tmp_path / "other").add(table)

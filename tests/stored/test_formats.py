"""Each zip here is a workspace that a released version wrote, on drawn signs. They are never made again."""

import json
import shutil
from pathlib import Path

import pytest

from curbside import Workspace


@pytest.mark.parametrize("archive", sorted(Path(__file__).parent.glob("*.zip")), ids=lambda archive: archive.stem)
def test_a_stored_workspace_opens_whole(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    workspace, then = Workspace(tmp_path), json.loads((tmp_path / "expected.json").read_text())
    assert workspace.status().sources == {"photos": then["photos"]}
    assert workspace.export_labels("shape").select("label", "label_source").rows() == list(map(tuple, then["labels"]))
    for name, confidences in then["confidences"].items():
        assert workspace.predict(name, tmp_path / "photos")["confidence"].to_list() == pytest.approx(
            confidences, abs=0.05
        )
        assert workspace.evaluate(name).scores.accuracy.n == then["test"]
    assert len(workspace.compare("signs", sweep={"epochs": [1, 2]}).table) == 2
    again = workspace.train(network="linear", epochs=1, seed=7).report.with_name("split.csv").read_text().splitlines()
    assert [line.split(",")[1] for line in again[1:]] == then["split"]

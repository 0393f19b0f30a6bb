"""Photos that move, go, or can't be written beside."""

import shutil
import subprocess
import sys

import pytest

from curbside import CurbsideError, Workspace

from isolated import can_isolate, isolated

QUICK = {"network": "linear", "epochs": 1}


@pytest.fixture
def moved(signs, tmp_path):
    """A workspace with a model, whose photos have since moved to `стало`."""
    workspace = Workspace(tmp_path / "w")
    workspace.add(shutil.copytree(signs, tmp_path / "было раньше"))
    result = workspace.train(**QUICK)
    (tmp_path / "было раньше").rename(tmp_path / "стало")
    return workspace, result


def test_a_model_finds_its_photos_once_their_new_place_is_added(moved, tmp_path):
    workspace, result = moved
    with pytest.raises(CurbsideError, match="`add` their new place"):
        workspace.evaluate(result)
    workspace.add(tmp_path / "стало")
    assert workspace.evaluate(result).scores.accuracy.n == result.scores.accuracy.n
    assert workspace.export(result, tmp_path / "m.onnx").checked_on == "test photos"
    assert len(workspace.compare(result, sweep={"epochs": [1, 2]}).table) == 2


def test_moved_photos_count_once_and_keep_their_side_and_labels(moved, tmp_path):
    workspace, result = moved
    workspace.add(tmp_path / "стало")
    again = workspace.train(**QUICK)
    before, after = (own.report.with_name("split.csv").read_text() for own in (result, again))
    assert after == before.replace("было раньше", "стало")
    assert "Some files are unreadable" not in [finding.title for finding in again.findings]
    assert workspace.export_labels("folder")["path"].str.contains("стало").all()


def test_a_removed_source_leaves_its_files(moved, tmp_path):
    workspace = moved[0]
    workspace.add(tmp_path / "стало")
    assert workspace.remove(tmp_path / "было раньше") == workspace.remove(tmp_path / "стало") == 300
    assert not workspace.status().sources and len(list(tmp_path.glob("стало/*/*/*.jpg"))) == 300
    with pytest.raises(CurbsideError, match="not among the added"):
        workspace.remove(tmp_path / "стало")


def test_a_read_only_source_is_read_and_writing_there_is_named(signs, require, tmp_path):
    require(can_isolate(), "network namespaces")
    script = """
        mkdir photos && mount -o bind,ro "$0" photos && "$@" triage photos -w w || exit 9
        "$@" add photos -w photos/w; "$@" triage --csv photos/t.csv -w w
    """
    command = isolated("unshare", "--mount", "sh", "-c", script, signs, sys.executable, "-m", "curbside")
    errors = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr.splitlines()
    assert errors[-2].endswith("Choose another with -w.") and errors[-1].endswith(
        "photos/t.csv: Read-only file system."
    )

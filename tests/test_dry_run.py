import shutil
import subprocess
import sys

import polars as pl
import pytest

from curbside import CurbsideError, Workspace

from pictures import tinted


def test_it_predicts_the_files_and_the_split_of_the_run(signs, tmp_path):
    table = pl.DataFrame(
        {"path": [str(path) for path in sorted(shutil.copytree(signs, tmp_path / "s").rglob("*.jpg"))]}
    )
    (tmp_path / table["path"][0]).unlink()
    (tmp_path / table["path"][40]).write_bytes(b"")
    workspace = Workspace(tmp_path / "w")
    plan = workspace.plan(table)
    assert not workspace.root.exists()
    files = pl.read_csv(workspace.run(table, network="linear", epochs=1).report.with_name("files.csv"))
    failures = [sorted(rows.filter(status="failed")["reason"]) for rows in (plan.files, files)]
    assert failures[0] == failures[1] and len(failures[0]) == 2
    assert plan.split_sizes == pytest.approx(dict(files["split"].drop_nulls().value_counts().rows()), abs=6)


@pytest.mark.parametrize("fault", ["missing", "not photos", "too few groups", "name taken", "no boxes"])
def test_it_stops_where_the_run_would(fault, tmp_path):
    table, options = tinted(tmp_path / "photos").select("path", label="truth"), {"group": "none"}
    cause = {"missing": "not found", "not photos": "not a picture", "too few groups": "groups", "name taken": "exists"}
    cause["no boxes"] = "needs 50"
    if fault == "no boxes":
        options["crop"] = "box"
    for path in table["path"] if fault == "not photos" else []:
        (tmp_path / path).write_text("<html>")
    if fault == "missing":
        shutil.rmtree(tmp_path / "photos")
    if fault == "too few groups":
        options = {"group": "label"}
    if fault == "name taken":
        (tmp_path / "w/models/m").mkdir(parents=True)
    for method in (Workspace.plan, Workspace.run):
        with pytest.raises(CurbsideError, match=cause[fault]):
            method(Workspace(tmp_path / "w"), table, name="m", method="scratch", **options)


def test_it_uses_the_labels_of_a_task(tmp_path):
    table, workspace = tinted(tmp_path / "photos"), Workspace(tmp_path / "w")
    workspace.import_labels("colour", table.select("path", colour="truth"))
    plan = workspace.plan(table.select("path"), label="colour", group="none")
    assert plan.class_sizes == dict(table["truth"].value_counts().rows())


def test_unlabelled_photos_can_be_added(signs, tmp_path):
    plan = Workspace(tmp_path).plan_add(sorted(signs.glob("Stop/*/0.jpg"))[:1])
    assert plan.estimate is None and plan.files["status"].to_list() == ["used"]


def test_it_loads_no_torch(signs):
    program = f"import sys, curbside; curbside.Workspace().plan({str(signs)!r}); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)

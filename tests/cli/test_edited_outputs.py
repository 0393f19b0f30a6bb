"""No command replaces a file that a person has edited, unless it is told to."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from curbside import CurbsideError, Workspace

from pictures import class_folders


@pytest.mark.parametrize(
    "command",
    [
        "triage photos --csv out.csv",
        "predict MODEL photos --csv out.csv",
        "thumbnails listings.csv --csv out.csv",
        "export-labels folder out.csv",
        "robustness MODEL --sample 1 --json out.csv",
    ],
)
def test_unedited_output_is_replaced_and_edited_output_is_not(command, curbside, trained):
    words, output = command.replace("MODEL", str(trained[1].model)).split(), Path("out.csv")
    Path("listings.csv").write_text("thumbnail\nphotos/a/0.png\n")
    curbside("add", "photos")
    assert [curbside(*words).exit_code for _ in range(2)] == [0, 0]
    output.write_text(edited := output.read_text() + "checked\n")
    refused = curbside(*words)
    assert refused.exit_code == 1 and "has been edited" in refused.stderr and output.read_text() == edited
    assert curbside(*words, "--overwrite").exit_code == 0 and output.read_text() != edited
    assert list(Path().glob("out*")) == [output]


def test_output_that_this_workspace_did_not_write_is_kept_beside_the_new(curbside):
    curbside("triage", "photos", "--csv", "triage.csv", "-w", "first")
    Path("triage.csv").write_text(edited := Path("triage.csv").read_text() + "checked\n")
    assert "triage.old-1.csv" in curbside("triage", "photos", "--csv", "triage.csv", "-w", "second").stderr
    assert Path("triage.old-1.csv").read_text() == edited


def test_one_file_can_hold_the_corrections_and_the_new_verdicts(curbside):
    curbside("triage", "photos", "--csv", "triage.csv")
    table = pl.read_csv("triage.csv")
    table.with_columns(usable=pl.Series(["yes", "no", "no", "no"])).write_csv("triage.csv", separator=";")
    assert curbside("triage", "--corrections", "triage.csv", "--csv", "triage.csv").exit_code == 0
    assert pl.read_csv("triage.csv")["usable"][0] == "yes" and Path("triage.old-1.csv").is_file()


def test_a_models_name_costs_no_report(backbone, tmp_path):
    workspace, photos = Workspace(tmp_path / "w"), class_folders(tmp_path / "photos")
    triaged = workspace.triage(photos)
    for overwrite in (False, True):
        with pytest.raises(CurbsideError, match="report of another command"):
            workspace.run(photos, backbone=backbone, name="triage", overwrite=overwrite)
    assert triaged.csv.is_file()
    for _ in range(2):
        result = workspace.run(photos, backbone=backbone, name="m", overwrite=True)
    assert sorted(path.name for path in (workspace.root / "reports").iterdir()) == ["m", "triage"]
    workspace.evaluate("m")
    with pytest.raises(CurbsideError, match="report of another command"):
        workspace.run(photos, backbone=backbone, name="m-evaluation")
    result.report.with_name("notes.txt").write_text("checked")
    shutil.rmtree(result.model)
    workspace.run(photos, backbone=backbone, name="m")
    assert (workspace.root / "reports/m.old-1/notes.txt").read_text() == "checked"


def test_add_fails_when_every_file_does_and_names_each_once(curbside):
    Path("broken").mkdir()
    Path("broken/empty.jpg").touch()
    result = curbside("add", "broken")
    assert result.exit_code == 1 and (result.stdout + result.stderr).count("empty.jpg") == 1

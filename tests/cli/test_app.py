import json
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from curbside import Settings, Workspace
from curbside.cli.app import build_app

from pictures import class_folders, rows_of

DOCS = "".join(path.read_text() for path in (Path(__file__).parents[2] / "docs").glob("*.md"))


@pytest.fixture
def curbside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)


def test_run_writes_what_the_contract_promises(curbside, backbone, tmp_path):
    class_folders(tmp_path / "photos", ("07", "NA"))
    Path("names.csv").write_text("class;name\n7;Seven\n")
    result = curbside(
        "run",
        "photos",
        "--backbone",
        backbone,
        "--name",
        "m",
        "--names",
        "names.csv",
        "--shares",
        "50/25/25",
        "-w",
        "w",
    )
    assert result.stdout.endswith("Report: w/reports/m/report.html\n") and "Groups come from" in result.stderr
    assert json.loads(Path("w/reports/m/metrics.json").read_text())["test"]["n"] == 10
    split = rows_of("w/reports/m/split.csv")
    assert list(split[0])[:2] == ["path", "split"] and all(Path(row["path"]).is_file() for row in split)
    assert curbside("predict", "w/models/m", "photos", "--csv", "out.csv").exit_code == 0
    assert {(row["label"], row["name"]) for row in rows_of("out.csv")} == {("07", "Seven"), ("NA", "NA")}
    assert "on 10 photos" in curbside("evaluate", "w/models/m").stdout


def test_predict_has_a_row_for_every_image_file(curbside, trained, signs):
    shutil.copytree(signs / "Stop", "=photos")
    Path("=photos/broken.jpg").write_text("x")
    Path("=photos/notes.txt").write_text("x")
    archive = shutil.make_archive("more", "zip", signs / "Danger")
    assert curbside("predict", trained[1].model, "=photos", archive, "--csv", "out.csv").exit_code == 0
    rows = rows_of("out.csv")
    assert len(rows) == 61 and all(Path(row["path"]).is_file() and row["path"][0] != "=" for row in rows)
    assert [(row["label"], row["confidence"]) for row in rows if row["error"]] == [("", "")]


def test_predict_replaces_only_earlier_predictions(curbside, trained, signs):
    Path("labels.csv").write_text("path,label\n")
    codes = [
        curbside("predict", trained[1].model, signs / "Stop", "--csv", name).exit_code
        for name in ("out.csv", "out.csv", "labels.csv")
    ]
    assert codes == [0, 0, 1] and Path("labels.csv").read_text() == "path,label\n"


def test_a_dry_run_shows_the_plan_and_stores_nothing(curbside, signs, tmp_path):
    result = curbside("run", signs, "--dry-run")
    assert all(text in result.stdout for text in ("30  Stop", "Groups: 100", "Method: scratch", "Time:", "Disk:"))
    assert not list(tmp_path.iterdir())


def test_add_and_status(curbside, signs):
    assert "New or changed: 300" in curbside("add", signs).stdout
    assert f"{signs}: 300 photos" in curbside("status").stdout


def test_the_demo_says_that_it_draws_and_ends_with_the_report(curbside):
    result = curbside("demo")
    assert "drawn" in result.stderr and Path(result.stdout.split()[-1]).is_file()
    assert float(re.search(r"accuracy ([\d.]+)%", result.stdout)[1]) > 93


@pytest.mark.parametrize(
    "arguments",
    [("run", "nowhere"), ("run", ".", "--preset", "boats"), ("train",), ("predict", "m", "."), ("evaluate", "m")],
)
def test_bad_input_is_one_line_and_a_failing_status(arguments, curbside):
    result = curbside(*arguments)
    assert result.exit_code == 1 and not result.stdout and re.fullmatch(r"Error: .+\n", result.stderr)


def test_help_loads_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "curbside", "--help"], capture_output=True, text=True, check=True
    )
    assert not re.search(r"\| +(numpy|polars|torch|PIL)$", imports.stderr, re.MULTILINE)


def test_every_command_option_and_setting_is_documented():
    for name, command in typer.main.get_command(build_app()).commands.items():
        assert f"curbside {name}" in DOCS and hasattr(Workspace, name.replace("-", "_"))
        assert not [
            option
            for parameter in command.params
            for option in parameter.opts
            if option.startswith("--") and option not in DOCS
        ]
    assert not [setting.name for setting in fields(Settings) if f"`{setting.name}`" not in DOCS]


def test_triage_and_thumbnails_write_their_tables(curbside, tmp_path):
    class_folders(tmp_path / "photos", each=1)
    result = curbside("triage", "photos", "--csv", "triage.csv")
    assert [row["path"] for row in rows_of("triage.csv")] == ["photos/a/0.png", "photos/b/0.png"]
    assert Path(result.stdout.split()[-1]).is_file()
    Path("listings.csv").write_text("title,thumbnail\n=1+1,photos/a/0.png\n")
    assert curbside("thumbnails", "listings.csv").stdout.splitlines()[1] == "'=1+1,photos/a/0.png,false,"
    assert curbside("thumbnails", "listings.csv", "--csv", "listings.csv").exit_code == 1


def test_triage_lists_the_failures_even_if_nothing_can_be_read(curbside):
    Path("broken.jpg").touch()
    assert curbside("triage", "broken.jpg", "--csv", "out.csv").exit_code == 1
    assert [(row["path"], row["error"]) for row in rows_of("out.csv")] == [("broken.jpg", "empty file")]

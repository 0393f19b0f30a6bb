"""Output formats, and jobs that ask only for new photos."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from curbside import Workspace
from curbside.pipelines import table_output

from pictures import put

READERS = {"csv": pl.read_csv, "parquet": pl.read_parquet, "jsonl": pl.read_ndjson}


@pytest.fixture(params=["predict", "triage"])
def command(request, trained):
    return ["predict", trained[1].model] if request.param == "predict" else ["triage"]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
@pytest.mark.parametrize("name", ["predict", "triage", "thumbnails"])
def test_each_format_has_the_csvs_rows_and_protection(curbside, trained, name, suffix):
    Path("stock.csv").write_text("thumbnail,note\nphotos/b/0.png,=1+1\nphotos/gone.png,x\n")
    words, file = [name, *([trained[1].model] if name == "predict" else []), "stock.csv"], Path(f"out.{suffix}")
    curbside(*words, "--csv", "out.csv")
    assert [curbside(*words, "--output", file).exit_code for _ in range(2)] == [0, 0]
    table, csv = READERS[suffix](file), pl.read_csv("out.csv")
    assert table.columns == csv.columns and table[:, 0].equals(csv[:, 0]) and table["note"][0] == "=1+1"
    write = pl.DataFrame.write_parquet if suffix == "parquet" else pl.DataFrame.write_ndjson
    write(table.head(1), file)
    assert "has been edited" in curbside(*words, "--output", file).stderr
    assert f"out.old-1.{suffix}" in curbside(*words, "--output", file, "-w", "other").stderr
    write(table.select("note"), f"mine.{suffix}")
    assert "something else" in curbside(*words, "--output", f"mine.{suffix}", "--overwrite").stderr


def test_parquet_is_written_in_parts_and_appears_only_when_complete(tmp_path):
    batches, file = [pl.DataFrame({"path": [str(number)]}) for number in range(25)], tmp_path / "out/rows.parquet"
    for _ in table_output.TableOutput(Workspace(tmp_path)._store, file, "predict", "refuse").write_through(batches):
        assert not file.exists()
    assert pl.read_parquet(file).equals(pl.concat(batches)) and list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("suffix", READERS)
def test_each_night_gives_the_new_photos_and_keeps_the_last_nights(curbside, command, suffix):
    def night():
        assert curbside(*command, "photos", "--only-new", "--output", f"new.{suffix}").exit_code == 0
        return READERS[suffix](f"new.{suffix}")["path"].to_list() if Path(f"new.{suffix}").stat().st_size else []

    assert len(night()) == 4
    assert night() == night() == []
    Path("photos/late.png").touch()
    assert night() == night() == ["photos/late.png"]
    put(Path("photos"), "a/0.png", "late.png", first_seed=50)
    assert night() == ["photos/a/0.png", "photos/late.png"]
    assert [len(READERS[suffix](file)) for file in sorted(Path().glob("new.old-*"))] == [4, 1, 1]


def test_photos_stay_new_until_their_rows_are_written(curbside, command):
    Path("file").touch()
    assert curbside(*command, "photos", "--only-new", "--output", "file/new.csv").exit_code == 1
    curbside(*command, "photos", "--only-new", "--output", "new.csv")
    assert len(pl.read_csv("new.csv")) == 4


def test_a_job_fails_if_no_photo_has_ever_been_read(curbside, command):
    Path("list.txt").write_text("unmounted/1.jpg\n")
    assert curbside(*command, "list.txt", "--only-new").exit_code == 1


def test_a_new_photo_brings_its_whole_group_and_a_changed_model_starts_afresh(curbside, trained):
    workspace, model = Workspace("w"), shutil.copytree(trained[1].model, "model")

    def night():
        return workspace.predict(model, "photos", group="folder", only_new=True)["photos"].to_list()

    next(workspace.stream(model, "photos", group="folder", only_new=True))  # An abandoned stream records nothing.
    assert (night(), night()) == ([2, 2], [])
    put(Path("photos"), "b/2.png", first_seed=50)
    assert night() == [3]
    manifest = Path(model, "model.json")
    manifest.write_text(manifest.read_text().replace("Halt!", "Stop!"))
    assert night() == [2, 3]

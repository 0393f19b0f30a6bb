"""`predict` and `triage` keep a table's rows and columns, and their output can be read back."""

import datetime
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curbside import CurbsideError, Settings, Workspace
from curbside.datasets.draft import draft_dataset
from curbside.datasets.model_labels import is_unscorable
from curbside.inference.input_rows import NO_PHOTO
from curbside.inference.prediction_run import answers_by_row
from curbside.inference.predictor import Predictor
from curbside.parallel import chunked

from pictures import listed

A0, A1, B0, B1 = (f"photos/{name}.png" for name in ("a/0", "a/1", "b/0", "b/1"))
STOCK = f"""vin,photos,Label,error,=note
007,{B1}|{A0},red,none,=1+1
008,,blue,,
009,{A0},blue,,"a, b"
010,photos/gone.png|{A1},red,,1.50
"""


def read(file):
    return pl.read_csv(file, infer_schema=False)


@pytest.fixture
def model(trained):
    return trained[1].model


@pytest.fixture(params=["predict", "triage"])
def command(request, model):
    return ["predict", model] if request.param == "predict" else ["triage"]


def test_rows_and_columns_are_kept(curbside, command):
    Path("stock.csv").write_text(STOCK)
    curbside(*command, "photos", "--csv", "plain.csv")
    assert curbside(*command, "stock.csv", "--csv", "out.csv").exit_code == 0
    plain, out = read("plain.csv"), read("out.csv")
    label = "input_Label" if "predict" in command else "Label"
    assert out.columns == [*plain.columns, "vin", "photos", label, "input_error", "'=note"]
    assert out["path"].to_list() == [B1, A0, None, A0, "photos/gone.png", A1]
    assert out["vin"].to_list() == ["007", "007", "008", "009", "010", "010"]
    assert out["'=note"].to_list() == ["'=1+1", "'=1+1", None, "a, b", "1.50", "1.50"]
    assert out["error"].to_list() == [None, None, NO_PHOTO, None, "file not found", None]
    answered = out.filter(pl.col("error").is_null())[:, :2]
    assert answered.equals(answered.select("path").join(plain[:, :2], on="path", maintain_order="left"))


def test_a_command_on_its_own_output_gives_the_same_table(curbside, command):
    Path("stock.csv").write_text(f"vin,image_path,label,view,p_id\n1,{A0},x,y,4\n2,,x,z,5\n3,{B0},w,y,6\n")
    curbside(*command, "stock.csv", "--csv", "first.csv")
    curbside(*command, "first.csv", "--csv", "second.csv")
    assert read("second.csv").equals(read("first.csv"))


def test_triage_verdicts_never_become_the_users_columns(curbside, model):
    curbside("triage", "photos", "--csv", "triage.csv")
    curbside("predict", model, "triage.csv", "--csv", "out.csv")
    columns = read("out.csv").columns
    assert {"view", "usable_confidence"} <= set(columns) and not any(name.startswith("input_") for name in columns)


def test_each_command_keeps_the_others_columns(curbside, model):
    source = "photos"
    for number, command in enumerate([["predict", model], ["triage"]] * 2):
        curbside(*command, source, "--csv", source := f"{number}.csv")
    assert set(read("2.csv").columns) == set(read("1.csv").columns) and read("3.csv").equals(read("1.csv"))


@pytest.mark.parametrize("ids", [("x", "y", "z"), ("x", "x", "x")])
def test_a_listing_has_the_same_name_in_every_table(curbside, model, ids):
    rows = [f"{name},{photos}" for name, photos in zip(ids, [f"{A0}|{A1}", B0, B1], strict=True)]
    names = []
    for order in (rows, rows[::-1]):
        Path("feed.csv").write_text("\n".join(["id,photos", *order]))
        names.append(Workspace("w").predict(model, "feed.csv").sort("path")["listing"])
    assert names[0].equals(names[1]) and names[0].rle_id().to_list() == [0, 0, 1, 2]
    assert (names[0][0] == "x") == (ids[1] == "y")


def test_corrections_with_no_source_keep_the_tables_rows_and_columns(curbside):
    Path("stock.csv").write_text(STOCK.replace(f"|{A1}", ""))
    curbside("triage", "stock.csv", "--csv", "out.csv")
    before = read("out.csv")
    assert curbside("triage", "--corrections", "out.csv", "--output", "out.csv").exit_code == 0
    assert read("out.csv").equals(before)
    curbside("add", "photos/a")
    assert Workspace().triage(corrections="out.csv").table["vin"].to_list() == [*before["vin"], None]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_folders_are_written_as_their_paths_are(curbside, model, name):
    curbside("predict", model, "photos", "--group", "folder", "--output", name)
    assert (read if name == "out.csv" else pl.read_parquet)(name)["group"].to_list() == ["photos/a", "photos/b"]


def test_the_option_csv_is_called_output_in_python(curbside, model):
    with pytest.raises(CurbsideError, match="output="):
        Workspace("w").predict(model, "photos", csv="out.csv")


def test_a_photo_in_several_rows_is_computed_and_counted_once(curbside, model, monkeypatch):
    Path("boxes.csv").write_text(f"file,kind,x1,y1,x2,y2\n{A0},car,1,1,40,40\n{B0},bus,2,2,50,50\n{A0},van,9,9,60,60\n")
    computed, predict = [], Predictor.predict
    monkeypatch.setattr(
        Predictor, "predict", lambda self, rows, images: computed.extend(rows["path"]) or predict(self, rows, images)
    )
    assert "Classified 2 photos" in curbside("predict", model, "boxes.csv", "--csv", "out.csv").stderr
    assert len(computed) == 2 and read("out.csv")["kind"].to_list() == ["car", "bus", "van"]
    workspace = Workspace("w")
    added, triaged = workspace.add("boxes.csv"), workspace.triage("boxes.csv")
    assert (len(added.files), added.read, added.copies) == (2, 2, 0)
    assert triaged.table["input_x2"].to_list() == ["40", "50", "60"] and triaged.counts()["photos"].sum() == 2
    assert triaged.table["duplicate_of"].count() == 0
    assert workspace.triage().table["kind"].to_list() == [None, "bus"]
    assert len(workspace.thumbnails("boxes.csv")) == 3


def test_a_model_that_learned_from_boxes_answers_each_box(curbside, model):
    manifest = shutil.copytree(model, Path("model")) / "model.json"
    manifest.write_text(manifest.read_text().replace('"about": {', '"about": {"learned_from_boxes": true,'))
    boxes = f"{A0},1,1,30,30\n{B0},,,,\n{A0},50,20,90,60\n{A0},1,1,30,30\n{A1},500,500,600,600\n"
    Path("boxes.csv").write_text(f"file,xmin,ymin,xmax,ymax\n{boxes}")
    table = Workspace("w").predict("model", "boxes.csv", output="out.parquet")
    assert table["x2"].to_list() == [30, None, 90, 30, 600] and table["error"].is_null().to_list() == [1, 1, 1, 1, 0]
    assert table["confidence"][0] == table["confidence"][3] != table["confidence"][2]
    assert Workspace("w").predict("model", "boxes.csv", group="folder")["photos"].to_list() == [1, 1]
    assert "Classified 2 boxes in 2 photos. 1 row failed" in curbside("predict", "model", "boxes.csv").stderr
    curbside("predict", "model", "boxes.csv", "--csv", "out.csv")
    read("out.csv").drop("xmin", "ymin", "xmax", "ymax").write_csv("answers.csv")
    assert Workspace("w").triage("answers.csv").table["input_x2"].cast(pl.Float64).equals(table["x2"])


def test_a_table_inside_a_folder_only_adds_fields(curbside, model):
    Path("photos/metadata.csv").write_text("file_name,label\nb/1.png,x\n,y\na/0.png,z\n")
    table = Workspace("w").predict(model, "photos")
    assert table["input_label"].to_list() == ["z", None, None, "x"]


def test_a_table_joined_by_id_keeps_every_row(curbside, model):
    Path("stock.csv").write_text("lot,price\nb,2\nc,3\na,1\nb,4\n")
    table = Workspace("w").predict(model, "stock.csv", pattern="{lot}/*")
    assert table["price"].to_list() == list("2231144") and table["error"].drop_nulls().to_list() == [NO_PHOTO]


def test_groups_keep_their_constant_columns(curbside, model):
    Path("stock.csv").write_text(f"car,photo,make,n\n2,{B0},Kia,1\n3,,VW,2\n1,{A0},VW,3\n2,{A0},Kia,4\n2,{A0},Kia,5\n")
    table = Workspace("w").predict(model, "stock.csv", group="car")
    assert table.columns[-3:] == ["unsure_reason", "car", "make"]
    assert table["group", "photos", "make", "error"].rows() == [
        ("2", 2, "Kia", None),
        ("3", None, "VW", NO_PHOTO),
        ("1", 1, "VW", None),
    ]


@pytest.mark.parametrize("kind", ["polars", "pandas", "parquet"])
def test_typed_columns_keep_their_types(curbside, model, kind):
    day = datetime.datetime(2020, 1, 2)
    frame = pl.DataFrame({"photo": [B0, A0], "year": [2014, 2015], "litres": [1.6, 1e-9], "sold": [day, None]})
    frame = frame.with_columns(listed=pl.Series([None, day.date()]))
    frame.write_parquet("stock.parquet")
    source = {"polars": frame, "pandas": pd.DataFrame(frame.to_dict(as_series=False)), "parquet": "stock.parquet"}[kind]
    workspace = Workspace("w")
    for table in (workspace.predict(model, source, output="out.csv"), workspace.triage(source).table):
        assert table[frame.columns].equals(frame)
    assert read("out.csv")["litres"].to_list() == ["1.6", "1e-9"]


def test_a_rows_photos_stay_one_group_and_pattern_fields_are_added(curbside, model):
    Path("stock.csv").write_text(f"photos,colour\n{A0}|{B0},red\n{A1}|{B1},blue\n")
    table = Workspace("w").predict(model, "stock.csv", pattern="{side}/*")
    assert table["listing"].rle_id().to_list() == [0, 0, 1, 1] and table["side"].to_list() == list("abab")


def test_only_the_users_trusted_labels_are_trusted_when_read_back(curbside, model):
    rows = f"{A0},a,person,yes\n{A1},a,model,no\n{B0},b,person,yes\n{B1},b,,no\n"
    Path("labels.csv").write_text(f"path,label,label_source,usable\n{rows}")
    curbside("predict", model, "labels.csv", "--csv", "out.csv")
    read("out.csv").with_columns(label=pl.Series(list("xxyy"))).write_csv("out.csv")

    def untrusted(label):
        files = draft_dataset(listed("out.csv", path_column="path"), None, Settings(label=label)).files.collect()
        return files.select(is_unscorable(files)).to_series().to_list()

    assert untrusted("label") == [True] * 4
    assert untrusted("input_label") == untrusted("input_usable") == [False, True, False, False]


def test_a_triaged_table_of_boxes_is_read_back(curbside):
    Path("boxes.csv").write_text(f"file_path,kind,xmin,ymin,xmax,ymax\n{A0},car,1,1,40,40\n{B0},bus,2,2,50,50\n")
    curbside("triage", "boxes.csv", "--csv", "out.csv")
    assert curbside("triage", "--corrections", "out.csv").exit_code == 0
    assert "labels of 2 photos" in curbside("import-labels", "kind", "out.csv").stdout


@pytest.mark.parametrize("box", ["x1,y1,x2,y2", "xmin,ymin,xmax,ymax", "x0,y0,x1,y1"])
def test_the_users_boxes_survive_triage_and_predict(curbside, model, box):
    Path("0.csv").write_text(f"path,{box}\n{A0},1,2,40,41\n{A0},3,4,50,51\n")
    for number, command in enumerate([["triage"], ["predict", model], ["triage"]], 1):
        curbside(*command, f"{number - 1}.csv", "--csv", f"{number}.csv")
        assert listed(f"{number}.csv").files["x1", "y1", "x2", "y2"].rows() == [(1, 2, 40, 41), (3, 4, 50, 51)]


def test_editing_one_of_a_photos_rows_is_a_correction(curbside):
    Path("stock.csv").write_text(f"photo,usable\n{A0},yes\n{B0},yes\n{A0},yes\n")
    curbside("triage", "stock.csv", "--csv", "out.csv")
    table = read("out.csv")
    assert table["usable"].to_list() == ["no"] * 3
    table.with_columns(usable=pl.Series(["yes", "no", "no"])).write_csv("out.csv")
    workspace = Workspace()
    for _ in range(2):
        assert workspace.triage(corrections="out.csv").table["usable"][0] == "yes"
    assert workspace._store.catalog.labels("person")["value"].to_list() == ["yes"]


@given(st.lists(st.none() | st.integers(0, 9), min_size=1), st.integers(1, 4))
def test_streamed_answers_reach_the_right_rows(photos, batch_size):
    order = list(dict.fromkeys(photo for photo in photos if photo is not None))
    rows = pl.DataFrame({"sample": [photo if photo is None else order.index(photo) for photo in photos]})
    answers = pl.DataFrame({"photo": np.array(order, int)})
    pairs = answers_by_row(rows, rows["sample"].cast(pl.UInt32), list(chunked(answers, batch_size)) or [answers])
    assert pl.concat(answer for _, answer in pairs)["photo"].to_list() == photos

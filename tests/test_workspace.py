import html
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

from curbside import Workspace
from curbside.errors import ModelError, WorkspaceError
from curbside.models.saved_model import load_model

from pictures import class_folders, picture, put, rows_of


def test_adding_again_reads_only_what_changed(tmp_path):
    workspace, photos = Workspace(tmp_path / "photos/workspace"), class_folders(tmp_path / "photos")
    assert [workspace.add(photos).read for _ in range(2)] == [40, 0]
    put(photos, "a/0.png", "a/new.png", first_seed=77)
    os.remove(photos / "b/0.png")
    assert workspace.add(photos).read == 2
    assert workspace.status().sources == {str(photos): 40}


def test_train_uses_all_that_was_added_and_run_only_its_source(backbone, tmp_path):
    workspace = Workspace(tmp_path / "w")
    workspace.add(class_folders(tmp_path / "one", ["a"]) / "a")
    workspace.add(class_folders(tmp_path / "two", ["b", "c"], first_seed=100))
    assert len(workspace.train(backbone=backbone).scores.per_class) == 3
    assert len(workspace.run(tmp_path / "two", backbone=backbone).scores.per_class) == 2


def test_a_second_run_keeps_earlier_photos_in_place(backbone, tmp_path):
    workspace, photos = Workspace(tmp_path / "w"), class_folders(tmp_path / "photos")
    before = rows_of(workspace.run(photos, backbone=backbone).report.with_name("split.csv"))
    put(photos, *(f"{c}/new{n}.png" for c in "abc" for n in range(9)), first_seed=100)
    after = rows_of(workspace.run(photos, backbone=backbone).report.with_name("split.csv"))
    assert {(row["path"], row["split"]) for row in before} < {(row["path"], row["split"]) for row in after}


def test_a_moved_workspace_works_without_its_cache(backbone, tmp_path):
    archive = shutil.make_archive(tmp_path / "photos", "zip", class_folders(tmp_path / "photos"))
    Workspace(tmp_path / "w [1]").add(archive)
    result = Workspace(tmp_path / "w [1]").train(backbone=backbone, name="m")
    moved = Workspace((tmp_path / "w [1]").rename(tmp_path / "moved 100%"))
    shutil.rmtree(moved.root / "cache")
    assert moved.evaluate("m").scores == result.scores == moved.train(backbone=backbone).scores


def test_bad_files_are_listed_and_the_run_goes_on(backbone, tmp_path):
    photos = class_folders(tmp_path / "photos")
    (photos / "a/empty.jpg").touch()
    (photos / "a/cut.png").write_bytes((photos / "a/0.png").read_bytes()[:-2000])
    report = Workspace(tmp_path / "w").run(photos, backbone=backbone).report
    fates = rows_of(report.with_name("files.csv"))
    assert len(fates) == 42 and [row["reason"] for row in fates if row["status"] == "failed"] == [
        "truncated file",
        "empty file",
    ]
    assert "cut.png" in report.read_text()


def test_a_model_is_replaced_only_when_asked(backbone, tmp_path):
    workspace, photos = Workspace(tmp_path / "w"), class_folders(tmp_path / "photos")
    workspace.run(photos, backbone=backbone, name="m")
    for name, cause in (("m", "--overwrite"), ("../m", "can't name a folder")):
        with pytest.raises(WorkspaceError, match=cause):
            workspace.run(photos, backbone=backbone, name=name)
    workspace.run(photos, backbone=backbone, name="m", overwrite=True, penalty=7)
    assert list(workspace.status().models) == ["m"] and "penalty 7" in workspace.status().models["m"]


def test_predictions_have_the_columns_asked_for(trained, signs):
    table = trained[0].predict("signs", signs / "Stop", top=3, probabilities=True, unsure_below=0.9)
    assert table.columns[:8] == ["path", "label", "confidence", "error", "name", "unsure", "label_2", "confidence_2"]
    assert np.allclose(table.select(pl.selectors.starts_with("p_")).sum_horizontal(), 1, atol=1e-5)
    assert ((table["unsure"] == "yes") == (table["confidence"] < 0.9)).all()
    assert set(table.filter(label="Stop")["name"]) == {"Halt!"}


def test_arrays_and_files_get_the_same_answers(trained, signs):
    paths = sorted(signs.glob("*/*0/0.jpg"))
    by_array = trained[0].predict("signs", [np.asarray(Image.open(path)) for path in paths])
    assert by_array.drop("path").equals(trained[0].predict("signs", *paths).drop("path"))
    assert len(trained[0].predict("signs", np.asarray(picture(0)))) == 1


def test_an_unknown_model_lists_the_known_ones(trained, signs):
    with pytest.raises(ModelError, match="which has: signs"):
        trained[0].predict("sings", signs)


def test_real_signs(real_data, tmp_path):
    result = Workspace(tmp_path).run(real_data / "gtsrb/train", preset="gtsrb", effort="quick", epochs=2)
    assert result.scores.accuracy.value > 0.96 and result.scores.calibration_error < 0.02


def test_real_cars_with_the_default_backbone(real_data, tmp_path):
    result = Workspace(tmp_path).run(
        real_data / "brands/train.csv", label="brand", where="brand=Mazda,Tesla,Dodge,Chevrolet", folds=3
    )
    assert result.scores.accuracy.value > 0.93


def test_a_loaded_model_is_kept_until_its_folder_changes(signs, tmp_path):
    workspace = Workspace(tmp_path)
    options = {"network": "linear", "epochs": 1, "name": "m", "overwrite": True}
    folder = workspace.run(signs, **options).model
    assert workspace._store.open_model("m").model is workspace._store.open_model(folder).model
    workspace.run(signs, names=dict.fromkeys(load_model(folder).classes, "new"), **options)
    assert set(workspace.predict("m", signs)["name"]) == {"new"}


def test_a_result_prints_its_score_and_shows_its_report_in_a_notebook(trained):
    result = trained[1]
    assert f"Test accuracy {result.scores.accuracy.value:.2%}" in str(result) and len(repr(result.scores)) < 600
    shown = result._repr_html_()
    before, after = html.unescape(shown.split('"')[1]).split('<base href="about:srcdoc">')
    assert shown.count("<") == 2 and before + after == result.report.read_text()


def test_predict_takes_what_a_notebook_has_at_hand(trained, signs):
    workspace, result = trained
    paths = sorted(signs.glob("Stop/*/2.jpg"))
    wanted, turned = workspace.predict(result, paths)["confidence"].to_list(), []
    for path in paths:
        turned.append(Image.open(path).transpose(Image.Transpose.ROTATE_90))
        turned[-1].getexif()[0x0112] = 6
    pattern, column = str(signs / "Stop/*/2.jpg"), pl.Series(list(map(str, paths)))
    for source in (pattern, iter(paths), tuple(paths), column, column.to_pandas(), map(Path.read_bytes, paths), turned):
        assert workspace.predict(result, source)["confidence"].to_list() == wanted
    assert workspace.predict(result, Image.open(paths[0]))["confidence"].to_list() == wanted[:1]


def test_whoever_may_read_one_of_a_models_files_may_read_them_all(trained):
    assert len({file.stat().st_mode for file in trained[1].model.iterdir()}) == 1

import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from PIL import Image

from curbside import CurbsideError, Workspace
from curbside.inference.onnx_runtime import run_exported_model
from curbside.pipelines import export

from pictures import tinted

ALONE = """
import json, os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
(photo,) = session.get_inputs()
probabilities = session.run(None, {photo.name: np.load(sys.argv[2])})[0]
print(json.loads(session.get_modelmeta().custom_metadata_map["classes"])[probabilities.argmax()])
"""
SMALL = {"network": "vgg", "width": 4, "epochs": 6, "image_size": 16}


def gap(workspace, model, file, paths):
    predicted = workspace.predict(model, paths, probabilities=True).select("^p_.*$").to_numpy()
    return np.abs(run_exported_model(file, paths) - predicted).max(1)


def test_an_export_runs_with_onnxruntime_alone_on_any_size(trained, signs, tmp_path):
    workspace, result = trained
    done = workspace.export("signs", tmp_path / "signs.onnx")
    assert done.agreement > 0.98 and done.model_accuracy == result.scores.accuracy.value
    photo = next((signs / "Stop").rglob("*.*"))
    np.save(tmp_path / "photo.npy", np.asarray(Image.open(photo).convert("RGB").resize((901, 870))))
    said = subprocess.check_output([sys.executable, "-c", ALONE, done.file, tmp_path / "photo.npy"], text=True)
    assert said.strip() == workspace.predict("signs", photo)["label"][0]
    assert str(workspace.root).encode() not in done.file.read_bytes()
    with pytest.raises(CurbsideError, match="--overwrite"):
        workspace.export("signs", done.file)


@pytest.mark.parametrize(
    "settings",
    [
        SMALL | {"members": 3, "combine": "vote", "equalise": "clahe"},
        SMALL | {"image_size": [16, 24], "tta": True},
        SMALL | {"crop": "box"},
        {"regions": True, "tta": True, "mirror_keeps": ["green"], "mirror_swaps": {"red": "blue"}},
    ],
    ids=["vote", "sizes", "localiser", "mirrored regions"],
)
def test_every_kind_of_model_exports(settings, backbone, tmp_path):
    table, workspace = tinted(tmp_path / "photos").with_columns(x1=10, y1=8, x2=70, y2=60), Workspace(tmp_path / "w")
    model = workspace.run(table, label="truth", backbone=backbone, **settings).model
    assert (
        np.median(gap(workspace, model, workspace.export(model, tmp_path / "m.onnx").file, table["path"].to_list()))
        < 0.01
    )


def test_a_car_model_exports_with_its_crop_and_its_views(scrape, backbone, tmp_path):
    workspace, table = Workspace(tmp_path / "w"), scrape.select("path", half=pl.col("listing").rank("dense") % 2)
    workspace.triage(table, corrections=table.head(3).with_columns(view=pl.lit("rear")))
    options = {
        "group": "none",
        "triage": True,
        "per_view": True,
        "regions": False,
        "shares": [85, 10, 5],
        "penalty": 0.01,
    }
    model = workspace.run(table, label="half", backbone=backbone, **options).model
    file = workspace.export(model, tmp_path / "m.onnx").file
    assert np.quantile(gap(workspace, model, file, table["path"].to_list()), 0.9) < 0.03


def test_int8_is_smaller_and_reports_its_cost(trained, backbone, tmp_path):
    workspace = trained[0]
    whole, small = (workspace.export("signs", tmp_path / f"{int8}.onnx", int8=int8) for int8 in (False, True))
    assert small.file.stat().st_size < whole.file.stat().st_size / 2 and small.accuracy > whole.accuracy - 0.07
    other = Workspace(tmp_path / "w")
    photos = tinted(tmp_path / "photos")
    for side in (32, 40):  # at its own size SigLIP is int8 already, and at another it is traced
        model = other.run(photos, label="truth", backbone=backbone, image_size=side).model
        assert other.export(model, tmp_path / f"{side}.onnx", int8=True).accuracy > 0.9


def test_a_mismatch_is_refused_even_away_from_the_workspace(trained, tmp_path, monkeypatch):
    moved, workspace = shutil.copytree(trained[1].model, tmp_path / "moved"), Workspace(tmp_path / "w")
    assert workspace.export(moved, tmp_path / "good.onnx").checked_on == "drawn images"
    monkeypatch.setattr(export, "run_exported_model", lambda *given: np.roll(run_exported_model(*given), 1, axis=1))
    with pytest.raises(CurbsideError, match="disagrees"):
        workspace.export(moved, tmp_path / "bad.onnx")
    assert [file.name for file in tmp_path.glob("*.*")] == ["good.onnx"]


def test_a_phone_photo_is_read_sparsely_to_the_same_answer(trained, signs, tmp_path):
    workspace, paths = trained[0], []
    for at, sign in enumerate(sorted(signs.glob("*/*/2.jpg"))[::20]):
        large = np.asarray(Image.open(sign).resize((4032, 3024))) + np.random.default_rng(0).normal(
            0, 8, (3024, 4032, 1)
        )
        Image.fromarray(large.clip(0, 255).astype(np.uint8)).save(path := tmp_path / f"{at}.jpg")
        paths.append(str(path))
    assert np.median(gap(workspace, "signs", workspace.export("signs", tmp_path / "m.onnx").file, paths)) < 0.02

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from curbside import Workspace
from curbside.errors import ModelError
from curbside.models.saved_model import load_model


def test_a_model_is_plain_files_with_no_paths(trained, signs):
    workspace, result = trained
    assert sorted(file.name for file in result.model.iterdir()) == ["model.json", "network.onnx", "tensors.safetensors"]
    for file in result.model.iterdir():
        assert not any(str(path).encode() in file.read_bytes() for path in (signs, workspace.root, sys.prefix))


def test_a_moved_model_predicts_alike_without_torch_or_telemetry(trained, signs, tmp_path):
    workspace, result = trained
    program = (
        "import sys, curbside\n"
        "print(curbside.Workspace().predict(*sys.argv[1:])['confidence'].to_list())\n"
        "assert not {'torch', 'openvino_telemetry', 'sqlalchemy'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", program, shutil.copytree(result.model, tmp_path / "moved"), signs / "Stop"]
    printed = subprocess.check_output(command, cwd=tmp_path)
    assert json.loads(printed) == workspace.predict("signs", signs / "Stop")["confidence"].to_list()
    assert [path.name for path in tmp_path.iterdir()] == ["moved"]


def test_a_photos_output_does_not_depend_on_the_batch(trained):
    network = load_model(trained[1].model).members[0].network
    frames = np.random.default_rng(0).integers(256, size=(70, 48, 48, 3), dtype=np.uint8)
    assert (network.run(frames)[41] == network.run(frames[41:42])[0]).all()


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("model.json", '{"format": 99}', "newer"),
        ("model.json", "{", "not a whole"),
        ("tensors.safetensors", "", "not a whole"),
        ("network.onnx", "junk", "damaged"),
    ],
)
def test_a_damaged_model_is_named(file, text, cause, trained, signs, tmp_path):
    (shutil.copytree(trained[1].model, tmp_path / "model") / file).write_text(text)
    with pytest.raises(ModelError, match=cause):
        Workspace(tmp_path).predict(tmp_path / "model", signs)

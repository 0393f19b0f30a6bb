import json

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

from curbside import CurbsideError, Workspace
from curbside.models.saved_model import load_model

from pictures import picture, tinted

CUSTOM_NETWORK = """
from torch import nn

class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.filters, self.readout = nn.Conv2d(3, 8, 8, 8), nn.Linear(32, classes)

    def forward(self, x):
        return self.readout(self.filters(x).relu().view(len(x), -1))
"""


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return tinted(tmp_path_factory.mktemp("colours"))


@pytest.fixture
def run(colours, tmp_path):
    return lambda **settings: Workspace(tmp_path / "w").run(
        colours, label="truth", **{"epochs": 12, "image_size": 16} | settings
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"network": "linear", "input_range": "centred"},
        {"network": "mlp", "width": 32, "depth": 1, "input_range": "-1..1"},
        {"network": "lenet", "epochs": 30, "equalise": "clahe"},
        {"network": "cnn", "width": 8, "dropout": 0, "batch_size": 8, "learning_rate": 0.005},
        {"network": "vgg", "width": 8, "robust": True, "epochs": 25},
    ],
    ids=lambda settings: settings["network"],
)
def test_each_network_learns(settings, run):
    result = run(**settings)
    assert result.scores.accuracy.value > 0.85 and "Parameters" in result.report.read_text()


def test_your_own_network_as_a_file_or_a_module(run, tmp_path):
    (tmp_path / "net.py").write_text(CUSTOM_NETWORK)
    result = run(network=f"{tmp_path}/net.py:Net", epochs=25)
    assert result.scores.accuracy.value > 0.85 and "net.py" not in (result.model / "model.json").read_text()
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 3))
    before = module[1].weight.clone()
    assert run(network=module).scores.accuracy.value > 0.85 and module[1].weight.equal(before)
    for network, cause in [
        (torch.nn.Flatten(), r"must give \[2, 3\]"),
        (torch.nn.Linear(5, 3), "--image-size"),
        ("resnet", "--backbone"),
    ]:
        with pytest.raises(CurbsideError, match=cause):
            run(network=network)


def test_early_stopping_and_tensorboard(run, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    noise = {"learning_rate": 0.5, "grayscale": True, "network": "cnn", "width": 4}
    curve = json.loads(
        run(epochs=200, patience=2, tensorboard=True, **noise).report.with_name("metrics.json").read_text()
    )["curve"]
    logs = EventAccumulator(str(next((tmp_path / "w/tensorboard").iterdir()))).Reload()
    assert (
        len(logs.Scalars("accuracy/validation")) == len(curve) < 30
        and logs.Tags()["images"]
        and logs.Tags()["histograms"]
    )


def test_fine_tuning_changes_only_the_unfrozen_part(run, backbone):
    import onnx
    from safetensors.numpy import load_file

    results = [run(backbone=backbone, unfreeze=blocks, epochs=2, image_size=None) for blocks in (1, "all")]
    assert min(result.scores.accuracy.value for result in results) > 0.85
    last, whole = (
        {tensor.name: tensor.raw_data for tensor in onnx.load(result.model / "network.onnx").graph.initializer}
        for result in results
    )
    patches = load_file(f"{backbone}/model.safetensors")["vision_model.embeddings.patch_embedding.weight"].tobytes()
    assert patches in last.values() and patches not in whole.values()


def test_a_timm_network_frozen_and_fine_tuned(run, real_data):
    frozen, tuned = (
        run(backbone="timm/mobilenetv3_large_100.ra_in1k", image_size=64, epochs=2, **settings)
        for settings in ({"regions": True}, {"unfreeze": 2})
    )
    assert frozen.scores.accuracy.value > 0.85 and tuned.scores.accuracy.value > 0.85


def test_a_localiser_learns_to_cut_the_subject_out(tmp_path):
    random, rows = np.random.default_rng(0), []
    for number in range(300):
        scene, (x, y) = picture(number, (96, 96)).convert("L").convert("RGB"), random.integers(4, 62, 2).tolist()
        scene.paste(Image.new("RGB", (30, 30), colour := ("red", "blue")[number % 2]), (x, y))
        scene.save(path := tmp_path / f"{number * 7919}x.png")
        rows.append((str(path), colour, x, y, x + 30, y + 30))
    table, workspace = (
        pl.DataFrame(rows, ["path", "label", "x1", "y1", "x2", "y2"], orient="row"),
        Workspace(tmp_path / "w"),
    )
    study = workspace.compare(table, study="crop", network="linear", epochs=5, image_size=16, group="none")
    assert len(study.cases) == 4 and study.cases["Trained cropped, given cropped"].accuracy.value > 0.95
    network = load_model(workspace.root / "models/label-cropped").locator.network
    boxes = network.run_shard([(path, (0, 0, 1, 1)) for path in table["path"]])[0]
    assert np.abs(96 * boxes - table[:, 2:].to_numpy()).mean() < 6
    assert (workspace.predict("label-cropped", table)["label"] == table["label"]).mean() > 0.95


def test_a_head_finds_the_region_that_decides(tmp_path, backbone):
    for number in range(120):
        scene, colours = picture(number, (64, 64)), ["red", "blue"][:: 1 if number % 2 else -1]
        for colour, place in zip(colours, [(0, 48), (48, 0)], strict=True):
            scene.paste(Image.new("RGB", (16, 16), colour), place)
        (folder := tmp_path / "photos" / colours[0]).mkdir(parents=True, exist_ok=True)
        scene.save(folder / f"{number}.png")
    result = Workspace(tmp_path / "w").run(tmp_path / "photos", backbone=backbone, group="none")
    assert result.scores.accuracy.value > 0.95 and "grid" in load_model(result.model).about["description"]

"""The code that a GPU takes. It runs on the GPU that torch finds, and otherwise on torch's CPU device."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest
import torch
from torch import nn

from curbside import CurbsideError, Progress, Workspace
from curbside.images.corruptions import CORRUPTIONS, corrupt
from curbside.images.decode import FULL_BOX
from curbside.images.framing import crop_batch
from curbside.inference.triage_network import triage_network
from curbside.models.backbone import Backbone
from curbside.models.device import torch_device
from curbside.models.device_choice import TORCH_CPU, find_gpus
from curbside.models.model import Model
from curbside.models.runtime import Network, relative_error, sample_frames
from curbside.models.saved_model import load_model
from curbside.progress import SILENT
from curbside.training import loop
from curbside.training.loop import Trainer

from pictures import tinted

DEVICE = next(iter(find_gpus()), TORCH_CPU)
# On torch's CPU device, training is what the other tests have covered already.
needs_a_gpu = pytest.mark.skipif(DEVICE == TORCH_CPU, reason="needs a GPU")


@pytest.fixture
def ran(monkeypatch):
    """The names of the files of the networks that ran on the device. A network that runs anywhere else is an error."""
    names, run = set(), Network.run

    def run_on_the_device(network, frames):
        assert network.device == DEVICE and network.runner
        names.add(network.file.name)
        return network.runner.run(frames)

    def run_and_record(network, frames):
        is_comparison_on_loading = network.device == "cpu" and np.array_equal(frames, sample_frames(network.side, 2))
        return run(network, frames) if is_comparison_on_loading else run_on_the_device(network, frames)

    monkeypatch.setattr(Network, "run", run_and_record)
    monkeypatch.setattr(Model, "close_calls", lambda _, probabilities: np.zeros(len(probabilities), bool))
    return names


@pytest.fixture(scope="module")
def few_signs(signs):
    return sorted(map(str, signs.rglob("*.jpg")))[::40]


class Notes(Progress):
    def __init__(self, stop_at=None):
        self.lines, self._stop_at = [], stop_at

    def note(self, text):
        self.lines.append(text)
        if self._stop_at and text.startswith(self._stop_at):
            raise KeyboardInterrupt


def test_a_saved_model_runs_on_the_device_in_every_command(trained, few_signs, ran, tmp_path):
    shutil.copytree(trained[0].root, tmp_path / "w")
    workspace = Workspace(tmp_path / "w")
    commands = [
        lambda: workspace.predict("signs", few_signs, device=DEVICE),
        lambda: workspace.evaluate("signs", device=DEVICE),
        lambda: workspace.explain("signs", few_signs[0], device=DEVICE),
        lambda: workspace.robustness("signs", sample=2, device=DEVICE),
        lambda: workspace.ensemble("signs", tta=True, device=DEVICE),
    ]
    for command in commands:
        ran.clear()
        command()
        assert ran == {"network.onnx"}


def test_triage_and_thumbnails_run_on_the_device(few_signs, ran, tmp_path):
    workspace = Workspace(tmp_path)
    assert len(workspace.triage(few_signs[2:], device=DEVICE).table) == len(few_signs) - 2 and ran == {"triage.onnx"}
    ran.clear()
    workspace.thumbnails(pl.DataFrame({"thumbnail": few_signs[:1], "photos": few_signs[1:2]}), device=DEVICE)
    assert ran == {"triage.onnx"}


def test_the_server_runs_on_the_device(trained, few_signs, ran):
    with trained[0].serve("signs", port=0, device=DEVICE) as server, httpx.Client(trust_env=False) as client:
        files = {"file": Path(few_signs[0]).read_bytes()}
        assert client.post(f"{server.url}predict", files=files).json()["label"] == Path(few_signs[0]).parts[-3]
        assert client.post(f"{server.url}triage", files=files).json()["usable"] is False
        assert client.post(f"{server.url}triage", files={"file": b"text"}).status_code == 422
    assert ran == {"network.onnx", "triage.onnx"}


def test_the_labelling_session_runs_on_the_device(backbone, ran, tmp_path):
    workspace = Workspace(tmp_path / "w")
    workspace.import_labels("colour", tinted(tmp_path / "photos", each=3), label="truth")
    workspace.add(tinted(tmp_path / "more", each=1, first_seed=100).select("path"))
    workspace.apply("colour", above=0.4, backbone=backbone, device=DEVICE)
    assert Backbone(backbone, workspace.root / "cache/backbones", SILENT, device="cpu").network.file.name in ran


def test_models_stored_by_an_earlier_release_run_on_the_device(ran, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stored/format-1.zip", tmp_path)
    for name, confidences in json.loads((tmp_path / "expected.json").read_text())["confidences"].items():
        predictions = Workspace(tmp_path).predict(name, tmp_path / "photos", device=DEVICE)
        assert predictions["confidence"].to_list() == pytest.approx(confidences, abs=0.05) and ran


def test_the_locator_and_every_member_run_on_the_device(signs, ran, tmp_path):
    paths = sorted(signs.rglob("*.jpg"))
    table = pl.DataFrame({"path": map(str, paths), "label": [path.parts[-3] for path in paths]})
    options = {"effort": "quick", "epochs": 1, "width": 4, "members": 2, "device": DEVICE}
    workspace = Workspace(tmp_path)
    teacher = workspace.run(table.with_columns(x1=0.1, y1=0.1, x2=0.9, y2=0.9), crop="box", **options)
    ran.clear()
    workspace.predict(teacher, paths[0], device=DEVICE)
    assert ran == {"locator.onnx", "network.onnx", "network-2.onnx"}
    assert load_model(teacher.model).about["settings"]["device"] == "auto"  # Another machine may train on from it.


def test_outputs_are_cached_apart_from_the_cpus_and_ignore_the_batch(signs, backbone, tmp_path):
    crops = [(str(path), FULL_BOX) for path in sorted(signs.rglob("*.jpg"))[:40]]
    for network in (triage_network(), Backbone(backbone, tmp_path, SILENT, device="cpu").network):
        moved, frames = network.on(DEVICE), crop_batch(crops, network.side, network.detail)[0]
        outputs, errors = moved.run_shard([*crops, (str(tmp_path / "missing.jpg"), FULL_BOX)])  # It uses a process.
        assert errors[:40] == [None] * 40 and errors[40]
        assert relative_error(outputs[:40], network.run(frames)) < 0.05
        assert np.array_equal(moved.run(frames[35:36])[0], outputs[35])
        assert moved.cache_key != network.cache_key == moved.on("cpu").cache_key


def test_labels_are_the_cpus_even_where_classes_are_nearly_tied(backbone, tmp_path):
    workspace, table = Workspace(tmp_path / "w"), tinted(tmp_path / "photos", each=20)
    # These labels have nothing to do with the pictures, so the model is unsure of every one.
    table = table.with_columns(truth=pl.Series(["one", "two"] * 30))
    result = workspace.run(table, label="truth", backbone=backbone, regions=False, device=DEVICE)
    on_device, on_cpu = (workspace.predict(result, table["path"], device=name) for name in (DEVICE, "cpu"))
    assert on_cpu["confidence"].max() < 0.7 and on_device.equals(on_cpu)


@pytest.mark.parametrize(
    "options",
    [{}, *(pytest.param(each, marks=needs_a_gpu) for each in [{"regions": True}, {"unfreeze": "all", "epochs": 2}])],
    ids=str,
)
def test_the_report_scores_what_predict_returns(options, backbone, ran, tmp_path):
    workspace, table = Workspace(tmp_path / "w"), tinted(tmp_path / "photos")
    result = workspace.run(table, label="truth", backbone=backbone, device=DEVICE, **options)
    test = pl.read_csv(result.report.with_name("split.csv")).filter(split="test")
    is_correct = workspace.predict(result, test, device=DEVICE)["label"] == test["label"]
    assert result.scores.accuracy.value == pytest.approx(is_correct.mean()) and is_correct.mean() > 0.9 and ran
    assert workspace.evaluate(result, device=DEVICE).scores == result.scores


def test_training_that_runs_out_of_memory_takes_the_same_steps_in_smaller_passes(signs, tmp_path, monkeypatch):
    def train(name, room):
        def backward_if_it_fits(trainer, rows, share):
            trainer.augment = unaugmented
            batch = backward(trainer, rows, share)
            if len(rows) > room:  # Gradients have been added by now, and must not count twice.
                raise torch.OutOfMemoryError
            return batch

        monkeypatch.setattr(Trainer, "_backward", backward_if_it_fits)
        options = {"network": "linear", "image_size": 32, "epochs": 2, "batch_size": 30, "device": DEVICE}
        model = load_model(Workspace(tmp_path / name, notes).run(signs, **options).model)
        return max(model.members[0].weights.values(), key=np.size)

    def unaugmented(frames, *_):
        warps = torch.eye(2, 3, device=frames.device).expand(len(frames), 2, 3)
        return nn.functional.interpolate(frames.permute(0, 3, 1, 2) / 255, 32), warps

    backward, notes = Trainer._backward, Notes()
    monkeypatch.setattr(loop, "fastest_precision", lambda _: torch.float32)
    assert relative_error(train("small", room=8), train("large", room=30)) < 1e-3
    assert sum("ran out of memory, so each step now takes 4 passes" in line for line in notes.lines) == 1
    with pytest.raises(CurbsideError, match="too little memory to train"):
        train("none", room=1)


@needs_a_gpu
@pytest.mark.parametrize(
    "options", [{}, {"robust": True}, {"network": "vgg", "equalise": "clahe"}, {"network": "cnn"}], ids=str
)
def test_a_network_learns_and_a_resumed_run_gives_the_same_weights(options, signs, tmp_path):
    def run(folder, progress):
        return Workspace(tmp_path / folder, progress).run(signs, effort="quick", epochs=30, device=DEVICE, **options)

    with pytest.raises(KeyboardInterrupt):
        run("stopped", Notes(stop_at="Epoch 2/"))
    resumed, unbroken = run("stopped", SILENT), run("unbroken", SILENT)
    assert (resumed.model / "network.onnx").read_bytes() == (unbroken.model / "network.onnx").read_bytes()
    assert unbroken.scores.accuracy.value > 0.4
    assert f"on {DEVICE}" in Workspace(tmp_path / "unbroken").status().models["model"]


@needs_a_gpu
def test_distillation(trained, tmp_path):
    shutil.copytree(trained[0].root, tmp_path / "w")
    student = Workspace(tmp_path / "w").distil("signs", effort="quick", epochs=20, device=DEVICE)
    assert student.scores.accuracy.value > 0.6


@pytest.mark.skipif(not DEVICE.startswith("cuda"), reason="needs a CUDA or ROCm GPU")
def test_a_gpu_that_really_runs_out_of_memory_goes_on():
    runner, frames = replace(triage_network(), device=DEVICE).runner, sample_frames(192, 300)
    expected, batch_size = runner.run(frames), runner.batch_size
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + batch_size * runner._graph.bytes_per_frame / 4
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties().total_memory)
    try:
        assert relative_error(runner.run(frames), expected) < 0.01 and runner.batch_size < batch_size
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@needs_a_gpu
@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_every_corruption_runs(kind):
    pixels = torch.randint(256, (4, 3, 48, 48), device=torch_device(DEVICE)).float()
    changed = corrupt(pixels, kind, 5)
    assert changed.device == pixels.device and changed.isfinite().all() and not changed.equal(pixels)

"""The CUDA path. These tests skip on a machine with no such GPU, even in CI."""

import numpy as np
import polars as pl
import pytest
import torch

from curbside import CurbsideError, Progress, Workspace
from curbside.images.corruptions import CORRUPTIONS, corrupt
from curbside.images.framing import crop_to_square
from curbside.models.backbone import Backbone
from curbside.progress import SILENT

from pictures import picture, tinted

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class Interrupt(Progress):
    def note(self, text):
        if text.startswith("Epoch 2/"):
            raise KeyboardInterrupt


@pytest.mark.parametrize(
    "options", [{}, {"robust": True}, {"network": "vgg", "equalise": "clahe"}, {"network": "cnn"}], ids=str
)
def test_a_network_learns_and_a_resumed_run_gives_the_same_weights(options, signs, tmp_path):
    def run(folder, progress):
        return Workspace(tmp_path / folder, progress).run(signs, effort="quick", epochs=30, device="cuda", **options)

    with pytest.raises(KeyboardInterrupt):
        run("stopped", Interrupt())
    resumed, unbroken = run("stopped", SILENT), run("unbroken", SILENT)
    assert (resumed.model / "network.onnx").read_bytes() == (unbroken.model / "network.onnx").read_bytes()
    assert (
        unbroken.scores.accuracy.value > 0.4 and "on cuda" in Workspace(tmp_path / "unbroken").status().models["model"]
    )


def test_gpu_features_match_the_cpus_are_cached_separately_and_ignore_the_batch(backbone, tmp_path):
    gpu, cpu = (Backbone(backbone, tmp_path, SILENT, device=device).network for device in ("cuda", "cpu"))
    frames = np.stack([crop_to_square(np.asarray(picture(seed)), 32) for seed in range(40)])
    assert (gpu.run(frames) * cpu.run(frames)).sum(1).min() > 0.995
    assert np.array_equal(gpu.run(frames[35:36])[0], gpu.run(frames)[35])
    assert gpu.cache_key != cpu.cache_key == gpu.on_cpu().cache_key


@pytest.mark.parametrize(
    "options", [{}, {"regions": True}, {"robust": True}, {"unfreeze": "all", "epochs": 2}], ids=str
)
def test_the_report_scores_what_predict_returns(options, backbone, tmp_path):
    workspace, table = Workspace(tmp_path / "w"), tinted(tmp_path / "photos")
    result = workspace.run(table, label="truth", backbone=backbone, device="cuda", **options)
    test = pl.read_csv(result.report.with_name("split.csv")).filter(split="test")
    predictions = workspace.predict(result, test)
    is_correct = predictions["label"] == test["label"]
    assert result.scores.accuracy.value == pytest.approx(is_correct.mean()) and is_correct.mean() > 0.9
    assert workspace.evaluate(result).scores == result.scores


def test_distillation_and_the_localiser(signs, tmp_path):
    workspace, paths = Workspace(tmp_path), sorted(signs.rglob("*.jpg"))
    table = pl.DataFrame({"path": map(str, paths), "label": [path.parts[-3] for path in paths]})
    boxed = table.with_columns(x1=0.1, y1=0.1, x2=0.9, y2=0.9)
    teacher = workspace.run(boxed, crop="box", effort="quick", epochs=20, device="cuda")
    assert workspace.distil(teacher, effort="quick", epochs=20, device="cuda").scores.accuracy.value > 0.6


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_every_corruption_runs(kind):
    pixels = torch.randint(256, (4, 3, 48, 48), device="cuda").float()
    changed = corrupt(pixels, kind, 5)
    assert changed.is_cuda and changed.isfinite().all() and not changed.equal(pixels)


def test_a_gpu_that_is_not_there_is_named(signs, tmp_path):
    with pytest.raises(CurbsideError, match="no device cuda:99"):
        Workspace(tmp_path).run(signs, device="cuda:99")

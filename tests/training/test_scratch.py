import numpy as np
import polars as pl
import pytest

from curbside import Progress, Settings, Workspace
from curbside.metrics import softmax
from curbside.pipelines.label import labelling_backbones
from curbside.pipelines.store import Store
from curbside.settings import DEFAULT_BACKBONE
from curbside.training.calibration import fit_temperature
from curbside.training.recipe import choose_method


class Notes(Progress):
    def __init__(self, stop_at=None):
        self.lines, self.stop_at = [], stop_at

    def note(self, text):
        self.lines.append(text)
        if self.stop_at and text.startswith(self.stop_at):
            raise KeyboardInterrupt


def test_the_compact_network_learns(trained):
    assert trained[1].scores.accuracy.value > 0.75


def test_a_stopped_run_resumes_to_the_very_model_of_an_unbroken_one(signs, tmp_path):
    def weights(folder, progress, seed=3):
        result = Workspace(tmp_path / folder, progress).run(signs, effort="quick", epochs=4, seed=seed)
        return (result.model / "network.onnx").read_bytes()

    with pytest.raises(KeyboardInterrupt):
        weights("stopped", Notes(stop_at="Epoch 2/"))
    notes = Notes()
    assert weights("stopped", notes) == weights("unbroken", Progress()) != weights("unbroken", Progress(), seed=4)
    assert "Resuming after epoch 2." in notes.lines


@pytest.mark.parametrize(
    ("side", "photos", "method"),
    [(40, 30_000, "scratch"), (140, 4000, "scratch"), (40, 60, "backbone"), (380, 30_000, "backbone")],
)
def test_the_method_follows_the_photos(side, photos, method):
    assert choose_method(pl.DataFrame({"width": [side], "height": [side]}), photos, Settings()) == method


def test_calibration_recovers_a_known_temperature_and_is_never_certain():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(5000, 4))
    targets = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(3 * logits, targets)[0] == pytest.approx(3, rel=0.06)
    faultless = np.eye(2)[[0, 1] * 5]
    assert 0.9 < softmax(faultless / fit_temperature(faultless, faultless.argmax(1))[0]).max() < 0.98


def test_naming_the_default_backbone_chooses_it(tmp_path):
    named = Settings(backbone=DEFAULT_BACKBONE)
    assert choose_method(pl.DataFrame({"width": [40], "height": [40]}), 30_000, named) == "backbone"
    assert [backbone.name for backbone in labelling_backbones(Store(tmp_path, Progress()), named)] == [DEFAULT_BACKBONE]


def test_an_edited_network_does_not_resume_from_the_old_ones_checkpoint(signs, tmp_path):
    code = (
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def __init__(self, classes): super().__init__(3 * 32 * 32, classes)\n"
        "    def forward(self, pixels): return super().forward(pixels.flatten(1).{}())\n"
    )
    resumed = []
    for activation in ("relu", "relu", "tanh"):
        (tmp_path / "net.py").write_text(code.format(activation))
        Workspace(tmp_path / "w", notes := Notes()).run(
            signs, network=f"{tmp_path}/net.py:Net", effort="quick", epochs=1
        )
        resumed.append("Resuming after epoch 1." in notes.lines)
    assert resumed == [False, True, False]

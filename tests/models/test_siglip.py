import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from curbside import CurbsideError, Settings
from curbside.images.decode import FULL_BOX
from curbside.images.framing import crop_to_square
from curbside.models.backbone import Backbone
from curbside.models.pretrained import text_reader
from curbside.progress import SILENT

from pictures import picture, tinted

TEXTS = ["a photo of a red car.", "Blue", "a photo of a Škoda " * 30]


def likeness(backbone, frames):
    """Of the built graph's features to transformers', for the picture and each cell, and of the texts'."""
    with torch.inference_mode():
        wanted = backbone._in_torch()(torch.from_numpy(frames)).numpy()
    shape = len(frames), 1 + backbone.grid**2, -1
    images = torch.cosine_similarity(
        *(torch.tensor(own).view(shape) for own in (backbone.network.run(frames), wanted)), 2
    )
    read = text_reader(backbone.checkpoint.folder)([text.lower() for text in TEXTS])
    assert backbone._is_built
    return images.mean(0).min().item(), (backbone.describe(TEXTS) * read).sum(1).mean()


@pytest.mark.parametrize("grid", [0, 3])
def test_the_built_graphs_give_what_transformers_does(grid, backbone, tmp_path):
    frames = np.stack([crop_to_square(np.asarray(picture(n)), 32) for n in range(4)])
    assert min(likeness(Backbone(backbone, tmp_path, SILENT, grid=grid), frames)) > 0.999


@pytest.mark.parametrize(("lean", "side"), [(False, 224), (True, 192)])
def test_the_default_backbone_loses_little_to_int8_and_ignores_a_photos_company(lean, side, scrape, tmp_path):
    backbone = Backbone(Settings().backbone_name, tmp_path, SILENT, lean=lean)
    frames = np.stack([crop_to_square(path, side) for path in scrape["path"][::40]])
    assert min(likeness(backbone, frames)) > 0.995
    assert np.array_equal(backbone.network.run(frames[2:3])[0], backbone.network.run(frames)[2])


def test_the_lean_form_sees_nearly_what_the_whole_does(scrape, backbone, tmp_path):
    pictures = [(path, FULL_BOX) for path in scrape["path"][::40]]
    whole, lean = (
        Backbone(Settings().backbone_name, tmp_path, SILENT, lean=own).network.run_shard(pictures)[0] for own in (0, 1)
    )
    assert (whole * lean).sum(1).mean() > 0.9
    assert Backbone(backbone, tmp_path, SILENT, lean=True).side == 32  # no other weights are taken to have that form


def test_weights_that_are_cut_short_are_named(backbone, tmp_path):
    weights = shutil.copytree(backbone, tmp_path / "copy") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(CurbsideError, match="cut short"):
        Backbone(str(weights.parent), tmp_path, SILENT).describe(TEXTS)


def test_a_run_on_siglip_loads_no_torch(backbone, tmp_path):
    tinted(tmp_path / "photos").write_csv(tmp_path / "photos.csv")
    program = (
        "import sys, curbside; "
        "curbside.Workspace().run('photos.csv', label='truth', backbone=sys.argv[1], device='cpu'); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, backbone], cwd=tmp_path, check=True)

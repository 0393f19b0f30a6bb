import json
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
from curbside.models.backbone_families import BackboneFamily, SiglipFamily
from curbside.models.pretrained import load_text_encoder
from curbside.progress import SILENT

from pictures import picture, tinted

TEXTS = ["a photo of a red car.", "Blue", "a photo of a Škoda " * 30]


def similarity_to_transformers(backbone, frames):
    """Return the cosine similarities of the int8 image embeddings (at the worst cell) and text embeddings."""
    with torch.inference_mode():
        expected = backbone.spec.torch_module()(torch.from_numpy(frames)).numpy()
    shape = len(frames), 1 + backbone.grid**2, -1
    images = torch.cosine_similarity(
        *(torch.tensor(rows).view(shape) for rows in (backbone.network.run(frames), expected)), 2
    )
    expected_texts = load_text_encoder(backbone.checkpoint.folder)([text.lower() for text in TEXTS])
    assert isinstance(backbone.family, SiglipFamily) and backbone.spec.has_native_preprocessing
    return images.mean(0).min().item(), (backbone.embed_texts(TEXTS) * expected_texts).sum(1).mean()


@pytest.mark.parametrize("grid", [0, 3])
def test_the_built_graphs_give_what_transformers_does(grid, backbone, tmp_path):
    frames = np.stack([crop_to_square(np.asarray(picture(n)), 32) for n in range(4)])
    assert min(similarity_to_transformers(Backbone(backbone, tmp_path, SILENT, grid=grid), frames)) > 0.999


@pytest.mark.parametrize(("reduced", "side"), [(False, 224), (True, 192)])
def test_the_default_backbone_loses_little_to_int8_and_ignores_the_rest_of_the_batch(reduced, side, scrape, tmp_path):
    backbone = Backbone(Settings().backbone_name, tmp_path, SILENT, reduced=reduced)
    frames = np.stack([crop_to_square(path, side) for path in scrape["path"][::40]])
    assert min(similarity_to_transformers(backbone, frames)) > 0.995
    assert np.array_equal(backbone.network.run(frames[2:3])[0], backbone.network.run(frames)[2])


def test_the_lean_form_gives_nearly_the_embeddings_of_the_full_form(scrape, backbone, tmp_path):
    crops = [(path, FULL_BOX) for path in scrape["path"][::40]]
    full, reduced = (
        Backbone(Settings().backbone_name, tmp_path, SILENT, reduced=is_reduced).network.run_shard(crops)[0]
        for is_reduced in (False, True)
    )
    assert (full * reduced).sum(1).mean() > 0.9
    assert (
        Backbone(backbone, tmp_path, SILENT, reduced=True).spec.side == 32
    )  # Unprofiled weights have no reduced form.


def test_a_checkpoint_that_siglips_family_rejects_runs_through_transformers(backbone, tmp_path):
    folder = shutil.copytree(backbone, tmp_path / "copy")
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["hidden_act"] = "gelu"
    (folder / "config.json").write_text(json.dumps(config))
    general, siglip = (Backbone(str(name), tmp_path, SILENT, device="cpu") for name in (folder, backbone))
    frames = crop_to_square(np.asarray(picture(0)), 32)[None]
    assert type(general.family) is BackboneFamily
    assert (general.network.run(frames) * siglip.network.run(frames)).sum() > 0.999


def test_the_text_encoder_is_loaded_once_for_cached_and_uncached_texts(backbone, tmp_path, monkeypatch):
    model = Backbone(backbone, tmp_path, SILENT)
    red = model.embed_texts(["Red"])
    monkeypatch.setattr(SiglipFamily, "load_text_encoder", None)
    assert np.array_equal(model.text_encoder()(["red"]), red) and not np.array_equal(model.embed_texts(["blue"]), red)


def test_weights_that_are_cut_short_are_named(backbone, tmp_path):
    weights = shutil.copytree(backbone, tmp_path / "copy") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(CurbsideError, match="cut short"):
        Backbone(str(weights.parent), tmp_path, SILENT).embed_texts(TEXTS)


def test_a_run_on_siglip_loads_no_torch(backbone, tmp_path):
    tinted(tmp_path / "photos").write_csv(tmp_path / "photos.csv")
    program = (
        "import sys, curbside; "
        "curbside.Workspace().run('photos.csv', label='truth', backbone=sys.argv[1], device='cpu'); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, backbone], cwd=tmp_path, check=True)

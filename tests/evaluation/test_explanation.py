"""Tests heat maps, similar training photos and the worked convolution."""

import shutil

import numpy as np
import pytest
from PIL import Image

from curbside import CurbsideError, Workspace
from curbside.images.kernels import convolution_steps, parse_kernel

from pictures import picture


@pytest.mark.parametrize("kind", ["cnn", "vit", "ensemble"])
def test_the_heat_map_highlights_the_patch_that_decides_the_class(kind, backbone, tmp_path):
    for number in range(80):
        photo, label = picture(number, (64, 64)).convert("L").convert("RGB"), ("red", "blue")[number % 2]
        photo.paste(Image.new("RGB", (24, 24), label), (36, 4))
        (folder := tmp_path / "photos" / label).mkdir(parents=True, exist_ok=True)
        photo.save(folder / f"{number}.png")
    small = {"network": "cnn", "width": 8, "epochs": 15, "image_size": 24}
    settings = {"cnn": small, "vit": {"backbone": backbone}, "ensemble": small | {"members": 2}}[kind]
    workspace = Workspace(tmp_path / "w")
    model = workspace.run(tmp_path / "photos", group="none", **settings).model
    explained = workspace.explain(model, tmp_path / "photos/red/0.png")
    heat = explained.heat_maps[0]
    corner = heat[: len(heat) // 2, len(heat) // 2 :]
    assert corner.mean() > 1.5 * heat.mean()
    assert all("/red/" in path for path in explained.nearest[0][:3])
    assert "Block 2" in explained.report.read_text()
    moved = shutil.copytree(model, tmp_path / "moved")
    assert Workspace(tmp_path / "other").explain(moved, explained.paths[0]).nearest == [[]]


def test_an_edge_kernel_gives_the_expected_values_after_filtering_and_pooling():
    pixels = np.zeros((10, 10, 3))
    pixels[:, 3:7] = 1
    steps = convolution_steps(pixels, parse_kernel("-1 1"))
    assert steps["filtered"][0].tolist() == [0, 0, 1, 0, 0, 0, -1, 0, 0]
    assert steps["after 2×2 max pooling"][0].tolist() == [0, 1, 0, 0]
    with pytest.raises(CurbsideError, match="rows of numbers"):
        parse_kernel("1,2;3")

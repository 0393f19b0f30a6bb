import numpy as np
import pytest
import torch
from PIL import ImageOps

from curbside import Settings
from curbside.images.augment import Augmenter
from curbside.images.framing import crop_to_square
from curbside.images.preprocess import PreprocessedNetwork, Preprocessor
from curbside.images.warp import DRAWS_PER_WARP, affine_matrices
from curbside.models.runtime import Network
from curbside.models.torch_export import export_onnx
from curbside.training.objectives import ClassificationObjective

from pictures import picture

FRAMES = np.stack([np.asarray(picture(seed, (48, 48))) for seed in range(3)])
NO_WARP = dict.fromkeys(["rotation", "shift", "zoom", "shear"], "off")


@pytest.mark.parametrize(
    "options",
    [
        {"foveated": True},
        {"scaling": "0..1", "equalise": "histogram"},
        {"scaling": "-1..1", "equalise": "clahe", "grayscale": True},
    ],
)
def test_the_stored_preprocessing_is_the_training_one(options, tmp_path):
    preprocessor = Preprocessor(32, **options)
    expected = preprocessor(
        preprocessor.sample_frames(torch.tensor(FRAMES).permute(0, 3, 1, 2).float(), torch.eye(2, 3).expand(3, 2, 3))
    )
    export_onnx(PreprocessedNetwork(torch.nn.Flatten(), preprocessor, 48), 48, 3, tmp_path / "graph.onnx")
    assert np.abs(Network(tmp_path / "graph.onnx", "", 48, 3).run(FRAMES) - expected.flatten(1).numpy()).mean() < 0.02


def test_equalising_agrees_with_pillow():
    grey = picture(0, (128, 128)).convert("L")
    equalised = Preprocessor(128, "0..255", equalise="histogram")(
        torch.tensor(np.asarray(grey)).float().expand(1, 3, -1, -1)
    )
    assert np.abs(equalised[0, 0].numpy() - np.asarray(ImageOps.equalize(grey))).max() < 5


def test_photos_are_mirrored_only_by_the_map_and_their_class_follows():
    torch.manual_seed(0)
    frames = torch.zeros(900, 48, 48, 3, dtype=torch.uint8)
    frames[:, :, :24] = 200
    targets, boxes = np.arange(900) % 3, torch.tensor([0.1, 0.1, 0.9, 0.9]).expand(900, 4)
    objective = ClassificationObjective(targets, 900, [1, 0, -1], 0, 0)
    inputs, warps = Augmenter(Preprocessor(32), Settings())(frames, boxes, objective.mirrorable)
    mirrored = inputs[..., :16].mean((1, 2, 3)) < inputs[..., 16:].mean((1, 2, 3))
    kept_class = objective.compute_loss(torch.eye(3)[targets], torch.arange(900), warps)[3]
    assert (mirrored != kept_class).all()
    assert not mirrored[targets == 2].any() and 0.4 < mirrored[targets < 2].float().mean() < 0.6


def test_a_warp_keeps_to_its_range_and_is_the_same_in_the_loop_and_in_a_plan():
    draws = np.random.default_rng(0).random((50, DRAWS_PER_WARP))
    assert (affine_matrices(draws, Settings(**NO_WARP).augmentation_ranges()) == np.eye(2, 3)).all()
    rotations = affine_matrices(draws, Settings(**NO_WARP | {"rotation": "10..30"}).augmentation_ranges())
    assert (np.abs(np.degrees(np.arcsin(rotations[:, 1, 0])) - 20) <= 10).all()
    warp = affine_matrices(draws[:1], Settings(rotation=40, shift=0.2, shear=20).augmentation_ranges())
    in_loop = Preprocessor(48).sample_frames(
        torch.tensor(FRAMES[:1]).permute(0, 3, 1, 2).float(), torch.tensor(warp).float()
    )
    assert (
        np.abs(in_loop[0].permute(1, 2, 0).numpy() - crop_to_square(FRAMES[0], 48, (0, 0, 1, 1, *warp.ravel()))).mean()
        < 2
    )


def test_closing_in_on_a_small_box_neither_mirrors_nor_loses_it():
    settings = Settings(rotation="off", shear="off", zoom="off", shift="off")
    boxes = torch.tensor([[0.8, 0.8, 0.83, 0.83]]).expand(500, 4)
    frames = torch.zeros(500, 32, 32, 3, dtype=torch.uint8)
    torch.manual_seed(0)
    warps = Augmenter(Preprocessor(32), settings)(frames, boxes, torch.zeros(500, dtype=torch.bool))[1]
    scales = warps.diagonal(0, 1, 2)
    assert scales.min() >= 0.029 and ((warps[:, :, 2] - 0.63).abs() <= scales).all()

import torch

from curbside.images.augment import Augmenter, look, standardise
from curbside.models.compact import FRAME_SIDE, FromFrames


def test_the_exported_preprocessing_is_the_training_one():
    frames = torch.randint(
        256, (3, FRAME_SIDE, FRAME_SIDE, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    plain = standardise(look(frames.permute(0, 3, 1, 2).float(), torch.eye(2, 3).expand(3, 2, 3), 32))
    assert torch.allclose(FromFrames(torch.nn.Identity(), 32)(frames), plain, atol=1e-3)


def test_photos_are_mirrored_only_by_the_map_and_their_class_follows():
    torch.manual_seed(0)
    frames = torch.zeros(900, FRAME_SIDE, FRAME_SIDE, 3, dtype=torch.uint8)
    frames[:, :, : FRAME_SIDE // 2] = 200
    targets, boxes = torch.arange(900) % 3, torch.tensor([0.1, 0.1, 0.9, 0.9]).expand(900, 4)
    inputs, classes = Augmenter(32, torch.tensor([1, 0, -1]))(frames, boxes, targets)
    mirrored = inputs[..., :16].mean((1, 2, 3)) < inputs[..., 16:].mean((1, 2, 3))
    assert (mirrored == (classes != targets)).all()
    assert not mirrored[targets == 2].any() and 0.4 < mirrored[targets < 2].float().mean() < 0.6

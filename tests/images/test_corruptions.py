import numpy as np
import pytest
import torch
from PIL import Image

from curbside.images.corruptions import KINDS, corrupted

from pictures import encoded, picture


def batch(size):
    pictures = [
        picture(seed, size).resize((size[0] // 4, size[1] // 4)).resize(size, Image.Resampling.NEAREST)
        for seed in range(6)
    ]
    return torch.tensor(np.stack(pictures)).permute(0, 3, 1, 2).float()


@pytest.mark.parametrize("size", [(32, 32), (211, 130)])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_seeded_and_grows_with_severity(kind, size):
    pixels = batch(size)

    def drawn(severity):
        torch.manual_seed(0)
        return corrupted(pixels, kind, severity)

    mild, severe = drawn(1), drawn(5)
    assert severe.shape == pixels.shape and 0 <= severe.min() <= severe.max() <= 255 and severe.equal(drawn(5))
    assert 0 < (mild - pixels).abs().mean() < (severe - pixels).abs().mean() and pixels.equal(batch(size))


def test_jpeg_is_what_an_encoder_does(tmp_path):
    pixels = batch((224, 224))[:1]
    (tmp_path / "a.jpg").write_bytes(encoded(Image.fromarray(pixels[0].permute(1, 2, 0).byte().numpy()), quality=10))
    real = torch.tensor(np.asarray(Image.open(tmp_path / "a.jpg"))).permute(2, 0, 1)
    assert (corrupted(pixels, "jpeg_compression", 4) - real).abs().mean() < (pixels - real).abs().mean() / 4

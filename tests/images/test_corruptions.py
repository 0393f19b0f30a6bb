import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from curbside.images.corruptions import CORRUPTIONS, corrupt
from curbside.images.filters import area_resize

from pictures import encoded, picture


def make_batch(size):
    images = [
        picture(seed, size).resize((size[0] // 4, size[1] // 4)).resize(size, Image.Resampling.NEAREST)
        for seed in range(6)
    ]
    return torch.tensor(np.stack(images)).permute(0, 3, 1, 2).float()


@pytest.mark.parametrize("size", [(32, 32), (211, 130)])
@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_each_kind_is_seeded_and_grows_with_severity(kind, size):
    pixels = make_batch(size)

    def corrupt_seeded(severity):
        torch.manual_seed(0)
        return corrupt(pixels, kind, severity)

    mild, severe = corrupt_seeded(1), corrupt_seeded(5)
    assert severe.shape == pixels.shape and 0 <= severe.min() <= severe.max() <= 255 and severe.equal(corrupt_seeded(5))
    assert 0 < (mild - pixels).abs().mean() < (severe - pixels).abs().mean() and pixels.equal(make_batch(size))


def test_jpeg_is_what_an_encoder_does(tmp_path):
    pixels = make_batch((224, 224))[:1]
    (tmp_path / "a.jpg").write_bytes(encoded(Image.fromarray(pixels[0].permute(1, 2, 0).byte().numpy()), quality=10))
    real = torch.tensor(np.asarray(Image.open(tmp_path / "a.jpg"))).permute(2, 0, 1)
    assert (corrupt(pixels, "jpeg_compression", 4) - real).abs().mean() < (pixels - real).abs().mean() / 4


@pytest.mark.parametrize("size", [(13, 21), (40, 25), (1, 1), (50, 37)])
def test_area_resizing_equals_torchs(size):
    pixels = make_batch((37, 50)) / 255
    torch.testing.assert_close(area_resize(pixels, *size), functional.interpolate(pixels, size, mode="area"))


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_no_kind_needs_what_apple_gpus_lack(kind):
    """They have no float64, and their adaptive pooling needs sizes that divide."""
    operations, types = set(), set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            operations.add(str(operation))
            types.add(getattr(result, "dtype", None))
            return result

    pixels = make_batch((37, 50))
    with Recorder():
        corrupt(pixels, kind, 3)
    assert torch.float32 in types and not types & {torch.float64, torch.complex128}
    assert not [name for name in operations if "adaptive" in name]

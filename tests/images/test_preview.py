import io

import pytest
from PIL import Image

from curbside.images.preview import jpeg_preview

from pictures import picture


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "tiff", "gif", "bmp"])
@pytest.mark.parametrize("side", [48, 280])
def test_any_format_has_a_preview_with_no_metadata(suffix, side, tmp_path):
    picture(0).save(path := tmp_path / f"photo.{suffix}", comment="a secret")
    jpeg = jpeg_preview(str(path), side)
    assert Image.open(io.BytesIO(jpeg)).width == min(side, 96) and b"secret" not in jpeg

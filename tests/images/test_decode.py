import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from curbside.errors import PhotoError
from curbside.images.decode import decode, read_file
from curbside.images.framing import crop_batch, crop_to_square
from curbside.images.jpeg_scans import keep_coarse_scans

from pictures import encoded, picture, rows_of


def test_awkward_files_come_out_upright_and_in_true_colour(real_data):
    for row in rows_of(real_data / "formats/expected.csv"):
        photo = decode(read_file(str(real_data / "formats" / row["path"])))
        assert photo.size == photo.image.size == (int(row["width"]), int(row["height"])), row["path"]
        expected = [int(row[f"mean_{channel}"]) for channel in "rgb"]
        assert np.asarray(photo.image).mean((0, 1)) == pytest.approx(expected, abs=1), row["path"]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_reduced_decoding_matches_full_decoding(orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture(0, (1001, 603)).save(tmp_path / "photo.jpg", exif=exif, quality=95)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "photo.jpg"))
    reduced = decode(read_file(str(tmp_path / "photo.jpg")), min_side=72)
    assert reduced.size == upright.size and max(reduced.image.size) < 200
    gap = crop_to_square(str(tmp_path / "photo.jpg"), 48) - np.asarray(upright.resize((48, 48)), float)
    assert np.abs(gap).mean() < 1.2


def test_reduced_decoding_of_real_photos_is_within_two_levels(real_data):
    for path in sorted((real_data / "dealer").glob("*/1.jpg")):
        full = np.asarray(Image.open(path).resize((224, 224)), float)
        assert np.abs(crop_to_square(str(path), 224) - full).mean() < 2


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
def test_small_jpegs_have_pillows_pixels(options):
    data = encoded(picture(1, (37, 41)), **options)
    assert decode(data).image.tobytes() == Image.open(io.BytesIO(data)).tobytes()


def test_transparency_is_shown_over_white():
    assert decode(encoded(Image.new("RGBA", (4, 4), (0, 0, 255, 0)), "PNG")).image.getpixel((0, 0)) == (255,) * 3


def test_sixteen_bits_are_scaled():
    assert (
        decode(encoded(Image.fromarray(np.full((4, 4), 128 * 257, np.uint16)), "PNG")).image.getpixel((0, 0))
        == (128,) * 3
    )


def _png_with_false_size(side):
    data = encoded(picture(0), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><title>404</title>", "web page"),
        (b"words", "not a picture"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a picture"),
        (encoded(picture(0))[:-300], "truncated"),
        (encoded(picture(0), "PNG")[:-3000], "truncated"),
        (_png_with_false_size(16_000), "oversized"),
        (_png_with_false_size(60_000), "oversized"),
    ],
    ids=range(8),
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_bad_file_names_its_cause(data, cause):
    with pytest.raises(PhotoError, match=cause):
        decode(data)


def test_a_200_megapixel_photo_is_read():
    assert decode(encoded(Image.new("L", (16320, 12240), 90)), min_side=96).size == (16320, 12240)


def test_an_empty_batch_gives_no_frames():
    frames, errors = crop_batch([], 20)
    assert frames.shape == (0, 20, 20, 3) and errors == []


def test_a_reversed_box_mirrors():
    pixels = np.asarray(picture(0))
    assert (crop_to_square(pixels, 20, (1, 0, 0, 1)) == crop_to_square(pixels, 20)[:, ::-1]).all()


def test_skipping_fine_scans_changes_little_and_hides_no_damage():
    noise = np.random.default_rng(0).integers(-20, 20, (600, 900, 3))
    image = Image.fromarray((np.asarray(picture(0, (900, 600))) + noise).clip(0, 255).astype(np.uint8))
    progressive = encoded(image, progressive=True, quality=85)
    assert len(keep_coarse_scans(progressive)) < len(progressive) / 3
    coarse, full = (np.asarray(decode(data, 140).image, float) for data in (progressive, encoded(image, quality=85)))
    assert np.abs(coarse - full).mean() < 2
    with pytest.raises(PhotoError, match="truncated"):
        decode(progressive[:-5000], 140)


def test_a_heics_preview_serves_for_a_small_size_but_hides_no_damage():
    import pillow_heif

    file = io.BytesIO()
    pillow_heif.from_pillow(picture(0).resize((1280, 960))).save(file, thumbnails=[320])
    data = file.getvalue()
    small, whole = decode(data, 144), decode(data, 400)
    assert (small.image.size, whole.image.size, small.size) == ((320, 240), (1280, 960), (1280, 960))
    assert np.abs(np.asarray(small.resized((96, 96)), float) - whole.resized((96, 96))).mean() < 4
    with pytest.raises(PhotoError, match="truncated"):
        decode(data[:-20], 144)

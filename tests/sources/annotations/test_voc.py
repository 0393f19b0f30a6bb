from collections import Counter

import pytest
from PIL import Image, ImageOps

from curbside.errors import SourceError

from exports import BUS, CAR, notes_of, objects_of, splits_of, voc_text, write
from pictures import listed, put


def test_the_devkit_layout(tmp_path):
    put(tmp_path / "VOC2007", *(f"JPEGImages/{name}.jpg" for name in "abcd"), "SegmentationClass/a.png")
    part = "<part><name>wheel</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    files = {
        "Annotations/a.xml": voc_text([CAR, BUS], "a.jpg").replace("<object>", "<object>" + part),
        "Annotations/b.xml": voc_text([("car", 48.2, 31.9, "12,1", 16.0)], "a.jpg"),
        "Annotations/c.xml": voc_text([], "C:\\\\me\\c.png"),
        "Annotations/renamed.xml": voc_text([BUS], "d.jpg").encode("utf-16"),
        **{f"ImageSets/Main/{name}.txt": ids for name, ids in [("trainval", "a\nb\nc"), ("val", "c"), ("test", "d")]},
        "ImageSets/Main/car_test.txt": "a -1",
    }
    write(tmp_path / "VOC2007", files)
    photos = tmp_path / "VOC2007/JPEGImages"
    assert objects_of(tmp_path, photos) == {"a.jpg": [CAR, BUS], "b.jpg": [CAR], "c.jpg": [], "d.jpg": [BUS]}
    assert list(splits_of(tmp_path, photos).values()) == ["train", "train", "validation", "test"]


@pytest.mark.parametrize(
    ("size", "box", "note"),
    [
        ((0, 0), BUS[1:], ""),
        ((192, 128), (96, 16, 192, 112), "scaled to fit"),
        ((960, 64), (480, 8, 960, 56), "scaled to fit"),
        ((64, 96), BUS[1:], "wrong size"),
        ((48, 32), BUS[1:], "wrong size"),
        ((1920, 1080), BUS[1:], "wrong size"),
    ],
)
def test_a_stated_size_that_is_not_the_photos(size, box, note, tmp_path):
    write(put(tmp_path, "a.jpg"), {"a.xml": voc_text([("bus", *box)], size=size)})
    assert objects_of(tmp_path, tmp_path) == {"a.jpg": [BUS]}
    assert note in notes_of(tmp_path)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_in_the_stored_frame_are_turned_upright(orientation, tmp_path, monkeypatch):
    monkeypatch.setattr("curbside.sources.readers.annotations.orientation._SAMPLED_PHOTOS", 1)
    stored, exif = Image.new("L", (64, 96)), Image.Exif()
    stored.paste(255, (8, 16, 24, 64))
    exif[0x0112] = orientation
    for name in ("a.jpg", "b.jpg"):
        stored.save(tmp_path / name, exif=exif, quality=100)
    upright = ("car", *ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg")).point(lambda v: v > 128).getbbox())
    write(tmp_path, {"a.xml": voc_text([upright]), "b.xml": voc_text([("car", 8, 16, 24, 64)], size=(64, 96))})
    assert objects_of(tmp_path, tmp_path) == {"a.jpg": [upright], "b.jpg": [upright]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY e "car">]>' + voc_text([("&e;", 1, 1, 9, 9)]), "entities"),
        (('<!DOCTYPE a [<!ENTITY e "car">]>' + voc_text([("&e;", 1, 1, 9, 9)])).encode("utf-16"), "entities"),
        ("<annotation>" + "<a>" * 500 + "</a>" * 500 + "</annotation>", "100 levels"),
        ("<annotation>" + " " * 2**24, "over 16 MiB"),
        (voc_text([CAR])[:-5], "a.xml: unclosed token"),
    ],
    ids=["entity", "UTF-16 entity", "deep", "large", "truncated"],
)
def test_refusals_name_the_cause(text, cause, tmp_path):
    with pytest.raises(SourceError, match=cause):
        listed(write(put(tmp_path, "a.jpg"), {"a.xml": text}))


def test_a_real_set(real_data):
    photos = objects_of(real_data / "voc", real_data)
    texts = "".join(file.read_text() for file in (real_data / "voc/annotations").iterdir())
    counts = Counter(label for objects in photos.values() for label, *_ in objects)
    assert len(photos) == 150 and len(counts) == 4
    assert counts == {label: texts.count(f"<name>{label}<") for label in counts}


def test_a_comma_may_separate_thousands(tmp_path):
    write(put(tmp_path, "a.jpg"), {"a.xml": voc_text([("bus", 960, 160, "1,920", "1,120")], size=(1920, 1280))})
    assert objects_of(tmp_path, tmp_path) == {"a.jpg": [BUS]}

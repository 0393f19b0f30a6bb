"""What holds for every annotation format."""

import json
import random
import re

import numpy as np
import pytest
from scipy.io import savemat

from curbside.errors import SourceError
from curbside.sources.photo_table import IS_USED

from exports import BUS, CAR, HEIGHT, WIDTH, coco_text, notes_of, objects_of, splits_of, voc_text, write, yolo_text
from pictures import class_folders, listed, put

ALL = [f"{name}/{n}" for name in "ab" for n in range(3)]


@pytest.mark.parametrize(
    "files",
    [
        {"classes.txt": "a\nb", "notes.json": "{}", "a/info.xml": "<info/>", "data.yaml": "names: [a, b]"},
        {f"{name}.txt": "A photo of a car." for name in ALL},
        {"a/0.txt": yolo_text([CAR, BUS])},
        {"a/0.xml": voc_text([CAR, BUS])},
        {"a/0.xml": "<annotation><object>"},
        {"other.json": coco_text({"elsewhere.jpg": [CAR, BUS]})},
        {"boxes.json": coco_text({f"{name}.png": [CAR] for name in ALL})},
        {"cars_annos.mat": "damaged"},
        {f"{name}.xml": voc_text([CAR, BUS]) for name in ALL},
        {f"{name}.txt": yolo_text([CAR if name < "b" else BUS]) for name in ALL},
    ],
)
def test_stray_files_leave_class_folders_as_they_are(files, tmp_path):
    before = listed(class_folders(tmp_path, each=3)).files
    assert listed(write(tmp_path, files)).files.filter(IS_USED).equals(before)


def test_the_label_option_chooses_between_annotations_and_a_table(tmp_path):
    write(class_folders(tmp_path, each=3), {f"{name}.xml": voc_text([CAR]) for name in ALL})
    assert objects_of(tmp_path, tmp_path, label="label") == {f"{name}.png": [CAR] for name in ALL}
    write(tmp_path, {"makes.csv": "path,make\n" + "".join(f"{name}.png,Audi\n" for name in ALL)})
    assert listed(tmp_path, label="make").files.filter(IS_USED)["field:make"].to_list() == ["Audi"] * 6


def cvat_text(photos):
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    image = '<image name="{}" width="{}" height="{}">{}</image>'
    images = (
        image.format(name, WIDTH, HEIGHT, "".join(box.format(*item) for item in objects))
        for name, objects in photos.items()
    )
    return f"<annotations>{''.join(images)}</annotations>"


def label_studio_text(photos):
    def result(name, x1, y1, x2, y2):
        points = [[100 * x / WIDTH, 100 * y / HEIGHT] for x, y in [(x1, y1), (x2, y1), (x2, y2)]]
        return {"from_name": "tag", "value": {"points": points, "polygonlabels": [name]}}

    return json.dumps(
        [
            {"data": {"image": name}, "annotations": [{"result": [result(*item) for item in objects]}]}
            for name, objects in photos.items()
        ]
    )


def labelme_text(objects):
    shapes = [{"label": name, "points": [box[2:], box[:2]], "shape_type": "rectangle"} for name, *box in objects]
    return json.dumps({"shapes": [*shapes, {"label": "wheel", "points": [[1, 1]], "shape_type": "point"}]})


def write_mat(folder, photos):
    keys = ["fname", "class", "bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2"]
    rows = [
        (name, 1 + (kind == "bus"), x1 + 1, y1 + 1, x2, y2) for name in photos for kind, x1, y1, x2, y2 in photos[name]
    ]
    records = np.array(rows, [(key, object) for key in keys])
    savemat(folder / "annos.mat", {"annotations": records, "class_names": np.array(["car", "bus"], object)})


WRITERS = {
    "yolo": lambda folder, photos: write(
        folder,
        {f"labels/{name[:-4]}.txt": yolo_text(photos[name]) for name in photos} | {"a.yaml": "names: [car, bus]"},
    ),
    "voc": lambda folder, photos: write(folder, {f"xml/{name[:-4]}.xml": voc_text(photos[name]) for name in photos}),
    "coco": lambda folder, photos: write(folder, {"coco.json": coco_text(photos)}),
    "cvat": lambda folder, photos: write(folder, {"annotations.xml": cvat_text(photos)}),
    "label studio": lambda folder, photos: write(folder, {"export.json": label_studio_text(photos)}),
    "labelme": lambda folder, photos: write(
        folder, {f"labels/{name[:-4]}.json": labelme_text(photos[name]) for name in photos}
    ),
    "stanford cars": write_mat,
}


def random_photos(folder, rng):
    def random_object(kind):
        x, y = rng.randrange(WIDTH - 4), rng.randrange(HEIGHT - 4)
        return kind, x, y, rng.randint(x + 4, WIDTH), rng.randint(y + 4, HEIGHT)

    names = [f"{rng.choice(['', 'x/', 'y/', 'x/y/'])}{rng.choice(['1', '01', 'a.b', 'Škoda 2'])}.jpg" for _ in range(8)]
    put(folder / "images", *names)
    return {name: [random_object(kind) for kind in ["car", "bus", "car"][: rng.randint(2, 3)]] for name in names}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("format", WRITERS)
def test_random_sets_are_read_back(format, seed, tmp_path):
    photos = random_photos(tmp_path, random.Random(seed))
    WRITERS[format](tmp_path, photos)
    assert objects_of(tmp_path, tmp_path / "images") == photos


@pytest.mark.parametrize("format", [name for name in WRITERS if name != "stanford cars"])
def test_randomly_damaged_files_are_read_or_refused(format, tmp_path):
    rng = random.Random(0)
    WRITERS[format](tmp_path, random_photos(tmp_path, rng))
    files = sorted(file for file in tmp_path.rglob("*.*") if file.is_file() and file.suffix != ".jpg")
    refusals = 0
    for _ in range(40):
        file = rng.choice(files)
        text = file.read_text()
        words = list(re.finditer(r'"[^"]*"|[\w.]+', text))
        start, end = rng.choice(words).span()
        replacement = rng.choice(
            ["", "null", "[]", "{}", '""', "-1", "1e999", "NaN", "true", '"\\ud800"', "9" * 30, "\0"]
        )
        file.write_text(text[:start] + replacement + text[end:])
        try:
            assert len(listed(tmp_path).files)
        except SourceError:
            refusals += 1
        file.write_text(text)
    assert refusals


def test_randomly_truncated_mat_files_are_refused(tmp_path):
    rng = random.Random(0)
    write_mat(tmp_path, random_photos(tmp_path, rng))
    data = (tmp_path / "annos.mat").read_bytes()
    for length in rng.sample(range(len(data) // 2), 3):
        with pytest.raises(SourceError, match=r"annos\.mat can't be read"):
            listed(write(tmp_path, {"annos.mat": data[:length]}) / "annos.mat")


def test_a_corrupted_mat_file_is_refused(tmp_path):
    write_mat(tmp_path, random_photos(tmp_path, random.Random(0)))
    data = (tmp_path / "annos.mat").read_bytes()
    # This replaces the type of a number by one that doesn't exist, which SciPy doesn't check.
    corrupted = data.replace(b"\x0c\0\0\0\x08\0\0\0", b"\xff\x7f\0\0\x08\0\0\0")
    with pytest.raises(SourceError, match=r"annos\.mat can't be read"):
        listed(write(tmp_path, {"annos.mat": corrupted}) / "annos.mat")


@pytest.mark.parametrize("wrapper", ["", "training_data/"])
def test_a_class_called_train_is_no_split(wrapper, tmp_path):
    splits = {f"{wrapper}{split}/{kind}/1.jpg": split for split in ("test", "train") for kind in ("bus", "train")}
    put(tmp_path, *splits)
    write(tmp_path, {name[:-3] + "xml": voc_text([(name.split("/")[-2], *CAR[1:])]) for name in splits})
    assert splits_of(tmp_path, tmp_path) == splits
    assert "4 boxes" in notes_of(tmp_path)


def test_every_one_of_many_annotation_files_is_read(tmp_path):
    put(tmp_path, *(f"{n}.jpg" for n in range(60)))
    write(tmp_path, {f"annotations/{n}.json": coco_text({f"{n}.jpg": [CAR, BUS]}) for n in range(60)})
    assert objects_of(tmp_path, tmp_path) == {f"{n}.jpg": [CAR, BUS] for n in range(60)}

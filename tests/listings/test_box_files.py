import json

import numpy as np
import pytest

from curbside import Workspace
from curbside.errors import SourceError, WorkspaceError
from curbside.listings.geometry import box_iou
from curbside.sources.photo_table import BOX_COLUMNS

from exports import BUS, CAR, voc_text, write, yolo_text
from pictures import put


@pytest.fixture
def triage(tmp_path):
    photos = put(tmp_path / "photos", "one/a.jpg", "two/a.jpg")
    return lambda **options: Workspace(tmp_path / "w").triage(photos, **options).table.select(BOX_COLUMNS).rows()


def test_the_main_car_is_taken_from_yolo_files_and_survives_both_formats(triage, tmp_path):
    for name, text in (
        ("one", "0 0.5 0.5 1 1\n2 0.1 0.1 0.1 0.1\n2 0.5 0.5 0.5 0.5 0.93\n"),
        ("two", "7 0.25 0.5 0.5 1\n"),
    ):
        (tmp_path / "yolo" / name).mkdir(parents=True)
        (tmp_path / "yolo" / name / "a.txt").write_text(text)
    expected = [(24, 16, 72, 48), (0, 0, 48, 64)]
    assert triage(boxes=tmp_path / "yolo", write_boxes=tmp_path / "coco.json") == expected
    assert json.loads((tmp_path / "coco.json").read_text())["annotations"][0]["bbox"] == [24, 16, 48, 32]
    assert triage(boxes=tmp_path / "coco.json", write_boxes=tmp_path / "again") == expected
    assert triage(boxes=tmp_path / "again") == expected
    with pytest.raises(WorkspaceError, match="files in it"):
        triage(write_boxes=tmp_path / "photos", overwrite=True)


def test_voc_files_and_the_names_in_data_yaml_say_which_box_is_the_car(triage, tmp_path):
    plate, names = ("plate", 24, 8, 72, 56), ("car", "bus", "plate")
    for name, objects in (("one", [plate, CAR]), ("two", [BUS, plate])):
        write(tmp_path, {f"voc/{name}/a.xml": voc_text(objects), f"set/labels/{name}/a.txt": yolo_text(objects, names)})
    write(tmp_path, {"set/data.yaml": "names: [car, bus, plate]"})
    for boxes in ("voc", "set", "set/labels", "set/data.yaml"):
        assert triage(boxes=tmp_path / boxes) == [CAR[1:], BUS[1:]]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("b.json", "[]", "not a COCO file"),
        ("b/a.txt", "0 10 10 50 50", "in shares"),
        ("b/a.txt", "0 .5 .5 .5 .5\n0 .5 nan .5 .5", "in shares"),
        ("b/z.txt", "0 .5 .5 .5 .5", "matched by file name"),
    ],
)
def test_bad_box_files_are_named(name, text, cause, triage, tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / name).write_text(text)
    with pytest.raises(SourceError, match=cause):
        triage(boxes=tmp_path / name.split("/")[0])


def test_a_hugging_face_detector_gives_the_boxes(real_data, tmp_path):
    photos = sorted((real_data / "boxes/photos").iterdir())[:6]
    built_in, detr = (
        Workspace(tmp_path).triage(*photos, detector=name).table.select(BOX_COLUMNS).to_numpy()
        for name in (None, "facebook/detr-resnet-50")
    )
    assert box_iou(built_in, detr).mean() > 0.85 and not np.array_equal(built_in, detr)

import numpy as np
import pytest
from scipy.io import savemat

from curbside.errors import SourceError

from exports import BUS, CAR, objects_of, splits_of
from pictures import listed, put

NAMES = {"class_names": np.array([["car", "bus"]], object)}


def save(file, records, **variables):
    """Save records as the data set does: a struct array of one row, with classes and pixels counted from 1."""
    array = np.zeros((1, len(records)), [(name, object) for name in records[0]])
    for index, record in enumerate(records):
        array[0, index] = tuple(value if isinstance(value, str) else np.uint8(value) for value in record.values())
    file.parent.mkdir(exist_ok=True)
    savemat(file, {"annotations": array, **variables})


def record(item, **fields):
    _, x1, y1, x2, y2 = item
    return {"bbox_x1": x1 + 1, "bbox_y1": y1 + 1, "bbox_x2": x2, "bbox_y2": y2, "class": 1 + (item == BUS), **fields}


def test_the_file_for_the_whole_set(tmp_path):
    photos = {"car_ims/000001.jpg": CAR, "car_ims/000002.jpg": BUS}
    records = [record(item, relative_im_path=name, test=item == BUS) for name, item in photos.items()]
    save(put(tmp_path, *photos) / "cars_annos.mat", records, **NAMES)
    for source in (tmp_path, tmp_path / "cars_annos.mat"):
        assert objects_of(source, tmp_path) == {name: [item] for name, item in photos.items()}
        assert list(splits_of(source, tmp_path).values()) == ["train", "test"]
    save(tmp_path / "cars_annos.mat", [records[0] | {"class": 0}], **NAMES)
    with pytest.raises(SourceError, match="uses class 0"):
        listed(tmp_path)


def test_the_devkit_whose_file_names_restart_in_each_split(tmp_path):
    train, test = "cars_train/cars_train/00001.jpg", "cars_test/cars_test/00001.jpg"
    put(tmp_path, train, test)
    save(tmp_path / "devkit/cars_train_annos.mat", [record(CAR, fname="00001.jpg")])
    labelled = record(BUS, fname="00001.jpg")
    save(tmp_path / "devkit/cars_test_annos.mat", [{key: labelled[key] for key in labelled if key != "class"}])
    savemat(tmp_path / "devkit/cars_meta.mat", NAMES)
    assert objects_of(tmp_path, tmp_path) == {train: [CAR], test: [(None, *BUS[1:])]}
    assert objects_of(tmp_path / "devkit/cars_train_annos.mat", tmp_path) == {train: [CAR]}
    with pytest.raises(SourceError, match="--photos"):
        listed(tmp_path / "devkit/cars_test_annos.mat", photos=str(tmp_path / "cars_train"))
    save(tmp_path / "cars_test_annos_withlabels.mat", [labelled])
    assert objects_of(tmp_path, tmp_path) == {train: [CAR], test: [BUS]}
    assert splits_of(tmp_path, tmp_path) == {train: "train", test: "test"}
    with pytest.raises(SourceError, match=r"cars_meta\.mat can't be read .* lacks 'annotations'"):
        listed(tmp_path / "devkit/cars_meta.mat")

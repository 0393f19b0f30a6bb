import os
import shutil
import tarfile
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

from curbside.errors import SourceError
from curbside.settings import Settings
from curbside.sources import archives, read
from curbside.sources.photo_table import Source
from curbside.sources.read import read_source

from pictures import class_folders, dataset_of, listed, picture, put

GT = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\n"
FRAMES = [(sign, f"{track:05}_{frame:05}") for sign in (0, 1) for track in range(6) for frame in range(2)]


def check_benchmark(dataset):
    assert dataset.classes == ["0", "1"] and "track" in dataset.grouping
    assert dataset.photos("test").collect()["label"].to_list() == ["0", "1"]
    assert dataset.photos("train", "validation").collect()["split_unit"].n_unique() == 12
    assert dataset.photos().collect()["x2"].unique().to_list() == [0.5]


def test_gtsrb_as_distributed(tmp_path):
    put(
        tmp_path,
        *(f"Final_Training/Images/{sign:05}/{name}.ppm" for sign, name in FRAMES),
        "Final_Test/Images/00000.ppm",
        "Final_Test/Images/00001.ppm",
    )
    for sign in (0, 1):
        rows = "".join(f"{name}.ppm;96;64;5;5;48;60;{sign}\n" for frame_sign, name in FRAMES if frame_sign == sign)
        (tmp_path / f"Final_Training/Images/{sign:05}/GT-{sign:05}.csv").write_text(GT + rows)
    (tmp_path / "Final_Test/Images/GT-final_test.test.csv").write_text(
        GT.replace(";ClassId", "") + "00000.ppm;96;64;5;5;48;60\n"
    )
    (tmp_path / "GT-final_test.csv").write_text(GT + "00000.ppm;96;64;5;5;48;60;0\n00001.ppm;96;64;5;5;48;60;1\n")
    check_benchmark(dataset_of(tmp_path))


def test_gtsrb_from_kaggle(tmp_path):
    tables = {
        "Train": [(sign, f"Train/{sign}/{sign:05}_{name}.png") for sign, name in FRAMES],
        "Test": [(0, "Test/00000.png"), (1, "Test/00001.png")],
    }
    put(tmp_path, *(path for rows in tables.values() for _, path in rows), "Meta/0.png")
    for name, rows in tables.items():
        lines = "".join(f"96,64,5,5,48,60,{sign},{path}\n" for sign, path in rows)
        (tmp_path / f"{name}.csv").write_text("Width,Height,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,ClassId,Path\n" + lines)
    (tmp_path / "Meta.csv").write_text("Path,ClassId,ShapeId\nMeta/0.png,0,1\n")
    (tmp_path / "Test/GT-final_test.csv").write_text(GT + "00000.ppm;96;64;5;5;48;60;0\n")
    check_benchmark(dataset_of(tmp_path))


def test_a_table_beside_class_folders_is_used_only_when_its_column_is_asked_for(tmp_path):
    (class_folders(tmp_path, each=1) / "old.csv").write_text("path,label\na/0.png,wrong\n")
    assert "field:label" not in listed(tmp_path).files.columns
    assert listed(tmp_path, label="label").files["field:label"].to_list() == ["wrong", None]


@pytest.mark.parametrize("kind", ["zip", "gztar", "xztar"])
def test_archives_read_like_folders(kind, tmp_path):
    archive = shutil.make_archive(tmp_path / "photos", kind, class_folders(tmp_path / "source", each=2))
    files = listed(archive, tmp_path / "store").files
    assert files["class_folder"].to_list() == ["a", "a", "b", "b"]
    assert Image.open(files["path"][0]).tobytes() == picture(0).tobytes()


@pytest.mark.parametrize("name", ["../escaped.png", "a\\..\\..\\escaped.png", "C:/escaped.png"])
def test_an_archive_cannot_write_outside_its_folder(name, tmp_path):
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr(name, b"x")
    with pytest.raises(SourceError, match="points outside"):
        listed(tmp_path / "bad.zip", tmp_path / "store")
    assert not list(tmp_path.rglob("*escaped*"))


def test_links_in_an_archive_are_not_made(tmp_path):
    (class_folders(tmp_path / "source", each=1) / "a/link.png").symlink_to(put(tmp_path, "private.png") / "private.png")
    with tarfile.open(tmp_path / "photos.tar", "w") as archive:
        archive.add(tmp_path / "source", "source")
    listed(tmp_path / "photos.tar", tmp_path / "store")
    assert next((tmp_path / "store").rglob("link.png")).read_bytes() == b""


def test_a_swelling_or_damaged_archive_is_refused_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 0)
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.bmp", bytes(10**7))
    (tmp_path / "cut.zip").write_bytes((tmp_path / "big.zip").read_bytes()[:-30])
    for name, cause in (("big.zip", "expands"), ("cut.zip", "damaged")):
        with pytest.raises(SourceError, match=cause):
            listed(tmp_path / name, tmp_path / "store")
    assert not list((tmp_path / "store/archives").iterdir())


def test_dataframes(tmp_path):
    paths = sorted(class_folders(tmp_path, each=1).glob("*/*"))
    for frame in (
        pd.DataFrame({"file": paths, "year": [2014, None]}),
        pl.DataFrame({"file": map(str, paths), "year": [2014, None]}),
    ):
        assert listed(frame).files.select("path", "field:year").rows() == [
            (str(paths[0]), "2014"),
            (str(paths[1]), None),
        ]


def test_arrays_of_bytes_or_floats(tmp_path):
    images = np.stack([picture(seed) for seed in range(3)])
    for given in (images, images / 255, list(images.astype(int))):
        files = listed((given, np.array([7, 8, 7])), tmp_path).files
        assert files["field:label"].to_list() == ["7", "8", "7"]
        assert (np.asarray(Image.open(files["path"][2])) == images[2]).all()
    for given, cause in (
        ((images, [1]), "3 images and 1 label"),
        ((images - 128.0, [1, 2, 3]), "run from"),
        ((images.transpose(0, 3, 1, 2), [1, 2, 3]), "shape"),
        ((images, np.eye(3)), "one-hot"),
    ):
        with pytest.raises(SourceError, match=cause):
            listed(given, tmp_path)


def test_a_new_reader_recognises_a_folder_from_a_listing_that_is_made_once(tmp_path, monkeypatch):
    class MarkedFolderReader:
        def recognises(self, request):
            return request.is_folder and request.listing["path"].str.ends_with("marker.yaml").any()

        def read(self, request):
            return Source(str(request.source), request.listing, ["It has a marker."])

    (put(tmp_path, "101/1.png", "102/1.png") / "cars.csv").write_text("id,brand\n101,Audi\n102,BMW\n")
    opened, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: opened.append(folder) or scandir(folder))
    monkeypatch.setattr(read, "READERS", (MarkedFolderReader(), *read.READERS))
    assert listed(tmp_path, label="brand").files["field:brand"].to_list() == ["Audi", "BMW"]
    assert opened.count(str(tmp_path)) == 1
    (tmp_path / "marker.yaml").touch()
    assert listed(tmp_path).notes == ["It has a marker."]


@pytest.mark.parametrize("name", ["t.csv", "t.json", "t.txt", "t.parquet"])
def test_a_table_whose_paths_exist_is_read_without_listing_its_folder(name, signs, tmp_path, monkeypatch):
    """The table may be in a home folder that holds millions of other files."""
    table = pl.DataFrame({"path": [str(path) for path in signs.glob("Stop/*/0.jpg")]})
    getattr(table, {"t.json": "write_json", "t.parquet": "write_parquet"}.get(name, "write_csv"))(tmp_path / name)
    monkeypatch.setattr(os, "scandir", lambda path: pytest.fail(f"{path} was listed"))
    assert len(read_source(tmp_path / name, Settings(), tmp_path / "w").files) == len(table)

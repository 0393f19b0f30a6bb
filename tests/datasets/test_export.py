"""Exported datasets suit the trainers that they are for, and Curbside reads them back unchanged."""

import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from PIL import ExifTags, Image

from curbside import CurbsideError, Workspace
from curbside.datasets import export
from curbside.images.portable import portable_images
from curbside.progress import SILENT

from pictures import class_folders, dataset_of, picture, put

CLASSES = ["007", "no", "van/bus"]  # YAML or a file system would change each of these names.
LEFT, RIGHT = (4, 8, 40, 56), (50, 10, 90, 40)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Tables of 24 cars with two photos each: one with a label for each photo, and one with two boxes in each."""
    root = tmp_path_factory.mktemp("cars")
    names = [f"{car}/{side}.png" for car in range(24) for side in ("front", "back")]
    put(root, *names)
    (root / "broken.png").touch()
    rows = [
        (name, CLASSES[row // 2 % 3], f"v{row // 2}", "model" if row < 2 else None) for row, name in enumerate(names)
    ]
    table = pl.DataFrame(
        [*rows, ("broken.png", "no", "v", None)], ["path", "label", "vin", "label_source"], orient="row"
    )
    table.write_csv(root / "photos.csv")
    edges = [dict(zip(["x1", "y1", "x2", "y2"], box, strict=True)) for box in (LEFT, RIGHT)]
    pl.concat([table.with_columns(**edges[0]), table.with_columns(**edges[1], label=pl.lit("no"))]).write_csv(
        root / "boxes.csv"
    )
    return root


def exported(tables, folder, name, format):
    return Workspace(folder / "w").export_dataset(tables / name, folder / "out", format=format, keep_model_labels=True)


@pytest.mark.parametrize(
    "name, format",
    [("photos.csv", "folders"), ("photos.csv", "parquet"), *(("boxes.csv", format) for format in export.FORMATS)],
)
def test_curbside_reads_back_the_labels_split_groups_and_model_labels(tables, tmp_path, name, format):
    index = exported(tables, tmp_path, name, format)
    assert len(index) == (48 if name == "photos.csv" else 96) and index["split"].n_unique() == 3
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    again = Workspace(tmp_path / "second").export_dataset(moved, tmp_path / "again", keep_model_labels=True, seed=5)

    def groups(table):
        samples = pl.concat_str("label", "split", "label_source", separator=" ", ignore_nulls=True).sort()
        return sorted(table.group_by("group_id").agg(samples=samples)["samples"].to_list())

    assert groups(again) == groups(index) and index["label_source"].count() == len(index) // 24


@pytest.mark.parametrize("format", export.FORMATS)
def test_photos_that_are_each_a_group_are_read_back_so(tables, tmp_path, format):
    workspace = Workspace(tmp_path / "w")
    pl.read_csv(tables / "boxes.csv", infer_schema=False).drop("label_source", "vin").write_csv(tmp_path / "boxes.csv")
    workspace.export_dataset(tmp_path / "boxes.csv", tmp_path / "out", format=format, group="none", photos=str(tables))
    assert workspace.export_dataset(tmp_path / "out", tmp_path / "again")["group_id"].n_unique() == 48


def test_image_folder_numbers_the_classes_alike_in_every_split(tmp_path):
    from torchvision.datasets import ImageFolder

    class_folders(tmp_path / "photos/train", ("a", "b", "c"), 6)
    class_folders(tmp_path / "photos/test", ("b", "c"), 2, first_seed=50)
    Workspace(tmp_path / "w").export_dataset(tmp_path / "photos", tmp_path / "out")
    test = ImageFolder(tmp_path / "out/test", allow_empty=True)
    assert test.class_to_idx == ImageFolder(tmp_path / "out/train").class_to_idx and test.targets == [1, 1, 2, 2]


def test_yolo_has_a_label_file_beside_each_image(tables, tmp_path):
    file = exported(tables, tmp_path, "boxes.csv", "yolo").filter(label="van/bus")["file"][0]
    config = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert config == {name: f"{name}/images" for name in ("train", "val", "test")} | {"names": dict(enumerate(CLASSES))}
    lines = np.loadtxt((tmp_path / "out" / file.replace("images", "labels")).with_suffix(".txt")) * [1, 96, 64, 96, 64]
    np.testing.assert_allclose(lines, [[2, 22, 32, 36, 48], [1, 70, 25, 40, 30]], atol=0.01)


def test_coco_boxes_are_in_pixels(tables, tmp_path):
    index = exported(tables, tmp_path, "boxes.csv", "coco")
    coco = json.loads((tmp_path / "out/annotations/instances_val.json").read_text())
    assert [category["name"] for category in coco["categories"]] == CLASSES
    assert {tuple(item["bbox"]) for item in coco["annotations"]} == {(4, 8, 36, 48), (50, 10, 40, 30)}
    assert len({item["id"] for item in coco["annotations"]}) == len(index.filter(split="validation"))
    assert all((tmp_path / "out/val/images" / image["file_name"]).is_file() for image in coco["images"])


def test_parquet_declares_its_features_and_is_cut_into_shards(tables, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_ROWS_PER_GROUP", 5)
    monkeypatch.setattr(export, "_MAX_SHARD_BYTES", 50_000)
    index = exported(tables, tmp_path, "photos.csv", "parquet")
    shards = sorted((tmp_path / "out/data").glob("train-*"))
    assert len(shards) > 1 and shards[0].name == f"train-00000-of-{len(shards):05}.parquet"
    table = pq.read_table(shards)
    features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
    assert table.schema.field("image").type == pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    labels = dict(index["original", "label"].rows())
    assert len(table) == len(index.filter(split="train"))
    for row in table.to_pylist():
        assert row["image"]["bytes"] == Path(row["original"]).read_bytes()
        assert features["label"]["names"][row["label"]] == labels[row["original"]]


@pytest.mark.parametrize("name, orientation", [("a.jpg", 6), ("a.png", 8), ("a.webp", 1), ("a.ppm", 1)])
def test_images_are_upright_without_their_metadata(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    picture(0).save(tmp_path / name, exif=exif, quality=95)
    upright = picture(0).rotate({1: 0, 6: -90, 8: 90}[orientation], expand=True)
    (whole, suffix), (half, _) = portable_images(str(tmp_path / name), [(0, 0, 1, 1), (0, 0, 0.5, 1)])
    image = Image.open(io.BytesIO(whole))
    assert suffix == {"JPEG": ".jpg", "PNG": ".png"}[image.format] and not image.getexif()
    assert np.abs(np.asarray(image, float) - np.asarray(upright)).mean() < 6
    assert Image.open(io.BytesIO(half)).size == (upright.width // 2, upright.height)


def test_a_models_dataset_is_exported_and_nothing_is_replaced(trained, tmp_path):
    workspace, result = trained
    with pytest.raises(CurbsideError, match="needs boxes"):
        workspace.export_dataset(result, tmp_path / "out", format="coco")
    index = workspace.export_dataset(result, tmp_path / "out")
    split = pl.read_csv(result.report.with_name("split.csv"))
    assert sorted(index["original", "split", "label"].rows()) == sorted(split["path", "split", "label"].rows())
    with pytest.raises(CurbsideError, match="exists"):
        workspace.export_dataset(result, tmp_path / "out")


def test_triage_supplies_boxes_and_a_photo_without_one_is_left_out(tmp_path):
    dataset = dataset_of(class_folders(tmp_path / "photos", each=10))
    box = pl.when(pl.row_index() > 0).then(pl.lit([0.25, 0.0, 0.75, 1.0])).otherwise(pl.lit([np.nan] * 4))
    index = export.export_dataset(
        replace(dataset, files=dataset.files.collect().with_columns(box=box).lazy()), tmp_path / "out", "yolo", SILENT
    )
    assert index["box_source"].to_list() == ["triage"] * 19
    assert {file.read_text()[2:] for file in tmp_path.glob("out/*/labels/*")} == {
        "0.500000 0.500000 0.500000 1.000000\n"
    }

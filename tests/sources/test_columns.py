import polars as pl
import pytest

from curbside.sources.columns import (
    SEVERAL_CLASSES,
    describe_columns,
    parse_path_cells,
    to_photo_columns,
    with_per_photo_fields,
)
from curbside.sources.tables import as_table


@pytest.mark.parametrize(
    ("cell", "paths"),
    [
        (r"\\server\share\a.jpg", ["//server/share/a.jpg"]),
        (r"\\server\share/a.jpg|\\server\share\b.jpg", ["//server/share/a.jpg", "//server/share/b.jpg"]),
        (str([r"\\server\share\a.jpg", r"C:\cars\b.jpg"]), ["//server/share/a.jpg", "C:/cars/b.jpg"]),
        (r"\\?\C:\cars\a.jpg", ["//?/C:/cars/a.jpg"]),
        (str([r"\cars\a.jpg", r"\b.jpg"]), ["/cars/a.jpg", "/b.jpg"]),
        (r"cars\a.jpg", ["cars/a.jpg"]),
    ],
)
def test_windows_paths_keep_their_meaning(cell, paths):
    assert pl.DataFrame({"photos": [cell]}).select(parse_path_cells(["photos"])).item().to_list() == paths


def table_of(text):
    """Return a table of text from lines whose cells are separated by semicolons."""
    return pl.read_csv(text.encode(), separator=";", infer_schema=False)


@pytest.mark.parametrize(
    "text",
    [
        "filename;width;height;class;xmin;ymin;xmax;ymax\na.jpg;640;480;car;10;20;40;60",
        "bbox_x1;bbox_y1;bbox_x2;bbox_y2\n10;20;40;60",
        "Roi.X1;Roi.Y1;Roi.X2;Roi.Y2\n10;20;40;60",
        "bbox_x;bbox_y;bbox_width;bbox_height;width;height\n10;20;30;40;640;480",
        "x_center;y_center;w;h\n25;40;30;40",
        "objects.box.x;objects.box.y;objects.box.w;objects.box.h\n10;20;30;40",
        "bbox\n[10.0, 20.0, 30.0, 40.0]",
        "objects.bbox\n10|20|30|40",
        "bbox_xyxy\n10 20 40 60",
        "box\n(10, 20, 40, 60)",
        "bbox;width;height\n[10,20,40,60];42;64",
    ],
)
def test_each_way_to_write_a_box_gives_its_corners(text):
    assert to_photo_columns(table_of(text)).select("x1", "y1", "x2", "y2").rows() == [(10, 20, 40, 60)]


def test_the_boxes_in_one_column_show_whether_they_end_in_a_corner_or_a_size():
    starts = range(100, 400, 20)
    for name, cells in [("bbox", [f"{x} 5 {x + 30} 45" for x in starts]), ("box", [f"{x} 5 30 40" for x in starts])]:
        table = pl.DataFrame({name: cells})
        assert to_photo_columns(table).rows() == [(x, 5, x + 30, 45) for x in starts]
        assert "rename it" in describe_columns(table, "t.csv")[0]


@pytest.mark.parametrize(
    "record",
    [
        {
            "image": "a.jpg",
            "annotations": [{"label": "van", "coordinates": {"x": 25, "y": 40, "width": 30, "height": 40}}],
        },
        {"image": "a.jpg", "boxes": [[10, 20, 40, 60]], "labels": ["van"]},
        {"image": "a.jpg", "label": "street", "objects": [{"name": "van", "bbox": [10, 20, 30, 40]}]},
    ],
)
def test_nested_boxes_keep_their_class(record):
    photos = to_photo_columns(as_table(pl.DataFrame([record])))
    assert photos.select("x1", "y1", "x2", "y2", "field:label").rows() == [(10, 20, 40, 60, "van")]


@pytest.mark.parametrize(
    ("text", "splits"),
    [
        ("path;is_test\na;0\nb;1\nc;0", ["train", "test", "train"]),
        ("path;test\na;FALSE\nb;TRUE\nc;", ["train", "test", "train"]),
        ("path;is_training_img\na;1\nb;0\nc;1", ["train", "test", "train"]),
        ("path;is_valid\na;False\nb;True\nc;False", ["train", "validation", "train"]),
        ("path;is_train;is_val;is_test\na;1;0;0\nb;0;1;0\nc;0;0;1", ["train", "validation", "test"]),
        ("path;is_valid\na;True\nb;True\nc;False", None),
        ("path;label;train\na;x;0\nb;y;0\nc;y;1", None),
        ("path;test\na;0\nb;1\nc;2", None),
    ],
)
def test_a_column_of_flags_is_a_split(text, splits):
    photos = to_photo_columns(table_of(text))
    assert photos.to_dict(as_series=False).get("given_split") == splits
    assert "field:label" not in photos.columns or "label" in text


def test_one_hot_columns_become_the_label():
    rows = ["1;0;0", "0;1;0", "0;1;0", "1;1;0", "0;0;1"]
    table = table_of("filename;car;train;Unlabeled\n" + "\n".join(f"a_jpg.rf.1.jpg;{row}" for row in rows))
    photos = to_photo_columns(table)
    assert photos["field:label"].to_list() == ["car", "train", "train", None, None]
    assert photos["reason"].to_list() == [None, None, None, SEVERAL_CLASSES, None]
    assert "given_split" not in photos.columns
    assert "one-hot columns are the classes: car, train." in describe_columns(table, "_classes.csv")[0]


@pytest.mark.parametrize(
    "text", ["path;make;abs;sunroof\na;VW;1;0\nb;Kia;0;1", "path;abs;sunroof\na;1;0\nb;0;1\nc;1;1\nd;0;0"]
)
def test_features_of_listings_are_not_classes(text):
    assert "field:label" not in to_photo_columns(table_of(text)).columns


def test_each_photo_object_keeps_its_own_fields():
    photos = pl.DataFrame({"rows": ["1:0", "1:1", "2:0"], "field:photos.view": ["front|", "front|", "rear"]})
    assert with_per_photo_fields(photos, "photos.file")["field:photos.view"].to_list() == ["front", None, "rear"]


@pytest.mark.parametrize(
    ("text", "corners", "note"),
    [
        ("x1;y1;x2;y2\n1,024;10;1,500;90", (1024, 10, 1500, 90), ""),
        ("x1;y1;x2;y2\n1,024;10,5;2,500;90", (1.024, 10.5, 2.5, 90), ""),
        ("x;y;w;h\n.8;.8;.3;.3", (0.65, 0.65, 0.95, 0.95), "centre"),
        ("x;y;w;h\n.1;.1;.5;.5", (0.1, 0.1, 0.6, 0.6), "top left"),
        ("bbox;width;height\n80 80 30 30;100;100", (65, 65, 95, 95), "read as cxcywh"),
        ("bbox_cxcywh\n20 20 10 10", (15, 15, 25, 25), ""),
    ],
)
def test_what_the_numbers_of_a_box_mean_is_inferred_and_printed(text, corners, note):
    assert to_photo_columns(table_of(text)).row(0)[:4] == pytest.approx(corners)
    assert note in " ".join(describe_columns(table_of(text), "t.csv"))

import json

import polars as pl
import pytest

from curbside.datasets.draft import draft_dataset
from curbside.datasets.labels import label_field, require_classes, with_labels
from curbside.errors import DatasetError, SourceError
from curbside.settings import Settings
from curbside.sources.read import read_source
from curbside.sources.second_source import read_second_source

from pictures import listed, put

KINDS = ["bus", "car", "van"] * 2


def write(file, header, rows, separator=","):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(separator.join(map(str, row)) for row in [*([header] if header else []), *rows]) + "\n")


def labels_of(folder, **settings):
    """Return the label and split of each labelled photo by its relative path, and the notes as one text."""
    source = listed(folder, **settings)
    field = label_field(source.files, settings.get("label"))
    files, _ = with_labels(source.files, field)
    require_classes(files, field)
    rows = files.filter(status="used").select("path", "label", "given_split").rows()
    return {path.removeprefix(f"{folder}/"): (label, split) for path, label, split in rows}, " ".join(source.notes)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_hugging_face_metadata_wins_over_folder_names(suffix, tmp_path):
    table = pl.DataFrame({"file_name": [f"{'north' if n < 3 else 'south'}/{n}.png" for n in range(6)], "label": KINDS})
    put(tmp_path, *table["file_name"])
    getattr(table, f"write_{suffix.replace('jsonl', 'ndjson')}")(tmp_path / f"metadata.{suffix}")
    labels, notes = labels_of(tmp_path)
    assert labels == {path: (kind, None) for path, kind in table.rows()} and f"metadata.{suffix}" in notes
    assert listed(tmp_path).table.equals(table)


@pytest.mark.parametrize("name", ["metadata.csv", "labels.csv"])
def test_each_split_folder_has_its_own_table(name, tmp_path):
    expected = {}
    for turn, split in enumerate(["train", "test"]):
        rows = [(f"{n}.png", KINDS[n - turn]) for n in range(6)]
        write(put(tmp_path / split, *dict(rows)) / name, ("file_name", "label"), rows)
        expected |= {f"{split}/{path}": (kind, split) for path, kind in rows}
    assert labels_of(tmp_path)[0] == expected


@pytest.mark.parametrize("suffix", [".png", ""])
def test_a_kaggle_table_labels_only_its_own_folder(suffix, tmp_path):
    put(tmp_path, *(f"{split}_images/{n}.png" for split in ("train", "test") for n in range(6)))
    write(tmp_path / "train.csv", ("image_id", "category"), [(f"{n}{suffix}", KINDS[n]) for n in range(6)])
    write(tmp_path / "sample_submission.csv", ("image_id", "category"), [(f"{n}{suffix}", "car") for n in range(6)])
    for settings in ({}, {"label": "category"}):
        labels, notes = labels_of(tmp_path, **settings)
        assert labels == {f"train_images/{n}.png": (KINDS[n], "train") for n in range(6)}
        assert "sample_submission.csv gives no labels" in notes


def test_lists_give_the_split_and_class_folders_keep_their_names(tmp_path):
    paths = [f"images/{kind}/{n}.png" for n, kind in enumerate(KINDS)]
    put(tmp_path, *paths)
    for split, numbers in (("train", range(3)), ("test", range(3, 6))):
        write(tmp_path / f"meta/{split}.txt", None, [(paths[n], n % 3) for n in numbers], "\t")
    assert labels_of(tmp_path)[0] == {paths[n]: (KINDS[n], "train" if n < 3 else "test") for n in range(6)}


def test_lists_of_ids_give_the_split_from_their_first_line(tmp_path):
    put(tmp_path, *(f"images/{kind}/{n}.png" for n, kind in enumerate(KINDS)))
    for split, numbers in (("train", range(3)), ("test", range(3, 6))):
        write(tmp_path / f"{split}.txt", None, [[f"{KINDS[n]}/{n}"] for n in numbers])
    expected = {f"images/{KINDS[n]}/{n}.png": (KINDS[n], "train" if n < 3 else "test") for n in range(6)}
    assert labels_of(tmp_path)[0] == expected


def test_photos_says_which_folder_a_table_describes(tmp_path):
    put(tmp_path, *(f"{split}/{n}.png" for split in ("train", "test") for n in range(6)))
    write(tmp_path / "labels.csv", ("id", "label"), enumerate(KINDS))
    with pytest.raises(DatasetError, match=r"labels\.csv.*--photos"):
        labels_of(tmp_path)
    labels, _ = labels_of(tmp_path, photos=str(tmp_path / "train"))
    assert labels == {f"train/{n}.png": (KINDS[n], "train") for n in range(6)}


def test_a_site_folder_is_read_with_its_inventory(tmp_path):
    put(tmp_path, *(f"public/cars/{n}-{side}.png" for n in range(6) for side in "ab"))
    cars = [{"body": KINDS[n], "images": [f"/cars/{n}-{side}.png" for side in "ab"]} for n in range(6)]
    write(tmp_path / "data/inventory.json", None, [[json.dumps(cars)]])
    (tmp_path / "package.json").write_text('{"name": "site"}')
    labels, notes = labels_of(tmp_path, label="body")
    assert labels == {f"public/cars/{n}-{side}.png": (KINDS[n], None) for n in range(6) for side in "ab"}
    assert "package.json" not in notes
    with pytest.raises(DatasetError, match="--label: body"):
        labels_of(tmp_path)


def test_roboflow_tables_give_classes_and_boxes(tmp_path):
    for split in ("train", "valid"):
        names = [f"{split}{n}.png" for n in range(3)]
        one_hot = [(name, int(n == 0), int(n > 0)) for n, name in enumerate(names)]
        write(put(tmp_path / "a" / split, *names) / "_classes.csv", ("filename", "bus", "car"), one_hot, ", ")
        boxes = [
            (name, 64, 64, kind, left, 1, left + 20, 30) for name in names for kind, left in (("bus", 1), ("car", 30))
        ]
        header = ("filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax")
        write(put(tmp_path / "b" / split, *names) / "_annotations.csv", header, boxes)
    labels, _ = labels_of(tmp_path / "a")
    assert labels["train/train0.png"] == ("bus", "train") and labels["valid/valid2.png"] == ("car", "validation")
    files = listed(tmp_path / "b").files.filter(status="used")
    assert files.select("field:class", "x1").rows() == [("bus", 1), ("car", 30)] * 6


def test_a_table_that_divides_one_folder_into_classes_is_used(tmp_path):
    rows = [(f"all/{n}.png", KINDS[n]) for n in range(6)]
    write(put(tmp_path, *dict(rows), "examples/1.png") / "labels.csv", ("path", "label"), rows)
    assert labels_of(tmp_path)[0] == {path: (kind, None) for path, kind in rows}


@pytest.mark.parametrize(("name", "column"), [("labels.csv", "label"), ("metadata.csv", "category")])
def test_folders_and_a_label_table_that_disagree_are_both_named(name, column, tmp_path):
    rows = [(f"{'north' if n < 3 else 'south'}/{n}.png", KINDS[n]) for n in range(6)]
    write(put(tmp_path, *dict(rows)) / name, ("path", column), rows)
    with pytest.raises(DatasetError, match=f"north, south.*{name}.*--label folder or --label {column}"):
        labels_of(tmp_path)
    assert labels_of(tmp_path, label=column)[0]["north/0.png"] == ("bus", None)
    (tmp_path / name).rename(tmp_path / "cars.csv")
    with pytest.raises(DatasetError, match=r"north, south.*cars\.csv"):
        labels_of(tmp_path)
    (tmp_path / "cars.csv").rename(tmp_path / "old.csv")
    labels, notes = labels_of(tmp_path)
    assert labels["north/0.png"] == ("north", None) and "old.csv gives no labels, because the folders give" in notes


@pytest.mark.parametrize(
    ("folders", "column"),
    [("0 1", "ad"), ("0a c3", "ad"), ("autoria olx", "site"), ("1001 1002 1003", "id"), ("a-1 b-2 c-3", "folder")],
)
def test_a_table_of_any_name_gives_the_labels_if_the_folders_are_shards_or_ids(folders, column, tmp_path):
    folders = folders.split()
    kinds = ["bus", "bus", "car"] * 2 if len(folders) == 3 else KINDS
    places = [folders[n % len(folders)] for n in range(6)]
    rows = [(f"{places[n]}/{n}.png", n if column == "ad" else places[n], kinds[n]) for n in range(6)]
    write(put(tmp_path, *(row[0] for row in rows)) / "cars.csv", ("path", column, "label"), rows)
    labels, notes = labels_of(tmp_path)
    assert labels == {path: (kind, None) for path, _, kind in rows} and "not as classes" in notes
    assert labels_of(tmp_path, label="folder")[0][rows[0][0]] == (folders[0], None)


@pytest.mark.parametrize("folders", ["30 50", "a3 a4"])
def test_short_class_names_are_not_taken_for_shards(folders, tmp_path):
    rows = [(f"{folders.split()[n % 2]}/{n}.png", KINDS[n]) for n in range(6)]
    write(put(tmp_path, *dict(rows)) / "cars.csv", ("path", "label"), rows)
    with pytest.raises(DatasetError, match="give different labels"):
        labels_of(tmp_path)


@pytest.mark.parametrize(("name", "column"), [("results.csv", "n"), ("test_output.csv", "n"), ("run3.csv", "prob")])
def test_old_predictions_neither_displace_class_folders_nor_label_the_test_set(name, column, tmp_path):
    paths = [f"train/{kind}/{n}.png" for n, kind in enumerate(KINDS)]
    rows = [(path, KINDS[n % 2], 1) for n, path in enumerate([*paths, "test/7.png", "test/8.png"])]
    write(put(tmp_path, *(row[0] for row in rows)) / name, ("path", "label", column), rows)
    assert labels_of(tmp_path)[0] == {path: (kind, "train") for path, kind in zip(paths, KINDS, strict=True)}


@pytest.mark.parametrize(
    ("name", "cell", "column", "label"),
    [
        ("test.csv", "test/{}.png", "label", None),
        ("test.csv", "{}.png", "body", None),
        ("test_labels.csv", "{}", "category", None),
        ("test.csv", "{}.png", "body", "body"),
    ],
)
def test_a_table_labels_a_flat_test_folder_beside_class_folders(name, cell, column, label, tmp_path):
    expected = {f"train/{KINDS[n % 3]}/{n}.png": (KINDS[n % 3], "train") for n in range(9)}
    expected |= {f"test/{n}.png": (KINDS[n - 1], "test") for n in range(6)}
    rows = [(cell.format(n), KINDS[n - 1].upper()) for n in range(6)]
    write(put(tmp_path, *expected) / name, ("image", column), rows)
    labels, notes = labels_of(tmp_path, label=label)
    assert labels == expected and "no row" not in notes


def test_a_table_of_class_names_does_not_displace_folders_that_another_table_uses_as_labels(tmp_path):
    expected = {f"train/n{n % 3}/{n}.png": (f"n{n % 3}", "train") for n in range(9)}
    expected |= {f"val/v{n}.png": (f"n{n}", "validation") for n in range(3)}
    write(put(tmp_path, *expected) / "words.csv", ("id", "label"), [("n0", "crane"), ("n1", "crane"), ("n2", "bus")])
    write(tmp_path / "val/annotations.csv", ("path", "label"), [(f"v{n}.png", f"n{n}") for n in range(3)])
    assert labels_of(tmp_path)[0] == expected


@pytest.mark.parametrize("placeholder", [0, -1])
def test_a_test_set_with_a_placeholder_label_is_unlabelled(placeholder, tmp_path):
    train = [(f"train/{n}.png", n % 3, "train") for n in range(6)]
    test = [(f"test/{n}.png", placeholder, "test") for n in range(6)]
    put(tmp_path, *(row[0] for row in train + test))
    for name, rows in (("train.csv", train), ("test.csv", test)):
        write(tmp_path / name, ("image", "label"), [row[:2] for row in rows])
    labels, notes = labels_of(tmp_path)
    assert labels == {path: (str(kind), "train") for path, kind, _ in train} and "placeholder" in notes
    with pytest.raises(SourceError, match=r"--test .* placeholder"):
        read_second_source(tmp_path / "test.csv", listed(tmp_path / "train.csv"), Settings(), tmp_path, is_test=True)
    write(tmp_path / "all.csv", ("image", "label", "split"), train + test)
    assert listed(tmp_path / "all.csv").files["field:label"].to_list()[5:] == ["2", *[None] * 6]


@pytest.mark.parametrize(("name", "column"), [("metadata.csv", "country"), ("kinds.csv", "category")])
def test_a_table_with_a_row_for_each_class_makes_no_listings(name, column, tmp_path):
    paths = [f"{KINDS[n % 3]}/{n}.png" for n in range(12)]
    write(put(tmp_path, *paths) / name, ("kind", column), [("bus", "a"), ("car", "a"), ("van", "b")])
    assert labels_of(tmp_path)[0] == {path: (path[:3], None) for path in paths}
    assert "field:listing" not in listed(tmp_path).files.columns


@pytest.mark.parametrize("layout", ["CompCars", "CUB", "column"])
def test_class_folders_keep_the_split_that_tables_give(layout, tmp_path):
    rows = [(f"{kind}/{n}.png", "train" if n < 3 else "test") for n, kind in enumerate(KINDS)]
    put(tmp_path / "data/image", *dict(rows))
    if layout == "CompCars":
        for split in ("train", "test"):
            paths = [[path] for path, given in rows if given == split]
            write(tmp_path / f"data/train_test_split/classification/{split}.txt", None, paths)
    elif layout == "CUB":
        write(tmp_path / "images.txt", None, [(n + 1, rows[n][0]) for n in range(6)], " ")
        write(tmp_path / "train_test_split.txt", None, [(n + 1, int(n < 3)) for n in reversed(range(6))], " ")
    else:
        write(tmp_path / "parts.csv", ("path", "split"), rows)
    labels, notes = labels_of(tmp_path)
    assert labels == {f"data/image/{path}": (path[:3], split) for path, split in rows}
    assert "The split comes from" in notes and "gives no labels" not in notes


def test_a_split_inside_a_tables_name_counts_only_with_a_counterpart(tmp_path):
    put(tmp_path, *(f"cars_{split}/{n}.png" for split in ("train", "test") for n in range(6)))
    write(tmp_path / "carstrain.csv", ("image", "class"), [(f"{n}.png", KINDS[n]) for n in range(6)])
    with pytest.raises(DatasetError, match="several folders"):
        labels_of(tmp_path)
    write(tmp_path / "carstest.csv", ("image", "width"), [(f"{n}.png", 64) for n in range(6)])
    assert labels_of(tmp_path)[0] == {f"cars_train/{n}.png": (KINDS[n], "train") for n in range(6)}


def test_a_table_that_was_not_asked_for_adds_no_files(tmp_path):
    rows = [("0.png", "bus"), ("1.png", "car"), ("gone.png", "van")]
    write(put(tmp_path, "0.png", "1.png") / "labels.csv", ("path", "label"), rows)
    labels, notes = labels_of(tmp_path)
    assert list(labels) == ["0.png", "1.png"] and "names 1 photo not in the folder" in notes


def test_two_tables_that_disagree_are_both_named(tmp_path):
    put(tmp_path, *(f"{n}.png" for n in range(6)))
    for turn in (0, 1):
        write(tmp_path / f"labels_{turn}.csv", ("path", "label"), [(f"{n}.png", KINDS[n - turn]) for n in range(6)])
    for error, settings in ((DatasetError, {}), (SourceError, {"label": "label"})):
        with pytest.raises(error, match=r"labels_0.csv and labels_1.csv label the same photos differently"):
            labels_of(tmp_path, **settings)


@pytest.mark.parametrize(
    ("photos", "other", "text", "cause"),
    [
        ("1 2", "notes.docx", "", "all in one folder. Put the photos"),
        ("train/1 test/1", "notes.docx", "", "are a split, with no class folders"),
        ("batch_1/1 batch_2/1", "notes.docx", "", "look like batches"),
        ("a/1 no_label/1", "notes.docx", "", "only one is a class"),
        ("1 2", "boxes.xml", "<other/>", "No labels were recognised in boxes.xml"),
        ("1 2", "more.zip", "", "unpack more.zip"),
        ("1 2", "labels.csv", "path,label\nx.png,a\ny.png,b\n", "labels.csv gives no labels"),
        ("1 2", "out.csv", "path,label,confidence\n1.png,a,1\n2.png,b,1\n", "out.csv .* a model's predictions"),
    ],
)
def test_a_folder_without_classes_is_refused_with_the_cause(photos, other, text, cause, tmp_path):
    (put(tmp_path, *(f"{name}.png" for name in photos.split())) / other).write_text(text)
    with pytest.raises(DatasetError, match=cause):
        labels_of(tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.zip", "1 archive"), ("a.MP4", "Videos aren't read"), ("a.CR2", "raw photo"), ("a.pdf", "only other files")],
)
def test_a_folder_without_photos_is_refused_with_the_cause(name, cause, tmp_path):
    (tmp_path / name).write_text("x")
    with pytest.raises(SourceError, match=f"holds no photos.*{cause}"):
        listed(tmp_path)


def test_a_file_is_a_photo_by_its_name_or_its_contents(tmp_path):
    (put(tmp_path, "1.png") / "1.png").rename(tmp_path / "upload")
    (tmp_path / "labels.pkl").write_text("x")
    assert listed(tmp_path / "upload").files["status"].to_list() == ["used"]
    status, reason = listed(tmp_path / "labels.pkl").files.select("status", "reason").row(0)
    assert status == "failed" and "unknown type" in reason


def test_class_folders_are_not_groups_when_a_table_labels_the_test_folder(tmp_path):
    paths = [*(f"train/{KINDS[n % 3]}/{n}.png" for n in range(30)), *(f"test/{n}.png" for n in range(6))]
    write(put(tmp_path, *paths) / "test.csv", ("image", "label"), [(f"{n}.png", KINDS[n % 3]) for n in range(6)])
    assert (
        "subfolders"
        not in draft_dataset(read_source(tmp_path, Settings(), tmp_path), None, Settings()).grouping.description
    )

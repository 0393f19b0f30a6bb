import io
import json
import os
import tarfile
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curbside import Workspace
from curbside.datasets.draft import draft_dataset
from curbside.errors import SourceError
from curbside.pipelines.store import Store
from curbside.progress import SILENT
from curbside.settings import Settings
from curbside.sources.read import merge_file_arguments
from curbside.sources.readers.containers import unpacking
from curbside.sources.readers.containers.class_names import find_class_names
from curbside.sources.readers.containers.sidecars import parse_sidecar, with_sidecar_fields
from curbside.sources.readers.containers.tar_members import walk_tar

from pictures import encoded, listed, picture

CLASSES = ["audi", "no", "007"]
PHOTOS = [encoded(picture(seed)) for seed in range(36)]
LABELS = [CLASSES[n % 3] for n in range(36)]
CARD = """---
dataset_info:
  features:
  - name: image
    dtype: image
  - name: label
    dtype:
      class_label:
        names:
          '1': no
          '0': audi
          '2': 007
---
"""


@pytest.fixture
def read(tmp_path):
    return lambda source, **settings: Store(tmp_path / "ws", SILENT).read(source, Settings.load(**settings))


def by_photo(source, column):
    """A column by the number of the photo that each used row's file really holds."""
    used = source.files.filter(status="used")
    return {PHOTOS.index(Path(path).read_bytes()): value for path, value in used.select("path", column).rows()}


def draft_of(source):
    return draft_dataset(source, None, Settings())


def write_parquet(file, rows, features=None):
    file.parent.mkdir(parents=True, exist_ok=True)
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.Table.from_pylist(rows).replace_schema_metadata(metadata), file, row_group_size=5)
    return file


def image(n, path=None):
    return {"bytes": PHOTOS[n], "path": path}


def write_tar(file, members, format=tarfile.PAX_FORMAT):
    file.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(file, "w:gz" if file.suffix == ".gz" else "w", format=format) as tar:
        for name, data in members:
            data = data.encode() if isinstance(data, str) else data
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 1.5
            tar.addfile(info, io.BytesIO(data))
    return file


@pytest.mark.parametrize("names_in", ["metadata", "README"])
def test_a_repository_gives_names_splits_and_unlabelled_photos(tmp_path, read, names_in):
    features = {"label": {"names": CLASSES, "_type": "ClassLabel"}} if names_in == "metadata" else None
    parts = {"train-00000-of-00002": 0, "train-00001-of-00002": 9, "validation-00000-of-00001": 18, "test-0": 27}
    for name, start in parts.items():
        rows = [
            {"image": image(n, f"{n - start}.jpg"), "label": n % 3 if n < 27 else -1} for n in range(start, start + 9)
        ]
        write_parquet(tmp_path / "repo/data" / f"{name}.parquet", rows, features)
    (tmp_path / "repo/README.md").write_text(CARD if names_in == "README" else "# Cars")
    picture(99).save(tmp_path / "repo/preview.png")
    source = read(tmp_path / "repo")
    assert by_photo(source, "field:label") == dict(enumerate(LABELS[:27] + [None] * 9))
    assert by_photo(source, "given_split") == dict(enumerate(["train"] * 18 + ["validation"] * 9 + ["test"] * 9))
    assert source.files.select("field:shard", "field:shard_row", "field:original_path").row(-1) == (
        "data/validation-00000-of-00001.parquet",
        "8",
        "8.jpg",
    )
    assert source.files["subfolder"].null_count() == 36


def test_a_plain_binary_column_is_told_from_hashes_and_its_only_named_classes_are_the_label(tmp_path, read):
    rows = [{"md5": b"\xff" * 16, "content": PHOTOS[n], "make": n % 3} for n in range(9)]
    source = read(write_parquet(tmp_path / "cars.parquet", rows, {"make": {"names": CLASSES}}))
    assert by_photo(source, "field:label") == dict(enumerate(LABELS[:9]))


def test_paths_in_parquet_give_class_folders_and_cannot_choose_where_photos_are_written(tmp_path, read):
    paths = ["audi/a.jpg", "bmw/A.jpg", "bmw/2.jpg", "audi/CON.jpg", "bmw/..\\..\\x.jpg"]
    source = read(write_parquet(tmp_path / "a.parquet", [{"image": image(n, path)} for n, path in enumerate(paths)]))
    assert by_photo(source, "class_folder") == {n: path.split("/")[0] for n, path in enumerate(paths)}
    assert [Path(path).name for path in source.files["path"]] == ["a.jpg", "1.jpg", "2.jpg", "3.jpg", "x.jpg"]
    assert len({Path(path).parent for path in source.files["path"]}) == 1


def test_a_row_with_a_list_of_photos_is_one_listing(tmp_path, read):
    lists = [[image(0, "a.jpg"), image(1)], [], None, [image(2, "a.jpg")]]
    rows = [{"images": images, "label": label} for images, label in zip(lists, "wxyz", strict=True)]
    source = read(write_parquet(tmp_path / "a.parquet", rows))
    assert by_photo(source, "field:label") == {0: "w", 1: "w", 2: "z"}
    assert source.files["field:listing"].rle_id().to_list() == [0, 0, 1]


def test_a_dataset_that_was_not_embedded_names_files_beside_it(tmp_path, read):
    (tmp_path / "a.jpg").write_bytes(PHOTOS[4])
    struct = pl.Struct({"bytes": pl.Binary, "path": pl.String})
    table = pl.DataFrame({"image": pl.Series([{"bytes": None, "path": "a.jpg"}], dtype=struct), "label": ["x"]})
    table.write_parquet(tmp_path / "a.parquet")
    assert by_photo(read(tmp_path / "a.parquet"), "field:label") == {4: "x"}


def test_damaged_parquet_and_unnamed_indices_are_refused(tmp_path, read):
    file = write_parquet(tmp_path / "r/0.parquet", [{"image": image(0), "label": 3}], {"label": {"names": CLASSES}})
    with pytest.raises(SourceError, match="class 3, but only 3 classes"):
        read(file)
    write_parquet(file, [{"image": image(0), "label": 3}])
    (tmp_path / "r/1.parquet").write_bytes(file.read_bytes()[:-20])
    with pytest.raises(SourceError, match=r"1\.parquet can't be read"):
        read(tmp_path / "r")
    file.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(SourceError, match="git lfs pull"):
        read(tmp_path / "r")


CORNERS = [(10, 8, 70, 50), (30, 20, 90, 60)]


@pytest.mark.parametrize("as_lists", [True, False])
@pytest.mark.parametrize(
    "convert",
    [
        lambda x1, y1, x2, y2: [x1, y1, x2 - x1, y2 - y1],
        lambda *corners: list(corners),
        lambda x1, y1, x2, y2: [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1],
    ],
)
def test_objects_give_a_row_for_each_box_in_any_convention(tmp_path, read, as_lists, convert):
    def objects(boxes):
        if as_lists:
            return {"bbox": [convert(*box) for box in boxes], "category": [2, 0][: len(boxes)]}
        return [{"bbox": convert(*box), "category": index} for box, index in zip(boxes, [2, 0], strict=False)]

    rows = [{"image": image(n), "objects": objects(boxes)} for n, boxes in enumerate([CORNERS, [], CORNERS[:1]])]
    category = {"names": CLASSES}
    declared = {"category": {"feature": category}} if as_lists else [{"category": category}]
    files = read(write_parquet(tmp_path / "a.parquet", rows, {"objects": declared})).files
    assert files.select("field:shard_row", "field:label", "x1", "y1", "x2", "y2").rows() == [
        ("0", "007", *CORNERS[0]),
        ("0", "audi", *CORNERS[1]),
        ("1", None, None, None, None, None),
        ("2", "007", *CORNERS[0]),
    ]


def test_areas_decide_between_conventions_that_both_fit(tmp_path, read):
    rows = [{"image": image(0), "objects": {"bbox": [[5, 5, 25, 15]], "area": [200], "label": ["car"]}}]
    assert read(write_parquet(tmp_path / "a.parquet", rows)).files.select("x2", "y2").row(0) == (25, 15)


def test_listing_writes_one_chunk_and_an_interrupted_unpacking_resumes(tmp_path, read, monkeypatch):
    monkeypatch.setattr(unpacking, "CHUNK_PHOTOS", 10)
    file = write_parquet(tmp_path / "a.parquet", [{"image": image(n), "label": LABELS[n]} for n in range(36)])
    listed(file, tmp_path / "ws")
    assert len(list(tmp_path.rglob("*.jpg"))) == 10

    def interrupted(*_):
        yield from PHOTOS[:25]
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(unpacking, "stream_parquet_column", interrupted)
        read(file)
    written = {path: path.stat().st_ino for path in tmp_path.rglob("*.jpg")}
    assert len(written) == 20
    assert by_photo(read(file), "field:label") == dict(enumerate(LABELS))
    assert all(path.stat().st_ino == inode for path, inode in written.items())
    monkeypatch.setattr(unpacking, "stream_parquet_column", None)
    assert len(read(file).files) == 36


def test_a_dry_run_counts_every_photo_and_stores_none(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "CHUNK_PHOTOS", 10)
    file = write_parquet(tmp_path / "a.parquet", [{"image": image(n), "label": LABELS[n]} for n in range(36)])
    plan = Workspace(tmp_path / "ws").plan(file)
    assert plan.files["label"].to_list() == LABELS
    assert not list(tmp_path.rglob("*.jpg"))


def test_a_table_cannot_ask_for_a_folder_outside_the_workspace_to_be_unpacked(tmp_path, read):
    file = write_parquet(tmp_path / "a.parquet", [{"image": image(0)}])
    (tmp_path / "contents.json").write_text(json.dumps({"file": str(file), "column": "image", "names": ["a.jpg"]}))
    read(pl.DataFrame({"path": [f"packed://{tmp_path}/0/a.jpg"]}))
    assert not (tmp_path / "0").exists()


def img2dataset(folder, kind, with_tables=True):
    """Three shards of 12 photos and one failed download each, in the order in which the downloads finished."""
    for shard in range(3):
        rows, members = [], []
        for index in reversed(range(13)):
            key, n = f"{shard:05}{index:04}", shard * 12 + index % 12
            row = {"label": LABELS[n], "caption": f"photo {n}", "url": f"https://example.com/{key}.jpg", "key": key}
            row |= {"status": "success", "error_message": None, "width": 96, "exif": "{}"}
            if index == 12:
                row |= {"status": "failed_to_download", "error_message": "HTTP Error 404", "width": None}
            else:
                members += [(f"{key}.jpg", PHOTOS[n]), (f"{key}.json", json.dumps(row)), (f"{key}.txt", row["caption"])]
            rows.append(row | ({"jpg": PHOTOS[n] if index < 12 else None} if kind == "parquet" else {}))
        if with_tables:
            write_parquet(folder / f"{shard:05}.parquet", rows)
            (folder / f"{shard:05}_stats.json").write_text('{"count": 13, "successes": 12}')
        if kind == "webdataset":
            write_tar(folder / f"{shard:05}.tar", members)
        for name, data in members if kind == "files" else []:
            (folder / f"{shard:05}").mkdir(parents=True, exist_ok=True)
            (folder / f"{shard:05}" / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return folder


@pytest.mark.parametrize(
    ("kind", "with_tables"),
    [("files", True), ("files", False), ("webdataset", True), ("webdataset", False), ("parquet", True)],
)
def test_img2dataset_outputs_keep_labels_urls_and_failures(tmp_path, read, kind, with_tables):
    source = read(img2dataset(tmp_path / "out", kind, with_tables))
    assert by_photo(source, "field:label") == dict(enumerate(LABELS))
    assert by_photo(source, "field:url")[13] == "https://example.com/000010001.jpg"
    failures = source.files.filter(status="failed")["reason"].to_list()
    assert failures == ["img2dataset failed to download: HTTP Error 404"] * 3 * with_tables
    assert draft_of(source).grouping.keys == ()
    if with_tables:
        assert sorted(by_photo(read(tmp_path / "out/00001.parquet"), "field:key")) == list(range(12, 24))


def test_shard_folders_are_not_groups_when_a_table_names_their_photos(tmp_path, read):
    paths = sorted(map(str, img2dataset(tmp_path / "out", "files").rglob("*.jpg")))
    source = read(pl.DataFrame({"path": paths, "label": LABELS}))
    assert source.files["path"].to_list() == paths
    assert draft_of(source).grouping.keys == ()


def webdataset(folder, key, names=("train-000000.tar", "train-000001.tar", "val-000000.tar.gz")):
    for shard, name in enumerate(names):
        numbers = {key.format(shard=shard, index=index): shard * 12 + index for index in range(12)}
        pairs = [[(f"{key}.cls", str(n % 3)), (f"{key}.jpg", PHOTOS[n])] for key, n in numbers.items()]
        write_tar(folder / name, [member for pair in pairs for member in pair])
    return folder


@pytest.mark.parametrize("key", ["{index:06}", "s{shard:03}_{index:04}", "shard{shard}/{index}", "./v1.{index}"])
def test_webdataset_keys_and_shards_give_no_groups(tmp_path, read, key):
    (webdataset(tmp_path / "wds", key) / "classnames.txt").write_text("\n".join(CLASSES))
    source = read(tmp_path / "wds")
    assert by_photo(source, "field:label") == dict(enumerate(LABELS))
    assert by_photo(source, "given_split") == dict(enumerate(["train"] * 24 + ["validation"] * 12))
    assert by_photo(source, "field:key")[13] == key.format(shard=1, index=1).removeprefix("./")
    assert draft_of(source).grouping.keys == ()


def test_shards_are_named_by_globs_braces_and_several_arguments(tmp_path, read):
    webdataset(tmp_path, "{index}")
    (merged,) = merge_file_arguments([tmp_path / "train-000000.tar", tmp_path / "train-000001.tar"])
    for source in (f"{tmp_path}/train-*.tar", f"{tmp_path}/train-{{000000..000001}}.tar", merged):
        assert by_photo(read(source), "field:label") == {n: str(n % 3) for n in range(24)}
    with pytest.raises(SourceError, match=r"train-000002\.tar doesn't exist"):
        read(f"{tmp_path}/train-{{000000..000002}}.tar")
    with pytest.raises(SourceError, match="over 100,000 names"):
        read(f"{tmp_path}/{{0..999}}{{0..999}}.tar")


def test_sidecars_are_matched_in_any_order_and_masks_are_left_out(tmp_path, read):
    members = [(f"{n}.json", json.dumps({"car": {"make": LABELS[n]}})) for n in range(4)]
    members += [(f"{n}.jpg", PHOTOS[n]) for n in (2, 0, 3, 1)] + [("1.mask.png", PHOTOS[9]), ("._1.jpg", "x")]
    assert by_photo(read(write_tar(tmp_path / "000.tar", members)), "field:car.make") == dict(enumerate(LABELS[:4]))


def test_boxes_in_json_and_in_parallel_columns_give_a_row_each(tmp_path, read):
    record = {"bboxes": [[1, 2, 3, 1], [5, 6, 2, 2]], "labels": ["car", "bus"]}
    members = [("a.jpg", PHOTOS[0]), ("a.json", json.dumps(record)), ("b.jpg", PHOTOS[1]), ("b.json", "{}")]
    rows = [record | {"image": image(0)}, {"image": image(1), "bboxes": [], "labels": []}]
    for file in (write_tar(tmp_path / "000.tar", members), write_parquet(tmp_path / "a.parquet", rows)):
        files = read(file).files
        assert files.select("field:label", "x2").rows() == [("car", 4), ("bus", 7), (None, None)]
        assert [Path(path).read_bytes() for path in files["path"]] == [PHOTOS[0], PHOTOS[0], PHOTOS[1]]


@pytest.mark.parametrize(("kind", "column"), [("files", "key"), ("webdataset", "url"), ("parquet", "key")])
def test_a_table_beside_the_shards_is_joined_by_key_or_url(tmp_path, read, kind, column):
    keys = [f"{n // 12:05}{n % 12:04}" for n in range(36)]
    values = [int(key) if column == "key" else f"https://example.com/{key}.jpg" for key in keys]
    table = pl.DataFrame({column: values, "make": LABELS[::-1]}).reverse()
    table.write_csv(img2dataset(tmp_path / "out", kind) / "makes.csv")
    assert by_photo(read(tmp_path / "out"), "field:make") == dict(enumerate(LABELS[::-1]))


def test_keys_that_restart_in_each_shard_are_not_joined_to_a_table(tmp_path, read):
    pl.DataFrame({"key": range(12), "make": LABELS[:12]}).write_csv(webdataset(tmp_path / "a", "{index}") / "t.csv")
    source = read(tmp_path / "a")
    assert "field:make" not in source.files.columns and "t.csv isn't used" in " ".join(source.notes)


def test_predictions_can_be_traced_to_their_shards(tmp_path, trained):
    model = trained[0].root / "models/signs"
    rows = Workspace(tmp_path / "ws").predict(model, img2dataset(tmp_path / "out", "webdataset"))
    row = rows.filter(key="000010001").row(0, named=True)
    assert (row["shard"], row["url"], row["input_label"]) == ("00001.tar", "https://example.com/000010001.jpg", "no")
    assert Path(row["path"]).read_bytes() == PHOTOS[13]
    assert rows["error"].count() == 3


def test_shards_are_no_rivals_for_a_field_that_may_be_the_label(tmp_path, read):
    for shard in range(2):
        rows = [{"image": image(n), "category": LABELS[n]} for n in range(shard * 6, shard * 6 + 6)]
        write_parquet(tmp_path / f"repo/{shard}.parquet", rows)
    assert draft_of(read(tmp_path / "repo")).files.collect()["label"].to_list() == LABELS[:12]


def test_repeated_captions_are_labels(tmp_path, read):
    members = [member for n in range(12) for member in [(f"{n}.jpg", PHOTOS[n]), (f"{n}.txt", LABELS[n])]]
    assert by_photo(read(write_tar(tmp_path / "cars.tar", members)), "field:label") == dict(enumerate(LABELS[:12]))


@pytest.mark.parametrize("members", [[("a/1.jpg", PHOTOS[0])], [("1.jpg", PHOTOS[0]), ("1.txt", "0 0.5 0.5 0.2 0.2")]])
def test_ordinary_archives_are_not_shards(tmp_path, read, members):
    files = read(write_tar(tmp_path / "photos-000001.tar", members)).files
    assert files["path"].str.starts_with(str(tmp_path / "ws/archives")).all()


def test_a_shard_that_is_cut_short_is_refused(tmp_path, read):
    file = webdataset(tmp_path / "wds", "{index}") / "train-000001.tar"
    os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(SourceError, match=r"train-000001\.tar can't be read as a shard: it is cut short"):
        read(tmp_path / "wds")


member_names = st.lists(st.text("aé0 .-", min_size=1, max_size=45), min_size=1, max_size=3).map("/".join)


@given(
    st.lists(st.tuples(member_names, st.binary(max_size=1100)), max_size=4),
    st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]),
    st.integers(0, 3000),
    st.binary(min_size=1, max_size=12),
)
def test_the_tar_walk_gives_what_was_written_and_refuses_damage_plainly(tmp_path_factory, members, format, at, noise):
    file = write_tar(tmp_path_factory.getbasetemp() / "walked.tar", members, format)
    assert [(name, read()) for name, read in walk_tar(file)] == members
    with file.open("r+b") as stream:
        stream.seek(at)
        stream.write(noise)
    try:
        assert all(len(read()) <= file.stat().st_size for _, read in walk_tar(file))
    except SourceError as error:
        assert "can't be read as a shard" in str(error)


def test_a_long_ustar_name_is_joined(tmp_path):
    name = "a" * 90 + "/" + "b" * 90
    assert next(walk_tar(write_tar(tmp_path / "a.tar", [(name, "")], tarfile.USTAR_FORMAT)))[0] == name


json_keys = st.sampled_from(["name", "names", "label", "feature", "dtype", "0"])
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | json_keys,
    lambda items: st.lists(items, max_size=3) | st.dictionaries(json_keys, items, max_size=3),
    max_leaves=12,
)


@given(json_values)
def test_any_json_keeps_its_photo_and_gives_text_names(value):
    record = parse_sidecar("json", json.dumps(value).encode(), "a.json")
    samples = with_sidecar_fields(pl.DataFrame({"key": ["a", "b"]}), [record, {}], Path("a.tar"))
    assert samples["key"].to_list() == ["a", "b"]
    assert all(isinstance(name, str) for name in find_class_names(value, "label") or [])


@pytest.mark.parametrize("data", [b"[" * 100_000, b" " * 2**21, b"{"], ids=["deep", "large", "broken"])
def test_sidecars_have_limits(data):
    with pytest.raises(SourceError, match=r"a\.json is"):
        parse_sidecar("json", data, "a.json")


def test_objects_keep_their_other_fields_and_their_photos_label(tmp_path, read):
    objects = {"bbox": [[1, 2, 30, 40]], "category": ["vehicle"], "label": [1], "colour": ["red"]}
    features = {"label": {"names": ["day", "night"]}, "objects": {"label": {"feature": {"names": ["car", "bus"]}}}}
    files = read(
        write_parquet(tmp_path / "a.parquet", [{"image": image(0), "label": 1, "objects": objects}], features)
    ).files
    assert files.select("field:label", "field:image_label", "field:objects.colour").rows() == [("bus", "night", "red")]
    assert not any("curbside:" in name for name in files.columns)


def test_minus_one_is_a_class_unless_a_whole_shard_has_it(tmp_path, read):
    write_parquet(tmp_path / "r/0.parquet", [{"image": image(n), "label": n - 1} for n in range(3)])
    write_parquet(tmp_path / "r/1.parquet", [{"image": image(n), "label": -1} for n in (3, 4)])
    source = read(tmp_path / "r")
    assert by_photo(source, "field:label") == {0: "-1", 1: "0", 2: "1", 3: None, 4: None}
    assert "no label, in 2 samples" in " ".join(source.notes)


@pytest.mark.parametrize(
    ("shards", "splits"),
    [
        ({"train_val": None, "test": None}, {0: "train", 1: "test"}),
        ({"train": "train", "train-1": "val", "test": None}, {0: "train", 1: "validation", 2: "test"}),
        ({"train": "train", "test": "train"}, {0: "train", 1: "test"}),
        ({"train": None, "contrast": None, "test": None}, {0: "train", 2: "test"}),
    ],
)
def test_splits_come_from_a_column_or_else_from_the_shards_names(shards, splits, tmp_path, read):
    for n, (name, split) in enumerate(shards.items()):
        row = {"image": image(n), "label": 0} | ({"split": split} if split else {})
        write_parquet(tmp_path / f"r/{name}-0000.parquet", [row], {"label": {"names": CLASSES}})
    source = read(tmp_path / "r")
    assert by_photo(source, "given_split") == splits
    assert ("excluded" in " ".join(source.notes)) == ("contrast" in shards)
    assert "a copy of" not in " ".join(source.notes)


def test_a_table_beside_the_shards_overrules_their_labels(tmp_path, read):
    pairs = [[(f"0{n}.jpg", PHOTOS[n]), (f"0{n}.json", '{"label": "old"}')] for n in range(3)]
    write_tar(tmp_path / "a/000.tar", [member for pair in pairs for member in pair])
    (tmp_path / "a/labels.csv").write_text("key,Label\n0,new\n2,newer\n")
    source = read(tmp_path / "a")
    assert by_photo(source, "field:label") == {0: "new", 1: "old", 2: "newer"}
    assert "replace the shards' own in 'label'" in " ".join(source.notes)


def test_hard_links_in_an_archive_are_unpacked(tmp_path, read):
    with tarfile.open(write_tar(tmp_path / "cars.tar", [("./a/1.jpg", PHOTOS[0])]), "a") as tar:
        link = tarfile.TarInfo("b/1.jpg")
        link.type, link.linkname = tarfile.LNKTYPE, "a/1.jpg"
        tar.addfile(link)
    assert [Path(path).read_bytes() for path in read(tmp_path / "cars.tar").files["path"]] == [PHOTOS[0]] * 2

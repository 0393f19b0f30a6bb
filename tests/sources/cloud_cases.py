"""The tests that start a cloud client. `test_cloud.py` runs them in a network namespace with no outside route."""

import io
import socket
import sys
import traceback
import zipfile
from pathlib import Path

import polars as pl
import pytest

from curbside import Workspace
from curbside.errors import SourceError
from curbside.pipelines.store import Store
from curbside.progress import SILENT
from curbside.settings import Settings

from cloud_server import SECRET, CloudServer
from exports import voc_text
from pictures import encoded, picture

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit("These tests must run in a network namespace that has only loopback.")

KEYS = [f"set/{split}/{make}/{n} é#%41+.jpg" for split in ("test", "train") for make in "ab" for n in range(5)]
every_scheme = pytest.mark.parametrize("scheme", ["s3", "gs", "az"])


@pytest.fixture
def server(monkeypatch):
    with CloudServer() as server:
        server.objects |= {key: encoded(picture(seed)) for seed, key in enumerate(KEYS)}
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        yield server
        server.shutdown()


@pytest.fixture
def read(tmp_path):
    return lambda source, **settings: Store(tmp_path / "ws", SILENT).read(source, Settings.load(**settings)).files


def contents(files):
    return [Path(path).read_bytes() for path in files.filter(status="used")["path"]]


@every_scheme
def test_a_prefix_is_a_folder_whose_objects_are_fetched_again_only_if_changed(server, read, scheme):
    server.objects |= {"set/": b"", "set/train/": b"", "set/clip.mp4": b"video", "settings/a.jpg": b"other"}
    files = read(f"{scheme}://cars/set")
    assert files.select("given_split", "class_folder").rows() == [tuple(key.split("/")[1:3]) for key in KEYS]
    assert files["url"].to_list() == files["field:url"].to_list() == [f"{scheme}://cars/{key}" for key in KEYS]
    assert contents(files) == [server.objects[key] for key in KEYS]
    assert read(f"{scheme}://cars/set/").equals(files)
    assert sorted(server.fetched) == KEYS
    server.objects[KEYS[0]] = server.objects[KEYS[0]][::-1]  # Its size and its date stay the same.
    del server.objects[KEYS[1]]
    assert contents(read(f"{scheme}://cars/set")) == [server.objects[key] for key in (KEYS[0], *KEYS[2:])]
    assert server.fetched[len(KEYS) :] == [KEYS[0]]


@every_scheme
def test_urls_in_cells_are_fetched_once_and_fail_one_by_one(server, read, scheme, tmp_path):
    names = [f"cars/{KEYS[0]}", "cars/gone.jpg", "private/a.jpg", "cars/../../../../out.jpg", "../out.jpg"]
    table = pl.DataFrame({"photo": [f"{scheme}://{name}" for name in names], "label": list("abcde")})
    for _ in range(2):
        files = read(table)
    reasons = [None, "no such object", "access denied", "its key can't be a file's path", "not a valid bucket name"]
    assert files["reason"].to_list() == reasons
    assert server.fetched == KEYS[:1]
    assert not list(tmp_path.rglob("out.jpg"))


def test_a_stored_table_names_the_photos_around_it(server, read, tmp_path):
    text = "path,label\n" + "".join(f"{key.removeprefix('set/')},{n}\n" for n, key in enumerate(KEYS[:3]))
    server.objects["set/labels.csv"] = text.encode()
    (tmp_path / "labels.csv").write_text(text)
    for files in (read("s3://cars/set/labels.csv"), read(tmp_path / "labels.csv", photos="s3://cars/set")):
        assert contents(files) == [server.objects[key] for key in KEYS[:3]]
        assert files.filter(status="used")["field:label"].to_list() == ["0", "1", "2"]
    assert sorted(server.fetched) == ["set/labels.csv", *KEYS[:3]]


def test_stored_archives_and_shards_are_read(server, read):
    photos, archive = [server.objects[key] for key in KEYS[:2]], io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for n, photo in enumerate(photos):
            packed.writestr(f"{'ab'[n]}/1.jpg", photo)
            pl.DataFrame({"image": [photo], "label": [n]}).write_parquet(shard := io.BytesIO())
            server.objects[f"repo/0{n}.parquet"] = shard.getvalue()
    server.objects["cars.zip"] = archive.getvalue()
    for name in ("cars.zip", "repo", "repo/*.parquet", "repo/{00..01}.parquet", "cars.zip"):
        assert contents(read(f"s3://cars/{name}")) == photos
    assert sorted(server.fetched) == ["cars.zip", "repo/00.parquet", "repo/01.parquet"]


def test_lists_of_classes_are_fetched(server, read):
    texts = {"yolo/a.txt": "1 .5 .5 .2 .2", "yolo/_darknet.labels": "car\nbus", "yolo/list.txt": "a.jpg 1,2,30,40,1"}
    server.objects |= {key: text.encode() for key, text in texts.items()} | {"yolo/a.jpg": server.objects[KEYS[0]]}
    assert read("s3://cars/yolo/list.txt")["field:label"].to_list() == ["bus"]
    del server.objects["yolo/list.txt"]
    assert read("s3://cars/yolo")["field:label"].drop_nulls().to_list() == ["bus"]


def test_boxes_are_checked_against_their_photos_on_the_first_run(server, read):
    text = voc_text([("bus", 48, 8, 96, 56)], size=(1920, 1080))
    server.objects |= {"voc/a.xml": text.encode(), "voc/a.jpg": server.objects[KEYS[0]]}
    for _ in range(2):
        assert read("s3://cars/voc").select("x1", "y1", "x2", "y2").rows() == [(48, 8, 96, 56)]
    assert sorted(server.fetched) == ["voc/a.jpg", "voc/a.xml"]


def test_a_dry_run_fetches_no_photo(server, tmp_path):
    plan = Workspace(tmp_path / "ws").plan("s3://cars/set")
    assert plan.files["label"].to_list() == [key.split("/")[2] for key in KEYS]
    assert server.fetched == list(tmp_path.rglob("*.jpg")) == []


def test_keys_cannot_lead_out_of_the_mirror(server, read, tmp_path):
    server.objects |= {"set/..\\..\\out.jpg": b"1", f"{KEYS[0]}/out.jpg": b"1", f"set/{'x' * 300}.jpg": b"1"}
    assert len(read("s3://cars/set")) == len(KEYS)
    server.objects["set/../../../../../out.jpg"] = b"1"
    with pytest.raises(SourceError, match="between slashes"):
        read("s3://cars/set")
    assert not list(tmp_path.parent.rglob("*out.jpg"))


@every_scheme
def test_a_refusal_is_plain_and_holds_no_secret(server, read, scheme):
    with pytest.raises(SourceError, match=r"private/set can't be read: access denied\. Check the name") as refusal:
        read(f"{scheme}://private/set")
    assert SECRET.rstrip("=") not in "".join(traceback.format_exception(refusal.value))
    with pytest.raises(SourceError, match="there is no object below it"):
        read(f"{scheme}://cars/sets")


def test_the_catalog_holds_no_secret(server, tmp_path):
    workspace = Workspace(tmp_path / "ws")
    workspace.add("az://cars/set")
    workspace.add(["az://private/a.jpg", f"az://cars/{KEYS[0]}"])
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"az://cars/set" in stored
    assert SECRET.rstrip("=").encode() not in stored


@pytest.mark.parametrize(("scheme", "missing"), [("s3", "KEY"), ("gs", "SKIP"), ("az", "SAS"), ("az", "ACCOUNT_NAME")])
def test_missing_credentials_are_named(server, read, monkeypatch, scheme, missing):
    for name in server.environment():
        if missing in name:
            monkeypatch.delenv(name)
    for source in (f"{scheme}://cars/set", [f"{scheme}://cars/a.jpg"]):
        with pytest.raises(SourceError, match=r"no credentials were accepted\. Check the name, and set [AG]"):
            read(source)

"""The hub is a stand-in that copies files into a real cache folder, so no test here opens a connection."""

import fnmatch
import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants

from curbside import Progress, Settings
from curbside.errors import ModelError
from curbside.models import checksums, hub
from curbside.models.backbone import Backbone
from curbside.models.checkpoint import Checkpoint
from curbside.progress import SILENT

NAME, OLD, NEW = "maker/model", "a" * 40, "b" * 40


class FakeHub:
    def __init__(self, cache, files):
        self.repository, self.files = cache / "models--maker--model", files
        self.refs, self.online, self.requests = {"main": NEW, "v1": OLD}, True, 0

    def get_hf_file_metadata(self, url, timeout):
        self.requests += 1
        if not self.online:
            raise ConnectionError("no route")

    def snapshot_download(self, name, revision="main", allow_patterns="*", ignore_patterns=None):
        commit = self.refs.get(revision, revision)
        (folder := self.repository / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
        if commit != revision:
            (self.repository / "refs").mkdir(exist_ok=True)
            (self.repository / "refs" / revision).write_text(commit)
        for file in self.files.iterdir():
            if any(fnmatch.fnmatch(file.name, pattern) for pattern in allow_patterns):
                shutil.copy(file, folder)
        return folder


@pytest.fixture
def model(backbone, tmp_path):
    return Path(shutil.copytree(backbone, tmp_path / "model"))


@pytest.fixture
def remote(model, tmp_path, monkeypatch):
    fake = FakeHub(tmp_path / "cache", model)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    for function in ("get_hf_file_metadata", "snapshot_download"):
        monkeypatch.setattr(huggingface_hub, function, getattr(fake, function))
    return fake


def fetch(name=NAME, progress=SILENT):
    return hub.download_model(name, "--backbone", progress)


@pytest.mark.parametrize(
    "missing_file",
    ["config.json", "preprocessor_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"],
)
def test_a_partial_cache_is_completed_and_never_taken_for_a_complete_one(missing_file, remote):
    (remote.snapshot_download(NAME) / missing_file).unlink()
    remote.online = False
    with pytest.raises(ModelError, match="hf download maker/model --revision main"):
        fetch()
    remote.online = True
    assert (fetch() / missing_file).is_file()


def test_sharded_weights_load_offline_once_every_shard_is_there(remote, model, tmp_path):
    import transformers

    network = transformers.SiglipModel.from_pretrained(model)
    (model / "model.safetensors").rename(model / "another_format.safetensors")
    network.save_pretrained(model, max_shard_size="40KB")
    shards = sorted(fetch().glob("*.safetensors"))
    assert len(shards) > 1 and all(shard.name.startswith("model-") for shard in shards)
    remote.online = False
    assert Backbone(NAME, tmp_path, SILENT).embed_texts(["red"]).shape == (1, 32) and remote.requests == 1
    shards[-1].unlink()
    with pytest.raises(ModelError, match="Can't download"):
        fetch()


def test_a_model_without_safetensors_is_refused_by_name(remote, model):
    (model / "model.safetensors").rename(model / "pytorch_model.bin")
    with pytest.raises(ModelError, match=r"maker/model has no model\.safetensors"):
        fetch()


def test_a_pin_holds_when_the_main_branch_has_moved(remote, monkeypatch):
    remote.snapshot_download(NAME)
    monkeypatch.setitem(hub.PINNED_REVISIONS, NAME, OLD)
    assert [fetch(NAME + suffix).name for suffix in ("", "@main", "@v1", f"@{NEW}")] == [OLD, NEW, OLD, NEW]
    remote.online = False
    assert [fetch(NAME + suffix).name for suffix in ("", "@v1")] == [OLD, OLD]


def test_offline_a_cached_main_branch_stands_in_for_our_pin_but_not_for_the_users(remote, monkeypatch):
    class Notes(Progress, list):
        note = list.append

    remote.snapshot_download(NAME)
    remote.online = False
    monkeypatch.setitem(hub.PINNED_REVISIONS, NAME, NEW)
    assert fetch().name == NEW and remote.requests == 0
    monkeypatch.setitem(hub.PINNED_REVISIONS, NAME, OLD)
    assert fetch(NAME, notes := Notes()).name == NEW and "bbbbbbb is used" in notes[0]
    with pytest.raises(ModelError, match=f"--revision {OLD}"):
        fetch(f"{NAME}@{OLD}")


def test_every_model_that_the_source_names_is_pinned():
    source = "".join(file.read_text(encoding="utf-8") for file in Path(hub.__file__).parents[1].rglob("*.py"))
    named = set(re.findall(r'"((?:google|facebook|timm|microsoft|openai)/[\w.-]+)"', source))
    assert Settings().backbone_name in named and named <= hub.PINNED_REVISIONS.keys()


def test_an_invalid_name_is_an_error_with_advice(remote):
    with pytest.raises(ModelError, match="Give a folder"):
        fetch("no/such/folder")


def test_preprocessing_is_found_where_transformers_5_saves_a_processor(model):
    settings = json.loads((model / "preprocessor_config.json").read_text())
    (model / "preprocessor_config.json").unlink()
    (model / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
    assert Checkpoint(NAME, model).side == 32 and not Checkpoint(NAME, model).missing_files()


@pytest.mark.parametrize("cache_checksums", [False, True])
def test_the_id_follows_the_content_of_every_file_and_nothing_else(cache_checksums, model, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    if cache_checksums:
        monkeypatch.setattr(checksums, "_MIN_BYTES_TO_CACHE", 0)
    copy = shutil.copytree(model, tmp_path / "copy", copy_function=shutil.copyfile)
    ids = [Checkpoint(NAME, model).id]
    assert Checkpoint("other", copy).id == ids[0]
    for file in sorted(model.iterdir()):
        before, content = file.stat(), bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        (edited := tmp_path / "edited").write_bytes(content)
        os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
        edited.replace(file)
        ids.append(Checkpoint(NAME, model).id)
    assert len(set(ids)) == len(ids) > 5


def test_a_large_file_is_read_once_and_one_in_the_hubs_cache_never(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(checksums, "_MIN_BYTES_TO_CACHE", 0)
    digest = hashlib.sha256(b"weights").hexdigest()
    (tmp_path / "blobs").mkdir()
    for name in ("local", f"blobs/{digest}"):
        (tmp_path / name).write_bytes(b"weights")
    (tmp_path / "link").symlink_to(tmp_path / "blobs" / digest)
    assert checksums.checksum(tmp_path / "local") == digest
    monkeypatch.delattr(hashlib, "file_digest")
    assert checksums.checksum(tmp_path / "local") == checksums.checksum(tmp_path / "link") == digest

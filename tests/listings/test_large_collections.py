"""Tests that triage gives the same results in batches as in one piece, and that it resumes after an interruption."""

import os
import shutil
import signal
import subprocess
import sys
import zipfile

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from curbside import Workspace
from curbside.images import decode
from curbside.listings import rules
from curbside.out_of_core.keys import find_paths
from curbside.out_of_core.positions import take_rows
from curbside.progress import Progress

from pictures import put


class Stages(Progress):
    def __init__(self):
        self.latest = {}

    def advance(self, stage, done, total):
        self.latest[stage] = done, total


@pytest.fixture
def photos(scrape, tmp_path):
    """Return a shuffled table that has copies, a photo in two rows, unreadable files and a row with no photo."""
    paths = scrape["path"].gather_every(len(scrape) // 30).to_list()
    (folder := tmp_path / "photos").mkdir()
    for number, path in enumerate([*paths, *paths[:3], paths[0]]):
        shutil.copy(path, folder / f"{number}.jpg")
    (folder / "empty.jpg").touch()
    named = [*sorted(map(str, folder.iterdir())), str(folder / "5.jpg"), str(folder / "gone.jpg"), None]
    table = pl.DataFrame({"path": named}).with_columns(listing=pl.row_index() // 3, price=pl.row_index() / 2)
    return table.sample(fraction=1, shuffle=True, seed=0)


def test_every_output_is_the_same_in_batches(photos, tmp_path, monkeypatch):
    workspace = Workspace(tmp_path / "w", progress=(stages := Stages()))
    first = workspace.triage(photos, write_boxes=tmp_path / "given.json")
    is_edited = pl.col("usable").is_not_null() & (pl.row_index() % 15 == 1)
    edited = pl.read_csv(first.csv).with_columns(view=pl.when(is_edited).then(pl.lit("rear")).otherwise("view"))

    def outputs(name):
        (folder := tmp_path / name).mkdir()
        files = {"output": folder / "t.csv", "write_boxes": folder / "coco.json", "pack": folder / "pack.zip"}
        triaged = workspace.triage(photos, corrections=edited, boxes=tmp_path / "given.json", pack_size=32, **files)
        with zipfile.ZipFile(files.pop("pack")) as pack:
            packed = {name: pack.read(name) for name in pack.namelist() if not name.endswith(".parquet")}
        report = triaged.csv.parent
        pages = {file.name: file.read_text().replace(report.name, "") for file in report.iterdir()}
        written = [file.read_text() for file in files.values()]
        return triaged.table, triaged.counts(), workspace.thumbnails(photos), (packed, pages, written)

    *whole, whole_files = outputs("whole")
    label_count = len(workspace._store.catalog.history())
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 7)
    *batched, batched_files = outputs("batched")
    for left, right in zip(whole, batched, strict=True):
        assert_frame_equal(left, right, abs_tol=1e-5)
    assert whole_files == batched_files and len(workspace._store.catalog.history()) == label_count
    assert whole[0]["path"].equals(photos["path"]) and whole[0]["duplicate_of"].count() == 4
    assert whole[1]["photos"].sum() == photos["path"].n_unique()
    for stage in ("Judging photos", "Recording verdicts", "Writing the table", "Writing your table", "Packing"):
        assert stages.latest[stage][0] == stages.latest[stage][1] > 0


def test_only_new_photos_are_written_in_batches_and_the_table_waits_until_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 3)
    folder, workspace = put(tmp_path / "photos", *(f"{number}.png" for number in range(8))), Workspace(tmp_path / "w")
    workspace.triage(folder, only_new=True)
    shutil.copy(folder / "1.png", folder / "9.png")
    triaged = workspace.triage(folder, only_new=True)
    assert triaged.counts()["photos"].sum() == 1 and "table" not in vars(triaged)
    assert triaged.table.select("path", "duplicate_of").rows() == [(str(folder / "9.png"), str(folder / "1.png"))]
    assert workspace.triage(folder, only_new=True).table.is_empty()


def test_unchanged_verdicts_are_compared_with_the_catalog_only_if_it_has_newer_labels(tmp_path):
    folder, workspace = (
        put(tmp_path / "photos", "a.png", "b.png"),
        Workspace(tmp_path / "w", progress=(stages := Stages())),
    )
    workspace.triage(folder)
    assert stages.latest.pop("Recording verdicts") == (4, 4)
    workspace.triage(folder)
    assert "Recording verdicts" not in stages.latest
    catalog = workspace._store.catalog
    catalog.record_labels("model", catalog.labels("model").filter(task="usable").with_columns(value=pl.lit("yes")))
    workspace.triage(folder)
    assert catalog.labels("model").filter(task="usable")["value"].to_list() == ["no", "no", "yes", "yes", "no", "no"]
    workspace.triage(put(folder, "c.png", first_seed=5))
    assert catalog.labels("model")["content"].n_unique() == 3


def test_a_rule_that_is_fitted_to_a_sample_finds_the_matches_among_the_other_photos(monkeypatch):
    embeddings = np.random.default_rng(0).normal(size=(2010, 16)).astype(np.float32)
    is_match = (np.arange(2010) % 20 == 0) | (np.arange(2010) >= 2000)
    embeddings[is_match, 0] += 12
    monkeypatch.setattr(rules, "_MAX_EMBEDDINGS", 300)
    assert np.array_equal(rules.matches_examples(embeddings[:2000], embeddings[2000:]) > 0.5, is_match[:2000])


def test_rows_are_found_by_path_and_taken_in_any_order():
    table = pl.LazyFrame({"path": ["a", "b", "c", "b"], "value": [1, 2, 3, 4]})
    positions = find_paths(pl.LazyFrame({"path": ["c", None, "b", "z", "c"]}), table)
    assert take_rows(table, positions)["value"].to_list() == [3, None, 2, None, 3]


INTERRUPTED_TRIAGE = """
import os, sys
from curbside import Workspace
from curbside.out_of_core import batches as batching
from curbside.progress import Progress

class Interrupting(Progress):
    def advance(self, stage, done, total):
        if stage == sys.argv[1] and 2 * done >= total:
            os.kill(os.getpid(), int(sys.argv[2]))

batching.ROWS_PER_BATCH = 5
Workspace("w", progress=Interrupting()).triage("photos")
"""


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
@pytest.mark.parametrize(
    ("stage", "signal_name", "most_decoded"),
    [("Reading photos", "SIGKILL", 12), ("Writing the table", "SIGKILL", 0), ("Writing the table", "SIGINT", 0)],
)
def test_an_interrupted_triage_leaves_no_report_and_resumes(stage, signal_name, most_decoded, tmp_path, monkeypatch):
    folder, number = put(tmp_path / "photos", *(f"{number}.png" for number in range(24))), signal.Signals[signal_name]
    command = [sys.executable, "-c", INTERRUPTED_TRIAGE, stage, str(number.value)]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=300).returncode == -number
    assert not list(tmp_path.glob("w/reports/*" if signal_name == "SIGINT" else "w/reports/[!.]*"))

    decoded, original = [], decode._decode
    monkeypatch.setattr(decode, "_decode", lambda *arguments: decoded.append(1) or original(*arguments))
    table = Workspace(tmp_path / "w").triage(folder).table
    assert len(decoded) <= most_decoded and [path.name for path in tmp_path.glob("w/reports/*")] == ["triage"]
    assert table.equals(Workspace(tmp_path / "other").triage(folder).table)

"""A workspace that is too large for one pool must give the results that one pool gives."""

import shutil
import threading
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from curbside import ConsoleProgress, Settings, Workspace
from curbside.errors import TaskError
from curbside.labelling import working_set
from curbside.labelling.answers import Answer, record_answer
from curbside.labelling.auto_labels import apply_model_labels, clear_model_labels
from curbside.labelling.browse import Filters, find_photos, search_workspace
from curbside.labelling.content_keys import content_keys
from curbside.labelling.jobs import StoppableProgress
from curbside.labelling.undo import next_to_undo, undo
from curbside.pipelines.draft import label_sources, read_sources
from curbside.pipelines.label import open_session
from curbside.pipelines.store import Store
from curbside.progress import SILENT

from labelling_limits import treat_as_large
from pictures import dataset_of, tinted


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Return 120 photos in 40 listings, whose rows are scattered, and a last listing of exact copies of the first."""
    table = tinted(folder := tmp_path_factory.mktemp("photos"), each=40).with_columns(listing=pl.row_index() % 40)
    copies = [str(shutil.copy(path, folder / f"again{row}.png")) for row, path in enumerate(table["path"][:1])]
    relisted = pl.DataFrame({"path": copies, "truth": ["red"], "listing": [39]}, table.schema)
    return pl.concat([table, relisted])


@pytest.fixture
def workspace(table, tmp_path):
    workspace = Workspace(tmp_path / "w")
    workspace.add(table[:70])
    workspace.add(table[60:].with_columns(dealer=pl.lit("north")))
    workspace.import_labels("colour", table[3:33].select("path", colour="truth"))
    return workspace


def session_of(workspace, task="colour", backbone=None):
    session = open_session(Store(workspace.root, SILENT), Settings(backbone=backbone))
    session.task(task)
    session.reload_corpus()
    return session


def exported(workspace, task):
    labels = workspace.export_labels(task, with_model=True).sort("path")
    return labels.with_columns(pl.col("confidence").round(2)).rows()


@pytest.mark.parametrize("task", ["colour", "view"])
def test_every_change_reaches_every_photo_and_is_undone(task, workspace, backbone, tmp_path, monkeypatch):
    if task == "view":
        views = pl.col("label").replace({"red": "left", "green": "right", "blue": "unusable"})
        workspace.import_labels("view", workspace.export_labels("colour").select("path", label=views))
    large = Workspace(shutil.copytree(workspace.root, tmp_path / "large"))

    def run_steps(workspace):
        states = [exported(workspace, task)]
        steps = [lambda: workspace.apply(task, above=0, backbone=backbone)]
        if task == "colour":
            steps += [
                lambda: workspace.task(task, rename={"red": "blue"}),
                lambda: workspace.task(task, delete=["green"]),
            ]
        for step in [*steps, lambda: workspace.task(task, clear_model_labels=True)]:
            step()
            states.append(exported(workspace, task))
        session, descriptions = session_of(workspace, task), []
        for _ in states[1:]:
            descriptions.append(undo(session, task, next_to_undo(session, session.task(task), "tab").id).description)
        return states, descriptions, exported(workspace, task)

    expected = run_steps(workspace)
    treat_as_large(monkeypatch)
    assert len(session_of(large, task).corpus.pool) < 120
    assert run_steps(large) == expected and len(expected[0][1]) == 120 and expected[2] == expected[0][0]


def test_the_working_set_has_the_labelled_photos_with_their_whole_groups(workspace, table, monkeypatch):
    whole = session_of(workspace)
    content = whole.corpus.pool.photos.filter(pl.col("path").is_in(table["path"][[79, 119]].implode()))[
        "content"
    ].to_list()
    treat_as_large(monkeypatch)
    monkeypatch.setattr(working_set, "_SAMPLE_SIZE", 4)
    session = session_of(workspace, "shade")
    assert not len(session.corpus.pool.existing_rows(content)) and not session.is_corpus_outdated()
    whole.edit("shade", lambda task: task.with_classes({"dark": ""}))
    record_answer(whole, "shade", Answer(content, "dark", "browse"))
    session.refresh()
    session.reload_corpus()
    pool = session.corpus.pool
    assert session.corpus.label_store.labels(session.task("shade")).trusted.sum() == 2 and len(pool) < 30
    assert set(table.filter(listing=39)["path"]) <= set(pool.photos["path"])


def test_groups_in_the_file_names_of_a_shuffled_table_are_found(table, tmp_path, monkeypatch):
    names = [tmp_path / f"8f31c{row % 40}-{row // 40}.png" for row in range(120)]
    paths = [str(shutil.copy(path, name)) for path, name in zip(table["path"], names, strict=False)]
    (workspace := Workspace(tmp_path / "w")).add(pl.DataFrame({"path": paths, "dealer": "north"}))
    treat_as_large(monkeypatch)
    monkeypatch.setattr(working_set, "_SAMPLE_SIZE", 4)
    assert session_of(workspace).corpus.pool.photos["group_key"].value_counts()["count"].to_list() == [3] * 4


def test_no_group_or_copy_is_on_both_sides_of_the_hold_out_which_is_stable(workspace, table, monkeypatch):
    treat_as_large(monkeypatch)
    for name, size in (("_FIRST_SAMPLE_SIZE", 40), ("_SAMPLE_SIZE", 200)):
        monkeypatch.setattr(working_set, name, size)
    pools = open_session(Store(workspace.root, SILENT), Settings()).corpus.pool, session_of(workspace).corpus.pool
    sides = pl.concat(pool.photos.select("group_key", side=pool.held_out, unit=pool.groups) for pool in pools)
    linked = pl.col("group_key").is_in(["0", "39"])
    assert len(pools[0]) <= 40 and sides["side"].any()
    assert sides.filter(~linked).group_by("group_key").agg(pl.col("side").n_unique())["side"].max() == 1
    assert sides[len(pools[0]) :].filter(linked)["unit"].n_unique() == 1


def test_a_search_finds_what_it_finds_in_one_pool_and_says_where_it_stopped(workspace, backbone, monkeypatch):
    whole = session_of(workspace, backbone=backbone)
    whole.embed_all(SILENT)
    task, photos = whole.task("colour"), whole.corpus.pool.photos
    whole.corpus.refit(task)
    treat_as_large(monkeypatch)
    session = session_of(workspace, backbone=backbone)
    session.embed_all(SILENT)
    session.corpus.refit(task)
    for filters in (
        Filters(file_name="again0"),
        Filters(field="dealer", value="North", source="none"),
        Filters(label="red"),
        Filters(lowest=0.34, source="none"),
        Filters(like=session.corpus.pool.photos["content"][0], field="truth", value="blue"),
    ):
        keys, _ = search_workspace(session.catalog, session.corpus, task, filters, 200, SILENT)
        assert keys and sorted(keys) == sorted(content_keys(photos[find_photos(whole.corpus, task, filters)]))
    session.add_to_working_set(keys)
    found = session.corpus.pool.photos[find_photos(session.corpus, task, filters)]
    assert found["content"].equals(photos[find_photos(whole.corpus, task, filters)]["content"])
    keys, summary = search_workspace(session.catalog, session.corpus, task, Filters(), 50, SILENT)
    assert len(keys) == 50 and "stopped" in summary


def test_a_search_by_confidence_counts_the_photos_that_have_none_yet(workspace, backbone, monkeypatch):
    treat_as_large(monkeypatch)
    session = session_of(workspace, backbone=backbone)
    session.embed_all(SILENT)
    session.corpus.refit(task := session.task("colour"))
    keys, summary = search_workspace(session.catalog, session.corpus, task, Filters(lowest=0.01), 200, SILENT)
    assert len(keys) == 30 and "left out 90 photos" in summary


def test_a_search_by_split_covers_the_latest_run(workspace, table, monkeypatch):
    (dataset := dataset_of(table[:100], label="truth")).save(workspace.root)
    treat_as_large(monkeypatch)
    session = session_of(workspace)
    keys, _ = search_workspace(
        session.catalog, session.corpus, session.task("colour"), Filters(split="test"), 99, SILENT
    )
    assert keys and sorted(keys) == sorted(content_keys(dataset.photos("test").collect()))


def test_a_run_gives_no_label_to_an_unreadable_or_replaced_file(tmp_path):
    photos = tinted(tmp_path / "photos", each=3)
    (workspace := Workspace(tmp_path / "w")).add(photos.select("path"))
    workspace.import_labels("colour", photos.select("path", colour="truth"))
    Path(photos["path"][0]).write_bytes(b"")
    shutil.copy(tinted(tmp_path / "new", each=1, first_seed=500)["path"][0], photos["path"][1])
    store, settings = Store(workspace.root, SILENT), Settings(label="colour")
    files = label_sources(store, read_sources(store, [], settings), None, settings).files.collect()
    assert dict(files.drop_nulls("label")["path", "label"].rows()) == dict(photos[2:]["path", "truth"].rows())


def test_the_first_sample_refuses_work_on_every_photo_and_a_stopped_apply_changes_nothing(
    workspace, backbone, monkeypatch
):
    treat_as_large(monkeypatch)
    before = exported(workspace, "colour")
    session = open_session(Store(workspace.root, SILENT), Settings(backbone=backbone))
    for work in (
        lambda: clear_model_labels(session, "colour"),
        lambda: session.edit("colour", lambda task: task.without_class("red")),
        lambda: session.require_whole_workspace(session.task("colour")),
    ):
        with pytest.raises(TaskError, match="still going through"):
            work()
    session.reload_corpus()
    session.embed_all(SILENT)
    (stopped := StoppableProgress()).stop()
    with pytest.raises(TaskError, match="stopped"):
        apply_model_labels(session, "colour", 0, progress=stopped)
    assert exported(workspace, "colour") == before
    embedded = session.corpus.has_stored_embeddings(session.corpus.inventory.rows.unique("content").collect()).sum()
    assert 0 < apply_model_labels(session, "colour", 0, processed_only=True) == embedded - 30 < 90


def test_a_tables_labels_classes_and_listings_are_complete(table, tmp_path, monkeypatch, capsys):
    workspace = Workspace(tmp_path / "w", ConsoleProgress())
    boxes = table[:2].with_columns(truth=pl.lit("red"))
    rare = table[:120].with_columns(truth=pl.when(pl.row_index() == 77).then(pl.lit("rare")).otherwise("truth"))
    workspace.add(pl.concat([rare, boxes]).with_columns(x1=pl.row_index() // 120, y1=0, x2=20, y2=20))
    workspace.export_labels("truth", tmp_path / "whole.csv")
    treat_as_large(monkeypatch)
    workspace.export_labels("truth", tmp_path / "large.csv")
    whole, large = (pl.read_csv(tmp_path / name).sort("path") for name in ("whole.csv", "large.csv"))
    assert large.equals(whole) and len(large) == 119 and large["group_id"].n_unique() == 40
    assert " ".join(capsys.readouterr().err.split()).count("leaves out 1 photo with boxes") == 2
    assert list(workspace.task("truth").classes) == ["blue", "green", "rare", "red"]


def test_an_import_adds_its_source_only_if_it_has_new_photos(workspace, table, tmp_path, monkeypatch):
    treat_as_large(monkeypatch)
    assert workspace.import_labels("colour", table[100:110].select("path", colour="truth")) == 10
    assert len(workspace.status().sources) == 2
    (workspace.root / "cache/inventory/.killed.part").touch()
    workspace.import_labels("colour", tinted(tmp_path / "new", each=1, first_seed=500).rename({"truth": "colour"}))
    assert len(workspace.status().sources) == 3 and len(workspace.export_labels("colour")) == 43
    assert len(list((workspace.root / "cache/inventory").iterdir())) == 1


def test_a_run_reads_a_tasks_labels_in_batches(workspace, monkeypatch):
    def labels():
        store, settings = Store(workspace.root, SILENT), Settings(label="colour")
        return label_sources(store, read_sources(store, [], settings), None, settings).files.collect()["label"]

    expected = labels()
    treat_as_large(monkeypatch)
    assert labels().equals(expected) and expected.count() == 30


def test_another_draw_gives_other_photos(workspace, monkeypatch):
    treat_as_large(monkeypatch)
    session = session_of(workspace, "shade")
    before = content_keys(session.corpus.pool.photos)
    session.draw_new_sample()
    session.reload_corpus()
    assert not np.isin(content_keys(session.corpus.pool.photos), before).all()


def test_the_classes_stay_as_they_are_while_a_job_changes_labels(workspace, monkeypatch):
    treat_as_large(monkeypatch)
    session, finish = session_of(workspace), threading.Event()
    task = session.edit("colour", lambda task: task.with_renamed("red", "rouge"), "tab")
    session.start_job(task, "Apply", lambda _: str(finish.wait(60)), changes_labels=True)
    for refused in (
        lambda: session.edit("colour", lambda task: task.with_renamed("blue", "bleu")),
        lambda: undo(session, "colour", next_to_undo(session, task, "tab").id),
        lambda: session.start_job(task, "Search", str),
    ):
        with pytest.raises(TaskError, match="must wait"):
            refused()
    finish.set()
    session.job.stop()
    assert undo(session, "colour", next_to_undo(session, task, "tab").id).description.startswith("renamed")

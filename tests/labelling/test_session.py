import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image
from typer.testing import CliRunner

from curbside import Settings, Workspace
from curbside.cli.app import build_app
from curbside.errors import TaskError
from curbside.labelling import embedding_index
from curbside.labelling.answers import Answer, ConflictError, label_versions, record_answer, record_box
from curbside.labelling.auto_labels import apply_model_labels, clear_model_labels
from curbside.labelling.browse import Filters, find_photos, rows_to_review
from curbside.labelling.undo import next_to_undo, undo
from curbside.labelling.work_queue import WorkQueue
from curbside.pipelines.label import open_session
from curbside.pipelines.store import Store
from curbside.progress import SILENT

from pictures import tinted

COLOURS = ["red", "green", "blue"]


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(tmp_path / "w")
    workspace.add(tinted(tmp_path / "photos", each=50))
    workspace.task("colour", classes=COLOURS)
    return workspace


@pytest.fixture
def start_session(workspace, backbone):
    def start(task="colour"):
        session = open_session(Store(workspace.root, SILENT), Settings(backbone=backbone))
        session.task(task)
        session.embed_all(SILENT)
        return session

    return start


def answer(session, task, photos, label, screen="queue", reason=None, tab="tab"):
    """Answer against the labels as they are now."""
    session.refresh()
    versions = label_versions(session.corpus, session.task(task), session.corpus.pool.require_rows(photos))
    record_answer(session, task, Answer(photos, label, screen, reason, versions), tab)


def undo_last(session, task="colour", tab="tab"):
    """Undo the tab's next action, and return its description."""
    return undo(session, task, next_to_undo(session, session.task(task), tab).id).description


def contents(session, rows):
    return session.corpus.pool.photos["content"][list(rows)].to_list()


def label_correctly(session, rows, screen="queue"):
    """Give each of these photos its true colour, one answer at a time."""
    for content, truth in session.corpus.pool.photos[list(rows)].select("content", "field:truth").iter_rows():
        answer(session, "colour", [content], truth, screen)


def test_live_accuracy_uses_only_randomly_drawn_held_out_photos(start_session):
    session, queue, asked = start_session(), WorkQueue(), []
    task, pool = session.task("colour"), session.corpus.pool
    label_correctly(session, np.flatnonzero(pool.held_out)[-6:], "browse")
    for _ in range(6):
        asked += (rows := queue.next_photos(session.corpus, task, "tab", [], 8))
        label_correctly(session, rows)
        learner = session.corpus.refit(task)
    assert len(set(asked)) == 48 and pool.held_out[asked].sum() == 8
    assert learner.accuracy().n == 8 and learner.accuracy().value > 0.8
    label, grid = queue.next_grid(session.corpus, task, "tab", "blue")
    assert label == "blue" and (pool.photos["field:truth"][grid] == "blue").mean() > 0.9 and not set(grid) & set(asked)


def test_no_duplicate_of_a_labelled_photo_is_asked_and_tabs_get_different_ones(workspace, start_session, tmp_path):
    (copies := tmp_path / "copies").mkdir()
    for path in (tmp_path / "photos").iterdir():
        Image.open(path).save(copies / f"{path.stem}.jpg", quality=98, subsampling=0)
    workspace.add(copies)
    session, queue = start_session(), WorkQueue()
    pool, task = session.corpus.pool, session.task("colour")
    label_correctly(session, done := pool.photos["field:truth"].is_not_null().arg_true()[:100])
    first, second = (queue.next_photos(session.corpus, task, tab, [], 40) for tab in "ab")
    assert len(pool) == 300 and sorted(pool.duplicate_ids[[*done, *first, *second]]) == list(range(150))


def test_apply_never_overwrites_a_person_and_its_labels_are_not_scored(workspace, start_session, backbone):
    session = start_session()
    label_correctly(session, range(1, 110))
    answer(session, "colour", [session.corpus.pool.photos["content"][0]], "red", "queue")
    before = workspace.export_labels("colour")
    assert workspace.apply("colour", above=0.5, backbone=backbone).photos >= 38
    after = workspace.export_labels("colour", with_model=True)
    assert after.filter(label_source="person").equals(before)
    result = workspace.train(label="colour", backbone=backbone)
    split = pl.read_csv(result.report.with_name("split.csv")).join(after, on="path")
    assert set(split.filter(label_source="model")["split"]) == {"train"}
    assert any("None of those is scored" in finding.text for finding in result.findings)
    assert workspace.apply("colour", above=1, backbone=backbone).photos < 38
    assert len(workspace.export_labels("colour", with_model=True)) < len(after)


def test_flipped_labels_come_first_in_review_until_they_are_reviewed(start_session):
    session = start_session("truth")
    task, photos = session.task("truth"), session.corpus.pool.photos
    flipped = (photos["field:truth"] == "red").arg_true()[:5].to_list()
    answer(session, "truth", photos["content"][flipped].to_list(), "blue", "queue")
    session.corpus.refit(task)
    assert set(rows_to_review(session.corpus, task)[:5]) == set(flipped)
    answer(session, "truth", [photos["content"][flipped[0]]], "blue", "review")
    assert flipped[0] not in rows_to_review(session.corpus, task)


def test_the_pca_shortlist_finds_the_same_neighbours_as_an_exact_search(start_session, monkeypatch):
    def neighbours():
        session = start_session()
        filters = Filters(like=session.corpus.pool.photos["content"][7])
        return find_photos(session.corpus, session.task("colour"), filters)[:10].tolist()

    exact = neighbours()
    for name, value in {"_MAX_EXACT_SEARCH": 50, "_PCA_DIMENSIONS": 8, "_SHORTLIST_SIZE": 40}.items():
        monkeypatch.setattr(embedding_index, name, value)
    assert neighbours() == exact and exact[0] == 7


def test_deleted_photos_are_not_offered(start_session, tmp_path):
    shutil.rmtree(tmp_path / "photos")
    session = start_session()
    assert not WorkQueue().next_photos(session.corpus, session.task("colour"), "tab", [], 5)


def test_one_answer_fills_both_of_triages_tasks_and_reaches_its_table(workspace, start_session):
    session = start_session("view")
    (first, car), (second, unusable) = session.corpus.pool.photos.select("content", "path").head(2).rows()
    answer(session, "view", [first], "rear-left", "queue")
    record_box(session, "view", first, (0.25, 0.25, 0.5, 0.75))
    answer(session, "usable", [second], "unusable", reason="paperwork")
    table = workspace.triage().table
    assert table.filter(path=car).row(0)[1:8] == ("yes", None, "rear-left", 24, 16, 48, 48)
    assert table.filter(path=unusable).row(0)[1:3] == ("no", "paperwork")


def test_an_answer_against_an_old_label_is_refused_whole(workspace, start_session):
    session, other = start_session(), start_session()
    photos = contents(session, range(3))
    answer(other, "colour", photos[:1], "red")
    with pytest.raises(ConflictError, match="labelled “red” elsewhere") as refusal:
        record_answer(session, "colour", Answer(photos, "blue", "grid"))
    assert refusal.value.contents == photos[:1] and workspace.export_labels("colour")["label"].to_list() == ["red"]
    record_box(other, "colour", photos[0], (0, 0, 0.5, 0.5))
    with pytest.raises(ConflictError, match="box"):
        record_box(session, "colour", photos[0], (0, 0, 1, 1))


def test_confirming_an_unusable_photo_keeps_its_reason(workspace, start_session):
    session = start_session("view")
    answer(session, "view", photo := contents(session, [0]), "unusable", reason="paperwork")
    answer(session, "view", photo, "unusable", "review")
    assert session.corpus.label_store.person_values("unusable:reason", [0]) == ["paperwork"]


def test_undo_survives_a_restart_and_never_erases_later_work(workspace, start_session):
    session = start_session()
    photo = contents(session, [0])
    answer(session, "colour", photo, "blue")
    answer(session, "colour", photo, "red")
    answer(session, "colour", photo, "red", "review", tab="other")
    session = start_session()
    with pytest.raises(ConflictError, match="later work has changed 1 photo"):
        undo_last(session)
    undo_last(session, tab="other")
    assert not session.corpus.label_store.answered_on(session.task("colour"), "review").any()
    assert undo_last(session) == "labelled 1 photo as “red”"
    assert workspace.export_labels("colour")["label"].to_list() == ["blue"]
    undo_last(session)
    assert workspace.export_labels("colour").is_empty()


def test_each_kind_of_action_is_undone_to_exactly_the_labels_before_it(workspace, start_session):
    session, earlier = start_session(), []

    def snapshot():
        return list(workspace.task("colour").classes), workspace.export_labels("colour", with_model=True).rows()

    label_correctly(session, range(40))
    for step in (
        lambda: apply_model_labels(session, "colour", 0, "tab"),
        lambda: answer(session, "colour", contents(session, range(35, 50)), "red"),
        lambda: apply_model_labels(session, "colour", 0.6, "tab"),
        lambda: session.edit("colour", lambda task: task.with_renamed("red", "rouge"), "tab"),
        lambda: session.edit("colour", lambda task: task.with_renamed("green", "blue"), "tab"),
        lambda: session.edit("colour", lambda task: task.without_class("rouge"), "tab"),
        lambda: clear_model_labels(session, "colour", "tab"),
    ):
        earlier.append(snapshot())
        step()
    session = start_session()
    for expected in reversed(earlier):
        assert snapshot() != expected
        undo_last(session)
        assert snapshot() == expected


def test_no_undo_leaves_a_label_without_its_class(start_session):
    session = start_session()
    session.edit("colour", lambda task: task.with_renamed("red", "rouge"), "tab")
    answer(session, "colour", contents(session, [0]), "rouge", tab="other")
    with pytest.raises(ConflictError, match="1 photo labelled “rouge”"):
        undo_last(session)
    answer(session, "colour", contents(session, [0]), "blue")
    session.edit("colour", lambda task: task.without_class("rouge"), "other")
    with pytest.raises(ConflictError, match="1 photo labelled “rouge”"):
        undo_last(session)


def test_a_workspace_of_the_first_release_can_undo(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1.zip", tmp_path)
    workspace = Workspace(tmp_path)
    before = workspace.export_labels("shape")
    workspace.task("shape", delete=[before["label"][0]])
    assert before["label"][0] not in workspace.export_labels("shape")["label"]
    undo_last(open_session(Store(tmp_path, SILENT), Settings()), "shape")
    assert workspace.export_labels("shape").equals(before)


@pytest.mark.parametrize("task", ["colour", "view"])
def test_applying_again_leaves_no_confidence_of_the_first_time(task, workspace, start_session):
    session = start_session(task)
    names = dict(zip(COLOURS, COLOURS if task == "colour" else ["left", "right", "rear"], strict=True))
    if task == "view":
        workspace.triage()
    by_triage, truth = workspace.export_labels(task, with_model=True), session.corpus.pool.photos["field:truth"]

    def label_and_apply(rows, above):
        for row in rows:
            answer(session, task, contents(session, [row]), names[truth[row]])
        applied = apply_model_labels(session, task, above)
        labels = workspace.export_labels(task, with_model=True).filter(label_source="model")
        return applied, labels.join(by_triage, on=["path", "label", "confidence"], how="anti")

    label_and_apply(range(12), 0)
    median = float(np.median(label_and_apply(range(12, 20), 0)[1]["confidence"]))
    applied, labels = label_and_apply([20], median)
    live = session.corpus.pool.photos.select("path", live=session.corpus.learners[task].suggestions.confidences[:, 0])
    labels = labels.join(live, on="path")
    assert 0 < applied == len(labels) < 129 and labels["confidence"].to_list() == pytest.approx(
        labels["live"], abs=2e-4
    )


def test_apply_is_refused_until_the_model_has_processed_the_photos(workspace, start_session, backbone, tmp_path):
    session = start_session()
    label_correctly(session, range(30))
    apply_model_labels(session, "colour", 0)
    before = workspace.export_labels("colour", with_model=True)
    workspace.add(tinted(tmp_path / "more", each=1, first_seed=1000))
    session = open_session(Store(workspace.root, SILENT), Settings(backbone=backbone))
    with pytest.raises(TaskError, match="yet to process 153 photos"):
        apply_model_labels(session, "colour", 0, processed_only=True)
    session.corpus.load_embeddings(session.backbones)
    with pytest.raises(TaskError, match="yet to process 3 photos"):
        apply_model_labels(session, "colour", 0)
    assert workspace.export_labels("colour", with_model=True).equals(before)
    assert apply_model_labels(session, "colour", 0, processed_only=True) == 120


def test_a_deleted_class_does_not_come_back_from_the_users_table(workspace, start_session, backbone):
    session = start_session("truth")
    overruled = (session.corpus.pool.photos["field:truth"] == "blue").arg_true()[:2]
    answer(session, "truth", contents(session, overruled), "red")
    workspace.task("truth", rename={"red": "rouge"})
    result = CliRunner().invoke(build_app(), ["task", "truth", "--delete", "Rouge", "-w", str(workspace.root)])
    assert result.stdout.split() == ["blue", "green"]
    assert dict(workspace.export_labels("truth")["label"].value_counts().rows()) == {"blue": 48, "green": 50}
    assert len(workspace.train(label="truth", backbone=backbone).scores.per_class) == 2
    with pytest.raises(TaskError, match="no class 'pink'"):
        workspace.task("truth", delete=["blue", "pink"])
    workspace.task("truth", classes=["red"], rename={"blue": "rouge"})
    workspace.task("truth", rename={"rouge": "bleu"})
    assert dict(workspace.export_labels("truth")["label"].value_counts().rows()) == {"bleu": 48, "green": 50}


def test_model_labels_are_cleared_even_from_the_users_table(tmp_path):
    workspace = Workspace(tmp_path / "other")
    workspace.add(tinted(tmp_path / "few", each=1).with_columns(label_source=pl.Series(["model", "model", None])))
    workspace.triage()
    result = CliRunner().invoke(build_app(), ["task", "truth", "--clear-model-labels", "-w", str(workspace.root)])
    assert "Cleared 2 model labels" in result.output
    assert workspace.export_labels("truth", with_model=True)["label"].to_list() == ["blue"]
    assert len(workspace.export_labels("view", with_model=True)) == 3
    workspace.task("view", clear_model_labels=True)
    assert workspace.export_labels("view", with_model=True).is_empty()


def test_two_classes_can_swap_names_in_one_command(workspace):
    before = workspace.export_labels("truth")["label"]
    workspace.task("truth", rename={"red": "x", "blue": "red", "x": "blue"})
    assert workspace.export_labels("truth")["label"].equals(before.replace({"red": "blue", "blue": "red"}))


def test_an_apply_or_a_clearing_that_changes_nothing_is_no_action(workspace, start_session):
    session = start_session()
    label_correctly(session, range(30))
    clear_model_labels(session, "colour", "tab")
    for _ in range(2):
        apply_model_labels(session, "colour", 0, "tab")
    assert undo_last(session) == "model-labelled 120 photos"
    assert len(workspace.export_labels("colour", with_model=True)) == 30
    assert undo_last(session).startswith("labelled 1 photo")


def test_a_photo_is_found_by_the_name_of_any_of_its_files(workspace, start_session, tmp_path):
    (copies := tmp_path / "copies").mkdir()
    shutil.copy(tmp_path / "photos/15838x.png", copies / "Car (1).png")
    workspace.add(copies)
    session = start_session()
    rows = [
        find_photos(session.corpus, session.task("colour"), Filters(file_name=name)).tolist()
        for name in ("15838x.png", "photos/15838x", "car (1)", "copies")
    ]
    assert len(rows[0]) == 1 and rows == [rows[0]] * 3 + [[]]

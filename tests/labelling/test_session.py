import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image

from curbside import Settings, Workspace
from curbside.errors import TaskError
from curbside.jobs.label import open_session
from curbside.jobs.store import Store
from curbside.labelling import embedding_index
from curbside.labelling.browse import Filters, found, suspects
from curbside.labelling.work_queue import WorkQueue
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
def reopened(workspace, backbone):
    def reopen(task="colour"):
        session = open_session(Store(workspace.root, SILENT), Settings(backbone=backbone))
        session.task(task)
        session.embed_all(SILENT)
        return session

    return reopen


def teach(session, rows, screen="queue"):
    for content, truth in session.corpus.pool.photos[list(rows)].select("content", "field:truth").iter_rows():
        session.answer("colour", [content], truth, None, screen)


def test_it_learns_and_scores_itself_only_on_random_draws(reopened):
    session, queue, asked = reopened(), WorkQueue(), []
    task, pool = session.task("colour"), session.corpus.pool
    teach(session, np.flatnonzero(pool.kept_apart)[-6:], "browse")
    for _ in range(6):
        asked += (rows := queue.next_photos(session.corpus, task, "tab", [], 8))
        teach(session, rows)
        learner = session.corpus.refit(task)
    assert len(set(asked)) == 48 and pool.kept_apart[asked].sum() == 8
    assert learner.accuracy().n == 8 and learner.accuracy().value > 0.8
    label, grid = queue.grid(session.corpus, task, "tab", "blue")
    assert label == "blue" and (pool.photos["field:truth"][grid] == "blue").mean() > 0.9 and not set(grid) & set(asked)


def test_no_copy_of_a_labelled_photo_is_asked_and_browsers_get_different_ones(workspace, reopened, tmp_path):
    (copies := tmp_path / "copies").mkdir()
    for path in (tmp_path / "photos").iterdir():
        Image.open(path).save(copies / f"{path.stem}.jpg", quality=98, subsampling=0)
    workspace.add(copies)
    session, queue = reopened(), WorkQueue()
    pool, task = session.corpus.pool, session.task("colour")
    teach(session, done := pool.photos["field:truth"].is_not_null().arg_true()[:100])
    first, second = (queue.next_photos(session.corpus, task, tab, [], 40) for tab in "ab")
    assert len(pool) == 300 and sorted(pool.pictures[[*done, *first, *second]]) == list(range(150))


def test_undo_restores_the_earlier_label_unless_another_has_come_since(workspace, reopened):
    session = reopened()
    photo = [session.corpus.pool.photos["content"][0]]
    first, second = (session.answer("colour", photo, name, None, "queue") for name in ("red", "blue"))
    with pytest.raises(TaskError, match="changed since"):
        session.undo(first)
    session.undo(second)
    assert workspace.export_labels("colour")["label"].to_list() == ["red"]
    session.undo(first)
    assert workspace.export_labels("colour").is_empty()


def test_apply_never_overwrites_a_person_and_its_labels_are_not_scored(workspace, reopened, backbone):
    session = reopened()
    teach(session, range(1, 110))
    session.answer("colour", [session.corpus.pool.photos["content"][0]], "red", None, "queue")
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


def test_flipped_labels_come_first_in_review_until_they_are_settled(reopened):
    session = reopened("truth")
    task, photos = session.task("truth"), session.corpus.pool.photos
    flipped = (photos["field:truth"] == "red").arg_true()[:5].to_list()
    session.answer("truth", photos["content"][flipped].to_list(), "blue", None, "queue")
    session.corpus.refit(task)
    assert set(suspects(session.corpus, task)[:5]) == set(flipped)
    session.answer("truth", [photos["content"][flipped[0]]], "blue", None, "review")
    assert flipped[0] not in suspects(session.corpus, task)


def test_a_short_sketch_finds_the_same_neighbours(reopened, monkeypatch):
    def neighbours():
        session = reopened()
        return found(session.corpus, session.task("colour"), Filters(like=session.corpus.pool.photos["content"][7]))[
            :10
        ].tolist()

    in_full = neighbours()
    for name, value in {"_SEARCHED_IN_FULL": 50, "_SKETCH_SIZE": 8, "_SHORTLIST": 40}.items():
        monkeypatch.setattr(embedding_index, name, value)
    assert neighbours() == in_full and in_full[0] == 7


def test_deleted_photos_are_passed_over(reopened, tmp_path):
    shutil.rmtree(tmp_path / "photos")
    session = reopened()
    assert not WorkQueue().next_photos(session.corpus, session.task("colour"), "tab", [], 5)


def test_one_answer_fills_both_of_triages_tasks_and_reaches_its_table(workspace, reopened):
    session = reopened("view")
    (first, car), (second, junk) = session.corpus.pool.photos.select("content", "path").head(2).rows()
    session.answer("view", [first], "rear-left", None, "queue")
    session.correct_box(first, (0.25, 0.25, 0.5, 0.75))
    session.answer("usable", [second], "unusable", "paperwork", "queue")
    table = workspace.triage().table
    assert table.filter(path=car).row(0)[1:8] == ("yes", None, "rear-left", 24, 16, 48, 48)
    assert table.filter(path=junk).row(0)[1:3] == ("no", "paperwork")

import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image

from curbside import Settings, Workspace
from curbside.errors import TaskError
from curbside.jobs.label import open_desk
from curbside.jobs.store import Store
from curbside.labelling import looks
from curbside.labelling.browse import Filters, found, suspects
from curbside.labelling.dealer import Dealer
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
        desk = open_desk(Store(workspace.root, SILENT), Settings(backbone=backbone))
        desk.task(task)
        desk.look_at_all(SILENT)
        return desk

    return reopen


def teach(desk, rows, screen="queue"):
    for content, truth in desk.bench.pool.photos[list(rows)].select("content", "field:truth").iter_rows():
        desk.answer("colour", [content], truth, None, screen)


def test_it_learns_and_scores_itself_only_on_random_draws(reopened):
    desk, dealer, asked = reopened(), Dealer(), []
    task, pool = desk.task("colour"), desk.bench.pool
    teach(desk, np.flatnonzero(pool.kept_apart)[-6:], "browse")
    for _ in range(6):
        asked += (rows := dealer.singles(desk.bench, task, "tab", [], 8))
        teach(desk, rows)
        lesson = desk.bench.study(task)
    assert len(set(asked)) == 48 and pool.kept_apart[asked].sum() == 8
    assert lesson.accuracy().n == 8 and lesson.accuracy().value > 0.8
    label, grid = dealer.grid(desk.bench, task, "tab", "blue")
    assert label == "blue" and (pool.photos["field:truth"][grid] == "blue").mean() > 0.9 and not set(grid) & set(asked)


def test_no_copy_of_a_labelled_photo_is_asked_and_browsers_get_different_ones(workspace, reopened, tmp_path):
    (copies := tmp_path / "copies").mkdir()
    for path in (tmp_path / "photos").iterdir():
        Image.open(path).save(copies / f"{path.stem}.jpg", quality=98, subsampling=0)
    workspace.add(copies)
    desk, dealer = reopened(), Dealer()
    pool, task = desk.bench.pool, desk.task("colour")
    teach(desk, done := pool.photos["field:truth"].is_not_null().arg_true()[:100])
    first, second = (dealer.singles(desk.bench, task, tab, [], 40) for tab in "ab")
    assert len(pool) == 300 and sorted(pool.pictures[[*done, *first, *second]]) == list(range(150))


def test_undo_restores_the_earlier_label_unless_another_has_come_since(workspace, reopened):
    desk = reopened()
    photo = [desk.bench.pool.photos["content"][0]]
    first, second = (desk.answer("colour", photo, name, None, "queue") for name in ("red", "blue"))
    with pytest.raises(TaskError, match="changed since"):
        desk.undo(first)
    desk.undo(second)
    assert workspace.export_labels("colour")["label"].to_list() == ["red"]
    desk.undo(first)
    assert workspace.export_labels("colour").is_empty()


def test_apply_never_overwrites_a_person_and_its_labels_are_not_scored(workspace, reopened, backbone):
    desk = reopened()
    teach(desk, range(1, 110))
    desk.answer("colour", [desk.bench.pool.photos["content"][0]], "red", None, "queue")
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
    desk = reopened("truth")
    task, photos = desk.task("truth"), desk.bench.pool.photos
    flipped = (photos["field:truth"] == "red").arg_true()[:5].to_list()
    desk.answer("truth", photos["content"][flipped].to_list(), "blue", None, "queue")
    desk.bench.study(task)
    assert set(suspects(desk.bench, task)[:5]) == set(flipped)
    desk.answer("truth", [photos["content"][flipped[0]]], "blue", None, "review")
    assert flipped[0] not in suspects(desk.bench, task)


def test_a_short_sketch_finds_the_same_neighbours(reopened, monkeypatch):
    def neighbours():
        desk = reopened()
        return found(desk.bench, desk.task("colour"), Filters(like=desk.bench.pool.photos["content"][7]))[:10].tolist()

    in_full = neighbours()
    for name, value in {"_SEARCHED_IN_FULL": 50, "_SKETCH_SIZE": 8, "_SHORTLIST": 40}.items():
        monkeypatch.setattr(looks, name, value)
    assert neighbours() == in_full and in_full[0] == 7


def test_deleted_photos_are_passed_over(reopened, tmp_path):
    shutil.rmtree(tmp_path / "photos")
    desk = reopened()
    assert not Dealer().singles(desk.bench, desk.task("colour"), "tab", [], 5)


def test_one_answer_fills_both_of_triages_tasks_and_reaches_its_table(workspace, reopened):
    desk = reopened("view")
    (first, car), (second, junk) = desk.bench.pool.photos.select("content", "path").head(2).rows()
    desk.answer("view", [first], "rear-left", None, "queue")
    desk.correct_box(first, (0.25, 0.25, 0.5, 0.75))
    desk.answer("usable", [second], "unusable", "paperwork", "queue")
    table = workspace.triage().table
    assert table.filter(path=car).row(0)[1:8] == ("yes", None, "rear-left", 24, 16, 48, 48)
    assert table.filter(path=junk).row(0)[1:3] == ("no", "paperwork")

"""`predict` on inputs that are larger than a batch, and after an interruption."""

import os
import shutil
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from curbside import Answers, Progress, Workspace
from curbside.inference import checkpoint, group_predictions
from curbside.inference.predictor import Predictor
from curbside.models import saved_model
from curbside.models.model import Model

from pictures import put

NAMES = [f"{number:02}.png" for number in range(24)]


class Notes(Progress):
    def __init__(self):
        self.lines = []

    def note(self, text):
        self.lines.append(text)


@pytest.fixture
def model(trained, tmp_path, monkeypatch):
    """A model's folder, in a current folder whose `stock.csv` has scattered groups, repeated photos and bad rows."""
    monkeypatch.chdir(tmp_path)
    put(Path("photos"), *NAMES)
    Path("photos/broken.png").write_text("no photo")
    cells = [f"photos/{name}" for name in [*NAMES, "broken.png", *NAMES[::5]]] + [None] * 2
    cells = [cells[index] for index in np.random.default_rng(0).permutation(len(cells))]
    cars = [None if row % 11 == 0 else f"car {row % 5}" for row in range(len(cells))]
    dealers = [car and f"of {car}" if row % 2 else None for row, car in enumerate(cars)]
    pl.DataFrame({"image": cells, "car": cars, "dealer": dealers, "price": range(len(cells))}).write_csv("stock.csv")
    return shutil.copytree(trained[1].model, tmp_path / "model")


def use_small_batches(monkeypatch):
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 7)
    monkeypatch.setattr(Model, "shard_size", 2)
    monkeypatch.setattr(group_predictions, "PHOTOS_PER_UNIT", 2)
    monkeypatch.setattr(group_predictions, "_MIN_VOTERS_PER_TALLY", 1)


@pytest.fixture
def predicted(monkeypatch):
    """The names of the photos that the model has been run on. Batches are small, and each answer is saved at once."""
    use_small_batches(monkeypatch)
    monkeypatch.setattr(checkpoint, "MIN_SECONDS_BETWEEN_SAVES", 0)
    names, predict = [], Predictor.predict

    def record(self, photos, images=None):
        names.extend(map(os.path.basename, photos["path"]))
        return predict(self, photos, images)

    monkeypatch.setattr(Predictor, "predict", record)
    return names


def interrupt(model, source, after_rows, **options):
    with closing(Workspace("w").stream(model, source, **options)) as batches:
        while after_rows > 0:
            after_rows -= len(next(batches))


@pytest.mark.parametrize("group", [None, "car", "folder"])
@pytest.mark.parametrize("only_new", [False, True])
def test_the_rows_do_not_depend_on_the_size_of_a_batch(model, monkeypatch, group, only_new):
    options = {"group": group, "only_new": only_new, "probabilities": True}
    sources = ["stock.csv"] if group == "car" else ["stock.csv", "photos"]
    whole = Workspace("whole").predict(model, *sources, **options)
    use_small_batches(monkeypatch)
    assert_frame_equal(Workspace("batched").predict(model, *sources, **options), whole)
    assert ("price" in whole.columns) == (group is None) and ("dealer" in whole.columns) == (group != "folder")


@pytest.mark.parametrize("group", [None, "car"])
@pytest.mark.parametrize("only_new", [False, True])
def test_an_interrupted_run_resumes_with_the_same_rows_and_leaves_nothing(model, predicted, group, only_new):
    options = {"group": group, "only_new": only_new}
    whole, whole_count = Workspace("other").predict(model, "stock.csv", **options), len(predicted)
    interrupt(model, "stock.csv", len(whole) - 3, **options)
    predicted.clear()
    notes = Notes()
    assert_frame_equal(Workspace("w", notes).predict(model, "stock.csv", **options), whole, check_exact=True)
    assert len(predicted) < whole_count / 2 and "broken.png" in predicted
    assert sum(line.startswith("Resuming an interrupted run") for line in notes.lines) == 1
    if only_new:
        assert os.listdir("w") == ["seen"]
        assert Workspace("w").predict(model, "stock.csv", only_new=True, group=group)["error"].count() == (not group)
    else:
        assert not Path("w").exists()


def test_only_changed_and_added_photos_are_predicted_again(model, predicted):
    Path("photos/broken.png").unlink()
    with closing(Workspace("w").stream(model, "photos")) as batches:
        while next(batches)["path"][-1] != os.path.abspath(f"photos/{NAMES[-1]}"):
            pass
    before = os.stat("photos/03.png")
    put(Path("photos"), "03.png", "03b.png", first_seed=90)
    os.utime("photos/03.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    predicted.clear()
    resumed = Workspace("w").predict(model, "photos")
    assert sorted(predicted) == ["03.png", "03b.png"]
    assert_frame_equal(resumed, Workspace("other").predict(model, "photos"))


@pytest.mark.parametrize("change", ["rewrite", "delete"])
def test_a_photo_that_changes_between_being_read_and_being_saved_is_not_saved(model, predicted, monkeypatch, change):
    monkeypatch.setattr(checkpoint, "MIN_SECONDS_BETWEEN_SAVES", 1000)
    with closing(Workspace("w").stream(model, pl.Series([f"photos/{name}" for name in NAMES]))) as batches:
        assert len(next(batches)) == 2
        put(Path("photos"), "00.png", first_seed=90) if change == "rewrite" else Path("photos/00.png").unlink()
        monkeypatch.setattr(checkpoint, "MIN_SECONDS_BETWEEN_SAVES", 0)
    (saved,) = [file for file in Path("w/resume").glob("*/*") if file.stat().st_size]
    assert pl.read_ipc(saved)["path"].to_list() == [os.path.abspath("photos/01.png")]


def test_on_windows_a_photo_that_was_rewritten_during_the_run_is_not_saved(monkeypatch):
    def status(path):
        return SimpleNamespace(st_size=1, st_ctime_ns=1, st_mtime_ns={"old.png": 1, "rewritten.png": 9}[path])

    monkeypatch.setattr(checkpoint, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(checkpoint, "os", SimpleNamespace(stat=status))
    samples = pl.DataFrame({"unit": [0, 1], "path": ["old.png", "rewritten.png"], "error": None})
    assert checkpoint._unit_keys(samples, changed_before_ns=5).is_null().to_list() == [False, True]


@pytest.mark.parametrize("change", ["model", "options", "damage"])
def test_answers_are_not_reused_after_the_model_or_the_options_change(model, predicted, change):
    interrupt(model, "photos", 20, answers=Answers(unsure_below=0.9 if change == "options" else None))
    if change == "model":
        (model / "model.json").write_text((model / "model.json").read_text().replace("Halt!", "Stop!"))
    for file in Path("w/resume").glob("*/*") if change == "damage" else ():
        file.write_bytes(file.read_bytes()[:100])
    predicted.clear()
    Workspace("w").predict(model, "photos")
    assert len(predicted) == 25 and not Path("w").exists()


def test_a_short_run_saves_nothing_and_an_unfinished_output_has_no_name(model, monkeypatch):
    use_small_batches(monkeypatch)
    monkeypatch.setattr(checkpoint, "MIN_SECONDS_BETWEEN_SAVES", 1000)
    with closing(Workspace("w").stream(model, "photos", output="out/rows.csv")) as batches:
        next(batches)
        assert os.listdir("out") == []
    assert not Path("w").exists()


def test_a_run_goes_on_if_its_progress_cannot_be_saved(model, predicted):
    Path("w").touch()
    notes = Notes()
    assert len(Workspace("w", notes).predict(model, "photos")) == 25
    assert sum("can't be saved" in line for line in notes.lines) == 1


def test_a_models_perceptual_hashes_are_read_only_when_they_are_used(model, monkeypatch):
    groups, read = [], saved_model._read_tensors

    def record(file, is_wanted):
        tensors = read(file, is_wanted)
        groups.extend(tensors)
        return tensors

    monkeypatch.setattr(saved_model, "_read_tensors", record)
    Workspace("w").predict(model, "photos")
    assert groups and "learned" not in groups
    assert len(saved_model.load_model(model).learned["signs"]) and groups.count("learned") == 1

import shutil

import polars as pl
import pytest

from curbside import Workspace
from curbside.errors import SourceError

from pictures import tinted


@pytest.fixture
def halves(tmp_path):
    """Two tables of the same kind of photos, which spell the label's field and one class differently."""
    table = tinted(tmp_path / "photos").select("path", "truth")
    first = table.gather_every(2).rename({"truth": "Make"})
    return first, table.gather_every(2, 1).select("path", brand=pl.col("truth").replace("red", "ROT"))


def test_fields_and_values_are_mapped_onto_each_other(halves, tmp_path):
    workspace, expected = Workspace(tmp_path / "w"), dict(tinted(tmp_path / "photos")["truth"].value_counts().rows())
    renames = {"rename_field": {"brand": "make"}, "rename_value": {"rot": "red"}}
    assert workspace.plan(*halves, label="make", group="none", **renames).class_sizes == expected
    result = workspace.run(
        halves[0], label="make", group="none", network="linear", epochs=1, rename_value={"rot": "red"}
    )
    scores = workspace.evaluate(result, halves[1], rename_field={"brand": "make"}, group="none").scores
    assert all(score.recall for score in scores.per_class)


def test_a_source_without_the_label_stops_the_run(halves, tmp_path):
    with pytest.raises(SourceError, match=r"no field 'make'.*--rename-field OLD=make.*brand"):
        Workspace(tmp_path / "w").run(*halves, label="make")
    with pytest.raises(SourceError, match="no field 'make'"):
        Workspace(tmp_path / "w").run(*(half.with_columns(year=2020) for half in halves), label="year+make")
    with pytest.raises(SourceError, match="no source has the field 'brnad'"):
        Workspace(tmp_path / "w").run(*halves, label="make", rename_field={"brnad": "make"})


def test_class_folders_label_a_source_if_they_name_the_classes_of_a_table(signs, tmp_path):
    classes = sorted(folder.name for folder in signs.iterdir())
    table = tinted(tmp_path / "photos").head(20).select("path", sign=pl.Series(classes * 2))
    assert Workspace(tmp_path / "w").plan(signs, table, label="sign").class_sizes == dict.fromkeys(classes, 32)
    other = table.with_columns(sign=pl.Series(["a", "b"] * 10))
    with pytest.raises(SourceError, match="OLD is one of: folder"):
        Workspace(tmp_path / "w").plan(signs, other, label="sign")
    plan = Workspace(tmp_path / "w").plan(signs, other, label="sign", rename_field={"folder": "sign"})
    assert plan.class_sizes == dict.fromkeys(classes, 30) | {"a": 10, "b": 10}


def test_sources_named_after_splits_keep_them(tmp_path):
    table = tinted(tmp_path / "photos").select("path", label="truth")
    table.gather_every(2).write_csv(tmp_path / "cars_train.csv")
    table.gather_every(2, 1).write_csv(tmp_path / "cars_test.csv")
    plan = Workspace(tmp_path / "w").plan(tmp_path / "cars_train.csv", tmp_path / "cars_test.csv", group="none")
    assert plan.split_sizes["test"] == len(table) // 2


def test_folders_of_photos_are_the_classes(tmp_path):
    for path, truth in tinted(tmp_path / "photos").select("path", "truth").rows():
        (tmp_path / "classes" / truth).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "classes" / truth)
    folders = sorted((tmp_path / "classes").iterdir())
    plan = Workspace(tmp_path / "w").plan(*folders, group="none")
    assert plan.class_sizes == {folder.name: len(list(folder.iterdir())) for folder in folders}


@pytest.mark.parametrize("later", ["predictions", "the bare photos"])
def test_a_later_source_does_not_replace_trusted_labels(later, trained, tmp_path):
    table, workspace = tinted(tmp_path / "photos").select("path", label="truth"), Workspace(tmp_path / "w")
    other = trained[0].predict(trained[1], table) if later == "predictions" else table["path"].to_list()
    workspace.add(table)
    workspace.add(other)
    result = workspace.train(group="none", network="linear", epochs=1)
    used = pl.read_csv(result.report.with_name("split.csv"))
    assert sorted(used["label"]) == sorted(table["label"]) and result.scores.measure == "accuracy"


def test_a_pattern_is_removed_as_it_was_added(signs, tmp_path):
    workspace, pattern = Workspace(tmp_path), str(signs / "Stop/*/0.jpg")
    workspace.add(pattern)
    assert workspace.remove(pattern) == 10 and not workspace.status().sources

from pathlib import Path

import polars as pl
import pytest

from curbside import ConsoleProgress, CurbsideError, Workspace

from pictures import class_folders, rows_of, tinted


def labels_by_file(workspace, task, **options):
    table = workspace.export_labels(task, **options)
    return {Path(path).name: (label, source) for path, label, source, _ in table.iter_rows()}


@pytest.mark.parametrize("target", ["out/labels.csv", "folders"])
def test_labels_survive_a_round_trip(target, tmp_path):
    table = tinted(tmp_path / "photos", each=3).with_columns(pl.col("truth").replace({"red": "07", "green": "NA"}))
    first, second = Workspace(tmp_path / "a"), Workspace(tmp_path / "b")
    assert first.import_labels("truth", table) == 9
    first.export_labels("truth", tmp_path / target)
    second.add(tmp_path / "photos")
    second.import_labels("colour", tmp_path / target)
    assert labels_by_file(second, "colour") == labels_by_file(first, "truth") and len(second.status().sources) == 1
    assert list(second.task("colour").classes) == ["07", "blue", "NA"]


def test_a_model_label_stays_one_when_it_is_imported(tmp_path):
    workspace, table = Workspace(tmp_path / "w"), tinted(tmp_path / "photos", each=1)
    workspace.import_labels("truth", table.with_columns(label_source=pl.Series(["model", "person", None])))
    assert sorted(labels_by_file(workspace, "truth", with_model=True).values()) == [
        ("blue", "imported"),
        ("green", "imported"),
        ("red", "model"),
    ]


def test_a_models_confidence_is_imported_with_its_label(tmp_path):
    workspace, paths = Workspace(tmp_path / "w"), tinted(tmp_path / "photos", each=1).select("path").sort("path")
    answers = paths.with_columns(label=pl.Series(list("abc")), confidence=pl.Series([0.5, 0.75, None]))
    workspace.import_labels("label", answers.with_columns(name="label", unsure=pl.lit("no")))
    assert workspace.export_labels("label", with_model=True)["confidence"].to_list() == [0.5, 0.75, None]


def test_photos_with_boxes_of_different_classes_are_counted(tmp_path, capsys):
    workspace, table = Workspace(tmp_path / "w", ConsoleProgress()), tinted(tmp_path / "photos", each=1)
    boxes = pl.concat([table, table[:2].with_columns(truth=pl.Series(["other", table["truth"][1]]))])
    boxes = boxes.with_columns(x1=pl.row_index(), y1=0, x2=20, y2=20)
    assert workspace.import_labels("truth", boxes) == 2 and len(workspace.export_labels("truth")) == 2
    assert " ".join(capsys.readouterr().err.split()).count("leaves out 1 photo with boxes of different classes") == 2


def test_renaming_and_merging_reach_stored_labels_fields_and_training(tmp_path, backbone):
    workspace, table = Workspace(tmp_path / "w"), tinted(tmp_path / "photos", each=12)
    workspace.add(table)
    workspace.import_labels("truth", table[:6])
    workspace.task("truth", rename={"RED": "warm", "green": "cold"})
    assert set(workspace.task("Truth", rename={"blue": "Cold"}).classes) == {"warm", "cold"}
    assert dict(workspace.export_labels("truth")["label"].value_counts().rows()) == {"warm": 12, "cold": 24}
    split = rows_of(workspace.train(label="truth", backbone=backbone).report.with_name("split.csv"))
    assert {row["label"] for row in split} == {"warm", "cold"} and len(split) == 36


def test_class_folders_are_the_task_folder(tmp_path):
    workspace = Workspace(tmp_path / "w")
    workspace.add(class_folders(tmp_path / "photos", each=2))
    assert workspace.export_labels("folder")["label"].to_list() == ["a", "a", "b", "b"]


def test_class_names_stay_text(tmp_path):
    workspace = Workspace(tmp_path / "w")
    names = pl.Series(["../../up", "=1+1", ".hid\u200cden"])
    workspace.import_labels("label", tinted(tmp_path / "photos", each=1).with_columns(label=names))
    workspace.export_labels("label", tmp_path / "out")
    workspace.export_labels("label", tmp_path / "out.csv")
    assert len(list((tmp_path / "out").glob("[!.]*/*.png"))) == 3
    assert "'=1+1" in [row["label"] for row in rows_of(tmp_path / "out.csv")]
    workspace.import_labels("again", tmp_path / "out.csv")
    assert labels_by_file(workspace, "again") == labels_by_file(workspace, "label")


def test_mistakes_are_named_and_nothing_is_replaced(tmp_path):
    workspace, table = Workspace(tmp_path / "w"), tinted(tmp_path / "photos", each=1)
    workspace.import_labels("truth", table)
    (tmp_path / "mine.csv").write_text("path,label\n")
    for mistake, cause in [
        (lambda: workspace.export_labels("truth", tmp_path / "photos"), "exists"),
        (lambda: workspace.export_labels("truth", tmp_path / "mine.csv"), "holds something else"),
        (lambda: workspace.import_labels("view", table, label="truth"), "neither a view"),
        (lambda: workspace.import_labels("other", table), "no labels"),
        (lambda: workspace.task("view", classes=["top"]), "fixed"),
        (lambda: workspace.task("truth", rename={"pink": "red"}), "no class 'pink'"),
        (lambda: workspace.task("truth", classes=[" "]), "can't be a name"),
        (lambda: workspace.apply("truth", above=90), "from 0 to 1"),
    ]:
        with pytest.raises(CurbsideError, match=cause):
            mistake()


@pytest.mark.parametrize("target", ["out.csv", "out"])
@pytest.mark.parametrize(
    "names", [["<b>", "_b_", "=1+1"], ["12345", "67890", "24680"], ["train", "test", "CON"], ["'=a", "-5", "я" * 200]]
)
def test_any_class_comes_back_from_an_export_under_its_own_name(names, target, backbone, tmp_path):
    first, second = Workspace(tmp_path / "a"), Workspace(tmp_path / "b")
    first.import_labels("label", tinted(tmp_path / "photos", each=4).with_columns(label=pl.Series(list("xyz" * 4))))
    first.task("label", rename=dict(zip("xyz", names, strict=True)))
    first.export_labels("label", tmp_path / target)
    second.import_labels("label", tmp_path / target)
    assert labels_by_file(second, "label") == labels_by_file(first, "label")
    assert set(Workspace(tmp_path / "c").plan(tmp_path / target, backbone=backbone).class_sizes) == set(names)


def test_exported_folders_follow_a_later_merge(tmp_path):
    workspace = Workspace(tmp_path / "w")
    workspace.import_labels(
        "label", tinted(tmp_path / "photos", each=1).with_columns(label=pl.Series(["<b>", "a", "a"]))
    )
    workspace.export_labels("label", tmp_path / "out")
    workspace.task("label", rename={"<b>": "a"})
    workspace.import_labels("label", tmp_path / "out")
    assert list(workspace.task("label").classes) == ["a"]


def test_model_labels_in_folders_stay_model_labels_until_they_are_moved(tmp_path):
    first, second = Workspace(tmp_path / "a"), Workspace(tmp_path / "b")
    first.import_labels(
        "truth", tinted(tmp_path / "photos", each=1).with_columns(label_source=pl.Series(["model", "model", None]))
    )
    first.export_labels("truth", out := tmp_path / "out", with_model=True)
    (out / "red/0x.png").rename(out / "blue/0x.png")
    second.import_labels("truth", out)
    assert sorted(labels_by_file(second, "truth", with_model=True).values()) == [("blue", "imported")] * 2 + [
        ("green", "model")
    ]


@pytest.mark.parametrize("target", ["out.csv", "out"])
def test_an_export_keeps_listings_together(target, backbone, tmp_path):
    workspace = Workspace(tmp_path / "w")
    workspace.add(tinted(tmp_path / "photos", each=12).with_columns(listing=pl.row_index() // 6))
    workspace.export_labels("truth", tmp_path / target)
    assert Workspace(tmp_path / "other").plan(tmp_path / target, backbone=backbone).groups == 6


def test_a_reused_name_means_the_new_class_in_an_import_and_the_old_one_in_the_users_table(tmp_path):
    workspace, table = Workspace(tmp_path / "w"), tinted(tmp_path / "photos", each=1)
    workspace.add(table)
    workspace.task("truth", rename={"red": "maroon"}, classes=["red"])
    workspace.import_labels("truth", table[1:2].with_columns(truth=pl.lit("red")))
    assert workspace.export_labels("truth")["label"].to_list() == ["maroon", "blue", "red"]
    workspace.task("truth", rename={"red": "crimson"})
    assert workspace.export_labels("truth")["label"].to_list() == ["maroon", "blue", "crimson"]

import polars as pl
import pytest

from curbside import CurbsideError, Settings, Workspace
from curbside.datasets.balancing import plan_balancing
from curbside.datasets.labels import with_labels
from curbside.sources.photo_table import BOX_COLUMNS, concat_photo_tables

from pictures import class_folders, rows_of


def photos(*cells):
    rows = [(label, view, confidence) for label, view, confidence, size in cells for _ in range(size)]
    table = pl.DataFrame(rows, ["label", "view", "view_confidence"], orient="row")
    return table.with_columns(content=pl.row_index().hash().cast(pl.String))


def test_cells_are_cut_down_then_mirrored_where_the_view_is_sure_then_warped():
    train = photos(
        ("Audi", "left", 0.99, 30), ("Audi", "right", 0.99, 2), ("Kia", "left", 0.99, 3), ("Kia", "left", 0.6, 2)
    )
    settings = Settings.load("cars", per_cell=10, balance_by=["brand", "view"])
    plan = plan_balancing(train, "brand", ["Audi", "Kia"], settings)
    assert plan.cells.rows() == [
        ("Audi · left", 30, 10, 0, 0),
        ("Audi · right", 2, 2, 8, 0),
        ("Kia · left", 5, 5, 0, 5),
        ("Kia · right", 0, 0, 3, 7),
    ]
    assert plan.samples.equals(
        plan_balancing(train.reverse(), "brand", ["Audi", "Kia"], settings.changed({"seed": 9})).samples
    )
    assert plan.samples.drop_nulls("seed").group_by("cell", "content").len()["len"].max() == 3


def test_with_no_map_nothing_is_mirrored_and_with_no_warps_nothing_is_repeated():
    train = photos(("left", None, None, 3), ("right", None, None, 1))

    def cells(**settings):
        return (
            plan_balancing(train, "sign", ["left", "right"], Settings(per_cell=5, **settings))
            .cells.drop("cell", "before")
            .rows()
        )

    assert cells() == [(3, 0, 2), (1, 0, 4)]
    assert cells(mirror_swaps={"left": "right"}, rotation=0, shift=0, zoom=0, shear="off") == [(3, 1, 0), (1, 3, 0)]


def test_a_plan_touches_training_alone_and_is_stored_shown_and_written(tmp_path, backbone):
    workspace, folder = Workspace(tmp_path / "w"), class_folders(tmp_path / "photos")
    previewed = workspace.preview(folder, per_cell=25, write=tmp_path / "out")
    sizes = {
        split_name: len(list((tmp_path / "out" / split_name).glob("*/*.jpg")))
        for split_name in ("train", "validation", "test")
    }
    assert sizes == {"train": 50, "validation": 4, "test": 8} and "warped: a" in previewed.report.read_text()
    result = workspace.run(folder, per_cell=25, backbone=backbone)
    assert result.scores.accuracy.n == 8 and "54 samples" in result.report.read_text()
    assert [len(pl.read_parquet(file)) for file in workspace.root.glob("datasets/plans/*")] == [50]
    workspace.preview(result.model, write=tmp_path / "list.csv", backbone=backbone)
    assert sum(row["warp_1"] != "0.00000" for row in rows_of(tmp_path / "list.csv")) == 22
    with pytest.raises(CurbsideError, match="exists"):
        workspace.preview(folder, write=folder)


@pytest.mark.parametrize(
    ("formula", "labels"),
    [
        ("Model + year/5", ["Golf 1995-1999", "Golf 2020-2024", None]),
        ("year/2004,1998", ["before 1998", "from 2004", None]),
        ("brand:model", ["VW: Golf", "VW: Golf", "Kia: Rio"]),
    ],
)
def test_derived_labels(formula, labels):
    fields = {"brand": ["VW", "VW", "Kia"], "model": ["Golf", "Golf", "Rio"], "year": ["1995", "2020.0", "?"]}
    files = concat_photo_tables(pl.DataFrame({f"field:{name}": values for name, values in fields.items()}))
    assert with_labels(files, formula)[0]["label"].to_list() == labels


def test_a_plans_rows_are_the_same_in_batches_even_if_a_photo_is_repeated(monkeypatch):
    train = photos(("Audi", "left", 0.99, 9), ("Kia", "left", 0.99, 2), ("Kia", "right", 0.6, 1))
    train = train.with_columns(pl.lit(0.5).alias(name) for name in BOX_COLUMNS)
    plan = plan_balancing(train.lazy(), "brand", ["Audi", "Kia"], Settings.load("cars", per_cell=7))
    expected = plan.sample_rows(train, plan.samples)
    assert pl.concat(plan.iter_sample_rows(train)).equals(expected)
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 2)
    batches = list(plan.iter_sample_rows(pl.concat([train, train[-1]]).lazy()))
    key = ["content", "mirrored", "seed"]
    assert max(map(len, batches)) == 2 and pl.concat(batches).sort(key).equals(expected.sort(key))

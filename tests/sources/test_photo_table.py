import polars as pl
import pytest

from curbside import Settings
from curbside.datasets.dataset import Dataset, dataset_file, latest_split, scan_dataset
from curbside.datasets.draft import DatasetDraft
from curbside.datasets.grouping import Grouping
from curbside.errors import DatasetError
from curbside.sources import photo_table
from curbside.sources.photo_table import ALL_COLUMNS, DATASET_COLUMNS, Source, check_columns, concat_photo_tables

from pictures import class_folders, dataset_of

FILES = concat_photo_tables(pl.DataFrame({"path": ["a.jpg", "b.jpg"], "field:Brand": ["Audi", "Kia"]}))
IS_AUDI = pl.col("field:Brand") == "Audi"


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: Source("", FILES.drop("reason")), "`reason` is missing"),
        (lambda: Source("", FILES.with_columns(x1=pl.lit("7"))), "`x1` is String instead of Float64"),
        (lambda: Source("", FILES.with_columns(split_unit=0.5)), "`split_unit` is Float64 instead of Int64"),
        (lambda: DatasetDraft(FILES.lazy(), "folder", Grouping(""), []), "`label` is missing"),
        (
            lambda: Dataset(FILES.with_columns(label=pl.lit("a"), from_test_source=False).lazy(), [], "", "", []),
            "`split` is missing",
        ),
    ],
)
def test_a_table_that_breaks_the_schema_is_refused_at_a_package_boundary(make, problem):
    with pytest.raises(pl.exceptions.SchemaError, match=problem):
        make()


def test_the_check_computes_no_rows():
    failing = FILES.lazy().with_columns(width=pl.col("path").cast(pl.Int64))
    check_columns(failing, ["path", "width"])
    with pytest.raises(pl.exceptions.InvalidOperationError):
        failing.collect()


@pytest.mark.parametrize(
    "step",
    [
        lambda files: concat_photo_tables(files, files.select("path")),
        lambda files: photo_table.exclude(files, IS_AUDI, "a reason"),
        lambda files: photo_table.set_label_source(files, IS_AUDI, "model"),
        lambda files: photo_table.align_field_names(files, files.rename({"field:Brand": "field:brand"})),
        lambda files: files.select(photo_table.field_column(files, "brand", "--label")),
    ],
)
def test_each_helper_gives_the_same_table_lazily(step):
    assert step(FILES.lazy()).collect().equals(step(FILES)) and not step(FILES).equals(FILES)


def test_a_lazy_table_with_no_used_photo_is_refused():
    photo_table.require_photos(FILES.lazy())
    with pytest.raises(photo_table.NoPhotosError, match=r"a\.jpg: too dark"):
        photo_table.require_photos(photo_table.exclude(FILES.lazy(), pl.lit(True), "too dark"))


def test_every_column_of_a_balanced_dataset_is_declared(tmp_path):
    samples = dataset_of(class_folders(tmp_path, each=6)).with_balancing_plan(Settings(per_cell=9)).samples().collect()
    check_columns(samples, DATASET_COLUMNS | photo_table.BALANCING_COLUMNS)
    assert set(samples.columns) <= set(ALL_COLUMNS)


def test_a_stored_dataset_can_be_scanned_and_a_damaged_one_is_passed_over(tmp_path):
    workspace = tmp_path / "w[1]"
    dataset = dataset_of(class_folders(workspace / "photos", each=6))
    dataset_id = dataset.save(workspace)
    test_paths = scan_dataset(workspace, dataset_id).filter(split="test").select("path")
    assert test_paths.collect().equals(dataset.photos("test").collect().select("path"))
    assert Dataset.load(workspace, dataset_id).files.collect().equals(dataset.files.collect().drop("signature"))
    dataset_file(workspace, "cut").write_bytes(dataset_file(workspace, dataset_id).read_bytes()[:-20])
    assert sorted(latest_split(workspace).rows()) == sorted(
        dataset.photos().collect().select(photo_table.CONTENT_NUMBER, "split").rows()
    )
    with pytest.raises(DatasetError, match="damaged"):
        Dataset.load(workspace, "cut")

import polars as pl
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from curbside import CurbsideError, Progress, Workspace
from curbside.catalog import schema
from curbside.catalog.catalog import Catalog

from pictures import put, tinted


@pytest.fixture
def root(typed, tmp_path, monkeypatch):
    monkeypatch.setenv("CURBSIDE_CATALOG", typed)
    return tmp_path / "w"


class Notes(Progress, list):
    note = list.append


def test_migrations_arrive_at_the_schema(database):
    with sa.create_engine(database).begin() as connection:
        assert schema.upgrade(connection)
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, schema.metadata) == [] and context.get_current_revision() == schema.VERSION


def test_a_newer_catalog_is_refused(root, database):
    Catalog(root)
    with sa.create_engine(database).begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(CurbsideError, match="newer"):
        Catalog(root)


def test_a_damaged_catalog_is_refused_and_none_is_swapped_silently(tmp_path, monkeypatch):
    (tmp_path / "curbside.sqlite").write_bytes(b"junk" * 100)
    with pytest.raises(CurbsideError, match="not a database"):
        Catalog(tmp_path)
    monkeypatch.setenv("CURBSIDE_CATALOG", f"sqlite:///{tmp_path}/other.db")
    with pytest.raises(CurbsideError, match="has its catalog in"):
        Catalog(tmp_path)


def test_names_text_and_numbers_come_back_as_given(root, tmp_path):
    names = ["a.png", "A.png", "á.png", "'; DROP TABLE files; --%s🚗.png"]
    table = pl.DataFrame({"path": [str(put(tmp_path, *names) / name) for name in names], "text": "я" * 70_000})
    workspace = Workspace(root)
    assert [workspace.add(table.with_columns(x1=0.1, y1=0.2, x2=0.7, y2=0.9)).read for _ in range(2)] == [4, 0]
    ((_, photos, _),) = Catalog(root).sources()
    assert photos.select("path", text="field:text").equals(table) and set(photos["x1"]) == {0.1}
    workspace.add(table)
    assert list(workspace.status().sources.values()) == [4] and next(Catalog(root).sources())[1]["x1"].is_null().all()


def test_a_whole_job_leaves_no_password_behind(root, database, backbone, tmp_path, monkeypatch):
    workspace, table = Workspace(root, notes := Notes()), tinted(tmp_path / "photos", each=10)
    workspace.import_labels("truth", table)
    workspace.task("truth", rename={"red": "rouge"})
    workspace.triage()
    first = workspace.train(label="truth", backbone=backbone).report.with_name("split.csv").read_text()
    monkeypatch.delenv("CURBSIDE_CATALOG")
    monkeypatch.setenv("CURBSIDE_DB_PASSWORD", secret := database.password or "s3cret")
    again = Workspace(root).train(label="truth", backbone=backbone, seed=5).report.with_name("split.csv").read_text()
    assert first == again and "rouge" in first and not (root / "curbside.sqlite").exists()
    assert not any(
        secret.encode() in file.read_bytes() for file in root.rglob("*") if file.is_file()
    ) and secret not in str(notes)


def test_a_query_is_a_source_and_can_change_nothing(database, typed, backbone, tmp_path):
    table, engine = tinted(tmp_path / "photos", each=10), sa.create_engine(database)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE cars (file TEXT, colour TEXT, year INTEGER)")
        connection.execute(sa.text("INSERT INTO cars VALUES (:path, :truth, 2014)"), table.to_dicts())
    workspace, secret = Workspace(tmp_path / "w"), database.password or "s3cret"
    query = "SELECT * FROM cars WHERE file LIKE '%.png' AND colour <> ':red'"
    assert workspace.add(typed, query=query).fields == ["colour", "year"]
    assert (
        workspace.run(typed, query=query, label="colour", where="year=2014", backbone=backbone).scores.accuracy.n == 6
    )
    for change in ("DELETE FROM cars", "DROP TABLE cars", "SELECT 1; COMMIT; DELETE FROM cars", "SELECT nothing", None):
        with pytest.raises(CurbsideError) as caught:
            workspace.add(typed, query=change)
        assert secret not in str(caught.value)
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT COUNT(*) FROM cars").scalar() == 30
    assert not any(secret.encode() in file.read_bytes() for file in workspace.root.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    "address", ["oracle://me:s3cret@db/cars", "mysql://me:p@s3cret@db/cars", "mysql://me:s3cret@db:port/cars"]
)
def test_a_mistyped_url_is_not_echoed(address, tmp_path):
    with pytest.raises(CurbsideError, match="URL is like") as caught:
        Workspace(tmp_path).add(address, query="SELECT 1")
    assert "s3cret" not in str(caught.value)

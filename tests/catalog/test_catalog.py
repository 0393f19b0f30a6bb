from contextlib import suppress

import polars as pl
import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from curbside import CurbsideError, Progress, Settings, Workspace
from curbside.catalog import schema
from curbside.catalog.catalog import Catalog
from curbside.labelling.answers import Answer, record_answer
from curbside.labelling.undo import next_to_undo, undo
from curbside.pipelines.label import open_session

from pictures import put, tinted


class Notes(Progress, list):
    note = list.append


def create_first_version(connection, upgraded_to="0001"):
    if connection.dialect.name == "mysql" and not connection.dialect.is_mariadb:
        connection.exec_driver_sql("SET SESSION sql_require_primary_key = OFF")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "curbside.catalog:migrations")
    command.upgrade(config, upgraded_to)


def test_a_catalog_of_the_first_version_is_migrated_to_the_schema_and_keeps_its_rows(root, database):
    engine = sa.create_engine(database, poolclass=sa.NullPool)
    with engine.begin() as connection:
        create_first_version(connection)
        connection.execute(sa.update(schema.revision).values(number=7))
        connection.execute(sa.insert(schema.tasks), {"name": "colour", "definition": "{}"})
        connection.exec_driver_sql(
            "INSERT INTO labels (task, content, value, source) VALUES ('colour', 'a', 'red', 'person')"
        )
    catalog = Catalog(root)
    catalog.forget_source("nowhere")
    assert (catalog.revision(), catalog.tasks()) == (8, {"colour": "{}"})
    assert catalog.history(task="colour")["value"].to_list() == ["red"]
    with engine.begin() as connection:
        context, inspector = MigrationContext.configure(connection), sa.inspect(connection)
        assert compare_metadata(context, schema.metadata) == [] and context.get_current_revision() == schema.VERSION
        for table in schema.metadata.sorted_tables:  # Alembic doesn't compare primary keys
            assert inspector.get_pk_constraint(table.name)["constrained_columns"] == table.primary_key.c.keys() != []
        connection.execute(sa.update(schema.version).values(version_num="0001"))  # as after an interruption
    assert Catalog(root).revision() == 8


@pytest.mark.mysql
@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_mysql_finds_a_long_list_of_paths_by_its_index(root):
    files = pl.select(path=pl.format("/photos/{}.jpg", pl.int_range(12_000))).with_columns(
        bytes=1, modified=1, content=pl.lit("c"), width=1, height=1, signature=b"s", sharpness=1.0
    )
    catalog, warnings = Catalog(root), []

    @sa.event.listens_for(catalog._database.engine, "after_cursor_execute")
    def collect(connection, *_):
        warnings.extend(connection.connection.show_warnings())  # MySQL warns when it gives up on the index

    catalog.record_files(files)
    assert len(catalog.known_files(files["path"])) == len(files) and warnings == []


def test_photo_tables_and_placements_of_the_first_version_are_kept(root, database):
    plain = {"id": 0, "source": 1, "status": "used", "cropped": None, "x1": None, "fields": None}
    rows = [plain | {"id": index + 1, "path": f"/photos/{index}.jpg"} for index in range(20_003)]
    rows[-2] |= {"source": 2, "path": "inside/я.jpg", "cropped": True, "x1": 0.1, "fields": '{"field:a":"🚗"}'}
    with sa.create_engine(database, poolclass=sa.NullPool).begin() as connection:
        create_first_version(connection)
        (old := sa.MetaData()).reflect(connection)
        for name, fields in [("long", "[]"), ("short", '["field:a"]'), ("empty", "[]")]:
            source = {"location": f"/{name}", "photos": 1, "digest": "d", "field_names": fields, "notes": '["note"]'}
            connection.execute(sa.insert(old.tables["sources"]), source)
        connection.execute(sa.insert(old.tables["photos"]), rows)
        connection.execute(sa.insert(old.tables["placements"]), {"scheme": "s", "content": "c", "split": "test"})
    catalog = Catalog(root)
    (_, long, notes), (_, short, _), (_, empty, _) = catalog.sources()
    assert long["path"].to_list() == [row["path"] for row in rows if row["source"] == 1] and notes == ["note"]
    assert short.select("path", "cropped", "x1", "field:a").rows() == [(str(root / "inside/я.jpg"), True, 0.1, "🚗")]
    assert empty.equals(long.clear()) and catalog.placements("s").collect().rows() == [("c", "test")]
    catalog.record_source("/long", long[:5], [])
    assert next(catalog.sources())[1].equals(long[:5]) and next(catalog.sources())[1].schema == long.schema


def test_a_migration_that_is_interrupted_at_each_statement_keeps_a_source_exactly(root, database):
    source = {"location": "/cars", "photos": 1, "digest": "d", "field_names": '["field:a"]', "notes": "[]"}
    photo = {"source": 1, "path": "/cars/a.jpg", "status": "used", "x1": 1 / 3, "fields": '{"field:a":"b"}'}
    with sa.create_engine(database, poolclass=sa.NullPool).begin() as connection:
        create_first_version(connection, upgraded_to="0003")
        (old := sa.MetaData()).reflect(connection)
        connection.execute(sa.insert(old.tables["sources"]), source)
        connection.execute(sa.insert(old.tables["photos"]), photo)
    interrupted, catalog = set(), None

    def interrupt_once(connection, cursor, statement, *_):
        if statement.split()[0] in ("ALTER", "CREATE", "DROP", "INSERT", "UPDATE") and statement not in interrupted:
            interrupted.add(statement)
            raise InterruptedError

    sa.event.listen(sa.Engine, "before_cursor_execute", interrupt_once)
    try:
        while catalog is None:
            with suppress(InterruptedError):
                catalog = Catalog(root)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", interrupt_once)
    ((location, photos, _),) = catalog.sources()
    assert any("DROP TABLE photos" in statement for statement in interrupted) and location == "/cars"
    assert photos.select("path", "x1", "field:a").rows() == [("/cars/a.jpg", 1 / 3, "b")]


def test_a_label_is_appended_when_its_value_or_confidence_changes(root):
    catalog = Catalog(root)

    def appended(*rows):
        labels = pl.DataFrame(rows, ["content", "value", "confidence"][: len(rows[0])], orient="row")
        before = len(catalog.history())
        catalog.record_labels("model", labels.with_columns(task=pl.lit("colour")))
        return catalog.history()["content"][before:].to_list()

    first = [("a", "red", 0.9), ("b", "red", 0.5), ("c", None, None), ("d", "red", None), ("e", "red", 0.7)]
    assert (appended(*first), appended(*first)) == (list("abcde"), [])
    second = [("a", "red", 0.900001), ("b", "red", 0.6), ("c", None, None), ("d", "red", 0.8), ("e", "red", None)]
    assert (appended(*second), appended(*second)) == (list("bde"), [])
    assert appended(("a", "red"), ("b", "blue")) == ["b"]


def test_actions_are_stored_and_undone_in_turn(root, tmp_path):
    workspace = Workspace(root)
    workspace.import_labels("truth", tinted(tmp_path / "photos", each=1))
    workspace.task("colour", classes=["red", "я🚗"])
    session = open_session(workspace._store, Settings())
    record_answer(session, "colour", Answer(session.corpus.pool.photos["content"][:2].to_list(), "red", "grid"), "tab")
    session.edit("colour", lambda task: task.with_renamed("red", "я🚗"), "tab")
    session, steps = open_session(workspace._store, Settings()), []
    for _ in range(2):
        action = undo(session, "colour", next_to_undo(session, session.task("colour"), "tab").id)
        steps.append((action.description, workspace.export_labels("colour")["label"].to_list()))
    assert steps == [("merged “red” into “я🚗”", ["red", "red"]), ("labelled 2 photos as “red”", [])]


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
        connection.exec_driver_sql("CREATE TABLE cars (file VARCHAR(500) PRIMARY KEY, colour TEXT, year INTEGER)")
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

"""The catalog gives the same answers when its batches, pages and blocks hold only a few rows."""

import hashlib

import polars as pl
import pytest
import sqlalchemy as sa
from polars.testing import assert_frame_equal

from curbside import CurbsideError, Progress
from curbside.catalog import schema
from curbside.catalog.catalog import Catalog
from curbside.sources.photo_table import concat_photo_tables

AWKWARD_TEXT = ["", None, "NULL", "\\N", "\\.", 'a"b,c', "line\nbreak\r\n", "\\", "'; --%s %(a)s :a ?", " я🚗 ", "-"]


@pytest.fixture
def catalog(root, monkeypatch):
    for name, size in {
        "out_of_core.batches.ROWS_PER_BATCH": 17,
        "catalog.bulk._KEYS_PER_QUERY": 7,
        "catalog.bulk._MYSQL_KEYS_PER_QUERY": 7,
        "catalog.bulk._MYSQL_STATEMENT_BYTES": 500,
        "catalog.content_order._ROWS_PER_RANGE": 40,
        "catalog.content_order.ROWS_PER_WRITE": 15,
        "catalog.database._ROWS_PER_PAGE": 20,
        "catalog.photo_blocks._MEAN_ROWS_PER_BLOCK": 10,
        "catalog.photo_blocks._CELLS_PER_READ": 400,
        "catalog.photo_blocks._BYTES_PER_PART": 2000,
    }.items():
        monkeypatch.setattr(f"curbside.{name}", size)
    return Catalog(root)


def contents(number):
    return pl.Series("content", [hashlib.sha256(bytes([index])).hexdigest()[:32] for index in range(number)])


def photo_table(number):
    row = pl.int_range(number)
    return concat_photo_tables(pl.select(path=pl.format("/photos/{}.jpg", row), **{"field:lot": (row // 9).cast(str)}))


def record_statements(catalog):
    statements = []
    sa.event.listen(catalog._database.engine, "before_cursor_execute", lambda *call: statements.append(call[2:4]))
    return statements


def test_files_are_found_by_path_and_by_content_and_replaced(catalog):
    names = [*(f"/photos/{text}.jpg" for text in AWKWARD_TEXT), *(f"{catalog.root}/{n}.jpg" for n in range(49))]
    files = pl.DataFrame({"path": names}).with_columns(
        bytes=pl.lit(2**40),
        modified=pl.lit(2**62 + 1),
        content=contents(60),
        width=pl.int_range(60),
        height=pl.lit(-1, pl.Int64),
        signature=pl.Series([bytes(range(256))[: 5 * index] for index in range(60)]),
        sharpness=(pl.int_range(60) / 7) ** 17 * 1e-9,
    )
    catalog.record_files(files.with_columns(width=0))
    catalog.record_files(files[10:])
    catalog.record_files(files[:10])
    asked = pl.concat([files["path"][:50], files["path"][:3], pl.Series([None, "/photos/NULL.JPG"])])
    assert_frame_equal(catalog.known_files(asked), files[:50], check_row_order=False, check_exact=True)
    assert catalog.known_files(asked.clear()).equals(files.clear())
    wanted = files.gather_every(7).select("content", "path")
    assert_frame_equal(catalog.paths_by_content(wanted["content"]), wanted, check_row_order=False)
    assert catalog.paths_by_content(wanted["content"].clear()).equals(wanted.clear())


def test_label_text_and_numbers_come_back_as_given(catalog):
    confidences = [None, float("nan"), 0.0, 1.0, 1e-300, 1 / 3, 0.1 + 0.2, 1e22, -0.5, 0.9, 0.99]
    labels = pl.DataFrame({"value": AWKWARD_TEXT, "confidence": confidences, "content": contents(11)})
    catalog.append_labels(labels.with_columns(task=pl.lit("a%b"), source=pl.lit("person")))
    assert_frame_equal(catalog.history(task="a%b").select(labels.columns), labels.fill_nan(None), check_exact=True)
    with pytest.raises(CurbsideError, match="can't be used"):
        catalog.append_labels(labels.with_columns(task=None, source=pl.lit("person")))


def test_adding_a_photo_to_a_source_writes_only_its_block(catalog):
    photos, steps = photo_table(200), []
    catalog.record_source("/photos", photos.filter(pl.col("path") != "/photos/77.jpg"), [])
    statements = record_statements(catalog)
    catalog.record_source("/photos", photos, ["a note"])
    assert sum(text.startswith("INSERT INTO photo_blocks") for text, _ in statements) in (1, 2)
    revision, progress = catalog.revision(), Progress()
    progress.advance = lambda stage, done, total: steps.append((done, total))
    catalog.record_source("/photos", photos, ["a note"])
    ((_, stored, notes),) = catalog.sources(progress)
    assert_frame_equal(stored, photos, check_column_order=False)
    assert (notes, catalog.revision(), catalog.source_sizes()) == (["a note"], revision, {"/photos": 200})
    assert len(steps) > 5 and steps[-1] == (200, 200)

    halves = photos.with_columns(reason=pl.when(pl.int_range(200) > 99).then(pl.lit("the same long reason")))
    for changed in (pl.concat([photos[:60]] * 3), halves.rename({"field:lot": "field:car"}), photos[:1], photos[:0]):
        catalog.record_source("/photos", changed, [])
        assert_frame_equal(next(catalog.sources())[1], changed, check_column_order=False)
    assert catalog._database.read(sa.select(schema.photo_blocks.c.digest))["digest"].n_unique() == 1


def test_an_interrupted_source_leaves_the_old_one_whole(catalog, monkeypatch):
    def interrupt(connection):
        raise KeyboardInterrupt

    catalog.record_source("/photos", photo_table(50), [])
    monkeypatch.setattr("curbside.catalog.catalog._increment_revision", interrupt)
    with pytest.raises(KeyboardInterrupt):
        catalog.record_source("/photos", photo_table(90).reverse(), [])
    assert_frame_equal(next(catalog.sources())[1], photo_table(50), check_column_order=False)


def test_a_photo_keeps_its_first_placement(catalog):
    train = contents(100).to_frame().with_columns(split=pl.lit("train"))
    test = train.with_columns(split=pl.lit("test"))
    catalog.record_placements("one", pl.concat([train[:60], test[:60]]).lazy())
    catalog.record_placements("one", test)
    catalog.record_placements("two", test[:20])
    catalog.record_placements("none", test.clear().lazy())
    for scheme, expected in {"one": pl.concat([train[:60], test[60:]]), "two": test[:20], "none": test[:0]}.items():
        assert_frame_equal(catalog.placements(scheme).collect(), expected.sort("content"))


def test_only_changed_labels_are_appended_and_the_history_is_filtered(catalog):
    views = contents(60).to_frame().with_columns(task=pl.lit("view"), value=pl.lit("front"))
    labels = pl.concat([views.with_columns(value=pl.lit("rear")), views, views.with_columns(task=pl.lit("usable"))])
    for _ in range(2):
        catalog.record_labels("model", labels.lazy())
    catalog.record_labels("person", views[:3])
    history = catalog.history()
    assert_frame_equal(history[:120].select(views.columns), labels[60:], check_row_order=False)
    assert history["id"].is_sorted() and catalog.labels("person").equals(views[:3].select("task", "content", "value"))
    assert catalog.history(task="view").equals(history.filter(task="view"))
    assert catalog.history(after=history["id"][100], source="model").equals(history[101:120])
    assert catalog.history_of(contents(9)).equals(history.filter(pl.col("content").is_in(contents(9).implode())))


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_sqlite_reads_labels_through_the_index_that_fits(catalog):
    labels = contents(5).to_frame().with_columns(task=pl.lit("view"), value=pl.lit("front"))
    catalog.record_labels("model", labels)
    statements = record_statements(catalog)
    for read, search in [
        (lambda: catalog.labels("person"), "ix_labels_source (source=? AND id>? AND id<?)"),
        (lambda: catalog.history(task="a"), "ix_labels_task (task=? AND source=? AND id>? AND id<?)"),
        (lambda: catalog.history(task="a", source="model"), "ix_labels_task (task=? AND source=? AND id>? AND id<?)"),
        (lambda: catalog.record_labels("model", labels), "ix_labels_content (content=?)"),
    ]:
        read()
        text, parameters = statements[-1]
        with catalog._database.connection() as connection:
            assert search in str(connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {text}", parameters).all())

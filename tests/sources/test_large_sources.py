"""A source is listed a batch at a time, and gives the same table however its rows fall into batches."""

import csv
import io
import random

import polars as pl
import pytest

from curbside import Workspace
from curbside.errors import SourceError
from curbside.out_of_core import search, text_columns
from curbside.progress import Progress
from curbside.settings import Settings
from curbside.sources import folders, id_match
from curbside.sources.combine import merge_sources
from curbside.sources.photo_table import Source, concat_photo_tables
from curbside.sources.read import read_source
from curbside.sources.table_formats import text
from curbside.sources.tables import read_table
from curbside.storage import fingerprint

from pictures import picture

BRANDS = ("Audi", "Mercedes-Benz AMG", "Volvo")
LISTINGS = {str(31_000_000 + 7919 * number): BRANDS[number % 3] for number in range(12)}
PHOTOS = [f"{brand}/{listing}/{position:02}.jpg" for listing, brand in LISTINGS.items() for position in range(3)]


@pytest.fixture
def root(tmp_path):
    for name in [*PHOTOS, "Audi/notes.doc", "Audi-old.jpg"]:
        (file := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    return tmp_path / "photos"


def read(source, **settings):
    return read_source(source, Settings(**settings), source.parent / "workspace")


def write_paths(file, paths):
    makes = [BRANDS[index // 3 % 3] for index in range(len(paths))]
    pl.DataFrame({"photos": paths, "make": makes}).write_csv(file)
    return file


def write_listings(file):
    ids = [*list(LISTINGS)[1:], "99999999"]
    pl.DataFrame({"id": ids, "make": [LISTINGS.get(name) for name in ids], "mileage": range(2, 26, 2)}).write_csv(file)
    return file


SOURCES = {
    "folder": lambda root: root,
    "paths": lambda root: write_paths(root / "a.csv", [*PHOTOS, PHOTOS[0], None, "gone.jpg", PHOTOS[5].upper()]),
    "lists": lambda root: write_paths(root / "a.csv", [f"{PHOTOS[0]}|{photo}" for photo in PHOTOS[1:]]),
    "foreign paths": lambda root: write_paths(root / "a.csv", [f"C:/cars/{photo}" for photo in PHOTOS]),
    "ids": lambda root: write_listings(root / "a.csv"),
    "paths in the folder": lambda root: write_paths(root / "a.csv", PHOTOS[:2:-1]).parent,
    "ids in the folder": lambda root: write_listings(root / "a.csv").parent,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_small_batches_give_the_same_source_as_one(root, monkeypatch, kind):
    source = SOURCES[kind](root)
    whole = read(source, label="make", pattern=None if "ids" in kind else "{make_folder}/*/*")
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 5)
    monkeypatch.setattr(text, "BLOCK_SIZE", 200)
    batched = read(source, label="make", pattern=None if "ids" in kind else "{make_folder}/*/*")
    assert batched.files.equals(whole.files) and batched.notes == whole.notes
    assert set(batched.files["path"]) >= {str(root / photo) for photo in PHOTOS}


def test_a_folder_is_sorted_by_path_with_its_roles_inferred_once(root, monkeypatch):
    calls, infer_roles = [], folders.infer_roles
    monkeypatch.setattr(folders, "infer_roles", lambda *arguments: calls.append(1) or infer_roles(*arguments))
    files = read(root).files
    assert files["path"].to_list() == sorted(str(path) for path in root.rglob("*") if path.is_file())
    assert set(files["class_folder"]) == {*BRANDS, None} and len(calls) == 1


def test_listing_reports_a_count_and_then_its_end(root, monkeypatch):
    class Recorder(Progress):
        def count(self, stage, done):
            events.append(done)

        def advance(self, stage, done, total):
            events.append((done, total))

    events = []
    monkeypatch.setattr(folders, "_FILES_PER_REPORT", 15)
    read_source(root, Settings(), root, Recorder())
    assert events == [15, 30, (38, 38)]


def test_counters_are_not_scored_beside_a_distinctive_id(root, monkeypatch):
    scored, score = [], id_match._score_match
    monkeypatch.setattr(id_match, "_score_match", lambda *arguments: scored.append(arguments[2]) or score(*arguments))
    assert read(write_listings(root / "a.csv")).files["field:make"].count() == 33
    assert "id" in scored and "mileage" not in scored


def test_two_tables_that_count_their_rows_share_no_listing(root):
    names = []
    for file, photos in ((root / "a.csv", PHOTOS[:6]), (root / "b.csv", PHOTOS[6:12])):
        pl.DataFrame({"id": [1, 2], "photos": ["|".join(photos[:3]), "|".join(photos[3:])]}).write_csv(file)
        names += read(file).files["field:listing"].to_list()
    assert len(set(names)) == 4


@pytest.mark.parametrize("block_size", [60, 61, 97, 10_000])
@pytest.mark.parametrize("encoding", ["utf_8_sig", "utf_16", "cp1252"])
def test_a_quoted_cell_may_span_the_blocks_of_a_file(tmp_path, monkeypatch, block_size, encoding):
    pieces, generator = ["one\ntwo", 'a "b"', "c,d", "e" * 70 + "\n" + "f" * 70 + "\ng"], random.Random(0)
    rows = [(f"{number}.jpg", "".join(generator.choices(pieces, k=3))) for number in range(40)]
    rows = [(f"first{number}.jpg", "plain") for number in range(5)] + rows + [("last.jpg", "Citroën coupé")]
    csv.writer(stream := io.StringIO()).writerows([("path", "text"), *rows])
    (tmp_path / "a.csv").write_bytes(stream.getvalue().encode(encoding))
    monkeypatch.setattr(text, "BLOCK_SIZE", block_size)
    assert read_table(tmp_path / "a.csv").rows() == rows


@pytest.mark.parametrize(("row", "message"), [('x.jpg,"Audi', "line 52: the quote"), ("x.jpg,A,4", "can't be read")])
@pytest.mark.parametrize("block_size", [12, 100])
def test_a_faulty_row_in_a_later_block_is_reported(tmp_path, monkeypatch, block_size, row, message):
    rows = [f"{number:03}.jpg,Volvo" for number in range(50)]
    (tmp_path / "a.csv").write_text("\n".join(["path,make", *rows, row, *rows, ""]))
    monkeypatch.setattr(text, "BLOCK_SIZE", block_size)
    with pytest.raises(SourceError, match=message):
        read_table(tmp_path / "a.csv")


def test_values_with_the_same_hash_are_not_taken_for_repeats(monkeypatch):
    monkeypatch.setattr(pl.Series, "hash", lambda values: values.str.len_bytes().cast(pl.UInt64))
    assert search.find_repeats(pl.Series(["b", "a", "cc", "b", "c", "b"])).rows() == [(0, 0), (3, 0), (5, 0)]


def test_positions_are_those_of_first_occurrences(monkeypatch):
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 64)
    generator = random.Random(0)
    values, among = ([f"/photos/{generator.randrange(300)}.jpg" for _ in range(500)] for _ in range(2))
    expected = [among.index(value) if value in among else None for value in values]
    assert search.find_positions(pl.Series([*values, None]), pl.Series(among)).to_list() == [*expected, None]
    assert text_columns.fingerprint_column(pl.Series(values)) == fingerprint(values)


@pytest.mark.parametrize("rows_per_batch", [2, 100])
def test_text_is_encoded_alike_in_one_batch_and_in_several(monkeypatch, rows_per_batch):
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", rows_per_batch)
    table = pl.DataFrame({"folder": ["é", "b", None, "Z", "b", ""]})
    values, codes = text_columns.dictionary_encode(table, pl.col("folder"))
    assert (values.to_list(), codes.to_list()) == (["", "Z", "b", "é"], [3, 2, None, 1, 2, 0])


def test_merged_sources_keep_the_last_rows_with_fields_for_each_photo_and_box():
    def source(**columns):
        return Source("source", concat_photo_tables(pl.DataFrame(columns).rename({"make": "field:make"}, strict=False)))

    first = source(path=["a", "b", "b", "b", "c"], x1=[None, 1.0, 2.0, 1.0, None], make=["1", "2", "3", "4", "5"])
    second = source(path=["c", "table", "table"], status=["used", "skipped", "skipped"], make=["6", "7", "8"])
    merged = merge_sources([first, second, source(path=["a", "d"])]).files
    assert merged["path"].to_list() == ["a", "b", "b", "c", "table", "table", "d"]
    assert merged["field:make"].drop_nulls().str.join().item() == "134678"


def test_add_counts_across_batches_and_collects_its_files_on_request(tmp_path, monkeypatch):
    (folder := tmp_path / "cars").mkdir()
    for number in range(8):
        picture(number % 6).save(folder / f"{number}.jpg")
    (folder / "broken.jpg").write_bytes(b"not a photo")
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 3)
    added, again = (Workspace(tmp_path / "workspace").add(folder) for _ in range(2))
    assert (added.read, added.copies, again.copies) == (9, 2, 2) and "files" not in vars(added)
    assert added.files["status"].to_list() == ["used"] * 8 + ["failed"] and added.files.equals(again.files)

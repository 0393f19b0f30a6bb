import polars as pl
import pytest
import xlsxwriter

from curbside.errors import SourceError
from curbside.sources.tables import read_table

ROWS = [{"path": "a.jpg", "label": "07"}, {"path": "b.jpg", "label": "NA"}, {"path": "Škoda.jpg", "label": "None"}]
CLEAN = "path,label\na.jpg,07\nb.jpg,NA\nŠkoda.jpg,None\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", " , ").encode(),
        CLEAN.replace("\n", ",,\n\n,,,\n").encode(),
        ("My photos\nExported,yesterday\n\n" + CLEAN).encode(),
        ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
        CLEAN.replace("b.jpg", "path,label\nb.jpg").encode(),
        CLEAN.removeprefix("path,label\n").encode(),
    ],
    ids=range(12),
)
def test_ordinary_ways_to_save_a_table_read_alike(data, tmp_path):
    (tmp_path / "table.csv").write_bytes(data)
    assert read_table(tmp_path / "table.csv").to_dicts() == ROWS


def test_a_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "table.xlsx") as book:
        book.add_worksheet().write_column("A1", ["About"] * 9)
        sheet = book.add_worksheet()
        for index, row in enumerate([["Photos"], [], ["path", "label", "year"], ["a.jpg", "07", 2014]]):
            sheet.write_row(index, 1, row)
    assert read_table(tmp_path / "table.xlsx").to_dicts() == [{"path": "a.jpg", "label": "07", "year": "2014"}]


@pytest.mark.parametrize(("name", "write"), [("t[1].parquet", "write_parquet"), ("t.jsonl", "write_ndjson")])
def test_typed_tables_become_text(name, write, tmp_path):
    table = pl.DataFrame(
        {"photos": [["a.jpg", "b.jpg"], ["c.jpg"]], "year": [2014.0, None], "seller": [{"id": 1}, None]}
    )
    getattr(table, write)(tmp_path / name)
    assert read_table(tmp_path / name).rows() == [("a.jpg|b.jpg", "2014", "1"), ("c.jpg", None, None)]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("t.csv", b"", "empty"),
        ("t.csv", b"path,a,a\nx.jpg,1,2\n", "two columns named 'a'"),
        ("t.csv", b"x.jpg,1,2\n", "no header"),
        ("t.csv", CLEAN.encode() + b"d.jpg,Speed limit, 30\n", "more cells than the header"),
        ("t.xlsx", b"junk", "spreadsheet"),
        ("t.parquet", b"junk", "can't be read"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(name, data, cause, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(SourceError, match=cause):
        read_table(tmp_path / name)


def test_json_is_a_list_or_lines_and_a_fault_names_its_line(tmp_path):
    rows = ['{"path": "a.jpg", "sign": "01"}', '{"path": "b.jpg", "sign": 2}']
    for text in ("[\n" + ",\n".join(rows) + "\n]", "\n\n".join(rows)):
        (tmp_path / "t.json").write_text(text)
        assert read_table(tmp_path / "t.json").rows() == [("a.jpg", "01"), ("b.jpg", "2")]
        (tmp_path / "t.json").write_text(text.replace("2}", "2,}"))
        with pytest.raises(SourceError, match="line 3"):
            read_table(tmp_path / "t.json")


def test_spaces_before_a_quoted_cell_go_and_those_inside_it_stay(tmp_path):
    (file := tmp_path / "t.csv").write_text('path,label\na.jpg, "b, c"\nd.jpg,"Škoda, ""x"""\n', encoding="utf-8")
    assert read_table(file)["label"].to_list() == ["b, c", 'Škoda, "x"']

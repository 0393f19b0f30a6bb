import json

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from curbside.errors import SettingsError, SourceError
from curbside.sources.tables import as_table, read_table, read_table_with_notes

PROPERTY = settings(max_examples=60, derandomize=True, database=None, deadline=None)
A, B = {"path": "a.jpg", "label": "Audi"}, {"path": "b.jpg", "label": "BMW"}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Return a function that saves text, or any other value as JSON, and reads it back as rows."""
    folder = tmp_path_factory.mktemp("tables")

    def save_and_read(content, name=None):
        file = folder / (name or ("t.csv" if isinstance(content, str) else "t.json"))
        file.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return read_table(file).to_dicts()

    return save_and_read


@pytest.mark.parametrize(
    "document",
    [
        {"cars": [A, B]},
        {"count": 2, "links": [{"href": f"https://x/{page}"} for page in range(5)], "data": {"result": [A, B]}},
        {"dealer": {"id": 1, "logo": "logo.png"}, "makes": [{"id": n} for n in range(5)], "cars": [A, B]},
        {"a.jpg": "Audi", "b.jpg": "BMW"},
        {"labels": {"a.jpg": {"label": "Audi"}, "b.jpg": {"label": "BMW"}}},
        {"Audi": ["a.jpg"], "BMW": ["b.jpg"]},
        {"labels": [["a.jpg", "Audi"], ["b.jpg", "BMW"]]},
        {"path": ["a.jpg", "b.jpg"], "label": ["Audi", "BMW"]},
        {"columns": ["path", "label"], "index": [0, 1], "data": [["a.jpg", "Audi"], ["b.jpg", "BMW"]]},
    ],
    ids=range(9),
)
def test_json_records_are_found_wherever_they_lie(document, read):
    assert read(document) == [A, B]


@pytest.mark.parametrize(
    ("document", "field", "keys"),
    [
        ({"17": A, "18": B}, "id", ["17", "18"]),
        ({"cars": {"audi-a": A, "bmw-m": B}}, "id", ["audi-a", "bmw-m"]),
        ({"train": [A], "test": [B], "classes": ["Audi", "BMW"]}, "split", ["train", "test"]),
        ({"new": [A], "used": [B]}, "key", ["new", "used"]),
        ({"path": {"0": "a.jpg", "1": "b.jpg"}, "label": {"0": "Audi", "1": "BMW"}}, "index", ["0", "1"]),
    ],
    ids=range(5),
)
def test_the_keys_of_json_records_become_a_field(document, field, keys, read):
    assert read(document) == [A | {field: keys[0]}, B | {field: keys[1]}]


def test_nested_json_and_parquet_read_alike(read, tmp_path):
    cars = [
        {"car": {"kind": "van"}, "photos": [{"file": "a.jpg", "view": "front"}, {"file": "b.jpg", "view": None}]},
        {"car": None, "photos": []},
    ]
    rows = [
        {"car.kind": "van", "photos.file": "a.jpg|b.jpg", "photos.view": "front|"},
        {"car.kind": None, "photos.file": None, "photos.view": None},
    ]
    pl.DataFrame(cars).write_parquet(tmp_path / "t.parquet")
    assert (
        read(cars) == read_table(tmp_path / "t.parquet").to_dicts() == as_table(pl.DataFrame(cars)).to_dicts() == rows
    )


def test_records_within_records_get_a_row_each(read):
    dealers = [{"name": "N", "cars": [{"make": "VW", "photos": ["a.jpg", "b.jpg"]}, {"make": "Kia", "photos": []}]}]
    assert [tuple(row.values()) for row in read({"dealers": dealers})] == [
        ("N", "VW", "a.jpg|b.jpg"),
        ("N", "Kia", None),
    ]


def test_bytes_in_nested_parquet_columns_cause_no_panic(tmp_path):
    pl.DataFrame([{"image": {"bytes": b"\xff", "path": "a.jpg"}, "masks": [b"\xff"]}]).write_parquet(
        tmp_path / "t.parquet"
    )
    assert read_table(tmp_path / "t.parquet")["image.path"].to_list() == ["a.jpg"]


@pytest.mark.parametrize("name", ["metadata.jsonl", "metadata.parquet", "metadata.csv"])
@pytest.mark.parametrize("key", ["category", "categories"])
def test_hugging_face_objects_give_a_row_for_each_box(name, key, tmp_path):
    records = [
        {"file_name": "a.jpg", "objects": {"bbox": [[1.0, 2.0, 3.0, 4.5], [5.0, 6.0, 7.0, 8.0]], key: [0, 2]}},
        {"file_name": "b.jpg", "objects": {"bbox": [], key: []}},
    ]
    file = tmp_path / name
    if name.endswith("csv"):
        pl.DataFrame([record | {"objects": str(record["objects"])} for record in records]).write_csv(file)
    else:
        (pl.DataFrame.write_ndjson if name.endswith("jsonl") else pl.DataFrame.write_parquet)(
            pl.DataFrame(records), file
        )
    rows = read_table(file).select("file_name", "objects.bbox", "label").rows()
    assert rows == [("a.jpg", "1|2|3|4.5", "0"), ("a.jpg", "5|6|7|8", "2"), ("b.jpg", None, None)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 100_000, "nested more than 32"),
        ("[" + '{"a":' * 40 + "1" + "}" * 40 + "]", "nested more than 32"),
        (json.dumps([{f"field {n}": 1} for n in range(2001)]), "2,000 different fields"),
        ("[]", "no rows"),
        ('[{"a": "\\ud800"}]', "Unicode"),
    ],
    ids=range(5),
)
def test_json_beyond_the_limits_is_refused(text, cause, read):
    with pytest.raises(SourceError, match=cause):
        read(text, "t.json")


_KEYS = st.sampled_from(["a", "1", "2", "a.jpg", "train", "test", "bbox", "objects", "label", "columns", "data", ""])
_SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["a.jpg", "http://x", "b", ""])


@settings(PROPERTY, max_examples=200)
@given(st.recursive(_SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3)))
def test_any_json_is_a_table_of_text_or_is_refused(read, document):
    try:
        rows = read(json.dumps(document), "t.json")
    except SourceError:
        return
    assert all(isinstance(cell, str | None) for row in rows for cell in row.values())


@settings(PROPERTY, max_examples=200)
@given(
    st.lists(st.sampled_from(["a.jpg", "http://x/", "1", "b", "1,2,3,4,0", *' ,;|\t"\n\n']), max_size=14).map("".join)
)
def test_any_text_is_a_table_of_text_or_is_refused(read, text):
    try:
        rows = read(text)
    except SourceError:
        return
    assert all(isinstance(cell, str | None) for row in rows for cell in row.values())


@PROPERTY
@given(
    labels=st.lists(st.sampled_from(["3", "Audi", "Land Rover", 'alloy 18"', '17" or 18"', "Škoda"]), min_size=1),
    folder=st.sampled_from(["", "my cars/", "2017 Mazda 3/", "https://x/w_300,h_200/"]),
    separator=st.sampled_from([" ", "  ", "\t", ",", ";"]),
    has_header=st.booleans(),
)
def test_a_list_of_paths_and_labels_reads_back(read, labels, folder, separator, has_header):
    rows = [{"path": f"{folder}{number}.jpg", "label": label} for number, label in enumerate(labels)]
    lines = [("path", "label")] * has_header + [row.values() for row in rows]
    assert read("\n".join(map(separator.join, lines)), "t.txt") == rows


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("17,Audi\n204,BMW\n", [{"id": "17", "label": "Audi"}, {"id": "204", "label": "BMW"}]),
        ("0a3f 1\nb77c 2\n", [{"id": "0a3f", "label": "1"}, {"id": "b77c", "label": "2"}]),
        ("id,car\n1,car\n2,van\n", [{"id": "1", "car": "car"}, {"id": "2", "car": "van"}]),
        ("Audi,a.jpg\nAudi,b.jpg\n", [A, B | {"label": "Audi"}]),
        ("my car 1.jpg\n2017 Mazda.jpg\n", [{"path": "my car 1.jpg"}, {"path": "2017 Mazda.jpg"}]),
        ("file make year\na b.jpg VW 2014\n", [{"file": "a b.jpg", "make": "VW", "year": "2014"}]),
        (
            'path,a,b\nx.jpg,18","c, d"\ny.jpg,19",e\n',
            [{"path": "x.jpg", "a": '18"', "b": "c, d"}, {"path": "y.jpg", "a": '19"', "b": "e"}],
        ),
    ],
    ids=range(7),
)
def test_other_lists(text, rows, read):
    assert read(text) == rows


@pytest.mark.parametrize("header", ["", "path\n"])
@pytest.mark.parametrize(
    "url",
    [
        "https://x/w_300,h_200/{}.jpg",
        "https://x/{}.jpg?resize=640,48{}",
        "https://x/{}/w_300,h_200",
        "https://x/a,b,{}.jpg",
    ],
)
def test_a_url_may_hold_commas(url, header, read):
    urls = [url.format(number, number) for number in range(3)]
    assert read(header + "\n".join(urls)) == [{"path": url} for url in urls]
    assert read("id,url,label\n" + "\n".join(f"1,{url},VW" for url in urls)) == [
        {"id": "1", "url": url, "label": "VW"} for url in urls
    ]


def test_a_cell_may_be_long_but_a_row_may_not_be_endless(read):
    assert read("path,text\nhttp://x/a,b.jpg," + "x" * 200_000) == [{"path": "http://x/a,b.jpg", "text": "x" * 200_000}]
    with pytest.raises(SourceError, match="16,384 cells"):
        read("a," * 20_000)


def test_retinanet_and_keras_lists_give_a_row_for_each_box(read):
    rows = [("a b.jpg", "1", "2", "30", "40", "van"), ("a b.jpg", "5", "6", "70", "80", "car"), ("c.jpg", *[None] * 5)]
    expected = [dict(zip(["path", "x1", "y1", "x2", "y2", "label"], row, strict=True)) for row in rows]
    assert read("a b.jpg,1,2,30,40,van\na b.jpg,5,6,70,80,car\nc.jpg,,,,,\n") == expected
    read("car\nvan\n", "_classes.txt")
    assert read("a b.jpg 1,2,30,40,1 5,6,70,80,0\nc.jpg \n", "_annotations.txt") == expected
    with pytest.raises(SourceError, match="is not a box"):
        read("a.jpg 1,2,30,40,0\nb.jpg 1,NaN,30,40,0\n", "_annotations.txt")
    with pytest.raises(SourceError, match="class 2"):
        read("a.jpg 1,2,30,40,2\n", "_annotations.txt")


@pytest.mark.parametrize("row_count", [3, 12, 3000])
@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        *((word, "cp1252") for word in ["España", "Citroën", "Škoda", "Münchner Größe", "12 000 €"]),
        *((word, "cp1251") for word in ["Лада", "Москвич", "ГАЗ"]),
        ("丰田", "utf_8"),
    ],
)
def test_excels_code_pages_are_recognised_and_named(word, encoding, row_count, tmp_path):
    text = "path;brand\r\n" + "".join(f"photos/{n}.jpg;{word}\r\n" for n in range(row_count))
    (file := tmp_path / "t.csv").write_bytes(text.encode(encoding))
    table, notes = read_table_with_notes(file)
    assert set(table["brand"]) == {word}
    assert (encoding in " ".join(notes)) == (encoding != "utf_8")


def test_a_named_encoding_overrules_the_guess(tmp_path):
    (file := tmp_path / "t.csv").write_bytes("path;colour\na.jpg;Červená\n".encode("cp1250"))
    assert read_table(file, "windows-1250")["colour"].to_list() == ["Červená"]
    with pytest.raises(SourceError, match="is not utf-8 text"):
        read_table(file, "utf-8")
    for name in ("klingon", "base64"):
        with pytest.raises(SettingsError, match="not a known encoding"):
            read_table(file, name)


@pytest.mark.parametrize("first_column", ["{}.jpg", "https://x/{}", "{}"])
@pytest.mark.parametrize("notes_name", ["Notes", "Sheet1"])
def test_a_sheet_of_notes_is_not_the_data(first_column, notes_name, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet(notes_name).write_column("A1", ["Our stock", "https://example.com/about", "Ask Ann."])
        sheet = book.add_worksheet("Stock")
        for index, row in enumerate([["photo", "label"], *([first_column.format(n), "VW"] for n in range(4))]):
            sheet.write_row(index, 0, row)
    table, notes = read_table_with_notes(tmp_path / "t.xlsx")
    assert table.shape == (4, 2)
    assert notes == [f"The sheet 'Stock' of t.xlsx is read, and not '{notes_name}'."]


@pytest.mark.parametrize(
    ("content", "name", "row"),
    [
        ({"classes": ["Audi", "BMW"], "labels": {"01": 1, "02": 0}}, "t.json", {"id": "01", "label": "BMW"}),
        ("Stock\nExported:,2024-01-01\nid,label,price\n7,VW,9", "t.csv", {"id": "7", "label": "VW", "price": "9"}),
        ("Exported,2024-01-01\nid,label,price\n7,VW,9", "t.csv", {"id": "7", "label": "VW", "price": "9"}),
        ("0\t2.000000\ta.jpg\n1\t10.000000\tb.jpg", "t.lst", {"index": "0", "label": "2", "path": "a.jpg"}),
        ("a.jpg\tAudi\t0\t3\t44\t62", "t.txt", A | {"x1": "0", "y1": "3", "x2": "44", "y2": "62"}),
    ],
    ids=["FiftyOne", "caption", "date", "MXNet", "Tiny ImageNet"],
)
def test_the_first_row_of_other_exports(content, name, row, read):
    assert read(content, name)[0] == row


def test_a_list_of_classes_keeps_its_blank_lines_and_takes_the_named_encoding(tmp_path):
    (tmp_path / "_classes.txt").write_bytes("\nČervená\nbus\n".encode("cp1250"))
    (tmp_path / "labels.txt").write_text("a.jpg 1,2,30,40,1\n")
    assert read_table(tmp_path / "labels.txt", "cp1250")["label"].to_list() == ["Červená"]

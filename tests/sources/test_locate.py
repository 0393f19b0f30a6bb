import polars as pl
import pytest

from curbside.errors import SourceError

from pictures import column, listed, put


def read_paths(table_file, paths, **columns):
    table_file.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame({"image": paths, "label": [f"car {row}" for row in range(len(paths))], **columns}).write_csv(
        table_file
    )
    return listed(table_file)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("/data/upload/4/1a2b3c4d-car1.jpg", "photos/car1.jpg"),
        ("/data/upload/4/1a2b3c4d-car1.jpg", "photos/1a2b3c4d-car1.jpg"),
        ("/data/upload/4/1a2b3c4d-Citro%C3%ABn_2.jpg", "Citroën (2).jpg"),
        ("http://localhost:8080/data/upload/4/1a2b3c4d-car1.jpg", "photos/car1.jpg"),
        ("/data/local-files/?d=cars/my%20car.jpg", "cars/my car.jpg"),
        ("/data/local-files/?d=home%5Cme%5Ccars%5Ca.jpg", "photos/cars/a.jpg"),
        ("/data/local-files/?d=home/me/cars/a.jpg", "a.jpg"),
        ("photos/my%20car.jpg", "photos/my car.jpg"),
        ("photos/my%20car.jpg", "photos/my%20car.jpg"),
        ("file:///C:/me/photos/my%20car.jpg", "photos/my car.jpg"),
        ("/content/drive/audi/1.jpg", "photos/audi/1.jpg"),
        ("audi/0001", "images/audi/0001.jpg"),
        ("images\\audi\\v1.2", "images/audi/v1.2.png"),
    ],
)
def test_a_path_finds_its_photo(typed, name, tmp_path):
    source = read_paths(put(tmp_path, name, "other/b.jpg") / "table.csv", [typed])
    assert column(source.files, "field:label", tmp_path) == {name: "car 0"}


@pytest.mark.parametrize("table", ["cars.csv", "data/cars.csv", "src/data/cars.csv", "public/data/cars.csv"])
def test_paths_may_start_at_a_web_root(table, tmp_path):
    put(tmp_path, "public/cars/a.jpg", "public/cars/b c.jpg")
    source = read_paths(tmp_path / table, ["/cars/a.jpg", "/cars/b%20c.jpg?v=2"])
    assert column(source.files, "field:label", tmp_path) == {
        "public/cars/a.jpg": "car 0",
        "public/cars/b c.jpg": "car 1",
    }
    assert source.notes[-1] == f"Paths that start with / are read from {tmp_path / 'public'}."


@pytest.mark.parametrize(
    ("paths", "name"),
    [
        (["1.jpg"], "2.jpg"),
        (["/content/train/audi/1.jpg"], "test/audi/1.jpg"),
        (["/content/audi/1.jpg", "/content/bmw/1.jpg"], "1.jpg"),
    ],
)
def test_when_no_file_exists_the_error_says_where_it_looked(paths, name, tmp_path):
    with pytest.raises(SourceError, match=f"not found.*looked in {tmp_path} .*--photos"):
        read_paths(put(tmp_path, name) / "table.csv", paths)


def test_the_current_folder_does_not_decide_between_photos_of_one_name(tmp_path, monkeypatch):
    monkeypatch.chdir(put(tmp_path, "train/1.jpg", "test/1.jpg") / "test")
    assert read_paths(tmp_path / "train.csv", ["1.jpg"]).files["path"].item() == str(tmp_path / "train/1.jpg")


def test_urls_are_used_only_if_no_local_file_exists(tmp_path):
    urls = ["https://example.com/a.jpg", "https://example.com/b.jpg"]
    source = read_paths(tmp_path / "table.csv", ["a.jpg", "b.jpg"], link=urls)
    assert source.files["path"].to_list() == urls and "--photos" in source.notes[-1]
    source = read_paths(put(tmp_path, "a.jpg") / "table.csv", ["a.jpg", "b.jpg"], link=urls)
    assert source.files["path"].to_list() == [str(tmp_path / "a.jpg"), str(tmp_path / "b.jpg")]


def test_urls_are_used_if_an_id_matches_other_photos_by_chance(tmp_path):
    urls = [f"https://example.com/{number}.jpg" for number in range(9)]
    assert read_paths(put(tmp_path, "1/a.jpg") / "table.csv", urls, id=range(9)).files["path"].to_list() == urls


def test_a_dealers_inventory_is_read_as_it_is(real_data):
    photos = listed(real_data / "inventory/data/inventory.json").files.filter(status="used")
    assert set(photos["path"]) == {str(path) for path in (real_data / "inventory/public/inventory").iterdir()}
    assert photos["field:make"].null_count() == 0

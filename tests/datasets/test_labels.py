import pytest

from curbside.errors import DatasetError, SettingsError

from pictures import class_folders, dataset_of, put


@pytest.fixture
def table(tmp_path):
    brands = ["BMW"] * 8 + ["bmw", "BMW "] + ["07"] * 10 + ["7"] * 4 + [""]
    put(tmp_path, *(f"{n}.png" for n in range(len(brands))))
    rows = "".join(f"{n}.png,{brand},{2000 + n},{'Day' if n % 2 else 'dusk'}\n" for n, brand in enumerate(brands))
    (tmp_path / "t.csv").write_text("path,Brand,year,light\n" + rows)
    return tmp_path / "t.csv"


def test_case_variants_are_one_class_and_numbers_stay_as_typed(table):
    dataset = dataset_of(table, label="brand")
    assert dataset.classes == ["07", "7", "BMW"] and "'bmw' as 'BMW'" in dataset.notes[0]
    assert dataset.files.collect().filter(status="skipped")["reason"].to_list() == ["no value for Brand"]


def test_filters_and_rare_classes(table):
    photos = dataset_of(table, label="brand", where=["light=day", "year>=2002"], min_class_size=3).photos().collect()
    assert photos["field:year"].cast(int).sort().to_list() == list(range(2003, 2020, 2))
    with pytest.raises(SettingsError, match="not like"):
        dataset_of(table, label="brand", where="day")
    with pytest.raises(DatasetError, match="Its values: Day, dusk"):
        dataset_of(table, label="brand", where="light=night")


def test_a_wrong_or_missing_label_lists_the_fields(table):
    for label in ("make", None):
        with pytest.raises(DatasetError, match="Brand, year, light"):
            dataset_of(table, label=label)


@pytest.mark.parametrize(
    "ids", [("31415926", "27182818"), ("48213", "50977"), ("001c7e8a", "ff03aa19"), ("listing_1", "listing_2")]
)
def test_listing_ids_are_not_classes_unless_asked(ids, tmp_path):
    class_folders(tmp_path, ids)
    with pytest.raises(DatasetError, match="listing ids"):
        dataset_of(tmp_path)
    assert set(dataset_of(tmp_path, label="folder").classes) == set(ids)


def test_a_test_set_may_spell_classes_otherwise(tmp_path):
    train, test = (
        class_folders(tmp_path / "1", ("00007", "Stop")),
        class_folders(tmp_path / "2", ("7", "STOP", "new"), 2, 100),
    )
    dataset = dataset_of(train, test)
    assert dataset.photos("test").collect()["label"].to_list() == ["00007", "00007", "Stop", "Stop"]
    assert dataset.files.collect().filter(label="new")["status"].to_list() == ["skipped"] * 2

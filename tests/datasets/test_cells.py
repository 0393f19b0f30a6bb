import random

import polars as pl
import pytest

from curbside.datasets.labels import apply_where, exclude_rare_classes, label_field, require_classes, with_labels
from curbside.datasets.numbers import parse_numbers
from curbside.errors import DatasetError, SettingsError
from curbside.settings import Settings
from curbside.sources.photo_table import concat_photo_tables, exclude


def photos(**fields):
    table = pl.DataFrame({f"field:{name}": cells for name, cells in fields.items()})
    return concat_photo_tables(table.with_columns(path=pl.format("{}.png", pl.row_index())))


def numbers(cells, compared_with=1):
    column = pl.Series("cells", cells)
    return column.to_frame().select(parse_numbers(column, compared_with, "--where")).to_series().to_list()


@pytest.mark.parametrize(
    ("cells", "compared_with", "expected"),
    [
        (["1,6", "2.0", "-3", ".5", "1e3", "1,4 L"], 1, [1.6, 2, -3, 0.5, 1000, 1.4]),
        (
            ["1 200", "1\u202f200,5", "1.234,5", "1,234.5", "1'200", "1,25,000"],
            1,
            [1200, 1200.5, 1234.5, 1234.5, 1200, 125000],
        ),
        (["12,500", "8,000"], 10000, [12500, 8000]),
        (["12.500 km", "80k km"], 50000, [12500, 80000]),
        (["$12,500", "9,900 USD"], 1, [12500, 9900]),
        (["€ 12.500,-", "950 €"], 1, [12500, 950]),
        (["1,598", "1,6"], 1, [1.598, 1.6]),
        (["1,200", "950"], 500, [1200, 950]),
        (["1.598", "2"], 1, [1.598, 2]),
        (["n/a", "V6", "4x4", "2010-2014", "1.2.3", "3 lakh", "9" * 10**5, None], 1, [None] * 8),
    ],
)
def test_numbers(cells, compared_with, expected):
    assert numbers(cells, compared_with) == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [(["1,598", "2"], "may be 1598 or 1.598"), (["1,6", "2.0", "1.200"], "may be"), (["5 km", "5 mi"], "units")],
)
def test_ambiguous_numbers_are_refused(cells, cause):
    with pytest.raises(DatasetError, match=cause):
        numbers(cells)


def test_numbers_in_any_one_style_are_read_back():
    for seed in range(100):
        draw = random.Random(seed)
        group, mark = draw.choice([",.", ".,", " ,", "'.", " ."])
        digits, template = draw.randint(0, 2), draw.choice(["{}", "${}", "{} km", "{}€"])
        values = [round(draw.uniform(0, 10 ** draw.randint(1, 7)), digits) for _ in range(20)]
        cells = [template.format(f"{value:,.{digits}f}".translate({44: group, 46: mark})) for value in values]
        assert numbers(cells, 5000) == values


def test_where_compares_numbers_and_counts_the_other_cells():
    files = photos(engine=["1,6", "1.2", "electric", None, "2"], doors=["4.0", "4", "04", "5", "4"])
    files = apply_where(files, Settings(where=["engine>=1,5"]))
    assert files.filter(status="used")["path"].to_list() == ["0.png", "4.png"]
    assert "excludes 2 photos whose cell is empty or not a number" in with_labels(files, "doors")[1][-1]
    doors = apply_where(photos(doors=["4.0", "4", "04", "5"]), Settings(where=["doors=4"]))
    assert doors.filter(status="used")["field:doors"].to_list() == ["4.0", "4"]
    with pytest.raises(SettingsError, match="plain number"):
        apply_where(files, Settings(where=["engine>1,500"]))


def test_formulas_read_numbers_as_where_does():
    files, _ = with_labels(photos(price=["$4,900", "$12,500", "call"]), "price/5000,10000")
    assert files["label"].to_list() == ["before 5000", "from 10000", None]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.0", "1.0", "1", "2.0"], ["1", "1", "1", "2"]),
        (["2.0", "2.0", "2", "1.6", "1.6", "1,6"], ["2.0"] * 3 + ["1.6"] * 3),
        (["01", "1", "1.1", "1.10"], ["01", "1", "1.1", "1.10"]),
    ],
)
def test_ways_to_write_one_number_are_one_class(cells, expected):
    assert with_labels(photos(label=cells), "label")[0]["label"].to_list() == expected


def test_other_names_are_the_default_label_only_without_a_rival():
    kinds, ids = ["a", "b"] * 2, list("1234")
    assert label_field(photos(choice=kinds, annotator=kinds, note=ids), None) == "choice"
    assert label_field(photos(category_id=kinds, category=kinds), None) == "category"
    assert label_field(photos(category=kinds, label=kinds), None) == "label"
    for fields in ({"category": kinds, "make": kinds}, {"category": kinds, "target": ids}, {"labels": ["a|b", "a"]}):
        assert label_field(photos(**fields), None) == "folder"


def test_too_few_classes_are_blamed_on_what_removed_the_others():
    files = photos(label=["a", "a", "b"], light=["day", "day", "dusk"], site=["x"] * 3)
    labelled, _ = with_labels(files, "label")
    for table, field, cause in (
        (with_labels(apply_where(files, Settings(where=["light=day"])), "label")[0], "label", "Loosen --where"),
        (exclude_rare_classes(labelled, 2), "label", "photo of b is excluded.*Lower --min-class-size"),
        (exclude(labelled, pl.col("label") == "b", "not found", "failed"), "label", r"2.png \(not found\)"),
        (with_labels(files, "site")[0], "site", "Every labelled photo has 'x'"),
    ):
        with pytest.raises(DatasetError, match=cause):
            require_classes(table, field)

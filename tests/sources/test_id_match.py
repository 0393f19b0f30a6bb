"""A table without paths gives each photo its own row's label, or is refused. It never gives another row's label."""

import random
from collections import Counter
from pathlib import Path

import polars as pl
import pytest

from curbside.errors import SourceError
from curbside.settings import Settings
from curbside.sources.join import join_table_to_photos
from curbside.sources.photo_table import concat_photo_tables

ROOT = Path("/photos-of-a-test")


def join(names, columns, origin="labels.csv", **settings):
    """Return each labelled photo's label, and the notes. The photos are only listed, so they need not exist."""
    table = pl.DataFrame({name: [str(cell) for cell in cells] for name, cells in columns.items()})
    listing = concat_photo_tables(pl.DataFrame({"path": [str(ROOT / name) for name in names]}))
    files, notes = join_table_to_photos(table, str(ROOT / origin), ROOT, Settings(**settings), listing)
    labelled = files.drop_nulls("field:label").select("path", "field:label").rows()
    return {name: label for path, label in labelled if (name := path.removeprefix(f"{ROOT}/")) in names}, notes


def labels_of(ids):
    return [f"car {number}" for number in ids]


def restarting(**sizes):
    return [f"{folder}/{number}.jpg" for folder, size in sizes.items() for number in range(size)]


def truth_in(folder, ids):
    return {f"{folder}/{number}.jpg": f"car {number}" for number in ids}


@pytest.mark.parametrize("index", ["", "Unnamed: 0", "index", "column_1", "row", "#", "id", "__index_level_0__"])
def test_a_row_counter_loses_to_the_id_even_if_it_matches_more_photos(index):
    ids = [number * 7 % 40 for number in range(1, 30)]
    columns = {index: range(30), "image_id": [*ids, 99], "label": labels_of([*ids, 99])}
    labels, notes = join(restarting(images=40), columns)
    assert labels == truth_in("images", ids)
    assert "'image_id' and the file names (97% of the ids match 29 of 40 photos)" in notes[0]


@pytest.mark.parametrize(("column", "rows", "photos"), [("id", 30, 30), ("id", 6, 90), ("id", 90, 6), ("", 30, 30)])
def test_an_id_may_count_the_rows_and_either_side_may_be_partial(column, rows, photos):
    labels, _ = join(restarting(images=photos), {column: range(rows), "label": labels_of(range(rows))})
    assert labels == truth_in("images", range(min(rows, photos)))


@pytest.mark.parametrize(
    ("names", "columns"),
    [
        (restarting(images=30), {"": range(30), "image_id": [f"x{number}y" for number in range(30)]}),
        (restarting(images=30), {"id": range(30), "image_id": [f"x{number}y" for number in range(30)]}),
        ([f"{number // 2:05}/x{number}y.jpg" for number in range(40)], {"id": range(30)}),
        (restarting(images=50), {"index": range(30)}),
        (restarting(images=30), {"id": range(1, 31)}),
        (restarting(images=30), {"id": range(20, 50)}),
        ([f"{number // 10:05}/x{number}y.jpg" for number in range(30)], {"id": range(30)}),
        ([f"{2018 + number % 3}/x{number}y.jpg" for number in range(30)], {"id": range(2000, 2030)}),
        ([f"{2018 + number % 3}/x{number}y.jpg" for number in range(30)], {"price": range(2000, 2030)}),
    ],
    ids=[
        "the id matches nothing",
        "a database key",
        "many shards",
        "partial index",
        "off by one",
        "small overlap",
        "shards",
        "years",
        "prices",
    ],
)
def test_a_join_that_fits_badly_is_refused(names, columns):
    with pytest.raises(SourceError, match=r"badly.*% of the ids match.*--pattern.*--photos"):
        join(names, columns | {"label": labels_of(range(30))})


@pytest.mark.parametrize(
    ("names", "columns"),
    [
        ([f"{number // 10}/{number}.jpg" for number in range(80)], {"id": range(10)}),
        (restarting(images=10), {"id": range(9, -1, -1), "old_id": [number * 3 % 10 for number in range(10)]}),
        (restarting(images=9), {"ref": range(10), "rank": [number * 3 % 10 for number in range(10)]}),
    ],
    ids=["shards or file names", "two ids", "a counter with a missing photo"],
)
def test_two_joins_that_fit_are_both_named(names, columns):
    with pytest.raises(SourceError, match=r"two ways.*: by the column.*, or by the column"):
        join(names, columns | {"label": labels_of(range(10))})


def test_a_table_of_classes_labels_numbered_class_folders():
    columns = {"ClassId": range(3), "Name": "xyz", "label": "abc"}
    assert join(["00000/x.jpg", "00001/y.jpg", "00002/z.jpg"], columns)[0]["00001/y.jpg"] == "b"


def test_a_pattern_confirms_a_join_or_chooses_between_two():
    columns = {"photo_id": range(30), "image_id": range(29, -1, -1), "label": labels_of(range(30))}
    with pytest.raises(SourceError, match=r"--pattern '\{photo_id\}' or --pattern '\{image_id\}'"):
        join(restarting(images=30), columns)
    assert join(restarting(images=30), columns, pattern="{photo_id}")[0] == truth_in("images", range(30))
    columns = {"id": range(20, 50), "label": labels_of(range(20, 50))}
    assert join(restarting(images=30), columns, pattern="{id}")[0] == truth_in("images", range(20, 30))


def test_exact_matches_come_before_numeric_ones():
    assert join(["007.jpg", "7.jpg"], {"id": ["7", "007"], "label": "ab"})[0] == {"7.jpg": "a", "007.jpg": "b"}
    assert join(["007.jpg", "7.jpg", "8.jpg"], {"id": [7, 8], "label": "ab"})[0] == {"7.jpg": "a", "8.jpg": "b"}
    columns = {"rank": [3, 1, 2], "code": ["02", "03", "01"], "label": "abc"}
    assert join(["01.jpg", "02.jpg", "03.jpg"], columns)[0] == {"02.jpg": "a", "03.jpg": "b", "01.jpg": "c"}


@pytest.fixture(params=["{}", "{}.jpg"], ids=["ids", "file names"])
def cells(request):
    return lambda ids: [request.param.format(number) for number in ids]


@pytest.mark.parametrize(
    ("origin", "folder"),
    [("train.csv", "train"), ("trainLabels.csv", "train"), ("labels_valid.csv", "val"), ("test.csv", "cars_test")],
)
def test_a_table_named_for_a_split_labels_only_that_folder(origin, folder, cells):
    names = [name for name in restarting(train=20, val=20, cars_test=20) if name != f"{folder}/5.jpg"]
    labels, notes = join(names, {"id": cells(range(20)), "label": labels_of(range(20))}, origin)
    assert labels == truth_in(folder, set(range(20)) - {5}) and f"describe only {folder}/." in " ".join(notes)


@pytest.mark.parametrize("folders", [("train", "val", "test"), ("batch_a", "batch_b", "batch_c"), ("1", "2", "3")])
def test_a_column_may_name_each_rows_folder(folders, cells):
    names = restarting(**dict.fromkeys(folders, 10))
    columns = {"id": cells(list(range(10)) * 3), "part": [name.split("/")[0] for name in names]}
    labels, _ = join(names, columns | {"label": labels_of(range(30))})
    assert labels == dict(zip(names, labels_of(range(30)), strict=True))


def test_a_flag_may_say_which_split_a_row_describes(cells):
    names = restarting(train=10, test=5)
    columns = {"id": cells([*range(10), *range(5)]), "is_test": [0] * 10 + [1] * 5, "label": labels_of(range(15))}
    assert join(names, columns)[0] == dict(zip(names, labels_of(range(15)), strict=True))


def test_rows_of_an_absent_split_label_nothing(cells):
    columns = {"id": cells([*range(10), *range(12)]), "split": ["train"] * 10 + ["test"] * 12}
    labels, _ = join(restarting(train=12), columns | {"label": labels_of(range(22))})
    assert labels == truth_in("train", range(10))


def test_a_split_column_may_divide_the_photos_of_the_tables_own_folder(cells):
    columns = {"id": cells(range(20)), "split": ["train"] * 15 + ["val"] * 5, "label": labels_of(range(20))}
    assert join(restarting(train=20, val=20), columns, "train.csv")[0] == truth_in("train", range(20))


def test_a_training_table_does_not_label_test_photos_when_its_own_are_absent():
    assert (
        join(restarting(test=9), {"file": [f"{number}.jpg" for number in range(9)], "label": range(9)}, "train.csv")[0]
        == {}
    )
    with pytest.raises(SourceError, match="--photos"):
        join(restarting(test=9), {"id": range(9), "label": range(9)}, "train.csv")


def test_names_that_are_not_plain_numbers_may_restart_too():
    ids = [f"{track:05}_{frame:05}" for track in range(3) for frame in range(3)]
    with pytest.raises(SourceError, match="test/, train/"):
        join([f"{split}/{name}.jpg" for split in ("train", "test") for name in ids], {"id": ids, "label": ids})


def test_the_only_folder_that_fits_is_chosen(cells):
    columns = {"id": cells(range(30)), "label": labels_of(range(30))}
    for test_size in (10, 100):
        assert join(restarting(train=30, test=test_size), columns)[0] == truth_in("train", range(30))


@pytest.mark.parametrize("sizes", [{"train": 30, "test": 30}, {"train": 90, "test": 30}, {"day1": 30, "day2": 30}])
def test_folders_that_fit_equally_are_named(sizes, cells):
    with pytest.raises(SourceError, match="/, ".join(sorted(sizes)) + "/.*--photos"):
        join(restarting(**sizes), {"id": cells(range(30)), "label": labels_of(range(30))})


@pytest.mark.parametrize(
    ("first", "settings"), [(471100, {}), (1, {"pattern": "{view}/{id}"}), (1, {"pattern": "*/{id}"})]
)
def test_a_listing_may_have_photos_in_several_folders(first, settings):
    ids = range(first, first + 9)
    truth = truth_in("front", ids) | truth_in("rear", ids[:4])
    assert join(list(truth), {"id": ids, "label": labels_of(ids)}, **settings)[0] == truth


LAYOUTS = {
    "flat": lambda key, position: [f"images/{key}.jpg"],
    "shards": lambda key, position: [f"{position // 10:05}/{key}.jpg"],
    "batches": lambda key, position: [f"{position % 3 + 1}/{key}.jpg"],
    "years": lambda key, position: [f"{2015 + position % 6}/{key}.jpg"],
    "listing folders": lambda key, position: [f"{key}/{shot}.jpg" for shot in range(1, 2 + position % 5)],
    "counters": lambda key, position: [f"{key}_{shot}.jpg" for shot in range(1, 2 + position % 5)],
}
ID_KINDS = {
    "counted": lambda rng, count: list(range(count)),
    "scattered": lambda rng, count: rng.sample(range(3 * count), count),
    "padded": lambda rng, count: [f"{number:05}" for number in range(1, count + 1)],
    "long": lambda rng, count: rng.sample(range(10_000, 99_999), count),
    "hashes": lambda rng, count: [f"{rng.getrandbits(48):012x}" for _ in range(count)],
}
DECOYS = {
    "": lambda rng, count: range(count),
    "Unnamed: 0": lambda rng, count: sorted(rng.sample(range(2 * count), count)),
    "index": lambda rng, count: rng.sample(range(count), count),
    "no": lambda rng, count: range(1, count + 1),
    "year": lambda rng, count: [rng.randrange(1990, 2025) for _ in range(count)],
    "price": lambda rng, count: [rng.randrange(3 * count) for _ in range(count)],
    "zip": lambda rng, count: [f"{rng.randrange(100):05}" for _ in range(count)],
    "class_id": lambda rng, count: [rng.randrange(count) for _ in range(count)],
    "doors": lambda rng, count: [rng.randrange(2, 6) for _ in range(count)],
}


def generate_case(seed):
    """Return the photos' names, the table, its name, the right labels, and whether only one reading is reasonable."""
    rng = random.Random(seed)
    kind = rng.choice(list(ID_KINDS))
    ids = ID_KINDS[kind](rng, rng.randrange(20, 70))
    layout = LAYOUTS[rng.choice(list(LAYOUTS))]
    photos = {key: layout(key, position) for position, key in enumerate(ids)}
    rows = rng.sample(ids, rng.choice([len(ids), len(ids) // 2])) if rng.random() < 0.7 else ids
    lost = set(rng.sample(rows, rng.choice([0, 0, 2])))
    truth = {name: f"car {key}" for key in rows if key not in lost for name in photos[key]}
    names = [name for key in ids if key not in lost for name in photos[key]]
    origin, id_name = "labels.csv", rng.choice(["id", "image_id", "listing_id", "key"])
    decoys = {name: DECOYS[name](rng, len(rows)) for name in rng.sample(list(DECOYS), rng.randrange(5))}
    if rng.random() < 0.3:
        origin, truth = "train.csv", {f"train/{name}": label for name, label in truth.items()}
        held_out = [f"{split}/{name}" for split in ("val", "test") for key in ids[:15] for name in photos[key]]
        names = [f"train/{name}" for name in names] + held_out
    cells = [str(key).lstrip("0") or "0" for key in rows] if rng.random() < 0.2 and len(str(ids[0])) < 6 else rows
    difficulty = rng.choice([None] * 5 + ["unnamed table", "vague id", "wrong photos"])
    if difficulty == "unnamed table" and kind not in ("long", "hashes"):  # A long id in two splits is one listing.
        origin = "labels.csv"
    elif difficulty == "vague id":
        id_name, decoys["rank"] = "ref", rng.sample(range(len(rows)), len(rows))
    elif difficulty == "wrong photos":
        cells, truth = [f"other-{key}x" for key in rows], {}
    columns = [*decoys.items(), (id_name, cells), ("label", labels_of(rows))]
    return names, dict(rng.sample(columns, len(columns))), origin, truth, difficulty is None


def find_outcome(seed):
    names, columns, origin, truth, is_clear = generate_case(seed)
    try:
        labels, _ = join(names, columns, origin)
    except SourceError:
        return is_clear, "refused"
    return is_clear, "right" if labels == truth else "wrong"


def test_generated_tables_with_decoys_get_the_right_labels_or_a_refusal():
    outcomes = {seed: find_outcome(seed) for seed in range(100)}
    assert [seed for seed, (_, outcome) in outcomes.items() if outcome == "wrong"] == []
    counts = Counter(outcomes.values())
    assert counts[True, "right"] > 50 and counts[True, "refused"] <= 0.02 * counts[True, "right"]

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from curbside import Workspace
from curbside.errors import SourceError
from curbside.images import signature
from curbside.listings.geometry import box_iou
from curbside.models.runtime import Network
from curbside.models.triage_classes import MIRRORED_VIEWS, NETWORK_FILE, VIEWS
from curbside.sources.photo_table import BOX_COLUMNS

from pictures import column, picture, put


def test_the_shipped_model_is_small():
    assert NETWORK_FILE.stat().st_size < 15e6


def test_every_file_gets_a_row_from_one_decode_and_a_second_pass_decodes_none(tmp_path, monkeypatch):
    photos = put(tmp_path / "photos", "a.jpg", "b.jpg")
    ImageOps.mirror(picture(0)).save(photos / "c.png")
    (photos / "d.jpg").touch()
    decoded, decode = [], signature.decode
    monkeypatch.setattr(signature, "decode", lambda data, *rest: decoded.append(data) or decode(data, *rest))
    monkeypatch.delattr(Network, "run_shard")
    table = Workspace(tmp_path / "w").triage(photos).table
    assert ",".join(table.columns).startswith("path,usable,reason,view,x1,y1,x2,y2,duplicate_of,error")
    assert table.select("usable", "duplicate_of", "error").rows() == [
        ("no", None, None),
        ("no", None, None),
        ("no", str(photos / "a.jpg"), None),
        (None, None, "empty file"),
    ]
    assert Workspace(tmp_path / "w").triage().table.equals(table)
    assert len([data for data in decoded if data]) == 3


def test_verdicts_and_views_are_accurate_on_unseen_listings(scrape, tmp_path):
    table = Workspace(tmp_path).triage(scrape).table
    assert (table["usable"] == scrape["usable"]).mean() > 0.92
    assert table["view"].eq_missing(scrape["view"]).filter(scrape["usable"] == "yes").mean() > 0.88
    assert (table["reason"].filter(scrape["reason"] == "interior") == "interior").mean() > 0.8
    assert table.filter(usable="yes").select("view", *BOX_COLUMNS).null_count().sum_horizontal().item() == 0


def test_boxes_overlap_the_true_boxes(real_data, tmp_path):
    truth = pl.read_csv(real_data / "boxes/boxes.csv").sort("path")
    boxes = Workspace(tmp_path).triage(real_data / "boxes/photos").table.select(BOX_COLUMNS).fill_null(0)
    assert box_iou(boxes.to_numpy(), truth.select(BOX_COLUMNS).to_numpy()).mean() > 0.85


def test_poor_photos_are_flagged_and_mirrored_or_rotated_ones_judged_consistently(real_data, tmp_path):
    car = Image.open(real_data / "dealer/2016 Toyota Camry Altise Auto(2)/1.jpg")
    exif = Image.Exif()
    exif[0x0112] = 6
    (photos := tmp_path / "photos").mkdir()
    car.rotate(90, expand=True).save(photos / "turned.jpg", exif=exif)
    versions = {
        "plain": car,
        "mirrored": ImageOps.mirror(car),
        "blurred": car.filter(ImageFilter.GaussianBlur(9)),
        "dark": car.point(lambda level: level // 6),
        "tiny": car.resize((180, 100)),
    }
    for name, version in versions.items():
        version.save(photos / f"{name}.jpg")
    rows = {Path(row["path"]).stem: row for row in Workspace(tmp_path / "w").triage(photos).table.to_dicts()}
    assert rows["plain"]["flags"] is None and all(name in rows[name]["flags"] for name in ("blurred", "dark", "tiny"))
    assert VIEWS.index(rows["mirrored"]["view"]) == MIRRORED_VIEWS[VIEWS.index(rows["plain"]["view"])]
    assert np.allclose(
        [rows["turned"][edge] for edge in BOX_COLUMNS], [rows["plain"][edge] for edge in BOX_COLUMNS], atol=8
    )


def test_a_stock_photo_in_many_listings_is_a_placeholder(scrape, tmp_path):
    stock, *unique_photos = scrape.filter(usable="yes")["path"][:7]
    for number, path in enumerate(unique_photos):
        (listing := tmp_path / f"photos/listing_{number}").mkdir(parents=True)
        shutil.copy(path, listing / "own.jpg")
        Image.open(stock).save(listing / "stock.jpg", quality=60 + number)
    table = Workspace(tmp_path / "w").triage(tmp_path / "photos").table
    assert (table["reason"].eq_missing("logo or placeholder") == table["path"].str.ends_with("stock.jpg")).all()
    named_often = pl.DataFrame({"listing": range(6), "photos": [f"{path}|{stock}" for path in unique_photos]})
    assert column(Workspace(tmp_path / "w").triage(named_often).table, "flags", "")[stock[1:]] == "placeholder"


def test_rules_in_words_and_by_example_reject_matching_photos(scrape, tmp_path):
    workspace, cars = Workspace(tmp_path / "w"), scrape.filter(usable="yes")["path"].sample(80, seed=0, shuffle=True)
    for number, path in enumerate(cars):
        photo = Image.open(path).convert("RGB")
        if number < 20:
            ImageDraw.Draw(photo).text((10, 5), "SOLD", "red", font_size=44, stroke_width=3, stroke_fill="white")
        (folder := tmp_path / ("sold" if number < 10 else "collection")).mkdir(exist_ok=True)
        photo.save(folder / f"{number}.jpg")
    collection = tmp_path / "collection"
    caught = workspace.triage(collection, reject_like=[tmp_path / "sold"]).table["reason"].eq_missing("sold")
    assert caught[:10].sum() >= 6 and caught[10:].sum() <= 2
    reasons = workspace.triage(collection, reject=["car under a tarp", "a black car"]).table["reason"].to_list()
    assert "car under a tarp" not in reasons and 3 < reasons.count("a black car") < 40


def test_corrections_override_verdicts_persist_and_spread_to_similar_photos(scrape, tmp_path):
    workspace = Workspace(tmp_path / "w")
    first = workspace.triage(scrape.select("path", "listing"))
    is_rear = (first.table["usable"] == "yes") & first.table["view"].eq_missing("rear")
    corrected = is_rear & (is_rear.cum_sum() <= 10)
    pl.read_csv(first.csv).with_columns(usable=pl.when(corrected).then(pl.lit("No")).otherwise("usable")).write_csv(
        tmp_path / "edited.csv", separator=";"
    )
    second = workspace.triage(corrections=tmp_path / "edited.csv").table
    assert set(second.filter(corrected)["usable"]) == {"no"} and len(workspace._store.catalog.labels("person")) == 10
    assert (second.filter(is_rear & ~corrected)["usable"] == "no").mean() > 0.5
    assert (second["usable"] == first.table["usable"]).filter(~is_rear).mean() > 0.95
    assert workspace.triage().table.equals(second.drop("input_path"))


def test_a_wrong_correction_is_named(tmp_path):
    photos = put(tmp_path / "photos", "a.jpg")
    with pytest.raises(SourceError, match="view can't be 'top'"):
        Workspace(tmp_path / "w").triage(
            photos, corrections=pl.DataFrame({"path": [str(photos / "a.jpg")], "view": ["top"]})
        )


def test_a_correction_may_restore_a_verdict_that_a_rule_took_away(scrape, tmp_path):
    workspace, cars = Workspace(tmp_path / "w"), scrape.filter(usable="yes").select("path").gather_every(4)
    plain = workspace.triage(cars).table
    ruled = workspace.triage(cars, reject=[rule := "a silver or white car"])
    rejected = (ruled.table["usable"] == "no") & (plain["usable"] == "yes")
    edited = pl.read_csv(ruled.csv).with_columns(usable=pl.when(rejected).then(pl.lit("yes")).otherwise("usable"))
    for other in (workspace, Workspace(tmp_path / "other")):
        table = other.triage(cars, reject=[rule], corrections=edited).table
        assert set(table.filter(rejected)["usable"]) == {"yes"}
        assert len(other._store.catalog.labels("person")) == rejected.sum() > 0


def test_the_probability_of_being_usable_orders_the_verdicts(scrape, tmp_path):
    table = pl.read_csv(Workspace(tmp_path).triage(scrape.head(60)).csv).sort("usable_probability")
    assert table["usable"].is_sorted() and table["usable_probability"][0] < 0.1 < 0.9 < table["usable_probability"][-1]

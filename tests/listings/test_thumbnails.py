import shutil

import pandas as pd
import polars as pl
import pytest

from curbside import Workspace

from pictures import put


@pytest.fixture
def shots(real_data, scrape, tmp_path):
    """Return the paths of a front corner, a rear and an interior that triage is sure of."""
    table = (
        Workspace(tmp_path / "w")
        .triage(scrape)
        .table.filter(pl.col("usable_confidence") > 0.9, pl.col("flags").is_null())
    )
    return [
        table.filter(**kind)["path"][0]
        for kind in ({"usable": "yes", "view": "front-left"}, {"usable": "yes", "view": "rear"}, {"reason": "interior"})
    ]


def test_a_dataframe_comes_back_whole(shots, tmp_path):
    corner, rear, interior = shots
    listings = pd.DataFrame(
        {
            "price": [1.5, None, 3, 4],
            "Thumbnail": [interior, rear, "gone.jpg", None],
            "photos": [[rear, corner], [interior], [interior], None],
        },
        index=[9, 9, 7, 1],
    )
    answered = Workspace(tmp_path / "w").thumbnails(listings)
    pd.testing.assert_frame_equal(answered.iloc[:, :3], listings)
    assert answered["thumbnail_shows_car"].tolist() == [False, True, None, None]
    assert answered["best_thumbnail"].fillna("").tolist() == [corner, rear, "", ""]


def test_the_first_photo_is_the_thumbnail_if_no_column_names_one(shots, tmp_path):
    corner, rear, interior = shots
    (tmp_path / "101").mkdir()
    for name, path in (("2.jpg", interior), ("10.jpg", corner)):
        shutil.copy(path, tmp_path / "101" / name)
    (tmp_path / "t.csv").write_text("id,zip\n101,007\n")
    assert Workspace(tmp_path / "w").thumbnails(tmp_path / "t.csv").rows() == [
        ("101", "007", False, str(tmp_path / "101/10.jpg"))
    ]
    by_photo = Workspace(tmp_path / "w").thumbnails(
        pl.DataFrame({"listing": [1, 1, 2], "path": [rear, corner, interior]})
    )
    assert by_photo[:, 2:].rows() == [(True, corner), (True, corner), (False, None)]


def test_a_table_may_have_thumbnails_and_no_other_photos(tmp_path):
    (put(tmp_path, "a.jpg") / "t.csv").write_text("title,thumb\nA car,a.jpg\n")
    assert Workspace(tmp_path / "w").thumbnails(tmp_path / "t.csv").rows() == [("A car", "a.jpg", False, None)]

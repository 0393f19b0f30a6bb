import polars as pl
import pytest

from curbside import Settings, Workspace
from curbside.models.saved_model import load_model


@pytest.mark.parametrize(
    ("classes", "label", "mirrored"),
    [
        (["left side", "right side", "front"], "side", [1, 0, 2]),
        (["Audi left", "Audi Right", "BMW left", "BMW"], "kind", [1, 0, -1, 3]),
        (["FrontLeft", "front_right", "rearleft"], "folder", [1, 0, -1]),
        (["vorne links", "vorne rechts"], "ansicht", [1, 0]),
        (["driver side", "passenger side", "LHD", "RHD"], "kind", [-1] * 4),
        (["FL", "FR", "Audi L", "Audi R", "Golf R"], "kind", [-1, -1, -1, -1, 4]),
        (["0", "45", "90", "rear"], "view_angle", [-1, -1, -1, 3]),
        (["SideL", "SideR", "N/S", "O/S", "bright red"], "folder", [-1, -1, -1, -1, 4]),
        (["0", "45", "270"], "folder", [-1] * 3),
        (["clear", "blocked"], "lane_purpose", [0, 1]),
        (["Audi", "Land Rover", "07"], "brand", [0, 1, 2]),
    ],
)
def test_the_cars_preset_mirrors_only_where_the_mirrored_class_is_known(classes, label, mirrored):
    assert Settings.load("cars", label=label).mirror_map(classes) == mirrored


def test_a_display_name_can_name_the_side():
    settings = Settings.load("roads", names={"1": "bend to the left", "2": "bend to the right", "3": "level"})
    assert settings.mirror_map(["1", "2", "3"]) == [-1, -1, 2]


def test_sides_are_noticed_under_any_name(scrape, backbone, tmp_path):
    sided = scrape.filter(pl.col("view").str.contains("left|right"))
    table = sided.select(
        "path", "listing", kind=pl.col("view").str.contains("left").cast(pl.Int8), other=pl.row_index() % 2
    )
    options = {"preset": "cars", "backbone": backbone, "tta": True, "regions": False}

    def mirrors(label):
        model = load_model(Workspace(tmp_path).run(table, label=label, **options).model)
        return any(member.order for member in model.members)

    assert not mirrors("kind") and mirrors("other")

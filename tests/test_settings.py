import runpy
from pathlib import Path

import pytest

from curbside.errors import SettingsError
from curbside.settings import DECLARATIONS, PRESETS, Settings


@pytest.mark.parametrize("preset", [path.stem for path in PRESETS.glob("*.toml")])
def test_mirroring_twice_changes_nothing(preset):
    classes = [*map(str, range(43)), "left", "right", "front-left", "Audi"]
    mirrored = Settings.load(preset).mirror_map(classes)
    assert all(mirrored[other] == own for own, other in enumerate(mirrored) if other >= 0)


def test_mirror_maps_and_names_match_classes_as_users_spell_them():
    gtsrb = Settings.load("gtsrb")
    assert gtsrb.mirror_map(["00014", "00019", "00020", "00011", "00033"]) == [-1, 2, 1, 3, -1]
    assert gtsrb.display_names(["14", "07", "x"]) == ["Stop", "Speed limit (100km/h)", "x"]
    assert Settings.load("cars").mirror_map(["Left", "Right", "front", "rear-left"]) == [1, 0, 2, -1]
    assert Settings().mirror_map(["a", "b"]) == [-1, -1]


def test_options_beat_the_preset(tmp_path):
    (tmp_path / "mine.toml").write_text('effort = "quick"\nMin-Class-Size = 3\nwhere = "a=b"', encoding="utf-8-sig")
    settings = Settings.load(tmp_path / "mine.toml", effort="best", seed=None)
    assert (settings.effort, settings.min_class_size, settings.where) == ("best", 3, ["a=b"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("efort = 1", "no setting 'efort'"),
        ('effort = "huge"', "quick or standard"),
        ("seed = -1", "seed is from"),
        ("mirror_keeps = [1]", "text in quotes"),
        ("shares = [1, 2]", "three"),
        ("= =", "not TOML"),
    ],
)
def test_a_wrong_preset_names_the_cause(text, cause, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(SettingsError, match=cause):
        Settings.load(tmp_path / "mine.toml")


def test_choices_are_taken_in_any_case_and_names_either_way_round():
    chosen = Settings.load(effort="QUICK", mirroring="Off", label="Brand")
    assert (chosen.effort, chosen.mirroring, chosen.label) == ("quick", "off", "Brand")
    for names in ({"1": "Stop\xa0here"}, {"Stop here": "1"}):
        assert Settings(names=names).display_names(["01", "02"]) == ["Stop here", "02"]
    with pytest.raises(SettingsError, match="Did you mean 'label'"):
        Settings.load(lable="brand")


def test_the_reference_page_has_every_setting_as_it_is_declared():
    script = runpy.run_path(str(Path(__file__).parents[1] / "scripts/write_settings_reference.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert script["with_current_tables"](page) == page, "run scripts/write_settings_reference.py"
    assert all(f"| `{name}` |" in page for name in DECLARATIONS)

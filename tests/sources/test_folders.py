import os

import pytest

from curbside.errors import SettingsError, SourceError

from pictures import column, listed, put


def test_hidden_and_system_files_are_skipped_and_never_classes(tmp_path):
    put(tmp_path, "a/1.jpg", "b/1.JPG", ".ipynb_checkpoints/1.jpg", "__MACOSX/a/1.jpg", "a/._1.jpg", "@eaDir/1.jpg")
    (tmp_path / "a/notes.docx").touch()
    files = listed(tmp_path).files
    assert column(files.filter(status="used"), "class_folder", tmp_path) == {"a/1.jpg": "a", "b/1.JPG": "b"}
    assert files.filter(status="skipped")["reason"].sort().to_list() == ["hidden or system file"] * 4 + [
        "not a picture file"
    ]


@pytest.mark.parametrize(
    ("names", "classes", "splits"),
    [
        (["train/a/1", "Valid/b/1", "test/a/2"], ["a", "b", "a"], ["train", "validation", "test"]),
        (["a/train/1", "b/test/1"], ["a", "b"], ["train", "test"]),
        (["train/a/1", "train/b/1", "test/1"], ["a", "b", None], ["train", "train", "test"]),
        (["car/1", "train/1", "bus/1"], ["car", "train", "bus"], [None] * 3),
        (["all/images/07/1", "all/images/08/x/1"], ["07", "08"], [None] * 2),
        (["a/1", "b/1", "loose"], ["a", "b", None], [None] * 3),
        (["31415926/front/1", "27182818/rear/1"], ["front", "rear"], [None] * 2),
        (["Audi/1", "Audi/2"], ["Audi", "Audi"], [None] * 2),
    ],
)
def test_layouts(names, classes, splits, tmp_path):
    files = listed(put(tmp_path, *(f"{name}.png" for name in names))).files
    for field, expected in (("class_folder", classes), ("given_split", splits)):
        assert [column(files, field, tmp_path)[f"{name}.png"] for name in names] == expected


def test_links_are_followed_once(tmp_path):
    put(tmp_path, "photos/a/1.png", "elsewhere/1.png")
    (tmp_path / "photos/a/loop").symlink_to(tmp_path / "photos")
    (tmp_path / "photos/b").symlink_to(tmp_path / "elsewhere")
    assert listed(tmp_path / "photos").files.filter(status="used")["class_folder"].to_list() == ["a", "b"]


def test_a_name_that_is_not_text_fails_alone(tmp_path):
    put(tmp_path, "Жигули 2107/фото 1.png", os.fsdecode(b"\xff.png"))
    assert listed(tmp_path).files["status"].sort().to_list() == ["failed", "used"]


def test_a_pattern_gives_fields(tmp_path):
    put(tmp_path, "Audi/ab_12_1.jpg", "BMW/x_2.JPG")
    for pattern in ("{brand}/{listing}_*.jpg", "{brand}/{listing}_*"):
        files = listed(tmp_path, pattern=pattern).files
        assert files.select("field:brand", "field:listing").rows() == [("Audi", "ab_12"), ("BMW", "x")]
    with pytest.raises(SettingsError, match="no photo"):
        listed(tmp_path, pattern="{listing}+*.jpg")


def test_a_missing_or_empty_source_is_named(tmp_path):
    with pytest.raises(SourceError, match="holds no photos"):
        listed(tmp_path)
    with pytest.raises(SourceError, match="nowhere doesn't exist"):
        listed(tmp_path / "nowhere")

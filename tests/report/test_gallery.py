"""Tests the triage gallery."""

import base64
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import ExifTags, Image

from curbside import Workspace
from curbside.images import decode
from curbside.listings.verdicts import NO_VERDICTS
from curbside.pipelines import triage
from curbside.report import gallery

from layout import assert_fits_phones, open_offline
from pictures import picture, put


def file_names(count):
    return [f"{number}.png" for number in range(count)]


def embedded_jpegs(page):
    return list(map(base64.b64decode, re.findall(r'src="data:image/jpeg;base64,([^"]+)"', page.read_text())))


def photos_shown(folder):
    return {
        path for page in folder.glob("section-*") for path in re.findall(r'<a [^>]*title="(.*?)"', page.read_text())
    }


@pytest.fixture
def decoded(monkeypatch):
    """Return a list that gains an entry for each photo that is decoded."""
    calls, original = [], decode._decode
    monkeypatch.setattr(decode, "_decode", lambda *arguments: calls.append(1) or original(*arguments))
    return calls


def test_a_copy_of_the_gallery_shows_every_photo_and_its_box_and_names_stay_text(browser, tmp_path):
    photos = put(tmp_path / "photos #1", "\"><b id=x>'.jpg", "b.ppm", "50% ?.png", "c.webp", "long" * 30 + ".tif")
    (photos / "broken.jpg").write_text("broken")
    (tmp_path / "yolo").mkdir()
    (tmp_path / "yolo/b.txt").write_text("0 0.5 0.5 0.5 0.5")
    written = Workspace(tmp_path / "w").triage(photos, boxes=tmp_path / "yolo").gallery
    sent = shutil.copytree(written.parent, tmp_path / "sent")
    shutil.rmtree(photos)
    shutil.rmtree(tmp_path / "w")
    assert len(photos_shown(sent)) == 5
    for file in sent.glob("*.html"):
        page = open_offline(browser, file)
        assert page.locator("figure img").count() == page.locator("figure").count() > 0
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        assert all(term in page.inner_text("main") for term in ("Green box", "% usable", "blurred", "--corrections"))
        assert_fits_phones(page, file.stem)
    page = open_offline(browser, sent / written.name)
    assert page.locator("#x").count() == 0 and "<b id=x>" in page.inner_text("main")
    assert "broken.jpg" in page.inner_text("#failed")
    boxed = page.locator("figure", has_text="b.ppm").first
    assert abs(boxed.locator("i").bounding_box()["width"] - boxed.locator("img").bounding_box()["width"] / 2) < 2
    page.click("text=see all")
    assert "Not usable" in page.inner_text("h1") and page.title().startswith("Not usable")


def test_thumbnails_are_small_upright_and_without_metadata(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "private"
    picture(0, (2400, 1600)).save(tmp_path / "a.jpg", exif=exif, comment="private", xmp=b"private")
    jpeg = embedded_jpegs(Workspace(tmp_path / "w").triage(tmp_path / "a.jpg").gallery)[0]
    thumbnail = Image.open(io.BytesIO(jpeg))
    assert thumbnail.size == (200, 300) and b"private" not in jpeg and not thumbnail.getexif()
    upright = picture(0, (300, 200)).transpose(Image.Transpose.ROTATE_270)
    assert np.abs(np.asarray(thumbnail, float) - np.asarray(upright)).mean() < 5


def test_duplicates_are_marked_and_shown_together(browser, tmp_path):
    photos = put(tmp_path / "photos", "a.png", "b.png")
    Image.open(photos / "a.png").save(photos / "c.jpg", quality=90)
    page = open_offline(browser, Workspace(tmp_path / "w").triage(photos).gallery)
    marks = page.locator("section", has=page.locator("h2", has_text="Duplicates")).locator(".duplicate")
    assert marks.all_inner_texts() == ["Has 1 duplicate", "Duplicate of photos/a.png"]
    assert page.locator("figure", has_text="b.png").locator(".duplicate").count() == 0


@pytest.mark.skipif(os.name == "nt", reason="pastes the commands into a POSIX shell")
def test_the_commands_for_a_correction_work_as_pasted_in_any_folder(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(put(tmp_path / "my project", "photos/a.png", "photos/b.png"))
    workspace = Workspace("it's mine")
    triaged = workspace.triage("photos")
    assert triaged.table["usable"].to_list() == ["no", "no"]
    pl.read_csv(triaged.csv, infer_schema=False).with_columns(usable=pl.Series(["yes", "no"])).write_csv(triaged.csv)
    commands = open_offline(browser, triaged.gallery).locator("#correct pre").first.inner_text()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(commands, shell=True, check=True, cwd=tmp_path, env=os.environ | {"PATH": path})
    assert pl.read_csv(workspace.root / "reports/triage-2/triage.csv")["usable"][0] == "yes"


@pytest.mark.parametrize("added_first", [False, True])
def test_triage_decodes_each_photo_once_and_a_second_run_none(added_first, decoded, tmp_path):
    photos, workspace = put(tmp_path / "photos", *file_names(12)), Workspace(tmp_path / "w")
    if added_first:
        workspace.add(photos)
        decoded.clear()
    first, second = workspace.triage(photos), workspace.triage(photos)
    assert len(decoded) == 12 and embedded_jpegs(first.gallery) == embedded_jpegs(second.gallery) != []
    assert first.table.equals(Workspace(tmp_path / "other").triage(photos).table)


def test_damaged_cached_thumbnails_are_made_again(tmp_path):
    photos, workspace = put(tmp_path / "photos", *file_names(3)), Workspace(tmp_path / "w")
    before = embedded_jpegs(workspace.triage(photos).gallery)
    shards = list(workspace.root.glob("cache/thumbnails-*/*"))
    for size, shard in zip((0, 10, 500), shards, strict=True):
        shard.write_bytes(shard.read_bytes()[:size])
    assert embedded_jpegs(workspace.triage(photos).gallery) == before


@pytest.mark.parametrize("photo_count", [12, 40])
def test_only_a_huge_gallery_is_cut_and_it_says_so(photo_count, decoded, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "MAX_SHOWN", 12)
    monkeypatch.setattr(gallery, "_PHOTOS_PER_PAGE", 5)
    monkeypatch.setattr(triage, "_MAX_PHOTOS_WITH_THUMBNAILS", 30)
    triaged = Workspace(tmp_path / "w").triage(put(tmp_path / "photos", *file_names(photo_count)))
    shown, is_huge = photos_shown(triaged.gallery.parent), photo_count > 12
    assert ("doesn't show every photo" in triaged.gallery.read_text()) == is_huge
    assert len(triaged.table) == photo_count and (0 < len(shown) <= 12 if is_huge else len(shown) == 12)
    assert len(decoded) == photo_count + is_huge * len(shown)
    assert triaged.table.sort("usable_confidence")["path"][0] in shown


def test_a_cut_section_shows_the_least_certain_photos_and_a_sample_and_few_copies_of_each(monkeypatch):
    monkeypatch.setattr(gallery, "MAX_SHOWN", 40)
    number = pl.int_range(1000)
    is_copy = number < 100
    known = pl.select(
        path=number.cast(pl.String),
        usable=True,
        usable_probability=0.5 + number / 2000,
        duplicate_id=pl.when(is_copy).then(number // 50).otherwise(number),
        copies=is_copy * 49,
    )
    usable, duplicates = gallery.gallery_sections(pl.concat([NO_VERDICTS, known.lazy()], how="diagonal_relaxed"))
    shown, first_copies = usable.shown["path"].cast(int).to_list(), [0, 1, 2, 50, 51, 52]
    assert (usable.total, len(shown), duplicates.total) == (1000, 20, 100)
    assert shown[:10] == [*first_copies, 100, 101, 102, 103] and shown == sorted(shown) and shown[-1] > 700
    assert duplicates.shown["path"].cast(int).to_list() == first_copies


def test_a_table_too_long_for_a_spreadsheet_is_corrected_in_a_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "_MAX_SPREADSHEET_ROWS", 1)
    page = Workspace(tmp_path / "w").triage(put(tmp_path / "photos", *file_names(2))).gallery.read_text()
    assert "more rows than a spreadsheet" in page and re.search(r"--corrections \S*corrections.csv", page)

"""Tests the report of a run."""

import os
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from curbside import Workspace

from layout import assert_fits_phones, open_offline
from pictures import picture, put, rows_of

MARKUP = "=<img src=x onerror=alert(1)>{{7*7}}"


@pytest.mark.parametrize("classes", [2, 15, 43, 196])
def test_the_page_is_whole_offline_fits_a_phone_and_shows_names_as_text(classes, browser, backbone, tmp_path):
    names = [MARKUP, *(f"Make {n:03} Sprinter_Extended_High_Roof_Cargo_Van 2012" for n in range(1, classes))]
    noise = np.random.default_rng(0)
    images = [
        np.asarray(picture(target)) // 2 + np.asarray(picture(int(noise.integers(1e9)))) // 2
        for target in range(classes)
        for _ in range(5)
    ]
    result = Workspace(tmp_path).run((images, np.repeat(names, 5)), backbone=backbone, method="backbone", group="none")
    page = open_offline(browser, result.report)
    assert page.locator("#classes tr").count() == classes + 1 and MARKUP in page.inner_text("#classes")
    assert page.locator("#samples figure").first.locator(".probability").count() == min(classes, 5)
    assert f"{result.scores.accuracy.value:.2%}" in page.inner_text(".tiles")
    assert "'" + MARKUP in {row["label"] for row in rows_of(result.report.with_name("split.csv"))}
    assert result.report.stat().st_size < 2**20
    if folder := os.environ.get("CURBSIDE_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"report-{classes}.png", full_page=True)
    assert_fits_phones(page, f"report-{classes}")
    assert page.locator(".matrix:visible").count() == 1
    rows = page.locator(".matrix-rows li:visible").all_inner_texts()
    assert [row.split(": ")[0] for row in rows] == sorted(names)
    matched = sum(int(match[1]) for row in rows if (match := re.search(r": (\d+) of", row)))
    assert matched == round(result.scores.accuracy.value * result.scores.accuracy.n)


def test_an_evaluation_of_small_webp_photos_shows_them_and_fits_a_phone(trained, browser, tmp_path):
    photos = put(tmp_path, *(f"Stop/{number}.webp" for number in range(4)))
    table = pl.DataFrame({"path": list(map(str, photos.rglob("*.webp"))), "label": "Stop"})
    page = open_offline(browser, trained[0].evaluate("signs", table).report)
    assert page.locator("#samples img").count() == 4
    assert_fits_phones(page, "evaluation")


def test_the_navigation_links_lead_to_the_sections_in_order(trained, browser):
    page = open_offline(browser, trained[1].report)
    links = [link.get_attribute("href") for link in page.locator("nav a").all()]
    assert links == [f"#{section.get_attribute('id')}" for section in page.locator("section[id]").all()]
    assert links[0] == "#findings" and "#confidence" in links


def test_display_names_are_shown(trained):
    assert "Halt!" in trained[1].report.read_text()

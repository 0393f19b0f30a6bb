import os
from pathlib import Path

import numpy as np
import pytest

from curbside import Workspace

from pictures import picture, rows_of

MARKUP = "=<img src=x onerror=alert(1)>{{7*7}}"


@pytest.mark.parametrize("classes", [2, 200])
def test_the_page_is_whole_offline_and_shows_names_as_text(classes, browser, backbone, tmp_path):
    names = [MARKUP, *(f"Make {n} model" for n in range(1, classes))]
    noise = np.random.default_rng(0)
    images = [
        np.asarray(picture(c)) // 2 + np.asarray(picture(int(noise.integers(1e9)))) // 2
        for c in range(classes)
        for _ in range(5)
    ]
    result = Workspace(tmp_path).run((images, np.repeat(names, 5)), backbone=backbone, method="backbone", group="none")
    page, requests = browser.new_page(viewport={"width": 1200, "height": 900}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(result.report.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [result.report.as_uri()]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 1200
    assert page.locator("#classes tr").count() == classes + 1 and MARKUP in page.inner_text("#classes")
    assert page.locator("#samples figure").first.locator(".guess").count() == min(classes, 5)
    assert f"{result.scores.accuracy.value:.2%}" in page.inner_text(".tiles")
    assert "'" + MARKUP in {row["label"] for row in rows_of(result.report.with_name("split.csv"))}
    assert result.report.stat().st_size < 2**20
    if folder := os.environ.get("CURBSIDE_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"report-{classes}.png", full_page=True)


def test_display_names_are_shown(trained):
    assert "Halt!" in trained[1].report.read_text()

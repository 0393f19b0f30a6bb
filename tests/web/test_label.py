import os
import re
from contextlib import contextmanager

import polars as pl
import pytest
from playwright.sync_api import expect

from curbside import Workspace

from pictures import tinted

expect.set_options(timeout=60_000)
MARKUP = "<img src=x onerror=document.title='run'>"


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "w")


@pytest.fixture
def opened(workspace, browser, backbone, request):
    @contextmanager
    def open_app(task, **options):
        with workspace.label(task, port=0, backbone=backbone, **options) as server, browser.new_page() as page:
            errors, requests = [], []
            page.on("pageerror", lambda error: errors.append(error))
            page.on("request", lambda sent: requests.append(sent.url))
            page.goto(server.url)
            yield page
            if folder := os.environ.get("CURBSIDE_SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{request.node.name}.png")
            assert not errors and page.title() != "run" and all(url.startswith(server.origin) for url in requests)

    return open_app


def press(page, *keys):
    """Answer the photo on screen, and wait for the next."""
    photo = page.locator(".single").get_attribute("data-photo")
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator(".single")).not_to_have_attribute("data-photo", photo)
    return photo


def given(workspace, task):
    return sorted(workspace.export_labels(task).filter(label_source="person")["label"])


def test_views_by_key_and_mouse_with_skip_undo_and_a_box(workspace, opened, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=5))
    with opened("view") as page:
        for key in ("q", "Numpad3", "4", "ArrowRight"):
            press(page, key)
        mistaken = press(page, "w")
        press(page, "Control+z")
        expect(page.locator(".single")).to_have_attribute("data-photo", mistaken)
        frame = page.locator(".frame").bounding_box()
        page.mouse.move(frame["x"] + frame["width"] / 2, frame["y"] + frame["height"] / 2)
        page.mouse.down()
        page.mouse.move(frame["x"] + frame["width"] * 0.75, frame["y"] + frame["height"] * 0.75)
        page.mouse.up()
        expect(page.locator("#saved")).to_have_text("Saved: the box")
        page.get_by_role("button", name=re.compile("^left")).click()
        expect(page.locator("#labelled")).to_contain_text("4 of 15")
    assert given(workspace, "view") == ["front-left", "left", "rear-right", "unusable"]
    assert workspace.triage().table.filter(view="left", usable="yes", x1=48, y1=32, x2=72, y2=48).height == 1


def test_from_an_empty_workspace_to_a_finished_task(workspace, opened, tmp_path):
    with opened("colour") as page:
        expect(page.get_by_text("No photos yet")).to_be_visible()
        workspace.add(tinted(tmp_path / MARKUP, each=1))
        page.get_by_label("New classes").fill(f"{MARKUP}\nred\nrouge")
        page.get_by_role("button", name="Add classes").click()
        page.get_by_role("link", name="Go on to label").click()
        expect(page.locator(".viewer p")).to_contain_text(MARKUP)
        press(page, "1")
        press(page, "2")
        page.keyboard.press("3")
        expect(page.get_by_text("Nothing left to ask")).to_be_visible()
        page.get_by_role("link", name="Classes").click()
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_label("Name of rouge").fill("Red")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Name of rouge")).to_have_count(0)
    assert given(workspace, "colour") == [MARKUP, "red", "red"]


def test_one_of_200_classes_is_found_by_typing(workspace, opened, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=2))
    with opened("model", classes=[*map(str, range(199)), "Škoda Octavia"]) as page:
        press(page, *"skod", "Enter")
        press(page, *"14", "Enter")
        page.keyboard.type("1")
    assert given(workspace, "model") == ["14", "Škoda Octavia"]


def test_grid_review_browse_and_apply(workspace, opened, tmp_path):
    table = tinted(tmp_path / "photos", each=50)
    workspace.add(table)
    workspace.import_labels("colour", table[:60].with_columns(colour=pl.Series(["blue", *table["truth"][1:60]])))
    with opened("colour") as page:
        expect(page.locator("#accuracy")).to_contain_text("%")
        expect(page.locator(".notice")).to_have_count(0)
        page.get_by_role("link", name="Review").click()
        expect(page.locator("figure .switch").first).to_contain_text("Change to red")
        page.locator("figure .switch").first.click()
        expect(page.locator("#saved")).to_have_text("Saved: red")

        page.get_by_role("link", name="Grid").click()
        page.locator("#grid-screen .face").first.click()
        shown = page.locator("figure").count()
        page.keyboard.press("Enter")
        expect(page.locator("#saved")).to_contain_text(f"Saved: {shown - 1} photos")
        assert len(given(workspace, "colour")) == shown

        page.get_by_role("link", name="Browse").click()
        page.get_by_label("Any field").select_option("truth")
        page.get_by_label("Value").fill("GREEN")
        page.keyboard.press("Enter")
        expect(page.locator("#total")).to_have_text("50 photos")
        page.get_by_label("Search").fill("red")
        page.keyboard.press("Enter")
        expect(page.locator("#total")).to_have_text("The best 50 photos")
        page.get_by_role("button", name="Similar").nth(3).click()
        expect(page.get_by_role("button", name=re.compile("^Like"))).to_be_visible()

        page.get_by_role("link", name="Apply").click()
        page.get_by_role("button", name="Apply").click()
        expect(page.locator("#outcome")).to_contain_text("Model-labelled")
    assert workspace.export_labels("colour", with_model=True).filter(label_source="model").height > 30


def test_a_label_that_cannot_be_saved_says_so_and_stays_on_screen(workspace, opened, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=1))
    with opened("view") as page:
        photo = page.locator(".single").get_attribute("data-photo")
        page.route("**/api/answer*", lambda route: route.abort())
        page.keyboard.press("q")
        expect(page.locator("#problem")).to_contain_text("isn't answering")
        assert page.locator(".single").get_attribute("data-photo") == photo

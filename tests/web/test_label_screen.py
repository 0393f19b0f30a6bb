import re

from playwright.sync_api import expect

from labelling_page import answer_with_keys, current_photo, expect_status, person_labels
from pictures import tinted

MARKUP = "<img src=x onerror=document.title='run'>"


def test_views_by_key_and_mouse_with_skip_undo_and_a_box(workspace, open_app, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=5))
    with open_app("view") as page:
        for key in ("q", "Numpad3", "4", "ArrowRight"):
            answer_with_keys(page, key)
        mistaken = answer_with_keys(page, "w")
        answer_with_keys(page, "Control+z")
        expect(page.locator(".photo-editor")).to_have_attribute("data-photo", mistaken)
        frame = page.locator(".photo-frame").bounding_box()
        page.mouse.move(frame["x"] + frame["width"] / 2, frame["y"] + frame["height"] / 2)
        page.mouse.down()
        page.mouse.move(frame["x"] + frame["width"] * 0.75, frame["y"] + frame["height"] * 0.75)
        page.mouse.up()
        expect(page.locator("#status")).to_have_text("Saved: the box")
        page.get_by_role("button", name=re.compile("^left")).click()
        expect(page.locator("#labelled")).to_contain_text("4 of 15")
    assert person_labels(workspace, "view") == ["front-left", "left", "rear-right", "unusable"]
    assert workspace.triage().table.filter(view="left", usable="yes", x1=48, y1=32, x2=72, y2=48).height == 1


def test_from_an_empty_workspace_to_a_finished_task(workspace, open_app, tmp_path):
    with open_app("colour") as page:
        expect(page.get_by_text("No photos yet")).to_be_visible()
        workspace.add(tinted(tmp_path / MARKUP, each=1))
        page.get_by_label("New classes").fill(f"{MARKUP}\nred\nrouge")
        page.get_by_role("button", name="Add classes").click()
        page.get_by_role("link", name="Start labelling").click()
        expect(page.locator(".viewer p")).to_contain_text(MARKUP)
        answer_with_keys(page, "1")
        answer_with_keys(page, "2")
        page.keyboard.press("3")
        expect(page.get_by_text("Nothing left to ask")).to_be_visible()
        page.get_by_role("link", name="Classes").click()
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_label("Name of rouge").fill("Red")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Name of rouge")).to_have_count(0)
    assert person_labels(workspace, "colour") == [MARKUP, "red", "red"]


def test_one_of_200_classes_is_found_by_typing(workspace, open_app, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=2))
    with open_app(
        "model", classes=[*map(str, range(197)), "Ford F-150", "Škoda Octavia", "Toyota Camry Sedan 2012"]
    ) as page:
        answer_with_keys(page, *"skod", "Enter")
        answer_with_keys(page, *"14", "Enter")
        answer_with_keys(page, *"2012 camry", "Enter")
        answer_with_keys(page, *"f150", "Enter")
        page.keyboard.type("1")
    assert person_labels(workspace, "model") == ["14", "Ford F-150", "Toyota Camry Sedan 2012", "Škoda Octavia"]


def test_a_label_that_cannot_be_saved_says_so_and_stays_on_screen(workspace, open_app, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=1))
    with open_app("view") as page:
        photo = current_photo(page)
        page.route("**/api/answer*", lambda route: route.abort())
        page.keyboard.press("q")
        expect(page.locator("#error")).to_contain_text("isn't answering")
        assert current_photo(page) == photo


def test_a_box_that_is_being_dragged_stays_with_its_photo(workspace, open_app, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=2))
    with open_app("view") as page:
        frame = page.locator(".photo-frame").bounding_box()
        page.mouse.move(frame["x"] + frame["width"] / 2, frame["y"] + frame["height"] / 2)
        page.mouse.down()
        page.mouse.move(frame["x"] + frame["width"] * 0.75, frame["y"] + frame["height"] * 0.75)
        photo = answer_with_keys(page, "a")
        page.mouse.move(frame["x"] + 20, frame["y"] + 20)
        page.mouse.up()
        answer_with_keys(page, "d")
    boxes = workspace._store.catalog.history(task="car:box")
    assert boxes.select("content", "value").rows() == [(photo, "0.5000 0.5000 0.7500 0.7500")]


def test_key_hints_and_undo_follow_the_keyboard_layout(workspace, open_app, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=1))
    with open_app("view") as page:
        page.add_init_script("navigator.keyboard.getLayoutMap = async () => new Map([['KeyW', 'z']])")
        page.reload()
        expect(page.get_by_role("button", name="front Z")).to_be_visible()
        page.dispatch_event("body", "keydown", {"code": "KeyQ", "key": "a"})
        expect_status(page, "Saved: front-left")
        expect(page.get_by_role("button", name="front-left A")).to_be_visible()
        page.dispatch_event("body", "keydown", {"code": "KeyW", "key": "z", "ctrlKey": True})
        expect_status(page, "Undone")

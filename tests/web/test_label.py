import codecs
import os
import re
from contextlib import contextmanager
from types import SimpleNamespace

import polars as pl
import pytest
from playwright.sync_api import expect

from curbside import Workspace
from curbside.labelling import work_queue
from curbside.labelling.corpus import Corpus

from pictures import tinted

expect.set_options(timeout=60_000)
MARKUP = "<img src=x onerror=document.title='run'>"


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "w")


@pytest.fixture
def opened(workspace, browser, backbone, request, monkeypatch):
    # At their usual low priority, the app's workers would get no time on a busy machine.
    monkeypatch.setattr(os, "setpriority", lambda *_: None, raising=False)

    @contextmanager
    def open_app(task, **options):
        with workspace.label(task, port=0, backbone=backbone, **options) as server, browser.new_context() as tabs:
            errors, requests, page = [], [], tabs.new_page()
            tabs.on("weberror", lambda thrown: errors.append(thrown.error))
            tabs.on("request", lambda sent: requests.append(sent.url))
            page.server = server
            # Chromium can miss a request made just after interception is turned on, so it is on from the start.
            page.route("**/never", lambda route: route.abort())
            page.goto(server.url)
            yield page
            if folder := os.environ.get("CURBSIDE_SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{request.node.name}.png")
            assert not errors and page.title() != "run" and all(url.startswith(server.origin) for url in requests)

    return open_app


@pytest.fixture
def taught(workspace, opened, tmp_path):
    """The app on 60 photos, of which 30 have imported labels, once its model has looked at them all."""
    table = tinted(tmp_path / "photos", each=20)
    workspace.add(table)
    workspace.import_labels("colour", table[:30].rename({"truth": "colour"}))
    with opened("colour") as page:
        expect(page.locator("#labelled")).to_contain_text("30 of 60")
        wait_for_head(page, "apply?above=0", photos=30, unseen=0)
        yield page


def press(page, *keys):
    """Answer the photo on screen, and wait for the next."""
    photo = page.locator(".single").get_attribute("data-photo")
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator(".single")).not_to_have_attribute("data-photo", photo)
    return photo


def wait_for_head(page, query, **wanted):
    """Wait until the head has been refitted so far that the query gives these values."""
    for _ in range(600):
        if wanted.items() <= (found := page.request.get(f"{page.server.origin}/api/{query}").json()).items():
            return
        page.wait_for_timeout(100)
    pytest.fail(f"{query} still gives {found}")


def on_screen(page):
    return page.locator(".single").get_attribute("data-photo")


def tiles_of(page, selector=".tiles figure"):
    page.locator(".tiles figure").first.wait_for()
    return page.locator(selector).evaluate_all("figures => figures.map((figure) => figure.dataset.photo)")


def go_to(page, screen):
    page.locator("nav").get_by_role("link", name=screen).click()
    page.locator(f"#{screen.lower()}-screen").wait_for()


def expect_saved(page, text):
    expect(page.locator("#saved")).to_contain_text(text)


def questions_asked(page):
    """The texts of the page's confirmation dialogs from now on, each of which is declined."""
    questions = []
    page.on("dialog", lambda dialog: questions.append(dialog.message) or dialog.dismiss())
    return questions


def second_click(page):
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def label_elsewhere(page, photo, label):
    """Answer as another tab would."""
    url = page.server.origin + "/api"
    versions = page.request.get(f"{url}/matches").json()
    answer = {"photos": [photo], "label": label, "screen": "browse", "versions": versions, "tab": "other"}
    assert page.request.post(f"{url}/answer", data=answer).ok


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
    with opened(
        "model", classes=[*map(str, range(197)), "Ford F-150", "Škoda Octavia", "Toyota Camry Sedan 2012"]
    ) as page:
        press(page, *"skod", "Enter")
        press(page, *"14", "Enter")
        press(page, *"2012 camry", "Enter")
        press(page, *"f150", "Enter")
        page.keyboard.type("1")
    assert given(workspace, "model") == ["14", "Ford F-150", "Toyota Camry Sedan 2012", "Škoda Octavia"]


def test_grid_review_browse_and_apply(workspace, opened, tmp_path):
    table = tinted(tmp_path / "photos", each=50)
    workspace.add(table)
    workspace.import_labels("colour", table[:60].with_columns(colour=pl.Series(["blue", *table["truth"][1:60]])))
    with opened("colour") as page:
        expect(page.locator("#accuracy")).to_contain_text("%")
        wait_for_head(page, "apply?above=0", photos=90, unseen=0)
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
        page.get_by_role("button", name="Apply", exact=True).click()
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


def test_a_reload_keeps_the_photo_and_a_duplicated_tab_gets_another(workspace, opened, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=6))
    with opened("view") as page:
        press(page, "q")
        photo = on_screen(page)
        page.reload()
        assert on_screen(page) == photo
        with page.expect_popup() as popup:  # Like a duplicated tab, it starts with a copy of the session storage.
            page.evaluate("window.open(location.href)")
        assert on_screen(popup.value) != photo
        page.keyboard.press("Control+z")
        expect_saved(page, "Undone: labelled 1 photo as “front-left”")


def test_an_idle_tab_keeps_its_photos(workspace, opened, tmp_path, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(work_queue, "time", clock)
    workspace.add(tinted(tmp_path / "photos", each=4))
    with opened("view") as page:
        photo, clock.monotonic = on_screen(page), lambda: 3600
        for _ in range(2):  # The first renewal may have begun before the hour passed.
            page.wait_for_event("response", lambda response: "/api/hold" in response.url)
        (other := page.context.new_page()).goto(page.url)
        assert on_screen(other) != photo == on_screen(page)


def test_after_a_restart_tabs_get_different_photos_and_undo_still_works(workspace, opened, backbone, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=4))
    with opened("view") as page:
        answered = press(page, "w")
        photo, port = on_screen(page), int(page.server.origin.rsplit(":", 1)[1])
        page.route("**/api/hold*", lambda route: route.abort())  # so that the other tab is the first to ask
        page.server.close()
        page.keyboard.press("Control+z")
        expect(page.locator("#problem")).to_contain_text(f"curbside label view --port {port} -w {workspace.root}")
        with workspace.label("view", port=port, backbone=backbone) as server:
            taken = {"tab": "other", "held": [], "resumed": [photo], "number": 1}
            assert page.request.post(f"{server.origin}/api/next", data=taken).json()["photos"][0]["id"] == photo
            page.unroute("**/api/hold*")
            expect(page.locator(".single")).not_to_have_attribute("data-photo", photo)
            page.keyboard.press("Control+z")
            expect(page.locator(".single")).to_have_attribute("data-photo", answered)
    assert given(workspace, "view") == []


def test_every_screen_refuses_an_answer_to_a_label_that_has_changed(workspace, taught):
    page = taught
    page.route("**/api/hold*", lambda route: route.fulfill(json={"lost": []}))  # as in a tab that has been asleep
    page.wait_for_event("response", lambda response: "/api/hold" in response.url)

    def expect_refusal(photo, label, give_answer):
        label_elsewhere(page, photo, label)
        give_answer()
        expect(page.locator("#problem")).to_contain_text(f"Not saved: a photo has been labelled “{label}” elsewhere")

    expect_refusal(photo := on_screen(page), "red", lambda: page.keyboard.press("2"))
    assert on_screen(page) != photo
    go_to(page, "Grid")
    expect_refusal(photo := tiles_of(page)[0], "green", lambda: page.keyboard.press("Enter"))
    expect(page.locator(f'figure[data-photo="{photo}"]')).to_have_count(0)
    go_to(page, "Review")
    card = page.locator("figure", has_text="imported").filter(has=page.locator(".keep", has_text="red")).first
    card = page.locator(f'figure[data-photo="{card.get_attribute("data-photo")}"]')
    expect_refusal(card.get_attribute("data-photo"), "blue", card.locator(".keep").click)
    expect(card.locator(".keep")).to_contain_text("Keep blue")
    go_to(page, "Browse")
    page.get_by_label("Any source").select_option("none")
    expect(page.locator("#total")).to_have_text("28 photos")
    page.get_by_role("button", name="Pick this page").click()
    page.get_by_label("Class", exact=True).fill("green")
    expect_refusal(tiles_of(page)[0], "red", lambda: page.keyboard.press("Enter"))
    expect(page.get_by_role("button", name="Label 27 picked")).to_be_visible()
    assert given(workspace, "colour") == ["blue", "green", "red", "red"]


# The second press is made in the page, as soon as the next grid is there, so that a slow machine can't delay it.
DOUBLE_ENTER = """async () => {
  const key = { key: "Enter", code: "Enter", bubbles: true };
  const enter = () => document.body.dispatchEvent(new KeyboardEvent("keydown", key));
  const first = document.querySelector("figure");
  enter();
  while (first.isConnected) await new Promise((done) => setTimeout(done));
  enter();
}"""


def test_a_double_click_or_a_double_enter_gives_one_answer(workspace, taught):
    page, photo = taught, on_screen(taught)
    page.locator(".choices .answer").first.click()
    expect(page.locator(".single")).not_to_have_attribute("data-photo", photo)
    second_click(page)
    go_to(page, "Grid")
    shown = tiles_of(page)
    page.evaluate(DOUBLE_ENTER)
    assert not set(tiles_of(page)) & set(shown) and len(given(workspace, "colour")) == 1 + len(shown)
    page.keyboard.press("Control+z")  # It waits for any answer under way, and would undo that one.
    expect_saved(page, "Undone")
    assert tiles_of(page) == shown and len(given(workspace, "colour")) == 1


def test_a_box_that_is_being_dragged_stays_with_its_photo(workspace, opened, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=2))
    with opened("view") as page:
        frame = page.locator(".frame").bounding_box()
        page.mouse.move(frame["x"] + frame["width"] / 2, frame["y"] + frame["height"] / 2)
        page.mouse.down()
        page.mouse.move(frame["x"] + frame["width"] * 0.75, frame["y"] + frame["height"] * 0.75)
        photo = press(page, "a")
        page.mouse.move(frame["x"] + 20, frame["y"] + 20)
        page.mouse.up()
        press(page, "d")
    boxes = workspace._store.catalog.history(task="car:box")
    assert boxes.select("content", "value").rows() == [(photo, "0.5000 0.5000 0.7500 0.7500")]


def test_review_saves_a_typed_class_only_on_enter_and_keeps_a_reason(workspace, opened, tmp_path):
    table = tinted(tmp_path / "photos", each=2)
    workspace.import_labels("view", table[1:].select("path", view=pl.lit("rear")))
    workspace.add(table)
    with opened("view") as page:
        unusable = on_screen(page)
        page.keyboard.press("4")
        expect_saved(page, "Saved: unusable")
        wait_for_head(page, "review", total=6)
        go_to(page, "Review")
        card = page.locator(f'figure[data-photo="{unusable}"]')
        card.get_by_label("Class").fill("front")
        page.get_by_role("heading", name="Labels that may be wrong").click()
        card.locator(".keep").click()
        expect(card).to_have_count(0)
        page.get_by_label("Class").first.fill("left front")
        page.keyboard.press("Enter")
        expect_saved(page, "Saved: front-left")
    assert given(workspace, "view") == ["front-left", "unusable"]
    assert workspace.triage().table.filter(path=table["path"][0])["reason"].item() == "paperwork"


def test_undo_in_the_class_field_brings_back_the_grid_as_it_was_picked(workspace, taught):
    go_to(page := taught, "Grid")
    shown = tiles_of(page)
    page.locator(".face").nth(1).click()
    page.keyboard.press("Enter")
    expect(page.locator(f'figure[data-photo="{shown[0]}"]')).to_have_count(0)
    page.get_by_label("Class", exact=True).fill("gr")
    page.keyboard.press("Control+z")
    expect_saved(page, "Undone")
    assert (tiles_of(page), tiles_of(page, ".unpicked"), given(workspace, "colour")) == (shown, [shown[1]], [])


def test_undo_goes_back_through_every_kind_of_action_and_shows_each(workspace, taught):
    page, before = taught, workspace.export_labels("colour", with_model=True)
    page.on("dialog", lambda dialog: dialog.accept())
    photo = press(page, "1")
    go_to(page, "Apply")
    page.get_by_label("Least confidence").fill("50")
    page.get_by_role("button", name="Apply", exact=True).click()
    expect(page.locator("#outcome")).to_contain_text("Model-labelled")
    page.get_by_role("button", name="Clear model labels").click()
    expect(page.locator("#outcome")).to_contain_text("Cleared")
    go_to(page, "Classes")
    page.get_by_label("Name of red").fill("green")
    page.get_by_label("Delete blue").click()
    expect(page.locator(".class-row")).to_have_count(1)
    go_to(page, "Browse")
    page.route("**/api/undo*", lambda route: route.abort() if route.request.method == "POST" else route.continue_())
    page.keyboard.press("Control+z")
    expect(page.locator("#problem")).to_contain_text("isn't answering")
    page.unroute("**/api/undo*")
    for description, screen in [
        ("deleted the class “blue”", "classes"),
        ("merged “red” into “green”", "classes"),
        ("cleared", "apply"),
        ("model-labelled", "apply"),
        ("labelled 1 photo", "label"),
    ]:
        page.locator("#undo").click()
        expect_saved(page, f"Undone: {description}")
        expect(page.locator(f"#{screen}-screen")).to_be_visible()
    assert on_screen(page) == photo and workspace.export_labels("colour", with_model=True).equals(before)


def test_undo_leaves_another_tabs_work_alone(workspace, opened, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=2))
    with opened("view") as page:
        first = press(page, "w")
        label_elsewhere(page, press(page, "x"), "left")
        page.keyboard.press("Control+z")
        expect(page.locator("#problem")).to_contain_text("later work has changed 1 photo")
        page.get_by_role("button", name="Keep it").click()
        page.keyboard.press("Control+z")
        expect(page.locator(".single")).to_have_attribute("data-photo", first)
        questions = questions_asked(page)
        page.keyboard.press("Control+z")
        expect_saved(page, "Nothing was undone")
    assert "labelled 1 photo as “left”" in questions[0] and given(workspace, "view") == ["left"]


def test_apply_waits_for_the_model(workspace, opened, tmp_path, monkeypatch):
    workspace.add(tinted(tmp_path / "photos", each=2))
    with monkeypatch.context() as paused:
        paused.setattr(Corpus, "embed_next_batch", lambda *_: False)
        with opened("truth") as page:
            go_to(page, "Apply")
            expect(page.locator("#forecast")).to_contain_text("yet to look at 6 photos")
            expect(apply := page.get_by_role("button", name="Apply", exact=True)).to_be_disabled()
            paused.undo()
            expect(apply).to_be_enabled()


def test_a_merge_is_asked_about_and_a_rename_keeps_other_typing(workspace, opened):
    with opened("body", classes=["pickup truck", "lorry", "van"]) as page:
        questions = questions_asked(page)
        go_to(page, "Classes")
        page.get_by_label("New classes").fill("coupe")
        page.get_by_label("Name of lorry").fill("Pickup  truck")
        page.get_by_label("Name of van").fill("minivan")
        page.get_by_label("Description of lorry").fill("a heavy tr")
        expect_saved(page, "Renamed to minivan")
        expect(page.get_by_label("Name of minivan")).to_be_visible()
        page.keyboard.type("uck")
        page.get_by_role("button", name="Add classes").click()
        expect(page.get_by_label("Name of coupe")).to_be_visible()
    assert len(questions) == 1 and "“lorry” into “pickup truck”" in questions[0]
    assert workspace.task("body").classes == {"pickup truck": "", "lorry": "a heavy truck", "minivan": "", "coupe": ""}


def test_browse_keeps_its_picks_and_opens_a_photo_for_correction(workspace, taught):
    go_to(page := taught, "Browse")
    page.locator(".face").nth(1).click()
    page.locator(".face").nth(4).click(modifiers=["Shift"])
    page.get_by_role("button", name="Next", exact=True).click()
    expect(page.locator("#picked-elsewhere")).to_contain_text("4 picked but not shown here")
    page.get_by_label("Any source").select_option("person")
    expect(page.locator("#total")).to_have_text("0 photos")
    page.get_by_label("Class", exact=True).fill("blue")
    page.get_by_label("Class", exact=True).blur()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Label 4 picked").click()
    expect(page.locator("#total")).to_have_text("4 photos")
    page.get_by_role("button", name="Open").first.click()
    press(page, "ArrowRight")
    page.keyboard.press("2")
    expect(page.locator(".tiles figure").nth(1)).to_contain_text("green person")
    assert given(workspace, "colour") == ["blue"] * 3 + ["green"]
    page.keyboard.press("Control+z")
    expect(page.locator(".undone-photos figure")).to_contain_text("blue person")
    page.get_by_label("Any source").select_option("")
    page.get_by_role("button", name="Pick all").click()
    expect(page.get_by_role("button", name="Label 60 picked")).to_be_visible()


def test_key_hints_and_undo_follow_the_keyboard_layout(workspace, opened, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=1))
    with opened("view") as page:
        page.add_init_script("navigator.keyboard.getLayoutMap = async () => new Map([['KeyW', 'z']])")
        page.reload()
        expect(page.get_by_role("button", name="front Z")).to_be_visible()
        page.dispatch_event("body", "keydown", {"code": "KeyQ", "key": "a"})
        expect_saved(page, "Saved: front-left")
        expect(page.get_by_role("button", name="front-left A")).to_be_visible()
        page.dispatch_event("body", "keydown", {"code": "KeyW", "key": "z", "ctrlKey": True})
        expect_saved(page, "Undone")


def test_the_csv_is_named_for_its_task_is_marked_as_utf_8_and_imports_again(workspace, opened, tmp_path):
    names = ["Шкода", "丰田", "=1+1"]
    workspace.import_labels("марка", tinted(tmp_path / "photos", each=1).select("path", label=pl.Series(names)))
    with opened("марка") as page:
        go_to(page, "Apply")
        expect(page.locator("code")).to_contain_text(f"curbside train --label 'марка' -w {workspace.root}")
        with page.expect_download() as started:
            page.get_by_role("link", name="Download a CSV").click()
        started.value.save_as(file := tmp_path / started.value.suggested_filename)
    assert file.name == "марка-labels.csv" and file.read_bytes().startswith(codecs.BOM_UTF8)
    (other := Workspace(tmp_path / "other")).import_labels("марка", file)
    assert other.export_labels("марка").equals(workspace.export_labels("марка"))


def test_the_rest_of_a_double_click_presses_no_button(workspace, taught):
    go_to(page := taught, "Browse")
    page.get_by_role("button", name="Open").first.click()
    page.locator(".choices .answer").first.hover()
    second_click(page)
    page.keyboard.press("Control+z")  # It waits for any answer under way, and would undo that one.
    expect_saved(page, "Nothing was undone")
    go_to(page, "Apply")
    page.get_by_label("Least confidence").fill("50")
    (apply := page.get_by_role("button", name="Apply", exact=True)).click()
    expect(page.locator("#outcome")).to_contain_text("Model-labelled")
    second_click(page)
    assert "Model-labelled" in page.locator("#outcome").inner_text()
    apply.click()
    expect(page.locator("#outcome")).to_have_text("No model label had to change.")
    go_to(page, "Classes")
    expect(page.get_by_text("more are model-labelled")).to_be_visible()
    red = workspace.export_labels("colour", with_model=True).filter(label="red", label_source="model").height
    questions = questions_asked(page)
    page.get_by_label("Delete red").click()
    page.locator("#undo").click()
    expect_saved(page, "Undone: model-labelled")
    assert f"10 labels and {red} model labels" in questions[0]
    assert workspace.export_labels("colour", with_model=True)["label_source"].to_list() == ["imported"] * 30


def test_a_grid_outlives_new_classes_and_tasks_and_show_others_is_undone(workspace, taught):
    go_to(page := taught, "Grid")
    first = tiles_of(page)
    page.keyboard.press("Enter")
    expect(page.locator(f'figure[data-photo="{first[0]}"]')).to_have_count(0)
    shown = tiles_of(page)
    page.locator(".face").nth(1).click()
    workspace.task("colour", classes=["pink"])
    workspace.task("body", classes=["van"])
    expect(page.get_by_label("Which photos")).to_contain_text("pink")
    expect(page.locator("#tasks")).to_contain_text("body")
    assert (tiles_of(page), tiles_of(page, ".unpicked")) == (shown, [shown[1]])
    page.get_by_role("button", name="Show others").click()
    page.keyboard.press("Control+z")
    expect_saved(page, "Undone: passed over a grid")
    assert (tiles_of(page), tiles_of(page, ".unpicked")) == (shown, [shown[1]])
    assert len(given(workspace, "colour")) == len(first)


def test_a_persons_reason_is_shown_and_is_the_one_that_enter_saves(workspace, opened, tmp_path):
    def suggest_unusable(route):
        found = route.fetch().json()
        for photo in found["photos"]:
            photo["suggestions"] = [{"label": "unusable", "confidence": 0.9}]
        route.fulfill(json=found)

    workspace.add(tinted(tmp_path / "photos", each=1))
    workspace.triage()
    with opened("view") as page:
        page.route("**/api/browse*", suggest_unusable)
        photo = press(page, "4")
        go_to(page, "Browse")
        page.locator(f'figure[data-photo="{photo}"]').get_by_role("button", name="Open").click()
        expect(page.locator("#current-label")).to_contain_text("unusable: paperwork")
        expect(page.locator(".reasons .suggested").last).to_contain_text("paperwork")
        page.keyboard.press("Enter")
        expect(page.locator(".enlarged")).to_be_hidden()
    assert workspace._store.catalog.history(task="unusable:reason")["value"].to_list() == ["paperwork"] * 2


def test_view_and_usable_share_their_queue_and_their_undo(workspace, opened, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=4))
    with opened("view") as page:
        photo = on_screen(page)
        (other := page.context.new_page()).goto(f"{page.server.origin}/?task=usable")
        assert on_screen(other) != photo
        press(page, "w")
        page.goto(other.url)
        on_screen(page)
        page.keyboard.press("Control+z")
        expect_saved(page, "Undone: labelled 1 photo as “front”")


def test_browse_asks_before_it_replaces_labels_and_finds_a_file_by_name(workspace, taught):
    go_to(page := taught, "Browse")
    questions = questions_asked(page)
    page.get_by_role("button", name="Pick all 60").click()
    expect(page.get_by_role("button", name="Label 60 picked")).to_be_visible()
    page.get_by_label("Class", exact=True).fill("red")
    page.keyboard.press("Enter")
    expect_saved(page, "Nothing was labelled")
    assert "changes 20 existing labels" in questions[0] and given(workspace, "colour") == []
    page.get_by_label("File name").fill("15838x.png")
    page.keyboard.press("Enter")
    expect(page.locator("#total")).to_have_text("1 photo")


def test_a_refused_target_is_explained_and_put_back_and_a_description_is_cleared(workspace, opened):
    workspace.task("body", classes={"van": "a box on wheels", "coupe": ""})
    with opened("body") as page:
        go_to(page, "Classes")
        (target := page.get_by_label("labels wanted")).fill("2.5")
        target.blur()
        expect(page.locator("#problem")).to_contain_text("A target is a whole number")
        expect(target).to_have_value("30")
        page.get_by_label("Pass over photos").click()
        target.fill("12")
        page.get_by_label("Description of van").fill("")
        page.keyboard.press("Enter")
        expect_saved(page, "Saved: the description")
    task = workspace.task("body")
    assert (task.target, task.usable_only, task.classes["van"]) == (12, False, "")

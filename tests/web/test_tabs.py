from types import SimpleNamespace

from playwright.sync_api import expect

from curbside.labelling import work_queue

from labelling_page import (
    answer_with_keys,
    current_photo,
    expect_status,
    go_to,
    label_elsewhere,
    person_labels,
    tile_ids,
)
from pictures import tinted


def test_a_reload_keeps_the_photo_and_a_duplicated_tab_gets_another(workspace, open_app, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=6))
    with open_app("view") as page:
        answer_with_keys(page, "q")
        photo = current_photo(page)
        page.reload()
        assert current_photo(page) == photo
        with page.expect_popup() as popup:  # Like a duplicated tab, it starts with a copy of the session storage.
            page.evaluate("window.open(location.href)")
        assert current_photo(popup.value) != photo
        page.keyboard.press("Control+z")
        expect_status(page, "Undone: labelled 1 photo as “front-left”")


def test_an_idle_tab_keeps_its_photos(workspace, open_app, tmp_path, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(work_queue, "time", clock)
    workspace.add(tinted(tmp_path / "photos", each=4))
    with open_app("view") as page:
        photo, clock.monotonic = current_photo(page), lambda: 3600
        for _ in range(2):  # The first renewal may have begun before the hour passed.
            page.wait_for_event("response", lambda response: "/api/hold" in response.url)
        (other := page.context.new_page()).goto(page.url)
        assert current_photo(other) != photo == current_photo(page)


def test_after_a_restart_tabs_get_different_photos_and_undo_still_works(workspace, open_app, backbone, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=4))
    with open_app("view") as page:
        answered = answer_with_keys(page, "w")
        photo, port = current_photo(page), int(page.server.origin.rsplit(":", 1)[1])
        page.route("**/api/hold*", lambda route: route.abort())  # The other tab is then the first to ask.
        page.server.close()
        page.keyboard.press("Control+z")
        expect(page.locator("#error")).to_contain_text(f"curbside label view --port {port} -w {workspace.root}")
        with workspace.label("view", port=port, backbone=backbone) as server:
            taken = {"tab": "other", "held": [], "resumed": [photo], "number": 1}
            assert page.request.post(f"{server.origin}/api/next", data=taken).json()["photos"][0]["id"] == photo
            page.unroute("**/api/hold*")
            expect(page.locator(".photo-editor")).not_to_have_attribute("data-photo", photo)
            page.keyboard.press("Control+z")
            expect(page.locator(".photo-editor")).to_have_attribute("data-photo", answered)
    assert person_labels(workspace, "view") == []


def test_every_screen_refuses_an_answer_to_a_label_that_has_changed(workspace, fitted_page):
    page = fitted_page
    page.route("**/api/hold*", lambda route: route.fulfill(json={"lost": []}))  # This imitates a tab that was asleep.
    page.wait_for_event("response", lambda response: "/api/hold" in response.url)

    def expect_refusal(photo, label, give_answer):
        label_elsewhere(page, photo, label)
        give_answer()
        expect(page.locator("#error")).to_contain_text(f"Not saved: a photo has been labelled “{label}” elsewhere")

    expect_refusal(photo := current_photo(page), "red", lambda: page.keyboard.press("2"))
    assert current_photo(page) != photo
    go_to(page, "Grid")
    expect_refusal(photo := tile_ids(page)[0], "green", lambda: page.keyboard.press("Enter"))
    expect(page.locator(f'figure[data-photo="{photo}"]')).to_have_count(0)
    go_to(page, "Review")
    card = page.locator("figure", has_text="imported").filter(has=page.locator(".keep", has_text="red")).first
    card = page.locator(f'figure[data-photo="{card.get_attribute("data-photo")}"]')
    expect_refusal(card.get_attribute("data-photo"), "blue", card.locator(".keep").click)
    expect(card.locator(".keep")).to_contain_text("Keep blue")
    go_to(page, "Browse")
    page.get_by_label("Any source").select_option("none")
    expect(page.locator("#total")).to_have_text("28 photos")
    page.get_by_role("button", name="Select this page").click()
    page.get_by_label("Class", exact=True).fill("green")
    expect_refusal(tile_ids(page)[0], "red", lambda: page.keyboard.press("Enter"))
    expect(page.get_by_role("button", name="Label 27 selected")).to_be_visible()
    assert person_labels(workspace, "colour") == ["blue", "green", "red", "red"]


def test_view_and_usable_share_their_queue_and_their_undo(workspace, open_app, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=4))
    with open_app("view") as page:
        photo = current_photo(page)
        (other := page.context.new_page()).goto(f"{page.server.origin}/?task=usable")
        assert current_photo(other) != photo
        answer_with_keys(page, "w")
        page.goto(other.url)
        current_photo(page)
        page.keyboard.press("Control+z")
        expect_status(page, "Undone: labelled 1 photo as “front”")

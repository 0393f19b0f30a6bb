from playwright.sync_api import expect

from curbside.models.triage_classes import VIEWS

from labelling_page import answer_with_keys, decline_dialogs, expect_status, go_to, person_labels
from pictures import tinted


def test_browse_keeps_its_selection_and_opens_a_photo_for_correction(workspace, fitted_page):
    page = fitted_page
    go_to(page, "Browse")
    page.locator(".thumbnail").nth(1).click()
    page.locator(".thumbnail").nth(4).click(modifiers=["Shift"])
    page.get_by_role("button", name="Next", exact=True).click()
    expect(page.locator("#selected-elsewhere")).to_contain_text("4 selected but not shown here")
    page.get_by_label("Any source").select_option("person")
    expect(page.locator("#total")).to_have_text("0 photos")
    page.get_by_label("Class", exact=True).fill("blue")
    page.get_by_label("Class", exact=True).blur()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Label 4 selected").click()
    expect(page.locator("#total")).to_have_text("4 photos")
    page.get_by_role("button", name="Open").first.click()
    answer_with_keys(page, "ArrowRight")
    page.keyboard.press("2")
    expect(page.locator(".tiles figure").nth(1)).to_contain_text("green person")
    assert person_labels(workspace, "colour") == ["blue"] * 3 + ["green"]
    page.keyboard.press("Control+z")
    expect(page.locator(".undone-photos figure")).to_contain_text("blue person")
    page.get_by_label("Any source").select_option("")
    page.get_by_role("button", name="Select all").click()
    expect(page.get_by_role("button", name="Label 60 selected")).to_be_visible()


def test_a_persons_reason_is_shown_and_is_the_one_that_enter_saves(workspace, open_app, tmp_path):
    def suggest_unusable(route):
        response = route.fetch().json()
        for photo in response["photos"]:
            photo["suggestions"] = [{"label": "unusable", "confidence": 0.9}]
        route.fulfill(json=response)

    workspace.add(tinted(tmp_path / "photos", each=1))
    workspace.triage()
    with open_app("view") as page:
        page.route("**/api/browse*", suggest_unusable)
        photo = answer_with_keys(page, "4")
        go_to(page, "Browse")
        page.locator(f'figure[data-photo="{photo}"]').get_by_role("button", name="Open").click()
        expect(page.locator("#current-label")).to_contain_text("unusable: paperwork")
        expect(page.locator(".reasons .suggested").last).to_contain_text("paperwork")
        page.keyboard.press("Enter")
        expect(page.locator(".detail-view")).to_be_hidden()
    assert workspace._store.catalog.history(task="unusable:reason")["value"].to_list() == ["paperwork"] * 2


def test_browse_asks_before_it_replaces_labels_and_finds_a_file_by_name(workspace, fitted_page):
    page = fitted_page
    go_to(page, "Browse")
    questions = decline_dialogs(page)
    page.get_by_role("button", name="Select all 60").click()
    expect(page.get_by_role("button", name="Label 60 selected")).to_be_visible()
    page.get_by_label("Class", exact=True).fill("red")
    page.keyboard.press("Enter")
    expect_status(page, "Nothing was labelled")
    assert "changes 20 existing labels" in questions[0] and person_labels(workspace, "colour") == []
    page.get_by_label("File name").fill("15838x.png")
    page.keyboard.press("Enter")
    expect(page.locator("#total")).to_have_text("1 photo")


def test_the_view_filter_lists_triages_views(fitted_page):
    go_to(fitted_page, "Browse")
    expect(fitted_page.get_by_label("Any view").locator("option")).to_have_text(["Any view", *VIEWS])

from playwright.sync_api import expect

from labelling_page import (
    answer_with_keys,
    current_photo,
    decline_dialogs,
    expect_status,
    go_to,
    label_elsewhere,
    person_labels,
)
from pictures import tinted


def test_undo_goes_back_through_every_kind_of_action_and_shows_each(workspace, fitted_page):
    page, before = fitted_page, workspace.export_labels("colour", with_model=True)
    page.on("dialog", lambda dialog: dialog.accept())
    photo = answer_with_keys(page, "1")
    go_to(page, "Apply")
    page.get_by_label("Minimum confidence").fill("50")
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
    expect(page.locator("#error")).to_contain_text("isn't answering")
    page.unroute("**/api/undo*")
    for description, screen in [
        ("deleted the class “blue”", "classes"),
        ("merged “red” into “green”", "classes"),
        ("cleared", "apply"),
        ("model-labelled", "apply"),
        ("labelled 1 photo", "label"),
    ]:
        page.locator("#undo").click()
        expect_status(page, f"Undone: {description}")
        expect(page.locator(f"#{screen}-screen")).to_be_visible()
    assert current_photo(page) == photo and workspace.export_labels("colour", with_model=True).equals(before)


def test_undo_leaves_another_tabs_work_alone(workspace, open_app, tmp_path):
    workspace.add(tinted(tmp_path / "photos", each=2))
    with open_app("view") as page:
        first = answer_with_keys(page, "w")
        label_elsewhere(page, answer_with_keys(page, "x"), "left")
        page.keyboard.press("Control+z")
        expect(page.locator("#error")).to_contain_text("later work has changed 1 photo")
        page.get_by_role("button", name="Keep it").click()
        page.keyboard.press("Control+z")
        expect(page.locator(".photo-editor")).to_have_attribute("data-photo", first)
        questions = decline_dialogs(page)
        page.keyboard.press("Control+z")
        expect_status(page, "Nothing was undone")
    assert "labelled 1 photo as “left”" in questions[0] and person_labels(workspace, "view") == ["left"]

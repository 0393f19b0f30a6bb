from playwright.sync_api import expect

from labelling_page import (
    current_photo,
    decline_dialogs,
    expect_status,
    finish_double_click,
    go_to,
    person_labels,
    tile_ids,
)

# The second press is made in the page, as soon as the next grid is there, so that a slow machine can't delay it.
DOUBLE_ENTER = """async () => {
  const key = { key: "Enter", code: "Enter", bubbles: true };
  const enter = () => document.body.dispatchEvent(new KeyboardEvent("keydown", key));
  const first = document.querySelector("figure");
  enter();
  while (first.isConnected) await new Promise((done) => setTimeout(done));
  enter();
}"""


def test_a_double_click_or_a_double_enter_gives_one_answer(workspace, fitted_page):
    page, photo = fitted_page, current_photo(fitted_page)
    page.locator(".choices .answer").first.click()
    expect(page.locator(".photo-editor")).not_to_have_attribute("data-photo", photo)
    finish_double_click(page)
    go_to(page, "Grid")
    shown = tile_ids(page)
    page.evaluate(DOUBLE_ENTER)
    assert not set(tile_ids(page)) & set(shown) and len(person_labels(workspace, "colour")) == 1 + len(shown)
    page.keyboard.press("Control+z")  # It waits for any answer under way, and would undo that one.
    expect_status(page, "Undone")
    assert tile_ids(page) == shown and len(person_labels(workspace, "colour")) == 1


def test_the_rest_of_a_double_click_presses_no_button(workspace, fitted_page):
    page = fitted_page
    go_to(page, "Browse")
    page.get_by_role("button", name="Open").first.click()
    page.locator(".choices .answer").first.hover()
    finish_double_click(page)
    page.keyboard.press("Control+z")  # It waits for any answer under way, and would undo that one.
    expect_status(page, "Nothing was undone")
    go_to(page, "Apply")
    page.get_by_label("Minimum confidence").fill("50")
    (apply := page.get_by_role("button", name="Apply", exact=True)).click()
    expect(page.locator("#outcome")).to_contain_text("Model-labelled")
    finish_double_click(page)
    assert "Model-labelled" in page.locator("#outcome").inner_text()
    apply.click()
    expect(page.locator("#outcome")).to_have_text("No model label had to change.")
    go_to(page, "Classes")
    expect(page.get_by_text("more are model-labelled")).to_be_visible()
    red = workspace.export_labels("colour", with_model=True).filter(label="red", label_source="model").height
    questions = decline_dialogs(page)
    page.get_by_label("Delete red").click()
    page.locator("#undo").click()
    expect_status(page, "Undone: model-labelled")
    assert f"10 labels and {red} model labels" in questions[0]
    assert workspace.export_labels("colour", with_model=True)["label_source"].to_list() == ["imported"] * 30

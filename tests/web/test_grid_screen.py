from playwright.sync_api import expect

from labelling_page import expect_status, go_to, person_labels, tile_ids


def test_undo_in_the_class_input_brings_back_the_grid_as_it_was_selected(workspace, fitted_page):
    page = fitted_page
    go_to(page, "Grid")
    shown = tile_ids(page)
    page.locator(".thumbnail").nth(1).click()
    page.keyboard.press("Enter")
    expect(page.locator(f'figure[data-photo="{shown[0]}"]')).to_have_count(0)
    page.get_by_label("Class", exact=True).fill("gr")
    page.keyboard.press("Control+z")
    expect_status(page, "Undone")
    assert (tile_ids(page), tile_ids(page, ".deselected"), person_labels(workspace, "colour")) == (
        shown,
        [shown[1]],
        [],
    )


def test_a_grid_outlives_new_classes_and_tasks_and_show_others_is_undone(workspace, fitted_page):
    page = fitted_page
    go_to(page, "Grid")
    first = tile_ids(page)
    page.keyboard.press("Enter")
    expect(page.locator(f'figure[data-photo="{first[0]}"]')).to_have_count(0)
    shown = tile_ids(page)
    page.locator(".thumbnail").nth(1).click()
    workspace.task("colour", classes=["pink"])
    workspace.task("body", classes=["van"])
    expect(page.get_by_label("Which photos")).to_contain_text("pink")
    expect(page.locator("#tasks")).to_contain_text("body")
    assert (tile_ids(page), tile_ids(page, ".deselected")) == (shown, [shown[1]])
    page.get_by_role("button", name="Show others").click()
    page.keyboard.press("Control+z")
    expect_status(page, "Undone: skipped a grid")
    assert (tile_ids(page), tile_ids(page, ".deselected")) == (shown, [shown[1]])
    assert len(person_labels(workspace, "colour")) == len(first)

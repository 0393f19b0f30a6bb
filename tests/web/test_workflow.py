import re

import polars as pl
from playwright.sync_api import expect

from labelling_page import person_labels, wait_for_head
from pictures import tinted


def test_grid_review_browse_and_apply(workspace, open_app, tmp_path):
    table = tinted(tmp_path / "photos", each=50)
    workspace.add(table)
    workspace.import_labels("colour", table[:60].with_columns(colour=pl.Series(["blue", *table["truth"][1:60]])))
    with open_app("colour") as page:
        expect(page.locator("#accuracy")).to_contain_text("%")
        wait_for_head(page, "apply?above=0", photos=90, unseen=0)
        page.get_by_role("link", name="Review").click()
        expect(page.locator("figure .change").first).to_contain_text("Change to red")
        page.locator("figure .change").first.click()
        expect(page.locator("#status")).to_have_text("Saved: red")

        page.get_by_role("link", name="Grid").click()
        page.locator("#grid-screen .thumbnail").first.click()
        shown = page.locator("figure").count()
        page.keyboard.press("Enter")
        expect(page.locator("#status")).to_contain_text(f"Saved: {shown - 1} photos")
        assert len(person_labels(workspace, "colour")) == shown

        page.get_by_role("link", name="Browse").click()
        page.get_by_label("Any field").select_option("truth")
        page.get_by_label("Value").fill("GREEN")
        page.keyboard.press("Enter")
        expect(page.locator("#total")).to_have_text("50 photos")
        page.get_by_label("Search").fill("red")
        page.keyboard.press("Enter")
        expect(page.locator("#total")).to_have_text("The best 50 photos")
        page.get_by_role("button", name="Similar", exact=True).nth(3).click()
        expect(page.get_by_role("button", name=re.compile("^Similar to"))).to_be_visible()

        page.get_by_role("link", name="Apply").click()
        page.get_by_role("button", name="Apply", exact=True).click()
        expect(page.locator("#outcome")).to_contain_text("Model-labelled")
    assert workspace.export_labels("colour", with_model=True).filter(label_source="model").height > 30

import polars as pl
from playwright.sync_api import expect

from labelling_page import current_photo, expect_status, go_to, person_labels, wait_for_head
from pictures import tinted


def test_review_saves_a_typed_class_only_on_enter_and_keeps_a_reason(workspace, open_app, tmp_path):
    table = tinted(tmp_path / "photos", each=2)
    workspace.import_labels("view", table[1:].select("path", view=pl.lit("rear")))
    workspace.add(table)
    with open_app("view") as page:
        unusable = current_photo(page)
        page.keyboard.press("4")
        expect_status(page, "Saved: unusable")
        wait_for_head(page, "review", total=6)
        go_to(page, "Review")
        card = page.locator(f'figure[data-photo="{unusable}"]')
        card.get_by_label("Class").fill("front")
        page.get_by_role("heading", name="Labels that may be wrong").click()
        card.locator(".keep").click()
        expect(card).to_have_count(0)
        page.get_by_label("Class").first.fill("left front")
        page.keyboard.press("Enter")
        expect_status(page, "Saved: front-left")
    assert person_labels(workspace, "view") == ["front-left", "unusable"]
    assert workspace.triage().table.filter(path=table["path"][0])["reason"].item() == "paperwork"

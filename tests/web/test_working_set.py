import polars as pl
from playwright.sync_api import expect

from labelling_limits import treat_as_large
from labelling_page import answer_with_keys, go_to
from pictures import tinted


def test_a_large_workspace_says_what_it_shows_and_is_searched_and_labelled_whole(
    workspace, open_app, tmp_path, monkeypatch
):
    table = tinted(tmp_path / "photos", each=20).with_columns(batch=pl.row_index() // 30)
    workspace.add(table)
    workspace.import_labels("colour", table[:12].select("path", colour="truth"))
    treat_as_large(monkeypatch)
    with open_app("colour") as page:
        expect(page.locator("#working-set")).to_contain_text("of 60 photos")
        answer_with_keys(page, "1")
        expect(page.locator("#labelled")).to_contain_text("13 of")
        expect(page.get_by_role("button", name="Draw another sample")).to_be_visible()

        go_to(page, "Browse")
        page.get_by_label("Any field").select_option("batch")
        page.get_by_label("Value").fill("1")
        page.get_by_role("button", name="Search all 60").click()
        expect(page.locator("#job")).to_contain_text("went through all 60 photos, and found 30")
        expect(page.locator("#total")).to_have_text("30 photos")

        go_to(page, "Apply")
        page.get_by_label("Minimum confidence").fill("50")
        expect(page.locator("#forecast")).to_contain_text("goes through all 60 photos")
        page.get_by_role("button", name="Apply", exact=True).click()
        expect(page.locator("#job")).to_contain_text("Model-labelled")
        labels = pl.read_csv(page.request.get(f"{page.server.origin}/api/labels.csv?with_model=true").body())
        assert labels["path"].n_unique() == len(labels) > 50

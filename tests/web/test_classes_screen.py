from playwright.sync_api import expect

from labelling_page import decline_dialogs, expect_status, go_to


def test_a_merge_is_asked_about_and_a_rename_keeps_other_typing(workspace, open_app):
    with open_app("body", classes=["pickup truck", "lorry", "van"]) as page:
        questions = decline_dialogs(page)
        go_to(page, "Classes")
        page.get_by_label("New classes").fill("coupe")
        page.get_by_label("Name of lorry").fill("Pickup  truck")
        page.get_by_label("Name of van").fill("minivan")
        page.get_by_label("Description of lorry").fill("a heavy tr")
        expect_status(page, "Renamed to minivan")
        expect(page.get_by_label("Name of minivan")).to_be_visible()
        page.keyboard.type("uck")
        page.get_by_role("button", name="Add classes").click()
        expect(page.get_by_label("Name of coupe")).to_be_visible()
    assert len(questions) == 1 and "“lorry” into “pickup truck”" in questions[0]
    assert workspace.task("body").classes == {"pickup truck": "", "lorry": "a heavy truck", "minivan": "", "coupe": ""}


def test_a_refused_target_is_explained_and_put_back_and_a_description_is_cleared(workspace, open_app):
    workspace.task("body", classes={"van": "a box on wheels", "coupe": ""})
    with open_app("body") as page:
        go_to(page, "Classes")
        (target := page.get_by_label("labels wanted")).fill("2.5")
        target.blur()
        expect(page.locator("#error")).to_contain_text("The target must be a whole number")
        expect(target).to_have_value("30")
        page.get_by_label("Exclude photos").click()
        target.fill("12")
        page.get_by_label("Description of van").fill("")
        page.keyboard.press("Enter")
        expect_status(page, "Saved: the description")
    task = workspace.task("body")
    assert (task.target, task.usable_only, task.classes["van"]) == (12, False, "")

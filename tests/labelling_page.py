"""Helpers that drive the labelling app in a browser."""

import pytest
from playwright.sync_api import expect


def answer_with_keys(page, *keys):
    """Press the keys, wait for the next photo, and return the id of the photo that was answered."""
    photo = current_photo(page)
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator(".photo-editor")).not_to_have_attribute("data-photo", photo)
    return photo


def wait_for_head(page, query, **expected):
    """Wait until the head has been refitted so far that the query gives these values."""
    for _ in range(600):
        response = page.request.get(f"{page.server.origin}/api/{query}").json()
        if expected.items() <= response.items():
            return
        page.wait_for_timeout(100)
    pytest.fail(f"{query} still gives {response}")


def current_photo(page):
    """Return the id of the photo in the editor."""
    return page.locator(".photo-editor").get_attribute("data-photo")


def tile_ids(page, selector=".tiles figure"):
    page.locator(".tiles figure").first.wait_for()
    return page.locator(selector).evaluate_all("figures => figures.map((figure) => figure.dataset.photo)")


def go_to(page, screen):
    page.locator("nav").get_by_role("link", name=screen).click()
    page.locator(f"#{screen.lower()}-screen").wait_for()


def expect_status(page, text):
    expect(page.locator("#status")).to_contain_text(text)


def decline_dialogs(page):
    """Decline every confirmation dialog from now on, and return a list that collects their texts."""
    questions = []
    page.on("dialog", lambda dialog: questions.append(dialog.message) or dialog.dismiss())
    return questions


def finish_double_click(page):
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def label_elsewhere(page, photo, label):
    """Label a photo as another tab would."""
    url = page.server.origin + "/api"
    versions = page.request.get(f"{url}/matches").json()
    answer = {"photos": [photo], "label": label, "screen": "browse", "versions": versions, "tab": "other"}
    assert page.request.post(f"{url}/answer", data=answer).ok


def person_labels(workspace, task):
    return sorted(workspace.export_labels(task).filter(label_source="person")["label"])

"""Fixtures that open the labelling app in a browser."""

import os
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from curbside import Workspace

from labelling_page import wait_for_head
from pictures import tinted

expect.set_options(timeout=60_000)


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "w")


@pytest.fixture
def open_app(workspace, browser, backbone, request, monkeypatch):
    """Return a context manager that opens a task in a browser, and fails on any script error or outside request."""
    # At their usual low priority, the app's workers would get no time on a busy machine.
    monkeypatch.setattr(os, "setpriority", lambda *_: None, raising=False)

    @contextmanager
    def open_task(task, **options):
        with workspace.label(task, port=0, backbone=backbone, **options) as server, browser.new_context() as tabs:
            errors, requests, page = [], [], tabs.new_page()
            tabs.on("weberror", lambda thrown: errors.append(thrown.error))
            tabs.on("request", lambda sent: requests.append(sent.url))
            page.server = server
            # Chromium can miss a request made just after interception is turned on, so it is on from the start.
            page.route("**/never", lambda route: route.abort())
            page.goto(server.url)
            yield page
            if folder := os.environ.get("CURBSIDE_SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{request.node.name}.png")
            assert not errors and page.title() != "run" and all(url.startswith(server.origin) for url in requests)

    return open_task


@pytest.fixture
def fitted_page(workspace, open_app, tmp_path):
    """Yield the app's page on 60 photos, 30 of them with imported labels, once the model has processed them all."""
    table = tinted(tmp_path / "photos", each=20)
    workspace.add(table)
    workspace.import_labels("colour", table[:30].rename({"truth": "colour"}))
    with open_app("colour") as page:
        expect(page.locator("#labelled")).to_contain_text("30 of 60")
        wait_for_head(page, "apply?above=0", photos=30, unseen=0)
        yield page

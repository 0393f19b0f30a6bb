import asyncio
import json
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from curbside import Workspace
from curbside.web import prediction_app
from curbside.web.batching import Batcher

from layout import assert_fits_phones
from pictures import encoded, picture


@pytest.fixture(scope="module")
def client(trained):
    with (
        trained[0].serve("signs", port=0, max_upload=1) as server,
        httpx.Client(base_url=server.origin, trust_env=False) as client,
    ):
        yield client


def test_concurrent_requests_get_predicts_answers(client, trained, signs):
    paths = sorted(signs.rglob("*.*"))[::3]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda path: client.post("/predict", files={"file": path.read_bytes()}).json(), paths))
    expected = trained[0].predict("signs", paths)
    assert [answer["label"] for answer in answers] == expected["label"].to_list()
    assert [answer["confidence"] for answer in answers] == pytest.approx(expected["confidence"].to_list(), abs=1e-3)


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"files": {"photo": b"x"}}, 400, "field `file`"),
        ({"json": {}}, 400, "field `file`"),
        ({"content": b"--b\r\nx", "headers": {"content-type": "multipart/form-data; boundary=b"}}, 400, "damaged"),
        ({"files": {"file": b"<html>"}}, 422, "web page"),
        ({"files": {"file": b""}}, 422, "empty"),
        ({"files": {"file": b"x" * 2**20}}, 413, "1 MiB"),
        ({"headers": {"host": "cars.example"}}, 403, "localhost"),
    ],
)
def test_bad_requests_are_told_why(request_, status, cause, client):
    response = client.post("/predict", **request_)
    assert response.status_code == status and cause in response.json()["detail"]


def test_health_lists_the_classes_and_openapi_lists_the_routes(client):
    assert "Stop" in client.get("/health").json()["classes"]
    assert set(client.get("/openapi.json").json()["paths"]) == {"/predict", "/triage", "/health"}


def test_triage_alone_and_a_full_queue(scrape, tmp_path, monkeypatch):
    car, workspace = scrape.filter(usable="yes")["path"][0], Workspace(tmp_path)
    entered, released, triage_upload = threading.Event(), threading.Event(), prediction_app._triage_uploads

    def triage_once_released(network, batch):
        if batch[0]:  # The server warms up on an empty file, which must not block.
            entered.set()
            released.wait(30)
        return triage_upload(network, batch)

    monkeypatch.setattr(prediction_app, "_triage_uploads", triage_once_released)
    with workspace.serve("triage", port=0, queue=1) as server, ThreadPoolExecutor(1) as pool, open(car, "rb") as file:
        client = httpx.Client(base_url=server.origin, trust_env=False, timeout=30)
        first = pool.submit(client.post, "/triage", files={"file": file})
        entered.wait(30)
        assert client.post("/triage", files={"file": b"x"}).status_code == 429
        released.set()
        answer, row = first.result().json(), workspace.triage(car).table.row(0)
    assert (answer["usable"], answer["view"], *answer["box"]) == (row[1] == "yes", *row[3:8])


def test_requests_that_wait_are_answered_together():
    async def sizes():
        batcher = Batcher(lambda photos: [{"size": len(photos), "photo": photo} for photo in photos], 4, 1)
        return await asyncio.gather(*map(batcher.submit, range(6)))

    with ThreadPoolExecutor(1) as pool:
        rows = pool.submit(asyncio.run, sizes()).result()
    assert [(row["photo"], row["size"]) for row in rows] == list(enumerate([4, 4, 4, 4, 2, 2]))


def test_both_pages_show_their_content_and_fit_a_phone(client, browser, signs):
    page = browser.new_page()
    page.goto(str(client.base_url))
    files = {
        "<b>.txt": b"x",
        "stop.png": next((signs / "Stop").rglob("*.*")).read_bytes(),
        "blurred_" * 12 + ".jpg": encoded(picture(0)),
    }
    page.locator("input").set_input_files(
        [{"name": name, "mimeType": "image/png", "buffer": data} for name, data in files.items()]
    )
    expect(page.locator("figure .meter")).to_have_count(10)
    expect(page.locator("figure").last).to_contain_text("<b>.txt")
    for name in ("drop", "api"):
        if folder := os.environ.get("CURBSIDE_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}.png")
        assert_fits_phones(page, name)
        page.get_by_role("link", name="API", exact=True).click()
        expect(page.get_by_text("POST /predict")).to_be_visible()


@pytest.mark.parametrize("token", ["", "it's-$ecret"])
def test_the_api_page_sends_requests_and_its_curl_lines_work(
    token, trained, browser, signs, require, tmp_path, monkeypatch
):
    require(os.name == "posix" and shutil.which("curl"), "curl and a POSIX shell")
    monkeypatch.setenv("CURBSIDE_TOKEN", token)
    photo = shutil.copy(next((signs / "Stop").rglob("*.*")), tmp_path / "Bob's sign; 1,2.png")
    with trained[0].serve("signs", port=0) as server:
        page = browser.new_page()
        page.goto(server.url)
        page.get_by_role("link", name="API", exact=True).click()
        for path, field in {"/predict": "label", "/triage": "usable", "/health": "status"}.items():
            route = page.locator("section", has=page.locator("h2", has_text=path))
            if path != "/health":
                route.locator("input").set_input_files(photo)
            route.get_by_role("button", name="Send").click()
            expect(route.locator(".response")).to_contain_text("Status 200")
            command = route.locator(".command").inner_text()
            environment = {"PATH": os.environ["PATH"]}  # This leaves out the token and any proxy.
            pasted = subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=environment, capture_output=True)
            assert json.loads(pasted.stdout)[field] == json.loads(route.locator(".response code").inner_text())[field]
            assert ("Authorization: Bearer" in command) == bool(token)
        assert_fits_phones(page, "api-answers")
        assert httpx.get(f"{server.origin}/token", trust_env=False).status_code == (401 if token else 200)
        page.locator("input").first.set_input_files({"name": "a.jpg", "mimeType": "image/jpeg", "buffer": b"<html>"})
        page.get_by_role("button", name="Send").first.click()
        expect(page.locator(".response").first).to_contain_text("Status 422")

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from curbside import CurbsideError, Workspace

from pictures import tinted


def http_client(origin):
    return httpx.Client(base_url=origin, trust_env=False, timeout=60)


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(tmp_path / "w")
    workspace.add(tinted(tmp_path / "photos"))
    workspace.task("colour", classes=["red", "blue"])
    return workspace


def label_next(client, tab):
    photos = client.post("/api/next", json={"tab": tab, "held": [], "number": 1}).raise_for_status().json()["photos"]
    ids = [photo["id"] for photo in photos]
    client.post("/api/answer", json={"photos": ids, "label": "red", "screen": "queue"}).raise_for_status()
    return ids[0]


def test_other_hosts_sites_and_paths_are_refused(workspace, backbone, tmp_path):
    with workspace.label("colour", port=0, backbone=backbone) as server, http_client(server.origin) as client:
        assert server.url.startswith("http://127.0.0.1:")
        assert client.get(f"/photos/{label_next(client, 'a')}").headers["content-type"] == "image/jpeg"
        assert client.get("/api/state", headers={"host": "cars.example"}).status_code == 403
        assert client.post("/api/unskip", headers={"origin": "http://cars.example"}).status_code == 403
        assert client.post("/api/skip", content=b" " * 2**21).status_code == 413
        assert client.post("/api/skip", content=iter([b" " * 2**21])).status_code == 413
        for path in (f"/photos/{tmp_path}/photos/0x.png", "/photos/0x.png", "/static/%2e%2e/label.py"):
            assert client.get(path).status_code == 404
        with pytest.raises(CurbsideError, match="--port"):
            workspace.label("colour", port=client.base_url.port, backbone=backbone)


def test_any_other_address_needs_the_token(workspace, backbone):
    with workspace.label("colour", host="0.0.0.0", port=0, backbone=backbone) as server:
        client = http_client(f"http://127.0.0.1:{httpx.URL(server.url).port}")
        assert [client.get(path).status_code for path in ("/", "/api/state", "/?token=wrong")] == [401] * 3
        assert client.get("/api/state", headers={"authorization": f"Bearer {server.token}"}).status_code == 200
        page = client.get(f"/?{httpx.URL(server.url).query.decode()}", follow_redirects=True)
        assert page.status_code == client.get("/api/state").status_code == 200 and "token" not in str(page.url)


def test_two_tabs_a_triage_and_a_kill_lose_no_label(workspace, backbone, tmp_path):
    curbside = [sys.executable, "-m", "curbside"]
    tinted(tmp_path / "more", first_seed=1000)
    command = [*curbside, "label", "colour", "--port", "0", "--backbone", backbone, "-w", workspace.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as app:
        try:
            origin = app.stdout.readline().strip()
            triage = subprocess.Popen([*curbside, "triage", tmp_path / "more", "-w", workspace.root])

            def work(tab):
                with http_client(origin) as client:
                    return [threading.Event().wait(0.05) or label_next(client, tab) for _ in range(40)]

            with ThreadPoolExecutor(2) as tabs:
                acknowledged = [photo for photos in tabs.map(work, "ab") for photo in photos]
        finally:
            app.kill()
    assert triage.wait() == 0 and len(workspace.export_labels("colour")) == len(set(acknowledged)) == 80

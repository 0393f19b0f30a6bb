import mimetypes

import httpx

from curbside.web.server import STATIC, Server, create_app

EXPECTED = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}


def test_media_types_do_not_depend_on_the_systems_table(monkeypatch):
    mimetypes.init()
    for suffix in EXPECTED:
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")  # as a Windows registry may have it
    assert mimetypes.guess_type("label.js")[0] == "text/plain"
    suffixes = {f"/static/{file.relative_to(STATIC).as_posix()}": file.suffix for file in STATIC.rglob("*.*")}
    suffixes["/"] = ".html"
    with (
        Server(create_app("Test", {"/": "label.html"}), "127.0.0.1", 0, 0, lambda: None) as server,
        httpx.Client(base_url=server.origin, trust_env=False) as client,
    ):
        for path, suffix in suffixes.items():
            assert client.get(path).headers["content-type"].partition(";")[0] == EXPECTED[suffix]

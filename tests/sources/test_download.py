"""Every request goes to a server that the test starts on loopback; other addresses meet only mocks."""

import asyncio
import errno
import hashlib
import socket
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import aiohttp
import polars as pl
import pytest
from yarl import URL

from curbside import Settings, Workspace
from curbside.errors import PhotoError
from curbside.progress import SILENT
from curbside.sources import addresses, http_downloader
from curbside.sources.download import with_downloads
from curbside.sources.photo_table import concat_photo_tables

from pictures import encoded, listed, picture


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        site, kind = self.server, self.path.split("/")[1]
        site.requests.append((self.path, time.time()))
        first_time = [path for path, _ in site.requests].count(self.path) == 1
        if kind == "slow":
            with site.lock:
                site.open += 1
                site.max_open = max(site.max_open, site.open)
            time.sleep(0.1)
            with site.lock:
                site.open -= 1
        if kind == "stall":
            time.sleep(1)
        if kind in ("busy", "dated") and first_time:
            return self.answer(
                429, **{"Retry-After": "1" if kind == "busy" else formatdate(time.time() + 2, usegmt=True)}
            )
        redirects = {
            "moved": "/photo/1",
            "loop": self.path,
            "signed": f"{site.url}/photo/a%2Fb%7e?sig=k%2Fq%2bz%3D&to=a%3Ab",
            "relative": "next%2F1?sig=%2F" if "next" not in self.path else None,
            "raw": "/photo/é 1.jpg".encode().decode("latin-1"),
            "latin": "/photo/é.jpg",
            "file": "file:///photo.jpg",
            "inside": f"{site.by_name}/photo/1",
        }
        if redirects.get(kind):
            return self.answer(302, Location=redirects[kind])
        if kind in ("404", "503"):
            return self.answer(int(kind))
        return self.answer(
            200, {"page": b"<html>Sorry</html>", "huge": bytes(10**6)}.get(kind) or encoded(picture(len(self.path)))
        )

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(http_downloader, "FIRST_RETRY_SECONDS", 0.01)
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.requests, server.lock, server.open, server.max_open = [], threading.Lock(), 0, 0
        server.url, server.by_name = (f"http://{host}:{server.server_port}" for host in ("127.0.0.1", "localhost"))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def add_urls(folder, *urls, **settings):
    return Workspace(folder).add(pl.DataFrame({"image_url": urls}), **{"allow_private": True} | settings).files


def test_each_url_gets_a_status_and_a_second_run_asks_only_for_the_failed(site, tmp_path, monkeypatch):
    monkeypatch.setattr(http_downloader, "MAX_BYTES", 10**5)
    monkeypatch.setattr(http_downloader, "TIMEOUT", aiohttp.ClientTimeout(total=0.5))
    expected = {
        "photo/../../a.jpg": None,
        "moved": None,
        "404": "HTTP 404",
        "503": "HTTP 503",
        "page": "a web page",
        "huge": "oversized",
        "loop": "over 5 redirects",
        "file": "refused",
        "stall": "timed out",
    }
    files = add_urls(tmp_path, *(f"{site.url}/{name}" for name in expected))
    for cause, (path, _, reason) in zip(expected.values(), files.iter_rows(), strict=True):
        assert reason.startswith(cause) if cause else Path(path).is_relative_to(tmp_path / "downloads")
    asked = [path for path, _ in site.requests]
    assert (asked.count("/404"), asked.count("/503"), len(list(tmp_path.glob("downloads/*/*")))) == (1, 3, 2)
    site.requests.clear()
    add_urls(tmp_path, f"{site.url}/moved", f"{site.url}/404")
    assert [path for path, _ in site.requests] == ["/404"]


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("/photo/a%2Fb%7E%2c%28.jpg?type=image%2Fjpeg&sig=k%2fq%2Bz%3D&at=1%3A2+3&a[]=~*", None),
        ("/photo//a.jpg;v=1?x=/../", None),
        ("/photo/Škoda 1%20.jpg?q=a b&r=é#top", "/photo/%C5%A0koda%201%20.jpg?q=a%20b&r=%C3%A9"),
        ("/photo/old/../100%.jpg", "/photo/100%25.jpg"),
        ("/signed", "/photo/a%2Fb%7e?sig=k%2Fq%2bz%3D&to=a%3Ab"),
        ("/relative/a%2Fb%20c/first", "/relative/a%2Fb%20c/next%2F1?sig=%2F"),
        ("/raw", "/photo/%C3%A9%201.jpg"),
        ("/latin", "/photo/%E9.jpg"),
    ],
)
def test_a_url_is_sent_as_typed_apart_from_what_must_be_escaped(typed, sent, site, tmp_path):
    assert add_urls(tmp_path, site.url + typed)["status"].item() == "used"
    assert site.requests[-1][0] == (sent or typed)


@pytest.mark.parametrize("host", ["１０.０.０.１", "10。0。0。1", "public.example@10.0.0.1", "[FD00:0::1]"])
def test_a_host_is_normalised_before_it_is_checked(host):
    with pytest.raises(PhotoError, match="private"):
        addresses.check_url(addresses.parse_url(f"HTTP://{host}/a%2F.jpg"), allow_private=False)


@pytest.mark.parametrize("kind", ["busy", "dated"])
def test_retry_after_is_honoured(kind, site, tmp_path):
    assert add_urls(tmp_path, f"{site.url}/{kind}")["status"].item() == "used"
    assert site.requests[1][1] - site.requests[0][1] > 0.95


def test_a_host_gets_no_more_connections_than_allowed(site, tmp_path):
    add_urls(tmp_path, *(f"{site.url}/slow/{n}" for n in range(12)), connections=3)
    assert 1 < site.max_open <= 3


def test_loopback_is_refused_by_default_however_it_is_written(site, tmp_path):
    hosts = ["127.0.0.1", "localhost", "127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]"]
    files = add_urls(tmp_path, *(f"http://{host}:{site.server_port}/photo" for host in hosts), allow_private=False)
    assert set(files["status"]) == {"failed"} and files["reason"][:3].to_list() == [addresses.PRIVATE_ADDRESS] * 3
    assert not site.requests


def test_a_redirect_is_checked_too(site, tmp_path, monkeypatch):
    answers = iter([True])  # only the first address counts as public
    monkeypatch.setattr(addresses, "is_public", lambda _: next(answers, False))
    assert add_urls(tmp_path, f"{site.url}/inside", allow_private=False)["reason"].item() == addresses.PRIVATE_ADDRESS
    assert [path for path, _ in site.requests] == ["/inside"]


@pytest.mark.parametrize(
    "host",
    [
        "10.0.0.1",
        "192.168.1.1",
        "100.64.0.1",
        "169.254.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "[fd00::1]",
        "[64:ff9b::a00:1]",
        "[2002:a00:1::]",
        "[::a00:1]",
    ],
)
def test_private_addresses_are_known_without_connecting(host):
    with pytest.raises(PhotoError, match="private"):
        addresses.check_url(URL(f"http://{host}/a.jpg"), allow_private=False)


def test_a_name_passes_only_if_all_its_addresses_are_public(monkeypatch):
    def resolve_to(*hosts):
        monkeypatch.setattr(
            socket,
            "getaddrinfo",
            lambda *_: [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (host, 80)) for host in hosts],
        )

        async def resolve():
            return await addresses.PublicResolver().resolve("photos.example")

        return asyncio.run(resolve())

    assert resolve_to("8.8.8.8")[0]["host"] == "8.8.8.8"
    with pytest.raises(PhotoError, match="private"):
        resolve_to("8.8.8.8", "10.0.0.1")


def test_downloading_works_where_an_event_loop_is_running(site, tmp_path):
    async def notebook_cell():
        return add_urls(tmp_path, f"{site.url}/photo")

    assert asyncio.run(notebook_cell())["status"].item() == "used"


def test_photo_urls_are_told_from_page_urls_and_from_each_other(tmp_path):
    cell = "['https://a.example/w_1,h_2/1?x=1', 'https://a.example/2']"
    (tmp_path / "t.csv").write_text(f'url,photos\nhttps://a.example/ad,"{cell}"\n')
    assert listed(tmp_path / "t.csv").files["path"].to_list() == [
        "https://a.example/w_1,h_2/1?x=1",
        "https://a.example/2",
    ]
    (tmp_path / "t.txt").write_text("https://a.example/1\nhttps://a.example/2\n")
    assert len(listed(tmp_path / "t.txt").files) == 2


def test_a_dry_run_downloads_nothing(site, tmp_path):
    table = pl.DataFrame({"url": [f"{site.url}/{n}.jpg" for n in range(20)], "label": list("ab" * 10)})
    assert Workspace(tmp_path).plan(table, allow_private=True).class_sizes == {"a": 10, "b": 10} and not site.requests


def test_each_row_gets_its_own_result_among_repeats_hosts_and_batches(site, tmp_path, monkeypatch):
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 2)
    names = ["photo/1", "404", "photo/22", "page", "photo/1", "photo/333", "404", "photo/4444"]
    urls = [f"{site.by_name if len(name) % 2 else site.url}/{name}" for name in names]
    settings, folder = Settings(allow_private=True), tmp_path / "downloads"
    with_downloads(concat_photo_tables(pl.DataFrame({"path": urls[2:3]})), folder, settings, SILENT)
    files = with_downloads(concat_photo_tables(pl.DataFrame({"path": [*urls, "/local.jpg"]})), folder, settings, SILENT)
    assert sorted(path for path, _ in site.requests) == sorted(f"/{name}" for name in set(names))
    assert files["url"].to_list() == [*urls, None] and files["path"][-1] == "/local.jpg"
    for name, (url, path, reason) in zip(names, files[:-1]["url", "path", "reason"].iter_rows(), strict=True):
        if name.startswith("photo"):
            assert Path(path).read_bytes() == encoded(picture(len(name) + 1)) and reason is None
        else:
            assert (path, reason) == (url, "HTTP 404" if name == "404" else "a web page, not a picture")


def test_a_download_in_the_folders_of_the_first_release_is_found(site, tmp_path):
    urls = [f"{site.url}/photo/old", f"{site.url}/photo/new"]
    digest = hashlib.sha256(urls[0].encode()).hexdigest()[:24]
    earlier = tmp_path / "downloads" / digest[:2] / f"{digest}.jpg"
    earlier.parent.mkdir(parents=True)
    earlier.write_bytes(encoded(picture(0)))
    old, new = map(Path, add_urls(tmp_path, *urls)["path"])
    assert old == earlier and new.parent.name == new.name[:3]
    assert [path for path, _ in site.requests] == ["/photo/new"]


def test_a_file_that_cannot_be_written_stops_the_download_and_leaves_no_draft(site, tmp_path, monkeypatch):
    def replace(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(http_downloader.os, "replace", replace)
    files = concat_photo_tables(pl.DataFrame({"path": [f"{site.url}/photo"]}))
    with pytest.raises(OSError, match=r"No space left.*\.jpg'"):
        with_downloads(files, tmp_path / "downloads", Settings(allow_private=True), SILENT)
    assert not list(tmp_path.glob("downloads/*/*"))

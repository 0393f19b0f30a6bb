"""Clients that stall, upload too slowly or hang up, against a server on loopback."""

import logging
import select
import socket
from contextlib import ExitStack

import httpx
import pytest

from curbside import Workspace
from curbside.web import guard, uploads

from pictures import encoded, picture

PHOTO = encoded(picture(0))


class Clients:
    def __init__(self, server, stack):
        self.server, self._stack = server, stack

    def begin_upload(self, sent=b"", length="Content-Length: 20000000"):
        """Return once the server is reading the body, which it shows by answering `100 Continue`."""
        address = ("127.0.0.1", httpx.URL(self.server.origin).port)
        client = self._stack.enter_context(socket.create_connection(address, timeout=30))
        client.sendall(f"POST /triage HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n{length}\r\n\r\n".encode())
        assert read_status(client) == 100
        client.sendall(sent)
        return client

    def post(self, **request):
        request = request or {"files": {"file": PHOTO}}
        return httpx.post(f"{self.server.origin}/triage", trust_env=False, timeout=30, **request).status_code


def read_status(client):
    return int(client.recv(4096).split()[1])


@pytest.fixture
def serve(tmp_path, caplog):
    with ExitStack() as stack:
        yield lambda **options: Clients(
            stack.enter_context(Workspace(tmp_path).serve("triage", port=0, **options)), stack
        )
    records = caplog.get_records("call") + caplog.records
    assert not [record.getMessage() for record in records if record.exc_info or record.levelno > logging.WARNING]


def test_stalled_uploads_take_no_place_in_the_queue(serve):
    clients = serve(queue=2)
    for _ in range(25):
        clients.begin_upload(b"3\r\n--B\r\n", "Transfer-Encoding: chunked")
        clients.begin_upload(b"--B")
    assert clients.post() == 200


def test_a_stalled_upload_times_out_and_is_closed(serve, monkeypatch):
    monkeypatch.setattr(guard, "TIMEOUT_SECONDS", 0.1)
    reply = serve().begin_upload(b"--B").makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 408") and b"stalled" in reply


def test_a_trickling_upload_times_out_even_after_a_fast_start(serve, monkeypatch):
    monkeypatch.setattr(guard, "TIMEOUT_SECONDS", 0.3)
    client = serve().begin_upload(b"x" * 2**20)
    for _ in range(1000):
        if select.select([client], [], [], 0.02)[0]:
            break
        client.sendall(b"x")
    else:
        pytest.fail("The server is still reading the upload.")
    assert read_status(client) == 408


def test_a_stalled_upload_gives_up_its_memory_to_a_good_one(serve, monkeypatch):
    monkeypatch.setattr(uploads, "_MAX_TOTAL_BYTES", 0)  # The budget is then one upload of the largest size.
    clients = serve(max_upload=1)
    for _ in range(3):  # Bytes that were never given back would refuse a later round.
        stalled = clients.begin_upload(b"x" * (2**20 - 100), f"Content-Length: {2**20}")
        for _ in range(100):
            assert clients.post() == 200
            if select.select([stalled], [], [], 0.05)[0]:
                break
        assert read_status(stalled) == 429


def test_the_oldest_of_too_many_unfinished_uploads_is_dropped(serve, monkeypatch):
    monkeypatch.setattr(uploads, "_MAX_UNFINISHED", 3)
    clients = serve()
    stalled = [clients.begin_upload() for _ in range(3)]
    assert clients.post() == 200 and read_status(stalled[0]) == 429
    assert not select.select(stalled[1:], [], [], 0)[0]


def test_broken_uploads_log_no_traceback(serve):
    clients = serve()
    clients.begin_upload().close()
    clients.begin_upload(b"--B").close()
    assert read_status(clients.begin_upload(b"no chunk size\r\n", "Transfer-Encoding: chunked")) == 400
    for options in ("", "; boundary=", '; boundary="', "; boundary=B", "; boundary=" + "B" * 2000):
        for body in (b"", b"--B\r\n\xff: \xff\r\n\r\n\r\n--B--", b"--B\r\nContent-Length: x\r\n\r\n\r\n--B--"):
            assert clients.post(content=body, headers={"content-type": f"multipart/form-data{options}"}) == 400
    assert clients.post() == 200


def test_stopping_during_an_upload_logs_no_traceback(tmp_path, caplog):
    with ExitStack() as stack:
        with Workspace(tmp_path).serve("triage", port=0) as server:
            server._server.config.timeout_graceful_shutdown = 0.1
            stalled = Clients(server, stack).begin_upload(b"--B")
        assert read_status(stalled) == 503
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize("sent", [b"", b"POST /triage HTTP/1.1\r\nHost: loc"])
def test_a_connection_with_unfinished_headers_is_closed(sent, serve, monkeypatch):
    monkeypatch.setattr(guard, "TIMEOUT_SECONDS", 0.1)
    with socket.create_connection(("127.0.0.1", httpx.URL(serve().server.origin).port), timeout=30) as client:
        client.sendall(sent)
        assert client.recv(1) == b""

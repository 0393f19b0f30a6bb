"""Creating a web app, and running it in a thread so that it works in a notebook as well as in a terminal."""

import html
import ipaddress
import mimetypes
import os
import secrets
import socket
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self
from urllib.parse import urlencode

import jinja2
import uvicorn
from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from curbside.errors import CurbsideError, SettingsError
from curbside.web.connections import IdleClosingProtocol
from curbside.web.guard import RequestGuard, error_response

STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def create_app(title: str, pages: Mapping[str, str]) -> FastAPI:
    """Create an app that serves the static files and `pages`, which maps each URL path to the name of a template.

    A `CurbsideError` in a route becomes a 400 with its message, and an `OSError` becomes a 500.
    """
    # On Windows, Python reads media types from the registry, where another program may have changed them. A browser
    # refuses a module that is served as text/plain.
    for suffix, media_type in _MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    # FastAPI's own documentation pages are turned off, because they load their scripts from the network.
    app = FastAPI(title=title, docs_url=None, redoc_url=None)
    app.mount("/static", StaticFiles(directory=STATIC))
    templates = jinja2.Environment(loader=jinja2.PackageLoader("curbside.web"), autoescape=True)
    for path in pages:
        app.add_route(path, lambda request: HTMLResponse(templates.get_template(pages[request.scope["path"]]).render()))
    app.add_exception_handler(CurbsideError, lambda _, error: error_response(400, str(error)))
    app.add_exception_handler(OSError, lambda _, error: error_response(500, str(error)))
    return app


class Server:
    """A running web app, which serves at `url` until `close` is called or its `with` block ends.

    On any address but loopback, or if `CURBSIDE_TOKEN` is set, requests need `token`, and `url` includes it. `origin`
    is the address without the token.
    """

    def __init__(self, app: FastAPI, host: str, port: int, max_body_bytes: int, on_close: Callable[[], None]) -> None:
        listener = _listen(host, port)
        address, port = listener.getsockname()[:2]
        ip = ipaddress.ip_address(address)
        self.token = os.environ.get("CURBSIDE_TOKEN") or (None if ip.is_loopback else secrets.token_urlsafe(24))
        url_address = f"[{address}]" if ip.version == 6 else address
        self.origin = f"http://{socket.gethostname() if ip.is_unspecified else url_address}:{port}"
        self.url = f"{self.origin}/" + (f"?{urlencode({'token': self.token})}" if self.token else "")
        config = uvicorn.Config(
            RequestGuard(app, address, port, self.token, max_body_bytes),
            http=IdleClosingProtocol,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=5,
        )
        self._server, self._on_close = uvicorn.Server(config), on_close
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Block until the server stops or the user presses Ctrl-C."""
        while self._thread.is_alive():
            self._thread.join(0.5)

    def close(self) -> None:
        """Stop the server, giving the requests in progress five seconds to finish."""
        self._server.should_exit = True
        self._thread.join()
        self._on_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Curbside at {self.url}>"

    def _repr_html_(self) -> str:
        return f'Curbside is at <a href="{html.escape(self.url)}" target="_blank">{html.escape(self.origin)}</a>'


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise SettingsError(f"Can't listen on {host}, port {port}: {error}. Choose another with --port.") from error
    # Without this, Nagle's algorithm delays each small response by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener

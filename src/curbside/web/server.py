"""Running an app in a thread, so that it works in a notebook as well as in a terminal."""

import html
import ipaddress
import mimetypes
import os
import secrets
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self
from urllib.parse import urlencode

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from curbside.errors import CurbsideError, SettingsError
from curbside.web.connections import IdleClosingProtocol
from curbside.web.guard import Guard

STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}


def new_app(title: str, page: str) -> FastAPI:
    # On Windows, Python reads these from the registry, where another program may have changed them. A browser refuses
    # a module that is served as text/plain.
    for suffix, media_type in _MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    # FastAPI's own documentation pages load their scripts from the network.
    app = FastAPI(title=title, docs_url=None, redoc_url=None)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.get("/", include_in_schema=False)(lambda: FileResponse(STATIC / page))

    @app.exception_handler(CurbsideError)
    def mendable(_: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 400)

    @app.exception_handler(OSError)
    def failed(_: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 500)

    return app


class Server:
    """Serves at `url` until it is closed. Anywhere but on loopback, that address holds the token that it requires."""

    def __init__(
        self,
        app: FastAPI,
        host: str,
        port: int,
        largest_body: int,
        on_close: Callable[[], None],
    ) -> None:
        listener = _listen(host, port)
        address, port = listener.getsockname()[:2]
        bound = ipaddress.ip_address(address)
        self.token = os.environ.get("CURBSIDE_TOKEN") or (None if bound.is_loopback else secrets.token_urlsafe(24))
        name = socket.gethostname() if bound.is_unspecified else f"[{address}]" if bound.version == 6 else address
        self.origin = f"http://{name}:{port}"
        self.url = f"{self.origin}/" + (f"?{urlencode({'token': self.token})}" if self.token else "")
        guarded = Guard(app, address, port, self.token, largest_body)
        config = uvicorn.Config(
            guarded,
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
        """Until Ctrl-C."""
        while self._thread.is_alive():
            self._thread.join(0.5)

    def close(self) -> None:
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
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each small answer waits 40 ms
    return listener

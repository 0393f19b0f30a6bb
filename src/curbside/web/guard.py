"""The ASGI middleware that checks each request's origin, host, token, size and upload speed."""

import asyncio
import secrets
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

TIMEOUT_SECONDS = 20.0
_MIN_BYTES_PER_SECOND = 4096
_SECURITY_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


@dataclass(frozen=True)
class RequestGuard:
    """Passes acceptable requests to `app`, refuses the rest, and adds security headers to every response.

    `address` and `port` are those that the server listens on. `token` may be None only on a loopback address.
    """

    app: ASGIApp
    address: str
    port: int
    token: str | None
    max_body_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = _LimitedBody(receive, self.max_body_bytes)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        try:
            handler = self._intercept(Request(scope)) or self.app
            await handler(scope, body.receive, send_with_headers)
        except ClientDisconnect:
            pass  # The client hung up during its upload, so there is nobody to answer.
        except asyncio.CancelledError:
            if not body.is_arriving:
                raise
            # The server cancels unfinished uploads as it stops, and would log a traceback for each.
            await error_response(503, "The server is stopping.")(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        """Return a refusal, or the redirect that moves a token from the URL to a cookie, or None to run the app."""
        host, cookie_name = request.headers.get("host", "").lower(), f"curbside-{self.port}"
        bearer_token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return error_response(403, "Requests from other sites are refused.")
        if self.token is None:
            # In DNS rebinding, another site points its name at this machine, but its requests then carry that name.
            host_name = host if host.endswith("]") else host.rsplit(":", 1)[0]
            if host_name.strip("[]") not in ("localhost", "127.0.0.1", "::1", self.address):
                return error_response(403, "This server answers only at localhost.")
        elif self._is_token(request.query_params.get("token", "")) and request.scope["path"] == "/":
            response = RedirectResponse(f"/?{request.url.remove_query_params('token').query}", 303)
            response.set_cookie(cookie_name, self.token, httponly=True, samesite="lax")
            return response
        elif not (self._is_token(request.cookies.get(cookie_name, "")) or self._is_token(bearer_token)):
            return error_response(401, "Open the address that Curbside printed, or send its token as a Bearer token.")
        length = request.headers.get("content-length", "")
        is_too_large = length.isdigit() and int(length) > self.max_body_bytes
        return error_response(413, _too_large_message(self.max_body_bytes)) if is_too_large else None

    def _is_token(self, candidate: str) -> bool:
        return secrets.compare_digest(candidate.encode(), (self.token or "").encode())


class _LimitedBody:
    """Wraps ASGI's `receive`, to raise a 413 if a request's body grows too large and a 408 if it arrives too slowly."""

    def __init__(self, receive: Receive, max_bytes: int) -> None:
        self.is_arriving = False
        self._receive, self._max_bytes = receive, max_bytes
        self._received_bytes, self._is_complete, self._seconds_left = 0, False, TIMEOUT_SECONDS

    async def receive(self) -> Message:
        if self._is_complete:  # A streaming response keeps calling this, to notice a disconnect.
            return await self._receive()
        self.is_arriving, clock = True, asyncio.get_running_loop().time
        deadline = clock() + self._seconds_left
        try:
            async with asyncio.timeout_at(deadline):
                message = await self._receive()
        except TimeoutError:
            raise HTTPException(408, "The upload stalled or was too slow.", {"connection": "close"}) from None
        size = len(message.get("body", b""))
        # Each chunk extends the deadline, but never past the timeout, so a fast start doesn't excuse a later trickle.
        self._seconds_left = min(deadline - clock() + size / _MIN_BYTES_PER_SECOND, TIMEOUT_SECONDS)
        self._received_bytes += size
        if self._received_bytes > self._max_bytes:
            raise HTTPException(413, _too_large_message(self._max_bytes))
        self.is_arriving = message.get("more_body", False)
        self._is_complete = not self.is_arriving
        return message


def error_response(status: int, message: str) -> Response:
    """Return an error as JSON with a `detail`, which is the form of FastAPI's own errors."""
    return JSONResponse({"detail": message}, status)


def _too_large_message(max_bytes: int) -> str:
    return f"The request is over {max_bytes / 2**20:g} MiB."

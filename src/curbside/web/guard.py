"""What every request passes first: it must be meant for this server, come from its own page, and arrive in time."""

import asyncio
import secrets
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
TIMEOUT_SECONDS = 20.0
_MIN_BYTES_PER_SECOND = 4096


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    address: str  # that the server listens on
    port: int
    token: str | None  # None on loopback only
    largest_body: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = _LimitedBody(receive, self.largest_body)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            await (self._own_answer(Request(scope)) or self.app)(scope, body.receive, with_headers)
        except ClientDisconnect:
            pass  # The client hung up during its upload, so there is nobody to answer.
        except asyncio.CancelledError:
            if not body.arriving:
                raise
            # The server cancels unfinished uploads as it stops, and would log a traceback for each.
            await _refusal(503, "The server is stopping.")(scope, receive, with_headers)

    def _own_answer(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        if request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return _refusal(403, "Requests from other sites are refused.")
        if self.token is None:
            # Another site can point its own name at this machine, but its requests then carry that name.
            name = host if host.endswith("]") else host.rsplit(":", 1)[0]
            if name.strip("[]") not in ("localhost", "127.0.0.1", "::1", self.address):
                return _refusal(403, "This server answers only at localhost.")
        elif self._is_token(request.query_params.get("token", "")) and request.scope["path"] == "/":
            response = RedirectResponse(f"/?{request.url.remove_query_params('token').query}", 303)
            response.set_cookie(f"curbside-{self.port}", self.token, httponly=True, samesite="lax")
            return response
        elif not any(
            self._is_token(offered)
            for offered in (
                request.cookies.get(f"curbside-{self.port}", ""),
                request.headers.get("authorization", "").removeprefix("Bearer "),
            )
        ):
            return _refusal(401, "Open the address that Curbside printed, or send its token as a Bearer token.")
        length = request.headers.get("content-length", "")
        too_large = length.isdigit() and int(length) > self.largest_body
        return _refusal(413, _too_large(self.largest_body)) if too_large else None

    def _is_token(self, offered: str) -> bool:
        return secrets.compare_digest(offered.encode(), (self.token or "").encode())


class _LimitedBody:
    """A request's body, which must stay under a size and keep arriving."""

    def __init__(self, receive: Receive, largest: int) -> None:
        self.arriving = False
        self._receive, self._largest = receive, largest
        self._received, self._complete, self._seconds_left = 0, False, TIMEOUT_SECONDS

    async def receive(self) -> Message:
        if self._complete:  # A response that streams goes on listening, to notice a disconnect.
            return await self._receive()
        self.arriving, clock = True, asyncio.get_running_loop().time
        deadline = clock() + self._seconds_left
        try:
            async with asyncio.timeout_at(deadline):
                message = await self._receive()
        except TimeoutError:
            raise HTTPException(408, "The upload stalled or was too slow.", {"connection": "close"}) from None
        size = len(message.get("body", b""))
        # Bytes buy time, but no more than the timeout, so a fast start doesn't excuse a drip afterwards.
        self._seconds_left = min(deadline - clock() + size / _MIN_BYTES_PER_SECOND, TIMEOUT_SECONDS)
        self._received += size
        if self._received > self._largest:
            raise HTTPException(413, _too_large(self._largest))
        self.arriving = message.get("more_body", False)
        self._complete = not self.arriving
        return message


def _too_large(largest: int) -> str:
    return f"The request is over {largest / 2**20:g} MiB."


def _refusal(status: int, reason: str) -> Response:
    return JSONResponse({"detail": reason}, status)
